"""A CVE's way outside its cases: from its record, through the rings, to the last host."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import UTC, datetime

from livesmith_contracts import events as ev
from livesmith_contracts import rings, watch
from livesmith_contracts.fleet import Coverage, Delivery, Milestone, RingReach
from livesmith_reporter.fleet.coverage import CveCoverage
from livesmith_reporter.fleet.exposure import watch_events
from livesmith_reporter.fleet.host_changes import line_and_number
from livesmith_reporter.fleet.host_projection import Host
from livesmith_reporter.fleet.listing import MAX_GROUPS
from livesmith_reporter.fleet.state import Fleet


async def delivery_of(fleet: Fleet, cve_id: str) -> Delivery:
    now = await fleet.catch_up()
    milestones = [
        milestone
        async for _, event in watch_events(fleet.bus.log, cve_id)
        for milestone in _of_the_watch(event, cve_id)
    ]
    milestones += _of_the_rings(fleet.rings.events, cve_id)
    reach = []
    if fleet.hosts:
        coverage = await CveCoverage.load(fleet, cve_id)
        places: dict[tuple[str, str], list[Host]] = defaultdict(list)
        for host in fleet.hosts.values():
            places[host.report.kernel, host.report.ring].append(host)
        for (kernel, ring), hosts in sorted(places.items(), key=lambda it: -len(it[1]))[
            :MAX_GROUPS
        ]:
            found = [(host, coverage.of(host, now).coverage) for host in hosts]
            counts = Counter(sorted((each for _, each in found), key=list(Coverage).index))
            reach.append(RingReach(kernel=kernel, ring=ring, hosts=len(hosts), coverage=counts))
            protected = [host for host, each in found if each is Coverage.PROTECTED]
            milestones += _of_the_hosts(protected, len(hosts), coverage)
    return Delivery(
        milestones=tuple(sorted(milestones, key=lambda milestone: milestone.time)),
        rings=tuple(sorted(reach, key=lambda each: (each.kernel, each.ring))),
    )


def _milestone(event: ev.Event, kernel: str | None, summary: str) -> Milestone:
    return Milestone(
        time=event.time, kernel=kernel, actor=event.actor, type=event.data.type, summary=summary
    )


def _of_the_watch(event: ev.Event, cve_id: str) -> Iterator[Milestone]:
    match fact := event.data:
        case watch.RecordsTaken():
            for record in (each for each in fact.records if each.cve_id == cve_id):
                of = f" from {fact.records_time:%Y-%m-%d %H:%M %Z}" if fact.records_time else ""
                passed = f"it is passed over as {record.passed_over}"
                then = f"its case is in run {record.run_id}" if record.run_id else passed
                yield _milestone(event, fact.target.release, f"Read the records{of}: {then}.")
        case (
            watch.FixWaiting()
            | watch.FixAdmitted()
            | watch.FixLeftOut()
            | watch.ShippedFixChanged()
        ) if fact.cve_id == cve_id:
            yield _milestone(event, fact.target.release, fact.reason)


def _of_the_rings(events: list[ev.Event], cve_id: str) -> Iterator[Milestone]:
    """Where the fix entered or left a ring, and the pauses while it was on its way."""
    holding: set[tuple[str, str]] = set()
    names = [rule.name for rule in rings.DEFAULT_RINGS]
    paused: set[str] = set()
    for event in events:
        match fact := event.data:
            case rings.RingsDefined():
                names = [rule.name for rule in fact.rings]
            case rings.BundleReleased():
                place = fact.ring, fact.target.release
                if (cve_id in fact.cves) != (place in holding):
                    holding ^= {place}
                    did = "brought it to" if place in holding else "took it out of"
                    said = f"{fact.bundle} {did} {fact.ring}: {fact.reason}"
                    yield _milestone(event, fact.target.release, said)
            case rings.RingPaused():
                if any((ring, kernel) not in holding for _, kernel in holding for ring in names):
                    paused.add(fact.ring)
                    yield _milestone(event, None, f"{fact.ring}: {fact.reason}")
            case rings.RingResumed() if fact.ring in paused:
                paused.remove(fact.ring)
                yield _milestone(event, None, f"{fact.ring}: {fact.reason}")
            case rings.FixWithdrawn() | rings.WithdrawalUndone() if fact.cve_id == cve_id:
                yield _milestone(event, fact.target.release, fact.reason)


def _of_the_hosts(protected: list[Host], total: int, coverage: CveCoverage) -> Iterator[Milestone]:
    """Of one ring and kernel: the first host, those at half and at nine tenths, the last."""
    order = sorted((_protected_since(host, coverage), host.name, host.id) for host in protected)
    for count in sorted({1, (total + 1) // 2, (9 * total + 9) // 10, len(order)}):
        if 1 <= count <= len(order):
            since, name, _ = order[count - 1]
            report = protected[0].report
            which = (
                "the last" if count == total else "the latest" if count == len(order) else "with"
            )
            yield Milestone(
                time=datetime.fromtimestamp(since, UTC),
                kernel=report.kernel,
                actor=name,
                type="HostsProtected",
                summary=f"{count:,} of {total:,} hosts in {report.ring} had it, {which} {name}.",
            )


def _protected_since(host: Host, coverage: CveCoverage) -> float:
    """At the latest: a host's event keeps only some of its older loads."""
    report = host.report
    holders = coverage.holders.get((report.kernel, report.build_id), {})
    line, _ = line_and_number(report.loaded_bundle) or ("", 0)
    since = host.changed
    for number, loaded_at in reversed(list(host.loads)):
        if f"bundle-{line}-{number}" not in holders:
            break
        # A load's time is in whole seconds, and must not come before the release that it followed.
        since = min(loaded_at + 1, host.changed)
    return since
