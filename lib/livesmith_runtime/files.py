"""Files that several processes share: locks, atomic writes and scratch folders."""

import asyncio
import contextlib
import errno
import fcntl
import itertools
import os
import secrets
import shutil
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import BinaryIO

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_DESCRIPTORS = "/proc/self/fd"
_NEW = os.O_WRONLY | os.O_CREAT | os.O_EXCL


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the lock until it is closed or we die; None if it is taken."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o644)
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_free(path: Path, *, shared: bool = False) -> bool:
    descriptor = try_lock(path, shared=shared)
    if descriptor is not None:
        os.close(descriptor)
    return descriptor is not None


@contextlib.asynccontextmanager
async def locked(path: Path, *, shared: bool = False) -> AsyncIterator[int]:
    while (descriptor := try_lock(path, shared=shared)) is None:
        await asyncio.sleep(0.05)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def slot(pool: Path) -> Iterator[Path]:
    """The first folder of a pool that nobody holds, as its last holder left it."""
    for number in itertools.count():
        if (descriptor := try_lock(pool / f"{number}.lock")) is not None:
            try:
                (pool / str(number)).mkdir(exist_ok=True)
                yield pool / str(number)
            finally:
                os.close(descriptor)
            return


@contextlib.contextmanager
def scratch(pool: Path) -> Iterator[Path]:
    """An empty private folder. What a killed holder left behind is cleared by the next."""
    with slot(pool) as holder:
        for stale in holder.iterdir():
            shutil.rmtree(stale, ignore_errors=True)
        folder = holder / secrets.token_hex(4)
        folder.mkdir(mode=0o700)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def walk(tree: Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """As os.walk, which would take a folder that it cannot read for an empty one."""

    def fail(error: OSError) -> None:
        # Kbuild makes and removes temporary folders in a tree while it is being indexed.
        if not isinstance(error, FileNotFoundError) or error.filename == str(tree):
            raise error

    return os.walk(tree, onerror=fail)


def write_atomically(path: Path, data: bytes, mode: int = 0o644) -> None:
    with replacing(path, mode) as file:
        file.write(data)


def _open_nameless(folder: Path, mode: int) -> int | None:
    """None where there is no such thing, as on NFS."""
    if hasattr(os, "O_TMPFILE") and Path(_DESCRIPTORS).is_dir():
        with contextlib.suppress(OSError):
            return os.open(folder, os.O_WRONLY | os.O_TMPFILE, mode)
    return None


@contextlib.contextmanager
def replacing(path: Path, mode: int = 0o644) -> Iterator[BinaryIO]:
    """A new file, which takes this name once it is complete. A killed writer leaves none."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    nameless = _open_nameless(path.parent, mode)
    try:
        descriptor = os.open(partial, _NEW, mode) if nameless is None else nameless
        with os.fdopen(descriptor, "wb") as file:
            yield file
            if nameless is not None:
                file.flush()
                # Only with a dir_fd, which an absolute path leaves unused, is the link followed.
                os.link(f"{_DESCRIPTORS}/{nameless}", partial, src_dir_fd=nameless)
        partial.replace(path)
    except OSError as error:
        if error.errno in NO_ROOM:  # a failed write names no file
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    finally:
        partial.unlink(missing_ok=True)
