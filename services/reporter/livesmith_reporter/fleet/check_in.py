"""Takes a host's report: as an event if it differs from the last, or else as a heartbeat."""

import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime

from livesmith_cases.heartbeats import Heartbeat
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.fleet import CheckedIn
from livesmith_contracts.hosts import HostChanged, HostReport
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.api.tokens import Identity
from livesmith_reporter.fleet.host_changes import next_change
from livesmith_reporter.fleet.state import Fleet
from livesmith_runtime.log import Author

# A crash or a stall has to stop its ring, so it may pass the limits by this many events.
_SPARE_FOR_FAILURES = 5
_ROOM_SECONDS = 10
_TRIES = 10
_NEW_ID = "If machines were cloned, give each its own /etc/machine-id."


def _require_own_ring(report: HostReport, who: Identity) -> None:
    """Or any host's token could make up canaries, and so push a bundle on."""
    if report.ring != who.ring:
        raise Refusal(
            403,
            f"The token {who.name} is for the ring {who.ring}, and this host names {report.ring}.",
            hint=f"To move it, run `livesmith enroll --ring {report.ring} --name {who.name}`.",
        )


class CheckIn:
    def __init__(self, fleet: Fleet, require_room: Callable[[], Awaitable[None]]) -> None:
        self._fleet, self._require_room = fleet, require_room
        self._has_room_until = 0.0

    async def take(self, report: HostReport, who: Identity) -> CheckedIn:
        fleet, host_id, author = self._fleet, report.host_id, who.author
        for _ in range(_TRIES):
            await fleet.reports.catch_up()
            self._require_a_place(host_id, author)
            host = fleet.hosts.get(host_id)
            try:
                _require_own_ring(report, who)
                if host and host.has_reported(report):
                    await fleet.heartbeats.record(host_id, Heartbeat(time=time.time()))
                    return CheckedIn(changed=False)
                if await self._record(report, author):
                    return CheckedIn(changed=True)
            except Refusal:
                if host:
                    await fleet.heartbeats.record(
                        host_id, Heartbeat(time=time.time(), refused=True)
                    )
                raise
        raise Refusal(429, "Other reports with this host's id keep arriving.", hint=_NEW_ID)

    def _require_a_place(self, host_id: str, author: Author) -> None:
        hosts, most = self._fleet.hosts, self._fleet.limits.fleet_max_hosts
        if (host := hosts.get(host_id)) and host.actor != author.actor:
            raise Refusal(
                409,
                f"The host {host_id} was enrolled with another token.",
                hint=f"If it has a new token, run `livesmith forget {host_id}`. {_NEW_ID}",
            )
        if host is None and len(hosts) >= most:
            raise Refusal(
                429,
                f"The server has reached its limit of {most:,} hosts.",
                hint="Use `livesmith forget` on retired ones, or raise LIVESMITH_FLEET_MAX_HOSTS.",
            )

    async def _record(self, report: HostReport, author: Author) -> bool:
        """False if another event of this host got in first."""
        log, reports = self._fleet.bus.log, self._fleet.reports
        head = reports.head_of(report.host_id)
        stored = await log.at(head) if head else None
        last = ev.decode(stored.data).data if stored else None
        last = last if isinstance(last, HostChanged) else None
        change = next_change(last, report, datetime.now(UTC), reports.position)
        await self._require_within_limits(
            change, change.failures != (last.failures if last else ())
        )
        subject = subjects.host_subject(report.host_id)
        return await log.extend(subject, ev.NO_RUN, change, author, stored)

    async def _require_within_limits(self, change: HostChanged, has_failed: bool) -> None:
        most = self._fleet.limits.fleet_max_changes_an_hour
        if change.count > most + _SPARE_FOR_FAILURES * has_failed:
            raise Refusal(
                429,
                f"This host has changed {most} times within an hour, which is the limit.",
                hint=f"Its first check-in after that hour is recorded. {_NEW_ID}",
            )
        if not has_failed and time.monotonic() > self._has_room_until:
            await self._require_room()
            self._has_room_until = time.monotonic() + _ROOM_SECONDS
