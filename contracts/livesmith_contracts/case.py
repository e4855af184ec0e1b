"""The state machine of a case: a pure fold over its events, and whose turn comes next.

`evolve` applies decisions that were recorded and never judges again. It refuses an event that
cannot follow the ones before it, and the log runs it before every append, so neither a second
outcome of a step nor a success without its evidence can be stored.
"""

from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from typing import Literal

from livesmith_contracts import events as ev
from livesmith_contracts import layout
from livesmith_contracts.advice import NotAffectedClaim, Precedent, Rewrite, Strategy
from livesmith_contracts.base import Blob, Model, RunId
from livesmith_contracts.codes import (
    FailureCategory,
    ReasonCode,
    Service,
    SkipReason,
    Stage,
    Status,
    StepName,
)
from livesmith_contracts.decisions import (
    Decision,
    Failure,
    Outcome,
    Revocation,
    Ruling,
    Skip,
    in_a_sentence,
)
from livesmith_contracts.evidence import Module, Verification
from livesmith_contracts.exercise import Exercise
from livesmith_contracts.inputs import MAX_ATTEMPTS, MAX_PLANS, CaseInputs

SERVICE_OF = {
    StepName.RESOLVE: Service.RESOLVER,
    StepName.ANALYZE: Service.PATCHER,
    StepName.APPLY: Service.PATCHER,
    StepName.BUILD: Service.BUILDER,
    StepName.VERIFY: Service.VERIFIER,
    StepName.ADVISE: Service.ADVISOR,
}
_STEP_AT = {
    Stage.TASK_CREATED: StepName.RESOLVE,
    Stage.PATCH_FETCHED: StepName.ANALYZE,
    Stage.TARGET_CHECKED: StepName.APPLY,
    Stage.PATCH_APPLIED: StepName.BUILD,
    Stage.BUILD_RUNNING: StepName.BUILD,
    Stage.BUILD_SUCCEEDED: StepName.VERIFY,
    Stage.LOAD_TESTING: StepName.VERIFY,
    Stage.APPLY_FAILED: StepName.ADVISE,
    Stage.BUILD_FAILED: StepName.ADVISE,
    Stage.VERIFY_FAILED: StepName.ADVISE,
    Stage.REWRITE_PLANNED: StepName.APPLY,
    Stage.REWRITE_REFUSED: StepName.ADVISE,
    Stage.LOOKUPS_ANSWERED: StepName.ADVISE,
}
LONG_STEPS = {StepName.BUILD: Stage.BUILD_RUNNING, StepName.VERIFY: Stage.LOAD_TESTING}
_QUEUED_STAGE = {
    Stage.BUILD_RUNNING: Stage.PATCH_APPLIED,
    Stage.LOAD_TESTING: Stage.BUILD_SUCCEEDED,
}
_FINAL_STAGE = {
    Status.SUCCESS: Stage.VERIFIED,
    Status.SKIPPED: Stage.SKIPPED,
    Status.MANUAL_REQUIRED: Stage.MANUAL_REQUIRED,
    Status.FAILED: Stage.FAILED,
}
_PINNED = (
    "The module is pinned: the kernel may keep a pointer into it, so it can be disabled and never "
    "removed."
)
DEFERRED = "queued among the long steps"
_LEAVE_IT_OUT = "Leave that fix out, or mend it first."
_OF_ANOTHER_PATCH = ("same_fix", "same_cve")


class Transition(Model):
    stage: Stage
    timestamp: datetime
    reason: str
    evidence: tuple[str, ...] = ()


class Review(Model):
    """Who judged a candidate or a claim, when, and why."""

    verdict: Literal["approved", "rejected"]
    reviewer: str
    actor: str
    time: datetime
    reason: str
    module_sha256: str
    # The run in which it was given, unless that was on this very candidate.
    run_id: RunId | None = None


@dataclass(frozen=True)
class Round:
    planned: ev.RewritePlanned
    refused: ev.RewriteRefused | None = None
    answered: ev.LookupsAnswered | None = None


@dataclass(frozen=True)
class Attempt:
    index: int
    prepared: ev.AttemptPrepared | ev.ApplyFailed
    build: ev.BuildSucceeded | ev.BuildFailed | None = None
    verify: ev.Verified | ev.VerifyFailed | None = None
    advice: ev.FailureClassified | None = None
    # The plans that were made after it failed. The last may have led to the next attempt.
    rounds: tuple[Round, ...] = ()


