"""The cache of booted VMs. A snapshot is one sparse file: RAM, devices, console and a checksum."""

import contextlib
import errno
import hashlib
import os
import struct
import time
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from livesmith_runtime import activity, files, process

FORMAT = 1
_SIZES = struct.Struct("<QQQ")  # of the RAM, of the devices' state and of the console
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_BLOCK = 2**16
_ZEROS = bytes(_BLOCK)
# Several releases of livesmith, or several kinds of host, may share one cache.
_KEPT_FOR_A_TARGET = 4
_KEEP_SECONDS = 14 * 24 * 3600

# For each file, its inode, size and times when this process found it whole.
_checked: dict[Path, tuple[int, ...]] = {}


@dataclass(frozen=True)
class Snapshot:
    ram: BinaryIO  # from its start. QEMU maps it privately, so no write of a guest reaches it.
    devices: bytes
    console: bytes


@contextlib.asynccontextmanager
async def opened(
    file: Path, take: Callable[[], contextlib.AbstractAsyncContextManager[Snapshot]]
) -> AsyncIterator[Snapshot]:
    """`take` boots a VM, if the file is missing or damaged. Other processes wait meanwhile."""
    with contextlib.ExitStack() as stack:
        async with files.locked(file.parent / "lock"):
            if not (snapshot := await process.in_thread(_read, file, stack)):
                activity.report("booting the VM for its snapshot")
                async with take() as taken:
                    await process.in_thread(_write, file, taken)
                if not (snapshot := await process.in_thread(_read, file, stack)):
                    raise OSError(errno.EIO, "It does not read as it was written", str(file))
            file.with_suffix(".used").touch()
            _drop_old(file.parent)
        yield snapshot


def _blocks(descriptor: int, end: int) -> Iterator[tuple[int, bytes]]:
    """Each block that is not all zeros, with its offset."""
    offset = 0
    while offset < end:
        try:
            offset = os.lseek(descriptor, offset, os.SEEK_DATA) // _BLOCK * _BLOCK
        except OSError as error:
            if error.errno == errno.ENXIO:  # only a hole follows
                return
            raise
        block = os.pread(descriptor, max(min(_BLOCK, end - offset), 0), offset)
        if block != _ZEROS[: len(block)]:
            yield offset, block
        offset += _BLOCK


def _checksum(file: Path, descriptor: int, end: int) -> bytes:
    total = hashlib.sha256(f"{file.name} {end}".encode())
    for offset, block in _blocks(descriptor, end):
        total.update(offset.to_bytes(8, "little"))
        total.update(block)
    return total.digest()


def _write(file: Path, snapshot: Snapshot) -> None:
    size = os.fstat(snapshot.ram.fileno()).st_size
    # QEMU before 8.2 opens even a privately mapped file for writing.
    with files.replacing(file, 0o600) as new:
        for offset, block in _blocks(snapshot.ram.fileno(), size):
            new.seek(offset)
            new.write(block)
        new.seek(size)
        new.write(snapshot.devices + snapshot.console)
        new.write(_SIZES.pack(size, len(snapshot.devices), len(snapshot.console)))
        new.flush()
        with Path(f"/proc/self/fd/{new.fileno()}").open("rb") as written:
            new.write(_checksum(file, written.fileno(), new.tell()))


def _read(file: Path, stack: contextlib.ExitStack) -> Snapshot | None:
    """It stays open, so that a case runs what was checked even if the file is then replaced."""
    try:
        ram = stack.enter_context(file.open("rb"))
    except FileNotFoundError:
        return None
    descriptor, about = ram.fileno(), os.fstat(ram.fileno())
    identity = (about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns)
    end = about.st_size - _CHECKSUM_SIZE
    if _checked.get(file) != identity:
        if end < _SIZES.size:
            return None
        if os.pread(descriptor, _CHECKSUM_SIZE, end) != _checksum(file, descriptor, end):
            return None
        _checked[file] = identity
    size, devices, console = _SIZES.unpack(os.pread(descriptor, _SIZES.size, end - _SIZES.size))
    rest = os.pread(descriptor, devices + console, size)
    return Snapshot(ram, rest[:devices], rest[devices:])


def _drop_old(own: Path) -> None:
    """Also those of other targets, which may be gone. A VM that has one open runs on."""
    for folder in own.parent.iterdir():
        with contextlib.suppress(FileNotFoundError):
            uses = [(mark.stat().st_mtime, mark) for mark in folder.glob("*.used")]
            for rank, (used, mark) in enumerate(sorted(uses, reverse=True)):
                if rank >= _KEPT_FOR_A_TARGET or time.time() - used > _KEEP_SECONDS:
                    mark.with_suffix(".snapshot").unlink(missing_ok=True)
                    mark.unlink()
