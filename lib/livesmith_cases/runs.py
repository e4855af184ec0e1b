"""A run as the log has it: reading it, completing it, and an operator's actions on it."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

from livesmith_cases.input_packs import Unpacker
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.case import Case, can_retry
from livesmith_contracts.history import History, Stored
from livesmith_contracts.inputs import CaseInputs, ListEntry, Manifest, RunSettings, TargetPin
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author, Draft


@dataclass(frozen=True)
class Member:
    """A case that the run's manifest calls for, whether or not it has been submitted yet."""

    entry: ListEntry
    target: TargetPin
    history: History


class Run:
    def __init__(
        self,
        bus: Bus | None,
        stored: Stored,
        event: ev.Event,
        created: ev.RunCreated,
        manifest: Manifest,
    ) -> None:
        """Without a bus it is a record of the past, which holds only what `take` is given."""
        self._connection = bus
        self.sequence = stored.sequence
        self.id = event.run_id
        self.stored = stored
        self.event = event
        self.created = created
        self.manifest = manifest
        self.members = [
            Member(entry, target, History(self._ref(entry, target)))
            for entry in manifest.entries
            for target in created.settings.targets
        ]
        self._by_subject = {subjects.case_subject(m.history.ref): m for m in self.members}

    @property
    def _bus(self) -> Bus:
        assert self._connection is not None
        return self._connection

    def _ref(self, entry: ListEntry, target: TargetPin) -> ev.CaseRef:
        return ev.CaseRef(run_id=self.id, target=target.fingerprint, name=entry.name)

    @classmethod
    async def load(cls, bus: Bus, run_id: str) -> Self:
        async for stored in bus.log.read(subjects.run_subject(run_id)):
            event = ev.decode(stored.data)
            if isinstance(event.data, ev.RunCreated):
                manifest = await bus.blobs.get_model(event.data.manifest, Manifest)
                run = cls(bus, stored, event, event.data, manifest)
                await run.catch_up()
                return run
        raise InputError(
            f"There is no run {run_id} in this log.",
            hint="`livesmith status` lists the runs. Check LIVESMITH_HOME and --nats-url too.",
        )

    @cached_property
    def _unpacker(self) -> Unpacker:
        return Unpacker(self.manifest.packs, self._bus.blobs)

    @cached_property
    def by_severity(self) -> list[int]:
        """The indexes of its members, with the most severe first and the unscored last."""
        scores = [member.entry.cvss_score or 0 for member in self.members]
        return sorted(range(len(scores)), key=lambda index: -scores[index])

    @property
    def finished(self) -> bool:
        return all(member.history.ended for member in self.members)

    @property
    def messages(self) -> list[Stored]:
        """Its own and its cases', in the order of the log."""
        found = [self.stored, *(stored for m in self.members for stored in m.history.stored)]
        return sorted(found, key=lambda stored: stored.sequence)

    async def catch_up(self) -> list[Member]:
        """Read what was appended since the last call, and return the cases that it touched."""
        touched, subject = {}, subjects.run_events(self.id)
        expected = len(self.members) if self.sequence == self.stored.sequence else 0
        async for stored in self._bus.log.read_many(subject, self.sequence, expected=expected):
            if member := self.take(stored):
                touched[stored.subject] = member
        return list(touched.values())

    async def refresh(self, member: Member) -> None:
        """Read one case up to the present. A record of the past stays as it is."""
        if self._connection:
            await self._bus.log.refresh(member.history)

    def take(self, stored: Stored) -> Member | None:
        """Fold in the run's next message, and return the case that it is of."""
        member = self._by_subject.get(stored.subject)
        if member is not None and stored.sequence > member.history.sequence:
            member.history.add(stored)
        self.sequence = stored.sequence
        return member

    async def sweep(self, pool: str, author: Author) -> None:
        """Submit the cases that are missing and queue every open step. Safe at any time."""
        for member in await self.unqueued(pool):
            await self.queue(member, pool, author)

    async def unqueued(self, pool: str) -> list[Member]:
        """The open cases that no queue has, in the order in which to queue them."""
        queued = await self._bus.queues.queued(pool, self.id)

        def is_queued(case: Case | None) -> bool:
            work = subjects.open_work(case, pool) if case else None
            return work is not None and work[1].subject(work[0]) in queued

        members = (self.members[index] for index in self.by_severity)
        return [m for m in members if not m.history.ended and not is_queued(m.history.case)]

    async def queue(self, member: Member, pool: str, author: Author) -> None:
        await self.submit(member, author)
        if member.history.damage is None:
            await self._bus.queues.relay(member.history.case, pool)

    async def cancel(self, members: Iterable[Member], author: Author) -> list[Member]:
        def if_open(case: Case | None) -> Draft | None:
            return Draft(ev.CaseCancelled()) if case and case.outcome is None else None

        cancelled = []
        for member in members:
            await self.submit(member, author)
            if await self._bus.log.append(member.history, author, if_open):
                cancelled.append(member)
        return cancelled

    async def retry(
        self, member: Member, inputs: CaseInputs, author: Author, memory_position: int | None = None
    ) -> bool:
        """Its memory is the log as it is now, unless a position is given."""
        if memory_position is None:
            memory_position = await self._bus.log.position()
        fact = ev.CaseRetried(inputs=inputs, memory_position=memory_position)

        def if_ended(case: Case | None) -> Draft | None:
            return Draft(fact) if case and can_retry(case) else None

        return await self._bus.log.append(member.history, author, if_ended)

    async def review(self, member: Member, verdict: ev.CaseReviewed, author: Author) -> bool:
        """False if another review or a retry got in since the case was read."""
        read = member.history.case

        def if_unchanged(case: Case | None) -> Draft | None:
            waits = case and read and case.generation == read.generation and case.awaited_sha256
            return Draft(verdict) if waits else None

        return await self._bus.log.append(member.history, author, if_unchanged)

    async def submit(self, member: Member, author: Author) -> None:
        """Begin its case, unless somebody has."""

        def if_new(case: Case | None) -> Draft | None:
            if case is not None:
                return None
            fact = ev.CaseSubmitted(
                entry=member.entry,
                target=member.target,
                settings=self.created.settings,
                memory_position=self.stored.sequence,
            )
            return Draft(fact, cause=self.event.id)

        if not member.history.stored:
            await self._unpacker.unpack(member.entry)
        await self._bus.log.append(member.history, author, if_new)


def new_run_id() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(3)}"


async def create_run(
    bus: Bus,
    settings: RunSettings,
    manifest: Manifest,
    list_file: bytes,
    author: Author,
    run_id: str | None = None,
) -> Run:
    """One event makes the run. Its cases follow from `Run.sweep`, whoever calls it."""
    run_id = run_id or new_run_id()
    fact = ev.RunCreated(
        settings=settings,
        manifest=await bus.blobs.put_model(manifest),
        list_file=await bus.blobs.put(list_file),
        log_id=await bus.log.identity(),
    )
    await bus.log.create_run(run_id, fact, author)
    return await Run.load(bus, run_id)


async def run_ids(bus: Bus) -> list[str]:
    """Oldest first."""
    return [subjects.run_of(stored.subject) async for stored in bus.log.read(subjects.ALL_RUNS)]
