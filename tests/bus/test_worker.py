import asyncio
import contextlib
import json

import pytest
from nats.errors import ConnectionClosedError

from livesmith_cases.worker import MAX_DELIVERIES, Worker
from livesmith_contracts import subjects
from livesmith_contracts.events import CaseCancelled
from livesmith_contracts.subjects import SHARED_POOL, open_work
from livesmith_reporter.follow import Follower
from livesmith_runtime.errors import Fault
from livesmith_runtime.streams import BLOB_STREAM
from tests.support.facts import SKIPPED
from tests.support.runs import TESTER, Scripted, finished, submitted, working


async def skip(job):
    return SKIPPED


async def test_each_step_is_done_once_by_one_of_several_workers(bus, settings):
    seen = []

    async def note(job):
        seen.append(job.case.ref.name)
        return SKIPPED

    run = await submitted(bus, cases=30)
    async with working(bus, settings.model_copy(update={"ack_seconds": 30}), note, note, note):
        await finished(run)
    assert sorted(seen) == [member.entry.name for member in run.members]


async def test_heartbeats_keep_a_long_step_from_being_delivered_again(bus, settings):
    calls = []

    async def slow(job):
        calls.append(job)
        await asyncio.sleep(2.5 * settings.ack_seconds)
        return SKIPPED

    run = await submitted(bus)
    async with working(bus, settings, slow, slow):
        await finished(run)
    assert len(calls) == 1
    assert len(run.members[0].history.stored) == 2


async def test_a_step_that_keeps_failing_ends_in_an_event_and_spares_other_cases(bus, settings):
    async def flaky(job):
        if job.case.ref.name.endswith("1"):
            raise RuntimeError(f"no luck in {settings.cache}/x or /srv/worker/y")
        return SKIPPED

    run = await submitted(bus, cases=2)
    async with working(bus, settings, flaky):
        broken, fine = await finished(run)
    assert (broken.status, broken.failure.category, fine.status) == (
        "failed",
        "env_missing",
        "skipped",
    )
    case = run.members[0].history.case
    assert (case.attempts, case.abandoned.deliveries) == ((), 3)
    assert "no luck in $LIVESMITH_CACHE/x or …/y" in broken.failure.summary


@pytest.mark.parametrize(("retryable", "status"), [(True, "skipped"), (False, "failed")])
async def test_only_a_passing_fault_is_tried_again(bus, settings, retryable, status):
    faults = [Fault("vm_unavailable", "down", hint="wait", retryable=retryable)]

    async def once_down(job):
        if faults:
            raise faults.pop()
        return SKIPPED

    run = await submitted(bus)
    async with working(bus, settings, once_down):
        assert (await finished(run))[0].status == status


@pytest.mark.slow
async def test_a_full_store_neither_fails_a_step_nor_has_it_done_again(bus, settings, caplog):
    run, js, calls = await submitted(bus), bus.client.jetstream(), []
    roomy = [(await js.stream_info(name)).config for name in (BLOB_STREAM, subjects.LOG_STREAM)]
    for config in roomy:
        used = (await js.stream_info(config.name)).state.bytes
        await js.update_stream(config.evolve(max_bytes=used + 1))

    async def storing(job):
        calls.append(job)
        await job.blobs.put(b"a module")
        return SKIPPED

    async with working(bus, settings, storing, storing), asyncio.timeout(30):
        for config in roomy:
            caplog.clear()
            while caplog.text.count("maximum bytes exceeded") < 2:
                await asyncio.sleep(0.02)
            await js.update_stream(config)
        assert (await finished(run))[0].status == "skipped"
    assert len(calls) == 1


async def test_a_worker_ends_when_its_connection_is_closed_for_good(bus, settings):
    await bus.client.close()
    with pytest.raises((Fault, ConnectionClosedError)):
        await asyncio.wait_for(Worker(bus, Scripted(skip), settings, SHARED_POOL).serve(), 10)


async def test_a_step_that_kills_every_worker_ends_in_an_event(bus, settings):
    run = await submitted(bus)
    queue, _ = open_work(run.members[0].history.case, SHARED_POOL)
    await bus.queues.declare(queue, 0.05)
    taken = 0
    while taken < MAX_DELIVERIES:
        taken += await bus.queues.take(queue) is not None
    async with working(bus, settings, skip):
        assert (await finished(run))[0].failure.reason_code == "worker_lost"


