"""The builder's step: attempt in, module or log out."""

import re
from collections.abc import Sequence
from pathlib import Path

from livesmith_builder import signing
from livesmith_builder.build import Builder, BuildJob, BuildResult
from livesmith_contracts import layout
from livesmith_contracts.analysis import ContextMatch
from livesmith_contracts.audit import Audit, HunkAccount
from livesmith_contracts.base import Blob
from livesmith_contracts.codes import ReasonCode, Service
from livesmith_contracts.events import AttemptPrepared, BuildFailed, BuildSucceeded, Fact
from livesmith_contracts.evidence import Module
from livesmith_contracts.inputs import Bundle, InputFile, TargetPin
from livesmith_contracts.resolution import Resolution
from livesmith_kernel.binary import elf, kpatch_tables
from livesmith_kernel.module_signature import Signer
from livesmith_kernel.target import Target, Targets
from livesmith_packages import Livepatch, bundle_packages
from livesmith_runtime import files
from livesmith_runtime.errors import Fault
from livesmith_runtime.job import Job
from livesmith_runtime.settings import Settings


def module_name(case_name: str, patch_sha256: str) -> str:
    """Two different patches never share a name. The kernel allows 55 characters."""
    return f"livepatch_{re.sub(r'[^a-z0-9]', '_', case_name.lower())[:36]}_{patch_sha256[:8]}"


class BuilderService:
    service = Service.BUILDER

    def __init__(self, settings: Settings) -> None:
        self.slots = settings.build_slots
        self._settings = settings
        self._targets = Targets(settings.cache)
        self._builder = Builder(settings.for_builder())

    def targets(self) -> Sequence[TargetPin]:
        return self._targets.pins()

    def _signer(self, bundle: Bundle) -> Signer | None:
        return signing.signer_for(self._settings, bundle.signer, required=bundle.must_be_signed)

    async def handle(self, job: Job) -> Fact:
        target = self._targets.pinned(job.case.submitted.target)
        prepared, n = job.case.attempts[-1].prepared, job.step.attempt
        assert isinstance(prepared, AttemptPrepared)
        name = module_name(job.case.ref.name, prepared.patch.sha256)
        bundle = job.case.inputs.bundle
        signer = self._signer(bundle) if bundle else None
        accepted = tuple(said for fix in bundle.fixes for said in fix.accepted) if bundle else ()
        patch = await job.blobs.get(prepared.patch)
        fixes = tuple([await job.blobs.get(fix.patch) for fix in bundle.fixes]) if bundle else ()
        build = BuildJob(target, patch, name, bundle is None, accepted, fixes)
        with job.recorder.tool(
            "run_kpatch_build", [layout.attempt_patch(n)], [layout.build_log(n)]
        ) as use:
            result = await self._builder.build(build)
            use.return_code, use.summary = result.return_code, _summary(result)
            if result.module is None:
                use.error_type = result.finding.code if result.finding else "build"
        log = await job.blobs.put(result.log.encode(errors="replace"))
        environment = await self._builder.environment(target)
        audit = await _stored_audit(job, result.audit) if result.audit else None
        if result.module is None:
            return BuildFailed(
                log=log, finding=result.finding, environment=environment, audit=audit
            )
        assert result.audit is not None
        binary = signer.sign(result.module, target) if signer else result.module
        with job.recorder.tool("collect_build_artifact") as use:
            module = Module(
                name=name,
                blob=await job.blobs.put(binary),
                modinfo=elf.modinfo(result.module),
                functions=kpatch_tables.replaced_functions(result.module),
                pinned=result.audit.pinned,
                with_callbacks=kpatch_tables.callback_objects(result.module),
                switched=result.audit.switched,
            )
            _confirm_is_for(module, target)
            use.summary = f"{name}.ko, {module.blob.size} bytes, sha256 {module.blob.sha256}"
        rpm = deb = None
        if bundle:
            caveats = await _caveats(job, bundle, result.audit)
            run_id, certificate = job.case.ref.run_id, signer.certificate_der if signer else None
            rpm, deb = await self._pack(
                job, Livepatch(target.pin, bundle, run_id, module, binary, caveats, certificate)
            )
        changed = await job.blobs.put_model(result.changed_code) if result.changed_code else None
        return BuildSucceeded(
            module=module,
            log=log,
            compiled_objects=result.objects,
            from_cache=result.from_cache,
            environment=environment,
            audit=audit,
            signed_by=signer.subject if signer else None,
            package=rpm,
            deb=deb,
            review=tuple(finding.summary for finding in result.audit.to_review),
            changed_code=changed,
        )

    async def _pack(self, job: Job, livepatch: Livepatch) -> tuple[InputFile, InputFile | None]:
        async def stored(file: Path) -> InputFile:
            return InputFile(name=file.name, blob=await job.blobs.put(file.read_bytes()))

        scratch = self._settings.cache / "scratch"
        with job.recorder.tool("make_rpm") as use, files.scratch(scratch) as folder:
            made = await bundle_packages(livepatch, folder)
            use.summary = " and ".join(file.name for file in (made.rpm, made.deb) if file)
            return await stored(made.rpm), await stored(made.deb) if made.deb else None


async def _caveats(job: Job, bundle: Bundle, audit: Audit) -> list[str]:
    """Those that each fix brought along, and what the audit finds only of the fixes together."""
    brought = (await job.blobs.get_model(bundle.resolution, Resolution)).caveats
    found = (finding.summary for finding in audit.findings)
    return [*brought, *(new for new in found if not any(old.endswith(new) for old in brought))]


async def _stored_audit(job: Job, audit: Audit) -> Blob:
    """With the hunks that never reached the builder, so that the whole fix is accounted for."""
    assert job.case.analysis is not None
    context = await job.blobs.get_model(job.case.analysis.context_match, ContextMatch)
    left_out = tuple(
        HunkAccount(
            file=match.file,
            hunk=match.hunk,
            line=match.found_line or match.stated_line,
            state="no_effect",
            reason="nothing in this kernel or its modules is built from the file",
        )
        for match in context.hunks
        if match.file in context.left_out
    )
    return await job.blobs.put_model(audit.model_copy(update={"hunks": audit.hunks + left_out}))


def _summary(result: BuildResult) -> str:
    if result.finding:
        return result.finding.summary
    verb = "failed to build" if result.module is None else "built"
    origin = "found in the result cache, " if result.from_cache else ""
    return f"{origin}{verb} from {' '.join(result.objects)}"


def _confirm_is_for(module: Module, target: Target) -> None:
    vermagic = module.modinfo.get("vermagic", "")
    if vermagic.split()[:1] != [target.release] or module.modinfo.get("livepatch") != "Y":
        raise Fault(
            ReasonCode.KERNEL_MISMATCH,
            f"The module that was built is not a livepatch for {target.release}: {vermagic}.",
            hint="Prepare the target again.",
        )
