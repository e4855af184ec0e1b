"""How much of the successes' new code ran in the VM, overall and by subsystem."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from livesmith_benchmarks.evaluation.observed import Observed, Result
from livesmith_contracts.base import Model
from livesmith_contracts.exercise import Exercised
from livesmith_contracts.report import Report


class Shares(Model):
    successes: int
    # A success in which a changed line ran counts in both.
    function_entered: int
    changed_line_ran: int
    function_entered_share: float
    changed_line_ran_share: float


class ExercisedShares(Model):
    overall: Shares | None
    by_subsystem: dict[str, Shares]
    # Successes whose verification did not record what ran. No share counts them.
    unrecorded: int


def subsystem(report: Report) -> str | None:
    """The first two folders of the first C file that the fix changes, or else of its first file."""
    patched = report.patch_ir.files if report.patch_ir else ()
    files = [file.path for file in patched if file.compiled]
    files = files or [unit.file for unit in report.change_units]
    if not files:
        return None
    path = next((file for file in files if file.endswith(".c")), files[0])
    return "/".join(PurePosixPath(path).parent.parts[:2]) or path


def shares(observed: Sequence[Observed]) -> ExercisedShares:
    successes = [seen.report for seen in observed if seen.result is Result.SUCCESS]
    recorded = [report for report in successes if report.exercised]
    groups: dict[str, list[Report]] = defaultdict(list)
    for report in recorded:
        groups[subsystem(report) or "unknown"].append(report)
    return ExercisedShares(
        overall=_of(recorded) if recorded else None,
        by_subsystem={name: _of(groups[name]) for name in sorted(groups)},
        unrecorded=len(successes) - len(recorded),
    )


def _of(reports: Sequence[Report]) -> Shares:
    entered = sum(report.exercised is not Exercised.NONE for report in reports)
    ran = sum(report.exercised is Exercised.CHANGED_LINES for report in reports)
    return Shares(
        successes=len(reports),
        function_entered=entered,
        changed_line_ran=ran,
        function_entered_share=round(entered / len(reports), 4),
        changed_line_ran_share=round(ran / len(reports), 4),
    )
