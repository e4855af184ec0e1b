"""The patcher's two steps: analyse the original fix, then make each attempt of it, or stop.

All work on a patch's text is done in another process, which a deadline or a cancellation kills.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from nats.aio.client import Client

from livesmith_contracts import layout, subjects, unresolved
from livesmith_contracts.advice import RewritePlan
from livesmith_contracts.analysis import ChangeUnits
from livesmith_contracts.base import Blob
from livesmith_contracts.codes import FailureCategory, ReasonCode, Service, StepName
from livesmith_contracts.decisions import Decision, Failure
from livesmith_contracts.events import (
    ApplyFailed,
    AttemptPrepared,
    CaseHeld,
    CaseSkipped,
    Fact,
    LookupsAnswered,
    PatchAnalyzed,
    RewriteRefused,
)
from livesmith_contracts.evidence import Finding
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.questions import PredictionQuestion
from livesmith_contracts.resolution import Resolution
from livesmith_contracts.triage import TriageVerdict
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import PatchError, to_bytes, to_text
from livesmith_kernel.target import Targets
from livesmith_patcher import own_rewrite
from livesmith_patcher.analysis import Analysis, Hints, analyze
from livesmith_patcher.briefing import briefing
from livesmith_patcher.check.verdict import Verdict
from livesmith_patcher.files_in_record import without_patch
from livesmith_patcher.not_affected import held_for_review, verified
from livesmith_patcher.propose.context import NotApplicable
from livesmith_patcher.propose.state.callbacks import joined
from livesmith_patcher.rounds import Rewrote, answers, next_round
from livesmith_patcher.triage import fix_intent, predict_outcome
from livesmith_patcher.verdict import apply_log, for_the_advisor, judge
from livesmith_runtime import capacity, process, questions, subprocess_pool
from livesmith_runtime.job import Job, ToolUse
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line

_PREDICTION_SECONDS = 60


class PatcherService:
    service = Service.PATCHER

    def __init__(self, settings: Settings) -> None:
        self.slots = max(1, capacity.usable().cores // 4)
        self._targets = Targets(settings.cache)
        subprocess_pool.warm_up(__name__)

    def targets(self) -> Sequence[TargetPin]:
        return self._targets.pins()

    async def handle(self, job: Job) -> Fact:
        try:
            return await (self._analyze if job.step.name is StepName.ANALYZE else self._apply)(job)
        except PatchError as error:
            return _malformed(job, error)

    async def answer_questions(self, client: Client) -> None:
        """The resolver's, for `triage` through a server."""
        await process.together(
            *(
                questions.serve(
                    client,
                    subjects.ask_prediction(pin.fingerprint),
                    PredictionQuestion,
                    partial(self._predict, pin),
                    self.slots,
                )
                for pin in self.targets()
            )
        )

    async def _predict(self, pin: TargetPin, asked: PredictionQuestion) -> TriageVerdict:
        patch, target = to_text(asked.patch) if asked.patch else None, self._targets.pinned(pin)
        async with asyncio.timeout(_PREDICTION_SECONDS):
            return await subprocess_pool.call(
                predict_outcome, asked.resolution, patch, asked.blobs, target
            )

    async def _resolution(self, job: Job) -> Resolution:
        assert job.case.resolution is not None
        return await job.blobs.get_model(job.case.resolution, Resolution)

    async def _analysis(self, job: Job, summary: str = "") -> Analysis:
        assert job.case.original_patch is not None
        target = self._targets.pinned(job.case.submitted.target)
        patch = to_text(await job.blobs.get(job.case.original_patch))
        resolution = await self._resolution(job)
        blob = resolution.introducing_patch
        hints = Hints(resolution.by_version, to_text(await job.blobs.get(blob)) if blob else None)
        return await subprocess_pool.call(analyze, patch, target, summary, hints)

    async def _without_patch(self, job: Job, resolution: Resolution) -> Fact:
        target = self._targets.pinned(job.case.submitted.target)
        with job.recorder.tool("inspect_target_source", [layout.CVE_METADATA]) as use:
            ending = await subprocess_pool.call(
                without_patch, resolution, target, job.case.ref.run_id
            )
            use.summary = ending.decision.facts[0]
        return ending

    async def _analyze(self, job: Job) -> Fact:
        case, resolution = job.case, await self._resolution(job)
        if resolution.obstacle:
            return await self._without_patch(job, resolution)
        against_the_fix = await self._against_the_replaced_fix(job)
        if against_the_fix.faults:
            return own_rewrite.refusal(against_the_fix)
        intent = fix_intent(resolution)
        outputs = [layout.PATCH_IR, layout.CHANGE_UNITS, layout.CONTEXT_MATCH]
        with job.recorder.tool("inspect_target_source", [layout.ORIGINAL_PATCH], outputs) as use:
            analysis = await self._analysis(job, intent.summary)
            use.summary = f"{len(analysis.units)} change units; {analysis.ir.target_status}"
        units = ChangeUnits(
            cve_id=case.ref.name,
            kernel_version=case.submitted.target.release,
            fix_intent=intent,
            units=analysis.units,
        )
        return PatchAnalyzed(
            patch_ir=await job.blobs.put_model(analysis.ir),
            change_units=await job.blobs.put_model(units),
            context_match=await job.blobs.put_model(analysis.context),
            review=against_the_fix.differences,
        )

    async def _against_the_replaced_fix(self, job: Job) -> Verdict:
        blobs = job.case.replaced_fix, job.case.original_patch
        if not all(blobs):
            return Verdict()
        fix, patch = [to_text(await job.blobs.get(blob)) for blob in blobs if blob]
        target = self._targets.pinned(job.case.submitted.target)
        with job.recorder.tool("compare_with_fix", [layout.ORIGINAL_PATCH]) as use:
            verdict = await subprocess_pool.call(own_rewrite.compared, fix, patch, target)
            use.summary = f"The checker's answer is {verdict.answer}."
        return verdict

    async def _apply(self, job: Job) -> Fact:
        if job.case.attempts:
            return await self._rewrite(job)
        with job.recorder.tool("check_patch_apply", [layout.ORIGINAL_PATCH]) as use:
            analysis = await self._analysis(job)
            if bundle := job.case.inputs.bundle:
                target = self._targets.pinned(job.case.submitted.target)
                fixes = [to_text(await job.blobs.get(fix.patch)) for fix in bundle.fixes]
                try:
                    patch = await subprocess_pool.call(joined, analysis.attempt, target, fixes)
                except Refused as refusal:
                    use.summary = str(refusal)
                    return _clashing(job, refusal)
                analysis = replace(analysis, attempt=patch)
            return await self._attempt(job, analysis, use)

    async def _rewrite(self, job: Job) -> Fact:
        target, n = self._targets.pinned(job.case.submitted.target), job.step.attempt
        inputs = [layout.round_file(n, layout.REWRITE_PLAN)]
        plan = await job.blobs.get_model(job.case.attempts[-1].rounds[-1].planned.plan, RewritePlan)
        if plan.decision in ("look_up", "dry_run"):
            with job.recorder.tool("answer_lookups", inputs) as use:
                found = await answers(job, plan, target)
                use.summary = " ".join(answer.summary for answer in found.answers)
            return LookupsAnswered(answers=await job.blobs.put_model(found))
        outputs = [layout.CLAIM_PAGE if plan.claim else layout.attempt_patch(n)]
        name = "check_quotes" if plan.claim else "rewrite_patch"
        with job.recorder.tool(name, inputs, outputs) as use:
            try:
                if plan.claim:
                    claim = await subprocess_pool.call(verified, plan.claim, target)
                    use.summary = "The target has each quote."
                    return held_for_review(job.case, claim)
                done = await next_round(job, plan, target)
                analysis = await subprocess_pool.call(analyze, done.patch, target)
                return await self._attempt(job, analysis, use, done)
            except Refused as refusal:
                use.summary = reason = one_line(str(refusal), 2000)
                applicable = not isinstance(refusal, NotApplicable)
                return RewriteRefused(reason=reason, applicable=applicable)

    async def _attempt(
        self, job: Job, analysis: Analysis, use: ToolUse, done: Rewrote | None = None
    ) -> Fact:
        """A rewrite is judged like the fix itself, except that it can justify no skip."""
        verdict = judge(analysis)
        has_room = done or job.case.submitted.settings.max_attempts > 1
        if isinstance(verdict, CaseHeld) and has_room and job.case.inputs.bundle is None:
            verdict = for_the_advisor(verdict, analysis)
        if isinstance(verdict, CaseSkipped) and done:
            raise Refused(f"The result would have no effect. {verdict.skip.summary}")
        if isinstance(verdict, CaseHeld) and done and done.record.replaces_earlier:
            raise Refused(verdict.failure.summary)
        if isinstance(verdict, CaseSkipped) and (
            doubt := (await self._resolution(job)).doubt_against_skip
        ):
            verdict = unresolved.doubted(verdict.skip.summary, doubt)
        if isinstance(verdict, CaseSkipped | CaseHeld):
            use.summary = verdict.decision.reason
            return verdict
        told, record = await self._briefing(job, analysis), done.record if done else None
        if isinstance(verdict, Finding):
            use.summary, use.error_type = verdict.summary, FailureCategory.PATCH_APPLY
            return ApplyFailed(
                log=await job.blobs.put(apply_log(analysis).encode()),
                finding=verdict,
                briefing=told,
                patch=await job.blobs.put(to_bytes(done.patch)) if done else None,
                rewrite=record,
            )
        if record:
            reason = (
                f"The checker found no fault in the rewrite ({record.strategy}), and it applies."
            )
            verdict = verdict.model_copy(update={"reason": reason})
        use.summary = verdict.reason
        patch = await job.blobs.put(to_bytes(analysis.attempt))
        return AttemptPrepared(patch=patch, decision=verdict, briefing=told, rewrite=record)

    async def _briefing(self, job: Job, analysis: Analysis) -> Blob:
        assert job.case.analysis is not None
        first = await job.blobs.get_model(job.case.analysis.change_units, ChangeUnits)
        target = self._targets.pinned(job.case.submitted.target)
        is_first = not job.case.attempts and job.case.inputs.bundle is None
        blob = job.case.original_patch if is_first else None
        fix = to_text(await job.blobs.get(blob)) if blob else None
        told = await subprocess_pool.call(briefing, analysis.units, first.units, target, fix)
        return await job.blobs.put_model(told)


