"""What the watch on the CVE records has taken, and what it needs a person for."""

from enum import StrEnum, auto
from typing import Literal

from pydantic import AwareDatetime, Field

from livesmith_contracts.base import Blob, CaseName, Model, RunId, Sha256
from livesmith_contracts.inputs import RunSettings, TargetPin

# The `service` of the events that the watch writes.
WATCH = "watch"


class PassedOver(StrEnum):
    """Why a CVE gets no case. It is judged again whenever its record or the policy changes."""

    REJECTED = auto()
    FIXED_BY_VERSION = auto()
    NOT_AFFECTED_BY_VERSION = auto()
    BELOW_SEVERITY = auto()
    UNSCORED = auto()
    IGNORED = auto()
    BACKLOG = auto()
    UNREADABLE = auto()


class RecordSeen(Model):
    """What a CVE's records say for one kernel."""

    cve_id: CaseName
    # Of all that bears on the kernel's patch. A new description or score does not change it.
    # It is empty unless the CVE has a case, or is left in the backlog.
    digest: str
    score: float | None = None
    # The commits that fix it, and then those that fix the fix, abbreviated. Only if it has a case.
    commits: tuple[str, ...] = ()
    # Those commits are of the kernel's own stable branch.
    backported: bool = False
    # The later CVE whose fix reverts this one's.
    reverted_by: CaseName | None = None
    # The run that has its case: the event's own, or an earlier one if only the score is new.
    run_id: RunId | None = None
    passed_over: PassedOver | None = None


class RecordsTaken(Model):
    """New and changed records. With a manifest, the event's run follows from it."""

    type: Literal["RecordsTaken"] = "RecordsTaken"
    target: TargetPin
    records: tuple[RecordSeen, ...]
    # Of the records' newest commit, if they are a git checkout.
    records_time: AwareDatetime | None = None
    # False until the last event of a kernel's first pass.
    backlog_done: bool = True
    settings: RunSettings | None = None
    manifest: Blob | None = None


class FixWaiting(Model):
    """A success that the policy does not let ship. `livesmith admit` lets it in."""

    type: Literal["FixWaiting"] = "FixWaiting"
    target: TargetPin
    cve_id: CaseName
    case_run: RunId
    patch_sha256: Sha256
    score: float | None = None
    reason: str


class FixAdmitted(Model):
    """A person lets this very patch into the kernel's next bundle."""

    type: Literal["FixAdmitted"] = "FixAdmitted"
    target: TargetPin
    cve_id: CaseName
    case_run: RunId
    patch_sha256: Sha256
    reason: str = Field(pattern=r"\S")


class FixLeftOut(Model):
    """A success that clashes with another fix, or with which a bundle fails."""

    type: Literal["FixLeftOut"] = "FixLeftOut"
    target: TargetPin
    cve_id: CaseName
    case_run: RunId
    patch_sha256: Sha256
    score: float | None = None
    reason: str


class ShippedFixChanged(Model):
    """The records no longer say what they said when this fix was bundled. It stays there."""

    type: Literal["ShippedFixChanged"] = "ShippedFixChanged"
    target: TargetPin
    cve_id: CaseName
    change: Literal["rejected", "reverted", "fixed_again"]
    # That of the new RecordSeen.
    digest: str
    reason: str


class WatchBlocked(Model):
    """The watch cannot read the records, or cannot make this kernel's next bundle."""

    type: Literal["WatchBlocked"] = "WatchBlocked"
    target: TargetPin
    what: Literal["records", "bundle"]
    reason: str


class WatchUnblocked(Model):
    type: Literal["WatchUnblocked"] = "WatchUnblocked"
    target: TargetPin
    what: Literal["records", "bundle"]


WatchFact = (
    RecordsTaken
    | FixWaiting
    | FixAdmitted
    | FixLeftOut
    | ShippedFixChanged
    | WatchBlocked
    | WatchUnblocked
)
