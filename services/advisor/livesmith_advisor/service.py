"""The advisor's step: a failed attempt in; a plan for the next, or the case's ending, out."""

import re
from collections.abc import Sequence
from functools import partial

from livesmith_advisor import planner
from livesmith_advisor.classify import FailedAttempt, classify, rule_of
from livesmith_advisor.endings import after_rewrites
from livesmith_advisor.knowledge.retriever import retrieve
from livesmith_advisor.memory.plan_from_memory import reminded
from livesmith_advisor.memory.reader import Reader
from livesmith_advisor.model.consult import Consultant
from livesmith_advisor.model.settings import ModelSettings
from livesmith_advisor.planner import Situation
from livesmith_advisor.rules import Library, library
from livesmith_contracts import layout
from livesmith_contracts.advice import Briefing, RewritePlan
from livesmith_contracts.analysis import ChangeUnits
from livesmith_contracts.case import can_rewrite
from livesmith_contracts.codes import NextAction, Service, StepName
from livesmith_contracts.decisions import Decision
from livesmith_contracts.events import (
    ApplyFailed,
    BuildFailed,
    Fact,
    RewritePlanned,
    VerifyFailed,
)
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.resolution import Resolution
from livesmith_runtime import process
from livesmith_runtime.job import Job
from livesmith_runtime.settings import Settings, load_settings

_ADDED_INCLUDE = re.compile(rb"^\+\s*#\s*include\s*(\S+)", re.M)
_BY_THE_MODEL = {
    "rewrite": "No rule is left, so a model's patch goes to the checker.",
    "look_up": "No rule is left, and the model asks to read the target.",
    "dry_run": "No rule is left, and the model asks what the checker says of a draft.",
    "not_affected": "The model claims that the kernel is not affected, so its quotes are checked.",
}


class AdvisorService:
    service = Service.ADVISOR
    slots = 2

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        rules: Library | None = None,
        consultant: Consultant | None = None,
        memory: Reader | None = None,
    ) -> None:
        """An audit brings other rules, and recorded stand-ins for the model and for memory."""
        settings = settings or load_settings()
        self._rules = rules or library()
        self._consultant = consultant or Consultant(
            ModelSettings.load(), settings.scrub, partial(retrieve, settings)
        )
        self._memory = memory or Reader(settings.home)

    def targets(self) -> Sequence[TargetPin]:
        return ()

    async def handle(self, job: Job) -> Fact:
        case, briefing = job.case, await _briefing(job)
        failed = await _failed_attempt(job, briefing)
        with job.recorder.tool("classify_failure", failed.evidence, [layout.FAILURE]) as use:
            classified = await process.in_thread(classify, failed, self._rules)
            use.summary = "; ".join(classified.decision.facts[::-1])
        failure = classified.outcome.failure
        if failure is None or failure.next_action is NextAction.FIX_ENV:
            return classified
        rounds = case.attempts[-1].rounds
        plans = [await job.blobs.get_model(entry.planned.plan, RewritePlan) for entry in rounds]
        situation = Situation(
            failure,
            rule_of(failed, self._rules).strategies,
            briefing.units,
            job.step.attempt,
            case.submitted.settings.max_attempts,
            [plan.strategy for plan, entry in zip(plans, rounds, strict=True) if entry.refused],
        )
        situation = await reminded(situation, job, self._memory)
        if can_rewrite(case) and (plan := planner.by_rule(situation)):
            return await _planned(job, situation, plan, self._rules)
        if case.inputs.bundle:
            return classified
        ending = classified
        if failed.stage is not StepName.VERIFY:
            ending, reason = after_rewrites(classified, situation, rounds)
            plan_blob = await job.blobs.put_model(planner.no_rewrite(situation, reason))
            ending = ending.model_copy(update={"plan": plan_blob})
        advice = await self._consultant.consult(job, situation, briefing, failed.log)
        fact = await _planned(job, situation, advice.plan, self._rules) if advice.plan else ending
        return fact.model_copy(update={"consultation": advice.consultation})


async def _briefing(job: Job) -> Briefing:
    if blob := job.case.attempts[-1].prepared.briefing:
        return await job.blobs.get_model(blob, Briefing)
    assert job.case.analysis is not None
    units = await job.blobs.get_model(job.case.analysis.change_units, ChangeUnits)
    return Briefing(units=units.units)


async def _failed_attempt(job: Job, briefing: Briefing) -> FailedAttempt:
    attempt, n = job.case.attempts[-1], job.step.attempt
    failed = attempt.verify or attempt.build or attempt.prepared
    assert isinstance(failed, ApplyFailed | BuildFailed | VerifyFailed)
    stage, *evidence = {
        "ApplyFailed": (StepName.APPLY, layout.apply_log(n), layout.CONTEXT_MATCH),
        "BuildFailed": (StepName.BUILD, layout.build_log(n), layout.attempt_patch(n)),
        "VerifyFailed": (StepName.VERIFY, layout.verify_log(n), layout.dmesg_log(n)),
    }[failed.type]
    if isinstance(failed, BuildFailed) and failed.audit:
        evidence.append(layout.attempt_audit(n))
    if isinstance(failed, VerifyFailed) and failed.verification.exercise:
        evidence.append(layout.LINE_EVIDENCE_PAGE)
    log = (await job.blobs.get(failed.log)).decode(errors="replace")
    finding = failed.finding
    if finding and finding.objects_identical and (summary := await _against_a_skip(job)):
        finding = finding.model_copy(update={"objects_identical": False, "summary": summary})
    return FailedAttempt(stage, log, tuple(evidence), finding, briefing.units)


async def _against_a_skip(job: Job) -> str | None:
    """That this patch has no effect is evidence only if it is the fix itself."""
    if job.case.is_rewritten and not await _is_as_written(job):
        return "The rewritten fix has no effect on the compiled code."
    if not (job.case.source_doubts and job.case.resolution):
        return None
    doubt = (await job.blobs.get_model(job.case.resolution, Resolution)).doubt_against_skip
    return (
        doubt and f"The patch has no effect on the compiled code, but may not be the fix. {doubt}"
    )


async def _is_as_written(job: Job) -> bool:
    """add_include may drop a header of the fix's, and with it a macro that an #ifdef asks for."""
    first, last = (job.case.attempts[at].prepared.patch for at in (0, -1))
    if job.case.has_rewritten_statements or first is None or last is None:
        return False
    own, kept = [set(_ADDED_INCLUDE.findall(await job.blobs.get(blob))) for blob in (first, last)]
    return own <= kept


async def _planned(
    job: Job, situation: Situation, plan: RewritePlan, rules: Library
) -> RewritePlanned:
    by_model = plan.source == "llm"
    chosen = str(plan.strategy if plan.decision == "rewrite" else plan.decision)
    decision = Decision(
        facts=(
            situation.failure.summary,
            f"attempt {situation.attempt} of {situation.max_attempts} failed",
            *(f"{strategy} was refused" for strategy in situation.refused),
            *situation.recalled,
        ),
        options=(*situation.strategies, *[chosen] * by_model, "manual_required"),
        chosen=chosen,
        reason=_BY_THE_MODEL[plan.decision] if by_model else plan.reason,
        next_check=", ".join(plan.validation_required) or "the patcher's answer",
        rules_digest=rules.digest,
    )
    blob = await job.blobs.put_model(plan)
    return RewritePlanned(failure=situation.failure, plan=blob, decision=decision)
