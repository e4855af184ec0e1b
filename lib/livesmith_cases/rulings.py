"""What people have decided on one kernel, and what that means for a case in any run.

A ruling is first an event of the case in which it was given. One that bars a patch, or lifts a
bar, is also entered in the kernel's register, where it is found under any CVE's name and does not
depend on its case being readable.
"""

from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass

from livesmith_cases.lookup import cases_named
from livesmith_cases.patch_identity import edits_digest
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Blob
from livesmith_contracts.case import Case, can_apply
from livesmith_contracts.decisions import Ruling
from livesmith_contracts.history import History
from livesmith_runtime import process
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault
from livesmith_runtime.log import Author, Draft, Log


async def registered(log: Log, subject: str = subjects.ALL_RULINGS) -> list[ev.RulingRegistered]:
    """An entry that cannot be read is an error, since it may be a revocation."""
    facts = [ev.decode(stored.data).data async for stored in log.read_many(subject)]
    return [fact for fact in facts if isinstance(fact, ev.RulingRegistered)]


def generations(case: Case) -> tuple[Case, ...]:
    return (*case.earlier, case)


@dataclass(frozen=True)
class _Bar:
    ruling: Ruling
    edits_sha256: str | None
    lifted_by: Ruling | None


class Rulings:
    """It reads each part of the log once, so make a new one for each question of the present."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._registers: dict[str, list[ev.RulingRegistered]] = {}
        self._cases: dict[str, list[History]] = {}
        self._edits: dict[Blob, str | None] = {}

    async def settle(self, history: History, author: Author) -> None:
        """Record in this case every ruling from elsewhere that bears on it. Safe to repeat."""
        case = history.case
        if case is None or history.damage:
            return
        facts = await self.against(case) or await self._beside(case) + await self._in_favour(case)
        for fact in facts:

            def if_unchanged(now: Case | None, fact: ev.RulingApplied = fact) -> Draft | None:
                is_same = now and (now.patch, now.precedents) == (case.patch, case.precedents)
                holds = is_same or case.inputs.bundle
                return Draft(fact) if now and holds and can_apply(now, fact) else None

            await self._bus.log.append(history, author, if_unchanged)

    async def against(self, case: Case) -> list[ev.RulingApplied]:
        """The revocations and rejections in force against this generation's patch."""
        found = []
        for fix in case.inputs.bundle.fixes if case.inputs.bundle else ():
            rulings = await self.against_fix(case.ref.target, fix.cve_id, fix.run_id, fix.patch)
            found += [
                ev.RulingApplied(ruling=ruling, ground="bundled", through=fix.cve_id)
                for ruling in rulings
            ]
        if case.patch:
            own = await self.barring(case.ref.target, case.ref.name, case.patch)
            found += [ev.RulingApplied(ruling=ruling) for ruling in own]
        inherited = [ruling async for ruling in self._against_precedents(case)]
        return found + [ev.RulingApplied(ruling=each, ground="precedent") for each in inherited]

    async def against_fix(self, target: str, cve_id: str, run_id: str, patch: Blob) -> list[Ruling]:
        """Those against a patch that a bundle takes from a success of that run."""
        found = await self.barring(target, cve_id, patch)
        if origin := await self.origin(target, cve_id, run_id, patch):
            found += [ruling async for ruling in self._against_precedents(origin)]
        return found

    async def origin(self, target: str, cve_id: str, run_id: str, patch: Blob) -> Case | None:
        """The newest generation in which that run made a success of this patch."""
        cases = (case for case in await self._on(target, cve_id) if case.ref.run_id == run_id)
        made = [each for case in cases for each in generations(case) if each.was_delivered]
        return next((each for each in reversed(made) if each.patch == patch), None)

    async def barring(self, target: str, name: str, patch: Blob) -> list[Ruling]:
        """Those in force against this patch itself."""
        return [bar.ruling for bar in await self._bars(target, name, patch) if not bar.lifted_by]

    async def edits_of(self, patch: Blob) -> str | None:
        """None if the store has lost the patch, which is then known by its own digest alone."""
        if patch not in self._edits:
            try:
                data = await self._bus.blobs.get(patch)
            except Fault:
                self._edits[patch] = None
            else:
                self._edits[patch] = await process.in_thread(edits_digest, data)
        return self._edits[patch]

    async def register_of(self, target: str) -> list[ev.RulingRegistered]:
        if target not in self._registers:
            subject = subjects.rulings_subject(target)
            self._registers[target] = await registered(self._bus.log, subject)
        return self._registers[target]

    async def _bars(self, target: str, name: str, patch: Blob) -> list[_Bar]:
        register = await self.register_of(target)
        lifted = {bar: entry.ruling for entry in register for bar in entry.lifts}
        edits = {entry.ruling: entry.edits_sha256 for entry in register if entry.ruling.bars}
        for case in await self._on(target, name):
            for ruling, its_patch in bars_given(case):
                if ruling not in edits:
                    edits[ruling] = await self.edits_of(its_patch)
        return [
            _Bar(ruling, known, lifted.get(ruling))
            for ruling, known in edits.items()
            if _reaches(ruling, name)
            if ruling.patch_sha256 == patch.sha256
            or (known and known == await self.edits_of(patch))
        ]

    async def _against_precedents(self, case: Case) -> AsyncIterator[Ruling]:
        for pupil in (case, *await self._approved_in(case)):
            for precedent in pupil.precedents:
                for history in await self._named(precedent.cve_id):
                    if history.ref.run_id != precedent.run_id:
                        continue
                    teacher = _as_of(history, pupil.memory_position)
                    release = pupil.submitted.target.release
                    if teacher and teacher.patch and teacher.submitted.target.release == release:
                        ref = teacher.ref
                        for ruling in await self.barring(ref.target, ref.name, teacher.patch):
                            yield ruling

    async def _approved_in(self, case: Case) -> list[Case]:
        """The generation of another run in which its module was approved."""
        review = case.review
        if not (review and review.run_id and review.verdict == "approved"):
            return []
        return [
            each
            for other in await self._on(case.ref.target, case.ref.name)
            for each in generations(other)
            if any((r.run_id, r.time) == (review.run_id, review.time) for r in each.rulings)
        ]

    async def _beside(self, case: Case) -> list[ev.RulingApplied]:
        """The revocations in force against other patches for its CVE."""
        if case.patch is None:
            return []
        target, name = case.ref.target, case.ref.name
        return [
            ev.RulingApplied(
                ruling=ruling,
                ground="same_fix" if each.original_patch == case.original_patch else "same_cve",
            )
            for other in await self._on(target, name)
            for each in generations(other)
            for ruling in each.rulings
            if ruling.kind == "revoked" and each.patch
            if ruling in await self.barring(target, name, each.patch)
        ]

    async def _in_favour(self, case: Case) -> list[ev.RulingApplied]:
        if case.patch is None:
            return []
        bars = await self._bars(case.ref.target, case.ref.name, case.patch)
        found = [bar.lifted_by for bar in bars if bar.lifted_by]
        for other in await self._on(case.ref.target, case.ref.name):
            if other.succeeded and other.rulings and not await self.against(other):
                found += other.rulings
        return [ev.RulingApplied(ruling=ruling) for ruling in found]

    async def _named(self, name: str) -> list[History]:
        if name not in self._cases:
            self._cases[name] = await cases_named(self._bus.log, name)
        return self._cases[name]

    async def _on(self, target: str, name: str) -> list[Case]:
        return [h.case for h in await self._named(name) if h.case and h.ref.target == target]


def bars_given(case: Case) -> Iterator[tuple[Ruling, Blob]]:
    """Up to version 3 of the events, a retry that made the same success again lifted a bar."""
    every = generations(case)
    for number, each in enumerate(every, 1):
        again = any(later.was_delivered and later.patch == each.patch for later in every[number:])
        if each.patch and not again:
            yield from ((ruling, each.patch) for ruling in each.rulings if ruling.bars)


def _reaches(ruling: Ruling, name: str) -> bool:
    """A rejection is of one CVE's module. What is wrong with a bundle need not be with a fix."""
    if ruling.kind == "rejected":
        return ruling.cve_id == name
    return ruling.cve_id.startswith("bundle-") == name.startswith("bundle-")


def _as_of(history: History, position: int) -> Case | None:
    then = History(history.ref)
    for stored in history.stored:
        if stored.sequence <= position:
            then.add(stored)
    return then.case
