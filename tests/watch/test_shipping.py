"""What reaches the first ring with no person, and what never does."""

import asyncio

import pytest

from livesmith_cases import releasing, revocation, withdrawal
from livesmith_cases.bundles import bundling
from livesmith_cases.input_files import InputFiles, store_inputs
from livesmith_cases.rings import Rings
from livesmith_cases.runs import Run, create_run
from livesmith_cases.watch.operations import AdmitRequest, admit_fixes
from livesmith_contracts import events as ev
from livesmith_contracts.inputs import ListEntry, Manifest, RunSettings
from livesmith_contracts.rings import FixWithdrawn
from livesmith_runtime.errors import InputError
from tests.support.runs import TESTER, finished, running
from tests.support.toy import pin
from tests.support.watching import cve, fix


async def admit(site, number, **more):
    asked = AdmitRequest(cves=[cve(number)], reason="I read it.", **more)
    await admit_fixes.perform(site.session, asked)


async def member_of(site, number):
    run = await Run.load(site.bus, (await site.answers())[number].run_id)
    return run, next(member for member in run.members if member.entry.name == cve(number))


async def revoke(site, history):
    fact = ev.CaseRevoked(module_sha256=history.case.module.blob.sha256, reason="It leaks.")
    assert await revocation.revoke(site.bus.log, history, fact, TESTER)
    await revocation.publish(site.bus, history.case, TESTER)


async def test_what_the_policy_holds_back_ships_when_a_person_lets_it(site):
    site.policy = {"take": {"severity": "any"}}
    site.publish(1, fix(1, "unrun"))
    site.publish(2, fix(2), score=5.5)
    site.publish(3, fix(3, "doubtful"), score=2)
    assert await site.once() == {1: "waiting", 2: "waiting", 3: "candidate"}
    answers = await site.answers()
    assert "No changed line" in answers[1].detail and "score is 5.5" in answers[2].detail
    assert await site.canary() is None
    with pytest.raises(InputError, match="has no success"):
        await admit(site, 3)

    await admit(site, 1)
    run, member = await member_of(site, 3)
    sha256 = member.history.case.awaited_sha256
    approval = ev.CaseReviewed(verdict="approved", module_sha256=sha256, reason="r")
    assert await run.review(member, approval, TESTER)
    assert await site.once() == {1: "shipped", 2: "waiting", 3: "shipped"}
    assert len(await site.facts("FixWaiting")) == 2


async def test_a_fix_that_clashes_or_fails_is_left_out_and_the_rest_ship(site):
    site.publish(1, fix(1, "oil"), score=7)
    await site.once()
    site.publish(2, fix(1, "other"), score=9.8)  # at the very place of the one that has shipped
    site.publish(3, fix(3, "water"), score=9)
    site.publish(4, fix(4))
    site.publish(5, fix(5, "crash"))
    site.publish(6, fix(6))
    await site.once()
    assert await site.canary() == {1, 4, 6}
    answers = await site.answers()
    assert {n for n in answers if answers[n].state == "left_out"} == {2, 3, 5}
    assert cve(1) in answers[2].detail and "crash" in answers[5].detail
    assert all(cve(1) in each.cves for each in await site.facts("BundleReleased"))
    position = await site.bus.log.position()
    await site.once()
    assert await site.bus.log.position() == position

    await withdrawal.withdraw(site.bus, TESTER, [cve(1)], "It leaks.")
    assert (await site.once())[1] == "withdrawn"
    assert await site.canary() == {2, 3, 4, 6}
    tried = len(await site.bundles())
    await admit(site, 5)
    assert (await site.once())[5] == "left_out"
    assert len(await site.bundles()) == tried + 1


async def test_a_bundle_that_meets_a_fault_blames_no_fix(site):
    site.builder.full_disk.add("bundles")
    site.publish(1, fix(1))
    assert await site.once() == await site.once() == {1: "ready"}
    assert len(await site.bundles()) == len(await site.facts("WatchBlocked")) == 1
    site.builder.full_disk.clear()
    site.policy = {"retry_minutes": 0.01}
    await asyncio.sleep(0.6)
    assert await site.once() == {1: "shipped"}
    assert len(await site.facts("WatchUnblocked")) == 1