@dataclass(frozen=True)
class Case:
    """One generation of a case. `earlier` holds those that ended before it."""

    ref: ev.CaseRef
    submitted: ev.CaseSubmitted
    traceparent: str
    inputs: CaseInputs
    generation: int = 1
    transitions: tuple[Transition, ...] = ()
    resolution: Blob | None = None
    original_patch: Blob | None = None
    analysis: ev.PatchAnalyzed | None = None
    attempts: tuple[Attempt, ...] = ()
    decisions: tuple[Decision, ...] = ()
    abandoned: ev.StepAbandoned | None = None
    outcome: Outcome | None = None
    earlier: tuple["Case", ...] = ()
    # Set on the generation that a review opened, which keeps the candidate's attempts, and on one
    # that met a verdict from elsewhere.
    review: Review | None = None
    memory_position: int = 0
    revocation: Revocation | None = None
    # Of a bundle: the revocations of fixes that it holds.
    flags: tuple[Revocation, ...] = ()
    source_doubts: tuple[str, ...] = ()
    # What people decided on this very generation.
    rulings: tuple[Ruling, ...] = ()
    # The revocation or rejection that ended it, wherever that was given.
    barred_by: Ruling | None = None
    barred_as: ev.Ground = "own"
    # Rulings from elsewhere that do not decide it: a reinstatement of its patch, an approval of its
    # module by somebody who was not shown all of its doubts, or a revocation of another patch.
    noted: tuple[Ruling, ...] = ()
    # Approvals from elsewhere that cover its doubts so far. Its own trial may still raise another.
    pending: tuple[Ruling, ...] = ()
    # These two only choose the queue in which its open step waits.
    cvss_score: float | None = None
    deferred: ev.Step | None = None
    # A model's claim that the kernel is not affected, with which the case was held.
    claim: NotAffectedClaim | None = None

    @property
    def stage(self) -> Stage:
        return self.transitions[-1].stage

    @property
    def succeeded(self) -> bool:
        return self.outcome is not None and self.outcome.status is Status.SUCCESS

    @property
    def was_delivered(self) -> bool:
        """It is a success, or was one until it was withdrawn."""
        return any(transition.stage is Stage.VERIFIED for transition in self.transitions)

    @property
    def patch(self) -> Blob | None:
        """That of the last attempt."""
        return self.attempts[-1].prepared.patch if self.attempts else None

    @property
    def module(self) -> Module | None:
        """What the last attempt built, whatever has become of it."""
        build = self.attempts[-1].build if self.attempts else None
        return build.module if isinstance(build, ev.BuildSucceeded) else None

    @property
    def verification(self) -> Verification | None:
        verify = self.attempts[-1].verify if self.attempts else None
        return verify.verification if verify else None

    @property
    def exercise(self) -> Exercise | None:
        return self.verification.exercise if self.verification else None

    @property
    def rewrites(self) -> tuple[Rewrite, ...]:
        return tuple(filter(None, (attempt.prepared.rewrite for attempt in self.attempts)))

    @property
    def rewrites_in_force(self) -> tuple[Rewrite, ...]:
        """Those that the last attempt's patch is made of."""
        return in_force(self.rewrites)

    @property
    def is_rewritten(self) -> bool:
        return bool(self.rewrites)

    @property
    def replaced_fix(self) -> Blob | None:
        """The first sound fix, where an operator has since given another patch on a retry.

        One that was skipped, doubted or revoked is no standard.
        """
        fix = None
        for earlier in self.earlier:
            is_skipped = earlier.outcome and earlier.outcome.status is Status.SKIPPED
            if earlier.revocation:
                fix = None
            elif earlier.analysis and not (fix or is_skipped or earlier.source_doubts):
                fix = earlier.original_patch
        return fix if self.inputs.fixes and fix != self.original_patch else None

    @property
    def has_rewritten_statements(self) -> bool:
        """Such a rewrite may have lost the fix. add_include only makes it compile as it stands."""
        return any(rewrite.strategy is not Strategy.ADD_INCLUDE for rewrite in self.rewrites)

    @property
    def precedents(self) -> tuple[Precedent, ...]:
        """The earlier cases whose substitutions its rewrite took from memory."""
        rules = (rule for rewrite in self.rewrites_in_force for rule in rewrite.substitutions)
        return tuple(dict.fromkeys(rule.precedent for rule in rules if rule.precedent))

    @property
    def doubts(self) -> tuple[str, ...]:
        """What a person must judge. A rewrite keeps the doubts of those that it builds on."""
        build = self.attempts[-1].build if self.attempts else None
        audited = build.review if isinstance(build, ev.BuildSucceeded) else ()
        pinned = (_PINNED,) if self.module and self.module.pinned else ()
        made = (doubt for rewrite in self.rewrites_in_force for doubt in rewrite.review)
        own = self.analysis.review if self.analysis else ()
        return tuple(
            dict.fromkeys((*pinned, *self.vm_doubts, *self.source_doubts, *audited, *own, *made))
        )

    @property
    def vm_doubts(self) -> tuple[str, ...]:
        return self.verification.review if self.verification else ()

    @property
    def candidate(self) -> Module | None:
        """The verified module that waits for a person's verdict."""
        waits = self.attempts and self.doubts and not (self.review or self.barred_by)
        last = self.attempts[-1] if waits else None
        if last and isinstance(last.verify, ev.Verified):
            assert isinstance(last.build, ev.BuildSucceeded)
            return last.build.module
        return None

    @property
    def claim_sha256(self) -> str | None:
        """What a verdict on its claim must name."""
        return self.attempts[-1].rounds[-1].planned.plan.sha256 if self.claim else None

    @property
    def awaited_sha256(self) -> str | None:
        """That of the candidate, or of the claim, that waits for a person's verdict."""
        if self.candidate:
            return self.candidate.blob.sha256
        return None if self.review else self.claim_sha256


