"""An archive on disk. It is untrusted: only plain files in it are read, and each up to a limit."""

import base64
import json
import os
import re
import stat
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from pydantic import ValidationError

from livesmith_contracts.base import Blob
from livesmith_contracts.history import Stored
from livesmith_reporter.ledger.contents import ArchiveManifest, readable
from livesmith_runtime.blobs import Blobs, lost
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line, read_limited

EVENTS, BLOBS, MANIFEST = "events.jsonl", "blobs", "manifest.json"
MAX_EVENTS_BYTES = 2**30
MAX_LINE_BYTES = 2 * 2**20
MAX_BLOB_BYTES = MAX_MANIFEST_BYTES = 256 * 2**20
MAX_ENTRIES = 1_000_000  # of events, of blobs and of cases
MAX_EVENTS_OF_A_CASE = 10_000
_LINE = re.compile(
    rb'\{"sequence":(\d{1,18}),"subject":("(?:[^"\\]|\\.){1,400}"),'
    rb'(?:"event":(.*)|"base64":"([A-Za-z0-9+/=]*)")\}\r?\n?'
)
_AGAIN = "Get a sound copy, or make one with `livesmith export`."


def line_of(stored: Stored) -> bytes:
    """An event stands as its very bytes. What would not be one line of JSON is encoded."""
    head = b'{"sequence":%d,"subject":%b,' % (stored.sequence, json.dumps(stored.subject).encode())
    if readable(stored) and b"\n" not in stored.data:
        return head + b'"event":%b}\n' % stored.data
    return head + b'"base64":"%b"}\n' % base64.b64encode(stored.data)


def stored_in(line: bytes) -> Stored | None:
    if found := _LINE.fullmatch(line):
        try:
            data = base64.b64decode(found[4]) if found[3] is None else found[3]
            subject = json.loads(found[2]).encode().decode()
        except ValueError:
            return None
        return Stored(int(found[1]), subject, data)
    return None


def _open(path: Path) -> BinaryIO | None:
    """None for what is not a plain file: a link may lead anywhere, and a pipe may never end."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except PermissionError:
        raise
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return os.fdopen(descriptor, "rb")
    os.close(descriptor)
    return None


def _read(path: Path, limit: int) -> bytes | None:
    if (file := _open(path)) is None:
        return None
    with file:
        size = os.fstat(file.fileno()).st_size
        return file.read(size) if size <= limit else None


def _too_much(what: str) -> InputError:
    return InputError(f"The archive is beyond a limit: {what}.", hint=_AGAIN)


class ArchiveBlobs(Blobs):
    """What is put, as by a step that is made again, stays in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder if folder.is_dir() and not folder.is_symlink() else None
        self.made: dict[Blob, bytes] = {}

    def names(self) -> set[str]:
        names: set[str] = set()
        for path in self._folder.iterdir() if self._folder else ():
            names.add(path.name)
            if len(names) > MAX_ENTRIES:
                raise _too_much(f"it has more than {MAX_ENTRIES} blobs")
        return names

    def read(self, blob: Blob) -> bytes | None:
        limit = min(blob.size, MAX_BLOB_BYTES)
        data = _read(self._folder / blob.sha256, limit) if self._folder else None
        return data if data is not None and Blob.of(data) == blob else None

    async def get(self, blob: Blob) -> bytes:
        data = self.made[blob] if blob in self.made else self.read(blob)
        if data is None:
            raise lost(blob)
        return data

    async def put(self, data: bytes) -> Blob:
        self.made[blob := Blob.of(data)] = data
        return blob


@dataclass(frozen=True)
class Archive:
    messages: tuple[Stored, ...]
    # The numbers of the lines of events.jsonl that are no message at all.
    bad_lines: tuple[int, ...]
    blobs: ArchiveBlobs
    # Its own copy, unless that is gone or cannot be read.
    manifest: ArchiveManifest | None

    @staticmethod
    def is_at(folder: Path) -> bool:
        return (folder / MANIFEST).exists() or (folder / BLOBS).exists()

    @classmethod
    def open(cls, folder: Path) -> Self:
        if not cls.is_at(folder):
            raise InputError(
                f"{one_line(str(folder))} is not an archive: it has no {MANIFEST} and no {BLOBS}/.",
                hint="Make one with `livesmith export RUN --to DIR`. A run's folder is not one.",
            )
        messages, bad_lines = [], []
        for number, line in enumerate(_lines(folder / EVENTS), 1):
            if number > MAX_ENTRIES:
                raise _too_much(f"it has more than {MAX_ENTRIES} events")
            if stored := stored_in(line):
                messages.append(stored)
            else:
                bad_lines.append(number)
        if max(Counter(s.subject for s in messages).values(), default=0) > MAX_EVENTS_OF_A_CASE:
            raise _too_much(f"a case has more than {MAX_EVENTS_OF_A_CASE} events")
        own = _manifest(_read(folder / MANIFEST, MAX_MANIFEST_BYTES) or b"")
        return cls(tuple(messages), tuple(bad_lines), ArchiveBlobs(folder / BLOBS), own)


def _lines(path: Path) -> Iterator[bytes]:
    if (file := _open(path)) is None:
        return
    with file:
        if os.fstat(file.fileno()).st_size > MAX_EVENTS_BYTES:
            raise _too_much(f"{EVENTS} is larger than {MAX_EVENTS_BYTES // 2**20} MiB")
        while line := file.readline(MAX_LINE_BYTES + 1):
            if len(line) > MAX_LINE_BYTES:
                raise _too_much(f"a line of {EVENTS} is longer than {MAX_LINE_BYTES // 2**20} MiB")
            yield line


def _manifest(data: bytes) -> ArchiveManifest | None:
    try:
        return ArchiveManifest.model_validate_json(data)
    except ValidationError:
        return None


def read_manifest(path: Path) -> ArchiveManifest:
    """The copy that was kept elsewhere."""
    if manifest := _manifest(read_limited(path, MAX_MANIFEST_BYTES, "manifest")):
        return manifest
    raise InputError(
        f"{one_line(path.name)} is not the manifest of an archive that this release can read.",
        hint=f"Give the {MANIFEST} that `livesmith export` wrote. A later one needs an upgrade.",
    )
