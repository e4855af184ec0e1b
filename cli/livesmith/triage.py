"""Has each CVE of a list or a kernel assessed, in this process or by a server."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial

from livesmith import console
from livesmith.remote.settings import Remote
from livesmith.session import execute
from livesmith_contracts.codes import SkipReason
from livesmith_contracts.inputs import ListEntry, TargetPin
from livesmith_contracts.triage import Triaged, TriageFilter, TriageVerdict
from livesmith_kernel import prepared_targets
from livesmith_kernel.prepare.progress import Progress
from livesmith_resolver import batch_queries
from livesmith_resolver.assessment import RECORDS_FRESH_FOR, Assessor
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import of_the_kernel, parse_list, report_in
from livesmith_resolver.inputs.known_exploited import Catalog
from livesmith_resolver.resolve import Answer
from livesmith_resolver.settings import load_resolver_settings
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import first_few


@dataclass(frozen=True)
class TriageJob:
    releases: Sequence[str]
    # A list of CVEs or a scanner's report. Without one, every published CVE is assessed.
    list_file: bytes | None = None
    sources: Sources = field(default_factory=Sources)
    exploited: Catalog = field(default_factory=Catalog)
    wanted: TriageFilter = field(default_factory=TriageFilter)
    offline: bool = False
    fetch_patches: bool = False
    candidates: bool = False


@dataclass(frozen=True)
class Assessment:
    # Every CVE in the order of its list, with a row for each target. `wanted` is not applied yet.
    by_cve: list[list[Triaged]]
    # What the reader must know about what it covers.
    notes: list[str]
    pins: Sequence[TargetPin]


def assess(
    job: TriageJob, settings: Settings, progress: Progress, remote: Remote | None = None
) -> Assessment:
    def assessed(cves: Sequence[str] | None) -> Assessment:
        if remote:
            return _by_server(job, cves, remote, progress)
        return execute(_here(job, cves, settings, progress))

    if job.list_file is None:
        found = assessed(None)
        return replace(found, notes=[*found.notes, *_unassessed(job.exploited, found)])
    listed = _read(job.list_file)
    found = assessed([entry.name for entry in listed.entries if entry.invalid_text is None])
    rows, exploited = iter(found.by_cve), job.exploited.cves | listed.exploited
    by_cve = [
        [_marked(row, listed.ratings, exploited) for row in next(rows)]
        if entry.invalid_text is None
        else [_invalid(entry, release) for release in job.releases]
        for entry in listed.entries
    ]
    return replace(found, by_cve=by_cve, notes=listed.notes)


async def _here(
    job: TriageJob, cves: Sequence[str] | None, settings: Settings, progress: Progress
) -> Assessment:
    from livesmith_patcher.triage import predict_outcome  # a server's client does without it

    targets = {release: prepared_targets.prepared(release, settings) for release in job.releases}
    sources, notes, pins = job.sources, list[str](), [target.pin for target in targets.values()]

    async def predict(answer: Answer, pin: TargetPin) -> TriageVerdict:
        return predict_outcome(answer.resolution, answer.patch, answer.blobs, targets[pin.release])

    async with contextlib.AsyncExitStack() as stack:
        if cves is None and sources.records is None:
            from livesmith_resolver.record_mirror import open_mirror  # pygit2 is slow to load

            opening = open_mirror(
                settings.cache,
                load_resolver_settings(),
                offline=job.offline,
                max_age=RECORDS_FRESH_FOR,
            )
            with progress.task("update the CVE records"):
                mirror = await stack.enter_async_context(opening)
            sources = replace(sources, records=mirror.folder)
            notes += filter(None, [mirror.warning(datetime.now(UTC))])
        assessor = Assessor(
            pins,
            await stack.enter_async_context(
                batch_queries.open_resolver(settings, sources.stable_git)
            ),
            predict,
            partial(sources.read, briefly=True),
            settings.cache,
            exploited=job.exploited.cves,
            wanted=job.wanted,
            offline=job.offline,
            fetch_patches=job.fetch_patches,
            candidates=job.candidates,
        )
        names = sources.published() if cves is None else cves
        each = assessor.published if cves is None else assessor.listed
        with progress.task("triage", len(names)) as bar:
            return Assessment(await batch_queries.each(names, each, bar), notes, pins)


def _by_server(
    job: TriageJob, cves: Sequence[str] | None, remote: Remote, progress: Progress
) -> Assessment:
    from livesmith.remote import queries  # httpx is slow to load

    pages = queries.triage(
        remote,
        cves,
        job.sources,
        kernel_versions=job.releases,
        severities=job.wanted.severities,
        # It only chooses whose patches to read, so it is not sent where that is everybody's.
        known_exploited=" ".join(job.exploited.cves if job.wanted.severities and not cves else ()),
        offline=job.offline or remote.offline,
        fetch_patches=job.fetch_patches,
        candidates=job.candidates,
    )
    with console.still("waiting for the server"):
        if (first := next(pages, None)) is None:
            return Assessment([], [], ())
    by_cve: list[list[Triaged]] = []
    with progress.task("triage", len(cves) if cves else first.total) as bar:
        for page in itertools.chain([first], pages):
            by_cve += ([_marked(r, {}, job.exploited.cves) for r in rows] for rows in page.by_cve)
            bar(len(by_cve))
    return Assessment(by_cve, [first.warning] if first.warning else [], first.targets)


@dataclass(frozen=True)
class _List:
    entries: Sequence[ListEntry]
    notes: list[str]
    ratings: Mapping[str, str]
    exploited: frozenset[str]


def _read(list_file: bytes) -> _List:
    report = report_in(list_file)
    manifest, notes = of_the_kernel(parse_list(list_file), report)
    notes += (_not_an_id(entry) for entry in manifest.entries if entry.invalid_text is not None)
    findings = report.findings if report else []
    ratings = {f.id: f.severity for f in findings if f.severity}
    exploited = frozenset(f.id for f in findings if f.known_exploited)
    return _List(manifest.entries, notes, ratings, exploited)


def _marked(row: Triaged, ratings: Mapping[str, str], exploited: frozenset[str]) -> Triaged:
    """With what only the operator's own files say of it."""
    severity = row.severity or ratings.get(row.cve_id)
    return row.model_copy(update={"severity": severity, "known_exploited": row.cve_id in exploited})


def _unassessed(exploited: Catalog, found: Assessment) -> list[str]:
    assessed = {rows[0].cve_id for rows in found.by_cve}
    if not (lacking := sorted(exploited.of_the_kernel - assessed, reverse=True)):
        return []
    return [
        f"The records lack {len(lacking)} known exploited CVEs of the kernel, so these were "
        f"not assessed: {first_few(lacking, 40)}. Give them to --cves."
    ]


def _not_an_id(entry: ListEntry) -> str:
    return f"Line {entry.line} of the list is not a CVE id: {entry.invalid_text}"


def _invalid(entry: ListEntry, release: str) -> Triaged:
    return Triaged(
        cve_id=entry.name,
        kernel_version=release,
        verdict=SkipReason.INVALID_ID,
        summary=_not_an_id(entry),
    )
