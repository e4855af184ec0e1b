"""What was concluded, and on what grounds."""

from datetime import datetime
from typing import Literal, Self

from pydantic import model_validator

from livesmith_contracts.base import CaseName, Model, RunId, Sha256
from livesmith_contracts.codes import (
    FailureCategory,
    NextAction,
    ReasonCode,
    SkipReason,
    Status,
    StepName,
)


def in_a_sentence(reason: str) -> str:
    """A person's reason keeps its line breaks only where it stands alone."""
    return " ".join(reason.split())


class Decision(Model):
    facts: tuple[str, ...]
    options: tuple[str, ...]
    chosen: str
    reason: str
    next_check: str
    rules_digest: str | None = None


class Signal(Model):
    rule: str
    pattern: str
    excerpt: str
    source: str
    line_start: int
    line_end: int


class Location(Model):
    file: str | None = None
    function: str | None = None
    symbol: str | None = None


class AffectedChange(Model):
    change_id: str
    file: str
    function: str | None


class Failure(Model):
    """failure.json. `next_step` is for a person, `next_action` for a program."""

    stage: StepName
    category: FailureCategory
    reason_code: ReasonCode
    severity: Literal["low", "medium", "high"] = "high"
    retryable: bool = False
    next_action: NextAction = NextAction.MANUAL_REQUIRED
    summary: str
    next_step: str
    signals: tuple[Signal, ...] = ()
    location: Location = Location()
    affected_change: AffectedChange | None = None
    evidence: tuple[str, ...] = ()
    # Low where a message matched, and says neither in which file nor in which function.
    confidence: Literal["high", "low"] = "high"


class Skip(Model):
    reason: SkipReason
    summary: str
    next_step: str


class Revocation(Model):
    """Who withdrew which success, when, and why."""

    cve_id: CaseName
    run_id: RunId
    module_sha256: Sha256
    patch_sha256: Sha256
    reviewer: str
    actor: str
    time: datetime
    reason: str

    def __str__(self) -> str:
        return (
            f"{self.reviewer} revoked {self.cve_id} of run {self.run_id} on "
            f"{self.time:%Y-%m-%d %H:%M} UTC: {in_a_sentence(self.reason)}"
        )


class Ruling(Model):
    """A person's decision about a module or its patch. It holds on that kernel, in every run."""

    kind: Literal["approved", "rejected", "revoked", "reinstated"]
    # The case in which it was given.
    cve_id: CaseName
    run_id: RunId
    module_sha256: Sha256
    patch_sha256: Sha256
    reviewer: str
    actor: str
    time: datetime
    reason: str
    # Of an approval: what the person was asked to judge.
    doubts: tuple[str, ...] = ()

    @property
    def bars(self) -> bool:
        return self.kind in ("rejected", "revoked")

    def as_revocation(self) -> Revocation:
        return Revocation(**self.model_dump(exclude={"kind", "doubts"}))

    def __str__(self) -> str:
        return (
            f"{self.reviewer} {self.kind} {self.cve_id} of run {self.run_id} on "
            f"{self.time:%Y-%m-%d %H:%M} UTC: {in_a_sentence(self.reason)}"
        )


class Outcome(Model):
    """How one generation of a case ended."""

    status: Status
    skip: Skip | None = None
    failure: Failure | None = None

    @model_validator(mode="after")
    def _gives_its_reason(self) -> Self:
        if (self.status is Status.SKIPPED) != (self.skip is not None):
            raise ValueError("a skip, and only a skip, has a skip reason")
        if (self.status in (Status.FAILED, Status.MANUAL_REQUIRED)) != (self.failure is not None):
            raise ValueError("failed and manual_required, and only they, have a failure")
        return self
