"""The resolver's step: a CVE id in, its records and original patch out."""

from collections.abc import Sequence

from nats.aio.client import Client

from livesmith_contracts import layout, unresolved
from livesmith_contracts.base import Blob
from livesmith_contracts.codes import Service, SkipReason
from livesmith_contracts.events import Fact, FixResolved
from livesmith_contracts.inputs import CaseInputs, InputFile, Resolved, TargetPin
from livesmith_contracts.resolution import Resolution
from livesmith_kernel.patch import to_bytes
from livesmith_resolver.answers import Answers
from livesmith_resolver.resolve import Question, Resolver
from livesmith_resolver.settings import load_resolver_settings
from livesmith_resolver.versions import Kernel
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.job import Job
from livesmith_runtime.settings import Settings


class ResolverService:
    service = Service.RESOLVER
    slots = 4

    def __init__(self, settings: Settings, resolver: Resolver | None = None) -> None:
        self._settings = settings
        self._resolver = resolver or Resolver(load_resolver_settings(), settings.cache)

    def targets(self) -> Sequence[TargetPin]:
        return ()

    async def answer_questions(self, client: Client) -> None:
        await Answers(client, self._settings, self._resolver).serve()

    async def handle(self, job: Job) -> Fact:
        case, submitted = job.case, job.case.submitted
        if submitted.entry.invalid_text is not None:
            return unresolved.skipped(
                SkipReason.INVALID_ID,
                f"Line {submitted.entry.line} of the list is not a CVE id: "
                f"{submitted.entry.invalid_text}",
                "Correct it to the form CVE-2026-12345, and submit it in a new run.",
            )
        with job.recorder.tool("read_cve_records", outputs=[layout.CVE_METADATA]) as use:
            brought = (r for r in case.inputs.resolved if r.release == submitted.target.release)
            offline = submitted.settings.offline or submitted.settings.confidential
            resolved = next(brought, None) or await resolve_into(
                job.blobs, self._resolver, case.ref.name, case.inputs, submitted.target, offline
            )
            resolution = await job.blobs.get_model(resolved.resolution, Resolution)
            use.summary = f"{len(resolution.sources)} sources; {resolution.verdict}"
        with job.recorder.tool("fetch_patch", outputs=[layout.ORIGINAL_PATCH]) as use:
            obstacle = resolution.obstacle
            use.summary = obstacle.summary if obstacle else resolution.summary
            use.error_type = obstacle.code if obstacle else None
        if resolved.patch or resolution.files_may_settle:
            patch = resolved.patch or await job.blobs.put(b"")
            doubts = tuple(doubt.summary for doubt in resolution.doubts)
            return FixResolved(
                resolution=resolved.resolution,
                patch=patch,
                review=doubts,
                cvss_score=resolution.metadata.score,
            )
        return unresolved.ending(resolution, case.ref.run_id, resolved.resolution)


async def resolve_into(
    blobs: Blobs, resolver: Resolver, cve_id: str, inputs: CaseInputs, pin: TargetPin, offline: bool
) -> Resolved:
    """Resolve a case, and store all that its resolution names."""

    async def read(files: Sequence[InputFile]) -> list[tuple[str, bytes]]:
        return [(file.name, await blobs.get(file.blob)) for file in files]

    records, fixes = await read(inputs.records), await read(inputs.fixes)
    question = Question(
        cve_id,
        Kernel.of_pin(pin),
        records,
        fixes,
        inputs.problem,
        offline,
        inputs.unread_records,
        wants_prerequisites=True,
    )
    answer = await resolver.resolve(question)
    stored = {file.blob for file in (*inputs.records, *inputs.fixes)}
    for data in answer.blobs.values():
        if Blob.of(data) not in stored:
            await blobs.put(data)
    return Resolved(
        release=pin.release,
        resolution=await blobs.put_model(answer.resolution),
        patch=await blobs.put(to_bytes(answer.patch)) if answer.patch else None,
    )
