"""Where hosts reach this home's server. `serve --https` keeps it, and `enroll` reads it."""

import asyncio
import contextlib
import ipaddress
import re
from pathlib import Path

from livesmith_contracts.base import Model
from livesmith_runtime import files
from livesmith_runtime.errors import InputError

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_MAX_NAME = 200  # it is also a file's name
_FILE, _LOCK = "address.json", "address.lock"


class PublicAddress(Model):
    url: str
    # As PEM, if the server made it itself.
    certificate: str | None


def checked_name(name: str) -> str:
    with contextlib.suppress(ValueError):
        if "%" not in name:
            return str(ipaddress.ip_address(name))
    name = name.lower().removesuffix(".")
    if len(name) > _MAX_NAME or not re.fullmatch(rf"{_LABEL}(?:\.{_LABEL})*", name):
        raise InputError(
            "--https takes a host name or an IP address, with no scheme and no port.",
            hint="Give the name by which hosts reach this machine. The port goes in --listen.",
        )
    return name


async def keep(home: Path, address: PublicAddress) -> None:
    """Until it is cancelled. The lock tells this file from one that a killed server left."""
    files.write_atomically(home / _FILE, address.to_json())
    async with files.locked(home / _LOCK):
        await asyncio.Event().wait()


def read(home: Path) -> PublicAddress | None:
    """None unless that server is running."""
    if not (home / _LOCK).exists() or files.is_free(home / _LOCK, shared=True):
        return None
    return PublicAddress.model_validate_json((home / _FILE).read_bytes())
