"""How a case ends when the resolver has no patch for it, or none that a skip can rest on."""

from livesmith_contracts import layout
from livesmith_contracts.base import Blob
from livesmith_contracts.codes import FailureCategory, ReasonCode, SkipReason, StepName
from livesmith_contracts.decisions import Decision, Failure, Skip
from livesmith_contracts.events import CaseHeld, CaseSkipped
from livesmith_contracts.resolution import Resolution, ResolveVerdict, SourceStatus

_OPTIONS = ("analyze the fix", "skip", "manual_required")
_SKIPS = {
    ResolveVerdict.REJECTED: SkipReason.REJECTED,
    ResolveVerdict.NOT_KERNEL: SkipReason.NOT_KERNEL,
}


def skipped(reason: SkipReason, summary: str, next_step: str) -> CaseSkipped:
    return CaseSkipped(
        skip=Skip(reason=reason, summary=summary, next_step=next_step),
        decision=Decision(
            facts=(summary,), options=_OPTIONS, chosen="skip", reason=reason, next_check="none"
        ),
    )


def doubted(skip: str, doubt: str) -> CaseHeld:
    """In place of a skip with this summary."""
    summary = f"The patch needs no module here, but it may not be the whole fix. {doubt}"
    failure = Failure(
        stage=StepName.APPLY,
        category=FailureCategory.EVIDENCE_MISSING,
        reason_code=ReasonCode.LOW_CONFIDENCE,
        severity="medium",
        summary=summary,
        next_step="Export the fix's commits with `git format-patch`, then give them to "
        "`livesmith retry` with --fixes.",
        evidence=(layout.ORIGINAL_PATCH,),
    )
    decision = Decision(
        facts=(skip, doubt),
        options=("skip", "manual_required"),
        chosen="manual_required",
        reason="A wrong skip would leave the kernel exposed.",
        next_check="a person supplies the fix",
    )
    return CaseHeld(failure=failure, decision=decision)


def ending(
    resolution: Resolution, run_id: str = "RUN", blob: Blob | None = None
) -> CaseSkipped | CaseHeld:
    obstacle, cve_id = resolution.obstacle, resolution.metadata.cve_id
    if obstacle is None:
        next_step = "Nothing needs patching. To build a fix all the same, give it with --fixes."
        skip = skipped(_SKIPS[resolution.verdict], resolution.summary, next_step)
        return skip.model_copy(update={"resolution": blob})
    named = [c for c in resolution.selected if c.commit_id and c.source != "operator"]
    commits = " and ".join(commit.commit_id or "" for commit in named[:5])
    lead = f"The records name {commits}. " if named else ""
    if any(source.status is SourceStatus.UNAVAILABLE for source in resolution.sources):
        lead += "A source was unavailable, so a later retry may be enough. "
    failure = Failure(
        stage=StepName.RESOLVE,
        category=FailureCategory.EVIDENCE_MISSING,
        reason_code=obstacle.code,
        severity="medium",
        summary=obstacle.summary,
        next_step=f"{lead}Save the fix as DIR/{cve_id}.patch, then run "
        f"`livesmith retry {run_id} {cve_id} --fixes DIR`.",
        evidence=(layout.CANDIDATES,),
    )
    decision = Decision(
        facts=(obstacle.summary, *(f"{s.name}: {s.detail}" for s in resolution.sources[:50])),
        options=_OPTIONS,
        chosen="manual_required",
        reason="There is no patch that can be trusted to be the whole fix.",
        next_check="a person supplies the fix",
    )
    return CaseHeld(failure=failure, decision=decision, resolution=blob)
