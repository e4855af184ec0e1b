"""What an operator submits: the list, the targets, and the files that come with each CVE."""

from typing import Literal

from livesmith_contracts.base import Blob, CaseName, Model, Release, Sha256
from livesmith_contracts.codes import Priority

MAX_ATTEMPTS = 5


class TargetPin(Model):
    """The very kernel build that a run is for."""

    release: Release
    fingerprint: Sha256
    kind: str
    build_id: str
    compiler: str
    packages: dict[str, str] = {}


class RunSettings(Model):
    targets: tuple[TargetPin, ...]
    offline: bool = False
    priority: Priority = Priority.NORMAL
    max_attempts: int = MAX_ATTEMPTS


class InputFile(Model):
    """A file of the operator's, named relative to the folder that it came from."""

    name: str
    blob: Blob


class FunctionalCheck(Model):
    """A program that exits 0 where it sees the fixed behaviour and 1 where it sees the old."""

    language: Literal["c", "sh"]
    source: InputFile


class CaseInputs(Model):
    fixes: tuple[InputFile, ...] = ()
    records: tuple[InputFile, ...] = ()
    check: FunctionalCheck | None = None
    # A file that was there but could not be taken. It holds this case and no other.
    problem: str | None = None


class ListEntry(Model):
    """One id of the list. An invalid one has a made-up name, and its text as typed."""

    name: CaseName
    line: int
    invalid_text: str | None = None
    inputs: CaseInputs = CaseInputs()


class Duplicate(Model):
    cve_id: str
    line: int
    first_line: int


class Manifest(Model):
    """A run's list. Its cases are these entries, once for each target."""

    entries: tuple[ListEntry, ...]
    duplicates: tuple[Duplicate, ...] = ()
