"""Writes a run's archive."""

import contextlib
import shutil
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

from livesmith_cases.runs import Run
from livesmith_contracts import subjects
from livesmith_contracts.base import Blob
from livesmith_reporter.ledger.archive import BLOBS, EVENTS, MANIFEST, line_of, read_manifest
from livesmith_reporter.ledger.contents import (
    ArchiveManifest,
    BlobEntry,
    EventEntry,
    heads,
    named_blobs,
)
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.files import write_atomically
from livesmith_runtime.settings import VERSION
from livesmith_runtime.text import one_line


async def export(bus: Bus, run: Run, taught: bytes, folder: Path) -> ArchiveManifest:
    """`taught` has the advisor's lessons, as JSON."""
    with new_archive(folder):
        async for name, data in archive_files(bus, run, taught):
            write_atomically(folder / name, data)
    return read_manifest(folder / MANIFEST)


@contextlib.contextmanager
def new_archive(folder: Path) -> Iterator[None]:
    """After a failure, the folder is empty again."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(
            f"{one_line(str(folder))} is not an empty folder.",
            hint="Give --to a new one. An archive is never written over.",
        )
    (folder / BLOBS).mkdir(parents=True)
    try:
        yield
    except BaseException:
        shutil.rmtree(folder / BLOBS, ignore_errors=True)
        (folder / EVENTS).unlink(missing_ok=True)
        (folder / MANIFEST).unlink(missing_ok=True)
        raise


async def archive_files(bus: Bus, run: Run, taught: bytes) -> AsyncIterator[tuple[str, bytes]]:
    """Each with its path in the archive. The manifest comes last."""
    # Not the cases' own histories: a stray message on one of the run's subjects is evidence too.
    everything = bus.log.read_many(subjects.run_events(run.id))
    messages = [stored async for stored in everything if stored.sequence <= run.sequence]
    yield EVENTS, b"".join(map(line_of, messages))
    entries = []
    for blob, named_by in (await named_blobs(messages, bus.blobs)).items():
        try:
            yield f"{BLOBS}/{blob.sha256}", await bus.blobs.get(blob)
            entries.append(BlobEntry(blob=blob, named_by=named_by))
        except Fault:
            entries.append(BlobEntry(blob=blob, named_by=named_by, lost=True))
    lessons = Blob.of(taught)
    yield f"{BLOBS}/{lessons.sha256}", taught
    events = tuple(map(EventEntry.of, messages))
    manifest = ArchiveManifest(
        run_id=run.id,
        livesmith_version=VERSION,
        heads=heads(events),
        events=events,
        blobs=(*entries, BlobEntry(blob=lessons, named_by=None)),
        lessons=lessons,
    )
    yield MANIFEST, manifest.to_json()
