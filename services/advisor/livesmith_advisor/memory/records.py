"""What is remembered. Each record holds for one kernel release, and names its source."""

from collections.abc import Sequence
from typing import Literal, Self

from livesmith_contracts.advice import Precedent, Strategy, Substitution
from livesmith_contracts.base import Model, digest
from livesmith_contracts.codes import FailureCategory, ReasonCode
from livesmith_contracts.decisions import Failure
from livesmith_contracts.evidence import Environment
from livesmith_contracts.inputs import TargetPin


class Teacher(Precedent):
    position: int  # of the event that made it a success


class Place(Model):
    file: str
    function: str | None


class Signature(Model):
    """Two failures are the same if they are about one symbol or, without any, about one place."""

    reason_code: ReasonCode
    symbol: str | None = None
    file_path: str | None = None
    function_name: str | None = None

    @classmethod
    def of(cls, failure: Failure) -> Self:
        if failure.location.symbol:
            return cls(reason_code=failure.reason_code, symbol=failure.location.symbol)
        where = failure.affected_change or failure.location
        return cls(
            reason_code=failure.reason_code, file_path=where.file, function_name=where.function
        )

    def __str__(self) -> str:
        about = (self.symbol, self.file_path, self.function_name)
        return ":".join((self.reason_code, *filter(None, about)))


class FailureMemory(Model):
    """A line of failure_memory.jsonl: a failure whose reading was confirmed by its cure."""

    memory_id: str
    kernel_version: str
    category: FailureCategory
    reason_code: ReasonCode
    signature: Signature
    log_patterns: tuple[str, ...]
    observed_in: tuple[str, ...]
    recommended_action: Literal["rewrite"] = "rewrite"
    confidence: Literal["confirmed_by_build", "confirmed_by_review"]


class RewriteMemory(Model):
    """A line of rewrite_memory.jsonl: a strategy for a failure, or a substitution that it made."""

    memory_id: str
    kernel_version: str
    applies_when: Signature
    rewrite_action: Strategy
    substitution: Substitution | None = None
    # Where a substitution is known to hold. None is anywhere in this kernel.
    only_in: tuple[Place, ...] | None = None
    validated_by: Teacher


class EnvironmentMemory(Model):
    """A line of environment_memory.jsonl: where a module was built and verified."""

    memory_id: str
    kernel_version: str
    target: TargetPin
    build: Environment
    vm: Environment
    uname_r: str | None
    validated_by: Teacher


class Lesson(Model):
    """What one message of the log adds to memory, or takes from it."""

    position: int
    subject: str
    kernel_version: str
    confidential: bool = False
    failures: tuple[FailureMemory, ...] = ()
    rewrites: tuple[RewriteMemory, ...] = ()
    environment: EnvironmentMemory | None = None
    # The ids of what a person has rejected.
    rejected: tuple[str, ...] = ()
    # The case's success was revoked, or something that this release cannot read has followed it.
    withdraws_case: bool = False


def unwithdrawn(lessons: Sequence[Lesson]) -> list[Lesson]:
    """A case that is retried after a revocation may teach again."""
    withdrawn = {lesson.subject: lesson.position for lesson in lessons if lesson.withdraws_case}
    return [lesson for lesson in lessons if lesson.position > withdrawn.get(lesson.subject, 0)]


def strategy_id(signature: Signature, strategy: Strategy) -> str:
    return f"rewrite:{signature}:{strategy}"


def fingerprint(*parts: str) -> str:
    return digest("\0".join(parts).encode())[:16]
