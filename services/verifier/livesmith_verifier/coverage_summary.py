"""Sums up how much of a fix ran, in counts and in one sentence that claims no more."""

from collections import Counter
from collections.abc import Sequence

from livesmith_contracts.exercise import (
    Exercise,
    Exercised,
    LineCounts,
    LineEvidence,
    LineState,
    WorkloadRun,
)
from livesmith_runtime.text import first_few
from livesmith_verifier.observations import Observations


def exercise(
    seen: Observations, evidence: LineEvidence, runs: Sequence[WorkloadRun], why_none: str
) -> Exercise:
    counts = LineCounts.model_validate(Counter(line.state.value for line in evidence.lines))
    entered = [label for label, ran in seen.ran.items() if ran]
    if counts.ran:
        exercised, what = Exercised.CHANGED_LINES, _lines_that_ran(evidence, counts)
    elif entered:
        exercised, what = Exercised.FUNCTION, _only_entered(entered, counts)
    else:
        exercised, what = Exercised.NONE, _never_ran(seen, runs, why_none)
    headline = f"Redirected; {what}{_comparison(runs, exercised)}."
    return Exercise(
        exercised=exercised,
        headline=headline if seen.level >= 2 else "The livepatch was not seen to take effect.",
        method=seen.line_method,
        lines=counts,
        workloads=tuple(runs),
        generated_not_run=seen.generated_not_run,
    )


def _with_code(counts: LineCounts) -> int:
    return counts.ran + counts.not_run + counts.unknown


def _lines_that_ran(evidence: LineEvidence, counts: LineCounts) -> str:
    total = _with_code(counts)
    share = "the changed line" if total == 1 else f"{counts.ran} of {total} changed lines"
    ran = (line for line in evidence.lines if line.state is LineState.RAN)
    names = [*dict.fromkeys(line.under or "the transition" for line in ran)]
    return f"{share} ran under {_and(names)}"


def _only_entered(entered: Sequence[str], counts: LineCounts) -> str:
    ran = f"the new {first_few(entered, 2)} ran"
    if not (total := _with_code(counts)):
        return f"{ran}, and no changed line has code of its own" if counts.no_code else ran
    if counts.unknown:
        return f"{ran}, but no changed line was seen to"
    if total == 1:
        return f"{ran}, but its changed line did not"
    return f"{ran}, but none of the {total} changed lines did"


def _never_ran(seen: Observations, runs: Sequence[WorkloadRun], why_none: str) -> str:
    if seen.unwatched or not seen.cycles:
        return "whether the new code ran is unknown"
    tried = [run.name for run in runs if run.result != "set_aside"]
    why = why_none or f"{_and(tried)} reached it only without the livepatch"
    return f"the new code never ran: {why}"


def _comparison(runs: Sequence[WorkloadRun], exercised: Exercised) -> str:
    if different := [run.name for run in runs if run.result == "different"]:
        return f", and {_and(different)} behaved differently"
    all_same = runs and all(run.result == "same" for run in runs)
    return ", with no difference" if all_same and exercised is not Exercised.NONE else ""


def _and(names: Sequence[str]) -> str:
    if 1 < len(names) <= 3:
        return f"{', '.join(names[:-1])} and {names[-1]}"
    return first_few(names, 3)
