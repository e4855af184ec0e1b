"""What the resolver learned about a CVE and its fix."""

from datetime import datetime
from enum import StrEnum, auto

from livesmith_contracts.base import Blob, Model
from livesmith_contracts.codes import ReasonCode

# The least score of each CVSS rating.
CVSS_FLOORS = {"CRITICAL": 9.0, "HIGH": 7.0, "MEDIUM": 4.0, "LOW": 0.1}


class ResolveVerdict(StrEnum):
    FIX_FOUND = auto()
    NO_FIX = auto()
    REJECTED = auto()
    NOT_KERNEL = auto()
    NOT_AFFECTED = auto()  # by version alone, so nothing is skipped on it
    UNKNOWN = auto()


class Standing(StrEnum):
    """Where a version number stands. A vendor's kernel of that number may stand elsewhere."""

    AFFECTED = auto()
    FIXED = auto()
    NOT_AFFECTED = auto()
    UNKNOWN = auto()


class SourceStatus(StrEnum):
    ANSWERED = auto()
    ABSENT = auto()  # it answered that it has no such thing
    UNAVAILABLE = auto()  # it gave no answer, which says nothing about the CVE
    UNUSABLE = auto()  # a local file that is not what its name says


class CommitRole(StrEnum):
    FIX = auto()
    PREREQUISITE = auto()
    FOLLOW_UP = auto()
    REVERT = auto()
    INTRODUCER = auto()


class Source(Model):
    """A place that was consulted, and what came of it."""

    kind: str
    name: str
    detail: str
    blob: Blob | None = None
    status: SourceStatus = SourceStatus.ANSWERED
    fetched_at: datetime | None = None


class Commit(Model):
    """A fix. `commit_id` is absent for a patch that does not say which commit it is."""

    source: str
    commit_id: str | None = None
    title: str | None = None
    author: str | None = None
    branch: str | None = None
    origin: str | None = None
    reason: str
    role: CommitRole = CommitRole.FIX
    score: float | None = None
    # The first release that has it, and the mainline commit that it is a backport of.
    release: str | None = None
    upstream: str | None = None
    message_id: str | None = None


class CveMetadata(Model):
    cve_id: str
    title: str | None = None
    description: str | None = None
    cvss_score: float | None = None
    severity: str | None = None
    program_files: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    rejected: bool = False

    @property
    def score(self) -> float | None:
        """Its CVSS score, or else the least that its rating stands for."""
        if self.cvss_score is not None and 0 <= self.cvss_score <= 10:
            return self.cvss_score
        return CVSS_FLOORS.get((self.severity or "").upper())


class Obstacle(Model):
    """Why there is no patch that can be trusted to be the whole fix."""

    code: ReasonCode
    summary: str
    # The fault is in a file that the operator gave, who must hear of it whatever else is true.
    in_own_file: bool = False


class Doubt(Model):
    """Why a person must look before a module of this fix is used."""

    summary: str
    # The patch may not be the fix, so a kernel that has no need of it may still need the fix.
    bars_skip: bool = False


class Resolution(Model):
    metadata: CveMetadata
    sources: tuple[Source, ...] = ()
    candidates: tuple[Commit, ...] = ()
    # The patches that make up the fix, in order.
    selected: tuple[Commit, ...] = ()
    verdict: ResolveVerdict = ResolveVerdict.FIX_FOUND
    by_version: Standing = Standing.UNKNOWN
    summary: str = ""
    # What a reader of the report must know about how complete or sure the fix is.
    caveats: tuple[str, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    obstacle: Obstacle | None = None
    # The commits that brought the bug, for the patcher to look for in the target's source.
    introducing_patch: Blob | None = None
    # The small definitions that the fix uses, as Prerequisites. None if nowhere was searched.
    prerequisites: Blob | None = None

    @property
    def commit_ids(self) -> list[str]:
        return [commit.commit_id for commit in self.selected if commit.commit_id]

    @property
    def doubt_against_skip(self) -> str | None:
        return next((doubt.summary for doubt in self.doubts if doubt.bars_skip), None)

    @property
    def files_may_settle(self) -> bool:
        """There is no patch, but the target may compile none of the files that the records name."""
        obstacle = None if self.doubt_against_skip else self.obstacle
        return bool(obstacle and not obstacle.in_own_file and self.metadata.program_files)
