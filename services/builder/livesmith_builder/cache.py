"""Folders that last from one build to the next, each named by what its content depends on."""

import contextlib
import shutil
import time
from importlib import resources
from pathlib import Path

from livesmith_contracts.base import digest

_KEEP_SECONDS = 30 * 24 * 3600
_SIZES = "sizes"


def folder_for(parent: Path, *inputs: object) -> Path:
    """The folder for these inputs. Those beside it that have gone unused are removed."""
    folder = parent / digest(repr(inputs).encode())[:16]
    folder.mkdir(parents=True, exist_ok=True)
    folder.touch()
    for other in parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            if time.time() - other.stat().st_mtime > _KEEP_SECONDS:
                shutil.rmtree(other, ignore_errors=True)
    return folder


def keep(made: Path, kept: Path) -> None:
    """Move a finished folder into the cache. The caller holds a lock for it."""
    (made / _SIZES).write_bytes(_sizes(made))
    shutil.rmtree(kept, ignore_errors=True)
    made.rename(kept)


def is_intact(kept: Path) -> bool:
    """A crash of the machine or a cleaner of old files may have cut or removed a file in it."""
    try:
        return (kept / _SIZES).read_bytes() == _sizes(kept)
    except FileNotFoundError:
        return False


def _sizes(folder: Path) -> bytes:
    found = (file for file in sorted(folder.rglob("*")) if file.is_file() and file.name != _SIZES)
    return repr([(str(file.relative_to(folder)), file.stat().st_size) for file in found]).encode()


def source(name: str) -> str:
    """One of the builder's own files."""
    return resources.files(__package__).joinpath(name).read_text()


def code_digest(*packages: str) -> str:
    """A cached module is trusted only by the very code that made and audited it."""
    folders = [Path(str(resources.files(package))) for package in packages]
    sources = (file for folder in folders for file in sorted(folder.rglob("*")))
    return digest(b"".join(f.read_bytes() for f in sources if f.suffix in (".py", ".sh", ".c")))