def in_force(rewrites: tuple[Rewrite, ...]) -> tuple[Rewrite, ...]:
    """From the last one that began again with the original fix."""
    starts = (at for at, rewrite in enumerate(rewrites) if rewrite.replaces_earlier)
    return rewrites[max(starts, default=0) :]


def next_step(case: Case) -> ev.Step | None:
    """The one step that is open, or None once this generation has ended."""
    if case.outcome is not None:
        return None
    name = _STEP_AT[case.stage]
    attempt = len(case.attempts) + (name is StepName.APPLY)
    rounds = case.attempts[-1].rounds if case.attempts else ()
    refusals = sum(bool(entry.refused or entry.answered) for entry in rounds)
    return _step(case.generation, name, attempt, refusals)


@lru_cache(maxsize=256)  # every event asks, and there are few answers
def _step(generation: int, name: StepName, attempt: int, refusals: int) -> ev.Step:
    return ev.Step(generation=generation, name=name, attempt=attempt, refusals=refusals)


def can_rewrite(case: Case) -> bool:
    """The fix's own failure in the VM is final, and a bundle holds its fixes as they are."""
    last = case.attempts[-1]
    most = min(case.submitted.settings.max_attempts, MAX_ATTEMPTS)
    has_room = last.index < most and len(last.rounds) < MAX_PLANS
    may_be_mended = last.verify is None or case.has_rewritten_statements
    return has_room and may_be_mended and case.inputs.bundle is None


def can_retry(case: Case) -> bool:
    """A bundle is asked for again instead, since its line may have moved on."""
    unsuccessful = case.outcome is not None and case.outcome.status is not Status.SUCCESS
    return unsuccessful and case.inputs.bundle is None


def can_flag(case: Case, revocation: Revocation) -> bool:
    """A bundle that holds the revoked patch, is or may become a module, and does not say so yet."""
    fixes = case.inputs.bundle.fixes if case.inputs.bundle else ()
    revoked = (revocation.cve_id, revocation.patch_sha256)
    holds = any((fix.cve_id, fix.patch.sha256) == revoked for fix in fixes)
    matters = case.outcome is None or case.succeeded or case.revocation is not None
    return holds and matters and revocation not in case.flags


def can_apply(case: Case, fact: ev.RulingApplied) -> bool:
    """Whether a ruling from elsewhere would tell this case anything new."""
    ruling, is_open, module = fact.ruling, case.outcome is None, case.module
    if fact.ground in _OF_ANOTHER_PATCH:
        return is_open and ruling not in case.noted
    if ruling.bars:
        is_flag = fact.ground == "bundled" and ruling.kind == "revoked"
        is_further = is_flag and case.barred_by and ruling.as_revocation() not in case.flags
        return bool(is_open or case.succeeded or case.candidate or is_further)
    if ruling in case.noted or fact.ground != "own":
        return False
    if ruling.kind == "reinstated":
        return is_open
    if not module or module.pinned or module.blob.sha256 != ruling.module_sha256:
        return False
    if is_open:
        return not any(set(ruling.doubts) <= set(known.doubts) for known in case.pending)
    return bool(case.candidate and covers(ruling, case))


def covers(approval: Ruling, case: Case) -> bool:
    return set(case.doubts) <= set(approval.doubts)


