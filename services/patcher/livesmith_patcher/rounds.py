"""Gathers from a case's events what its next round starts from, and runs it in another process."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from livesmith_contracts.advice import LookupAnswer, LookupAnswers, Rewrite, RewritePlan, Strategy
from livesmith_contracts.audit import Audit, AuditFinding
from livesmith_contracts.case import Case, in_force
from livesmith_contracts.events import BuildFailed
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_contracts.resolution import Resolution
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import parse, to_text
from livesmith_kernel.target import Target
from livesmith_patcher.lookups import bounded, look_up
from livesmith_patcher.propose.context import RewriteContext
from livesmith_patcher.round import carry_out, compiled_part
from livesmith_runtime import subprocess_pool
from livesmith_runtime.job import Job


class Rewrote(NamedTuple):
    patch: str
    record: Rewrite


async def next_round(job: Job, plan: RewritePlan, target: Target) -> Rewrote:
    """Raises Refused."""
    last, tried, known = job.case.attempts[-1], await _tried(job), await _prerequisites(job)
    if plan.strategy is Strategy.MODEL_PATCH:
        done = await subprocess_pool.call(
            _from_the_fix, target, await _fix(job), tried, plan, known
        )
        review = (*done.record.review, *_failures_of_the_same_change(job.case))
        return Rewrote(done.patch, done.record.model_copy(update={"review": review}))
    log = (await job.blobs.get(last.build.log)).decode(errors="replace") if last.build else ""
    audited = last.build.audit if last.build else None
    blocks = (await job.blobs.get_model(audited, Audit)).blocks if audited else ()
    return await subprocess_pool.call(_rewrite, target, tried, plan, log, blocks, known)


async def _prerequisites(job: Job) -> Prerequisites:
    assert job.case.resolution is not None
    blob = (await job.blobs.get_model(job.case.resolution, Resolution)).prerequisites
    return await job.blobs.get_model(blob, Prerequisites) if blob else Prerequisites()


async def answers(job: Job, plan: RewritePlan, target: Target) -> LookupAnswers:
    fix, tried, known = await _fix(job), await _tried(job), await _prerequisites(job)
    found = await subprocess_pool.call(_answers, target, fix, tried, plan, known)
    return LookupAnswers(answers=tuple(found))


async def _fix(job: Job) -> str:
    assert job.case.original_patch is not None
    return to_text(await job.blobs.get(job.case.original_patch))


async def _tried(job: Job) -> list[str]:
    blobs = [attempt.prepared.patch or job.case.original_patch for attempt in job.case.attempts]
    return [to_text(await job.blobs.get(blob)) for blob in blobs if blob]


def _rewrite(
    target: Target,
    tried: list[str],
    plan: RewritePlan,
    log: str,
    blocks: Sequence[AuditFinding],
    known: Prerequisites,
) -> Rewrote:
    context = RewriteContext(
        compiled_part(tried[-1], target), plan, log, parse(tried[0]), blocks, known
    )
    done = carry_out(context, tried)
    return Rewrote(done.patch, done.record)


def _from_the_fix(
    target: Target, fix: str, tried: list[str], plan: RewritePlan, known: Prerequisites
) -> Rewrote:
    tree = compiled_part(fix, target)
    done = carry_out(RewriteContext(tree, plan, original=parse(fix), prerequisites=known), tried)
    record = done.record.model_copy(update={"replaces_earlier": True, "hunks": plan.hunks})
    return Rewrote(done.patch, record)


def _answers(
    target: Target, fix: str, tried: list[str], plan: RewritePlan, known: Prerequisites
) -> list[LookupAnswer]:
    if plan.decision == "look_up":
        return look_up(plan.lookups, target, {patch.path for patch in parse(fix)})
    try:
        patch, record = _from_the_fix(target, fix, tried, plan, known)
    except Refused as refusal:
        return [bounded(f"The patch would be refused. {refusal}", "")]
    doubts = "".join(f"{doubt}\n" for doubt in record.review)
    return [
        bounded(f"The checker's answer is {'unproven' if doubts else 'proven'}.", doubts),
        bounded("This is the patch. It has not been compiled.", patch),
    ]


def _failures_of_the_same_change(case: Case) -> Iterator[str]:
    """Else a model could respell a change until the audit missed it, or the VM had a good day."""
    for attempt in case.attempts:
        if any(made.review for made in in_force(case.rewrites[: attempt.index - 1])):
            continue
        is_blocked = isinstance(attempt.build, BuildFailed) and attempt.build.audit
        if attempt.verify or is_blocked:
            how = "failed in the VM" if attempt.verify else "was stopped after it had compiled"
            yield (
                f"Attempt {attempt.index} made the fix's own change, and {how}. Judge whether this "
                f"patch removes the cause: {attempt.rounds[-1].planned.failure.summary}"
            )
