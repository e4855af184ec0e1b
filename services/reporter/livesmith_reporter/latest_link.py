"""What `latest` means, as a run's name and as a link: the newest run that is not a bundle."""

import contextlib
import re
import secrets
from pathlib import Path

from pydantic import ValidationError

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import RUN_ID_PATTERN
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import Manifest
from livesmith_runtime import files
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault, InputError

LATEST = "latest"


def is_bundle(manifest: Manifest) -> bool:
    return any(entry.inputs.bundle for entry in manifest.entries)


async def _is_bundle(bus: Bus, stored: Stored) -> bool:
    """A run that cannot be read is not passed over: whoever loads it says what is wrong."""
    with contextlib.suppress(ev.NewerEvent, ev.UnreadableEvent, Fault, ValidationError):
        if isinstance(created := ev.decode(stored.data).data, ev.RunCreated):
            return is_bundle(await bus.blobs.get_model(created.manifest, Manifest))
    return False


async def latest_run(bus: Bus) -> str | None:
    for stored in reversed([stored async for stored in bus.log.read_many(subjects.ALL_RUNS)]):
        if not await _is_bundle(bus, stored):
            return subjects.run_of(stored.subject)
    return None


def run_named(name: str) -> str | None:
    """The id that a name is, or that is its folder's name."""
    run_id = Path(name).resolve().name
    return run_id if re.fullmatch(RUN_ID_PATTERN, run_id) else None


def require_agreement(workdir: Path, run_id: str) -> None:
    """A link falls behind when a newer run goes to another folder, or is somebody else's."""
    link = workdir / LATEST
    if link.exists() and (linked := run_named(str(link))) not in (None, run_id):
        raise InputError(
            f"`latest` could mean two runs: {link} is {linked}, and the log's newest is {run_id}.",
            hint=f"Write {link} for the first, or {run_id} for the second.",
        )


def point_link(workdir: Path, run_id: str) -> None:
    link = workdir / LATEST
    if link.is_symlink() or not link.is_dir():
        workdir.mkdir(parents=True, exist_ok=True)
        spare = workdir / f".{LATEST}-{secrets.token_hex(4)}"
        spare.symlink_to(run_id)
        spare.replace(link)


async def advance_link(bus: Bus, home: Path, workdir: Path, run_id: str, sequence: int) -> None:
    """Point the link at the run that began at `sequence`, unless it has a newer one already."""
    home.mkdir(parents=True, exist_ok=True, mode=0o700)
    async with files.locked(home / "latest.lock"):
        if linked := run_named(str(workdir / LATEST)):
            async for _ in bus.log.read(subjects.run_subject(linked), sequence):
                return
        point_link(workdir, run_id)
