"""All that is known of the fleet. A server keeps one, and a command makes its own."""

import asyncio
import sys
import time
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

from livesmith_cases.fleet_settings import FleetSettings
from livesmith_cases.heartbeats import Heartbeat, Heartbeats
from livesmith_cases.operations import Context
from livesmith_cases.rings import Rings
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.history import Stored
from livesmith_contracts.rings import RingResumed
from livesmith_reporter.fleet.host_projection import Host, HostProjection
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.bus import Bus

# By a bundle's run: the id and the patch's digest of each of its fixes.
FixesByRun = dict[str, frozenset[str]]


@dataclass
class RingHistory(Rings):
    # By ring: the position and the time at which it was last resumed.
    resumed: dict[str, tuple[int, float]] = field(default_factory=dict)

    def add(self, stored: Stored) -> None:
        super().add(stored)
        if isinstance(fact := self.events[-1].data, RingResumed):
            self.resumed[fact.ring] = stored.sequence, self.events[-1].time.timestamp()


class Fleet:
    def __init__(self, bus: Bus, cases: StatusProjection | None = None) -> None:
        self.bus = bus
        self.limits = FleetSettings.load()
        self.cases = cases or StatusProjection(bus)
        self.reports = HostProjection(bus.log)
        self.heartbeats = Heartbeats(bus)
        self.rings = RingHistory()
        self.fixes: FixesByRun = {}
        self._lines_read = 0
        self._unapplied: dict[str, Heartbeat] = {}
        self._lock = asyncio.Lock()

    @property
    def hosts(self) -> dict[str, Host]:
        return self.reports.hosts

    def is_silent(self, host: Host, now: float) -> bool:
        return now - host.heard > self.limits.silent_seconds

    async def catch_up(self) -> float:
        """Everything but the cases. Gives the time up to which it is complete."""
        async with self._lock:
            now = time.time()
            # Before the log, so that no heartbeat vouches for a report that has been replaced.
            async for host_id, heartbeat in self.heartbeats.news():
                self._unapplied[host_id] = heartbeat
            await self.reports.catch_up()
            for host_id, heartbeat in self._unapplied.items():
                if (host := self.hosts.get(host_id)) and heartbeat.time >= host.changed:
                    host.heard, host.refused = heartbeat.time, heartbeat.refused
            self._unapplied.clear()
            await self._read_releases()
            return now

    async def _read_releases(self) -> None:
        await self.rings.refresh(self.bus)
        newest = self.rings.head.sequence if self.rings.head else 0
        if self._lines_read >= newest:
            return
        async for stored in self.bus.log.read_many(subjects.ALL_LINES, self._lines_read):
            event = ev.decode(stored.data)
            if isinstance(asked := event.data, ev.BundleRequested):
                fixes = (f"{fix.cve_id} {fix.patch.sha256}" for fix in asked.bundle.fixes)
                self.fixes[event.run_id] = frozenset(map(sys.intern, fixes))
        self._lines_read = newest


@runtime_checkable
class _KeepsFleet(Protocol):
    @property
    def fleet(self) -> Fleet: ...


def fleet_of(context: Context) -> Fleet:
    return context.fleet if isinstance(context, _KeepsFleet) else Fleet(context.bus)
