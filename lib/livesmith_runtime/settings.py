"""Settings, read from LIVESMITH_* environment variables."""

import os
import re
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from livesmith_contracts.base import RELEASE_PATTERN
from livesmith_runtime import capacity
from livesmith_runtime.errors import InputError

VERSION = metadata.version("livesmith")
_OWN_VM_MEGABYTES, _QEMU_MEGABYTES = 1024, 256


def _xdg(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default) / "livesmith"


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:([\w.-]+)|\[([0-9A-Fa-f:.]+)\])(?::([0-9]{1,5}))?", address)
    if not found or not 0 < int(found[3] or 22) < 2**16:
        raise ValueError("write an address as HOST, HOST:PORT or [IPv6]:PORT, without a user")
    return found[1] or found[2], int(found[3] or 22)


def _vm_slots(settings: dict[str, Any]) -> int:
    """A test VM of the operator's takes one case at a time."""
    if hosts := settings.get("vm_hosts"):
        return len(set(hosts.values()))
    image = settings.get("vm_image_megabytes", 0) if settings.get("vm_images") else 0
    return capacity.usable().vm_slots(max(image, _OWN_VM_MEGABYTES) + _QEMU_MEGABYTES)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LIVESMITH_", env_ignore_empty=True, frozen=True, validate_default=True
    )

    home: Path = Field(default_factory=lambda: _xdg("XDG_STATE_HOME", ".local/state"))
    cache: Path = Field(default_factory=lambda: _xdg("XDG_CACHE_HOME", ".cache"))
    nats_url: SecretStr | None = None
    nats_ca_file: Path | None = None
    nats_ca: str | None = None  # the same as PEM text, for where no file can be mounted
    ack_seconds: float = Field(default=30, ge=1)
    sweep_seconds: float = Field(default=15, gt=0)
    drain_seconds: float = Field(default=0, ge=0)
    step_seconds: float = Field(default=900, gt=0)
    long_seconds: float = Field(default=60, gt=0)
    long_slots: int | None = Field(default=None, ge=0)  # by default, half of a worker's slots
    probe_address: str | None = None
    log_format: Literal["text", "json"] = "text"
    build_seconds: float = Field(default=3600, gt=0)
    build_slots: int = Field(default_factory=lambda: capacity.usable().build_slots(), ge=1)
    build_jobs: int = Field(default_factory=lambda: capacity.usable().cores, ge=1)
    build_megabytes: int = Field(default=4096, ge=256)
    result_cache: bool = True
    signing_key: Path | None = None
    signing_certificate: Path | None = None
    signing_password: SecretStr | None = None
    vm_seconds: float = Field(default=120, gt=0)
    vm_accelerator: Literal["auto", "kvm", "tcg"] = "auto"
    # Each by target, as RELEASE=VALUE,RELEASE=VALUE. A target in neither gets a VM of our own.
    vm_images: Annotated[dict[str, Path], NoDecode] = {}
    vm_hosts: Annotated[dict[str, str], NoDecode] = {}
    vm_image_megabytes: int = Field(default=2048, ge=256)
    vm_slots: int = Field(default_factory=_vm_slots, ge=1)
    vm_user: str = "root"
    vm_key: Path | None = None
    vm_key_password: SecretStr | None = None
    vm_known_hosts: Path | None = None
    vm_signing_key: Path | None = None
    vm_enforce_signatures: bool = False
    workloads: Annotated[tuple[str, ...], NoDecode] = ("*",)  # names or globs, or `none`
    workload_dir: Path | None = None
    workload_seconds: float = Field(default=20, ge=0)
    line_evidence: Literal["auto", "kprobes"] = "auto"
    debian_mirror: SecretStr | None = None
    debian_snapshot: str = "https://snapshot.debian.org"
    anolis_mirror: SecretStr = SecretStr("https://mirrors.openanolis.cn/anolis/23.4")
    builder_image: str = Field(default="livesmith-builder:anolis23.4", pattern=r"^\w[\w.:/@-]*$")
    container_engine: Literal["auto", "podman", "docker"] = "auto"
    image: str | None = None

    @field_validator("home", "cache")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().resolve()

    @field_validator("workloads", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return value.replace(",", " ").split() or ["*"] if isinstance(value, str) else value

    @field_validator("probe_address")
    @classmethod
    def _has_a_port(cls, address: str | None) -> str | None:
        found = re.fullmatch(r"[\w.-]+:([0-9]{1,5})", address or "")
        if address and not (found and 0 < int(found[1]) < 2**16):
            raise ValueError("write it as HOST:PORT")
        return address

    @field_validator("vm_images", "vm_hosts", mode="before")
    @classmethod
    def _by_release(cls, value: object) -> object:
        if not isinstance(value, str):
            return value
        entries = [entry.strip().partition("=") for entry in value.split(",") if entry.strip()]
        table = {release: rest for release, _, rest in entries if rest}
        if len(table) < len(entries) or not all(re.match(RELEASE_PATTERN, key) for key in table):
            raise ValueError("write RELEASE=VALUE once for each target, with commas between")
        return table

    @field_validator("vm_images")
    @classmethod
    def _absolute_images(cls, images: dict[str, Path]) -> dict[str, Path]:
        return {release: cls._absolute(file) for release, file in images.items()}

    @field_validator("vm_hosts")
    @classmethod
    def _addresses(cls, hosts: dict[str, str], info: ValidationInfo) -> dict[str, str]:
        for release, address in hosts.items():
            split_address(address)
            if release in info.data.get("vm_images", ()):
                raise ValueError(f"{release} is in LIVESMITH_VM_IMAGES too")
        return hosts

    @property
    def key_files(self) -> tuple[Path, ...]:
        """A confined tool cannot read them, even if they lie among the toolchain's files."""
        return tuple(filter(None, (self.signing_key, self.vm_key, self.vm_signing_key)))

    def for_builder(self) -> "Settings":
        """Its builds share the cores, all of which the preparation of a target may use."""
        if "build_jobs" in self.model_fields_set or self.build_slots == 1:
            return self
        return self.model_copy(update={"build_jobs": capacity.usable().jobs_in_a_build()})

    def scrub(self, text: str) -> str:
        """Take this machine's folders out of text that is bound for the log."""
        folders = {str(self.cache): "$LIVESMITH_CACHE", str(self.home): "$LIVESMITH_HOME"}
        for folder in sorted(folders, key=len, reverse=True):
            text = text.replace(folder, folders[folder])
        return text


def load_settings(nats_url: str | None = None) -> Settings:
    try:
        return Settings(nats_url=SecretStr(nats_url)) if nats_url else Settings()
    except ValidationError as error:
        first = error.errors()[0]
        name = f"LIVESMITH_{str(first['loc'][0]).upper()}"
        raise InputError(f"{name}: {first['msg']}.", hint=f"Correct or unset {name}.") from None
