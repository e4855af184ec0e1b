"""From a list and some folders to a run in the log."""

import asyncio
import contextlib
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith import console
from livesmith.session import Session
from livesmith_cases.input_files import File, as_inputs, store_inputs
from livesmith_cases.input_packs import compressed, store_packs
from livesmith_cases.runs import Run, create_run
from livesmith_contracts.codes import Priority, Service
from livesmith_contracts.inputs import CaseInputs, ListEntry, Manifest, RunSettings, TargetPin
from livesmith_contracts.resolution import CVSS_FLOORS
from livesmith_kernel import target as targets
from livesmith_kernel.prepare.progress import Advance
from livesmith_kernel.prepared_targets import not_prepared
from livesmith_resolver import records
from livesmith_resolver.batch_queries import each, open_resolver
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import severities
from livesmith_resolver.service import resolve_into
from livesmith_resolver.statement import RecordError
from livesmith_runtime import process
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.errors import InputError
from livesmith_runtime.files import NO_ROOM
from livesmith_runtime.live_workers import roll_call
from livesmith_runtime.settings import Settings

_PROBE_BYTES = 2**20
_LONG_LIST = 50  # CVEs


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
    blobs, reading = session.bus.blobs, asyncio.Lock()
    async with open_resolver(session.settings, sources.stable_git) as resolver:

        async def gather(
            name: str, pins: Sequence[TargetPin], kept: CaseInputs | None
        ) -> CaseInputs:
            async with reading:  # in a thread, since the first read indexes the records
                files = await process.in_thread(sources.read, name)
            inputs = await store_inputs(files, blobs, kept)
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
    if session.embedded:
        bus.blobs.remember()
    for entry in (entry for entry in manifest.entries if entry.invalid_text is not None):
        console.say(f"line {entry.line}: not a CVE id: {entry.invalid_text}", "yellow")
    if manifest.duplicates:
        console.say(f"Ids that come up again are taken once: {len(manifest.duplicates)}.")
    is_long = len(manifest.entries) >= _LONG_LIST
    if is_long:
        console.say(f"Submitting {len(manifest.entries)} CVEs.")
    label = f"reading the records and fixes of {len(manifest.entries)} CVEs"
    try:
        with console.Bars().task(label, len(manifest.entries), quiet=not is_long) as advance:
            if is_long and submission.sources.stable_git is None:
                manifest = await _packed(submission, bus.blobs, advance)
            else:
                manifest = await _stored(session, submission, run_settings, advance)
    except asyncio.CancelledError:
        console.say("No run was started.", "yellow")
        raise
    with console.still("storing the list"):
        return await create_run(
            bus, run_settings, manifest, submission.list_file, session.author, run_id
        )


async def _stored(
    session: Session, submission: Submission, run: RunSettings, advance: Advance
) -> Manifest:
    """With every file stored as a blob."""
    blobs, ratings = session.bus.blobs, severities(submission.list_file)

    async def completed(entry: ListEntry) -> ListEntry:
        if entry.invalid_text is not None:
            return entry
        inputs = await gather(entry.name, run.targets, None)
        files = [(file.name, await blobs.get(file.blob)) for file in inputs.records]
        score = _score(entry.name, files, ratings)
        return entry.model_copy(update={"inputs": inputs, "cvss_score": score})

    async with gathering(session, submission.sources, run) as gather:
        entries = await each(submission.manifest.entries, completed, advance)
    return submission.manifest.model_copy(update={"entries": tuple(entries)})


async def _packed(submission: Submission, blobs: Blobs, advance: Advance) -> Manifest:
    """With the files in packs, so that the first cases start while the rest are stored."""
    ratings, entries = severities(submission.list_file), list(submission.manifest.entries)
    parts: dict[str, bytes] = {}

    def read() -> None:
        for index, entry in enumerate(entries):
            if entry.invalid_text is None:
                found = submission.sources.read(entry.name)
                score = _score(entry.name, found.records, ratings)
                update = {"inputs": as_inputs(found), "cvss_score": score}
                entries[index] = entry.model_copy(update=update)
                if found.files:
                    parts[entry.name] = compressed(found)
            advance(index + 1)

    await process.in_thread(read)
    names = (entry.name for entry in sorted(entries, key=lambda entry: -(entry.cvss_score or 0)))
    packs = [
        pack async for pack in store_packs(((n, parts[n]) for n in names if n in parts), blobs)
    ]
    return submission.manifest.model_copy(update={"entries": tuple(entries), "packs": tuple(packs)})


def _score(cve_id: str, files: Iterable[File], ratings: Mapping[str, str]) -> float | None:
    """By its records, or else by the scanner whose report the list is."""
    for name, data in files:
        if name.endswith((f"{cve_id}.json", f"{cve_id}.mbox")):
            with contextlib.suppress(RecordError):  # the resolver reports a damaged record
                if score := records.read(cve_id, name, data)[1].metadata.score:
                    return score
    return CVSS_FLOORS.get(ratings.get(cve_id, ""))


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
