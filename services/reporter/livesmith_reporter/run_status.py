"""Where each case of one run stands."""

import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Self

from livesmith_cases.runs import Member, Run
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.api import CaseFilter, Task, TaskStatus
from livesmith_contracts.codes import Stage, Status
from livesmith_contracts.history import History, Stored
from livesmith_contracts.inputs import Manifest
from livesmith_contracts.report import CaseSummary, Summary
from livesmith_reporter.latest_link import is_bundle
from livesmith_reporter.summary import OPEN, case_summary, state_of, summary_of
from livesmith_runtime.bus import Bus
from livesmith_runtime.live_workers import Presence, lack
from livesmith_runtime.log import Author

_ENDINGS = (Stage.VERIFIED, Stage.SKIPPED, Stage.CANCELLED, Stage.MANUAL_REQUIRED, Stage.FAILED)


class RunStatus:
    """One run: a row for each case, and the stored bytes of those that are open.

    A folded case takes several times the memory of its events, so none is kept.
    """

    def __init__(self, bus: Bus, outline: Run) -> None:
        self._bus = bus
        self.outline = outline  # its histories stay empty
        self.id = outline.id
        self.settings = outline.created.settings
        self.is_bundle = is_bundle(outline.manifest)
        self.position = outline.sequence
        self.rows = [case_summary(outline, member) for member in outline.members]
        self.newer: ev.NewerEvent | None = None
        self.updated_at = self._first_endings_at = outline.event.time
        self._never_ended = set(range(len(self.rows)))
        self._counts: Counter[str] = Counter({OPEN: len(self.rows)})
        self.states = self._counts.copy()  # by `state_of`
        self._seen = [0] * len(self.rows)
        self._open: dict[int, list[Stored]] = {}
        self._work: dict[int, tuple[subjects.Queue, subjects.WorkItem]] = {}
        self._by_subject: dict[str, int] = {}
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for index, member in enumerate(outline.members):
            self._by_subject[subjects.case_subject(member.history.ref)] = index
            self._by_name[member.entry.name.upper()].append(index)

    @classmethod
    async def of(cls, bus: Bus, run: Run) -> Self:
        """Of a run that has been read already."""
        tally = cls(bus, Run(bus, run.stored, run.event, run.created, run.manifest))
        for index in {tally.note(stored) for stored in run.messages}:
            if index is not None:
                await tally.fold(index)
        return tally

    @property
    def finished(self) -> bool:
        return not self._counts[OPEN]

    @property
    def first_finished_at(self) -> datetime | None:
        """When each case had ended once. No later verdict, revocation or retry moves it."""
        return None if self._never_ended else self._first_endings_at

    def note(self, stored: Stored) -> int | None:
        """The row that is now out of date, if any."""
        self.position = max(self.position, stored.sequence)
        index = self._by_subject.get(stored.subject)
        if index is None or stored.sequence <= self._seen[index]:
            return None
        if index in self._open or not self._seen[index]:
            self._open.setdefault(index, []).append(stored)
        self._seen[index] = stored.sequence
        return index

    async def member(self, index: int) -> Member:
        """One case, folded afresh."""
        member = self.outline.members[index]
        history = History(member.history.ref)
        for stored in self._open.get(index, ()):
            history.add(stored)
        if index not in self._open:  # it has ended, or has not begun
            await self._bus.log.refresh(history)
        return replace(member, history=history)

    def holds(self, stored: Stored) -> bool:
        return stored.subject in self._by_subject

    def changed_since(self, position: int) -> list[int]:
        """The rows, with the latest change first."""
        changed = [index for index, seen in enumerate(self._seen) if seen > position]
        return sorted(changed, key=self._seen.__getitem__, reverse=True)

    async def sweep(self, author: Author) -> None:
        """As `Run.sweep` on the shared pool, with one case folded at a time."""
        pool = subjects.SHARED_POOL
        queued = set() if self.finished else await self._bus.queues.queued(pool, self.id)
        for index in self.outline.by_severity:
            if not self._seen[index]:
                await self.outline.queue(await self.member(index), pool, author)
            elif (work := self._work.get(index)) and work[1].subject(work[0]) not in queued:
                await self._bus.queues.offer(*work)

    async def fold(self, index: int) -> None:
        try:
            member = await self.member(index)
        except ev.NewerEvent as error:
            self.newer = error
            return
        history = member.history
        old, new = self.rows[index], case_summary(self.outline, member)
        self.rows[index], self._seen[index] = new, history.sequence
        self._counts[old.status or OPEN] -= 1
        self._counts[new.status or OPEN] += 1
        self.states[state_of(old)] -= 1
        self.states[state_of(new)] += 1
        if history.last:
            self.updated_at = max(self.updated_at, history.last.time)
        if index in self._never_ended and (ended_at := _first_ending(history)):
            self._never_ended.remove(index)
            self._first_endings_at = max(self._first_endings_at, ended_at)
        if history.ended:
            self._open.pop(index, None)
        else:
            self._open[index] = history.stored
        self._work.pop(index, None)
        if (
            history.case
            and not history.ended
            and (work := subjects.open_work(history.case, subjects.SHARED_POOL))
        ):
            self._work[index] = work

    def unserved(self, present: Sequence[Presence]) -> dict[str, str]:
        """By case folder: the open steps that no running worker can take."""
        why = functools.cache(lambda queue, release: lack(present, queue, self.id, release))
        waiting = ((self.rows[index], queue) for index, (queue, _) in self._work.items())
        return {row.folder: w for row, queue in waiting if (w := why(queue, row.kernel_version))}

    def indexes_of(self, name: str) -> Sequence[int]:
        return self._by_name.get(name.upper(), ())

    def named(self, name: str) -> list[CaseSummary]:
        """One row for each target."""
        return [self.rows[index] for index in self.indexes_of(name)]

    def holding(self, part: str) -> Iterator[CaseSummary]:
        """The rows that have these capitals, digits and dashes in their name."""
        return (row for name in self._by_name if part in name for row in self.named(name))

    def task(self) -> Task:
        return Task(
            task_id=self.id,
            state="finished" if self.finished else "running",
            kernel_versions=tuple(target.release for target in self.settings.targets),
            priority=self.settings.priority,
            submitted_by=self.outline.event.actor,
            created_at=self.outline.event.time,
            finished_at=self.updated_at if self.finished else None,
            total=len(self.rows),
            counts={str(status): self._counts[status] for status in (*Status, OPEN)},
            candidates=self.states["candidate"],
            position=self.position,
            bundle=self.is_bundle,
        )

    def status(
        self, offset: int, limit: int, only: CaseFilter | None = None, since: int = 0
    ) -> TaskStatus:
        rows = self.rows
        if since:
            rows = [row for row, seen in zip(rows, self._seen, strict=True) if seen > since]
        if only == "candidate":
            rows = [row for row in rows if row.candidate]
        elif only:
            rows = [row for row in rows if (row.status or OPEN) == only]
        end = offset + limit
        following = end if end < len(rows) else None
        return TaskStatus(**dict(self.task()), cases=tuple(rows[offset:end]), next_offset=following)

    def summary(self) -> Summary:
        return summary_of(self.outline, tuple(self.rows), self.task().finished_at)

    async def excerpt(self, names: Collection[str]) -> Run:
        """The run with only these of its cases, each read afresh from the log."""
        whole = self.outline
        firsts = sorted({i for name in names for i in self._by_name.get(name.upper(), [])[:1]})
        entries = tuple(whole.members[index].entry for index in firsts)
        manifest = Manifest(entries=entries, packs=whole.manifest.packs)
        run = Run(self._bus, whole.stored, whole.event, whole.created, manifest)
        for member in run.members:
            await self._bus.log.refresh(member.history)
        return run


def _first_ending(history: History) -> datetime | None:
    case = history.case
    transitions = (*case.earlier, case)[0].transitions if case else ()
    endings = (each.timestamp for each in transitions if each.stage in _ENDINGS)
    return next(endings, history.last.time if history.last and history.ended else None)
