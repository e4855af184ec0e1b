import asyncio

import pytest
from nats.js.errors import APIError

from livesmith_cases.runs import Run
from livesmith_contracts import subjects
from livesmith_contracts.base import Blob
from livesmith_contracts.case import next_step
from livesmith_contracts.events import UnreadableEvent, decode
from livesmith_runtime.bus import connect
from livesmith_runtime.errors import Fault
from livesmith_runtime.log import Draft
from livesmith_runtime.streams import BLOB_STREAM
from tests.support.facts import SKIPPED, VERIFIED
from tests.support.runs import TESTER, submitted


async def test_of_many_racing_outcomes_one_is_stored(bus):
    ref = (await submitted(bus)).members[0].history.ref
    racers = [await bus.log.load(ref) for _ in range(12)]
    step = next_step(racers[0].case)

    def if_open(case):
        return Draft(SKIPPED, step) if next_step(case) == step else None

    won = await asyncio.gather(*(bus.log.append(history, TESTER, if_open) for history in racers))
    assert sorted(won) == [False] * 11 + [True]
    assert len((await bus.log.load(ref)).stored) == 2


async def test_an_event_that_the_state_machine_refuses_is_not_stored(bus):
    history = (await submitted(bus)).members[0].history
    with pytest.raises(UnreadableEvent):
        await bus.log.append(history, TESTER, lambda case: Draft(VERIFIED, next_step(case)))
    assert len((await bus.log.load(history.ref)).stored) == 1


async def test_the_log_cannot_be_purged(bus):
    await submitted(bus)
    with pytest.raises(APIError):
        await bus.client.jetstream().purge_stream(subjects.LOG_STREAM)


async def test_a_crash_while_submitting_loses_no_case_and_doubles_none(bus):
    run = await submitted(bus, cases=5, sweep=False)
    others = [await Run.load(bus, run.id) for _ in range(3)]
    await asyncio.gather(*(other.sweep(subjects.SHARED_POOL, TESTER) for other in others))
    await run.catch_up()
    assert [len(member.history.stored) for member in run.members] == [1] * 5
    assert {decode(member.history.stored[0].data).cause for member in run.members} == {run.event.id}
    assert (await bus.client.jetstream().stream_info(subjects.WORK_STREAM)).state.messages == 5


async def test_racing_puts_store_a_blob_once_and_never_disturb_a_reader(bus):
    data = bytes(range(256)) * 5000

    async def put_then_get():
        return await bus.blobs.get(await bus.blobs.put(data))

    assert await asyncio.gather(*(put_then_get() for _ in range(6))) == [data] * 6
    state = (await bus.client.jetstream().stream_info(f"OBJ_{subjects.BLOB_BUCKET}")).state
    assert state.messages == 3 + 1
    assert await bus.blobs.get(await bus.blobs.put(b"")) == b""


async def test_a_put_that_was_cut_short_is_carried_on(bus):
    js, data = bus.client.jetstream(), bytes(range(256)) * 5000
    roomy = (await js.stream_info(BLOB_STREAM)).config
    await js.update_stream(roomy.evolve(max_bytes=len(data) // 2))
    with pytest.raises(APIError):
        await bus.blobs.put(data)
    await js.update_stream(roomy)
    blob = await bus.blobs.put(data)
    assert (await js.stream_info(BLOB_STREAM)).state.messages == 3 + 1
    store = await js.object_store(subjects.BLOB_BUCKET)
    assert (await store.get(blob.sha256)).data == await bus.blobs.get(blob) == data


async def test_a_missing_stream_is_not_taken_for_an_empty_one(bus):
    run = await submitted(bus)
    for name in (subjects.LOG_STREAM, BLOB_STREAM):
        await bus.client.jetstream().delete_stream(name)
    for reading in (run.catch_up(), bus.blobs.get(run.created.manifest)):
        with pytest.raises(APIError, match="stream not found"):
            await reading


async def test_a_missing_or_swapped_blob_is_a_fault(bus):
    store = await bus.client.jetstream().object_store(subjects.BLOB_BUCKET)
    await store.put(Blob.of(b"module").sha256, b"malice")
    for blob in (Blob.of(b"module"), Blob.of(b"never stored")):
        with pytest.raises(Fault, match="missing from the object store, or damaged"):
            await bus.blobs.get(blob)


async def test_a_password_is_not_repeated_in_an_error():
    with pytest.raises(Fault) as refusal:
        async with connect("nats://user:hunter2@127.0.0.1:port"):
            pass
    assert "hunter2" not in f"{refusal.value}{refusal.value.hint}"
