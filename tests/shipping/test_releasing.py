"""What a ring may be given, and what a withdrawal gives it."""

import asyncio

import pytest

from livesmith_cases import releasing, withdrawal
from livesmith_cases.bundles import bundling
from livesmith_cases.bundles.line import Line
from livesmith_cases.rings import Rings
from livesmith_contracts import subjects
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.events import BuildFailed
from livesmith_runtime import log
from livesmith_runtime.errors import Fault, InputError
from tests.support import ledger
from tests.support.facts import WHERE
from tests.support.runs import TESTER
from tests.support.shipping import PATCHES, A, B, C, revoke
from tests.support.stories import fix
from tests.support.toy import pin

pytestmark = pytest.mark.slow
BOTH = ("canary", "production")


async def test_a_ring_takes_only_a_later_verified_bundle_while_it_is_open(ship, bus):
    await ship.bundle(A)
    await ship.bundle(A, B, to=["canary"])
    assert not await ship.release(1, "canary") and not await ship.release(2, "canary")
    for said, number, ring, more in (
        ("no ring prod. The rings are canary, production", 2, "prod", {}),
        ("no bundle-main-3", 3, "canary", {}),
        ("canary has never had bundle-main-1", 1, "production", {"promoted_from": "canary"}),
    ):
        with pytest.raises(InputError, match=said):
            await ship.release(number, ring, **more)
    with pytest.raises(InputError, match="no ring prod"):
        await releasing.pause(bus, TESTER, "prod", "Crashes.")
    for ring in BOTH:
        assert await releasing.pause(bus, TESTER, ring, "Crashes.")
        with pytest.raises(InputError, match=f"{ring} is paused: Crashes"):
            await ship.release(2, "production", promoted_from="canary")
        assert [await releasing.resume(bus, TESTER, ring, "Fine.") for _ in "12"] == [True, False]
    assert await ship.release(2, "production", promoted_from="canary")
    planned = await bundling.plan(ship.session, bundling.BundleOrder([A, B, C]))
    await bundling.request(ship.session, planned, "normal")
    with pytest.raises(InputError, match="has not ended"):
        await ship.release(3, "canary")


async def test_what_is_revoked_is_refused_even_before_the_bundle_hears_of_it(ship, bus):
    await revoke(bus, await ship.bundle(B))
    await ship.bundle(A, B)
    await revoke(bus, ship.run.members[0].history, everywhere=False)
    for number in (1, 2):
        with pytest.raises(InputError, match=r"is revoked, or holds a fix that is.*It is wrong"):
            await ship.release(number, "canary")


async def test_a_bundle_of_the_first_release_is_refused_with_the_way_to_make_one(ship, monkeypatch):
    seal, old = log._seal, {"schema_version": 3}
    monkeypatch.setattr(log, "_seal", lambda *parts: seal(*parts).model_copy(update=old))
    await ship.bundle(A)
    monkeypatch.undo()
    with pytest.raises(InputError, match="earlier livesmith") as refusal:
        await ship.release(1, "canary")
    assert f"livesmith bundle --add --line main {A}" in refusal.value.hint
    await ship.bundle(A, add=True, to=["canary"])


async def test_a_ring_leaves_its_line_or_build_only_if_told_and_for_a_higher_version(ship, bus):
    await ship.bundle(B, line="other")
    await ship.bundle(A, to=["canary"])
    with pytest.raises(InputError, match="of another line, and bundle-other-1 would take"):
        await ship.release(1, "canary", "other")
    with pytest.raises(InputError, match="would not take the lower version"):
        await ship.release(1, "canary", "other", switch=True)
    rings = await Rings.load(bus)
    rebuilt = {"target": pin().model_copy(update={"fingerprint": "f" * 64}), "number": 7}
    elsewhere = rings.releases()[0][1].model_copy(update=rebuilt | {"ring": "production"})
    await rings.record(bus, TESTER, lambda _: elsewhere)
    await ship.bundle(B, line="other")
    with pytest.raises(InputError, match="of another build"):
        await ship.release(8, "production", "other")
    for ring in BOTH:
        assert await ship.release(8, ring, "other", switch=True)


async def test_each_ring_loses_the_fix_and_gains_none_even_while_paused(ship, bus):
    first = await ship.bundle(A, B, to=BOTH)
    await ship.bundle(A, B, C, to=["canary"])
    await releasing.pause(bus, TESTER, "production", "Crashes.")
    await withdrawal.withdraw(bus, TESTER, [A], "It leaks.")
    await asyncio.gather(*(withdrawal.advance(bus, TESTER) for _ in range(4)))
    assert await ship.settle() == []
    assert await ship.held() == {"production": (3, (B,)), "canary": (4, (B, C))}
    requests = (await Line.load(bus, pin(), "main")).requests
    assert len(requests) == 4
    assert requests[2].bundle.previous.module == first.case.module
    assert requests[2].bundle.dropped == (A,)
    await releasing.resume(bus, TESTER, "production", "Fine.")
    with pytest.raises(InputError, match=f"holds {A}, which was withdrawn: It leaks"):
        await ship.release(2, "production")
    assert await ship.release(4, "production", promoted_from="canary")


