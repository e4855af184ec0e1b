"""A cluster's bad day. FAULT_SEED chooses the cases, the order of the faults and their moments."""

import asyncio
import contextlib
import os
import random
import signal
from datetime import datetime
from functools import partial

import pytest

from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_contracts.subjects import LOG_STREAM, WORK_STREAM
from livesmith_kernel.target import targets_folder
from livesmith_kernel.tools import Tools
from livesmith_runtime.streams import BLOB_STREAM
from tests.slow.test_crashes import assert_one_outcome_a_step
from tests.support.cluster import ROOMY, Cluster
from tests.support.processes import Livesmith, outcomes, snapshot, wait_until
from tests.support.storm import ACK_SECONDS, Storm, until
from tests.support.toy import TOY, edit

SEED = int(os.environ.get("FAULT_SEED", "1"))
WAVE = 20  # cases that are submitted just before each fault
REAL = {Service.BUILDER: "CVE-2026-46101", Service.VERIFIER: "CVE-2026-64114"}


def early_enders(toy, chance, names):
    """Fixes, each unlike any other, that end in the resolver, the patcher or the advisor."""

    def core(n):
        return edit(toy, "net/core.c", "\treset(id);\n", f"\treset(id & {n});\n")

    kinds = [
        lambda n: None,
        lambda n: core(n).rpartition("\t")[0],
        lambda n: edit(toy, "sound/usb.c", "return 1", f"return {n}"),
        lambda n: edit(toy, "include/linux/gadget.h", "\tint id;\n", f"\tint id;\n\tint f{n};\n"),
        lambda n: edit(toy, "net/core.c", "make_table(0)", f"make_table({n})"),
        lambda n: core(n).replace("reset", "rewind").replace("return 0", "return -1"),
    ]
    dealt = [kinds[n % len(kinds)] for n in range(len(names))]
    chance.shuffle(dealt)
    return {name: kind(name[-4:]) for name, kind in zip(names, dealt, strict=True)}


async def kill_a_worker(service, storm):
    await storm.freeze_with_a_step(service)
    storm.strike()
    storm.restart(service)


async def kill_the_reporter(storm):
    async with storm.backlog():
        storm.strike()
        storm.restart(Service.REPORTER)


async def pause_a_worker(storm):
    paused, held = await storm.freeze_with_a_step(Service.PATCHER)
    storm.strike()
    successor = storm.start(Service.PATCHER)

    async def taken_over():
        queue = await storm.queue(Service.PATCHER)
        return queue.ack_floor.stream_seq >= held.delivered.stream_seq

    await until(taken_over)
    assert "INFO CVE-" in successor.said()
    paused.send_signal(signal.SIGCONT)
    await storm.settled()
    successor.terminate()
    assert successor.wait(60) == 0
    storm.served[Service.PATCHER] = paused


async def kill_the_leader(stream, storm):
    async with storm.backlog():
        leader = (await storm.info(stream)).cluster.leader
    await asyncio.sleep(storm.chance.uniform(0, 0.05))
    storm.cluster.kill(leader)
    storm.strike()
    await storm.settled()
    assert (await storm.info(stream)).cluster.leader != leader
    storm.cluster.start(leader)
    storm.cluster.wait_until_healthy()


async def purge_the_queues(storm):
    async with storm.backlog():
        await storm.js.purge_stream(WORK_STREAM)
        storm.strike()
        assert (await storm.info(WORK_STREAM)).state.first_seq > storm.waiting.delivered.stream_seq


async def fill_the_store(storm):
    async with storm.backlog():
        storm.cluster.limit((await storm.js.account_info()).storage + 20_000)
    patcher = storm.served[Service.PATCHER]
    await until(lambda: "resource limits exceeded" in patcher.said())
    storm.strike()
    await asyncio.sleep(2 * ACK_SECONDS)  # longer than a passing fault is tried for
    assert not (await storm.run()).finished
    storm.cluster.limit(ROOMY)


async def send_malformed_messages(storm):
    async with storm.backlog():
        run = await storm.run()
        case = next(m.history.case for m in run.members if m.history.case and not m.history.ended)
        queue, item = subjects.open_work(case, subjects.SHARED_POOL)
        other = queue.model_copy(update={"service": Service.RESOLVER, "target": None})
        await storm.js.publish(f"{other.prefix}.junk", b"\xff{")
        await storm.js.publish(f"{other.prefix}.status", b"", headers={"Status": "404"})
        await storm.js.publish(item.subject(other), item.model_dump_json().encode())
        await storm.js.publish(f"livesmith.log.{run.id}.case.junk", b"\xff{")
        storm.strike()
        resolver = storm.served[Service.RESOLVER]
        await until(lambda: resolver.said().count("dropped a malformed queue item") == 3)


FAULTS = {
    "the resolver is killed": partial(kill_a_worker, Service.RESOLVER),
    "the patcher is killed": partial(kill_a_worker, Service.PATCHER),
    "the advisor is killed": partial(kill_a_worker, Service.ADVISOR),
    "the reporter is killed": kill_the_reporter,
    "a worker is paused": pause_a_worker,
    "the log's leader is killed": partial(kill_the_leader, LOG_STREAM),
    "the queues' leader is killed": partial(kill_the_leader, WORK_STREAM),
    "the queues are purged": purge_the_queues,
    "the store fills": fill_the_store,
    "messages are malformed": send_malformed_messages,
}


