"""Sees a run through to its end, with the services in this process if the mode is embedded."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from rich.live import Live

from livesmith import console, run_views, services
from livesmith.session import Session
from livesmith_cases.runs import Run
from livesmith_cases.worker import Worker
from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_contracts.report import Summary
from livesmith_kernel.target import Targets
from livesmith_reporter import latest_link
from livesmith_reporter.follow import Follower
from livesmith_runtime.bus import BUS_ERRORS
from livesmith_runtime.errors import InputError
from livesmith_runtime.live_workers import Presence, StepProgress, roll_call

_ROLL_CALL_SECONDS = 3


def require_targets(session: Session, run: Run) -> None:
    if not session.embedded:
        return
    ready = Targets(session.settings.cache).pins()
    for pin in run.created.settings.targets:
        if pin not in ready:
            raise InputError(
                f"The build of {pin.release} that run {run.id} is for is not prepared here.",
                hint="Check LIVESMITH_CACHE, or make it again with `livesmith target prepare`.",
            )


async def claim_unless_served(session: Session, run: Run) -> None:
    """An open run that `livesmith serve` is carrying on stays with it, or both would do a step."""
    if not session.embedded or run.id in session.claims.own:
        return
    if run.finished or session.claims.is_claimed(run.id) or not await _is_served(session, run):
        await session.claim(run.id)


async def _is_served(session: Session, run: Run) -> bool:
    present = await roll_call(session.bus.client, 0.5, lambda present: _serve(present, run))
    return _serve(present, run)


def _serve(present: Sequence[Presence], run: Run) -> bool:
    return all(
        any(
            (worker.service, worker.pool) == (service, subjects.SHARED_POOL)
            and (service not in subjects.NEEDS_TARGET or target in worker.targets)
            for worker in present
        )
        for service in Service
        for target in run.created.settings.targets
    )


async def run_to_end(session: Session, run: Run, workdir: Path | None) -> tuple[Summary, Path]:
    workdir = session.workdir_for(run, workdir)
    session.workdirs.take(workdir, run.id)
    await claim_unless_served(session, run)
    bundles = [entry.inputs.bundle for entry in run.manifest.entries if entry.inputs.bundle]
    if not bundles:
        await latest_link.advance_link(
            session.bus, session.settings.home, workdir, run.id, run.stored.sequence
        )
    elif run.id in session.claims.own and any(bundle.signer for bundle in bundles):
        session.claims.keep(run.id)  # `livesmith serve` may not have the key
    console.say(f"Run {run.id}, into {workdir / run.id}")
    while (summary := await _follow(session, run, workdir)) is None:
        console.say("`livesmith serve` has stopped, so this command carries the run on.")
        await session.claim(run.id)
    return summary, workdir / run.id


async def _follow(session: Session, run: Run, workdir: Path) -> Summary | None:
    """None if this home's `livesmith serve` had the run, and has gone."""
    bus, settings, pool = session.bus, session.settings, session.pool(run)
    workers: list[Worker] = []
    heard: list[StepProgress] = []
    if pool != subjects.SHARED_POOL:
        bus.blobs.remember()
        with console.still("starting the services"):
            handlers = services.for_one_run(settings)
        workers = [Worker(bus, each, settings, pool, run.created.settings) for each in handlers]
        beside = [worker.serve() for worker in workers]
    elif session.embedded:
        console.say("`livesmith serve` is carrying it on, with its own settings.")
        beside = [_while_served(session, run, heard)]
    else:
        beside = [_warn_of_unserved(session, run, heard)]
    progress = run_views.LiveProgress(
        run, lambda: [*heard, *(s for w in workers for s in w.steps())]
    )
    follower = Follower(bus, settings, pool, session.author)
    following = asyncio.create_task(follower.follow(run, workdir, progress.update))
    tasks = [following, *map(asyncio.create_task, beside)]
    live = Live(progress, console=console.err, transient=True, refresh_per_second=1)
    try:
        with live if console.err.is_terminal else console.repeating(progress.lines):
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()  # a worker ends only by raising
        if not following.done():
            return None
        return following.result()
    except asyncio.CancelledError:
        fate = "goes on without this command" if pool == subjects.SHARED_POOL else "is paused"
        console.say(f"The run {fate}. To carry on: livesmith run --resume {run.id}", "yellow")
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _while_served(session: Session, run: Run, heard: list[StepProgress]) -> None:
    while True:
        with contextlib.suppress(*BUS_ERRORS):
            present = await roll_call(session.bus.client, _ROLL_CALL_SECONDS)
            if not _serve(present, run):
                return
            heard[:] = [step for worker in present for step in worker.steps]
        await asyncio.sleep(1)


async def _warn_of_unserved(session: Session, run: Run, heard: list[StepProgress]) -> None:
    warned: set[str] = set()
    while True:
        await asyncio.sleep(_ROLL_CALL_SECONDS)
        with contextlib.suppress(*BUS_ERRORS):
            present = await roll_call(session.bus.client, 1)
            heard[:] = [step for worker in present for step in worker.steps]
            reasons = set(run_views.unserved(run, present).values())
            for reason in sorted(reasons - warned):
                console.say(f"Waiting: {reason}. Start one with `livesmith serve`.", "yellow")
            warned = reasons
