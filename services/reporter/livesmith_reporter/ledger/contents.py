"""An archive's manifest, and the blobs that events name, directly or through other blobs."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from livesmith_contracts import events as ev
from livesmith_contracts.base import Blob, Model, RunId, Sha256, digest
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import Manifest
from livesmith_contracts.resolution import Resolution
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.errors import Fault

# The fields whose blob names more blobs. Any other is data, whatever it looks like.
NESTED: dict[str, type[Model]] = {"manifest": Manifest, "resolution": Resolution}
_LINK = re.compile(rb'"prev_digest":("[0-9a-f]{64}"|null)')


class EventEntry(Model):
    sequence: int
    subject: str
    id: str | None
    type: str | None
    sha256: Sha256
    # Of all but its link to the previous event. A chain that is made anew leaves this as it was.
    content_sha256: Sha256

    @classmethod
    def of(cls, stored: Stored) -> Self:
        event = readable(stored)
        return cls(
            sequence=stored.sequence,
            subject=stored.subject,
            id=event.id if event else None,
            type=event.data.type if event else None,
            sha256=digest(stored.data),
            content_sha256=digest(_LINK.sub(b"", stored.data, count=1)),
        )


class BlobEntry(Model):
    blob: Blob
    # The position of the first event that leads to it. None for the archive's own lessons.
    named_by: int | None
    # The store had lost it when the archive was made.
    lost: bool = False


class ArchiveManifest(Model):
    archive_format: Literal[1] = 1
    run_id: RunId
    livesmith_version: str
    # By subject: the digest of the last event of the run's own chain, and of each case's.
    heads: dict[str, Sha256]
    events: tuple[EventEntry, ...]
    blobs: tuple[BlobEntry, ...]
    # What other runs had taught the advisor.
    lessons: Blob


def readable(stored: Stored) -> ev.Event | None:
    with contextlib.suppress(ev.UnreadableEvent, ev.NewerEvent):
        return ev.decode(stored.data)
    return None


def heads(events: Iterable[EventEntry]) -> dict[str, str]:
    return {entry.subject: entry.sha256 for entry in events}


async def named_blobs(messages: Sequence[Stored], blobs: Blobs) -> dict[Blob, int]:
    """Each with the position of the first event that leads to it."""
    found: dict[Blob, int] = {}
    opened: set[tuple[str, Blob]] = set()
    for stored in messages:
        waiting = list(_blobs_in(readable(stored)))
        while waiting:
            field, blob = waiting.pop()
            found.setdefault(blob, stored.sequence)
            if field in NESTED and (field, blob) not in opened:
                opened.add((field, blob))
                with contextlib.suppress(Fault, ValidationError):  # whoever reads it will say so
                    waiting += _blobs_in(await blobs.get_model(blob, NESTED[field]))
    return found


def _blobs_in(value: object, field: str = "") -> Iterator[tuple[str, Blob]]:
    if isinstance(value, Blob):
        yield field, value
    elif isinstance(value, Manifest):
        # A packed entry's files are blobs only once its case is submitted, whose event names them.
        packed = {name for pack in value.packs for name in pack.sizes}
        yield from _blobs_in((*(e for e in value.entries if e.name not in packed), *value.packs))
    elif isinstance(value, BaseModel):
        for name, inner in value:
            yield from _blobs_in(inner, name)
    elif isinstance(value, tuple | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _blobs_in(inner, field)
