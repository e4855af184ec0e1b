"""Where the repositories are, and which key signs them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import NoDecode

from livesmith_runtime.settings import Settings
from livesmith_runtime.web_settings import WebSettings

Format = Literal["apt", "dnf"]
# The public key, at the top of the folder.
PUBLIC_KEY = "livesmith.asc"


class RepositorySettings(WebSettings):
    repository: Path | None = None
    repository_key: Path | None = None
    repository_key_password: SecretStr | None = None
    repository_formats: Annotated[tuple[Format, ...], NoDecode] = ("apt", "dnf")
    repository_valid_days: int = Field(default=7, ge=1, le=3650)

    @field_validator("repository_formats", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        return sorted(set(value.strip("'\" \r").replace(",", " ").split())) or ["apt", "dnf"]

    def folder(self, settings: Settings) -> Path:
        return (self.repository or settings.home / "repository").expanduser().resolve()

    def key_file(self, settings: Settings) -> Path:
        return (self.repository_key or settings.home / "repository.key").expanduser().resolve()