def evolve(case: Case | None, event: ev.Event) -> Case:
    fact = event.data
    if case is None:
        if not isinstance(fact, ev.CaseSubmitted) or event.case is None:
            raise ev.UnreadableEvent(f"a case cannot begin with {fact.type}")
        case = Case(event.case, fact, event.traceparent, fact.entry.inputs)
        case = replace(case, memory_position=fact.memory_position)
        if bundle := case.inputs.bundle:
            case = replace(case, resolution=bundle.resolution, original_patch=bundle.patch)
            case = _enter(case, event, Stage.TASK_CREATED, f"asked for by {event.actor}")
            return _enter(case, event, Stage.PATCH_FETCHED, "fixes merged", layout.ORIGINAL_PATCH)
        return _enter(case, event, Stage.TASK_CREATED, f"line {fact.entry.line} of the list")
    if isinstance(fact, ev.CaseRetried) and can_retry(case):
        case = Case(
            case.ref,
            case.submitted,
            case.traceparent,
            fact.inputs,
            generation=case.generation + 1,
            earlier=_so_far(case),
            memory_position=fact.memory_position,
        )
        return _enter(case, event, Stage.TASK_CREATED, f"retried by {event.actor}")
    if isinstance(fact, ev.CaseReviewed):
        return _reviewed(case, event, fact)
    if isinstance(fact, ev.CaseRevoked):
        return _revoked(case, event, fact)
    if isinstance(fact, ev.RulingApplied) and event.step is None and can_apply(case, fact):
        return _applied(case, event, fact)
    if isinstance(fact, ev.BundleFlagged) and can_flag(case, fact.revocation):
        case = replace(case, flags=(*case.flags, fact.revocation))
        if case.outcome:
            return case
        said = str(fact.revocation)
        return _withdrawn(case, event, fact.revocation, said, _LEAVE_IT_OUT)
    step = next_step(case)
    if step is not None and isinstance(fact, ev.CaseCancelled):
        skip = Skip(
            reason=SkipReason.CANCELLED,
            summary=f"Cancelled by {event.actor}.",
            next_step=f"No module was made. `livesmith retry {case.ref.run_id}` starts it again.",
        )
        case = replace(case, outcome=Outcome(status=Status.SKIPPED, skip=skip))
        return _enter(case, event, Stage.CANCELLED, skip.summary)
    following = _after_step(case, step, event) if step and event.step == step else None
    if following is None:
        raise ev.UnreadableEvent(f"{fact.type} cannot follow the stage {case.stage}")
    return following


def _so_far(case: Case) -> tuple[Case, ...]:
    return (*case.earlier, replace(case, earlier=()))


def _reviewed(case: Case, event: ev.Event, fact: ev.CaseReviewed) -> Case:
    if event.service != ev.BY_HAND or event.step is not None:
        raise ev.UnreadableEvent("only a person can review a candidate")
    if case.claim and case.awaited_sha256 == fact.module_sha256:
        return _claim_reviewed(case, event, fact)
    if case.candidate is None or case.candidate.blob.sha256 != fact.module_sha256:
        raise ev.UnreadableEvent("the module that was reviewed is not this case's candidate")
    if fact.verdict == "approved" and case.candidate.pinned:
        raise ev.UnreadableEvent("a pinned module cannot become a success")
    ruling = _ruling(case, event, fact)
    case = replace(_next_generation(case), rulings=(ruling,), review=_review(ruling))
    page = f"{layout.generation(case.generation - 1)}/{layout.REVIEW_PAGE}"
    if fact.verdict == "approved":
        return _approved(case, event, page)
    summary = f"The candidate was rejected by {ruling.reviewer}: {in_a_sentence(fact.reason)}"
    return _rejected(case, event, ruling, summary, _own_patch(case), page)


def _claim_reviewed(case: Case, event: ev.Event, fact: ev.CaseReviewed) -> Case:
    """It is no ruling, since no patch was judged, and so holds for this case alone."""
    who = fact.reviewer or event.actor
    review = Review(
        verdict=fact.verdict,
        reviewer=who,
        actor=event.actor,
        time=event.time,
        reason=fact.reason,
        module_sha256=fact.module_sha256,
    )
    case = replace(_next_generation(case), review=review)
    retry = f"`livesmith retry {case.ref.run_id} {case.ref.name}`"
    if fact.verdict == "approved":
        skip = Skip(
            reason=SkipReason.NOT_AFFECTED,
            summary=f"{who} confirmed a model's claim that the kernel lacks the bug: "
            f"{in_a_sentence(fact.reason)}",
            next_step=f"No module is needed for this kernel. If that is wrong, run {retry}.",
        )
        case = _enter(case, event, Stage.APPROVED, f"confirmed by {who}", layout.CLAIM_PAGE)
        return _end(case, event, Outcome(status=Status.SKIPPED, skip=skip))
    failure = Failure(
        stage=StepName.APPLY,
        category=FailureCategory.REVIEW,
        reason_code=ReasonCode.REVIEW_REJECTED,
        summary=f"{who} rejected a model's claim that the kernel lacks the bug: "
        f"{in_a_sentence(fact.reason)}",
        next_step=f"{retry} tells the model so, and asks it for a patch. With `--fixes DIR` it "
        "takes your own.",
        evidence=(layout.CLAIM_PAGE,),
    )
    case = _enter(case, event, Stage.REJECTED, f"rejected by {who}", layout.CLAIM_PAGE)
    return _end(case, event, Outcome(status=Status.MANUAL_REQUIRED, failure=failure))


