"""What a case's own events cannot say: that its fix was withdrawn, or that no worker takes it."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

from livesmith_cases.rings import Rings
from livesmith_cases.runs import Member
from livesmith_contracts.events import NewerEvent, UnreadableEvent
from livesmith_contracts.report import CaseSummary
from livesmith_reporter.repositories.ring_status import WithdrawnFix, withdrawn_fixes
from livesmith_reporter.run_status import RunStatus
from livesmith_reporter.summary import progress_by_folder, state_of
from livesmith_runtime.bus import Bus
from livesmith_runtime.live_workers import Presence, roll_call

WITHDRAWN = "withdrawn"


@dataclass(frozen=True)
class Row:
    """A case, as a table shows it."""

    run_id: str
    case: CaseSummary
    state: str
    # Why no worker takes its open step, or else what its worker is doing.
    unserved: str | None
    progress: str | None


@dataclass(frozen=True)
class RunView:
    tally: RunStatus
    # These three go by a case's folder.
    withdrawn: set[str]
    unserved: dict[str, str]
    progress: dict[str, str]

    @property
    def counts(self) -> Counter[str]:
        gone = len(self.withdrawn)
        return self.tally.states - Counter(success=gone) + Counter({WITHDRAWN: gone})

    @property
    def lacking(self) -> Counter[str]:
        """How many cases wait, by the reason."""
        return Counter(self.unserved.values())

    def state_of(self, case: CaseSummary) -> str:
        return WITHDRAWN if case.folder in self.withdrawn else state_of(case)

    def row(self, case: CaseSummary) -> Row:
        doing = self.unserved.get(case.folder), self.progress.get(case.folder)
        return Row(self.tally.id, case, self.state_of(case), *doing)

    def rows(self, only: str | None, offset: int, limit: int) -> tuple[list[Row], int | None]:
        """One page of them, and where the next begins."""
        cases = [case for case in self.tally.rows if only in (None, self.state_of(case))]
        end = offset + limit
        return list(map(self.row, cases[offset:end])), end if end < len(cases) else None


@dataclass
class Situation:
    rings: Rings = field(default_factory=Rings)
    # Why the rings cannot be read. Pages then say so, and still show their cases.
    damage: str | None = None
    # None if they were not asked.
    workers: list[Presence] | None = None

    @classmethod
    async def load(cls, bus: Bus, *, ask_workers: bool = False) -> Self:
        found = cls(workers=await roll_call(bus.client) if ask_workers else None)
        try:
            await found.rings.refresh(bus)
        except (NewerEvent, UnreadableEvent) as error:
            found.damage = str(error)
        return found

    def withdrawals(self, member: Member) -> tuple[WithdrawnFix, ...]:
        """Those of its own patch, or of a fix in it if it is a bundle."""
        case = member.history.case
        if case is None or case.patch is None:
            return ()
        bundle = case.inputs.bundle
        fixes = bundle.fixes if bundle else ()
        patches = {fix.cve_id: fix.patch for fix in fixes} or {case.ref.name: case.patch}
        facts = [
            fact
            for fact in self.rings.withdrawn
            if (patch := patches.get(fact.cve_id))
            and fact.covers_patch(member.target, fact.cve_id, patch)
        ]
        return withdrawn_fixes(self.rings, facts)

    async def of_run(self, tally: RunStatus) -> RunView:
        names = {fact.cve_id for fact in self.rings.withdrawn}
        if names and tally.is_bundle:
            names = {row.cve_id for row in tally.rows}
        withdrawn = {
            tally.rows[index].folder
            for name in names
            for index in tally.indexes_of(name)
            if state_of(tally.rows[index]) == "success"
            and self.withdrawals(await tally.member(index))
        }
        if self.workers is None or tally.finished:
            return RunView(tally, withdrawn, {}, {})
        progress = progress_by_folder(tally.outline, self.workers)
        return RunView(tally, withdrawn, tally.unserved(self.workers), progress)
