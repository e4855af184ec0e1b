"""Follows one run to its end: writes its folder, and queues again whatever work was lost."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from livesmith_contracts import subjects
from livesmith_contracts.codes import ReasonCode, Service
from livesmith_contracts.report import Summary
from livesmith_reporter.folder import RunFolder
from livesmith_runtime.bus import BUS_ERRORS, Bus, unavailable
from livesmith_runtime.errors import Fault
from livesmith_runtime.files import NO_ROOM
from livesmith_runtime.log import Author
from livesmith_runtime.observe import spans, tracing
from livesmith_runtime.queues import listening
from livesmith_runtime.runs import Member, Run
from livesmith_runtime.settings import Settings

_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 60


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
        folder = RunFolder(run, self.bus.blobs, workdir)
        unwritten = {member.history.ref: member for member in run.members}
        sweep_at = summary_at = 0.0
        healthy_at = time.monotonic()
        outdated = True
        async with listening(self.bus.client, subjects.log_bell(run.id)) as bell:
            while True:
                try:
                    if time.monotonic() >= sweep_at:
                        await run.sweep(self.pool, self.author)
                        sweep_at = time.monotonic() + self.settings.sweep_seconds
                    unwritten |= {member.history.ref: member for member in await run.catch_up()}
                    on_change(list(unwritten.values()))
                    for ref, member in list(unwritten.items()):
                        await self._write(folder, member)
                        del unwritten[ref]
                        outdated = True
                    if run.finished:
                        return await folder.write_summary()
                    if outdated and (started := time.monotonic()) >= summary_at:
                        await folder.write_summary()
                        # Its cost grows with the run, so it gets a twentieth of the time at most.
                        summary_at, outdated = started + 20 * (time.monotonic() - started), False
                    healthy_at = time.monotonic()
                except BUS_ERRORS:
                    unwritten = {member.history.ref: member for member in run.members}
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
                await bell.wait(_POLL_SECONDS)

    async def _write(self, folder: RunFolder, member: Member) -> None:
        started = datetime.now(UTC)
        await folder.write_case(member)
        # A cluster's client writes the folder too.
        if self.author.service == Service.REPORTER or self.pool != subjects.SHARED_POOL:
            trace_report(member, started, self._since)


def trace_report(member: Member, started: datetime, since: datetime) -> None:
    """A reporter that starts writes every folder, also of cases that ended before `since`."""
    case, last = member.history.case, member.history.last
    if case and case.outcome and last and last.time >= since:
        tracing.send([spans.of_report(last, case, started, datetime.now(UTC))])