def _next_generation(case: Case) -> Case:
    return replace(case, generation=case.generation + 1, earlier=_so_far(case))


def _ruling(case: Case, event: ev.Event, fact: ev.CaseReviewed | ev.CaseRevoked) -> Ruling:
    assert case.patch is not None
    kind = fact.verdict if isinstance(fact, ev.CaseReviewed) else "revoked"
    return Ruling(
        kind=kind,
        cve_id=case.ref.name,
        run_id=case.ref.run_id,
        module_sha256=fact.module_sha256,
        patch_sha256=case.patch.sha256,
        reviewer=fact.reviewer or event.actor,
        actor=event.actor,
        time=event.time,
        reason=fact.reason,
        doubts=case.doubts if kind == "approved" else (),
    )


def _review(ruling: Ruling, *, elsewhere: bool = False) -> Review:
    return Review(
        verdict="approved" if ruling.kind == "approved" else "rejected",
        reviewer=ruling.reviewer,
        actor=ruling.actor,
        time=ruling.time,
        reason=ruling.reason,
        module_sha256=ruling.module_sha256,
        run_id=ruling.run_id if elsewhere else None,
    )


def _own_patch(case: Case) -> str:
    return (
        f"Write your own as DIR/{case.ref.name}.patch, then run "
        f"`livesmith retry {case.ref.run_id} {case.ref.name} --fixes DIR`."
    )


def _approved(case: Case, event: ev.Event, evidence: str) -> Case:
    assert case.review is not None
    where = f" in run {case.review.run_id}" if case.review.run_id else ""
    case = _enter(
        case, event, Stage.APPROVED, f"approved by {case.review.reviewer}{where}", evidence
    )
    return _end(case, event, Outcome(status=Status.SUCCESS))


def _rejected(
    case: Case, event: ev.Event, ruling: Ruling, summary: str, next_step: str, evidence: str
) -> Case:
    failure = Failure(
        stage=StepName.VERIFY,
        category=FailureCategory.REVIEW,
        reason_code=ReasonCode.REVIEW_REJECTED,
        summary=summary,
        next_step=next_step,
        evidence=(evidence,),
    )
    case = replace(case, barred_by=ruling)
    case = _enter(case, event, Stage.REJECTED, f"rejected by {ruling.reviewer}", evidence)
    return _end(case, event, Outcome(status=Status.MANUAL_REQUIRED, failure=failure))


def _revoked(case: Case, event: ev.Event, fact: ev.CaseRevoked) -> Case:
    if event.service != ev.BY_HAND or event.step is not None:
        raise ev.UnreadableEvent("only a person can revoke a success")
    module, patch = case.module, case.patch
    if not (case.succeeded and module and patch and module.blob.sha256 == fact.module_sha256):
        raise ev.UnreadableEvent("the module that was revoked is not this case's success")
    ruling = _ruling(case, event, fact)
    revocation = ruling.as_revocation()
    next_step = f"Unload or replace {module.name} wherever it is loaded."
    if case.inputs.bundle is None:
        next_step += f" Then run `livesmith retry {case.ref.run_id} {case.ref.name} --fixes DIR`."
    case = replace(case, revocation=revocation, barred_by=ruling, rulings=(*case.rulings, ruling))
    return _withdrawn(case, event, revocation, str(revocation), next_step)


def _withdrawn(
    case: Case, event: ev.Event, revocation: Revocation, summary: str, next_step: str
) -> Case:
    failure = Failure(
        stage=StepName.VERIFY,
        category=FailureCategory.REVIEW,
        reason_code=ReasonCode.REVOKED,
        summary=summary,
        next_step=next_step,
        evidence=(layout.EVENTS,),
    )
    case = _enter(case, event, Stage.REVOKED, f"revoked by {revocation.reviewer}")
    return _end(case, event, Outcome(status=Status.MANUAL_REQUIRED, failure=failure))


