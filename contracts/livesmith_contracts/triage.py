"""What `triage` says that a kernel needs for a CVE."""

from collections.abc import Sequence
from enum import StrEnum, auto

from livesmith_contracts.analysis import TargetStatus
from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode, SkipReason
from livesmith_contracts.resolution import CVSS_FLOORS, Commit, Standing


class Need(StrEnum):
    PATCHABLE = auto()
    NEEDS_REWRITE = auto()
    MANUAL_REQUIRED = auto()
    AFFECTED_BY_VERSION = auto()
    UNKNOWN = auto()


class ClearByVersion(StrEnum):
    """What upstream's version numbers say, where no patch was set against the source.

    No run skips a case on it, since vendors backport bugs and drop fixes.
    """

    FIXED_BY_VERSION = auto()
    NOT_AFFECTED_BY_VERSION = auto()


Verdict = Need | ClearByVersion | SkipReason
VERDICTS = ("attention", "all", *Need, *ClearByVersion, *SkipReason)
SEVERITIES = ("exploited", *(rating.lower() for rating in CVSS_FLOORS), "unscored")


class TriageVerdict(Model):
    verdict: Verdict
    reason_code: ReasonCode | None = None
    target_status: TargetStatus | None = None
    summary: str
    evidence: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()


class Triaged(Model):
    """One CVE on one kernel."""

    cve_id: str
    kernel_version: str
    verdict: Verdict
    reason_code: ReasonCode | None = None
    severity: str | None = None
    cvss_score: float | None = None
    known_exploited: bool = False
    title: str | None = None
    target_status: TargetStatus | None = None
    summary: str
    evidence: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    by_version: Standing = Standing.UNKNOWN
    # The upstream release that has the fix, which is of another branch if this one has none.
    fixed_in: str | None = None
    commits: tuple[str, ...] = ()
    candidates: tuple[Commit, ...] = ()

    @property
    def score(self) -> float | None:
        """Its CVSS score, or else the least that its rating stands for."""
        return self.cvss_score or CVSS_FLOORS.get((self.severity or "").upper())


class TriageFilter(Model):
    """Of SEVERITIES and VERDICTS. Without any, all pass."""

    severities: tuple[str, ...] = ()
    verdicts: tuple[str, ...] = ()

    def takes(self, rows: Sequence[Triaged]) -> bool:
        """For one CVE's rows, of which one that passes is enough."""
        return any(self.is_severe(row) and self.has_verdict(row) for row in rows)

    def is_severe(self, row: Triaged) -> bool:
        """A rating takes in all that is worse, and what is exploited is worse than any."""
        if not self.severities or row.known_exploited:
            return True
        if row.score is None:
            return "unscored" in self.severities
        return any(row.score >= CVSS_FLOORS.get(name.upper(), 11) for name in self.severities)

    def has_verdict(self, row: Triaged) -> bool:
        names = {"all", row.verdict, *["attention"] * isinstance(row.verdict, Need)}
        return not self.verdicts or not names.isdisjoint(self.verdicts)
