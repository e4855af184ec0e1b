"""Which step a worker takes next, and how long steps make way and say how far they are."""

import asyncio
import contextlib
import logging
from collections import defaultdict

import pytest

from livesmith import run_views
from livesmith_builder.tree import private_tree
from livesmith_cases import worker as workers
from livesmith_cases.runs import create_run
from livesmith_cases.worker import Worker
from livesmith_contracts import subjects
from livesmith_contracts.case import next_step
from livesmith_contracts.events import StepDeferred, decode
from livesmith_contracts.inputs import ListEntry, Manifest, RunSettings
from livesmith_contracts.subjects import SHARED_POOL, Lane
from livesmith_reporter.follow import Follower
from livesmith_reporter.summary import progress_by_folder
from livesmith_runtime import activity, cpu_share, process
from livesmith_runtime.live_workers import roll_call
from livesmith_runtime.log import Draft
from tests.support.facts import SKIPPED, TO_THE_VM, UNBUILT
from tests.support.runs import TESTER, Scripted, finished, running, submitted, working
from tests.support.toy import pin


@pytest.fixture
def settings(settings):
    """No item comes back because a crowded machine was slow to ack it."""
    return settings.model_copy(update={"ack_seconds": 60})


def number(job):
    return job.case.submitted.entry.line


async def until(holds):
    async with asyncio.timeout(60):
        while not holds():
            await asyncio.sleep(0.01)


def facts(member):
    return [decode(stored.data).data for stored in member.history.stored]


class Steps:
    """The cases with these numbers are long, and end when the test lets them."""

    def __init__(self, long, *, say_so=True):
        self._long, self._say_so = long, say_so
        self.may_end = defaultdict(asyncio.Event)
        self.working, self.ended = set(), []

    async def __call__(self, job):
        if (n := number(job)) in self._long:
            if self._say_so:
                await activity.step_aside()
            self.working.add(n)
            try:
                await self.may_end[n].wait()
            finally:
                self.working.remove(n)
        self.ended.append(n)
        return SKIPPED


async def test_quick_cases_pass_many_long_ones_which_then_take_turns(bus, settings):
    run, steps = await submitted(bus, cases=7), Steps(long={1, 2, 3, 4})
    async with working(bus, settings, steps):
        await until(lambda: len(steps.ended) == 3)
        assert (steps.ended, steps.working) == ([5, 6, 7], {1})
        await run.catch_up()
        queue, _ = subjects.open_work(run.members[1].history.case, SHARED_POOL)
        assert (queue.lane, await bus.queues.depth(queue)) == (Lane.LONG, 3)
        assert not await bus.queues.has_waiting(queue.model_copy(update={"lane": Lane.PLAIN}))
        for n in (1, 2, 3, 4):
            await until(lambda n=n: n in steps.working)
            assert steps.working == {n}
            steps.may_end[n].set()
        assert {outcome.status for outcome in await finished(run)} == {"skipped"}
    assert [facts(m).count(StepDeferred()) for m in run.members] == [0, 1, 1, 1, 0, 0, 0]


async def test_a_deferred_build_is_derived_again_and_is_a_first_delivery_elsewhere(bus, settings):
    run, steps = await submitted(bus, cases=2, sweep=False), Steps(long={1, 2})
    for member in run.members:
        await record(bus, run, member, *TO_THE_VM[1:4])
    await run.sweep(SHARED_POOL, TESTER)

    async def build(job):
        await steps(job)
        return UNBUILT

    second = run.members[1]
    async with running(builder(bus, settings, build).serve()):
        async with asyncio.timeout(60):
            while second.history.case.deferred is None:
                await run.catch_up()
        assert second.history.case.stage == "PatchApplied"
        await bus.client.jetstream().purge_stream(subjects.WORK_STREAM)
        await run.queue(second, SHARED_POOL, TESTER)
        async with running(builder(bus, settings, build).serve()):
            await until(lambda: steps.working == {1, 2})
            await run.catch_up()
    assert [fact.delivery for fact in facts(second) if fact.type == "StepStarted"] == [1, 1]


