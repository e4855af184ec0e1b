"""The closed lists that reports and decisions draw on."""

from enum import StrEnum, auto


class Service(StrEnum):
    RESOLVER = auto()
    PATCHER = auto()
    BUILDER = auto()
    VERIFIER = auto()
    ADVISOR = auto()
    REPORTER = auto()


class StepName(StrEnum):
    RESOLVE = auto()
    ANALYZE = auto()
    APPLY = auto()
    BUILD = auto()
    VERIFY = auto()
    ADVISE = auto()


class Priority(StrEnum):
    """In the order in which workers serve them."""

    URGENT = auto()
    NORMAL = auto()


class Stage(StrEnum):
    TASK_CREATED = "TaskCreated"
    CVE_RESOLVED = "CveResolved"
    PATCH_FETCHED = "PatchFetched"
    FETCH_FAILED = "FetchFailed"
    PATCH_ANALYZED = "PatchAnalyzed"
    TARGET_CHECKED = "TargetChecked"
    PATCH_APPLIED = "PatchApplied"
    APPLY_FAILED = "ApplyFailed"
    BUILD_RUNNING = "BuildRunning"
    BUILD_SUCCEEDED = "BuildSucceeded"
    BUILD_FAILED = "BuildFailed"
    LOAD_TESTING = "LoadTesting"
    VERIFY_FAILED = "VerifyFailed"
    FAILURE_CLASSIFIED = "FailureClassified"
    REWRITE_PLANNED = "RewritePlanned"
    REWRITE_REFUSED = "RewriteRefused"
    LOOKUPS_ANSWERED = "LookupsAnswered"
    APPROVED = "Approved"
    REJECTED = "Rejected"
    REVOKED = "Revoked"
    VERIFIED = "Verified"
    SKIPPED = "Skipped"
    CANCELLED = "Cancelled"
    MANUAL_REQUIRED = "ManualRequired"
    FAILED = "Failed"
    REPORT_WRITTEN = "ReportWritten"  # derived by the projection; never in the log


class Status(StrEnum):
    SUCCESS = auto()
    SKIPPED = auto()
    MANUAL_REQUIRED = auto()
    FAILED = auto()


class SkipReason(StrEnum):
    INVALID_ID = auto()
    REJECTED = auto()
    NOT_KERNEL = auto()
    NOT_AFFECTED = auto()
    ALREADY_FIXED = auto()
    NOT_COMPILED = auto()
    NO_FUNCTIONAL_CHANGE = auto()
    CANCELLED = auto()


class FailureCategory(StrEnum):
    EVIDENCE_MISSING = auto()
    PATCH_APPLY = auto()
    COMPILE = auto()
    KPATCH_LIMIT = auto()
    VERIFY = auto()
    REVIEW = auto()
    ENV_MISSING = auto()
    UNKNOWN = auto()


class ReasonCode(StrEnum):
    # evidence_missing
    PATCH_FETCH_FAILED = auto()
    PATCH_MALFORMED = auto()
    NO_FIX = auto()
    LOW_CONFIDENCE = auto()
    INCOMPLETE_FIX = auto()
    # patch_apply
    CONTEXT_MISMATCH = auto()
    FILE_MISSING = auto()
    PARTIALLY_FIXED = auto()
    # compile
    API_MISMATCH = auto()
    MISSING_API_OR_INCLUDE = auto()
    FIELD_MISMATCH = auto()
    TYPE_MISMATCH = auto()
    UNDEFINED_SYMBOL = auto()
    COMPILE_ERROR = auto()
    UNKNOWN_OPTION = auto()
    # kpatch_limit
    STRUCT_ABI_CHANGE = auto()
    STRUCT_OR_DATA_CHANGE = auto()
    INIT_FUNCTION = auto()
    NO_FENTRY = auto()
    SECTION_CHANGED = auto()
    STATIC_LOCAL = auto()
    JUMP_LABEL = auto()
    STATIC_CALL = auto()
    SYMBOL_CRC_CHANGE = auto()
    UNSUPPORTED_FILE = auto()
    POINTER_INTO_MODULE = auto()
    NO_CHANGED_FUNCTION = auto()
    KPATCH_CRASH = auto()
    FIX_NOT_IN_MODULE = auto()
    UNTRACED_CHANGE = auto()
    ALREADY_RAN = auto()
    LIVE_STATE_CHANGE = auto()
    SHADOW_LEAK = auto()
    THREAD_LOOP = auto()
    MISSING_ENDBR = auto()
    RUNTIME_CONSTANT = auto()
    # verify
    LOAD_FAILED = auto()
    UNLOAD_FAILED = auto()
    TRANSITION_STALLED = auto()
    OBJECT_NOT_LOADABLE = auto()
    OBJECT_NOT_PATCHED = auto()
    FUNCTIONAL_CHECK_FAILED = auto()
    FUNCTIONAL_CHECK_INCONCLUSIVE = auto()
    WORKLOAD_FAILED = auto()
    KERNEL_WARNING = auto()
    KERNEL_CRASH = auto()
    # review
    REVIEW_REQUIRED = auto()
    REVIEW_REJECTED = auto()
    NOT_AFFECTED_CLAIMED = auto()
    MODULE_PINNED = auto()
    REVOKED = auto()
    # env_missing
    MISSING_VMLINUX = auto()
    KERNEL_MISMATCH = auto()
    COMPILER_MISMATCH = auto()
    TOOL_MISSING = auto()
    TARGET_BROKEN = auto()
    VM_UNAVAILABLE = auto()
    OUT_OF_RESOURCES = auto()
    TIMED_OUT = auto()
    WORKER_LOST = auto()
    BUS_UNAVAILABLE = auto()
    INTERNAL_ERROR = auto()
    # unknown
    UNCLASSIFIED = auto()
    AUDIT_FAILED = auto()


class NextAction(StrEnum):
    REWRITE = auto()
    FIX_ENV = auto()
    MANUAL_REQUIRED = auto()
    STOP = auto()
