"""What has to hold for a run of thousands of cases, at a size that only just shows it."""

import asyncio
import gc
import json

import pytest

from livesmith.session import Session, open_session
from livesmith_benchmarks.performance import long_log, scale
from livesmith_cases.runs import Run
from livesmith_cases.worker import Worker
from livesmith_contracts import subjects
from livesmith_contracts.case import Case, next_step
from livesmith_contracts.codes import Service
from livesmith_reporter.folder import RunFolder
from livesmith_reporter.folder_writer import FolderWriter
from livesmith_reporter.service import ReporterService
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.bus import BUS_ERRORS
from livesmith_runtime.log import Draft
from tests.support.facts import PLANNED, REWRITTEN, SKIPPED, TO_THE_VM, UNBUILT, VERIFIED
from tests.support.processes import snapshot
from tests.support.runs import TESTER, Scripted, running, submitted
from tests.support.stories import Story, rewrite
from tests.support.toy import pin

pytestmark = pytest.mark.slow
A_RUN = subjects.run_events("a")
# After CaseSubmitted. It passes through the queue of every service.
REWRITTEN_CASE = [*TO_THE_VM[1:4], UNBUILT, PLANNED, REWRITTEN, TO_THE_VM[4], VERIFIED]


async def record(bus, member, *facts):
    for fact in facts:
        await bus.log.append(member.history, TESTER, lambda case, f=fact: Draft(f, next_step(case)))


async def a_success(bus):
    return await (await Story.begin(bus)).rewritten(rewrite())


