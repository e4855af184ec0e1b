"""Measures the whole system through its own command line: from cold, and with more builders."""

import asyncio
import contextlib
import os
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from livesmith import console
from livesmith.demo.fixes import CHECKS
from livesmith.session import Session, open_session
from livesmith.submit import Submission, submit
from livesmith_contracts import subjects
from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode, StepName
from livesmith_contracts.events import Event, decode
from livesmith_contracts.report import Report
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import parse_list
from livesmith_runtime import process
from livesmith_runtime.embedded import Home
from livesmith_runtime.errors import Fault
from livesmith_runtime.live_workers import roll_call
from livesmith_runtime.settings import Settings

LIVESMITH = (sys.executable, "-m", "livesmith")
_SECONDS = 3600
_LONG_TOOLS = ("run_kpatch_build", "verify_in_vm")


class ColdStart(Model):
    prepare_seconds: float
    total_seconds: float
    verification_level: int
    # Of one fix, built under two cache folders that have nothing in common.
    digests: tuple[str, str]
    # What a case takes beyond its build and its VM, in each of the two runs.
    overhead_seconds: tuple[float, float]
    step_seconds: dict[StepName, float]


class Scaling(Model):
    builds: int
    one_builder_seconds: float
    two_builders_seconds: float
    speedup: float


def environment_of(settings: Settings, **changes: Path | str) -> dict[str, str]:
    values = {"home": settings.home, "cache": settings.cache, "result_cache": "0", **changes}
    values |= {"vm_accelerator": settings.vm_accelerator, "workloads": "none"}
    ours = {f"LIVESMITH_{name.upper()}": str(value) for name, value in values.items()}
    # So that the children run the very code that this process does.
    return ours | {"PYTHONPATH": ":".join(filter(None, sys.path))}


def write_fixes(fixes: Mapping[str, bytes], folder: Path) -> Path:
    (folder / "fixes").mkdir()
    for name, patch in fixes.items():
        (folder / "fixes" / f"{name}.patch").write_bytes(patch)
    return folder / "fixes"


async def cold_start(
    release: str, cve_id: str, patch: bytes, settings: Settings, folder: Path
) -> ColdStart:
    """From downloaded packages in an otherwise empty cache to a verified module."""
    fixes = write_fixes({cve_id: patch}, folder)
    (folder / "cves.txt").write_text(cve_id)
    shutil.copytree(settings.cache / "downloads", folder / "cache/downloads", copy_function=os.link)

    async def one_case(cache: Path) -> tuple[Report, list[Event]]:
        await process.run(
            [*LIVESMITH, "run", "--cves", "cves.txt", "--kernel-version", release, "--offline"]
            + ["--fixes", str(fixes), "--checks", str(CHECKS)],
            cwd=folder,
            env=environment_of(settings, home=folder / "home", cache=cache),
            timeout=_SECONDS,
        )
        case = folder / "runs/latest" / cve_id
        events = [decode(line) for line in (case / "events.jsonl").read_bytes().splitlines()]
        return Report.model_validate_json((case / "report.json").read_bytes()), events

    started = time.monotonic()
    await process.run(
        [*LIVESMITH, "target", "prepare", release],
        env=environment_of(settings, cache=folder / "cache"),
        timeout=_SECONDS,
    )
    prepared = time.monotonic()
    cold, cold_events = await one_case(folder / "cache")
    ended = time.monotonic()
    # This one has a copy of the target that was prepared apart, and has built nothing yet.
    other = folder / "another-cache"
    other.mkdir()
    for part in ("targets", "tools", "verifier"):
        (settings.cache / part).mkdir(exist_ok=True)
        (other / part).symlink_to(settings.cache / part)
    again, events = await one_case(other)
    assert cold.artifact and cold.verification and again.artifact
    return ColdStart(
        prepare_seconds=round(prepared - started, 1),
        total_seconds=round(ended - started, 1),
        verification_level=cold.verification.level,
        digests=(cold.artifact.sha256, again.artifact.sha256),
        overhead_seconds=(_overhead(cold_events), _overhead(events)),
        step_seconds=_step_seconds(events),
    )


def _overhead(events: Sequence[Event]) -> float:
    whole = events[-1].time - events[0].time
    for result in (result for event in events for result in event.tool_results):
        if result.tool_name in _LONG_TOOLS:
            whole -= result.finished_at - result.started_at
    return round(whole.total_seconds(), 2)


def _step_seconds(events: Sequence[Event]) -> dict[StepName, float]:
    """Of a case that never had to queue: from one step's outcome to the next one's."""
    seconds: dict[StepName, float] = {}
    for before, event in pairwise(events):
        assert event.step is not None
        took = (event.time - before.time).total_seconds()
        seconds[event.step.name] = round(seconds.get(event.step.name, 0) + took, 3)
    return seconds


async def scaling(
    release: str, fixes: Mapping[str, bytes], settings: Settings, folder: Path
) -> Scaling:
    """One batch on one builder, then on two. Each builder is a process held to its own core."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        raise Fault(
            ReasonCode.OUT_OF_RESOURCES, "This needs two cores.", hint="Leave it out with --only."
        )
    for part in ("targets", "tools"):
        (folder / part).symlink_to(settings.cache / part)
    settings = settings.model_copy(
        update={"home": folder / "home", "cache": folder, "nats_url": None}
    )
    sources = Sources(fixes=write_fixes(fixes, folder))
    async with open_session(settings) as session:
        env = environment_of(settings, nats_url=Home(settings.home).url_file.read_text().strip())

        async def batch(names: Sequence[str], builders: int) -> float:
            for originals in folder.glob("builder/*/*/originals"):
                shutil.rmtree(originals)
            commands = [[*LIVESMITH, "serve", name] for name in ("resolver", "patcher")] + [
                ["taskset", "-c", str(core), *LIVESMITH, "serve", "builder"]
                for core in cores[:builders]
            ]
            text = "\n".join(names).encode()
            submission = Submission(
                parse_list(text), text, [release], sources, folder / "runs", offline=True
            )
            async with contextlib.AsyncExitStack() as stack:
                for command in commands:
                    output = asyncio.subprocess.DEVNULL
                    await stack.enter_async_context(process.spawn(command, env=env, output=output))
                async with asyncio.timeout(_SECONDS):
                    while len(await roll_call(session.bus.client)) < len(commands):
                        await asyncio.sleep(0.2)
                    return await _until_built(session, submission)

        await batch(list(fixes)[:2], builders=2)  # so that both have their private trees
        one = await batch(list(fixes), builders=1)
        console.say(f"one builder: {one:.1f} s")
        two = await batch(list(fixes), builders=2)
    return Scaling(
        builds=len(fixes),
        one_builder_seconds=round(one, 1),
        two_builders_seconds=round(two, 1),
        speedup=round(one / two, 2),
    )


async def _until_built(session: Session, submission: Submission) -> float:
    started = time.monotonic()
    run = await submit(session, submission)
    await run.sweep(subjects.SHARED_POOL, session.author)
    while not all(
        member.history.ended or ((c := member.history.case) and c.attempts and c.attempts[-1].build)
        for member in run.members
    ):
        await asyncio.sleep(0.1)
        await run.catch_up()
    return time.monotonic() - started