async def test_a_resumed_ring_gets_the_newest_bundle_from_a_running_watch(site):
    await releasing.pause(site.bus, TESTER, "canary", "A freeze.")
    for number in (1, 2):
        site.publish(number, fix(number))
        assert (await site.once())[number] == "ready"
    async with running(site.service().serve()), asyncio.timeout(60):
        await releasing.resume(site.bus, TESTER, "canary", "It is over.")
        while not await site.canary():
            await asyncio.sleep(0.1)
    assert [each.number for each in await site.facts("BundleReleased")] == [2]


async def test_a_revoked_fix_leaves_the_ring_and_its_patch_never_comes_back(site):
    site.publish(1, fix(1))
    site.publish(2, fix(2))
    await site.once()
    for number, left in ((1, {2}), (2, set())):
        await revoke(site, (await member_of(site, number))[1].history)
        await site.once()
        assert await site.canary() == left
    site.publish(1, fixed=["6.1.10", "6.8"])  # a new case, of the same patch
    assert (await site.once())[1] == "manual_required"
    assert await site.canary() == set()


async def test_nothing_is_built_on_a_bundle_that_was_itself_revoked(site):
    site.publish(1, fix(1))
    await site.once()
    run = await Run.load(site.bus, (await site.facts("BundleReleased"))[0].bundle_run)
    await revoke(site, run.members[0].history)
    site.publish(2, fix(2))
    await site.once()
    assert len(await site.bundles()) == 1
    assert "is revoked" in (await site.facts("WatchBlocked"))[0].reason


async def test_after_a_withdrawal_only_a_person_ships_another_patch(site):
    site.publish(1, fix(1))
    await site.once()
    await withdrawal.withdraw(site.bus, TESTER, [cve(1)], "It leaks.")
    await withdrawal.advance(site.bus, TESTER)
    with pytest.raises(InputError, match="was withdrawn"):
        await admit(site, 1)
    site.publish(1, fix(1).replace(b"check(len);", b"check(len); /* again */"))
    await site.once()
    assert not await site.facts("FixWaiting")
    site.publish(1, fix(1, "mended"))
    assert await site.once() == {1: "waiting"}
    assert await site.canary() == set()
    await admit(site, 1)
    assert await site.once() == {1: "shipped"}


async def test_a_fix_that_was_withdrawn_from_another_kernel_waits_for_a_person(site):
    fact = FixWithdrawn(target=pin("9.9.9"), cve_id=cve(1), reason="It crashes.")
    await Rings().record(site.bus, TESTER, lambda _: fact)
    site.publish(1, fix(1))
    assert await site.once() == {1: "waiting"}
    assert "from 9.9.9: It crashes." in (await site.facts("FixWaiting"))[0].reason
    await admit(site, 1)
    assert await site.once() == {1: "shipped"}


async def test_a_shipped_fix_stays_whatever_the_records_come_to_say(site):
    for number in range(1, 6):
        site.publish(number, fix(number))
    await site.once()
    site.reject(1)
    site.publish(12, blames=2, title='Revert "net: check the length"', score=1)
    site.publish(3, fixed=["6.8"])
    site.publish(14, blames=4, score=1)
    site.publish(5, fix(5, "better"), fixed=["6.1.10", "6.8"])
    states = await site.once()
    await site.once()
    changes = [(int(it.cve_id[9:]), it.change) for it in await site.facts("ShippedFixChanged")]
    expected = {1: "rejected", 2: "reverted", 3: "reverted", 4: "fixed_again", 5: "fixed_again"}
    assert sorted(changes) == list(expected.items())
    assert [states[number] for number in expected] == [*["changed"] * 4, "shipped"]
    assert await site.canary() == {1, 2, 3, 4, 5}
    old, new = await site.bundles()
    assert [a.cve_id for a, b in zip(old.fixes, new.fixes, strict=True) if a != b] == [cve(5)]
    await admit(site, 1)
    assert (await site.once())[1] == "shipped"


async def test_a_new_patch_that_fails_in_a_bundle_leaves_the_old_one_there(site):
    site.publish(1, fix(1))
    await site.once()
    site.publish(1, fix(1, "crash"))
    site.publish(2, fix(2), score=9)
    assert await site.once() == {1: "left_out", 2: "shipped"}
    first, *_ = bundles = await site.bundles()
    released = (await site.facts("BundleReleased"))[-1]
    assert bundles[released.number - 1].fixes[0] == first.fixes[0]


