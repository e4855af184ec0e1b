"""Whether an analysed fix goes on to a build. The limits of automatic patching are fixed here."""

from dataclasses import dataclass

from livesmith_contracts import layout
from livesmith_contracts.analysis import ChangeUnit, HunkState, RiskTag, TargetStatus
from livesmith_contracts.codes import FailureCategory, ReasonCode, SkipReason, StepName
from livesmith_contracts.decisions import AffectedChange, Decision, Failure, Location, Skip
from livesmith_contracts.events import CaseHeld, CaseSkipped
from livesmith_contracts.evidence import Finding
from livesmith_patcher.analysis import Analysis

_OPTIONS = ("build", "skip", "manual_required", "ask the advisor")
_OR_REBOOT = "Otherwise boot a kernel that has the fix."


@dataclass(frozen=True)
class _Limit:
    tag: RiskTag
    code: ReasonCode
    why: str
    next_step: str


# What is certain from the text. Data and pointers are left to the builder's audit, which has the
# objects. The first that a fix runs into names its outcome.
_LIMITS = (
    _Limit(
        RiskTag.STRUCT_ABI,
        ReasonCode.STRUCT_ABI_CHANGE,
        "changes its layout, so new code would misread the objects that already exist",
        "Rewrite the fix to keep the layout, with shadow variables for new fields, and give it "
        "with --fixes.",
    ),
    _Limit(
        RiskTag.INIT_FUNCTION,
        ReasonCode.INIT_FUNCTION,
        "is initialisation code, which has already run and which a livepatch does not run again",
        "Judge whether the state that it left on your hosts is exposed, and whether a pre-patch "
        "callback could repair it.",
    ),
    _Limit(
        RiskTag.UNSUPPORTED_FILE,
        ReasonCode.UNSUPPORTED_FILE,
        "is {obstacle}, and a livepatch cannot carry that",
        "Move the change into the C functions that call this code, and give it with --fixes.",
    ),
    _Limit(
        RiskTag.EXPORTED_SIGNATURE,
        ReasonCode.SYMBOL_CRC_CHANGE,
        "is exported and changes its signature under the modules that call it",
        "Rewrite the fix to add a new function beside the exported one, and give it with --fixes.",
    ),
)
_SKIPS = {
    TargetStatus.NOT_COMPILED: (
        SkipReason.NOT_COMPILED,
        "Nothing in this kernel or its modules is built from {}.",
    ),
    TargetStatus.ALREADY_FIXED: (
        SkipReason.ALREADY_FIXED,
        "Every hunk of the fix is already in the target's source.",
    ),
    TargetStatus.NOT_AFFECTED: (SkipReason.NOT_AFFECTED, "The target's source lacks the bug."),
}
_APPLY_CODES = {
    TargetStatus.MISSING_CONTEXT: ReasonCode.FILE_MISSING,
    TargetStatus.PARTIALLY_FIXED: ReasonCode.PARTIALLY_FIXED,
    TargetStatus.NEED_BACKPORT: ReasonCode.CONTEXT_MISMATCH,
}
_HUNK_WORDS = {
    HunkState.APPLIES: "applies",
    HunkState.ALREADY_APPLIED: "is already applied",
    HunkState.MISMATCH: "does not match the target's source",
    HunkState.AMBIGUOUS: "matches in more than one place",
    HunkState.FILE_MISSING: "is for a file that the target does not have",
}


def judge(analysis: Analysis) -> CaseSkipped | CaseHeld | Finding | Decision:
    """A Finding means that the fix needs a rewrite, and a Decision that it is to be built."""
    status = analysis.context.target_status
    names = ", ".join(list(analysis.files)[:8])
    if status in _SKIPS:
        reason, usual = _SKIPS[status]
        return _skip(reason, " ".join(analysis.context.notes) or usual.format(names), analysis)
    units = [u for u in analysis.units if u.target_context.status is TargetStatus.APPLIES]
    for limit in _LIMITS:
        for unit in units:
            if limit.tag in unit.risk_tags:
                return _hold(limit, unit, analysis)
    if status is not TargetStatus.APPLIES:
        return _mismatch(analysis)
    if analysis.masking:
        return analysis.masking[0]
    if in_lib := [unit for unit in units if analysis.files[unit.file].is_lib]:
        unit = in_lib[0]
        summary = f"{unit.name} is in {unit.file}, which kpatch leaves out."
        return Finding(
            code=ReasonCode.UNSUPPORTED_FILE, summary=summary, file=unit.file, symbol=unit.name
        )
    if not units:
        summary = f"The fix changes only comments and spacing in what is compiled of {names}."
        return _skip(SkipReason.NO_FUNCTIONAL_CHANGE, summary, analysis)
    fits = "The original fix applies exactly, and its text shows nothing beyond a livepatch."
    return _decision(analysis, "build", fits, "kpatch-build, the audit, then the VM")


