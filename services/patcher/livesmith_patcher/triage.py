"""What a run would come to for one CVE, short of building: the verdict of `triage`."""

from collections.abc import Mapping

from livesmith_contracts import unresolved
from livesmith_contracts.analysis import FixIntent, RiskTag, TargetStatus
from livesmith_contracts.codes import ReasonCode, SkipReason
from livesmith_contracts.decisions import Decision
from livesmith_contracts.events import CaseHeld, CaseSkipped
from livesmith_contracts.evidence import Finding
from livesmith_contracts.resolution import CommitRole, Resolution, SourceStatus, Standing
from livesmith_contracts.triage import ClearByVersion, Need, TriageVerdict
from livesmith_kernel.patch import PatchError, to_text
from livesmith_kernel.target import Target
from livesmith_patcher.analysis import Analysis, Hints, analyze
from livesmith_patcher.files_in_record import without_patch
from livesmith_patcher.verdict import judge
from livesmith_runtime.text import first_few

_NO_EVIDENCE = (ReasonCode.PATCH_FETCH_FAILED, ReasonCode.LOW_CONFIDENCE)
_REWRITES = {
    RiskTag.NO_FENTRY: (ReasonCode.NO_FENTRY, "is in a function that ftrace cannot hook"),
    RiskTag.API_MISMATCH: (ReasonCode.MISSING_API_OR_INCLUDE, "calls what this kernel lacks"),
}
_FOR_THE_AUDIT = {
    RiskTag.STATIC_DATA: "changes or adds lasting data",
    RiskTag.GLOBAL_DATA: "changes or adds lasting data",
    RiskTag.ADDRESS_TAKEN: "is new and has its address taken",
    RiskTag.INLINED_INTO_INIT: "is inlined into code that has already run",
}
_BY_VERSION = {
    Standing.FIXED: "By its version this kernel has the fix, but its source does not confirm it.",
    Standing.NOT_AFFECTED: "By its version this kernel lacks the bug, but its source does not "
    "confirm it.",
}
_WITHOUT_PATCH: dict[Standing, tuple[Need | ClearByVersion, str]] = {
    Standing.AFFECTED: (
        Need.AFFECTED_BY_VERSION,
        " By its version this kernel has the bug. No patch was set against its source.",
    ),
    Standing.FIXED: (
        ClearByVersion.FIXED_BY_VERSION,
        " Its source was not checked, and a vendor may have dropped the fix.",
    ),
    Standing.NOT_AFFECTED: (
        ClearByVersion.NOT_AFFECTED_BY_VERSION,
        " The source was not checked, and a vendor may have backported the bug.",
    ),
}


def fix_intent(resolution: Resolution) -> FixIntent:
    if titles := [commit.title for commit in resolution.selected if commit.title]:
        return FixIntent(summary="; ".join(titles), source="commit_message", confidence=0.9)
    if resolution.metadata.title:
        return FixIntent(summary=resolution.metadata.title, source="cve_record", confidence=0.7)
    return FixIntent(summary="", source="none")


def predict_outcome(
    resolution: Resolution, patch: str | None, blobs: Mapping[str, bytes], target: Target
) -> TriageVerdict:
    found = with_doubts(_outlook(resolution, patch, blobs, target), resolution)
    if found.verdict is Need.UNKNOWN and not patch and _version_tells(resolution):
        return _by_version(found, resolution)
    if isinstance(found.verdict, Need) and resolution.by_version in _BY_VERSION:
        caveats = (*found.caveats, _BY_VERSION[resolution.by_version])
        # A fix that does not fit such a kernel more likely has no business there than needs work.
        misfit = found.target_status not in (None, TargetStatus.APPLIES)
        verdict = Need.UNKNOWN if misfit else found.verdict
        return found.model_copy(update={"verdict": verdict, "caveats": caveats})
    return found


def _version_tells(resolution: Resolution) -> bool:
    """Only the patch is missing: the records are sound, and place the whole fix."""
    obstacle = resolution.obstacle
    unplaced = any(c.role is CommitRole.FIX and not c.release for c in resolution.selected)
    return (
        obstacle is not None
        and obstacle.code is ReasonCode.PATCH_FETCH_FAILED
        and not (obstacle.in_own_file or resolution.doubt_against_skip)
        and resolution.by_version is not Standing.UNKNOWN
        and not (unplaced and resolution.by_version is Standing.FIXED)
        and all(source.status is not SourceStatus.UNUSABLE for source in resolution.sources)
    )


def _by_version(found: TriageVerdict, resolution: Resolution) -> TriageVerdict:
    verdict, unshown = _WITHOUT_PATCH[resolution.by_version]
    silent = [s for s in resolution.sources if s.status is SourceStatus.UNAVAILABLE]
    failed = f" {silent[0].name}: {silent[0].detail}." if silent else ""
    return TriageVerdict(
        verdict=verdict,
        reason_code=found.reason_code if isinstance(verdict, Need) else None,
        summary=f"{resolution.summary}{unshown}{failed}",
        evidence=found.evidence,
        caveats=found.caveats,
    )


