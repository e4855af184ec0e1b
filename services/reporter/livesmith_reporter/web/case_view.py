"""What the page of one case shows, gathered from its events and blobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from livesmith_cases.rings import Rings
from livesmith_cases.runs import Member, Run
from livesmith_contracts import events as ev
from livesmith_contracts.api import ArtifactKind as Kind
from livesmith_contracts.audit import Audit
from livesmith_contracts.base import Blob
from livesmith_contracts.case import Attempt, Case
from livesmith_contracts.caveats import caveats
from livesmith_contracts.report import AttemptRecord, CaseSummary, ManifestFix
from livesmith_contracts.resolution import Resolution
from livesmith_reporter import report
from livesmith_reporter.api.artifacts import name_of
from livesmith_reporter.bundle_manifest import manifest_fixes
from livesmith_reporter.bundle_records import Shipment, shipment
from livesmith_reporter.case_files import Files, generation_files, line_evidence, review_of
from livesmith_reporter.review.document import Section
from livesmith_reporter.summary import case_summary
from livesmith_reporter.timeline import CaseStory, Moment, story
from livesmith_reporter.web import excerpts
from livesmith_reporter.web.excerpts import Excerpt
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault


@dataclass(frozen=True)
class Span:
    """A moment, with its place on the timeline in percent."""

    moment: Moment
    start: float
    waited: float
    took: float


@dataclass(frozen=True)
class AttemptView:
    attempt: Attempt
    record: AttemptRecord
    diff: Excerpt | None
    failed_log: Kind | None
    failing: Excerpt | None
    audit: Audit | None


@dataclass
class CaseView:
    run_id: str
    row: CaseSummary
    case: Case | None = None
    story: CaseStory | None = None
    spans: Sequence[Span] = ()
    title: str | None = None
    caveats: Sequence[str] = ()
    original: Excerpt | None = None
    attempts: Sequence[AttemptView] = ()
    review: Section | None = None
    fixes: Sequence[ManifestFix] = ()
    shipment: Shipment | None = None
    files: Files = field(default_factory=dict)

    def file(self, kind: str, attempt: int = 0) -> str | None:
        return name_of(Kind(kind), attempt, self.files)


async def case_view(run: Run, member: Member, bus: Bus) -> CaseView:
    history, blobs = member.history, bus.blobs
    view = CaseView(run.id, case_summary(run, member))
    if history.case is None:
        return view
    view.story = story(history)
    view.spans = _spans(view.story.moments)
    if history.damage:
        return view
    try:
        await _fill(view, run, member, history.case, blobs)
        if bundle := history.case.inputs.bundle:
            view.fixes = await manifest_fixes(history.case, blobs)
            view.shipment = await shipment(
                bus, await Rings.load(bus), member.target, bundle, run.id
            )
    except Fault as fault:
        return CaseView(run.id, case_summary(run, member, str(fault)), None, view.story, view.spans)
    return view


async def _fill(view: CaseView, run: Run, member: Member, case: Case, blobs: Blobs) -> None:
    resolution = await blobs.get_model(case.resolution, Resolution) if case.resolution else None
    upstream = await blobs.get(case.original_patch) if case.original_patch else b""
    view.case, view.title = case, report.title_of(resolution)
    view.files = await generation_files(run, member, case, blobs)
    view.original = excerpts.diff(upstream) if upstream else None
    view.attempts = [await _attempt(attempt, case, view, blobs) for attempt in case.attempts]
    audit = view.attempts[-1].audit if view.attempts else None
    view.caveats = caveats(case, audit, resolution)
    view.review = await review_of(case, resolution, blobs)


async def _attempt(attempt: Attempt, case: Case, view: CaseView, blobs: Blobs) -> AttemptView:
    record, patch = report.attempt_record(attempt, case), attempt.prepared.patch
    kind, log = _failed_log(attempt)
    signals = record.failure.signals if record.failure else ()
    if isinstance(attempt.verify, ev.VerifyFailed):
        dmesg = view.file(Kind.DMESG, attempt.index)
        if any(signal.source == dmesg for signal in signals):
            kind, log = Kind.DMESG, attempt.verify.dmesg
    name = view.file(kind, attempt.index) if kind else None
    spans = [(signal.line_start, signal.line_end) for signal in signals if signal.source == name]
    audit = attempt.build.audit if attempt.build else None
    lines = await line_evidence(attempt, blobs)
    return AttemptView(
        attempt=attempt,
        record=record,
        diff=excerpts.diff(await blobs.get(patch), lines) if patch else None,
        failed_log=kind,
        failing=excerpts.failing_lines(await blobs.get(log), spans) if log else None,
        audit=await blobs.get_model(audit, Audit) if audit else None,
    )


def _failed_log(attempt: Attempt) -> tuple[Kind | None, Blob | None]:
    match attempt.verify or attempt.build or attempt.prepared:
        case ev.ApplyFailed(log=log):
            return Kind.APPLY_LOG, log
        case ev.BuildFailed(log=log):
            return Kind.BUILD_LOG, log
        case ev.VerifyFailed(log=log):
            return Kind.VERIFY_LOG, log
    return None, None


def _spans(moments: Sequence[Moment]) -> list[Span]:
    """End to end, so that the days before a review do not squeeze the steps out of sight."""
    merged: list[Moment] = []
    for moment in moments:
        if merged and merged[-1].type == "StepStarted" and moment.took_seconds is not None:
            moment = moment.model_copy(update={"waited_seconds": merged.pop().waited_seconds})
        merged.append(moment)
    lengths = [(moment.waited_seconds or 0, moment.took_seconds or 0) for moment in merged]
    scale = 100 / (sum(map(sum, lengths)) or 1)
    spans, start = [], 0.0
    for moment, (waited, took) in zip(merged, lengths, strict=True):
        spans.append(Span(moment, start * scale, waited * scale, took * scale))
        start += waited + took
    return spans
