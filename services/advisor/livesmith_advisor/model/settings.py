"""The model's settings, read from LIVESMITH_MODEL_* environment variables."""

import base64
import ipaddress
from urllib.parse import SplitResult, unquote, urlsplit

from pydantic import Field, SecretStr, field_validator

from livesmith_runtime.web_settings import ApiKey, WebSettings, is_web_address

BAILIAN = "https://dashscope.aliyuncs.com/compatible-mode/v1"
# A local server is often given a key such as "x", which would be found in any text.
_SHORTEST_SECRET = 6


class ModelSettings(WebSettings):
    model_api_key: ApiKey = None
    # Secret, since an address may hold a password.
    model_url: SecretStr | None = None
    model_name: str = Field(default="qwen-plus", pattern=r"^[\w.:/@-]{1,128}$")
    model_seconds: float = Field(default=240, gt=0)
    model_retries: int = Field(default=2, ge=0, le=10)
    model_reply_tokens: int = Field(default=8000, gt=0)
    # The budget of one case.
    model_calls: int = Field(default=24, ge=0)
    model_tokens: int = Field(default=600_000, ge=0)

    @field_validator("model_url")
    @classmethod
    def _is_a_base(cls, value: SecretStr | None) -> SecretStr | None:
        url = value.get_secret_value() if value else ""
        if url and (not is_web_address(url) or "?" in url or "#" in url):
            raise ValueError("it should be an http or https URL without a query, up to its /v1")
        return value if url else None

    @property
    def configured(self) -> bool:
        return bool(self.model_api_key or self.model_url)

    @property
    def _address(self) -> SplitResult:
        return urlsplit(self.model_url.get_secret_value() if self.model_url else BAILIAN)

    @property
    def base_url(self) -> str:
        """Without credentials. People often paste the whole endpoint."""
        address = self._address
        path = address.path.rstrip("/").removesuffix("/chat/completions")
        return f"{address.scheme}://{address.netloc.rpartition('@')[2]}{path}"

    @property
    def authorization(self) -> str | None:
        user, password = self._address.username, self._address.password
        if user or password:
            pair = unquote(f"{user}:{password or ''}").encode()
            return f"Basic {base64.b64encode(pair).decode()}"
        return f"Bearer {self.model_api_key.get_secret_value()}" if self.model_api_key else None

    @property
    def is_local(self) -> bool:
        """Told from the address alone, since a name may lead anywhere."""
        host = self._address.hostname or ""
        try:
            return ipaddress.ip_address(host).is_private
        except ValueError:
            return host == "localhost"

    def why_not(self, *, offline: bool = False, confidential: bool = False) -> str | None:
        """Why no model may be asked, as a sentence for the report."""
        if confidential:
            return "The run is confidential, so no model was asked."
        if not self.configured:
            return "No model is configured."
        if (offline or self.offline) and not self.is_local:
            return "Offline, only a model at a loopback or private address is asked."
        return None

    def redact(self, text: str) -> str:
        login = self._address.password or self._address.username or ""
        key = self.model_api_key.get_secret_value() if self.model_api_key else ""
        sent = (self.authorization or "").partition(" ")[2]
        for secret in sorted({login, unquote(login), key, sent}, key=len, reverse=True):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(secret, "[secret]")
        return text
