"""Where things are in a case's folder. Events cite evidence by these names."""

STATE = "state.json"
PAGE_INDEX = "index.html"
REPORT = "report.json"
EVENTS = "events.jsonl"
CVE_METADATA = "metadata/cve_metadata.json"
CANDIDATES = "metadata/candidate_commits.json"
ORIGINAL_PATCH = "patches/original.patch"
PATCH_IR = "patch_ir.json"
CHANGE_UNITS = "change_units.json"
CONTEXT_MATCH = "context_match.json"
FAILURE = "failure.json"
REWRITE_PLAN = "rewrite_plan.json"
REWRITE_REASON = "rewrite_reason.md"
VERIFICATION = "verification.json"
LINE_EVIDENCE = "line_evidence.json"
LINE_EVIDENCE_PAGE = "line_evidence.md"
AUDIT = "audit.json"
MODULE = "artifacts/livepatch.ko"
BUNDLE_MANIFEST = "artifacts/manifest.json"
REVIEW_PAGE = "candidate/review.md"
CLAIM_PAGE = "not_affected.md"
CANDIDATE_PATCH = "candidate/candidate.patch"
CANDIDATE_MODULE = "candidate/candidate.ko"
CANDIDATE_AUDIT = "candidate/audit.json"
CANDIDATE_VERIFICATION = "candidate/verification.json"


def generation(number: int) -> str:
    """The folder of a generation that a retry or a review has followed."""
    return f"generations/{number}"


def package(name: str) -> str:
    return f"artifacts/{name}"


def attempt_record(attempt: int) -> str:
    return f"attempt_{attempt}.json"


def round_file(attempt: int, name: str) -> str:
    """A file of the round that led, or was to lead, to this attempt."""
    return f"rewrites/attempt_{attempt}/{name}"


def refused_plan(attempt: int, number: int) -> str:
    return round_file(attempt, f"refused_plan_{number}.json")


def advice_file(attempt: int, number: int, name: str) -> str:
    """A file of the advisor's `number`th look at this attempt's failure."""
    return f"advice/attempt_{attempt}/{number}/{name}"


def attempt_audit(attempt: int) -> str:
    return f"audits/attempt_{attempt}.json"


def attempt_patch(attempt: int) -> str:
    return f"patches/attempt_{attempt}.patch"


def apply_log(attempt: int) -> str:
    return f"logs/apply_{attempt}.log"


def build_log(attempt: int) -> str:
    return f"logs/build_{attempt}.log"


def verify_log(attempt: int) -> str:
    return f"logs/verify_{attempt}.log"


def dmesg_log(attempt: int) -> str:
    return f"logs/dmesg_{attempt}.log"


def fault_log(attempt: int) -> str:
    return f"logs/fault_{attempt}.log"
