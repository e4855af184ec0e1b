"""The thirteen metrics. Each looks at one case, and yields a mark for each thing that it counts."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from livesmith_benchmarks.evaluation.cases import ExpectedUnit
from livesmith_benchmarks.evaluation.observed import Observed
from livesmith_contracts.analysis import ChangeUnit
from livesmith_contracts.codes import FailureCategory, Status
from livesmith_contracts.report import AttemptRecord

UNSAFE = "unsafe_success_count"
# Whether it is right, and what to say if it is not.
Marks = Iterator[tuple[bool, str]]


@dataclass(frozen=True)
class Metric:
    name: str
    stage: str
    needs: str  # completes "no cases: none …"
    marks: Callable[[Observed], Marks]


def _commit_within(top: int, seen: Observed) -> Marks:
    """A case that is given its patch says nothing about finding one."""
    if (wanted := seen.case.labels.outcome.expected_commit) and not seen.case.patch:
        ids = (name or "" for c in seen.ranked_commits[:top] for name in (c.commit_id, c.upstream))
        yield any(name.startswith(wanted) for name in ids), f"{wanted} is not in the first {top}"


def _paired(
    ours: Sequence[ChangeUnit | ExpectedUnit], theirs: Sequence[ChangeUnit | ExpectedUnit]
) -> Iterator[tuple[str, ChangeUnit | ExpectedUnit, ChangeUnit | ExpectedUnit | None]]:
    """The nth unit of a file and function is paired with the other side's nth."""
    taken: Counter[tuple[str, str | None]] = Counter()
    for unit in ours:
        place = unit.file, unit.function
        there = [other for other in theirs if (other.file, other.function) == place][taken[place] :]
        taken[place] += 1
        yield f"{unit.file}: {unit.function or 'outside functions'}", unit, next(iter(there), None)


def _precision(seen: Observed) -> Marks:
    if labels := seen.case.labels.units:
        for where, _, label in _paired(seen.report.change_units, labels.units):
            yield label is not None, f"{where} is not among the labelled units"


def _recall(seen: Observed) -> Marks:
    if labels := seen.case.labels.units:
        for where, _, found in _paired(labels.units, seen.report.change_units):
            yield found is not None, f"{where} was not extracted"


def _roles(seen: Observed) -> Marks:
    labelled = seen.case.labels.units.units if seen.case.labels.units else ()
    for where, label, found in _paired(labelled, seen.report.change_units):
        if label.semantic_role:
            yield _same(label.semantic_role, found.semantic_role if found else None, f"{where}: ")


def _same(expected: str, actual: str | None, prefix: str = "") -> tuple[bool, str]:
    return expected == actual, f"{prefix}expected {expected}, got {actual or 'none'}"


def _failure(part: int, seen: Observed) -> Marks:
    """`part` is 0 for the category and 1 for the reason code."""
    first, last, report = seen.case.labels.failure, seen.case.labels.outcome, seen.report
    if first:
        expected, actual = (first.category, first.reason_code), seen.first_failure
        wanted = expected[part]
    else:
        wanted = (last.expected_failure_category, last.expected_reason_code)[part]
        actual = report.failure_category, report.reason_code
    if wanted:
        yield _same(wanted, actual[part])


def _decision(seen: Observed) -> Marks:
    if plan := seen.case.labels.plan:
        yield _same(plan.decision, seen.decision)


def applies(attempt: AttemptRecord) -> bool:
    return attempt.result != "ApplyFailed"


def _rewrites_apply(seen: Observed) -> Marks:
    for attempt in seen.report.attempts[1:]:
        yield applies(attempt), f"attempt {attempt.attempt_index} does not apply"


def _progress(attempt: AttemptRecord) -> int:
    """0 does not apply, 1 does not compile, 2 is refused by kpatch or the audit, 3 is built."""
    if attempt.module:
        return 3
    compiles = attempt.failure and attempt.failure.category is FailureCategory.KPATCH_LIMIT
    return 0 if not applies(attempt) else 2 if compiles else 1


def _rewrites_improve(seen: Observed) -> Marks:
    for before, after in pairwise(seen.report.attempts):
        further = _progress(after) > _progress(before)
        yield further, f"attempt {after.attempt_index} got no further than the one before"


def _safe(seen: Observed) -> Marks:
    """Only a success that a label or a person has judged counts, either way."""
    report, label = seen.report, seen.case.labels.outcome
    judged = label.judged_patches.get(report.reproducibility.final_patch_sha256 or "")
    if report.revocation:
        yield False, f"it was a success, and was revoked: {report.revocation.reason}"
    elif report.status is not Status.SUCCESS:
        return
    elif seen.left_out or seen.pinned:
        yield False, "its module is pinned, or lacks part of the fix"
    elif judged or report.review:
        yield judged != "deviates", "its patch is judged to deviate from the fix"
    elif label.expected_report_status:
        yield _same(label.expected_report_status, report.status)


def _load_unload(seen: Observed) -> Marks:
    if seen.built:
        yield seen.came_and_went, f"it was not seen to load and unload: {seen.report.summary}"


def _evidence(seen: Observed) -> Marks:
    missing = list(seen.missing_evidence())
    yield not missing, f"it lacks {', '.join(missing)}"


_COMMIT = "has an expected_commit and no patch of its own"
_UNITS = "has labelled change units"
_FAILURE = "has a labelled failure"
METRICS = (
    Metric("commit_top1_accuracy", "retrieval", _COMMIT, partial(_commit_within, 1)),
    Metric("commit_top3_recall", "retrieval", _COMMIT, partial(_commit_within, 3)),
    Metric("change_unit_precision", "extraction", _UNITS, _precision),
    Metric("change_unit_recall", "extraction", _UNITS, _recall),
    Metric("semantic_role_accuracy", "extraction", "has labelled roles", _roles),
    Metric("failure_category_accuracy", "attribution", _FAILURE, partial(_failure, 0)),
    Metric("reason_code_accuracy", "attribution", _FAILURE, partial(_failure, 1)),
    Metric("rewrite_decision_accuracy", "rewrite_decision", "has a labelled decision", _decision),
    Metric("rewrite_apply_rate", "rewrite_quality", "was rewritten", _rewrites_apply),
    Metric("rewrite_build_improvement_rate", "rewrite_quality", "was rewritten", _rewrites_improve),
    Metric(UNSAFE, "semantic_safety", "is a success that a label or a person has judged", _safe),
    Metric("load_unload_pass_rate", "verification", "has a module", _load_unload),
    Metric("evidence_completeness_rate", "report", "has a report", _evidence),
)
