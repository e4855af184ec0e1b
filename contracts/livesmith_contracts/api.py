"""What the HTTP and MCP interfaces take and give. A task is a run, and its id is the run's."""

import base64
from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, ConfigDict, FailFast, Field, StringConstraints, model_validator

from livesmith_contracts.base import CaseName, Model, Release, RunId, Sha256
from livesmith_contracts.codes import Priority
from livesmith_contracts.inputs import MAX_ATTEMPTS, MAX_CHECK_BYTES, MAX_SERIES
from livesmith_contracts.report import CaseSummary

MIN_DIGEST = 12
MAX_REASON = 2000
MAX_PAGE = 1000
MAX_FILE_BYTES = 8 * 2**20
_PART = r"[A-Za-z0-9_][A-Za-z0-9_.-]*"

Verdict = Literal["approved", "rejected"]
CveId = Annotated[
    str,
    StringConstraints(pattern=r"^[Cc][Vv][Ee]-[0-9]{4}-[0-9]{4,19}$"),
    AfterValidator(str.upper),
]
IdempotencyKey = Annotated[str, StringConstraints(pattern=r"^[!-~]{1,128}$")]
Reason = Annotated[str, StringConstraints(pattern=r"\S", max_length=MAX_REASON)]
CaseFilter = Literal["success", "skipped", "manual_required", "failed", "in_progress", "candidate"]


class Role(StrEnum):
    """`host` can only check in. From `download` on, each may do what those before it may."""

    HOST = auto()
    DOWNLOAD = auto()
    READ = auto()
    SUBMIT = auto()
    APPROVE = auto()
    RELEASE = auto()
    ADMIN = auto()


class ArtifactKind(StrEnum):
    MODULE = auto()
    PACKAGE = auto()
    ORIGINAL_PATCH = auto()
    PATCH = auto()
    APPLY_LOG = auto()
    BUILD_LOG = auto()
    VERIFY_LOG = auto()
    DMESG = auto()
    AUDIT = auto()
    VERIFICATION = auto()
    LINE_EVIDENCE = auto()
    FAILURE = auto()
    PATCH_IR = auto()
    CHANGE_UNITS = auto()
    REWRITE_PLAN = auto()
    REWRITE_REASON = auto()
    STATE = auto()
    REVIEW_PAGE = auto()
    CANDIDATE_MODULE = auto()
    FOLDER = auto()


class Asked(Model):
    """A request. What it does not name is refused, never passed over."""

    # Each error costs about a kilobyte, so every list and object of a request stops at its first.
    # FastAPI hides a warning of pydantic's only while it makes its routes, so these are built now.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=False)

    @model_validator(mode="before")
    @classmethod
    def _with_one_unknown_at_most(cls, fields: object) -> object:
        if not isinstance(fields, dict):
            return fields
        known = cls.model_fields
        unknown = next((name for name in fields if name not in known), None)
        return {name: value for name, value in fields.items() if name in known or name == unknown}


class Upload(Asked):
    """A file. Its name is a label for reports, and is never opened."""

    name: str = Field(pattern=f"^{_PART}(/{_PART})*$", max_length=200)
    content: str
    encoding: Literal["utf-8", "base64"] = "utf-8"

    def data(self) -> bytes:
        if self.encoding == "base64":
            return base64.b64decode(self.content, validate=True)
        return self.content.encode()

    @model_validator(mode="after")
    def _decodes(self) -> Self:
        if len(self.data()) > MAX_FILE_BYTES:
            raise ValueError(f"a file may have {MAX_FILE_BYTES // 2**20} MiB")
        return self


class CaseFiles(Asked):
    """What `--fixes`, `--records` and `--checks` would have for one CVE."""

    fixes: Annotated[tuple[Upload, ...], FailFast()] = Field(
        (), max_length=MAX_SERIES, description="Patches, in order."
    )
    records: Annotated[tuple[Upload, ...], FailFast()] = Field((), max_length=20)
    check: Upload | None = Field(None, description="A functional check, named *.c or *.sh.")

    @model_validator(mode="after")
    def _has_a_usable_check(self) -> Self:
        if self.check and not self.check.name.endswith((".c", ".sh")):
            raise ValueError("a check's name ends in .c or .sh")
        if self.check and len(self.check.data()) > MAX_CHECK_BYTES:
            raise ValueError(f"a check may have {MAX_CHECK_BYTES // 2**20} MiB")
        return self


FilesByCve = Annotated[dict[CveId, CaseFiles], Field(fail_fast=True)]
_CaseNames = Annotated[tuple[CaseName, ...], FailFast()]
_Releases = Annotated[tuple[Release, ...], Field(min_length=1, max_length=8, fail_fast=True)]


class TaskRequest(Asked):
    cves: tuple[CveId, ...] = Field(min_length=1, fail_fast=True)
    kernel_version: Release | _Releases
    priority: Priority = Priority.NORMAL
    offline: bool = False
    confidential: bool = False
    max_attempts: int = Field(MAX_ATTEMPTS, ge=1, le=MAX_ATTEMPTS)
    files: FilesByCve = {}
    idempotency_key: IdempotencyKey | None = None


class CancelRequest(Asked):
    cves: _CaseNames = Field((), description="Only these. By default, all that are open.")


class RetryRequest(Asked):
    cves: _CaseNames = Field((), description="By default: failed, manual and cancelled.")
    files: FilesByCve = {}


class ReviewRequest(Asked):
    verdict: Verdict
    digest: str = Field(
        pattern=f"^[0-9a-f]{{{MIN_DIGEST},64}}$",
        description="The SHA-256 of the module that you read about, or its first digits.",
    )
    reason: Reason


class Task(Model):
    task_id: RunId
    state: Literal["running", "finished"]
    kernel_versions: tuple[str, ...]
    priority: Priority
    submitted_by: str
    created_at: datetime
    finished_at: datetime | None
    total: int
    counts: dict[str, int]
    candidates: int
    position: int = Field(description="Of the task's newest event in the log.")
    bundle: bool = Field(False, description="True for the run that makes a bundle.")


class Accepted(Task):
    created: bool = Field(description="False where the idempotency key had made it already.")


class TaskStatus(Task):
    cases: tuple[CaseSummary, ...]
    next_offset: int | None


class Changed(Task):
    changed: tuple[str, ...] = Field(description="The cases that were cancelled or retried.")


class TaskList(Model):
    tasks: tuple[Task, ...]
    next_offset: int | None


class Unserved(Model):
    cases: dict[str, str] = Field(description="Why each waits, by its folder.")
    progress: dict[str, str] = Field(
        default={}, description="What the steps under way are doing, by their case's folder."
    )


class Reviewed(Model):
    case: CaseSummary
    note: str | None = Field(description="Set where the log had this verdict already.")


class ArtifactPart(Model):
    """A stretch of an artifact. `sha256` and `size` are those of the whole."""

    name: str
    sha256: Sha256
    size: int
    url: str
    encoding: Literal["utf-8", "base64"]
    content: str
    next_offset: int | None


class Problem(Model):
    error: str
    hint: str
