"""Runs and workers inside the test's own event loop."""

import asyncio
import contextlib

from livesmith_cases.runs import create_run
from livesmith_cases.worker import Worker
from livesmith_contracts.inputs import ListEntry, Manifest, RunSettings
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_runtime.log import Author
from tests.support.toy import pin

TESTER = Author("cli", "tester")


async def submitted(bus, cases=1, sweep=True, **settings):
    entries = tuple(ListEntry(name=f"CVE-2026-{n:04}", line=n) for n in range(1, cases + 1))
    run = await create_run(
        bus, RunSettings(targets=(pin(),), **settings), Manifest(entries=entries), b"", TESTER
    )
    if sweep:
        await run.sweep(SHARED_POOL, TESTER)
    return run


class Scripted:
    """A resolver whose step is the test's own function. What is under test is the worker."""

    service = "resolver"
    slots = 1

    def __init__(self, handle):
        self.handle = handle

    def targets(self):
        return ()


@contextlib.asynccontextmanager
async def running(*work):
    tasks = [asyncio.create_task(coroutine) for coroutine in work]
    try:
        yield
        assert not any(task.done() and task.result() for task in tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def working(bus, settings, *handles):
    return running(*(Worker(bus, Scripted(h), settings, SHARED_POOL).serve() for h in handles))


async def finished(run):
    async with asyncio.timeout(60):
        while not run.finished:
            await asyncio.sleep(0.02)
            await run.catch_up()
    return [member.history.case.outcome for member in run.members]
