"""The fold of the watch's events. Those of one kernel are one chain, so replicas never cross."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.watch import (
    FixAdmitted,
    FixLeftOut,
    FixWaiting,
    RecordSeen,
    RecordsTaken,
    ShippedFixChanged,
    WatchBlocked,
    WatchFact,
    WatchUnblocked,
)
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Author


@dataclass
class KernelWatch:
    target: TargetPin
    # The one answer to each CVE: its case's run, or why it has none.
    records: dict[str, RecordSeen] = field(default_factory=dict)
    # By CVE and run, what the records said when that case was made.
    taken: dict[tuple[str, str], RecordSeen] = field(default_factory=dict)
    runs: dict[str, RecordsTaken] = field(default_factory=dict)
    records_time: datetime | None = None
    backlog_done: bool = False
    admitted: dict[str, tuple[datetime, FixAdmitted]] = field(default_factory=dict)
    # The last thing that was said against shipping each CVE's fix.
    held: dict[str, FixWaiting | FixLeftOut] = field(default_factory=dict)
    changed: dict[str, ShippedFixChanged] = field(default_factory=dict)
    blocked: dict[str, WatchBlocked] = field(default_factory=dict)
    head: Stored | None = None

    async def refresh(self, bus: Bus) -> None:
        subject = subjects.watch_subject(self.target.fingerprint)
        async for stored in bus.log.read_many(subject, self.head.sequence if self.head else 0):
            self.add(stored)

    def add(self, stored: Stored) -> None:
        if self.head and stored.sequence <= self.head.sequence:
            return
        event = stored.following(self.head)
        match fact := event.data:
            case RecordsTaken():
                self._take(event.run_id, fact)
            case FixWaiting() | FixLeftOut():
                self.held[fact.cve_id] = fact
            case FixAdmitted():
                self.admitted[fact.cve_id] = event.time, fact
                self.held.pop(fact.cve_id, None)
            case ShippedFixChanged():
                self.changed[fact.cve_id] = fact
            case WatchBlocked():
                self.blocked[fact.what] = fact
            case WatchUnblocked():
                self.blocked.pop(fact.what, None)
            case _:
                raise ev.UnreadableEvent(f"message {stored.sequence} is not the watch's")
        self.head = stored

    def _take(self, run_id: str, fact: RecordsTaken) -> None:
        self.records_time = fact.records_time or self.records_time
        self.backlog_done = fact.backlog_done
        if fact.manifest:
            self.runs[run_id] = fact.model_copy(update={"records": ()})
        for record in fact.records:
            cve_id, before = record.cve_id, self.records.get(record.cve_id)
            if before and before.run_id != record.run_id:
                # These were about what the records said before.
                for outdated in (self.admitted, self.held, self.changed):
                    outdated.pop(cve_id, None)
            if record.run_id == run_id:
                self.taken[cve_id, run_id] = record
            self.records[cve_id] = record

    async def append(
        self, bus: Bus, author: Author, fact: WatchFact, run_id: str = ev.NO_RUN
    ) -> None:
        """Raises Overtaken if the chain has grown since it was last read."""
        subject = subjects.watch_subject(self.target.fingerprint)
        before = self.head
        written = await bus.log.extend(subject, run_id, fact, author, before)
        if not written:
            raise Overtaken
        # Only our own event: what a caller has decided must not be appended after another's.
        async for stored in bus.log.read(subject, before.sequence if before else 0):
            self.add(stored)
            break


class Overtaken(Exception):
    """Another replica, or a person, wrote first. Read the log again, and decide again."""


@dataclass
class Watches:
    # By fingerprint, with the one that was last written to at the end.
    kernels: dict[str, KernelWatch] = field(default_factory=dict)

    @classmethod
    async def load(cls, bus: Bus) -> Self:
        watches, by_subject = cls(), dict[str, KernelWatch]()
        async for stored in bus.log.read_many(subjects.ALL_WATCHES):
            if stored.subject not in by_subject:
                first = ev.decode(stored.data).data
                if not isinstance(first, WatchFact):
                    raise ev.UnreadableEvent(f"message {stored.sequence} is not the watch's")
                by_subject[stored.subject] = KernelWatch(first.target)
            by_subject[stored.subject].add(stored)
        for kernel in sorted(by_subject.values(), key=lambda k: k.head.sequence if k.head else 0):
            watches.kernels[kernel.target.fingerprint] = kernel
        return watches

    def of(self, target: TargetPin) -> KernelWatch:
        return self.kernels.setdefault(target.fingerprint, KernelWatch(target))

    def by_release(self) -> dict[str, KernelWatch]:
        """Of a kernel that was prepared anew, the newest build."""
        return {kernel.target.release: kernel for kernel in self.kernels.values()}
