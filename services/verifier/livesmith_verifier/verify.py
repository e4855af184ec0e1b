"""A verification job from start to end. It takes a target and a module, and knows of no CVE."""

from dataclasses import dataclass

from livesmith_contracts import layout
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import (
    CheckResult,
    CheckVerdict,
    Environment,
    Finding,
    Module,
    Verification,
)
from livesmith_kernel.target import VMLINUX, Target
from livesmith_kernel.tools import BUSYBOX_VERSION
from livesmith_runtime import environment, files
from livesmith_runtime.settings import Settings
from livesmith_verifier import functional, initramfs, qemu, vm
from livesmith_verifier.trial import Observations, Trial


@dataclass(frozen=True)
class VerifyJob:
    target: Target
    module: Module
    binary: bytes
    attempt: int = 1
    check: tuple[str, bytes] | None = None  # its language and its source


@dataclass(frozen=True)
class VerifyResult:
    verification: Verification
    finding: Finding | None
    log: str = ""
    dmesg: str = ""


async def verify(job: VerifyJob, settings: Settings) -> VerifyResult:
    with files.scratch(settings.cache / "verifier" / "jobs") as folder:
        try:
            check = await functional.build(*job.check, folder) if job.check else None
        except functional.CheckBroken as error:
            summary = f"The functional check does not compile: {error}"
            broken = Finding(code=ReasonCode.FUNCTIONAL_CHECK_INCONCLUSIVE, summary=summary)
            return VerifyResult(_record(job, Observations(), None, broken), broken, summary + "\n")
        modules = [name for name in job.module.objects if name != VMLINUX]
        modules += filter(None, job.module.modinfo.get("depends", "").split(","))
        modules += check.modules if check else ()
        needed = await initramfs.load_order(job.target, modules) if modules else []
        async with vm.boot(job.target, needed, folder, settings) as guest:
            trial = Trial(guest, job.module, check)
            finding = await trial.run(job.target.pin, job.binary, needed)
        verification = _record(job, trial.seen, guest.accelerator, finding)
        return VerifyResult(
            verification, finding, "\n".join(guest.transcript) + "\n", trial.seen.dmesg
        )


def _record(
    job: VerifyJob, seen: Observations, accelerator: str | None, finding: Finding | None
) -> Verification:
    verdict = seen.check_verdict if job.check else CheckVerdict.NOT_PROVIDED
    return Verification(
        result="failed" if finding else "passed",
        level=seen.level,
        module_name=job.module.name,
        module_sha256=job.module.blob.sha256,
        uname_r=seen.uname_r,
        build_id=seen.build_id,
        accelerator=accelerator,
        preloaded_modules=seen.preloaded,
        load_return_code=seen.load_status,
        livepatch_enabled=seen.enabled,
        transition_finished=seen.transition_finished,
        objects_patched=seen.objects_patched,
        functional_check=CheckResult(verdict=verdict, **seen.checks),
        unload_return_code=seen.unload_status,
        dmesg_problems=seen.problems,
        log_path=layout.verify_log(job.attempt),
        dmesg_path=layout.dmesg_log(job.attempt),
    )


async def vm_environment(target: Target) -> Environment:
    return Environment(
        os=f"Linux {target.release} with a busybox initramfs, on {environment.operating_system()}",
        image=f"vmlinuz-{target.release}, build id {target.pin.build_id}",
        tools={
            "qemu": await environment.tool_version(qemu.QEMU, "--version"),
            "dropbear": await environment.tool_version("dropbear", "-V"),
            "busybox": BUSYBOX_VERSION,
        },
    )
