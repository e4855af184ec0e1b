"""The operations on hosts: listing them, and forgetting those that were retired."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from livesmith_cases.operations import Context, operation
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.api import Role
from livesmith_contracts.fleet import (
    Coverage,
    ForgetRequest,
    Forgotten,
    HostGroup,
    HostList,
    HostRow,
    HostsRequest,
    RebootNeed,
)
from livesmith_contracts.hosts import HostForgotten
from livesmith_reporter.fleet.coverage import CveCoverage
from livesmith_reporter.fleet.exposure import Build, beyond_livepatching
from livesmith_reporter.fleet.host_projection import Host
from livesmith_reporter.fleet.ring_health import assess
from livesmith_reporter.fleet.state import Fleet, fleet_of
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

MAX_GROUPS = 200
_CVES_NAMED = 20
_SHORTEST_ID = 8
SILENT, DOUBTFUL = "silent", "doubtful"


@operation("/hosts", Role.READ, reads=True)
async def list_hosts(context: Context, asked: HostsRequest) -> HostList:
    """Hosts by kernel, ring and bundle. With `cve`, which of them are protected against it.

    The counts are of all the hosts that match, and `hosts` is one page of them, worst first.
    Names and details were written by the hosts.
    """
    if asked.coverage and not asked.cve:
        raise InputError("Coverage is that of one CVE.", hint="Name the CVE as well.")
    return (await Census.take(fleet_of(context), asked.cve)).listing(asked)


@dataclass(frozen=True)
class Census:
    fleet: Fleet
    now: float
    unpatchable: dict[Build, tuple[str, ...]]
    coverage: CveCoverage | None

    @classmethod
    async def take(cls, fleet: Fleet, cve_id: str | None = None) -> "Census":
        now = await fleet.catch_up()
        unpatchable = await beyond_livepatching(fleet.cases) if fleet.hosts else {}
        return cls(
            fleet, now, unpatchable, await CveCoverage.load(fleet, cve_id) if cve_id else None
        )

    def state_of(self, host: Host) -> str:
        if self.fleet.is_silent(host, self.now):
            return SILENT
        return DOUBTFUL if host.doubt(self.now) else host.report.state

    def reboot_for(self, host: Host) -> tuple[str, ...]:
        """Of a silent host, not even the kernel is known."""
        cves = self.unpatchable.get((host.report.kernel, host.report.build_id), ())
        if cves and self.state_of(host) in (SILENT, DOUBTFUL):
            return ()
        return cves

    def _coverage_of(self, host: Host) -> Coverage | None:
        return self.coverage.of(host, self.now).coverage if self.coverage else None

    def listing(self, asked: HostsRequest) -> HostList:
        fleet, hosts = self.fleet, list(self._matching(asked))
        groups, end = self.groups(hosts), asked.offset + asked.limit
        found = assess(
            fleet.hosts.values(), fleet.rings, fleet.fixes, self.now, fleet.limits.silent_seconds
        )
        stopping = (f"The ring {stop.ring} is held: {stop.reason}" for stop in found.stops)
        states, coverage = Counter[str](), Counter[Coverage]()
        for group in groups:
            states.update(group.states)
            coverage.update(group.coverage)
        return HostList(
            cve=asked.cve,
            total=len(hosts),
            states=dict(states.most_common()),
            coverage={each: coverage[each] for each in Coverage} if asked.cve else {},
            groups=tuple(sorted(groups[:MAX_GROUPS], key=lambda g: (g.kernel, g.ring))),
            groups_left_out=max(len(groups) - MAX_GROUPS, 0),
            reboots=tuple(self._reboots(hosts)),
            rollout=(*stopping, *found.waiting),
            unreadable=len(fleet.reports.unreadable),
            hosts=tuple(map(self._row, heapq.nsmallest(end, hosts, self._rank)[asked.offset :])),
            next_offset=end if end < len(hosts) else None,
        )

    def _matching(self, asked: HostsRequest) -> Iterator[Host]:
        name = (asked.name or "").lower()
        for host in self.fleet.hosts.values():
            report = host.report
            if (
                asked.kernel_version in (None, report.kernel)
                and asked.ring in (None, report.ring)
                and asked.bundle in (None, report.loaded_bundle)
                and (not name or name in host.name.lower() or host.id.startswith(name))
                and (not asked.state or asked.state == self.state_of(host))
                and (not asked.coverage or asked.coverage is self._coverage_of(host))
                and (not asked.needs_reboot or self.reboot_for(host))
            ):
                yield host

    def groups(self, hosts: Iterable[Host]) -> list[HostGroup]:
        """The largest first."""
        members: dict[tuple[str, str, str | None], list[Host]] = defaultdict(list)
        for host in hosts:
            members[host.report.kernel, host.report.ring, host.report.loaded_bundle].append(host)
        groups = []
        for (kernel, ring, bundle), alike in members.items():
            offered = self.fleet.rings.current.get((ring, kernel))
            coverage = filter(None, map(self._coverage_of, alike)) if self.coverage else ()
            groups.append(
                HostGroup(
                    kernel=kernel,
                    ring=ring,
                    bundle=bundle,
                    ring_bundle=offered.bundle if offered and offered.cves else None,
                    hosts=len(alike),
                    states=Counter(map(self.state_of, alike)),
                    coverage=Counter(coverage),
                    needs_reboot=sum(map(bool, map(self.reboot_for, alike))),
                )
            )
        return sorted(groups, key=lambda group: (-group.hosts, group.bundle or ""))

    def _reboots(self, hosts: Sequence[Host]) -> Iterator[RebootNeed]:
        builds = Counter((h.report.kernel, h.report.build_id) for h in hosts if self.reboot_for(h))
        for build, count in sorted(builds.items()):
            cves = self.unpatchable[build]
            yield RebootNeed(
                kernel=build[0], hosts=count, cve_count=len(cves), cves=cves[-_CVES_NAMED:]
            )

    def _rank(self, host: Host) -> tuple[int, bool, str, str]:
        coverage = self._coverage_of(host)
        is_well = self.state_of(host) == "loaded" and not host.report.cves_overridden
        return _RANKS[coverage], is_well, host.name, host.id

    def _row(self, host: Host) -> HostRow:
        report = host.report
        found = self.coverage.of(host, self.now) if self.coverage else None
        return HostRow(
            host_id=host.id,
            hostname=host.name,
            ring=report.ring,
            kernel=report.kernel,
            state=self.state_of(host),
            reported_state=report.state,
            detail=host.doubt(self.now) or report.detail,
            installed_bundle=report.installed_bundle,
            loaded_bundle=report.loaded_bundle,
            cves_overridden=report.cves_overridden,
            needs_reboot=bool(self.reboot_for(host)),
            enrolled_by=host.actor,
            changed_at=datetime.fromtimestamp(host.changed, UTC),
            heard_at=datetime.fromtimestamp(host.heard, UTC),
            coverage=found.coverage if found else None,
            why=found.why if found else None,
        )


_RANKS = {each: rank for rank, each in enumerate((None, *Coverage))}


@operation("/hosts/forget", Role.RELEASE)
async def forget_hosts(context: Context, asked: ForgetRequest) -> Forgotten:
    """Take retired hosts off the list. One that checks in again, with any token, is a new host."""
    if bool(asked.hosts) == bool(asked.silent_days):
        raise InputError(
            "It is not clear which hosts to forget.",
            hint="Either name them, or say for how many days they have been silent.",
        )
    fleet, log = fleet_of(context), context.bus.log
    now = await fleet.catch_up()
    chosen = {host.id: host for host in (_named(fleet, word) for word in asked.hosts)}
    if asked.silent_days:
        # A bucket that is younger has lost heartbeats, and would make live hosts look silent.
        before, made = now - asked.silent_days * 24 * 3600, fleet.heartbeats.created
        if made is None or made.timestamp() > before:
            raise InputError(
                "The server has not kept heartbeats for that long, so it cannot tell.",
                hint="Give fewer days, or name the hosts.",
            )
        chosen = {host.id: host for host in fleet.hosts.values() if host.heard < before}
    for host_id in chosen:
        subject, fact = subjects.host_subject(host_id), HostForgotten(reason=asked.reason)
        while host := fleet.hosts.get(host_id):
            await log.extend(subject, ev.NO_RUN, fact, context.author, await log.at(host.sequence))
            await fleet.reports.catch_up()
            if fleet.reports.head_of(host_id) == host.sequence:
                raise ev.UnreadableEvent(f"the events of the host {host_id} cannot be continued")
    return Forgotten(hosts={host.id: host.name for host in chosen.values()})


def _named(fleet: Fleet, word: str) -> Host:
    if host := fleet.hosts.get(word):
        return host
    may_be_id = len(word) >= _SHORTEST_ID
    found = [
        host
        for host in fleet.hosts.values()
        if host.name == word or (may_be_id and host.id.startswith(word))
    ]
    if len(found) != 1:
        raise InputError(
            f"{len(found) or 'No'} hosts have the name or id {one_line(word, 100)}.",
            hint=f"Give {_SHORTEST_ID} or more digits of an id that `livesmith hosts` shows.",
        )
    return found[0]
