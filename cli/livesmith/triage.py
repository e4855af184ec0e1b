"""Puts the resolver's answer for each CVE to each target's source."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from livesmith_cases.input_files import InputFiles
from livesmith_contracts.codes import ReasonCode, SkipReason
from livesmith_contracts.inputs import ListEntry
from livesmith_contracts.triage import Need, Triaged, TriageFilter, Verdict
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.target import Target
from livesmith_patcher.triage import predict_outcome
from livesmith_resolver import batch_queries
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import parse_list, report_in
from livesmith_resolver.inputs.known_exploited import Catalog
from livesmith_resolver.resolve import Resolver
from livesmith_resolver.settings import load_resolver_settings
from livesmith_resolver.versions import Kernel
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import first_few, one_line

_MAX_CANDIDATES = 20
_FRESH = timedelta(minutes=10)


@dataclass(frozen=True)
class TriageJob:
    targets: Sequence[Target]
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


async def assess(job: TriageJob, settings: Settings, progress: Progress) -> Assessment:
    if job.list_file is not None:
        return await _of_list(job, job.list_file, settings, progress)
    if job.sources.records:
        return await _of_all(job, settings, progress)
    from livesmith_resolver.record_mirror import open_mirror  # pygit2 is slow to load

    async with contextlib.AsyncExitStack() as stack:
        with progress.task("update the CVE records"):
            mirror = await stack.enter_async_context(
                open_mirror(
                    settings.cache, load_resolver_settings(), offline=job.offline, max_age=_FRESH
                )
            )
        job = replace(job, sources=replace(job.sources, records=mirror.folder))
        found = await _of_all(job, settings, progress)
    stale = mirror.warning(datetime.now(UTC))
    return replace(found, notes=[stale, *found.notes]) if stale else found


async def _of_list(
    job: TriageJob, list_file: bytes, settings: Settings, progress: Progress
) -> Assessment:
    entries, notes, ratings = list(parse_list(list_file).entries), [], {}
    if report := report_in(list_file):
        ratings = {f.id: f.severity for f in report.findings if f.severity}
        exploited = job.exploited.cves | {f.id for f in report.findings if f.known_exploited}
        job = replace(job, exploited=replace(job.exploited, cves=exploited))
        others = {f.id for f in report.findings} - {
            f.id for f in report.findings if f.may_be_kernel
        }
        kept = [entry for entry in entries if entry.name not in others]
        if passed_over := len(entries) - len(kept):
            notes.append(f"Passed over, as findings in other packages: {passed_over} CVEs.")
        if report.unscanned:
            notes.append(f"The report says that {first_few(report.unscanned, 5)} was not scanned.")
        entries = kept
    invalid = [entry for entry in entries if entry.invalid_text is not None]
    async with batch_queries.open_resolver(settings, job.sources.stable_git) as resolver:
        rows = await _Assessor(job, resolver, ratings).each(entries, "triage", progress)
    return Assessment(rows, [*map(_not_an_id, invalid), *notes])


async def _of_all(job: TriageJob, settings: Settings, progress: Progress) -> Assessment:
    """The records alone settle most CVEs, so a patch is sought only for the rest."""
    entries = [ListEntry(name=name, line=n) for n, name in enumerate(job.sources.published(), 1)]
    resolver_settings = load_resolver_settings()
    local = Resolver(resolver_settings.model_copy(update={"stable_git": None}), settings.cache)
    rows = await _Assessor(replace(job, offline=True), local).each(entries, "triage", progress)
    if job.fetch_patches or job.sources.stable_git or resolver_settings.stable_git:
        rest = [
            entry
            for entry, found in zip(entries, rows, strict=True)
            if any(isinstance(r.verdict, Need) and job.wanted.is_severe(r) for r in found)
        ]
        closer = replace(job, offline=job.offline or not job.fetch_patches)
        async with batch_queries.open_resolver(settings, job.sources.stable_git) as resolver:
            again = await _Assessor(closer, resolver).each(rest, "read the patches", progress)
        for entry, found in zip(rest, again, strict=True):
            rows[entry.line - 1] = found
    notes = []
    if lacking := sorted(job.exploited.of_the_kernel - {e.name for e in entries}, reverse=True):
        notes.append(
            f"The records lack {len(lacking)} known exploited CVEs of the kernel, so these were "
            f"not assessed: {first_few(lacking, 40)}. Give them to --cves."
        )
    return Assessment(rows, notes)


def _not_an_id(entry: ListEntry) -> str:
    return f"Line {entry.line} of the list is not a CVE id: {entry.invalid_text}"


class _Assessor:
    def __init__(
        self, job: TriageJob, resolver: Resolver, ratings: Mapping[str, str] | None = None
    ) -> None:
        self._job, self._resolver, self._ratings = job, resolver, ratings or {}
        self._kernels = {target: Kernel.of_pin(target.pin) for target in job.targets}

    async def each(
        self, entries: Sequence[ListEntry], label: str, progress: Progress
    ) -> list[list[Triaged]]:
        with progress.task(label, len(entries)) as bar:
            return await batch_queries.each(entries, self._assess, bar)

    async def _assess(self, entry: ListEntry) -> list[Triaged]:
        if entry.invalid_text is not None:
            return self._on_all(entry, SkipReason.INVALID_ID, None, _not_an_id(entry))
        try:
            found = self._job.sources.read(entry.name, briefly=True)
            return [await self._on(target, entry.name, found) for target in self._job.targets]
        except Fault as fault:
            return self._on_all(entry, Need.UNKNOWN, fault.code, f"{fault} {fault.hint}")
        except Exception as error:  # one CVE's trouble must not cost the others their answers
            summary = one_line(f"It could not be assessed: {type(error).__name__}: {error}")
            return self._on_all(entry, Need.UNKNOWN, ReasonCode.INTERNAL_ERROR, summary)

    def _on_all(
        self, entry: ListEntry, verdict: Verdict, code: ReasonCode | None, summary: str
    ) -> list[Triaged]:
        return [
            Triaged(
                cve_id=entry.name,
                kernel_version=target.release,
                verdict=verdict,
                reason_code=code,
                severity=self._ratings.get(entry.name),
                known_exploited=entry.name in self._job.exploited.cves,
                summary=summary,
            )
            for target in self._job.targets
        ]

    async def _on(self, target: Target, cve_id: str, found: InputFiles) -> Triaged:
        job = self._job
        question = batch_queries.question(
            cve_id, self._kernels[target], found, job.offline, candidates=job.candidates
        )
        answer = await self._resolver.resolve(question)
        resolution, metadata = answer.resolution, answer.resolution.metadata
        seen = predict_outcome(resolution, answer.patch, answer.blobs, target)
        return Triaged(
            **vars(seen),
            cve_id=cve_id,
            kernel_version=target.release,
            severity=metadata.severity or self._ratings.get(cve_id),
            cvss_score=metadata.cvss_score,
            known_exploited=cve_id in job.exploited.cves,
            title=metadata.title or next((c.title for c in resolution.selected if c.title), None),
            by_version=resolution.by_version,
            fixed_in=next((c.release for c in resolution.selected if c.release), None),
            commits=tuple(resolution.commit_ids),
            candidates=resolution.candidates[:_MAX_CANDIDATES] if job.candidates else (),
        )
