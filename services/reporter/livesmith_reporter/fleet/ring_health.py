"""What a ring's hosts show: that it must stop, that a bundle may go on, or neither. Pure."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from livesmith_contracts.hosts import HostFailure
from livesmith_contracts.rings import BundleReleased, RingRule
from livesmith_reporter.fleet.host_projection import Host
from livesmith_reporter.fleet.state import FixesByRun, RingHistory
from livesmith_runtime.text import one_line

# In a large ring some host is always being switched off, so one alone does not stop it.
_SILENT_SHARE = 0.1
# A host that was still heard this long after loading a bundle did not go silent over it.
_BLAME_SECONDS = 24 * 3600
_HOSTS_KEPT, _HOSTS_NAMED = 100, 3
_VERBS = {"crashed": "crashed with", "stalled": "stalled on", "load_failed": "could not load"}


@dataclass(frozen=True)
class Stop:
    ring: str
    reason: str
    hosts: tuple[str, ...]
    # It rests on silence, which means nothing unless the server was listening.
    for_silence: bool = False


@dataclass(frozen=True)
class Promotion:
    """`bundle.ring` is the ring that it comes from."""

    bundle: BundleReleased
    to: str
    reason: str


@dataclass
class Assessment:
    stops: list[Stop] = field(default_factory=list)
    # For each ring and kernel, those that may go on, with the newest first.
    promotions: list[list[Promotion]] = field(default_factory=list)
    # Why a ring's newest bundle has not gone on, in sentences.
    waiting: list[str] = field(default_factory=list)


def assess(
    hosts: Iterable[Host], rings: RingHistory, fixes: FixesByRun, now: float, silent_seconds: float
) -> Assessment:
    health, result = _Health(hosts, rings, fixes, now, silent_seconds), Assessment()
    for rule in rings.rules:
        if stopped := rings.paused.get(rule.name):
            result.waiting.append(f"The ring {rule.name} is paused: {one_line(stopped.reason)}")
        elif stop := health.failed(rule) or health.gone_silent(rule.name):
            result.stops.append(stop)
    closed = {*rings.paused, *(stop.ring for stop in result.stops)}
    for source, destination in pairwise(rings.rules):
        if not closed & {source.name, destination.name}:
            for ring, kernel in rings.current:
                if ring == source.name:
                    health.advance(source, destination, kernel, result)
    return result


class _Health:
    def __init__(
        self,
        hosts: Iterable[Host],
        rings: RingHistory,
        fixes: FixesByRun,
        now: float,
        silent_seconds: float,
    ) -> None:
        self._rings, self._fixes, self._now = rings, fixes, now
        self._silent_before = now - silent_seconds
        # All three are by ring and kernel, and the last by bundle too.
        self._releases: dict[tuple[str, str], list[BundleReleased]] = defaultdict(list)
        self._hosts: dict[tuple[str, str], list[Host]] = defaultdict(list)
        self._failures: dict[tuple[str, str, str], list[tuple[Host, HostFailure]]] = {}
        for _, release in rings.releases():
            self._releases[release.ring, release.target.release].append(release)
            self._failures[release.ring, release.target.release, release.bundle] = []
        for host in hosts:
            self._hosts[host.report.ring, host.report.kernel].append(host)
            for each in host.failures:
                # A bundle that was never given to the ring says nothing about the ring.
                if (place := (each.ring, each.kernel, each.bundle)) in self._failures:
                    self._failures[place].append((host, each))

    def failed(self, rule: RingRule) -> Stop | None:
        """Resuming a ring accepts every failure that was reported until then."""
        resumed_at = self._rings.resumed.get(rule.name, (0, 0))[0]
        for (ring, kernel, bundle), failures in self._failures.items():
            new = {host.id: (host, each) for host, each in failures if each.position >= resumed_at}
            if ring == rule.name and len(new) > rule.tolerated_failures:
                did = " or ".join(sorted({_VERBS[each.state] for _, each in new.values()}))
                return _stop(
                    ring, [host for host, _ in new.values()], f"{did} {bundle} on {kernel}"
                )
        return None

    def gone_silent(self, name: str) -> Stop | None:
        """Resuming a ring accepts the silence of every host that is not heard from again."""
        resumed_at = self._rings.resumed.get(name, (0, 0))[1]
        for (ring, kernel), hosts in self._hosts.items():
            if ring != name:
                continue
            lost: dict[str | None, list[Host]] = defaultdict(list)
            for host in (host for host in hosts if resumed_at < host.heard < self._silent_before):
                if (loaded := host.loaded_at) and host.heard - loaded < _BLAME_SECONDS:
                    lost[host.report.installed_bundle].append(host)
            # Hosts that are alive move on to later bundles, so the share is of them all.
            alive = sum(host.heard >= self._silent_before for host in hosts) if lost else 0
            for bundle, silent in lost.items():
                enough = math.ceil((alive + len(silent)) * _SILENT_SHARE)
                if (ring, kernel, bundle) in self._failures and len(silent) >= enough:
                    did = f"went silent after loading {bundle} on {kernel}"
                    return _stop(ring, silent, did, for_silence=True)
        return None

    def advance(self, source: RingRule, rule: RingRule, kernel: str, result: Assessment) -> None:
        newest = self._rings.current[source.name, kernel]
        there = self._rings.current.get((rule.name, kernel))
        if (there and there.number >= newest.number) or not (newest.cves or (there and there.cves)):
            return
        waits = f"{newest.bundle} on {kernel} has not gone from {source.name} to {rule.name}"
        if not (rule.automatic and newest.cves):  # no host can vouch for one without a module
            result.waiting.append(f"{waits}: that takes `livesmith promote`.")
            return
        line = [
            each
            for each in self._releases[source.name, kernel]
            if (each.target, each.line) == (newest.target, newest.line)
        ]
        loaded, furthest = self._soaked(line, rule)
        promotions = []
        for bundle in self._still_running(line):
            if there and there.number >= bundle.number:
                break
            healthy = sum(count for number, count in furthest.items() if number >= bundle.number)
            ran = f"for {rule.soak_minutes} minutes"
            if failed := self._too_many_failed(bundle):
                why = f"{_counted(failed)} failed with it, so that takes `livesmith promote`"
            elif healthy < rule.healthy_hosts or bundle.number not in loaded:
                why = f"{healthy} of {_counted(rule.healthy_hosts, 'healthy ')} ran it {ran}"
            else:
                what = "it" if bundle == newest else "it, or later bundles with all its fixes,"
                why = f"{_counted(healthy, 'healthy ')} of {source.name} ran {what} {ran}."
                promotions.append(Promotion(bundle, rule.name, why))
                continue
            if bundle == newest:
                result.waiting.append(f"{waits}: {why}.")
        if promotions:
            result.promotions.append(promotions)

    def _too_many_failed(self, bundle: BundleReleased) -> int:
        """How many, in any ring. A ring may be resumed only to let a mended bundle in."""
        for rule in self._rings.rules:
            failures = self._failures.get((rule.name, bundle.target.release, bundle.bundle), ())
            if (count := len({host.id for host, _ in failures})) > rule.tolerated_failures:
                return count
        return 0

    def _still_running(self, line: Sequence[BundleReleased]) -> Iterator[BundleReleased]:
        """Newest first: the bundles whose every patch is also in each later one.

        Time on a later bundle counts for these, so new bundles cannot hold the next ring back.
        """
        in_all_later: frozenset[str] | None = None
        for bundle in reversed(line):
            own = self._fixes.get(bundle.bundle_run, frozenset())
            in_all_later = own if in_all_later is None else in_all_later & own
            if own and own == in_all_later:
                yield bundle

    def _soaked(
        self, line: Sequence[BundleReleased], rule: RingRule
    ) -> tuple[set[int], Counter[int]]:
        """The numbers that healthy hosts loaded long enough ago, and each host's highest."""
        newest = line[-1]
        names, numbers = {each.bundle for each in line}, {each.number for each in line}
        loaded, furthest = set[int](), Counter[int]()
        for host in self._hosts.get((newest.ring, newest.target.release), ()):
            report = host.report
            if (
                report.state == "loaded"
                and report.loaded_bundle in names
                and report.build_id == newest.target.build_id
                and not report.cves_overridden
                and host.heard >= self._silent_before
                and not host.doubt(self._now)
            ):
                # By when it was last heard: a host that has died since must not count.
                by = host.heard - rule.soak_minutes * 60
                if soaked := [n for n, since in host.loads if since <= by and n in numbers]:
                    loaded.update(soaked)
                    furthest[soaked[-1]] += 1
        return loaded, furthest


def _counted(count: int, kind: str = "") -> str:
    return f"{count:,} {kind}host{'s' * (count != 1)}"


def _stop(ring: str, hosts: Sequence[Host], did: str, *, for_silence: bool = False) -> Stop:
    names = ", ".join(one_line(host.name, 80) or host.id for host in hosts[:_HOSTS_NAMED])
    more = ", and others" if len(hosts) > _HOSTS_NAMED else ""
    ids = tuple(host.id for host in hosts[:_HOSTS_KEPT])
    return Stop(ring, f"{_counted(len(hosts))} {did}: {names}{more}.", ids, for_silence)
