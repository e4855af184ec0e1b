"""The resolver's step: a CVE id in, its records and original patch out."""

from collections.abc import Sequence

from livesmith_contracts import layout
from livesmith_contracts.base import Blob
from livesmith_contracts.codes import FailureCategory, ReasonCode, Service, SkipReason, StepName
from livesmith_contracts.decisions import Decision, Failure, Skip
from livesmith_contracts.events import CaseHeld, CaseSkipped, Fact, FixResolved
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.resolution import Commit, CveMetadata, Resolution, Source
from livesmith_kernel.patch import to_bytes
from livesmith_resolver import records
from livesmith_resolver.fixes import read_fix
from livesmith_runtime.job import Job

_OPTIONS = ("analyze the fix", "skip", "manual_required")


class ResolverService:
    service = Service.RESOLVER
    slots = 4

    def targets(self) -> Sequence[TargetPin]:
        return ()

    async def handle(self, job: Job) -> Fact:
        entry, inputs = job.case.submitted.entry, job.case.inputs
        if entry.invalid_text is not None:
            return _skipped(
                SkipReason.INVALID_ID,
                f"Line {entry.line} of the list is not a CVE id: {entry.invalid_text}",
                "Correct it to the form CVE-2026-12345, and submit it in a new run.",
            )
        resolution = await _read_records(job)
        patch, resolution = await _read_fixes(job, resolution)
        blob = await job.blobs.put_model(resolution)
        # Joined to the rest of a series, a file without a diff would go unnoticed.
        unusable = [source.name for source in resolution.sources if source.kind == "unusable_fix"]
        if inputs.problem:
            return _held(job, resolution, blob, ReasonCode.PATCH_FETCH_FAILED, inputs.problem)
        if unusable:
            summary = f"{unusable[0]} holds no unified diff. It may be empty, or a saved web page."
            return _held(job, resolution, blob, ReasonCode.PATCH_MALFORMED, summary)
        if patch is not None:
            # Even for a rejected CVE: an operator who brings a fix wants it built.
            return FixResolved(resolution=blob, patch=await job.blobs.put(to_bytes(patch)))
        if resolution.metadata.rejected:
            return _skipped(
                SkipReason.REJECTED,
                f"{entry.name} has been rejected by its issuer.",
                "Nothing needs patching. To build its fix all the same, give it with --fixes.",
                blob,
            )
        summary = f"No fix was given for {entry.name}."
        return _held(job, resolution, blob, ReasonCode.PATCH_FETCH_FAILED, summary)


async def _read_records(job: Job) -> Resolution:
    cve_id = job.case.ref.name
    metadata = CveMetadata(cve_id=cve_id)
    sources: list[Source] = []
    candidates: list[Commit] = []
    with job.recorder.tool("read_cve_records", outputs=[layout.CVE_METADATA]) as use:
        for file in job.case.inputs.records:
            data = await job.blobs.get(file.blob)
            kind, detail = "announcement", "kept"
            if file.name.endswith(".dyad"):
                found = records.read_dyad(data)
                candidates += found
                kind, detail = "dyad", f"names {len(found)} fixes"
            elif file.name.endswith(".json"):
                try:
                    kind, read = records.read_record(cve_id, data)
                    metadata, detail = records.merge(metadata, read), "read"
                except records.RecordError as error:
                    kind, detail = "unusable", f"passed over: {error}"
            # vulns.git moves a rejected CVE to another folder, and leaves it saying PUBLISHED.
            if "rejected" in file.name.split("/") and kind != "unusable":
                metadata = metadata.model_copy(update={"rejected": True})
            sources.append(Source(kind=kind, name=file.name, detail=detail, blob=file.blob))
        use.summary = f"{len(sources)} records"
    return Resolution(metadata=metadata, sources=tuple(sources), candidates=tuple(candidates))


async def _read_fixes(job: Job, resolution: Resolution) -> tuple[str | None, Resolution]:
    texts: list[str] = []
    sources: list[Source] = []
    selected: list[Commit] = []
    with job.recorder.tool("fetch_patch", outputs=[layout.ORIGINAL_PATCH]) as use:
        for file in job.case.inputs.fixes:
            text, commits = read_fix(file.name, await job.blobs.get(file.blob))
            texts.append(text)
            selected += commits
            origin = next((commit.origin for commit in commits if commit.origin), None)
            detail = (origin or "the operator's own fix") if commits else "holds no unified diff"
            kind = "fix" if commits else "unusable_fix"
            sources.append(Source(kind=kind, name=file.name, detail=detail, blob=file.blob))
        use.summary = f"{len(texts)} patch files from the operator"
        use.error_type = None if texts else ReasonCode.PATCH_FETCH_FAILED
    return "".join(texts) if texts else None, Resolution(
        metadata=resolution.metadata,
        sources=(*sources, *resolution.sources),
        candidates=(*selected, *resolution.candidates),
        selected=tuple(selected),
    )


def _skipped(
    reason: SkipReason, summary: str, next_step: str, resolution: Blob | None = None
) -> CaseSkipped:
    return CaseSkipped(
        resolution=resolution,
        skip=Skip(reason=reason, summary=summary, next_step=next_step),
        decision=Decision(
            facts=(summary,), options=_OPTIONS, chosen="skip", reason=reason, next_check="none"
        ),
    )


def _held(job: Job, resolution: Resolution, blob: Blob, code: ReasonCode, summary: str) -> CaseHeld:
    case = job.case
    branch = ".".join(case.submitted.target.release.split(".")[:2]) + ".y"
    commits = [c.commit_id for c in resolution.candidates if c.branch == branch and c.commit_id]
    lead = f"The records name {' and '.join(commits[:5])} for {branch}. " if commits else ""
    failure = Failure(
        stage=StepName.RESOLVE,
        category=FailureCategory.EVIDENCE_MISSING,
        reason_code=code,
        severity="medium",
        summary=summary,
        next_step=f"{lead}Save the fix as DIR/{case.ref.name}.patch, then run "
        f"`livesmith retry {case.ref.run_id} {case.ref.name} --fixes DIR`.",
        evidence=(layout.CANDIDATES,),
    )
    decision = Decision(
        facts=(summary, f"{len(resolution.sources)} sources were read"),
        options=_OPTIONS,
        chosen="manual_required",
        reason="There is no patch that can be trusted to be the whole fix.",
        next_check="a person supplies the fix",
    )
    return CaseHeld(failure=failure, decision=decision, resolution=blob)
