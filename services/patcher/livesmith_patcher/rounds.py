"""Gathers from a case's events what its next rewrite starts from."""

from collections.abc import Sequence
from typing import NamedTuple

from livesmith_contracts.advice import Rewrite, RewritePlan
from livesmith_contracts.audit import Audit, AuditFinding
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_contracts.resolution import Resolution
from livesmith_kernel.patch import parse, to_text
from livesmith_kernel.target import Target
from livesmith_patcher.propose.context import RewriteContext
from livesmith_patcher.round import carry_out, compiled_part
from livesmith_runtime import subprocess_pool
from livesmith_runtime.job import Job


class Rewrote(NamedTuple):
    patch: str
    record: Rewrite


async def next_round(job: Job, target: Target) -> Rewrote:
    """Raises Refused."""
    case, last = job.case, job.case.attempts[-1]
    plan = await job.blobs.get_model(last.rounds[-1].planned.plan, RewritePlan)
    blobs = [attempt.prepared.patch or case.original_patch for attempt in case.attempts]
    tried = [to_text(await job.blobs.get(blob)) for blob in blobs if blob]
    log = (await job.blobs.get(last.build.log)).decode(errors="replace") if last.build else ""
    audited = last.build.audit if last.build else None
    blocks = (await job.blobs.get_model(audited, Audit)).blocks if audited else ()
    known = await _prerequisites(job)
    return await subprocess_pool.call(_rewrite, target, tried, plan, log, blocks, known)


async def _prerequisites(job: Job) -> Prerequisites:
    assert job.case.resolution is not None
    blob = (await job.blobs.get_model(job.case.resolution, Resolution)).prerequisites
    return await job.blobs.get_model(blob, Prerequisites) if blob else Prerequisites()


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