def with_doubts(found: TriageVerdict, resolution: Resolution) -> TriageVerdict:
    """What the resolver could not settle about the fix bears on any verdict."""
    doubts = [doubt.summary for doubt in resolution.doubts]
    if isinstance(found.verdict, SkipReason) and (doubt := resolution.doubt_against_skip):
        held = _of_ending(unresolved.doubted(found.summary, doubt))
        found = held.model_copy(update={"target_status": found.target_status})
    elif found.verdict is Need.PATCHABLE and doubts:
        review = {
            "verdict": Need.MANUAL_REQUIRED,
            "reason_code": ReasonCode.REVIEW_REQUIRED,
            "summary": f"The fix applies, and its module would wait for review. {doubts.pop(0)}",
        }
        found = found.model_copy(update=review)
    caveats = (*doubts, *resolution.caveats, *found.caveats)
    return found if caveats == found.caveats else found.model_copy(update={"caveats": caveats})


def _outlook(
    resolution: Resolution, patch: str | None, blobs: Mapping[str, bytes], target: Target
) -> TriageVerdict:
    if not patch:
        return _of_ending(without_patch(resolution, target, "RUN"))
    blob = resolution.introducing_patch
    hints = Hints(resolution.by_version, to_text(blobs[blob.sha256]) if blob else None)
    try:
        analysis = analyze(patch, target, hints=hints, list_affected=False)
    except PatchError as error:
        summary = f"The patch cannot be used: {error}."
        return TriageVerdict(
            verdict=Need.MANUAL_REQUIRED, reason_code=ReasonCode.PATCH_MALFORMED, summary=summary
        )
    return of_analysis(analysis)


def of_analysis(analysis: Analysis) -> TriageVerdict:
    verdict = judge(analysis)
    if isinstance(verdict, Finding):
        found = _of_misfit(verdict, analysis)
    elif isinstance(verdict, Decision):
        found = _of_buildable(verdict, analysis)
    else:
        found = _of_ending(verdict)
    facts = [f"target_status is {analysis.context.target_status}", *analysis.context.notes]
    facts += [
        f"{file.path} is {'' if file.compiled else 'not '}compiled" for file in analysis.ir.files
    ]
    facts += [
        f"{unit.name} in {unit.file}: {', '.join((unit.semantic_role, *unit.risk_tags))}"
        for unit in analysis.units
    ]
    status = analysis.context.target_status
    return found.model_copy(update={"evidence": tuple(facts[:50]), "target_status": status})


def _of_ending(ending: CaseSkipped | CaseHeld) -> TriageVerdict:
    facts = ending.decision.facts
    if isinstance(ending, CaseSkipped):
        return TriageVerdict(
            verdict=ending.skip.reason, summary=ending.skip.summary, evidence=facts
        )
    code = ending.failure.reason_code
    verdict = Need.UNKNOWN if code in _NO_EVIDENCE else Need.MANUAL_REQUIRED
    return TriageVerdict(
        verdict=verdict, reason_code=code, summary=ending.failure.summary, evidence=facts
    )


def _of_misfit(finding: Finding, analysis: Analysis) -> TriageVerdict:
    """A hunk can be moved only where the target has the code that it is about."""
    misfits = [u for u in analysis.units if u.target_context.status is TargetStatus.NEED_BACKPORT]
    movable = finding.code is ReasonCode.CONTEXT_MISMATCH and any(u.kind != "hunk" for u in misfits)
    mendable = movable or finding.code in (ReasonCode.UNSUPPORTED_FILE, ReasonCode.UNKNOWN_OPTION)
    verdict = Need.NEEDS_REWRITE if mendable else Need.MANUAL_REQUIRED
    return TriageVerdict(verdict=verdict, reason_code=finding.code, summary=finding.summary)


def _of_buildable(decision: Decision, analysis: Analysis) -> TriageVerdict:
    units = [u for u in analysis.units if u.target_context.status is TargetStatus.APPLIES]
    for tag, (code, why) in _REWRITES.items():
        if unit := next((unit for unit in units if tag in unit.risk_tags), None):
            missing = unit.target_context.missing_symbols if tag is RiskTag.API_MISMATCH else ()
            named = f": {first_few(missing, 5)}" if missing else ""
            summary = f"The change to {unit.name} in {unit.file} {why}{named}."
            return TriageVerdict(verdict=Need.NEEDS_REWRITE, reason_code=code, summary=summary)
    caveats = tuple(
        f"{unit.name} {why}, which the builder's audit may refuse."
        for unit in units
        for tag, why in _FOR_THE_AUDIT.items()
        if tag in unit.risk_tags
    )
    return TriageVerdict(verdict=Need.PATCHABLE, summary=decision.reason, caveats=caveats[:10])
