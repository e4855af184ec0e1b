"""What the page of one case shows, gathered from its events and blobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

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
from livesmith_reporter.repositories.ring_status import WithdrawnFix
from livesmith_reporter.review.document import Section
from livesmith_reporter.summary import case_summary, state_of
from livesmith_reporter.timeline import CaseStory, story
from livesmith_reporter.web import excerpts, terms
from livesmith_reporter.web.excerpts import Excerpt
from livesmith_reporter.web.situation import WITHDRAWN, Situation
from livesmith_reporter.web.timeline_rows import Span, spans
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault


@dataclass(frozen=True)
class AttemptView:
    attempt: Attempt
    record: AttemptRecord
    diff: Excerpt | None
    failed_log: Kind | None
    failing: Excerpt | None
    audit: Audit | None

    @property
    def result(self) -> tuple[str, str]:
        """The state whose colour it has, and its words."""
        match last := self.attempt.verify or self.attempt.build or self.attempt.prepared:
            case ev.ApplyFailed(finding=finding):
                return "failed", terms.not_built(finding)
            case ev.BuildFailed() | ev.VerifyFailed():
                state = "failed"
            case _:
                state = "success" if self.attempt.verify else "skipped"
        return state, terms.EVENTS.get(last.type, terms.words(last.type))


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
    withdrawals: Sequence[WithdrawnFix] = ()
    files: Files = field(default_factory=dict)

    @property
    def state(self) -> str:
        state = state_of(self.row)
        return WITHDRAWN if self.withdrawals and state == "success" else state

    def file(self, kind: str, attempt: int = 0) -> str | None:
        return name_of(Kind(kind), attempt, self.files)


async def case_view(run: Run, member: Member, bus: Bus, situation: Situation) -> CaseView:
    history, blobs = member.history, bus.blobs
    view = CaseView(run.id, case_summary(run, member))
    if history.case is None:
        return view
    view.story = story(history)
    view.spans = spans(history, view.story)
    if history.damage:
        return view
    try:
        await _fill(view, run, member, history.case, blobs)
        view.withdrawals = situation.withdrawals(member)
        if bundle := history.case.inputs.bundle:
            view.fixes = await manifest_fixes(history.case, blobs)
            view.shipment = await shipment(bus, situation.rings, member.target, bundle, run.id)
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
    cited = [(signal.line_start, signal.line_end) for signal in signals if signal.source == name]
    audit = attempt.build.audit if attempt.build else None
    lines = await line_evidence(attempt, blobs)
    return AttemptView(
        attempt=attempt,
        record=record,
        diff=excerpts.diff(await blobs.get(patch), lines) if patch else None,
        failed_log=kind,
        failing=excerpts.failing_lines(await blobs.get(log), cited) if log else None,
        audit=await blobs.get_model(audit, Audit) if audit else None,
    )


def _failed_log(attempt: Attempt) -> tuple[Kind | None, Blob | None]:
    match attempt.verify or attempt.build or attempt.prepared:
        case ev.ApplyFailed(log=log, finding=finding) if terms.hunks_failed(finding):
            return Kind.APPLY_LOG, log
        case ev.BuildFailed(log=log):
            return Kind.BUILD_LOG, log
        case ev.VerifyFailed(log=log):
            return Kind.VERIFY_LOG, log
    return None, None
