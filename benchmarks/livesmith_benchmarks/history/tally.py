"""Counts a replay's answers from the log's own events, and looks for any that is there twice."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from livesmith_benchmarks.history.days import Day, cves_in
from livesmith_cases.runs import Run
from livesmith_cases.watch.operations import State, WatchQuery, status
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Model
from livesmith_contracts.rings import BundleReleased
from livesmith_contracts.watch import RecordsTaken, ShippedFixChanged
from livesmith_runtime.bus import Bus


class Seconds(Model):
    count: int
    least: float
    median: float
    most: float


class Tally(Model):
    days: int
    commits: int
    cves: int
    new_cves: int
    changed_cves: int
    kills: int
    # Runs that a kill left only named, and that another process created.
    runs_taken_over: int
    processes_that_wrote: int
    answers: dict[str, int]
    cases: int
    cves_with_a_later_case: int
    cves_built: int
    bundles: int
    releases: int
    shipped_fixes_changed: dict[str, int]
    record_to_release: Seconds | None
    record_to_repository: Seconds | None
    # Empty if every CVE has one answer and none has two.
    faults: tuple[str, ...]


async def tally(
    bus: Bus,
    published: Sequence[tuple[Day, datetime]],
    in_repository: Mapping[str, datetime] | None,
    kills: int,
) -> Tally:
    """For a policy with one kernel."""
    events = [ev.decode(it.data) async for it in bus.log.read_many(subjects.ALL_EVENTS)]
    days = [day for day, _ in published]
    cves, touched = cves_in(None, days[-1].tree), set().union(*(day.touched for day in days[1:]))
    (kernel,) = (await status(bus, WatchQuery(every_cve=True))).kernels
    answered = Counter(it.cve_id for it in kernel.answers if it.state is not State.OPEN)
    faults = [f"{cve} has {answered[cve]} answers" for cve in sorted(cves) if answered[cve] != 1]
    faults += _repeated_records(events)

    created = {it.run_id: it for it in events if isinstance(it.data, ev.RunCreated)}
    members = [m for run_id in created for m in (await Run.load(bus, run_id)).members]
    cases = defaultdict(list)
    for member in (member for member in members if not member.entry.inputs.bundle):
        cases[member.entry.name].append(member.entry.inputs)
    faults += [f"{m.entry.name} has not ended" for m in members if not m.history.ended]
    faults += [
        f"{cve} has two cases of the same files"
        for cve, given in cases.items()
        if len(set(given)) < len(given)
    ]
    naming = [it for it in events if _names_a_run(it.data)]
    faults += [f"run {it.run_id} was never created" for it in naming if it.run_id not in created]
    passed = (m.entry.inputs.bundle for m in members if m.history.case and m.history.case.succeeded)
    bundles = Counter(bundle.patch for bundle in passed if bundle)
    faults += [f"a bundle passed {count} times" for count in bundles.values() if count > 1]
    releases = [(it.time, it.data) for it in events if isinstance(it.data, BundleReleased)]
    times = Counter((fact.ring, fact.number) for _, fact in releases)
    faults += [f"{place} was released {count} times" for place, count in times.items() if count > 1]

    released = {cve: time for time, fact in reversed(releases) for cve in fact.cves}
    if in_repository is not None:
        faults += [f"{cve} is not in the repository" for cve in released.keys() - in_repository]
    appeared = _appeared(events, published)
    changes = (it.data.change for it in events if isinstance(it.data, ShippedFixChanged))
    built = (it.case.name for it in events if it.case and isinstance(it.data, ev.BuildSucceeded))
    return Tally(
        days=len(days) - 1,
        commits=sum(day.commits for day in days[1:]),
        cves=len(cves),
        new_cves=len(touched - days[0].touched),
        changed_cves=len(touched & days[0].touched),
        kills=kills,
        runs_taken_over=sum(created.get(it.run_id, it).actor != it.actor for it in naming),
        processes_that_wrote=len({it.actor for it in events if it.service == "watch"}),
        answers={str(state): count for state, count in kernel.counts.items()},
        cases=sum(map(len, cases.values())),
        cves_with_a_later_case=sum(len(given) > 1 for given in cases.values()),
        cves_built=len(set(built) & cases.keys()),
        bundles=sum(isinstance(it.data, ev.BundleRequested) for it in events),
        releases=len(releases),
        shipped_fixes_changed=Counter(changes),
        record_to_release=_seconds(appeared, released),
        record_to_repository=_seconds(appeared, in_repository or {}),
        faults=tuple(faults),
    )


def _names_a_run(fact: ev.Fact) -> bool:
    if isinstance(fact, ev.BundleRequested):
        return bool(fact.bundle.fixes)
    return isinstance(fact, RecordsTaken) and fact.manifest is not None


def _repeated_records(events: Sequence[ev.Event]) -> Iterable[str]:
    last: dict[str, object] = {}
    for fact in (event.data for event in events if isinstance(event.data, RecordsTaken)):
        for record in fact.records:
            said = (record.digest, record.score, record.passed_over)
            if last.get(record.cve_id) == said:
                yield f"{record.cve_id} was taken again with nothing new"
            last[record.cve_id] = said


def _appeared(
    events: Sequence[ev.Event], published: Sequence[tuple[Day, datetime]]
) -> dict[str, datetime]:
    """When the change was published that gave each CVE its first case."""
    found: dict[str, datetime] = {}
    for event in events:
        for record in event.data.records if isinstance(event.data, RecordsTaken) else ():
            if record.run_id and record.cve_id not in found:
                assert isinstance(event.data, RecordsTaken) and event.data.records_time
                seen = (it for it in published if it[0].time <= event.data.records_time)
                found[record.cve_id] = max(at for day, at in seen if record.cve_id in day.touched)
    return found


def _seconds(starts: Mapping[str, datetime], ends: Mapping[str, datetime]) -> Seconds | None:
    spans = [round((end - starts[cve]).total_seconds(), 1) for cve, end in ends.items()]
    if not spans:
        return None
    median = statistics.median(spans)
    return Seconds(count=len(spans), least=min(spans), median=median, most=max(spans))
