"""A verification job from start to end. It takes a target and a module, and judges by no CVE."""

from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding, Verification
from livesmith_kernel.target import VMLINUX
from livesmith_runtime import files
from livesmith_runtime.settings import Settings
from livesmith_verifier import functional, initramfs, outfit
from livesmith_verifier.job import Previous, VerifyJob
from livesmith_verifier.machines import guest_for, vm_environment
from livesmith_verifier.observations import Observations
from livesmith_verifier.record import record
from livesmith_verifier.trial import Trial

__all__ = ["Previous", "VerifyJob", "VerifyResult", "verify", "vm_environment"]


@dataclass(frozen=True)
class VerifyResult:
    verification: Verification
    finding: Finding | None
    log: str = ""
    dmesg: str = ""


async def verify(job: VerifyJob, settings: Settings) -> VerifyResult:
    with files.scratch(settings.cache / "verifier" / "jobs") as folder:
        agent = await outfit.build_agent(settings.cache, folder)
        checks = []
        for fix, source in job.checks.items():
            try:
                if source:
                    checks.append(await functional.build(fix, *source, folder, settings.key_files))
            except functional.CheckBroken as error:
                summary = f"{functional.title(fix)} does not compile: {error}"
                broken = Finding(code=ReasonCode.FUNCTIONAL_CHECK_INCONCLUSIVE, summary=summary)
                return VerifyResult(record(job, Observations(), broken), broken, summary + "\n")
        needed = await _modules_needed(job, checks)
        # A check may provoke a race, for which both CPUs must run at the same instant.
        async with guest_for(job.target, folder, settings, parallel=bool(checks)) as guest:
            trial = Trial(guest, job, checks)
            finding = await trial.run(agent, needed)
        trial.seen.left_behind = tuple(guest.left_behind)
        log = "\n".join(guest.transcript) + "\n"
        return VerifyResult(record(job, trial.seen, finding), finding, log, trial.seen.dmesg)


async def _modules_needed(job: VerifyJob, checks: Sequence[functional.Check]) -> list[str]:
    names = [name for check in checks for name in check.modules]
    for module in (job.module, *([job.previous.module] if job.previous else [])):
        names += [name for name in module.objects if name != VMLINUX]
        names += module.dependencies
    return await initramfs.load_order(job.target, names) if names else []
