"""What an operator submits: the list, the targets, and the files that come with each CVE."""

from datetime import datetime
from typing import Literal

from livesmith_contracts.base import Blob, CaseName, LineName, Model, Release, RunId, Sha256
from livesmith_contracts.codes import Priority
from livesmith_contracts.evidence import Module
from livesmith_contracts.exercise import Exercised

MAX_ATTEMPTS = 5
MAX_PLANS = 32  # for one attempt, a model's look-ups included
MAX_SERIES = 200  # patches of one fix
MAX_CHECK_BYTES = 2**20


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
    # Nothing about a case may go to any outside source or model. Such a run is offline too.
    confidential: bool = False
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


class Approval(Model):
    """Who made a candidate a success."""

    reviewer: str
    actor: str
    time: datetime
    reason: str


class BundledFix(Model):
    """A success that a bundle takes in."""

    cve_id: CaseName
    run_id: RunId
    patch: Blob
    check: FunctionalCheck | None = None
    # The audit's findings, and the differences in the VM, that a person accepted in approving it.
    accepted: tuple[str, ...] = ()
    # How much of it ran when it was verified on its own, if that was recorded.
    exercised: Exercised | None = None
    headline: str | None = None
    # The functions that its own module replaced, if that was recorded.
    functions: tuple[str, ...] = ()
    # Where it came from, and who approved it. Without a resolution, none of this was recorded.
    resolution: Blob | None = None
    rewritten: bool = False
    approval: Approval | None = None


class PreviousBundle(Model):
    module: Module
    cves: tuple[CaseName, ...]
    signed_by: str | None = None


class Bundle(Model):
    """One cumulative module, which is built and verified as a case of its own."""

    line: LineName
    number: int
    fixes: tuple[BundledFix, ...]
    # The fixes merged into one patch, and the resolution that says so.
    patch: Blob
    resolution: Blob
    previous: PreviousBundle | None = None
    dropped: tuple[CaseName, ...] = ()
    # The SHA-256 of the certificate whose key is to sign it. The key stays on the builder.
    signer: Sha256 | None = None
    # Earlier bundles were signed, so a builder that has no key must not make this one.
    must_be_signed: bool = False
    # Of one that is `previous` less what was withdrawn: the id of the withdrawal's event.
    withdrawal: str | None = None

    @property
    def name(self) -> str:
        return f"bundle-{self.line}-{self.number}"


class Resolved(Model):
    """The resolver's answer for one target, worked out where the operator's clone is."""

    release: Release
    resolution: Blob
    patch: Blob | None = None


class CaseInputs(Model):
    fixes: tuple[InputFile, ...] = ()
    # This CVE's, and those of the CVEs that its fix brought, which are named after them.
    records: tuple[InputFile, ...] = ()
    # The name of each record that was there and could not be read, with the reason.
    unread_records: tuple[tuple[str, str], ...] = ()
    check: FunctionalCheck | None = None
    # A file that was there but could not be taken. It holds this case and no other.
    problem: str | None = None
    bundle: Bundle | None = None
    resolved: tuple[Resolved, ...] = ()

    @property
    def files(self) -> tuple[InputFile, ...]:
        return (*self.records, *self.fixes, *([self.check.source] if self.check else []))


class ListEntry(Model):
    """One id of the list. An invalid one has a made-up name, and its text as typed."""

    name: CaseName
    line: int
    invalid_text: str | None = None
    inputs: CaseInputs = CaseInputs()
    # By the operator's records or scanner. It orders the work, and decides nothing.
    cvss_score: float | None = None


class Duplicate(Model):
    cve_id: str
    line: int
    first_line: int


class Pack(Model):
    """The files of several entries in one blob: for each, a zlib stream of its `inputs.files`."""

    blob: Blob
    # By the entry's name, in their order in the blob.
    sizes: dict[CaseName, int]


class Manifest(Model):
    """A run's list. Its cases are these entries, once for each target."""

    entries: tuple[ListEntry, ...]
    duplicates: tuple[Duplicate, ...] = ()
    # An entry that is in one has its files stored singly only when its case is submitted.
    packs: tuple[Pack, ...] = ()