def _applied(case: Case, event: ev.Event, fact: ev.RulingApplied) -> Case:
    if fact.ground not in _OF_ANOTHER_PATCH:
        return _barred(case, event, fact) if fact.ruling.bars else _favoured(case, event, fact)
    case = replace(case, noted=(*case.noted, fact.ruling))
    if fact.ground == "same_cve":
        return case
    doubt = (
        "Another patch that was made from this very fix was revoked, and the fault may lie in the "
        f"fix. {fact.ruling}"
    )
    # An approval that waits for this case's trial may not have covered the new doubt.
    return replace(case, source_doubts=(*case.source_doubts, doubt), review=None, pending=())


def _favoured(case: Case, event: ev.Event, fact: ev.RulingApplied) -> Case:
    """An approval takes effect only once this case, too, has verified the module."""
    if fact.ruling.kind == "reinstated" or not covers(fact.ruling, case):
        return replace(case, noted=(*case.noted, fact.ruling))
    review = _review(fact.ruling, elsewhere=True)
    if case.outcome is None:
        return replace(case, review=case.review or review, pending=(*case.pending, fact.ruling))
    return _approved(replace(_next_generation(case), review=review), event, layout.EVENTS)


def _after_the_trial(case: Case, event: ev.Event) -> Case:
    """The VM may have raised a doubt that whoever approved this module elsewhere never saw."""
    if not case.pending:
        return _end(case, event, _verified(case))
    pending, case = case.pending, replace(case, pending=(), review=None)
    if approval := next((ruling for ruling in pending if covers(ruling, case)), None):
        case = replace(case, review=_review(approval, elsewhere=True))
        return _approved(case, event, layout.EVENTS)
    case = replace(case, noted=(*case.noted, *pending))
    return _end(case, event, _verified(case))


def _barred(case: Case, event: ev.Event, fact: ev.RulingApplied) -> Case:
    """It amends this generation, so that none keeps the module."""
    ruling, revocation = fact.ruling, fact.ruling.as_revocation()
    if fact.ground == "bundled" and ruling.kind == "revoked" and revocation not in case.flags:
        case = replace(case, flags=(*case.flags, revocation))
    if case.barred_by:
        return case
    case = replace(case, barred_as=fact.ground)
    if fact.ground == "own":
        why = f"This very patch was {ruling.kind}."
        next_step = (
            f"{_LEAVE_IT_OUT if case.inputs.bundle else _own_patch(case)} If that decision was "
            f"wrong, run `livesmith reinstate {case.ref.run_id} {case.ref.name} --reason WHY`."
        )
    elif fact.ground == "precedent":
        why = f"Its rewrite rests on a case whose patch was {ruling.kind}."
        next_step = f"`livesmith retry {case.ref.run_id} {case.ref.name}` does without that case."
    else:
        how = "was" if fact.through == ruling.cve_id else "rests on a patch that was"
        why, next_step = f"Its fix for {fact.through} {how} {ruling.kind}.", _LEAVE_IT_OUT
    if case.succeeded and case.module:
        next_step = f"Unload or replace {case.module.name} wherever it is loaded. {next_step}"
    if ruling.kind == "rejected":
        case = replace(case, review=_review(ruling, elsewhere=True))
        return _rejected(case, event, ruling, f"{why} {ruling}", next_step, layout.EVENTS)
    case = replace(case, revocation=revocation, barred_by=ruling)
    return _withdrawn(case, event, revocation, f"{why} {ruling}", next_step)


