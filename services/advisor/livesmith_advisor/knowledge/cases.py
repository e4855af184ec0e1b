"""Past cases, from the log: how each ended, its errors, its record and its fix."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from livesmith_advisor.knowledge import documents
from livesmith_advisor.knowledge.chunks import Chunk, SourceType, storable
from livesmith_advisor.rules import library
from livesmith_cases.runs import Run
from livesmith_contracts import events as ev
from livesmith_contracts import layout, subjects
from livesmith_contracts.analysis import ChangeUnits
from livesmith_contracts.base import digest
from livesmith_contracts.case import Case
from livesmith_contracts.resolution import Resolution
from livesmith_kernel.patch import PatchError, to_text
from livesmith_runtime.bus import Bus


@dataclass(frozen=True)
class News:
    """The chunks of each run that has had an event since a position in the log."""

    chunks: list[Chunk]
    position: int
    head: str | None
    # False if this is another log than the one that the position was in, and it was read whole.
    continues: bool


async def read_cases(bus: Bus, release: str, position: int = 0, head: str | None = None) -> News:
    if position and await _digest_at(bus, position) != head:
        anew = await read_cases(bus, release)
        return News(anew.chunks, anew.position, anew.head, False)
    until = await bus.log.position()
    messages = bus.log.scan(position, until, subjects.ALL_RUNS, subjects.ALL_CASES)
    of_runs = [each.subject async for each in messages if subjects.is_of_a_run(each.subject)]
    touched = dict.fromkeys(map(subjects.run_of, of_runs))
    chunks = [
        c for run_id in touched async for c in _of_run(bus, await Run.load(bus, run_id), release)
    ]
    return News(chunks, until, await _digest_at(bus, until) if until else head, True)


async def _digest_at(bus: Bus, position: int) -> str | None:
    stored = await bus.log.at(position)
    return digest(stored.data) if stored else None


async def _of_run(bus: Bus, run: Run, release: str) -> AsyncIterator[Chunk]:
    """Nothing of a confidential run: any other run might pass it on to a model."""
    settings = run.created.settings
    for member in () if settings.confidential else run.members:
        case = member.history.case
        if case and case.outcome and member.target.release == release and not case.inputs.bundle:
            folder = "/".join((run.id, *[release] * (len(settings.targets) > 1), member.entry.name))
            async for chunk in _of_case(bus, case, release, folder):
                yield chunk


async def _of_case(bus: Bus, case: Case, release: str, folder: str) -> AsyncIterator[Chunk]:
    name, title = case.ref.name, None
    if case.resolution:
        resolution = await bus.blobs.get_model(case.resolution, Resolution)
        title, path = resolution.metadata.title, f"{folder}/{layout.CVE_METADATA}"
        if resolution.metadata.description:
            record = documents.Record(path, resolution.metadata, tuple(resolution.commit_ids))
            yield documents.record_chunk(release, record)
        if case.original_patch and case.original_patch.size:
            text = to_text(await bus.blobs.get(case.original_patch))
            fix = documents.Fix(
                f"{folder}/{layout.ORIGINAL_PATCH}", name, text, resolution.selected
            )
            try:
                for chunk in documents.fix_chunks(release, fix):
                    yield chunk
            except PatchError:
                pass  # the case's own outcome says what is wrong with it
    for attempt in case.attempts:
        if isinstance(attempt.build, ev.BuildFailed):
            log = to_text(await bus.blobs.get(attempt.build.log))
            path = f"{folder}/{layout.build_log(attempt.index)}"
            for chunk in documents.error_chunks(release, name, path, log, library()):
                yield chunk
    units = case.analysis.change_units if case.analysis else None
    analysis = await bus.blobs.get_model(units, ChangeUnits) if units else None
    yield _outcome(case, release, folder, title, analysis)


def _outcome(
    case: Case, release: str, folder: str, title: str | None, analysis: ChangeUnits | None
) -> Chunk:
    assert case.outcome is not None
    name, status = case.ref.name, case.outcome.status.value
    failure, skip = case.outcome.failure, case.outcome.skip
    units = analysis.units if analysis else ()
    code = failure.reason_code.value if failure else skip.reason.value if skip else ""
    ending = failure or skip
    ran = f" {case.exercise.headline}" if case.exercise else ""
    said = f"{ending.summary} {ending.next_step}" if ending else f"Built, audited and loaded.{ran}"
    # The ending quotes a ruling from another run, and that run may be confidential.
    quotes_another_run = case.noted or case.barred_by not in (None, *case.rulings)
    lines = [
        title,
        None if ending and quotes_another_run else said,
        *(f"It changes {unit.name} in {unit.file}." for unit in units[:20]),
        *(f"{decision.chosen}: {decision.reason}" for decision in case.decisions[-6:]),
    ]
    return Chunk(
        chunk_id=f"case:{folder}",
        source_type=SourceType.CASE.value,
        kernel_version=release,
        evidence_path=f"{folder}/{layout.REPORT}",
        title=f"{name} ended as {status}{f', {code}' if code else ''}",
        text=storable("\n".join(filter(None, lines))),
        file_path=units[0].file if units else "",
        function_name=next((unit.function for unit in units if unit.function), ""),
        cve_id=name,
        risk_tags=tuple(sorted({tag.value for unit in units for tag in unit.risk_tags})),
        keys=(name, *filter(None, [code]), *(key for u in units for key in (u.name, u.file))),
        details={"status": status, "reason_code": code, "attempts": str(len(case.attempts))},
    )