@pytest.fixture
def cache(toy, debian, real_cache, tmp_path):
    """With both targets. Builders and verifiers keep to the real cache, which is warm."""
    folder = tmp_path / "cache"
    (folder / "tools").symlink_to(real_cache / "tools")
    (targets_folder(folder) / debian.release).symlink_to(debian.folder)
    return folder


def start_calm_run(cli, cache, release, fixes):
    cli.env["LIVESMITH_CACHE"] = str(cache)
    cli.write(f"{release}/cves.txt", "\n".join(fixes))
    for name, fix in fixes.items():
        if fix:
            cli.write(f"{release}/fixes/{name}.patch", fix)
    options = f"--cves {release}/cves.txt --fixes {release}/fixes --workdir {release}"
    return cli.start("run", "--kernel-version", release, *options.split())


def story(events):
    """What became of each case's steps. Only how often one was begun may differ."""
    told = {}
    for event in events:
        if event["case"] and event["data"]["type"] not in ("StepStarted", "StepDeferred"):
            told.setdefault(event["case"]["name"], []).append(event["data"]["type"])
    return told


@pytest.mark.faults
@pytest.mark.takes_minutes
async def test_every_case_ends_once_and_as_on_a_calm_day(
    toy, debian, demo_fixes, cache, real_cache, tmp_path
):
    chance = random.Random(SEED)
    names = [f"CVE-2025-{1000 + n}" for n in range(WAVE * len(FAULTS))]
    waves = [early_enders(toy, chance, names[n : n + WAVE]) for n in range(0, len(names), WAVE)]
    real = {name: (demo_fixes / f"{name}.patch").read_text() for name in REAL.values()}
    lists = {TOY: {name: fix for wave in waves for name, fix in wave.items()}}
    lists[debian.release] = real

    async with contextlib.AsyncExitStack() as stack:
        cluster = stack.enter_context(Cluster(Tools(cache).nats_server, tmp_path / "nats"))
        for name in ("calm", "stormy"):
            (tmp_path / name).mkdir()
        calm, cli = (
            stack.enter_context(Livesmith(tmp_path / n, cache)) for n in ("calm", "stormy")
        )
        calm.env["LIVESMITH_RESULT_CACHE"] = cli.env["LIVESMITH_RESULT_CACHE"] = "0"
        caches = dict.fromkeys(Service, cache) | dict.fromkeys(
            (Service.BUILDER, Service.VERIFIER), real_cache
        )
        storm = await stack.enter_async_context(Storm(cluster, cli, caches, chance).serving())

        # These two are still being built or verified when the next faults strike.
        for service, name in REAL.items():
            await storm.submit(f"the {service} is killed", debian.release, {name: real[name]})
            await storm.freeze_in_a_long_step(service)
            storm.strike()
            storm.restart(service)
        calm_runs = [
            start_calm_run(calm, cache if release == TOY else real_cache, release, fixes)
            for release, fixes in lists.items()
        ]
        for fault, wave in zip(chance.sample(list(FAULTS), len(FAULTS)), waves, strict=True):
            await storm.submit(fault, TOY, wave)
            await FAULTS[fault](storm)
            await storm.settled()
        for run_id in storm.runs.values():
            await storm.settled(run_id, 900)

        expected, expected_story = {}, {}
        for release, process in zip(lists, calm_runs, strict=True):
            assert process.wait(900) in (0, 1), process.said()
            expected |= outcomes(calm.read(f"{release}/latest/summary.json"))
            expected_story |= story(calm.events(f"{release}/latest"))
        assert len(expected) >= 200 and len(set(expected.values())) >= 5
        assert [expected[name] for name in real] == [("success", None)] * len(real)
        assert "failed" not in {status for status, _ in expected.values()}

        found, events = {}, []
        for fault, run_id in storm.runs.items():
            replayed = await storm.replay(run_id)
            live = cli.folder / "reported" / run_id
            wait_until(
                lambda a=live, b=replayed: snapshot(a) == snapshot(b), what="an equal folder"
            )
            found |= outcomes(cli.read(live / "summary.json"))
            events += (own := cli.events(live))
            first, last = (datetime.fromisoformat(own[n]["time"]) for n in (0, -1))
            assert first < storm.struck[fault] < last, f"no work was open when {fault}"
        assert found == expected
        assert story(events) == expected_story
        assert_one_outcome_a_step(events)
        again = {e["service"] for e in events if e["data"].get("delivery", 0) > 1}
        assert again == set(REAL)

        # Every node has the same log, nothing is left in a queue, and no service has died.
        def agreed():
            copies = [set(cluster.replicas(s)) for s in (LOG_STREAM, BLOB_STREAM, WORK_STREAM)]
            return [len(it) for it in copies] == [1, 1, 1] and min(copies[-1])[0] == 0

        wait_until(agreed, what="equal replicas and empty queues")
        assert (await storm.info(LOG_STREAM)).state.messages == len(events) + 1  # the malformed one
        storm.assert_all_serve()
