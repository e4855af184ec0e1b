"""Where the API listens, whom it lets in, and its quotas."""

import ipaddress
import re
from pathlib import Path

from pydantic import Field

from livesmith_runtime.errors import InputError
from livesmith_runtime.web_settings import WebSettings

DEFAULT_PORT = 8471
DEFAULT_LISTEN = f"127.0.0.1:{DEFAULT_PORT}"


class ApiSettings(WebSettings):
    api_listen: str | None = None
    api_tls_certificate: Path | None = None
    api_tls_key: Path | None = None
    api_tokens_file: Path | None = None
    api_tokens: str = ""
    api_max_cases: int = Field(default=10_000, ge=1)
    api_max_body_megabytes: int = Field(default=16, ge=1)
    api_max_open_runs: int = Field(default=16, ge=1)
    api_max_streams: int = Field(default=64, ge=1)
    api_max_store_megabytes: int = Field(default=51_200, ge=1)
    api_min_free_megabytes: int = Field(default=512, ge=0)


def split_listen(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([A-Za-z0-9.-]+)|\[([0-9A-Fa-f:.]+)\]):([0-9]{1,5})", address)
    if not found or int(found[3]) >= 2**16:
        raise InputError(
            "The address to listen on is not HOST:PORT or [IPv6]:PORT.",
            hint=f"Write it as {DEFAULT_LISTEN}. Port 0 takes a free one.",
        )
    return found[1] or found[2], int(found[3])


def is_loopback(host: str) -> bool:
    """By its spelling alone: what DNS says of a name is the very thing not to trust."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
