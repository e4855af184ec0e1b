"""What `triage` says that a kernel needs for a CVE."""

from enum import StrEnum, auto

from livesmith_contracts.analysis import TargetStatus
from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode, SkipReason
from livesmith_contracts.resolution import Commit, Standing


class Need(StrEnum):
    PATCHABLE = auto()
    NEEDS_REWRITE = auto()
    MANUAL_REQUIRED = auto()
    UNKNOWN = auto()


class TriageVerdict(Model):
    verdict: Need | SkipReason
    reason_code: ReasonCode | None = None
    target_status: TargetStatus | None = None
    summary: str
    evidence: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()


class Triaged(Model):
    """One CVE on one kernel."""

    cve_id: str
    kernel_version: str
    verdict: Need | SkipReason
    reason_code: ReasonCode | None = None
    severity: str | None = None
    cvss_score: float | None = None
    title: str | None = None
    target_status: TargetStatus | None = None
    summary: str
    evidence: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    by_version: Standing = Standing.UNKNOWN
    commits: tuple[str, ...] = ()
    candidates: tuple[Commit, ...] = ()
