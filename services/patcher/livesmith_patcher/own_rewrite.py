"""Has the checker judge the patch that an operator gives on a retry, against the earlier fix."""

from livesmith_contracts import layout
from livesmith_contracts.codes import FailureCategory, ReasonCode, StepName
from livesmith_contracts.decisions import Decision, Failure
from livesmith_contracts.events import CaseHeld
from livesmith_kernel.target import Target
from livesmith_patcher.check.judge import judge
from livesmith_patcher.check.verdict import Verdict
from livesmith_patcher.round import compiled_part, sentences
from livesmith_runtime.text import one_line

_NOT_COMPARED = (
    "The patch that was given on the retry does not apply as it stands, so it was not compared "
    "with the fix that the case had before."
)


def compared(fix: str, patch: str, target: Target) -> Verdict:
    patched = compiled_part(patch, target)
    if patched.rejected:
        return Verdict(differences=(_NOT_COMPARED,))
    verdict = judge(compiled_part(fix, target), patched)
    return Verdict(faults=sentences(verdict.faults), differences=sentences(verdict.differences))


def refusal(verdict: Verdict) -> CaseHeld:
    summary = one_line(f"Your patch loses a part of the fix. {' '.join(verdict.faults)}", 2000)
    failure = Failure(
        stage=StepName.ANALYZE,
        category=FailureCategory.EVIDENCE_MISSING,
        reason_code=ReasonCode.INCOMPLETE_FIX,
        summary=summary,
        next_step="Mend the patch and retry; `livesmith compare FIX PATCH` checks it first. If it "
        "is meant to be a different fix, give it to a new run with `livesmith run --fixes DIR`.",
        evidence=(layout.ORIGINAL_PATCH,),
    )
    decision = Decision(
        facts=verdict.faults,
        options=("build", "manual_required"),
        chosen="manual_required",
        reason="A module without that part would be reported as the fix.",
        next_check="a person supplies the patch again",
    )
    return CaseHeld(failure=failure, decision=decision)
