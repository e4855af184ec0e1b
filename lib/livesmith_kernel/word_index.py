"""Narrows a search of all that a target compiles to the few files that may hold a name.

The index lists each file's distinct words, in a quarter of the room of its text. It is made when
it is first needed, and is kept in the cache for other processes. It only ever narrows: the caller
reads the files that it gives.
"""

import bisect
import contextlib
import hashlib
import json
import mmap
import os
import re
import struct
import zlib
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

from livesmith_kernel.target import Target, targets_folder
from livesmith_runtime.files import write_atomically

_FORMAT = 1
# Fewer files than this are searched as quickly as an index is opened.
_MIN_FILES = 500
_ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)  # as Target.read's None
_HEADER = struct.Struct("<32sI")  # the key, and the checksum of the rest


def raw_bytes(target: Target, path: str) -> bytes:
    """Target.read is too careful for ten thousand files, and these paths are the target's own."""
    try:
        with open(f"{target.tree}/{path}", "rb", buffering=0) as file:  # noqa: PTH123
            return file.readall()
    except _ABSENT:
        return b""


def may_contain(target: Target, text: str, *, whole: bool = False) -> frozenset[str]:
    """The compiled files that have this text, and perhaps others. `whole`: not inside a word."""
    words = re.findall(r"\w+", text, re.ASCII)
    if not words or len(target.compiled_files) < _MIN_FILES:
        return target.compiled_files
    word = max(words, key=len)
    return _index_of(target).files_with((f" {word} " if whole else word).encode())


class _Index:
    """The header, where each file's words end, and the words, each between two spaces."""

    def __init__(self, paths: list[str], data: bytes | mmap.mmap) -> None:
        self._paths, self._data = paths, data
        self._start = _HEADER.size + 8 * len(paths)
        ends = struct.unpack_from(f"<{len(paths)}Q", data, _HEADER.size)
        self._ends = [self._start + end for end in ends]

    def files_with(self, wanted: bytes) -> frozenset[str]:
        found, at = [], self._start
        while (at := self._data.find(wanted, at)) >= 0:
            number = bisect.bisect_right(self._ends, at)
            found.append(self._paths[number])
            at = self._ends[number]
        return frozenset(found)


@lru_cache(maxsize=16)
def _index_of(target: Target) -> _Index:
    paths = sorted(target.compiled_files)
    key, file = _key(target, paths), _file_for(target)
    if file and (kept := _read(file, key)):
        return _Index(paths, kept)
    data = _make(target, paths, key)
    if file:
        with contextlib.suppress(OSError):  # where the cache is read-only, each process makes it
            write_atomically(file, data)
    return _Index(paths, (file and _read(file, key)) or data)


def _file_for(target: Target) -> Path | None:
    cache = target.folder.parent.parent
    is_cached = targets_folder(cache) == target.folder.parent
    return cache / "words" / target.release if is_cached else None


def _key(target: Target, paths: list[str]) -> bytes:
    states = []
    for path in paths:
        with contextlib.suppress(*_ABSENT):
            state = os.stat(f"{target.tree}/{path}")  # noqa: PTH116
            states.append((path, state.st_size, state.st_mtime_ns))
    inputs = json.dumps([_FORMAT, target.pin.fingerprint, paths, states])
    return hashlib.sha256(inputs.encode()).digest()


def _make(target: Target, paths: list[str], key: bytes) -> bytes:
    words = [
        b" %s " % b" ".join(set(raw_bytes(target, path).translate(_ONLY_WORDS).split()))
        for path in paths
    ]
    body = b"".join([struct.pack(f"<{len(paths)}Q", *accumulate(map(len, words))), *words])
    return _HEADER.pack(key, zlib.crc32(body)) + body


def _read(file: Path, key: bytes) -> mmap.mmap | None:
    """None for one that is absent, damaged, or of other files."""
    try:
        with file.open("rb") as opened:
            data = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
    except (OSError, ValueError):
        return None
    expected = _HEADER.pack(key, zlib.crc32(memoryview(data)[_HEADER.size :]))
    return data if data[: _HEADER.size] == expected else None
