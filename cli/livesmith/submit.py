"""From a list and some folders to a run in the log."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith import console
from livesmith.case_inputs import Sources
from livesmith.session import Session
from livesmith_contracts.codes import Priority, Service
from livesmith_contracts.inputs import Manifest, RunSettings, TargetPin
from livesmith_kernel import target as targets
from livesmith_kernel.prepare import debian
from livesmith_runtime.errors import InputError
from livesmith_runtime.presence import roll_call
from livesmith_runtime.runs import Run, create_run
from livesmith_runtime.settings import Settings


@dataclass(frozen=True)
class Submission:
    manifest: Manifest
    list_file: bytes
    releases: Sequence[str]
    sources: Sources
    workdir: Path
    offline: bool = False
    priority: Priority = Priority.NORMAL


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
    ready = {t.release for t in targets.installed(settings.cache)} | {p.release for p in served}
    others = f" Or name a prepared one with --kernel-version: {', '.join(sorted(ready))}."
    if debian.is_debian_release(release):
        state, command = "not prepared", f"livesmith target prepare {release}"
    else:
        state, command = "unknown", "livesmith target prepare --source DIR --config FILE"
    raise InputError(
        f"The target {release} is {state}.", hint=f"Run `{command}`.{others if ready else ''}"
    )


async def submit(session: Session, submission: Submission) -> Run:
    bus, manifest, workdir = session.bus, submission.manifest, submission.workdir
    present = [] if session.embedded else await roll_call(bus.client)
    served = [pin for p in present if p.service is Service.BUILDER for pin in p.targets]
    pins = [pin_target(r, session.settings, served) for r in dict.fromkeys(submission.releases)]
    workdir.mkdir(parents=True, exist_ok=True)
    link = workdir / f".latest-{secrets.token_hex(4)}"
    link.touch()  # a folder that cannot be written is refused before anything is logged
    link.unlink()
    entries = []
    for entry in manifest.entries:
        if entry.invalid_text is None:
            inputs = await submission.sources.for_case(entry.name, bus.blobs)
            entries.append(entry.model_copy(update={"inputs": inputs}))
        else:
            console.say(f"line {entry.line}: not a CVE id: {entry.invalid_text}", "yellow")
            entries.append(entry)
    if manifest.duplicates:
        console.say(f"Ids that come up again are taken once: {len(manifest.duplicates)}.")
    run = await create_run(
        bus,
        RunSettings(targets=tuple(pins), offline=submission.offline, priority=submission.priority),
        Manifest(entries=tuple(entries), duplicates=manifest.duplicates),
        submission.list_file,
        session.author,
    )
    if not (workdir / "latest").is_dir() or (workdir / "latest").is_symlink():
        link.symlink_to(run.id)
        link.replace(workdir / "latest")
    return run