async def test_stopping_a_worker_is_not_held_against_its_step(bus, settings):
    run, started = await submitted(bus), asyncio.Event()

    async def endless(job):
        started.set()
        await asyncio.Event().wait()

    for _ in range(MAX_DELIVERIES + 1):
        async with working(bus, settings, endless):
            await asyncio.wait_for(started.wait(), 30)
        started.clear()
        await run.sweep(SHARED_POOL, TESTER)
    async with working(bus, settings, skip):
        assert (await finished(run))[0].status == "skipped"


async def test_cancelling_stops_the_work_and_discards_its_result(bus, settings):
    run, started, stopped = await submitted(bus), asyncio.Event(), asyncio.Event()

    async def endless(job):
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            stopped.set()

    async with working(bus, settings, endless), asyncio.timeout(30):
        await started.wait()
        await run.cancel(run.members, TESTER)
        await stopped.wait()
    assert (await bus.log.load(run.members[0].history.ref)).last.data == CaseCancelled()


async def test_an_urgent_run_goes_before_one_that_was_queued_first(bus, settings):
    order = []

    async def note(job):
        order.append(job.case.submitted.settings.priority)
        return SKIPPED

    bulk = await submitted(bus, cases=3)
    await submitted(bus, priority="urgent")
    async with working(bus, settings, note):
        await finished(bulk)
    assert order == ["urgent", "normal", "normal", "normal"]


async def test_an_urgent_case_does_not_wait_for_a_step_that_is_under_way(bus, settings):
    started = asyncio.Event()

    async def endless_unless_urgent(job):
        if job.case.submitted.settings.priority != "urgent":
            started.set()
            await asyncio.Event().wait()
        return SKIPPED

    await submitted(bus, cases=2)
    async with working(bus, settings, endless_unless_urgent):
        await asyncio.wait_for(started.wait(), 30)
        assert (await finished(await submitted(bus, priority="urgent")))[0].status == "skipped"


async def test_a_step_is_stopped_at_its_deadline_and_the_next_case_goes_on(bus, settings):
    stopped = []

    async def first_is_endless(job):
        try:
            if job.case.ref.name.endswith("1"):
                await asyncio.Event().wait()
        except asyncio.CancelledError:
            stopped.append(job)
            raise
        return SKIPPED

    run = await submitted(bus, cases=2)
    async with working(bus, settings.model_copy(update={"step_seconds": 0.3}), first_is_endless):
        late, fine = await finished(run)
    assert (late.failure.reason_code, fine.status, len(stopped)) == ("timed_out", "skipped", 1)


@pytest.mark.parametrize("loss", ["purge_stream", "delete_stream"])
async def test_lost_queues_are_derived_from_the_log_again(bus, settings, tmp_path, loss):
    run, gate = await submitted(bus, cases=3), asyncio.Event()

    async def held(job):
        await gate.wait()
        return SKIPPED

    async with working(bus, settings, held), asyncio.timeout(60):
        await asyncio.sleep(0.2)
        await getattr(bus.client.jetstream(), loss)(subjects.WORK_STREAM)
        gate.set()
        summary = await Follower(bus, settings, SHARED_POOL, TESTER).follow(run, tmp_path)
    assert summary.counts["skipped"] == 3


async def test_junk_and_newer_events_stop_no_other_case(bus, settings):
    run = await submitted(bus, cases=3)
    newer, damaged, fine = (member.history for member in run.members)
    js, (queue, _) = bus.client.jetstream(), open_work(fine.case, SHARED_POOL)
    await js.publish(f"{queue.prefix}.junk", b"\xff")
    await js.publish(subjects.case_subject(newer.ref), json.dumps({"schema_version": 99}).encode())
    await js.publish(subjects.case_subject(damaged.ref), b"junk")
    async with working(bus, settings, skip), asyncio.timeout(30):
        while not (await bus.log.refresh(fine)).ended:
            await asyncio.sleep(0.02)
        # Only the newer event's item is left, for a newer worker.
        while (await js.stream_info(subjects.WORK_STREAM)).state.messages != 1:
            await asyncio.sleep(0.02)
    assert len([stored async for stored in bus.log.read(subjects.case_subject(newer.ref))]) == 2


async def test_a_worker_stops_although_the_client_swallows_its_cancellation(bus, settings):
    take, asked = bus.queues.take, asyncio.Event()

    async def swallowing(queue):
        if not asked.is_set():
            asked.set()
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.sleep(60)
        return await take(queue)

    bus.queues.take = swallowing
    worker = asyncio.create_task(Worker(bus, Scripted(None), settings, SHARED_POOL).serve())
    await asked.wait()
    worker.cancel()
    await asyncio.wait([worker], timeout=30)
    assert worker.cancelled()
