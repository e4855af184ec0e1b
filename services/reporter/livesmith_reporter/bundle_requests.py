"""The operations of `livesmith bundle`: asking for one, and finding who may have broken it."""

from typing import Self

from pydantic import Field, model_validator

from livesmith_cases.bundles import bundling
from livesmith_cases.bundles.selection import changing
from livesmith_cases.operations import Context, operation
from livesmith_contracts import subjects
from livesmith_contracts.api import Asked, CveId, Role
from livesmith_contracts.base import CaseName, Model, Release, RunId, Sha256
from livesmith_contracts.codes import Priority
from livesmith_kernel.patch import to_text

_MAX_RUNS = 100


class BundleRequest(Asked):
    cves: tuple[CveId, ...] = Field(
        (), fail_fast=True, description="The newest success of each, within `task_ids` if given."
    )
    task_ids: tuple[RunId, ...] = Field(
        (), max_length=_MAX_RUNS, fail_fast=True, description="Alone, all their successes."
    )
    kernel_version: Release | None = None
    line: str = Field("main", max_length=200)
    add: bool = Field(False, description="Also keep every fix of the line's previous bundle.")
    drop: tuple[CveId, ...] = Field((), fail_fast=True)
    signer: Sha256 | None = Field(None, description="Of the certificate that must sign it.")
    allow_unsigned: bool = False
    priority: Priority = Priority.NORMAL

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not (self.cves or self.task_ids):
            raise ValueError("name some CVEs or runs")
        return self


class BundleStarted(Model):
    task_id: RunId
    name: CaseName


class SuspectsRequest(Asked):
    task_id: RunId


class Suspects(Model):
    file: str | None = Field(None, description="Where the bundle failed, if that is known.")
    cves: tuple[str, ...] = ()


@operation("/bundles", Role.RELEASE, uploads=True)
async def request_bundle(context: Context, asked: BundleRequest) -> BundleStarted:
    """Start a task that makes one cumulative module of successes, and verifies it as an upgrade."""
    order = bundling.BundleOrder(
        wanted=(*asked.cves, *asked.task_ids),
        release=asked.kernel_version,
        line=asked.line,
        add=asked.add,
        drop=asked.drop,
        signer=asked.signer,
        priority=asked.priority,
        allow_unsigned=asked.allow_unsigned,
    )
    planned = await bundling.plan(context, order)
    async with context.admitting(planned.target, asked.priority):
        run = await bundling.request(context, planned, asked.priority)
    if not context.embedded:
        await run.sweep(subjects.SHARED_POOL, context.author)
    return BundleStarted(task_id=run.id, name=planned.bundle.name)


@operation("/bundles/suspects", Role.READ, reads=True)
async def get_bundle_suspects(context: Context, asked: SuspectsRequest) -> Suspects:
    """For the task of a bundle that failed, the fixes that change the file in which it failed."""
    case = (await context.find_run(asked.task_id)).members[0].history.case
    failure = case.outcome.failure if case and case.outcome else None
    if not (case and case.inputs.bundle and failure and failure.location.file):
        return Suspects()
    fixes = case.inputs.bundle.fixes
    patches = {fix.patch: to_text(await context.bus.blobs.get(fix.patch)) for fix in fixes}
    cves = [fix.cve_id for fix in changing(failure, fixes, patches)]
    return Suspects(file=failure.location.file, cves=tuple(cves))