def _after_step(case: Case, step: ev.Step, event: ev.Event) -> Case | None:
    fact, n = event.data, step.attempt
    match step.name, fact:
        case name, ev.StepStarted() if name in LONG_STEPS:
            return _enter(case, event, LONG_STEPS[name], f"taken by {event.actor}")
        case _, ev.StepDeferred():
            stage = _QUEUED_STAGE.get(case.stage, case.stage)
            return _enter(replace(case, deferred=step), event, stage, DEFERRED)
        case _, ev.StepAbandoned() as abandoned:
            outcome = Outcome(status=Status.FAILED, failure=abandoned.failure)
            return _end(replace(case, abandoned=abandoned), event, outcome)
        case StepName.APPLY, ev.CaseSkipped() if case.attempts:
            return None  # what a rewrite comes to says nothing of the fix itself
        case StepName.APPLY, ev.AttemptPrepared() | ev.ApplyFailed() as made if (
            made.rewrite is None
        ) == bool(case.attempts):
            return None  # every attempt but the first is a rewrite that the checker has passed
        case name, ev.CaseHeld(claim=NotAffectedClaim()) if (
            name is not StepName.APPLY or not case.attempts
        ):
            return None  # a claim answers a plan
        case StepName.RESOLVE | StepName.ANALYZE | StepName.APPLY, (
            ev.CaseSkipped() | ev.CaseHeld()
        ) as stop:
            return _stop(case, step, event, stop)
        case StepName.RESOLVE, ev.FixResolved(resolution=resolution, patch=patch) as resolved:
            case = replace(
                case,
                resolution=resolution,
                original_patch=patch if patch.size else None,
                source_doubts=resolved.review,
                cvss_score=resolved.cvss_score,
            )
            case = _enter(case, event, Stage.CVE_RESOLVED, "sources read", layout.CVE_METADATA)
            if not patch.size:
                reason = "no patch; the patcher judges by the files that the record names"
                return _enter(case, event, Stage.PATCH_FETCHED, reason, layout.CVE_METADATA)
            return _enter(case, event, Stage.PATCH_FETCHED, "fix found", layout.ORIGINAL_PATCH)
        case StepName.ANALYZE, ev.PatchAnalyzed() as analysis:
            case = replace(case, analysis=analysis)
            case = _enter(case, event, Stage.PATCH_ANALYZED, "fix parsed", layout.PATCH_IR)
            return _enter(case, event, Stage.TARGET_CHECKED, "hunks located", layout.CONTEXT_MATCH)
        case StepName.APPLY, ev.AttemptPrepared(decision=decision) as prepared:
            case = replace(case, attempts=(*case.attempts, Attempt(n, prepared)))
            case = replace(case, decisions=(*case.decisions, decision))
            return _enter(
                case, event, Stage.PATCH_APPLIED, decision.reason, layout.attempt_patch(n)
            )
        case StepName.APPLY, ev.ApplyFailed(finding=finding) as refused:
            case = replace(case, attempts=(*case.attempts, Attempt(n, refused)))
            return _enter(case, event, Stage.APPLY_FAILED, finding.summary, layout.apply_log(n))
        case StepName.BUILD, ev.BuildSucceeded() as built if built.audit:
            case = _with_attempt(case, replace(case.attempts[-1], build=built))
            return _enter(case, event, Stage.BUILD_SUCCEEDED, "module built", layout.build_log(n))
        case StepName.BUILD, ev.BuildFailed() as unbuilt:
            case = _with_attempt(case, replace(case.attempts[-1], build=unbuilt))
            return _enter(case, event, Stage.BUILD_FAILED, "no module", layout.build_log(n))
        case StepName.VERIFY, ev.Verified() as verified if _proves(verified.verification, case):
            case = _with_attempt(case, replace(case.attempts[-1], verify=verified))
            return _after_the_trial(case, event)
        case StepName.VERIFY, ev.VerifyFailed(finding=finding) as unproven:
            case = _with_attempt(case, replace(case.attempts[-1], verify=unproven))
            return _enter(case, event, Stage.VERIFY_FAILED, finding.summary, layout.VERIFICATION)
        case StepName.ADVISE, ev.RewritePlanned(decision=decision) as planned if can_rewrite(case):
            last = case.attempts[-1]
            case = _with_attempt(case, replace(last, rounds=(*last.rounds, Round(planned))))
            case = replace(case, decisions=(*case.decisions, decision))
            if not last.rounds:
                case = _enter(case, event, Stage.FAILURE_CLASSIFIED, planned.failure.summary)
            plan = layout.round_file(n + 1, layout.REWRITE_PLAN)
            return _enter(case, event, Stage.REWRITE_PLANNED, decision.reason, plan)
        case StepName.APPLY, ev.RewriteRefused() as declined if case.attempts:
            *earlier, planning = case.attempts[-1].rounds
            rounds = (*earlier, replace(planning, refused=declined))
            case = _with_attempt(case, replace(case.attempts[-1], rounds=rounds))
            return _enter(case, event, Stage.REWRITE_REFUSED, declined.reason)
        case StepName.APPLY, ev.LookupsAnswered() as answered if case.attempts:
            *earlier, planning = case.attempts[-1].rounds
            rounds = (*earlier, replace(planning, answered=answered))
            case = _with_attempt(case, replace(case.attempts[-1], rounds=rounds))
            return _enter(case, event, Stage.LOOKUPS_ANSWERED, "the model's questions answered")
        case StepName.ADVISE, ev.FailureClassified() as advice if advice.outcome.failure or (
            advice.outcome.skip and not case.has_rewritten_statements
        ):
            case = _with_attempt(case, replace(case.attempts[-1], advice=advice))
            case = replace(case, decisions=(*case.decisions, advice.decision))
            case = _enter(case, event, Stage.FAILURE_CLASSIFIED, advice.decision.reason)
            return _end(case, event, advice.outcome)
    return None


