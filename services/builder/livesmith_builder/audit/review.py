"""Findings that a person may accept. A module with one is verified, and is only a candidate."""

from collections.abc import Collection

from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode

_BOTH_WAYS = "when the module is loaded, and again when it is unloaded or replaced"
_WINDOWS = {
    AuditCheck.OWNERSHIP: f"The window is the life of each such object that exists {_BOTH_WAYS}.",
    AuditCheck.LOCKS: "The window is each transition, while some tasks run old code and some new.",
    AuditCheck.STATEMENTS: f"The window is the life of the state that exists {_BOTH_WAYS}.",
    AuditCheck.CALL_SEQUENCES: "The window is each transition.",
}


def graded(finding: AuditFinding, *, for_review: bool, accepted: Collection[str]) -> AuditFinding:
    """`accepted` are the summaries that a person has approved in the fixes of a bundle."""
    window = _WINDOWS.get(finding.check) if finding.code is ReasonCode.LIVE_STATE_CHANGE else None
    if finding.severity != "review" and window is None:
        return finding
    summary = f"{finding.summary} {window}" if window else finding.summary
    if summary in accepted:
        return finding.model_copy(update={"severity": "caveat", "code": None, "summary": summary})
    if for_review:
        return finding.model_copy(update={"severity": "review", "summary": summary})
    return finding.model_copy(update={"severity": "block"})