async def test_a_bundle_made_by_hand_is_not_released_and_keeps_its_fixes(site):
    site.publish(1, fix(1, "unrun"))
    await site.once()
    planned = await bundling.plan(site.session, bundling.BundleOrder([cve(1)]))
    run = await bundling.request(site.session, planned, "normal")
    await run.sweep("shared", TESTER)
    await finished(run)
    await site.once()
    assert await site.canary() is None
    site.publish(2, fix(2))
    await site.once()
    assert await site.canary() == {1, 2}


async def test_a_patch_that_a_retry_brings_ships_only_when_admitted(site):
    site.publish(1)
    assert await site.once() == {1: "manual_required"}
    run, member = await member_of(site, 1)
    files = InputFiles(fixes=((f"{cve(1)}.patch", fix(1, "backdoor")),))
    inputs = await store_inputs(files, site.bus.blobs, member.history.case.inputs)
    assert await run.retry(member, inputs, TESTER)
    assert await site.once() == {1: "waiting"}
    assert await site.canary() is None
    await admit(site, 1)
    assert await site.once() == {1: "shipped"}


async def test_a_withdrawn_patch_ships_under_no_other_cves_name(site):
    site.publish(1, fix(1))
    site.publish(2, fix(1))
    site.publish(3, fix(3))
    await site.once()
    await withdrawal.withdraw(site.bus, TESTER, [cve(1)], "It leaks.")
    for each in await withdrawal.advance(site.bus, TESTER):
        run = await Run.load(site.bus, each.run_id)
        await run.sweep("shared", TESTER)
        await finished(run)
    await withdrawal.advance(site.bus, TESTER)
    site.publish(4, fix(1).replace(b"check(len);", b"check(len); /* again */"))
    assert await site.once() == {1: "withdrawn", 2: "withdrawn", 3: "shipped", 4: "left_out"}
    assert await site.canary() == {3}


async def test_a_fix_that_a_person_dropped_comes_back_only_when_admitted(site):
    site.publish(1, fix(1))
    site.publish(2, fix(2))
    await site.once()
    planned = await bundling.plan(site.session, bundling.BundleOrder([cve(1)], drop=[cve(2)]))
    run = await bundling.request(site.session, planned, "normal")
    await run.sweep("shared", TESTER)
    await finished(run)
    assert await releasing.release(site.bus, TESTER, pin(), "main", 2, "canary", "Back.")
    assert await site.once() == {1: "shipped", 2: "waiting"}
    await admit(site, 2)
    assert await site.once() == {1: "shipped", 2: "shipped"}


async def test_a_fix_that_upstream_reverted_reaches_no_further_ring_by_itself(site):
    async def promote():
        where = (pin(), "main", 1, "production", "It has soaked.", "canary")
        return await releasing.release(site.bus, TESTER, *where, unattended=True)

    await releasing.pause(site.bus, TESTER, "canary", "A freeze.")
    site.publish(1, fix(1))
    await site.once()
    site.publish(1, fixed=["6.8"])
    await releasing.resume(site.bus, TESTER, "canary", "It is over.")
    await site.once()
    assert await site.canary() is None
    assert "was reverted" in (await site.facts("WatchBlocked"))[0].reason
    assert await releasing.release(site.bus, TESTER, pin(), "main", 1, "canary", "By hand.")
    with pytest.raises(InputError, match="was reverted"):
        await promote()
    await admit(site, 1)
    assert await promote()


async def test_admit_takes_no_other_patch_than_the_one_that_waits_unless_told(site):
    site.publish(1, fix(1, "unrun"))
    assert await site.once() == {1: "waiting"}
    files = InputFiles(fixes=((f"{cve(1)}.patch", fix(1, "backdoor")),))
    entry = ListEntry(name=cve(1), line=1, inputs=await store_inputs(files, site.bus.blobs))
    offline = RunSettings(targets=(pin(),), offline=True)
    other = await create_run(site.bus, offline, Manifest(entries=(entry,)), b"", TESTER)
    await other.sweep("shared", TESTER)
    await finished(other)
    with pytest.raises(InputError, match=f"another in the newer run {other.id}"):
        await admit(site, 1)
    await admit(site, 1, task_id=(own := (await site.answers())[1].run_id))
    assert await site.once() == {1: "shipped"}
    assert [each.run_id for each in (await site.bundles())[0].fixes] == [own]
