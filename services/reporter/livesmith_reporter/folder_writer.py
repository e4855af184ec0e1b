"""Writes one run's folder for the reporter, with one case in memory at a time."""

import time
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from livesmith_contracts import layout, subjects
from livesmith_reporter.folder import RunFolder, event_lines
from livesmith_reporter.follow import trace_report
from livesmith_reporter.run_status import RunStatus
from livesmith_reporter.summary import summary_of
from livesmith_runtime.bus import Bus
from livesmith_runtime.files import replacing

_CASES_A_TURN = 100


class FolderWriter:
    """It keeps its place when the bus fails, so any call may be made again."""

    def __init__(self, bus: Bus, tally: RunStatus, workdir: Path, since: datetime) -> None:
        self._bus, self._tally, self._since = bus, tally, since
        self._run = tally.outline
        self._folder = RunFolder(self._run, bus.blobs, workdir)
        self.position = 0
        self._unwritten: dict[int, None] = {}
        # As their folders have them, so that the summary never runs ahead of a report.
        self._rows = [self._folder.row(member) for member in self._run.members]
        self._newest_event, self._newest_time = self._run.sequence, self._run.event.time
        self._summary_at = 0.0
        self._outdated = True

    @property
    def is_behind(self) -> bool:
        return bool(self._unwritten) or self.position < self._tally.position

    async def write_some(self) -> bool:
        """True once the run has ended and all of it is written."""
        if self.position < self._tally.position:
            # The latest first, so that a revocation does not wait for the rest of a long run.
            changed = self._tally.changed_since(self.position)
            self._unwritten = dict.fromkeys([*changed, *self._unwritten])
            self.position = self._tally.position
        for index in list(islice(self._unwritten, _CASES_A_TURN)):
            await self._write_case(index)
            del self._unwritten[index]
        if self._unwritten:
            return False
        ended = all(row.status for row in self._rows)
        started = time.monotonic()
        if ended or (self._outdated and started >= self._summary_at):
            await self._write_summary(ended)
            # Its cost grows with the run, so it gets a twentieth of the time at most.
            self._summary_at, self._outdated = started + 20 * (time.monotonic() - started), False
        return ended

    async def _write_case(self, index: int) -> None:
        started, member = datetime.now(UTC), await self._tally.member(index)
        await self._folder.write_case(member)
        trace_report(member, started, self._since)
        self._rows[index], self._outdated = self._folder.row(member), True
        self._newest_event = max(self._newest_event, member.history.sequence)
        if member.history.last:
            self._newest_time = max(self._newest_time, member.history.last.time)

    async def _write_summary(self, ended: bool) -> None:
        run = self._run
        with replacing(self._folder.path / layout.EVENTS) as file:
            file.write(event_lines([run.stored]))
            async for stored in self._bus.log.read_many(subjects.run_events(run.id), run.sequence):
                if stored.sequence <= self._newest_event and self._tally.holds(stored):
                    file.write(event_lines([stored]))
        finished_at = self._newest_time if ended else None
        await self._folder.write_overview(summary_of(run, tuple(self._rows), finished_at))
