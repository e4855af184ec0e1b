"""A verification job from start to end. It takes a target and a module, and judges by no CVE."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding, Verification
from livesmith_contracts.exercise import LineEvidence
from livesmith_kernel.target import VMLINUX
from livesmith_runtime import files
from livesmith_runtime.settings import Settings
from livesmith_verifier import (
    coverage_summary,
    executed,
    functional,
    initramfs,
    provision,
    qemu,
    workload_regressions,
)
from livesmith_verifier.job import Previous, VerifyJob
from livesmith_verifier.machines import guest_for, is_own, vm_environment
from livesmith_verifier.module_lifecycle import ModuleLifecycle
from livesmith_verifier.observations import Observations
from livesmith_verifier.verification_record import record
from livesmith_verifier.workloads import control_run, plan
from livesmith_verifier.workloads.plan import Plan

__all__ = ["Previous", "VerifyJob", "VerifyResult", "verify", "vm_environment"]


@dataclass(frozen=True)
class VerifyResult:
    verification: Verification
    finding: Finding | None
    log: str = ""
    dmesg: str = ""
    line_evidence: LineEvidence | None = None


async def verify(job: VerifyJob, settings: Settings) -> VerifyResult:
    with files.scratch(settings.cache / "verifier" / "jobs") as folder:
        agent = await provision.build_agent(settings.cache, folder)
        checks = []
        for fix, source in job.checks.items():
            try:
                if source:
                    checks.append(await functional.build(fix, *source, folder, settings.key_files))
            except functional.CheckBroken as error:
                summary = f"{functional.title(fix)} does not compile: {error}"
                broken = Finding(code=ReasonCode.FUNCTIONAL_CHECK_INCONCLUSIVE, summary=summary)
                return VerifyResult(record(job, Observations(), broken), broken, summary + "\n")
        vms = _Vms(job, settings, folder, agent, checks, await _modules_needed(job, checks))
        verdict = await workload_regressions.settle(vms, await plan.for_job(job, settings), job)
    run = verdict.run
    exercise = coverage_summary.exercise(
        run.seen, run.evidence, verdict.workloads, run.plan.why_none
    )
    verification = record(job, run.seen, verdict.finding, exercise, verdict.review)
    log = "\n".join(vms.transcript) + "\n"
    return VerifyResult(verification, verdict.finding, log, run.seen.dmesg, run.evidence)


class _Vms:
    """Each run has a VM of its own."""

    def __init__(
        self,
        job: VerifyJob,
        settings: Settings,
        folder: Path,
        agent: bytes,
        checks: Sequence[functional.Check],
        needed: list[str],
    ) -> None:
        self._job = job
        self._settings = settings
        self._folders = (folder / f"vm-{number}" for number in count(1))
        self._agent = agent
        self._checks = checks
        self._needed = needed
        self.transcript: list[str] = []

    def _new_folder(self) -> Path:
        folder = next(self._folders)
        folder.mkdir()
        return folder

    async def patched(self, plan: Plan) -> workload_regressions.Run:
        job, settings, folder = self._job, self._settings, self._new_folder()
        options = plan.equipment.qemu_options(folder) if plan.equipment else []
        log = folder / "blocks.log" if await self._can_log_blocks() else None
        options += executed.qemu_options(log) if log else []
        # A check may provoke a race, for which both CPUs must run at the same instant.
        vm = guest_for(job.target, folder, settings, options, parallel=bool(self._checks))
        async with vm as guest:
            lifecycle = ModuleLifecycle(guest, job, self._checks, plan, log, settings)
            finding = await lifecycle.run(self._agent, self._needed)
        lifecycle.seen.left_behind = tuple(guest.left_behind)
        self.transcript += guest.transcript
        return workload_regressions.Run(
            plan, lifecycle.seen, finding, lifecycle.transition_workloads, lifecycle.line_evidence()
        )

    async def unpatched(self, plan: Plan) -> Plan:
        return await control_run.control_run(plan, self._needed, self._new_folder(), self._settings)

    async def _can_log_blocks(self) -> bool:
        target, settings = self._job.target, self._settings
        if settings.line_evidence == "kprobes" or not is_own(target, settings):
            return False
        return await qemu.accelerator(target.boot_image, settings) == "tcg"


async def _modules_needed(job: VerifyJob, checks: Sequence[functional.Check]) -> list[str]:
    names = [name for check in checks for name in check.modules]
    for module in (job.module, *([job.previous.module] if job.previous else [])):
        names += [name for name in module.objects if name != VMLINUX]
        names += module.dependencies
    return await initramfs.load_order(job.target, names) if names else []
