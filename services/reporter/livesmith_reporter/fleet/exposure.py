"""What the log shows of a CVE on each build of a kernel, whatever hosts run it."""

from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator
from dataclasses import dataclass

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.codes import FailureCategory, ReasonCode, SkipReason, Status
from livesmith_contracts.fleet import Coverage
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.report import CaseSummary
from livesmith_contracts.watch import PassedOver, RecordsTaken
from livesmith_reporter.run_status import RunStatus
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.log import Log

# A kernel's release and its build id. One release may have several builds.
Build = tuple[str, str]

# A case that ends in one of these had the vulnerable code before it.
_AFFECTED = {
    FailureCategory.COMPILE,
    FailureCategory.KPATCH_LIMIT,
    FailureCategory.VERIFY,
    FailureCategory.REVIEW,
}
# These leave it open whether the fix changes anything in this kernel.
_UNDECIDED = {ReasonCode.NOT_AFFECTED_CLAIMED, ReasonCode.NO_CHANGED_FUNCTION}
# These are faults of a tool or a module, and no limit of livepatching.
_NO_LIMIT = {ReasonCode.KPATCH_CRASH, ReasonCode.FIX_NOT_IN_MODULE, ReasonCode.UNTRACED_CHANGE}
_BY_VERSION = {PassedOver.FIXED_BY_VERSION, PassedOver.NOT_AFFECTED_BY_VERSION}


@dataclass(frozen=True)
class Exposure:
    """Of a host that has no livepatch for the CVE in effect."""

    coverage: Coverage
    why: str
    has_livepatch: bool = False


NOTHING_KNOWN = Exposure(Coverage.UNKNOWN, "livesmith has not examined this CVE on its kernel.")
PATCHABLE = Exposure(Coverage.EXPOSED, "A livepatch exists.", has_livepatch=True)


def build_of(target: TargetPin) -> Build:
    return target.release, target.build_id


def exposure_of(row: CaseSummary) -> Exposure:
    if row.status is Status.SUCCESS:
        return PATCHABLE
    if row.status is None:
        return Exposure(Coverage.UNKNOWN, "Its case has not ended.")
    if row.skip_reason in (SkipReason.CANCELLED, SkipReason.INVALID_ID):
        return Exposure(Coverage.UNKNOWN, f"Its case ended as {row.skip_reason}.")
    if row.skip_reason:
        return Exposure(Coverage.NOT_AFFECTED, f"Its kernel needs no fix: {row.skip_reason}.")
    code = row.reason_code
    if row.candidate:
        return Exposure(Coverage.EXPOSED, "A livepatch waits for review.", has_livepatch=True)
    if row.failure_category not in _AFFECTED or code in _UNDECIDED:
        return Exposure(Coverage.UNKNOWN, f"Its case does not show whether it is affected: {code}.")
    if row.failure_category is FailureCategory.KPATCH_LIMIT and code not in _NO_LIMIT:
        return Exposure(Coverage.NEEDS_REBOOT, f"No livepatch can carry the fix: {code}.")
    return Exposure(Coverage.EXPOSED, f"There is no livepatch: {code}.")


def _settled(oldest_first: Iterable[Exposure]) -> Exposure:
    """The newest case that shows anything. A later failure does not unmake a livepatch."""
    result = NOTHING_KNOWN
    for each in oldest_first:
        if each.coverage is Coverage.UNKNOWN and result.coverage is not Coverage.UNKNOWN:
            continue
        if each.coverage is Coverage.NOT_AFFECTED or each == PATCHABLE or result != PATCHABLE:
            result = each
    return result


def _placed(run: RunStatus, rows: Iterable[CaseSummary]) -> Iterator[tuple[Build, CaseSummary]]:
    builds = {target.release: build_of(target) for target in run.settings.targets}
    return ((builds[row.kernel_version], row) for row in rows)


async def exposures(log: Log, cases: StatusProjection, cve_id: str) -> dict[Build, Exposure]:
    await cases.catch_up()
    found: dict[Build, list[Exposure]] = defaultdict(list)
    for run in cases.runs.values():
        for build, row in _placed(run, run.named(cve_id)):
            found[build].append(exposure_of(row))
    passed_over = {}
    async for _, event in watch_events(log, cve_id):
        if isinstance(taken := event.data, RecordsTaken):
            for record in (each for each in taken.records if each.cve_id == cve_id):
                passed_over[build_of(taken.target)] = record.passed_over
    by_watch = {build: _passed_over(why) for build, why in passed_over.items() if why}
    rejected = {b: it for b, it in by_watch.items() if passed_over[b] is PassedOver.REJECTED}
    return by_watch | {build: _settled(each) for build, each in found.items()} | rejected


def _passed_over(why: PassedOver) -> Exposure:
    if why is PassedOver.REJECTED:
        return Exposure(Coverage.NOT_AFFECTED, "The CVE was rejected.")
    if why in _BY_VERSION:
        return Exposure(Coverage.SAFE_BY_VERSION, f"Its record says {why}. No source was checked.")
    return Exposure(Coverage.UNKNOWN, f"The watch passed over this CVE: {why}.")


async def watch_events(log: Log, cve_id: str) -> AsyncIterator[tuple[int, ev.Event]]:
    """Those that name the CVE, with their positions."""
    mark = f'"cve_id":"{cve_id}"'.encode()
    async for stored in log.read_many(subjects.ALL_WATCHES):
        if mark in stored.data:
            yield stored.sequence, ev.decode(stored.data)


async def beyond_livepatching(cases: StatusProjection) -> dict[Build, tuple[str, ...]]:
    """By build: the CVEs that only another kernel can fix."""
    await cases.catch_up()
    runs = [run for run in cases.runs.values() if not run.is_bundle]
    limit = FailureCategory.KPATCH_LIMIT
    doubtful = {row.cve_id for run in runs for row in run.rows if row.failure_category is limit}
    found: dict[tuple[Build, str], list[Exposure]] = defaultdict(list)
    for run in runs:
        for build, row in _placed(run, (row for row in run.rows if row.cve_id in doubtful)):
            found[build, row.cve_id].append(exposure_of(row))
    result: dict[Build, list[str]] = defaultdict(list)
    for (build, cve_id), each in sorted(found.items()):
        if _settled(each).coverage is Coverage.NEEDS_REBOOT:
            result[build].append(cve_id)
    return {build: tuple(cves) for build, cves in result.items()}
