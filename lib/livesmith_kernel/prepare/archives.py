"""Unpacks a tar stream that someone else made, and writes nothing outside the folder.

Debian 12's Python 3.11.2 lacks tarfile's filters. libarchive's secure flags let through a link that
leads out of the folder, and it unpacks only into the working directory of the whole process.
"""

import os
import shutil
import tarfile
from pathlib import Path, PurePosixPath
from typing import IO

from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

MAX_BYTES = 64 * 2**30
MAX_ENTRIES = 1_000_000
DECOMPRESSORS = {
    ".tar": ("cat",),
    ".xz": ("xz", "-dc", "-T0"),
    ".gz": ("gzip", "-dc"),
    ".bz2": ("bzip2", "-dc"),
    ".zst": ("zstd", "-dc"),
}
_HINT = "Download the package again from its vendor."


async def extract(
    decoder: process.Argv, file: Path, folder: Path, *, title: str, is_tree: bool = False
) -> None:
    """`decoder` turns the file into a tar stream.

    A tree loses its top folder and keeps its symbolic links. Otherwise these are left out.
    """
    folder.mkdir(parents=True, exist_ok=True)
    reading, writing = os.pipe()
    command = ["sh", "-c", 'exec "$@" <"$0" 2>/dev/null', file.absolute(), *decoder]
    with os.fdopen(writing, "wb") as sink:
        stream = os.fdopen(reading, "rb")  # the thread closes it, as it may outlive this call
        async with process.spawn(command, output=sink) as child:
            sink.close()
            try:
                await process.in_thread(_write_out, stream, folder.resolve(), is_tree)
                if await child.wait() != 0:
                    raise tarfile.ReadError(f"{decoder[0]} cannot read it to its end")
            except tarfile.TarError as error:
                raise InputError(f"{title} cannot be unpacked: {error}.", hint=_HINT) from None


def _unsafe(name: str, why: str) -> tarfile.TarError:
    return tarfile.TarError(f"{one_line(name, 120)!r} is unsafe, as it {why}")


def _place(name: str, folder: Path, is_tree: bool) -> Path:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts:
        raise _unsafe(name, "leads out of its folder")
    return folder.joinpath(*path.parts[is_tree:])


def _write_out(stream: IO[bytes], folder: Path, is_tree: bool) -> None:
    links: dict[Path, tarfile.TarInfo] = {}
    total = 0
    with stream, tarfile.open(fileobj=stream, mode="r|", bufsize=2**16) as archive:
        for count, entry in enumerate(archive, 1):
            path = _place(entry.name, folder, is_tree)
            total += entry.size
            if total > MAX_BYTES or count > MAX_ENTRIES:
                raise tarfile.TarError(
                    f"it holds more than {MAX_BYTES // 2**30} GiB or {MAX_ENTRIES} files"
                )
            if entry.issym():
                links[path] = entry
            elif not (entry.isfile() or entry.islnk() or entry.isdir()):
                raise _unsafe(entry.name, "is a device or a pipe")
            elif not entry.isdir():
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    if entry.islnk():
                        shutil.copy2(_place(entry.linkname, folder, is_tree), path)
                    else:
                        _write_file(archive, entry, path)
                except (FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError):
                    raise _unsafe(entry.name, "does not fit the other entries") from None
        while stream.read(2**16):  # the padding, which the decoder must be able to write
            pass
    if is_tree:
        _link(links, folder)


def _write_file(archive: tarfile.TarFile, entry: tarfile.TarInfo, path: Path) -> None:
    content = archive.extractfile(entry)
    assert content is not None
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
    path.chmod(0o755 if entry.mode & 0o100 else 0o644)


def _link(links: dict[Path, tarfile.TarInfo], folder: Path) -> None:
    """Made last, so that no file is written through one. One link may lead through another."""
    for path, entry in links.items():
        if os.path.lexists(path) or any(p in links or p.is_file() for p in path.parents):
            raise _unsafe(entry.name, "does not fit the other entries")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(entry.linkname)
    for path, entry in links.items():
        if not Path(os.path.realpath(path)).is_relative_to(folder):
            for made in links:
                made.unlink()
            raise _unsafe(entry.name, "is a link out of its folder")