def _malformed(job: Job, error: PatchError) -> CaseHeld:
    summary = f"{layout.ORIGINAL_PATCH} cannot be used: {error}."
    failure = Failure(
        stage=job.step.name,
        category=FailureCategory.EVIDENCE_MISSING,
        reason_code=ReasonCode.PATCH_MALFORMED,
        summary=summary,
        next_step="Export the fix again with `git format-patch`, then run "
        f"`livesmith retry {job.case.ref.run_id} {job.case.ref.name} --fixes DIR`.",
        evidence=(layout.ORIGINAL_PATCH,),
    )
    decision = Decision(
        facts=(summary,),
        options=("build what can be read", "manual_required"),
        chosen="manual_required",
        reason="What can be read of a damaged patch may be only a part of the fix.",
        next_check="a person supplies the fix again",
    )
    return CaseHeld(failure=failure, decision=decision)


def _clashing(job: Job, refusal: Refused) -> CaseHeld:
    summary = f"These fixes cannot share a module: {refusal}"
    failure = Failure(
        stage=job.step.name,
        category=FailureCategory.VERIFY,
        reason_code=ReasonCode.LOAD_FAILED,
        summary=summary,
        next_step="Leave one out. Or run both CVEs again with one patch that has both fixes, which "
        "a bundle then takes once.",
        evidence=(layout.ORIGINAL_PATCH,),
    )
    decision = Decision(
        facts=(summary,),
        options=("build", "manual_required"),
        chosen="manual_required",
        reason="The module would not load, and only its author can say in which order they run.",
        next_check="a person asks for another bundle",
    )
    return CaseHeld(failure=failure, decision=decision)