def _verified(case: Case) -> Outcome:
    if not case.doubts:
        return Outcome(status=Status.SUCCESS)
    more = f" There are {len(case.doubts)} such points." if len(case.doubts) > 1 else ""
    if approvals := [ruling for ruling in case.noted if ruling.kind == "approved"]:
        more += f" Not all of that was put to whoever approved this module before. {approvals[-1]}"
    if case.exercise:
        waits = f"built and audited, and waits for review. {case.exercise.headline}"
        is_barred = f"cannot be approved. {case.exercise.headline}"
    else:  # as the reports of release 0.1.0 have it
        waits = "built, audited and verified, and waits for review."
        is_barred = "was seen to load and take effect, and cannot be approved."
    failure = Failure(
        stage=StepName.VERIFY,
        category=FailureCategory.REVIEW,
        reason_code=ReasonCode.REVIEW_REQUIRED,
        severity="medium",
        summary=f"{'A rewritten' if case.is_rewritten else 'The'} fix is {waits} "
        f"{case.doubts[0]}{more}",
        next_step=f"Read {layout.REVIEW_PAGE}, then run `livesmith approve` or `livesmith reject`.",
        evidence=(
            layout.REVIEW_PAGE,
            *[layout.REWRITE_REASON] * case.is_rewritten,
            layout.VERIFICATION,
        ),
    )
    if case.module and case.module.pinned:
        pinned = {
            "reason_code": ReasonCode.MODULE_PINNED,
            "severity": "high",
            "summary": f"{_PINNED} It {is_barred}",
            "next_step": f"Read {layout.REVIEW_PAGE}. Boot a kernel that has the fix, or load the "
            "candidate at your own risk.",
        }
        failure = failure.model_copy(update=pinned)
    return Outcome(status=Status.MANUAL_REQUIRED, failure=failure)


def _proves(verification: Verification, case: Case) -> bool:
    """Whether this is a complete verification of the very module that was built."""
    build = case.attempts[-1].build
    return (
        isinstance(build, ev.BuildSucceeded)
        and verification.result == "passed"
        and verification.level >= (2 if build.module.pinned else 3)
        and verification.module_sha256 == build.module.blob.sha256
        and bool(build.module.objects)
        and all(verification.objects_patched.get(name) for name in build.module.objects)
        and _proves_the_upgrade(verification, case)
    )


def _proves_the_upgrade(verification: Verification, case: Case) -> bool:
    previous = case.inputs.bundle.previous if case.inputs.bundle else None
    upgrade = verification.upgrade
    return previous is None or bool(
        upgrade and upgrade.passed and upgrade.previous_sha256 == previous.module.blob.sha256
    )


def _stop(case: Case, step: ev.Step, event: ev.Event, stop: ev.CaseSkipped | ev.CaseHeld) -> Case:
    case = replace(
        case,
        resolution=stop.resolution or case.resolution,
        decisions=(*case.decisions, stop.decision),
    )
    if isinstance(stop, ev.CaseSkipped):
        return _end(case, event, Outcome(status=Status.SKIPPED, skip=stop.skip))
    if step.name is StepName.RESOLVE:
        case = _enter(case, event, Stage.FETCH_FAILED, stop.decision.reason, layout.CANDIDATES)
    case = replace(case, claim=stop.claim)
    return _end(case, event, Outcome(status=Status.MANUAL_REQUIRED, failure=stop.failure))


def _with_attempt(case: Case, attempt: Attempt) -> Case:
    return replace(case, attempts=(*case.attempts[:-1], attempt))


def _end(case: Case, event: ev.Event, outcome: Outcome) -> Case:
    case, stage = replace(case, outcome=outcome), _FINAL_STAGE[outcome.status]
    if outcome.failure:
        return _enter(case, event, stage, outcome.failure.summary, layout.FAILURE)
    if outcome.skip:
        return _enter(case, event, stage, outcome.skip.summary)
    reason = case.exercise.headline if case.exercise else "loaded, in effect and unloaded"
    return _enter(case, event, stage, reason, layout.VERIFICATION)


def _enter(case: Case, event: ev.Event, stage: Stage, reason: str, *evidence: str) -> Case:
    transition = Transition(stage=stage, timestamp=event.time, reason=reason, evidence=evidence)
    # Every event comes through here, and `replace` takes several times as long.
    entered = object.__new__(Case)
    vars(entered).update(vars(case), transitions=(*case.transitions, transition))
    return entered
