"""What one case teaches: only what a verified module holds, and nothing that a person rejected."""

import re
from collections.abc import Iterator
from itertools import pairwise

from livesmith_advisor.memory.records import (
    EnvironmentMemory,
    FailureMemory,
    Lesson,
    Place,
    RewriteMemory,
    Signature,
    Teacher,
    fingerprint,
    strategy_id,
)
from livesmith_contracts import subjects
from livesmith_contracts.advice import Rewrite, Strategy, Substitution
from livesmith_contracts.analysis import ChangeUnits, SemanticRole
from livesmith_contracts.case import Attempt, Case
from livesmith_contracts.decisions import Failure
from livesmith_kernel.c.tokens import is_name, tokenize
from livesmith_runtime.blobs import Blobs

_RISKY = (
    Strategy.HOIST,
    Strategy.FOLLOW_FILE,
    Strategy.FOLLOW_FIELD,
    Strategy.RESTRUCTURE,
    Strategy.MODEL_PATCH,
    Strategy.MODEL_EDIT,
    Strategy.MODEL_CANDIDATE,
)
_RISKY_ROLES = (SemanticRole.LOCKING_ORDER, SemanticRole.REFCOUNT_LIFETIME)


def tokens(code: str) -> list[str]:
    return [token for token, _ in tokenize(code)]


def is_in(code: str, words: set[str]) -> bool:
    """Whether every name in one side of a substitution is among these."""
    return {token for token in tokens(code) if is_name(token) and token[0] != "$"} <= words


def added_words(patch: bytes) -> set[str]:
    lines = re.findall(r"^\+(?!\+\+ ).*", patch.decode(errors="replace"), re.MULTILINE)
    return set(re.findall(r"\w+", "\n".join(lines)))


def substitution_id(rule: Substitution) -> str:
    """By the names and their order alone, so that no respelling gets round a rejection."""
    sides = (rule.upstream, rule.target)
    if is_plain_rename(rule):
        sides = (tokens(rule.upstream)[0], tokens(rule.target)[0])
    return f"substitution:{' -> '.join(' '.join(tokens(side)) for side in sides)}"


def is_plain_rename(rule: Substitution) -> bool:
    """Any other was judged with one function's variables, values and context in view."""
    old, new = tokens(rule.upstream), tokens(rule.target)
    passes_on = old[1:] == new[1:] and all(word[0] in "$(,)" for word in old[1:])
    return rule.kind == "helper" and rule.function is None and bool(old and new) and passes_on


async def lesson_of(case: Case, position: int, blobs: Blobs) -> Lesson | None:
    lesson = Lesson(
        position=position,
        subject=subjects.case_subject(case.ref),
        kernel_version=case.submitted.target.release,
        confidential=case.submitted.settings.confidential,
    )
    if case.claim:
        return None  # a verdict on it is none on a patch
    if case.review and case.review.verdict == "rejected":
        # A verdict does not say which round was wrong, so it counts against all of them.
        ids = [strategy_id(Signature.of(why), made.strategy) for why, made, _ in _rounds(case)]
        ids += (
            substitution_id(rule) for made in case.rewrites_in_force for rule in made.substitutions
        )
        return lesson.model_copy(update={"rejected": tuple(ids)})
    if case.revocation:
        # What it took from memory would otherwise make the same success again, unasked.
        used = (rule for made in case.rewrites_in_force for rule in made.substitutions)
        ids = [substitution_id(rule) for rule in used if _is_recalled(rule)]
        return lesson.model_copy(update={"rejected": tuple(ids)})
    if not case.succeeded:
        return None
    teacher = Teacher(
        cve_id=case.ref.name,
        run_id=case.ref.run_id,
        position=position,
        approved_by=case.review.reviewer if case.review else None,
    )
    lesson = lesson.model_copy(update={"environment": _environment(case, teacher)})
    if not case.is_rewritten or (case.review is None and await _is_risky(case, blobs)):
        return lesson
    assert case.patch is not None
    rewrites = _rewrites(case, teacher, added_words(await blobs.get(case.patch)))
    failures = (_failure(case, why) for why, _, cured in _rounds(case) if cured)
    return lesson.model_copy(update={"rewrites": tuple(rewrites), "failures": tuple(failures)})


def _is_recalled(rule: Substitution) -> bool:
    return rule.basis == "memory" or rule.precedent is not None


def _rounds(case: Case) -> Iterator[tuple[Failure, Rewrite, bool]]:
    """Each failure, the rewrite in force that answered it, and whether it then went away."""

    def failure(attempt: Attempt) -> Failure:
        return attempt.rounds[-1].planned.failure

    for before, after in pairwise(case.attempts[-len(case.rewrites_in_force) - 1 :]):
        assert after.prepared.rewrite is not None
        again = after.rounds and Signature.of(failure(after)) == Signature.of(failure(before))
        yield failure(before), after.prepared.rewrite, not again


def _places(made: Rewrite) -> tuple[Place, ...]:
    return tuple(dict.fromkeys(Place(file=e.file, function=e.function) for e in made.edits))


async def _is_risky(case: Case, blobs: Blobs) -> bool:
    """The checker may prove one of these for its own fix. That says nothing of another."""
    assert case.analysis is not None
    units = (await blobs.get_model(case.analysis.change_units, ChangeUnits)).units
    risky = {
        Place(file=u.file, function=u.function) for u in units if u.semantic_role in _RISKY_ROLES
    }
    return any(
        made.strategy in _RISKY
        or risky.intersection(_places(made))
        or any(rule.basis == "guess" or rule.kind == "field" for rule in made.substitutions)
        for made in case.rewrites_in_force
    )


def _rewrites(case: Case, teacher: Teacher, verified: set[str]) -> Iterator[RewriteMemory]:
    for why, made, cured in _rounds(case):
        record = RewriteMemory(
            memory_id=strategy_id(Signature.of(why), made.strategy),
            kernel_version=case.submitted.target.release,
            applies_when=Signature.of(why),
            rewrite_action=made.strategy,
            validated_by=teacher,
        )
        if cured:
            yield record
        for rule in made.substitutions:
            # Memory does not teach itself, and a later round may have written this one over.
            if not _is_recalled(rule) and is_in(rule.target, verified):
                yield record.model_copy(
                    update={
                        "memory_id": substitution_id(rule),
                        "substitution": rule,
                        "only_in": None if is_plain_rename(rule) else _places(made),
                    }
                )


def _failure(case: Case, failure: Failure) -> FailureMemory:
    return FailureMemory(
        memory_id=f"failure:{failure.category}:{Signature.of(failure)}",
        kernel_version=case.submitted.target.release,
        category=failure.category,
        reason_code=failure.reason_code,
        signature=Signature.of(failure),
        log_patterns=tuple(signal.pattern for signal in failure.signals[:1]),
        observed_in=(case.ref.name,),
        confidence="confirmed_by_review" if case.review else "confirmed_by_build",
    )


def _environment(case: Case, teacher: Teacher) -> EnvironmentMemory:
    target, build, verify = case.submitted.target, case.attempts[-1].build, case.attempts[-1].verify
    assert build is not None and verify is not None
    parts = (part.model_dump_json() for part in (target, build.environment, verify.environment))
    return EnvironmentMemory(
        memory_id=f"environment:{fingerprint(*parts)}",
        kernel_version=target.release,
        target=target,
        build=build.environment,
        vm=verify.environment,
        uname_r=verify.verification.uname_r,
        validated_by=teacher,
    )
