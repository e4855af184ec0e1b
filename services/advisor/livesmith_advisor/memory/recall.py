"""Memory as it stands at one position of the log, and what it has to say about a failure. Pure."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

from livesmith_advisor.memory.lessons import is_in, is_plain_rename, tokens
from livesmith_advisor.memory.records import (
    EnvironmentMemory,
    FailureMemory,
    Lesson,
    Place,
    RewriteMemory,
    Signature,
    Teacher,
    unwithdrawn,
)
from livesmith_contracts.advice import Precedent, Strategy, Substitution
from livesmith_contracts.decisions import Failure

MAX_OFFERED = 50


@dataclass(frozen=True)
class Memory:
    """Of one kernel release. Each record is as the first case to teach it did."""

    failures: tuple[FailureMemory, ...]
    rewrites: tuple[RewriteMemory, ...]
    environments: tuple[EnvironmentMemory, ...]

    @classmethod
    def of(cls, lessons: Sequence[Lesson], release: str, *, confidential: bool = True) -> Self:
        """A record names its CVE, so a confidential case teaches only those who may know of it."""
        own = [lesson for lesson in lessons if lesson.kernel_version == release]
        rejected = {name for lesson in own for name in lesson.rejected}
        standing = [
            lesson for lesson in unwithdrawn(own) if confidential or not lesson.confidential
        ]
        rewrites: dict[tuple[str, object], RewriteMemory] = {}
        for record in (record for lesson in standing for record in lesson.rewrites):
            key, is_approved = (record.memory_id, record.only_in), record.validated_by.approved_by
            # An approval is of one module. It does not put a strategy first for any other.
            if record.memory_id in rejected or (is_approved and record.substitution is None):
                continue
            if key not in rewrites or (rewrites[key].validated_by.approved_by and not is_approved):
                rewrites[key] = record
        failures: dict[str, FailureMemory] = {}
        for failure in (failure for lesson in standing for failure in lesson.failures):
            first = failures.get(failure.memory_id, failure)
            seen = tuple(dict.fromkeys(first.observed_in + failure.observed_in))
            failures[failure.memory_id] = first.model_copy(update={"observed_in": seen})
        environments = filter(None, (lesson.environment for lesson in standing))
        return cls(tuple(failures.values()), tuple(rewrites.values()), tuple(environments))

    def cures(self, failure: Failure, allowed: Collection[Strategy]) -> list[RewriteMemory]:
        """The strategies that worked for it before, among those that the log at hand allows."""
        signature = Signature.of(failure)
        return [
            record
            for record in self.rewrites
            if record.substitution is None and record.applies_when == signature
            if record.rewrite_action in allowed
        ]

    def substitutions(self, words: set[str], places: Collection[Place]) -> list[Substitution]:
        """For a patch that adds these words. Where two cases disagree, neither is offered."""
        found: dict[tuple[str, ...], dict[str, Substitution]] = defaultdict(dict)
        for record in self.rewrites:
            rule = record.substitution
            holds = record.only_in is None or (places and set(places) <= set(record.only_in))
            if rule and holds and is_in(rule.upstream, words):
                offer = _offer(rule, record.validated_by)
                about = tokens(rule.upstream)[: 1 if is_plain_rename(rule) else None]
                found[tuple(about)].setdefault(record.memory_id, offer)
        agreed = (offers for offers in found.values() if len(offers) == 1)
        return [offer for offers in agreed for offer in offers.values()][:MAX_OFFERED]


def _offer(rule: Substitution, teacher: Teacher) -> Substitution:
    """What rests on a person's word for another module is a guess, and needs its own review."""
    return rule.model_copy(
        update={
            "basis": "guess" if teacher.approved_by else "memory",
            "evidence": f"Verified for {teacher}.",
            "precedent": Precedent(**teacher.model_dump(exclude={"position"})),
        }
    )
