"""A run as it once was: from an archive, or as of an earlier event."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from livesmith_cases.runs import Run
from livesmith_contracts import layout
from livesmith_contracts.events import RunCreated, decode
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import Manifest
from livesmith_reporter.folder import event_lines
from livesmith_reporter.ledger import integrity
from livesmith_reporter.ledger.archive import MAX_ENTRIES, Archive
from livesmith_reporter.ledger.contents import readable
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.text import one_line

MIN_EVENT_ID = 8


async def run_of(messages: Sequence[Stored], blobs: Blobs) -> Run:
    hint = "`livesmith audit` names what is wrong with an archive."
    event = decode(messages[0].data) if messages else None
    if event is None or not isinstance(created := event.data, RunCreated):
        raise InputError("The events do not begin with the one that made the run.", hint=hint)
    try:
        manifest = await blobs.get_model(created.manifest, Manifest)
    except (Fault, ValidationError):
        raise InputError("The run's list of cases is lost or damaged.", hint=hint) from None
    targets = len(created.settings.targets)
    if not targets or len(manifest.entries) * targets > MAX_ENTRIES:
        raise InputError(f"The run has no target, or over {MAX_ENTRIES} cases.", hint=hint)
    run = Run(None, messages[0], event, created, manifest)
    for stored in messages[1:]:
        run.take(stored)
    return run


async def sound_archive(folder: Path) -> Archive:
    """Damage that the log itself had is replayed as it was. Anything later is refused."""
    archive = Archive.open(folder)
    for finding in await integrity.check(archive):
        if finding.kind != "damaged" or finding.what == "line":
            raise InputError(
                f"The archive is not as it was exported. {finding.detail}",
                hint=f"`livesmith audit {one_line(str(folder))}` lists all that differs.",
            )
    return archive


def up_to(messages: Sequence[Stored], event: str | None) -> Sequence[Stored]:
    """`event` is a position in the log, or the start of an event's id."""
    if event is None:
        return messages
    word = event.strip().lower()
    matching = [n for n, stored in enumerate(messages) if str(stored.sequence) == word]
    if not matching and len(word) >= MIN_EVENT_ID:
        events = enumerate(map(readable, messages))
        matching = [n for n, found in events if found and found.id.startswith(word)]
    if len(matching) != 1:
        raise InputError(
            f"--as-of {one_line(event, 64)} does not name one event of this run.",
            hint=f"Give an event's number from `livesmith timeline`, or at least {MIN_EVENT_ID} "
            "digits of its id.",
        )
    return messages[: matching[0] + 1]


def require_room(run: Run, folder: Path) -> None:
    """A folder only ever moves forward. Going back could restore a module that was revoked."""
    record = folder / layout.EVENTS
    if record.exists() and not event_lines(run.messages).startswith(record.read_bytes()):
        raise InputError(
            f"{folder} holds a later state of this run, or another.",
            hint="Give --workdir a new folder.",
        )
