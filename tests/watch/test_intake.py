"""Each record gets one answer, and another only when it says something new."""

import asyncio
from dataclasses import replace

import pygit2
import pytest

from livesmith_cases.runs import Run, run_ids
from livesmith_contracts import subjects
from livesmith_resolver.watch import readings
from livesmith_resolver.watch.retries import MAX_TRIES, Retries
from livesmith_runtime.errors import Fault
from tests.support.watching import Site, cve, fix


async def test_the_first_pass_answers_every_record_and_the_second_writes_nothing(site):
    site.policy = {"take": {"ignore": [cve(6)]}}
    site.publish(1, fix(1))
    site.publish(2, fix(2), score=5.5)
    site.publish(3, fixed=["5.10"])
    site.publish(4, since="6.6", fixed=["6.8"])
    site.publish(5, fix(5))
    site.reject(5)
    site.publish(6, fix(6))
    site.write(f"records/cve/published/2026/{cve(7)}.json", b'{"cveMeta')
    assert await site.once() == {
        1: "shipped",
        2: "below_severity",
        3: "fixed_by_version",
        4: "not_affected_by_version",
        5: "rejected",
        6: "ignored",
        7: "unreadable",
    }
    position = await site.bus.log.position()
    site.publish(1, title="Other words", fixed=["6.1.9", "6.6.3", "6.8"])
    site.write(f"records/cve/published/2026/{cve(2)}.json", b"")
    await site.once()
    assert await site.bus.log.position() == position


@pytest.mark.parametrize(("unscored", "before"), [(True, "waiting"), (False, "unscored")])
async def test_a_cve_without_a_score_ships_once_it_has_one(site, unscored, before):
    site.policy = {"take": {"unscored": unscored}}
    site.publish(1, fix(1), score=None)
    assert await site.once() == {1: before}
    site.publish(1, score=9.8)
    assert await site.once() == {1: "shipped"}
    assert len(await run_ids(site.bus)) == 2  # its case's, and the bundle's


async def test_a_backlog_that_was_left_is_taken_when_it_changes_or_the_policy_does(site):
    site.policy = {"take": {"backlog": False}, "ship": {"severity": "never"}}
    site.publish(1, fix(1))
    site.publish(2, fix(2))
    assert await site.once() == {1: "backlog", 2: "backlog"}
    site.publish(2, score=9.8)
    site.publish(3, fix(3))
    assert await site.once() == {1: "backlog", 2: "waiting", 3: "waiting"}
    site.policy["take"] = {}
    assert (await site.once())[1] == "waiting"


async def test_replicas_that_race_make_one_case_and_one_bundle(site):
    for number in range(1, 4):
        site.publish(number, fix(number))
    await asyncio.gather(*(site.service().once() for _ in range(3)))
    assert await site.canary() == {1, 2, 3}
    assert len(await run_ids(site.bus)) == 2
    assert len(await site.facts("BundleReleased")) == len(await site.facts("RecordsTaken")) == 1


@pytest.mark.parametrize("where", ["watch.cases", "bundles.bundling"])
async def test_a_run_that_a_crash_left_only_named_is_created(site, monkeypatch, where):
    def crash(*_):
        raise SystemError

    site.publish(1, fix(1))
    with monkeypatch.context() as patched, pytest.raises(SystemError):  # noqa: PT012
        patched.setattr(f"livesmith_cases.{where}.create_run", crash)
        await site.once()
    assert await site.once() == {1: "shipped"}
    assert len(await site.bundles()) == len(await site.facts("RecordsTaken")) == 1


async def test_a_fault_is_tried_again_after_a_pause_and_offline_a_missing_patch_is_not(site):
    site.builder.full_disk.add("fixes")
    site.publish(1, fix(1))
    site.publish(2)
    assert await site.once() == await site.once() == {1: "failed", 2: "manual_required"}
    assert not await site.facts("CaseRetried")

    site.builder.full_disk.clear()
    site.policy = {"retry_minutes": 0.01}
    await asyncio.sleep(0.6)
    assert await site.once() == {1: "shipped", 2: "manual_required"}
    assert len(await site.facts("CaseRetried")) == 1
    run = await Run.load(site.bus, (await site.answers())[2].run_id)
    unfetched = next(it.history.case for it in run.members if it.entry.name == cve(2))
    online = Retries(15, can_fetch=True)
    assert online.due_at(unfetched) and not online.due_at(replace(unfetched, generation=MAX_TRIES))
    site.publish(2, fix(2))
    assert await site.once() == {1: "shipped", 2: "shipped"}


async def test_records_that_are_gone_are_reported_once_and_not_taken_for_no_news(site):
    for _ in range(2):
        with pytest.raises(Fault, match="no record of a kernel CVE"):
            await site.once()
    assert [fact.what for fact in await site.facts("WatchBlocked")] == ["records"]
    site.publish(1, score=2)
    await site.once()
    assert len(await site.facts("WatchUnblocked")) == 1


async def test_a_replica_with_older_records_takes_nothing(site):
    repository = pygit2.init_repository(site.folder / "records")

    def commit_at(seconds):
        who = pygit2.Signature("a", "a@example.org", seconds, 0)
        commit = repository.create_commit(None, who, who, "m", repository.index.write_tree(), [])
        repository.set_head(commit)

    site.publish(1, score=5)
    commit_at(2000)
    await site.once()
    site.publish(1, score=9)
    commit_at(1000)
    assert await site.once() == {1: "below_severity"}


async def test_a_record_that_breaks_its_reader_costs_no_other_its_answer(site, monkeypatch):
    choose = readings.choose

    def breaking(evidence, *arguments, **options):
        assert evidence.metadata.cve_id != cve(1)
        return choose(evidence, *arguments, **options)

    monkeypatch.setattr(readings, "choose", breaking)
    site.publish(1, score=2)
    site.publish(2, score=2)
    assert await site.once() == {1: "unreadable", 2: "below_severity"}


@pytest.mark.parametrize("hosts", [90, 300])
async def test_the_watch_fetches_no_host_event(bus, settings, tmp_path, hosts):
    site = Site(bus, settings, tmp_path, None)
    site.publish(1, score=2)
    service = site.service()
    await service.once()
    for number in range(hosts):
        await bus.client.jetstream().publish(subjects.host_subject(f"{number:032}"), b"{}")
    before = bus.client.stats["in_msgs"]
    await service.advance()
    assert bus.client.stats["in_msgs"] - before < 30
