"""Withdrawing a success, lifting a bar, and carrying a ruling to every case that it bears on."""

from collections.abc import Sequence

from livesmith_cases import lookup
from livesmith_cases.rulings import Rulings, bars_given, registered
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Blob
from livesmith_contracts.case import Case
from livesmith_contracts.decisions import Ruling
from livesmith_contracts.history import History
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Author, Draft, Log


async def revoke(log: Log, history: History, fact: ev.CaseRevoked, author: Author) -> bool:
    """False if the case is no longer the success that it was when it was read."""
    read = history.case

    def if_unchanged(case: Case | None) -> Draft | None:
        stands = case and read and case.generation == read.generation and case.succeeded
        return Draft(fact) if stands else None

    return await log.append(history, author, if_unchanged)


async def register(log: Log, entry: ev.RulingRegistered, author: Author) -> None:
    """Safe to repeat."""
    subject = subjects.rulings_subject(entry.target)
    while entry.ruling not in (known.ruling for known in await registered(log, subject)):
        await log.extend(subject, entry.ruling.run_id, entry, author, await log.last(subject))


async def publish(bus: Bus, case: Case, author: Author) -> list[History]:
    """Make the newest ruling that was given on this case hold in every run. Safe to repeat.

    Gives the other cases that it decides.
    """
    assert case.patch is not None
    edits = await Rulings(bus).edits_of(case.patch)
    entry = ev.RulingRegistered(target=case.ref.target, ruling=case.rulings[-1], edits_sha256=edits)
    return [history for history in await enforce(bus, [entry], author) if history.ref != case.ref]


async def all_given(bus: Bus) -> list[ev.RulingRegistered]:
    """Every revocation that a case has recorded, whether or not it reached the register."""
    rulings, cases = Rulings(bus), (each.case for each in await lookup.revoked_cases(bus.log))
    return [
        ev.RulingRegistered(
            target=case.ref.target, ruling=ruling, edits_sha256=await rulings.edits_of(patch)
        )
        for case in filter(None, cases)
        for ruling, patch in bars_given(case)
        if ruling.kind == "revoked"
    ]


async def enforce(
    bus: Bus, entries: Sequence[ev.RulingRegistered], author: Author
) -> list[History]:
    """The register comes first: a case that the search then misses finds the ruling itself."""
    log = bus.log
    for entry in entries:
        if entry.ruling.kind != "approved":
            await register(log, entry, author)
    rulings, decided = Rulings(bus), dict[ev.CaseRef, History]()
    bars = [entry for entry in entries if entry.ruling.bars]

    async def settle(histories: list[History]) -> None:
        for history in histories:
            await rulings.settle(history, author)
            if (case := history.case) and any(_is_decided_by(case, e.ruling) for e in entries):
                decided[history.ref] = history

    async def is_barred(target: str, patch: Blob) -> bool:
        for bar in (bar for bar in bars if bar.target == target):
            if patch.sha256 == bar.ruling.patch_sha256 or (
                bar.edits_sha256 and bar.edits_sha256 == await rulings.edits_of(patch)
            ):
                return True
        return False

    names = [entry.ruling.cve_id for entry in entries]
    for name in dict.fromkeys(names):
        await settle(await lookup.cases_named(log, name))
    # Only a success is bundled or teaches, so most rejections need not read the whole log.
    withdrew = any(history.case and history.case.was_delivered for history in decided.values())
    if any(bar.ruling.kind == "revoked" or withdrew for bar in bars):
        await settle(await lookup.built_or_taught(log, is_barred))
        for name in dict.fromkeys([*names, *(ref.name for ref in decided)]):
            await settle(await lookup.cases_named(log, name))
            await settle(await lookup.bundles_holding(log, name))
    return list(decided.values())


def _is_decided_by(case: Case, ruling: Ruling) -> bool:
    if ruling.bars:
        return case.barred_by == ruling or ruling.as_revocation() in case.flags
    review = case.review
    return bool(review and (review.run_id, review.time) == (ruling.run_id, ruling.time))
