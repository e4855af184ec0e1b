"""From a list and some folders to a run in the log."""

import contextlib
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith import console
from livesmith.asking import not_prepared, open_resolver
from livesmith.case_inputs import Sources
from livesmith.session import Session
from livesmith_contracts.codes import Priority, Service
from livesmith_contracts.inputs import CaseInputs, Manifest, RunSettings, TargetPin
from livesmith_kernel import target as targets
from livesmith_resolver.service import resolve_into
from livesmith_runtime.errors import InputError
from livesmith_runtime.files import NO_ROOM
from livesmith_runtime.presence import roll_call
from livesmith_runtime.runs import Run, create_run
from livesmith_runtime.settings import Settings

_PROBE_BYTES = 2**20


@dataclass(frozen=True)
class Submission:
    manifest: Manifest
    list_file: bytes
    releases: Sequence[str]
    sources: Sources
    workdir: Path
    # Only a command that a person gave reaches for the web.
    offline: bool = True
    priority: Priority = Priority.NORMAL
    confidential: bool = False


def pin_target(release: str, settings: Settings, served: Sequence[TargetPin] = ()) -> TargetPin:
    """This machine's copy, unless the builders have one and it is another."""
    local = targets.find(settings.cache, release)
    builds = {pin.fingerprint: pin for pin in served if pin.release == release}
    if local and (local.pin.fingerprint in builds or not builds):
        return local.pin
    if len(builds) == 1:
        return next(iter(builds.values()))
    if builds:
        raise InputError(
            f"The builders have different builds of {release}.",
            hint="Prepare the one that you mean on this machine, or the same one on all of them.",
        )
    raise not_prepared(release, settings, (pin.release for pin in served))


Gather = Callable[[str, Sequence[TargetPin], CaseInputs | None], Awaitable[CaseInputs]]


@contextlib.asynccontextmanager
async def gathering(session: Session, sources: Sources, run: RunSettings) -> AsyncIterator[Gather]:
    """Gives a case's inputs. No service sees the operator's clone, so we resolve beside it."""
    blobs = session.bus.blobs
    async with open_resolver(session.settings, sources.stable_git) as resolver:

        async def gather(
            name: str, pins: Sequence[TargetPin], kept: CaseInputs | None
        ) -> CaseInputs:
            inputs = await sources.for_case(name, blobs, kept)
            if sources.stable_git is None or inputs.bundle:
                return inputs
            found = [
                await resolve_into(blobs, resolver, name, inputs, p, run.offline) for p in pins
            ]
            return inputs.model_copy(update={"resolved": tuple(found)})

        yield gather


async def submit(session: Session, submission: Submission, run_id: str | None = None) -> Run:
    bus, manifest, workdir = session.bus, submission.manifest, submission.workdir
    present = [] if session.embedded else await roll_call(bus.client)
    served = [pin for p in present if p.service is Service.BUILDER for pin in p.targets]
    pins = [pin_target(r, session.settings, served) for r in dict.fromkeys(submission.releases)]
    require_writable(workdir)
    run_settings = RunSettings(
        targets=tuple(pins),
        offline=submission.offline or submission.confidential,
        confidential=submission.confidential,
        priority=submission.priority,
    )
    entries = []
    async with gathering(session, submission.sources, run_settings) as gather:
        for entry in manifest.entries:
            if entry.invalid_text is None:
                inputs = await gather(entry.name, pins, None)
                entries.append(entry.model_copy(update={"inputs": inputs}))
            else:
                console.say(f"line {entry.line}: not a CVE id: {entry.invalid_text}", "yellow")
                entries.append(entry)
    if manifest.duplicates:
        console.say(f"Ids that come up again are taken once: {len(manifest.duplicates)}.")
    return await create_run(
        bus,
        run_settings,
        Manifest(entries=tuple(entries), duplicates=manifest.duplicates),
        submission.list_file,
        session.author,
        run_id,
    )


def require_writable(workdir: Path) -> None:
    """A folder that cannot be written is refused before anything is logged."""
    try:
        workdir.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=workdir) as probe:
            probe.write(bytes(_PROBE_BYTES))
    except OSError as error:
        state = "is full" if error.errno in NO_ROOM else "cannot be written"
        raise InputError(
            f"The workdir {workdir} {state}: {error.strerror}.",
            hint="Give a --workdir that may be written and has room. Nothing was submitted.",
        ) from error