async def test_an_urgent_case_is_next_at_every_service_that_a_bulk_run_fills(bus, settings):
    bulk = await submitted(bus, cases=4 * len(REWRITTEN_CASE))
    for number, member in enumerate(bulk.members):
        await record(bus, member, *REWRITTEN_CASE[: number // 4])
    await bulk.sweep(subjects.SHARED_POOL, TESTER)
    taken = {service: asyncio.Queue() for service in Service if service is not Service.REPORTER}

    def worker(service):
        async def handle(job):
            """Holds its worker until the test lets the step end."""
            may_end = asyncio.Event()
            taken[service].put_nowait((job.case.ref.run_id, may_end))
            await may_end.wait()
            steps = ["resolve", "analyze", "apply", "build", "advise", "apply", "build", "verify"]
            return REWRITTEN_CASE[steps.index(job.step.name, 5 if job.step.attempt == 2 else 0)]

        handler = Scripted(handle)
        handler.service, handler.targets = service, lambda: (pin(),)
        return Worker(bus, handler, settings.model_copy(update={"ack_seconds": 60}), "shared")

    async with running(*(worker(each).serve() for each in taken)), asyncio.timeout(60):
        in_hand = {service: await jobs.get() for service, jobs in taken.items()}
        urgent, visited = await submitted(bus, priority="urgent"), []
        history = urgent.members[0].history
        while work := subjects.open_work(history.case, "shared"):
            queue, item = work
            while not await bus.queues.depth(queue):
                await asyncio.sleep(0.01)
            if in_hand[queue.service][0] == bulk.id:  # a step that has begun is not interrupted
                in_hand[queue.service][1].set()
                in_hand[queue.service] = await taken[queue.service].get()
            assert in_hand[queue.service][0] == urgent.id, item.step
            in_hand[queue.service][1].set()
            in_hand[queue.service] = await taken[queue.service].get()
            visited.append(queue.service)
            await bus.log.refresh(history)
    assert history.case.succeeded and set(visited) == set(taken)
    assert {run_id for run_id, _ in in_hand.values()} == {bulk.id}  # each had more to do


async def test_a_long_read_gives_one_runs_messages_once_and_in_order(bus):
    js, wanted = bus.client.jetstream(), []
    for number in range(800):
        subject = f"livesmith.log.{'ab'[number % 4 == 0]}.case.t.{number % 7}"
        ack = await js.publish(subject, b"%d" % number)
        wanted += [(ack.seq, subject, b"%d" % number)] * bool(number % 4)
    for skipped in (0, 499, 500, 501, 600):  # 100 are read singly, and the rest in batches
        after = wanted[skipped - 1][0] if skipped else 0
        found = [(m.sequence, m.subject, m.data) async for m in bus.log.read_many(A_RUN, after)]
        assert found == wanted[skipped:]
        at_once = bus.log.read_many(A_RUN, after, expected=600)
        assert [(m.sequence, m.subject, m.data) async for m in at_once] == found
    assert await js.consumers_info(subjects.LOG_STREAM) == []

    scan = bus.log.scan(0, 800)
    await anext(scan)
    (consumer,) = await js.consumers_info(subjects.LOG_STREAM)
    await js.delete_consumer(subjects.LOG_STREAM, consumer.name)
    with pytest.raises(BUS_ERRORS):  # never a log that seems shorter than it is
        [stored async for stored in scan]


async def test_the_reporter_writes_what_a_replay_does_and_keeps_no_case(bus, settings, tmp_path):
    def cases_in_memory():
        gc.collect()
        return sum(type(each) is Case and each.ref.run_id == run_id for each in gc.get_objects())

    story = await a_success(bus)
    run_id = await long_log.fill(Session(settings, bus, TESTER), [story.member.history], 12)
    projection = StatusProjection(bus)
    await projection.catch_up()
    tally = projection.runs[run_id]
    writer = FolderWriter(bus, tally, tmp_path / "served", tally.outline.event.time)
    assert await writer.write_some() and cases_in_memory() == 0
    run = await Run.load(bus, run_id)
    summary = await RunFolder(run, bus.blobs, tmp_path / "replayed").write_all()
    assert summary.counts["success"] == 12 == cases_in_memory()
    assert snapshot(tmp_path / "served") == snapshot(tmp_path / "replayed")


async def test_the_reporter_queues_lost_work_and_ends_with_every_report(bus, settings, tmp_path):
    run = await submitted(bus, cases=120, sweep=False)  # more than it writes in one turn
    js, summary = bus.client.jetstream(), tmp_path / run.id / "summary.json"

    async def all_are_queued():
        while (await js.stream_info(subjects.WORK_STREAM)).state.messages < 120:
            await asyncio.sleep(0.05)

    async with running(ReporterService(bus, settings, tmp_path).serve()), asyncio.timeout(60):
        await all_are_queued()
        await js.purge_stream(subjects.WORK_STREAM)
        await all_are_queued()
        await run.catch_up()
        await record(bus, run.members[0], *TO_THE_VM[1:], VERIFIED)  # whose blobs were never stored
        for member in run.members[1:]:
            await record(bus, member, SKIPPED)
        while not (summary.exists() and json.loads(summary.read_bytes())["finished_at"]):
            await asyncio.sleep(0.05)
    counts = json.loads(summary.read_bytes())["counts"]
    assert (counts["failed"], counts["skipped"]) == (1, 119)
    assert len(list(tmp_path.glob(f"{run.id}/*/report.json"))) == 120


async def test_the_benchmark_measures_a_served_log(settings, real_cache, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # away from any runs/latest of the demo
    settings = settings.model_copy(update={"cache": real_cache})
    async with open_session(settings) as session:
        story = await a_success(session.bus)
    size = await scale.measure(settings, 5)
    assert (size.cases, size.events) == (5, 5 * len(story.member.history.stored))
    assert size.status_requests >= 20 and 0 < size.status_p95_ms <= size.status_slowest_ms
    assert list(size.peak_megabytes) == ["reporter"] and size.peak_megabytes["reporter"] > 0

    def taking(seconds):
        took = scale.Took(seconds=seconds, cpu_seconds=1)
        return size.model_copy(
            update=dict.fromkeys(("replay_fold", "first_answer", "all_folders"), took)
        )

    both = scale.compared(taking(0.5), taking(5))
    assert both.events_per_second == size.events / 5
    assert list(both.growth.values()) == [scale.Took(seconds=10, cpu_seconds=1)] * 3
