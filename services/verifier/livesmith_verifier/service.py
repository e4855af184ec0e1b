"""The verifier's step: module in, evidence from the VM out."""

from collections.abc import Sequence

from livesmith_contracts import layout
from livesmith_contracts.codes import Service
from livesmith_contracts.events import BuildSucceeded, Fact, Verified, VerifyFailed
from livesmith_contracts.exercise import ChangedCode
from livesmith_contracts.inputs import FunctionalCheck, TargetPin
from livesmith_kernel.target import Target, Targets
from livesmith_runtime.job import Job
from livesmith_runtime.settings import Settings
from livesmith_verifier.job import CheckSource, Previous, VerifyJob
from livesmith_verifier.verify import verify, vm_environment


class VerifierService:
    service = Service.VERIFIER

    def __init__(self, settings: Settings) -> None:
        self.slots = settings.vm_slots
        self._settings = settings
        self._targets = Targets(settings.cache)

    def targets(self) -> Sequence[TargetPin]:
        return self._targets.pins()

    async def handle(self, job: Job) -> Fact:
        target = self._targets.pinned(job.case.submitted.target)
        task, n = await _task(job, target), job.step.attempt
        outputs = [layout.VERIFICATION, layout.verify_log(n), layout.dmesg_log(n)]
        with job.recorder.tool("verify_in_vm", outputs=outputs) as use:
            result = await verify(task, self._settings)
            verification, finding = result.verification, result.finding
            use.return_code = verification.load_return_code
            use.summary = finding.summary if finding else f"passed at level {verification.level}"
            use.error_type = finding.code if finding else None
        log = await job.blobs.put(result.log.encode(errors="replace"))
        dmesg = await job.blobs.put(result.dmesg.encode(errors="replace"))
        environment = await vm_environment(target, self._settings)
        lines = await job.blobs.put_model(result.line_evidence) if result.line_evidence else None
        if finding is None:
            return Verified(
                verification=verification,
                log=log,
                dmesg=dmesg,
                environment=environment,
                line_evidence=lines,
            )
        return VerifyFailed(
            verification=verification,
            log=log,
            dmesg=dmesg,
            finding=finding,
            environment=environment,
            line_evidence=lines,
        )


async def _task(job: Job, target: Target) -> VerifyJob:
    async def source(check: FunctionalCheck | None) -> CheckSource | None:
        return (check.language, await job.blobs.get(check.source.blob)) if check else None

    build, bundle = job.case.attempts[-1].build, job.case.inputs.bundle
    assert isinstance(build, BuildSucceeded)
    previous, changed = None, ChangedCode()
    if build.changed_code:  # which a build of release 0.1.0 lacks
        changed = await job.blobs.get_model(build.changed_code, ChangedCode)
    if bundle and (last := bundle.previous):
        previous = Previous(last.module, await job.blobs.get(last.module.blob), last.cves)
    return VerifyJob(
        target,
        build.module,
        await job.blobs.get(build.module.blob),
        attempt=job.step.attempt,
        check=await source(job.case.inputs.check),
        fixes={fix.cve_id: await source(fix.check) for fix in (bundle.fixes if bundle else ())},
        previous=previous,
        changed=changed,
        accepted={said for fix in bundle.fixes for said in fix.accepted} if bundle else None,
    )
