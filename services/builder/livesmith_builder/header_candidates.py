"""Asks a target's header index which units a patch may change. It is made on first need."""

import sys
from functools import lru_cache
from pathlib import Path

from livesmith_builder import cache
from livesmith_kernel.apply import Application
from livesmith_kernel.header_index import query, store
from livesmith_kernel.target import Target, Unit
from livesmith_runtime import activity, files, process

_CODE = cache.code_digest("livesmith_kernel.header_index")
_MAKE_SECONDS = 6 * 3600  # it takes under a minute of CPU, but gives way to all else


async def suspects(target: Target, application: Application, cache_folder: Path) -> list[Unit]:
    """The units that the patch edits, and those that the index cannot prove unchanged."""
    file = await process.in_thread(_location, target, cache_folder)
    if (index := await process.in_thread(_opened, file)) is None:
        activity.report("indexing the target's headers, which is done once")
        await activity.step_aside()
        async with files.locked(file.with_suffix(".lock")):
            if (index := await process.in_thread(_opened, file)) is None:
                await _make(target, file)
                index = await process.in_thread(store.Index, file)
    return await process.in_thread(query.suspects, index, target, application)


async def _make(target: Target, file: Path) -> None:
    """In a process of its own, which gives its memory back."""
    await process.run(
        [sys.executable, "-P", "-m", "livesmith_kernel.header_index.make", target.folder, file],
        env={"PYTHONPATH": ":".join(filter(None, sys.path))},
        timeout=_MAKE_SECONDS,
    )


def is_indexed(target: Target, cache_folder: Path) -> bool:
    return _location(target, cache_folder).exists()


def _location(target: Target, cache_folder: Path) -> Path:
    """A target that is prepared again to cover more patches has other units."""
    parts = (target.units_file, target.includes_file)
    prepared = [(part.stat().st_size, part.stat().st_mtime_ns) for part in parts]
    parent = cache_folder / "header-index" / target.release
    inputs = target.pin.fingerprint, target.folder, prepared, _CODE
    return cache.folder_for(parent, *inputs) / "index.sqlite"


def _opened(file: Path) -> store.Index | None:
    try:
        status = file.stat()
    except FileNotFoundError:
        return None
    return _checked(file, status.st_ino, status.st_ctime_ns)


@lru_cache(maxsize=4)
def _checked(file: Path, inode: int, changed: int) -> store.Index | None:
    return store.Index(file) if store.is_intact(file) else None
