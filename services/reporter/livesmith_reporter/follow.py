"""Follows one run to its end: writes its folder, and queues again whatever work was lost."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from livesmith_cases.runs import Member, Run
from livesmith_contracts import subjects
from livesmith_contracts.codes import ReasonCode, Service
from livesmith_contracts.events import CaseRef
from livesmith_contracts.report import Summary
from livesmith_reporter.folder import RunFolder
from livesmith_runtime.bus import BUS_ERRORS, Bus, unavailable
from livesmith_runtime.errors import Fault
from livesmith_runtime.files import NO_ROOM
from livesmith_runtime.log import Author
from livesmith_runtime.observe import spans, tracing
from livesmith_runtime.queues import listening
from livesmith_runtime.settings import Settings

_POLL_SECONDS = 2
_OUTAGE_SECONDS = 60
# No part of the work holds up the others for longer than this.
_TURN_SECONDS = 0.25
# The folders of open cases and the summary are written at most this often, and in a twentieth of
# the time. A case that ends sooner is written only once.
_REWRITE_SECONDS, _REWRITE_SHARE = 1, 20


@dataclass
class _Backlog:
    """It keeps its place when the bus fails."""

    folder: RunFolder
    unqueued: deque[Member] = field(default_factory=deque)
    # The cases whose folders are out of date, with the latest change last.
    ended: dict[CaseRef, Member] = field(default_factory=dict)
    open: dict[CaseRef, Member] = field(default_factory=dict)
    summary_is_outdated: bool = True
    sweep_at: float = 0
    rewrite_at: float = 0

    def note(self, members: Sequence[Member]) -> None:
        for member in members:
            self.summary_is_outdated = True
            self.open.pop(member.history.ref, None)
            (self.ended if member.history.ended else self.open)[member.history.ref] = member

    @property
    def seconds_to_rest(self) -> float:
        due = min(self.sweep_at, self.rewrite_at if self.needs_rewriting else self.sweep_at)
        return 0 if self.unqueued or self.ended else min(due - time.monotonic(), _POLL_SECONDS)

    @property
    def needs_rewriting(self) -> bool:
        return bool(self.open) or self.summary_is_outdated


@dataclass(frozen=True)
class Follower:
    bus: Bus
    settings: Settings
    pool: str
    author: Author
    _since: datetime = field(default_factory=lambda: datetime.now(UTC), init=False)

    async def follow(
        self,
        run: Run,
        workdir: Path,
        on_change: Callable[[Sequence[Member]], None] = lambda members: None,
    ) -> Summary:
        backlog = _Backlog(RunFolder(run, self.bus.blobs, workdir))
        changed, healthy_at = run.members, time.monotonic()
        async with listening(self.bus.client, subjects.log_bell(run.id)) as bell:
            while True:
                try:
                    changed = [*changed, *await run.catch_up()]
                    backlog.note([member for member in changed if member.history.stored])
                    on_change(changed)
                    changed = []
                    await self._queue_some(run, backlog)
                    await self._write_some(backlog.folder, backlog.ended)
                    if not backlog.ended and not backlog.open and run.finished:
                        return await backlog.folder.write_summary()
                    await self._rewrite_if_due(backlog)
                    healthy_at, rest = time.monotonic(), backlog.seconds_to_rest
                except BUS_ERRORS:
                    changed, rest = run.members, _REWRITE_SECONDS
                    if time.monotonic() - healthy_at > _OUTAGE_SECONDS:
                        raise unavailable(f"it has been away for {_OUTAGE_SECONDS} s") from None
                except OSError as error:
                    if error.errno not in NO_ROOM:
                        raise
                    raise Fault(
                        ReasonCode.OUT_OF_RESOURCES,
                        f"The workdir {workdir} is full: {error.strerror}.",
                        hint=f"The log has the run so far. Free some space, or add another "
                        f"--workdir, and carry on with `livesmith run --resume {run.id}`.",
                    ) from error
                if rest > 0:  # so that the events of a long run are read in batches
                    await asyncio.sleep(min(len(run.members) / 1000, _TURN_SECONDS))
                await bell.wait(max(rest, 0))

    async def _queue_some(self, run: Run, backlog: _Backlog) -> None:
        if not backlog.unqueued and time.monotonic() >= backlog.sweep_at:
            backlog.unqueued.extend(await run.unqueued(self.pool))
            backlog.sweep_at = time.monotonic() + self.settings.sweep_seconds
        until = time.monotonic() + _TURN_SECONDS
        while backlog.unqueued and time.monotonic() < until:
            await run.queue(member := backlog.unqueued[0], self.pool, self.author)
            backlog.note([member])  # it may have read that another writer has ended the case
            backlog.unqueued.popleft()

    async def _rewrite_if_due(self, backlog: _Backlog) -> None:
        """The summary never runs ahead of a case's report."""
        started = time.monotonic()
        if backlog.needs_rewriting and not backlog.ended and started >= backlog.rewrite_at:
            await self._write_some(backlog.folder, backlog.open)
            if backlog.summary_is_outdated:
                await backlog.folder.write_summary()
                backlog.summary_is_outdated = False
            took = time.monotonic() - started
            backlog.rewrite_at = started + max(_REWRITE_SHARE * took, _REWRITE_SECONDS)

    async def _write_some(self, folder: RunFolder, unwritten: dict[CaseRef, Member]) -> None:
        until = time.monotonic() + _TURN_SECONDS
        while unwritten and time.monotonic() < until:
            started, member = datetime.now(UTC), next(reversed(unwritten.values()))
            await folder.write_case(member)
            del unwritten[member.history.ref]
            # A cluster's client writes the folder too.
            if self.author.service == Service.REPORTER or self.pool != subjects.SHARED_POOL:
                trace_report(member, started, self._since)
            await asyncio.sleep(0)  # for the workers, and for Ctrl-C


def trace_report(member: Member, started: datetime, since: datetime) -> None:
    """A reporter that starts writes every folder, also of cases that ended before `since`."""
    case, last = member.history.case, member.history.last
    if case and case.outcome and last and last.time >= since:
        tracing.send([spans.of_report(last, case, started, datetime.now(UTC))])