def for_the_advisor(held: CaseHeld, analysis: Analysis) -> CaseHeld | Finding:
    """A limit that restructuring may get past. The fix must apply before that is tried."""
    failure = held.failure
    if failure.reason_code is ReasonCode.UNSUPPORTED_FILE or any(
        RiskTag.UNSUPPORTED_FILE in unit.risk_tags and analysis.files[unit.file].compiled
        for unit in analysis.units
    ):
        return held
    if analysis.context.target_status is not TargetStatus.APPLIES:
        return _mismatch(analysis)
    place = failure.location
    return Finding(
        code=failure.reason_code, summary=failure.summary, file=place.file, symbol=place.symbol
    )


def apply_log(analysis: Analysis) -> str:
    return "".join(
        f"{match.file}: hunk {match.hunk} (line {match.stated_line}) {_HUNK_WORDS[match.state]}\n"
        for match in analysis.context.hunks
    )


def _mismatch(analysis: Analysis) -> Finding:
    status = analysis.context.target_status
    troubled = [m for m in analysis.context.hunks if m.state is not HunkState.APPLIES]
    wanted = HunkState.FILE_MISSING if status is TargetStatus.MISSING_CONTEXT else None
    troubled.sort(
        key=lambda m: (
            m.state is not wanted,
            not analysis.files[m.file].compiled,
            m.state is HunkState.ALREADY_APPLIED,
        )
    )
    if not troubled:
        return Finding(
            code=_APPLY_CODES[status], summary="The fix only adds files that nothing uses."
        )
    first = troubled[0]
    summary = f"Hunk {first.hunk} of {first.file} {_HUNK_WORDS[first.state]}."
    if status is TargetStatus.PARTIALLY_FIXED:
        why = " ".join(analysis.context.notes)
        summary = why or f"The target has a part of the fix, and not the rest. {summary}"
    return Finding(code=_APPLY_CODES[status], summary=summary, file=first.file)


def _decision(analysis: Analysis, chosen: str, reason: str, next_check: str) -> Decision:
    facts = [f"target_status is {analysis.context.target_status}", *analysis.context.notes]
    facts += [
        f"{path} is {'' if file.compiled else 'not '}compiled"
        for path, file in analysis.files.items()
    ]
    facts += [
        f"{unit.change_id} ({unit.name}): {', '.join((unit.semantic_role, *unit.risk_tags))}"
        for unit in analysis.units
    ]
    return Decision(
        facts=tuple(facts[:200]),
        options=_OPTIONS,
        chosen=chosen,
        reason=reason,
        next_check=next_check,
    )


def _skip(reason: SkipReason, summary: str, analysis: Analysis) -> CaseSkipped:
    next_step = "No module is needed for this kernel. Another configuration may need one."
    return CaseSkipped(
        skip=Skip(reason=reason, summary=summary, next_step=next_step),
        decision=_decision(analysis, "skip", summary, "none"),
    )


def _hold(limit: _Limit, unit: ChangeUnit, analysis: Analysis) -> CaseHeld:
    subject = unit.file if unit.kind == "file" else f"{unit.name} in {unit.file}"
    why = limit.why.format(obstacle=analysis.files[unit.file].obstacle)
    summary = (
        f"The change to {subject} {why}." if why.startswith("changes") else f"{subject} {why}."
    )
    failure = Failure(
        stage=StepName.APPLY,
        category=FailureCategory.KPATCH_LIMIT,
        reason_code=limit.code,
        summary=summary,
        next_step=f"{limit.next_step} {_OR_REBOOT}",
        location=Location(file=unit.file, function=unit.function, symbol=unit.name),
        affected_change=AffectedChange(
            change_id=unit.change_id, file=unit.file, function=unit.function
        ),
        evidence=(layout.CHANGE_UNITS, layout.ORIGINAL_PATCH),
    )
    decision = _decision(analysis, "manual_required", summary, "a person's review")
    return CaseHeld(failure=failure, decision=decision)
