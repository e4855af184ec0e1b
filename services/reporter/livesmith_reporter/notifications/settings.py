"""Where notifications go, about what, and how often."""

import re
from enum import StrEnum, auto
from typing import Annotated, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import NoDecode

from livesmith_contracts.notifications import CHANNEL_PATTERN
from livesmith_runtime.web_settings import WebSettings, is_web_address

MAX_CHANNELS = 16
_ENTRY = re.compile(r"(?:([^=:/]+)=)?(([A-Za-z0-9]+)://.*)")


class Topic(StrEnum):
    """In the order of a digest."""

    RING = auto()
    FIX_CHANGED = auto()
    WITHDRAWAL = auto()
    BUNDLE = auto()
    WATCH = auto()
    UNPATCHED = auto()
    LEFT_OUT = auto()
    REVIEW = auto()
    RELEASE = auto()


def _channels(text: str) -> dict[str, SecretStr]:
    """No error repeats any of the text. A name is not derived from what is secret in a URL."""
    channels: dict[str, SecretStr] = {}
    for number, entry in enumerate(text.split(), 1):
        if not (found := _ENTRY.fullmatch(entry.rstrip(","))):
            raise ValueError(f"entry {number} is neither a URL nor NAME=URL")
        name = found[1] or found[3].lower()
        if not re.fullmatch(CHANNEL_PATTERN, name):
            raise ValueError(f"entry {number} needs a name of a-z, 0-9 and dashes")
        if name in channels:
            raise ValueError(f"entry {number} needs a name of its own, as in NAME=URL")
        channels[name] = SecretStr(found[2])
    if len(channels) > MAX_CHANNELS:
        raise ValueError(f"it has more than {MAX_CHANNELS} URLs")
    return channels


class NotifySettings(WebSettings):
    notify_urls: SecretStr = SecretStr("")
    notify_topics: Annotated[tuple[Topic, ...], NoDecode] = tuple(Topic)
    notify_severity: Literal["critical", "high", "medium", "low", "all"] = "high"
    notify_seconds: float = Field(default=60, gt=0, le=86400)
    notify_digest_seconds: float = Field(default=3600, gt=0, le=7 * 86400)
    notify_link: str | None = None

    @field_validator("notify_urls")
    @classmethod
    def _are_channels(cls, value: SecretStr) -> SecretStr:
        _channels(value.get_secret_value())
        return value

    @field_validator("notify_topics", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return value.strip("'\" \r").lower().replace(",", " ").split() or tuple(Topic)

    @field_validator("notify_link")
    @classmethod
    def _is_public(cls, url: str | None) -> str | None:
        if url and (not is_web_address(url) or re.search("[@?#]", url)):
            raise ValueError("it should be an http or https URL, without a password or a query")
        return url.rstrip("/") if url else None

    @property
    def channels(self) -> dict[str, SecretStr]:
        return _channels(self.notify_urls.get_secret_value())
