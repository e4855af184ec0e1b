"""The resolver's settings, read from LIVESMITH_* environment variables."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field, SecretStr, field_validator

from livesmith_runtime.web_settings import ApiKey, WebSettings, is_web_address

OFF = "off"
_KERNEL_ORG = "https://git.kernel.org/pub/scm/linux"


def _web_address(value: SecretStr) -> SecretStr:
    url = value.get_secret_value()
    if url != OFF and not is_web_address(url):
        raise ValueError(f"it should be an http or https URL, or `{OFF}`")
    return value


# Secret, since a mirror's address may hold a password.
Url = Annotated[SecretStr, AfterValidator(_web_address)]


class ResolverSettings(WebSettings):
    stable_git: Path | None = None
    vulns_url: Url = SecretStr(f"{_KERNEL_ORG}/security/vulns.git/plain")
    vulns_git: SecretStr = SecretStr(f"{_KERNEL_ORG}/security/vulns.git")
    vulns_branch: str = Field(default="master", pattern=r"^\w[\w./-]*$")
    cve_services_url: Url = SecretStr("https://cveawg.mitre.org/api")
    nvd_url: Url = SecretStr("https://services.nvd.nist.gov/rest/json/cves/2.0")
    nvd_api_key: ApiKey = None
    lore_url: Url = SecretStr("https://lore.kernel.org")
    patch_urls: SecretStr = SecretStr(
        f"{_KERNEL_ORG}/kernel/git/stable/linux.git/patch/?id={{commit}},"
        "https://github.com/gregkh/linux/commit/{commit}.patch"
    )
    file_url: Url = SecretStr(OFF)
    source_seconds: float = Field(default=30, gt=0)
    source_backoff_seconds: float = Field(default=0.5, ge=0)
    source_rate: int = Field(default=150, ge=1)
    source_sharers: int = Field(default=1, ge=1)
    record_hours: float = Field(default=6, ge=0)

    @field_validator("vulns_git")
    @classmethod
    def _is_a_repository(cls, value: SecretStr) -> SecretStr:
        url = value.get_secret_value()
        if not (url == OFF or is_web_address(url) or url.startswith(("/", "file:///"))):
            raise ValueError(f"it should be an http or https URL, an absolute path, or `{OFF}`")
        return value

    @field_validator("patch_urls")
    @classmethod
    def _has_places(cls, value: SecretStr) -> SecretStr:
        urls = [url.strip() for url in value.get_secret_value().split(",")]
        if urls != [OFF] and not all(is_web_address(url) and "{commit}" in url for url in urls):
            raise ValueError("each should be an http or https URL with {commit} in it")
        return value

    @field_validator("file_url")
    @classmethod
    def _names_a_file(cls, value: SecretStr) -> SecretStr:
        url = value.get_secret_value()
        if url != OFF and not ("{commit}" in url and "{path}" in url):
            raise ValueError("it should have {commit} and {path} in it")
        return value


def load_resolver_settings() -> ResolverSettings:
    return ResolverSettings.load()