async def test_rings_with_one_bundle_share_its_replacement_down_to_no_module(ship, bus):
    await ship.bundle(A, B, to=BOTH)
    await ship.withdraw(A)
    assert await ship.held() == dict.fromkeys(BOTH, (2, (B,)))
    await ship.withdraw(B)
    assert await ship.held() == dict.fromkeys(BOTH, (3, ()))
    await ship.bundle(C, to=["canary"])
    assert (await ship.held())["canary"] == (4, (C,))


async def test_an_earlier_ring_without_the_fix_can_still_be_promoted(ship, bus):
    await ship.bundle(A, B, to=BOTH)
    await ship.bundle(B, C, drop=[A], to=["canary"])
    await releasing.pause(bus, TESTER, "canary", "Crashes.")
    await ship.withdraw(A)
    assert await ship.held() == {"production": (3, (B,)), "canary": (2, (B, C))}
    assert (await Line.load(bus, pin(), "main")).current.bundle.number == 2
    await releasing.resume(bus, TESTER, "canary", "Fine.")
    await ship.settle()
    assert await ship.held() == {"production": (3, (B,)), "canary": (4, (B, C))}


async def test_a_replacement_that_fails_is_tried_again_only_when_asked(ship, bus, monkeypatch):
    await ship.bundle(A, B, to=BOTH)

    async def failing(job):
        log = await job.blobs.put(ledger.LOGS[b"huge"])
        return BuildFailed(log=log, environment=WHERE)

    monkeypatch.setattr(ledger, "build", failing)
    left = await ship.withdraw(A)
    assert [(each.state, each.bundle) for each in left] == [("failed", "bundle-main-2")] * 2
    monkeypatch.undo()
    assert await ship.settle() == left == await withdrawal.pending(bus, await Rings.load(bus))
    assert await ship.withdraw(A) == []
    assert await ship.held() == dict.fromkeys(BOTH, (3, (B,)))


async def test_a_withdrawal_is_carried_on_after_a_crash_before_its_run(ship, bus, monkeypatch):
    await ship.bundle(A, B, to=BOTH)
    monkeypatch.setattr(bundling, "start", None)
    with pytest.raises(TypeError):
        await ship.withdraw(A)
    monkeypatch.undo()
    await ship.settle()
    assert await ship.held() == dict.fromkeys(BOTH, (2, (B,)))


async def test_a_revoked_fix_leaves_with_the_withdrawn_one(ship, bus):
    await ship.bundle(A, B, C, to=BOTH)
    await revoke(bus, ship.run.members[1].history)
    await ship.withdraw(A)
    assert await ship.held() == dict.fromkeys(BOTH, (2, (C,)))


async def test_a_withdrawn_patch_returns_only_mended_or_when_that_is_undone(ship, bus, monkeypatch):
    with pytest.raises(InputError, match=f"No bundle holds {A}"):
        await ship.withdraw(A)
    await ship.bundle(A, B)
    await ship.withdraw(A, B)
    with pytest.raises(InputError, match=f"This patch for {A} was withdrawn"):
        await ship.bundle(A)
    await ship.bundle(C, add=True, to=["canary"])
    monkeypatch.setitem(PATCHES, A, fix("mended"))
    await ship.succeed(A)
    assert len(await withdrawal.undo(bus, TESTER, [B], "A mistake.")) == 1
    with pytest.raises(InputError, match=f"{B} is not withdrawn"):
        await withdrawal.undo(bus, TESTER, [B], "A mistake.")
    await ship.bundle(A, B, add=True, to=["canary"])
    assert await ship.held() == {"canary": (3, (A, B, C))}


@pytest.mark.parametrize(
    "trouble", [InputError("No.", hint="h"), Fault(ReasonCode.INTERNAL_ERROR, "No.", hint="h")]
)
async def test_a_later_ring_that_is_stuck_costs_an_earlier_one_nothing(
    ship, bus, monkeypatch, trouble
):
    await ship.bundle(A, B, to=BOTH)
    await ship.bundle(A, C, drop=[B], to=["canary"])
    compose = bundling.compose

    async def without_b(bus, target, line, number, fixes, replaced):
        assert number < 6, "it asks for bundles without end"
        if B in [each.cve_id for each in fixes]:
            raise trouble
        return await compose(bus, target, line, number, fixes, replaced)

    monkeypatch.setattr(bundling, "compose", without_b)
    assert [(it.ring, it.state) for it in await ship.withdraw(A)] == [("production", "failed")]
    assert (await ship.held())["canary"] == (3, (C,))
    monkeypatch.undo()
    assert await ship.settle() == []
    assert await ship.held() == {"production": (4, (B,)), "canary": (5, (C,))}


async def test_a_line_that_cannot_be_read_holds_no_other_withdrawal_up(ship, bus):
    await ship.bundle(A, B, to=["canary"])
    await ship.bundle(A, line="other", to=["production"])
    await withdrawal.withdraw(bus, TESTER, [A], "It leaks.")
    await bus.client.jetstream().publish(subjects.line_subject(pin().fingerprint, "other"), b"{")
    assert [(it.ring, it.state) for it in await ship.settle()] == [("production", "failed")]
    assert (await ship.held())["canary"] == (2, (B,))
