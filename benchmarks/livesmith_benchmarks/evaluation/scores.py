"""The three files of an evaluation."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean

from pydantic import RootModel

from livesmith_benchmarks.evaluation.exercised import ExercisedShares, shares, subsystem
from livesmith_benchmarks.evaluation.metrics import METRICS, UNSAFE, Metric, applies
from livesmith_benchmarks.evaluation.observed import Observed, Result
from livesmith_contracts import layout
from livesmith_contracts.analysis import RiskTag, SemanticRole
from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode, Status
from livesmith_contracts.exercise import Exercised
from livesmith_runtime import files

# What a person should look at even in a success.
_DELICATE = {
    *(SemanticRole.STRUCT_ABI_CHANGE, SemanticRole.INIT_PATH_CHANGE),
    *(SemanticRole.REFCOUNT_LIFETIME, SemanticRole.LOCKING_ORDER),
    *(RiskTag.STRUCT_ABI, RiskTag.INIT_FUNCTION, RiskTag.NO_FENTRY),
}


class FailedCase(Model):
    case_id: str
    metric: str
    reason: str


class Score(Model):
    value: int | float | None  # None where it has no cases, and `note` then says why
    right: int
    counted: int
    note: str | None
    failed_cases: tuple[FailedCase, ...]


class Miss(Model):
    case_id: str
    cause: str
    attempts: int
    detail: str


class ReviewItem(Model):
    case_id: str
    result: Result
    status: str  # approved, rejected, revoked, waiting or not_reviewed
    reviewer: str | None
    concerns: tuple[str, ...]


class Outcomes(Model):
    cases: int
    # Built, audited, loaded with its objects patched, and unloaded: successes and candidates.
    reached: int
    successes: int
    approved: int  # of the successes
    candidates: int
    pinned: int
    misses: int
    average_attempts: float | None  # of those reached
    average_attempts_of_all: float
    causes: dict[str, int]


class CaseResult(Model):
    """A line of case_results.jsonl"""

    case_id: str
    cve_id: str
    result: Result
    cause: str | None
    expected_status: Status | None
    actual_status: Status
    expected_change_id: str | None
    # Of the first failure, which a rewrite may have mended.
    failure_category: str | None
    reason_code: str | None
    rewrite_decision: str
    attempts: int
    strategies: tuple[str, ...]
    dry_run_passed: bool
    build_passed: bool
    verify_passed: bool
    subsystem: str | None
    exercised: Exercised | None
    headline: str | None
    patch_sha256: str | None
    report: str


class EvaluationSummary(Model):
    """evaluation_summary.json"""

    dataset_version: str
    kernel_version: str
    livesmith_versions: tuple[str, ...]
    runs: tuple[str, ...]
    metrics: dict[str, int | float | None]
    no_cases: dict[str, str]
    failed_cases: tuple[FailedCase, ...]
    outcomes: Outcomes
    exercised: ExercisedShares
    misses: tuple[Miss, ...]
    review: tuple[ReviewItem, ...]
    # Cases of the folder that the runs do not hold. No figure counts them.
    not_run: tuple[str, ...]


@dataclass(frozen=True)
class Evaluation:
    summary: EvaluationSummary
    cases: list[CaseResult]
    by_stage: dict[str, dict[str, Score]]

    @property
    def is_well(self) -> bool:
        as_labelled = all(c.expected_status in (None, c.actual_status) for c in self.cases)
        return as_labelled and not self.summary.metrics[UNSAFE]

    def write(self, parent: Path) -> Path:
        """Into a new folder, so that no earlier score is ever replaced."""
        parent.mkdir(parents=True, exist_ok=True)
        stamp = f"run_{datetime.now(UTC):%Y%m%d_%H%M}"
        for number in itertools.count(1):
            folder = parent / (stamp if number == 1 else f"{stamp}_{number}")
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
        breakdown = RootModel[dict[str, dict[str, Score]]](self.by_stage).model_dump_json(indent=2)
        lines = "".join(f"{case.model_dump_json()}\n" for case in self.cases)
        files.write_atomically(folder / "metric_breakdown.json", f"{breakdown}\n".encode())
        files.write_atomically(folder / "case_results.jsonl", lines.encode())
        files.write_atomically(folder / "evaluation_summary.json", self.summary.to_json())
        return folder


def evaluate(dataset: str, observed: Sequence[Observed], not_run: Sequence[str] = ()) -> Evaluation:
    scores = {metric.name: _score(metric, observed) for metric in METRICS}
    by_stage: dict[str, dict[str, Score]] = {}
    for metric in METRICS:
        by_stage.setdefault(metric.stage, {})[metric.name] = scores[metric.name]
    misses = [_miss(seen) for seen in observed if seen.result is Result.MISS]
    reports = [seen.report for seen in observed]
    summary = EvaluationSummary(
        dataset_version=dataset,
        kernel_version=reports[0].kernel_version,
        livesmith_versions=tuple(sorted({r.reproducibility.livesmith_version for r in reports})),
        runs=tuple(sorted({report.run_id for report in reports})),
        metrics={name: score.value for name, score in scores.items()},
        no_cases={name: score.note for name, score in scores.items() if score.note},
        failed_cases=tuple(case for score in scores.values() for case in score.failed_cases),
        outcomes=_outcomes(observed, misses),
        exercised=shares(observed),
        misses=tuple(misses),
        review=tuple(filter(None, map(_review, observed))),
        not_run=tuple(not_run),
    )
    return Evaluation(summary, [_case_result(seen) for seen in observed], by_stage)


def _score(metric: Metric, observed: Sequence[Observed]) -> Score:
    marks = [(seen.case.name, *mark) for seen in observed for mark in metric.marks(seen)]
    wrong = [
        FailedCase(case_id=n, metric=metric.name, reason=why) for n, ok, why in marks if not ok
    ]
    right = len(marks) - len(wrong)
    value = None if not marks else len(wrong) if metric.name == UNSAFE else right / len(marks)
    return Score(
        value=value and round(value, 4),
        right=right,
        counted=len(marks),
        note=None if marks else f"no cases: none {metric.needs}",
        failed_cases=tuple(wrong),
    )


def _outcomes(observed: Sequence[Observed], misses: Sequence[Miss]) -> Outcomes:
    counts = Counter(seen.result for seen in observed)
    reached = [s for s in observed if s.result in (Result.SUCCESS, Result.CANDIDATE)]

    def average(some: Sequence[Observed]) -> float:
        return round(fmean(len(seen.report.attempts) for seen in some), 2)

    return Outcomes(
        cases=len(observed),
        reached=len(reached),
        successes=counts[Result.SUCCESS],
        approved=sum(seen.report.review is not None for seen in reached),
        candidates=counts[Result.CANDIDATE],
        pinned=counts[Result.PINNED],
        misses=len(misses),
        average_attempts=average(reached) if reached else None,
        average_attempts_of_all=average(observed),
        causes=dict(Counter(miss.cause for miss in misses).most_common()),
    )


def _miss(seen: Observed) -> Miss:
    report = seen.report
    cause, detail = str(report.skip_reason or report.reason_code), report.summary
    if seen.left_out:
        cause, detail = ReasonCode.FIX_NOT_IN_MODULE, f"It lacks {', '.join(seen.left_out)}."
    return Miss(case_id=seen.case.name, cause=cause, attempts=len(report.attempts), detail=detail)


def _review(seen: Observed) -> ReviewItem | None:
    report = seen.report
    marks = [mark for unit in report.change_units for mark in (unit.semantic_role, *unit.risk_tags)]
    concerns = [str(mark) for mark in (*marks, seen.first_failure[1]) if mark in _DELICATE]
    concerns += report.candidate.to_judge if report.candidate else ()
    status, reviewer = "waiting" if report.candidate else "not_reviewed", None
    if report.revocation:
        status, reviewer = "revoked", report.revocation.reviewer
    elif report.review:
        status, reviewer = report.review.verdict, report.review.reviewer
    if not (concerns or reviewer or seen.result is Result.PINNED):
        return None
    return ReviewItem(
        case_id=seen.case.name,
        result=seen.result,
        status=status,
        reviewer=reviewer,
        concerns=tuple(dict.fromkeys(concerns)),
    )


def _case_result(seen: Observed) -> CaseResult:
    report, labels = seen.report, seen.case.labels
    category, code = seen.first_failure
    units = labels.units.units if labels.units else ()
    return CaseResult(
        case_id=seen.case.name,
        cve_id=report.cve_id,
        result=seen.result,
        cause=_miss(seen).cause if seen.result is Result.MISS else None,
        expected_status=labels.outcome.expected_report_status,
        actual_status=report.status,
        expected_change_id=units[0].change_id if units else None,
        failure_category=category,
        reason_code=code,
        rewrite_decision=seen.decision,
        attempts=len(report.attempts),
        strategies=tuple(made.rewrite.strategy for made in report.rewrites if made.rewrite),
        dry_run_passed=bool(report.attempts) and applies(report.attempts[-1]),
        build_passed=seen.built,
        verify_passed=bool(report.verification and report.verification.result == "passed"),
        subsystem=subsystem(report),
        exercised=report.exercised,
        headline=report.headline,
        patch_sha256=report.reproducibility.final_patch_sha256,
        report=str(seen.folder / layout.REPORT),
    )
