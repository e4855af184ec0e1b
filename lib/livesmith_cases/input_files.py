"""The files that an operator brings for a CVE, from folders or in a request, stored as blobs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from livesmith_contracts.api import CaseFiles
from livesmith_contracts.base import Blob
from livesmith_contracts.inputs import CaseInputs, FunctionalCheck, InputFile
from livesmith_runtime.blobs import Blobs

CHECK_LANGUAGES: dict[str, Literal["c", "sh"]] = {".c": "c", ".sh": "sh"}
File = tuple[str, bytes]


@dataclass(frozen=True)
class InputFiles:
    """A CVE's files, each named relative to its folder."""

    records: tuple[File, ...] = ()
    fixes: tuple[File, ...] = ()
    check: File | None = None
    problem: str | None = None
    unread_records: tuple[tuple[str, str], ...] = ()

    @property
    def files(self) -> tuple[File, ...]:
        """In the order of `CaseInputs.files`."""
        return (*self.records, *self.fixes, *([self.check] if self.check else []))


def as_found(files: CaseFiles | None) -> InputFiles:
    if files is None:
        return InputFiles()
    return InputFiles(
        records=tuple((file.name, file.data()) for file in files.records),
        fixes=tuple((file.name, file.data()) for file in files.fixes),
        check=(files.check.name, files.check.data()) if files.check else None,
    )


async def store_inputs(
    found: InputFiles, blobs: Blobs, kept: CaseInputs | None = None
) -> CaseInputs:
    for _, data in found.files:
        await blobs.put(data)
    return as_inputs(found, kept)


def as_inputs(found: InputFiles, kept: CaseInputs | None = None) -> CaseInputs:
    """These files, over what an earlier generation was given. It stores none of them."""

    def named(file: File) -> InputFile:
        return InputFile(name=file[0], blob=Blob.of(file[1]))

    kept = kept or CaseInputs()
    records = tuple(map(named, found.records)) or kept.records
    unread = found.unread_records or (() if found.records else kept.unread_records)
    fixes = tuple(map(named, found.fixes)) or kept.fixes
    check, problem = kept.check, found.problem
    if found.check:
        language = CHECK_LANGUAGES[Path(found.check[0]).suffix]
        check = FunctionalCheck(language=language, source=named(found.check))
    if (fixes, check) == (kept.fixes, kept.check):
        problem = problem or kept.problem  # nothing has come to take the faulty file's place
    # What a clone gave still stands if it was worked out from these very files.
    same = (fixes, records, problem) == (kept.fixes, kept.records, kept.problem)
    resolved = tuple(answer for answer in kept.resolved if same and answer.patch)
    update = {"fixes": fixes, "records": records, "check": check, "problem": problem}
    return kept.model_copy(update=update | {"resolved": resolved, "unread_records": unread})