async def test_a_deferred_build_hands_its_tree_back_in_order(bus, settings, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source/a.c").write_text("int a;")
    await submitted(bus, cases=3)
    steps = Steps(long={1, 2})

    async def build(job):
        if number(job) == 3:
            return await steps(job)
        async with private_tree(tmp_path / f"pool{number(job)}", tmp_path / "source") as tree:
            tree.write({"a.c": "int b;"})
            return await steps(job)

    async with working(bus, settings, build):
        await until(lambda: steps.ended)
    assert (tmp_path / "pool2/0/clean").exists()
    assert (tmp_path / "pool2/0/tree/a.c").read_text() == "int a;"
    assert not (tmp_path / "pool1/0/clean").exists()  # it was cancelled at work


async def test_steps_that_only_prove_long_make_way_too(bus, settings):
    settings = settings.model_copy(update={"long_seconds": 0.01})
    run, steps = await submitted(bus, cases=3), Steps(long={1, 2}, say_so=False)
    worker = Worker(bus, Scripted(steps), settings, SHARED_POOL)
    worker._beat_seconds = 0.02
    async with running(worker.serve()):
        await until(lambda: steps.ended)
        assert (steps.ended, steps.working) == ([3], {1})
        steps.may_end[1].set()
        steps.may_end[2].set()
        await finished(run)
    assert [StepDeferred() in facts(member) for member in run.members[:2]] == [False, True]


async def test_an_urgent_long_step_does_not_wait_for_a_normal_one(bus, settings):
    started = []

    async def endless(job):
        await activity.step_aside()
        started.append(job.case.submitted.settings.priority)
        await asyncio.Event().wait()

    await submitted(bus, cases=2)
    async with working(bus, settings, endless):
        await until(lambda: started)
        await submitted(bus, priority="urgent")
        await until(lambda: len(started) == 2)
    assert started == ["normal", "urgent"]


async def test_without_long_slots_a_long_step_keeps_its_own(bus, settings):
    run, steps = await submitted(bus, cases=2), Steps(long={1})
    async with working(bus, settings.model_copy(update={"long_slots": 0}), steps):
        await until(lambda: steps.working)
        steps.may_end[1].set()
        await finished(run)
    assert steps.ended == [1, 2]


async def test_the_programs_of_a_long_step_are_nicer_and_no_others(bus, settings):
    seen = {}

    async def niceness(child):
        output, _ = await child.communicate(b"\n")
        return int(output)

    async def handle(job):
        command, pipe = ["sh", "-c", "read -r _; nice"], asyncio.subprocess.PIPE
        async with process.spawn(command, stdin=pipe) as earlier:
            if number(job) == 1:
                await activity.step_aside()
            async with process.spawn(command, stdin=pipe) as later:
                seen[number(job)] = {await niceness(earlier), await niceness(later)}
        return SKIPPED

    run, own = await submitted(bus, cases=2), int((await process.run(["nice"], timeout=60)).text)
    async with working(bus, settings, handle):
        await finished(run)
    assert seen == {1: {min(own + 13, 19)}, 2: {own}}


async def test_time_beside_a_quick_step_is_added_to_a_long_steps_deadline(bus, settings):
    yielded = asyncio.Event()

    async def handle(job):
        if number(job) == 1:
            await activity.step_aside()
            await until(cpu_share.seconds_yielded)
            yielded.set()
        await yielded.wait()
        return SKIPPED

    run = await submitted(bus, cases=2)
    worker = Worker(bus, Scripted(handle), settings, SHARED_POOL)
    worker._beat_seconds = 0.02
    async with running(worker.serve()):
        assert {outcome.status for outcome in await finished(run)} == {"skipped"}


async def test_a_report_reaches_the_log_the_clients_and_the_table(
    bus, settings, caplog, monkeypatch
):
    monkeypatch.setattr(workers, "_PROGRESS_SECONDS", 0)
    monkeypatch.setattr(run_views, "_WORTH_A_LINE", 0)
    caplog.set_level(logging.INFO)
    said = "preprocessing [units], 3 of 40"

    async def handle(job):
        await process.in_thread(activity.report, "preprocessing [units]", 3, 40)
        await asyncio.Event().wait()

    run = await submitted(bus)
    worker = Worker(bus, Scripted(handle), settings, SHARED_POOL)
    worker._beat_seconds = 0.02
    progress = run_views.LiveProgress(run, worker.steps)
    progress.update(run.members)
    async with running(worker.serve()):
        await until(lambda: said in caplog.text)
        present = await roll_call(bus.client, 60, enough=bool)
        assert progress_by_folder(run, present)["CVE-2026-0001"].endswith(f" s: {said}")
        step, footer = progress.lines()
        assert step.startswith("CVE-2026-0001: resolving for ") and step.endswith(said)
        assert footer == "0 of 1 cases have ended"
        with run_views.console.err.capture() as table:
            run_views.console.err.print(progress)
        assert said in table.get()
        assert len((await bus.log.load(run.members[0].history.ref)).stored) == 1


async def record(bus, run, member, *facts):
    await run.submit(member, TESTER)
    for fact in facts:
        await bus.log.append(member.history, TESTER, lambda case, f=fact: Draft(f, next_step(case)))


def builder(bus, settings, handle):
    handler = Scripted(handle)
    handler.service, handler.targets = "builder", lambda: (pin(),)
    return Worker(bus, handler, settings, SHARED_POOL)


async def test_a_run_is_queued_in_order_of_severity(bus, settings, tmp_path):
    entries = tuple(
        ListEntry(name=f"CVE-2026-{n:04}", line=n, cvss_score=score)
        for n, score in enumerate([None, 5.5, 9.8, None, 7.8, 5.5], 1)
    )
    chosen, steps = RunSettings(targets=(pin(),)), Steps(long=())
    run = await create_run(bus, chosen, Manifest(entries=entries), b"", TESTER)
    async with working(bus, settings, steps), asyncio.timeout(60):
        summary = await Follower(bus, settings, SHARED_POOL, TESTER).follow(run, tmp_path)
    assert steps.ended == [3, 5, 2, 6, 1, 4]
    assert [case.cve_id for case in summary.cases] == [entry.name for entry in entries]


async def test_a_case_that_the_resolver_finds_severe_goes_first_but_after_urgent_ones(
    bus, settings
):
    bulk, urgent = await submitted(bus, 3, False), await submitted(bus, 1, False, priority="urgent")
    for run, scores in ((bulk, [None, 6.9, 7.0]), (urgent, [None])):
        for member, score in zip(run.members, scores, strict=True):
            resolved = TO_THE_VM[1].model_copy(update={"cvss_score": score})
            await record(bus, run, member, resolved, *TO_THE_VM[2:4])
        await run.sweep(SHARED_POOL, TESTER)
    order = []

    async def build(job):
        order.append((job.case.ref.run_id, number(job)))
        return UNBUILT

    async with running(builder(bus, settings, build).serve()):
        await until(lambda: len(order) == 4)
    assert order == [(urgent.id, 1), (bulk.id, 3), (bulk.id, 1), (bulk.id, 2)]


async def test_a_sweep_offers_only_what_no_queue_has(bus):
    run = await submitted(bus, cases=3)
    assert await run.unqueued(SHARED_POOL) == []
    queue, item = subjects.open_work(run.members[1].history.case, SHARED_POOL)
    await bus.client.jetstream().purge_stream(subjects.WORK_STREAM, subject=item.subject(queue))
    assert await run.unqueued(SHARED_POOL) == [run.members[1]]


async def test_a_cancellation_that_comes_with_an_answer_is_not_lost(bus, monkeypatch):
    async def swallowing(*args, **kwargs):
        asyncio.current_task().cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0)

    with monkeypatch.context() as patch:
        patch.setattr("nats.aio.client.Client.request", swallowing)
        await asyncio.wait([asking := asyncio.create_task(bus.client.request("any"))])
    assert asking.cancelled()
