"""Says of each changed line whether it ran, from the instructions that were seen to."""

from livesmith_contracts.exercise import (
    ChangedCode,
    ChangedLine,
    CheckOutcome,
    Code,
    LineEvidence,
    LineSeen,
    LineState,
)
from livesmith_verifier.executed import Executed, Sighting, earliest


def first_ran(code: Code | None, executed: Executed) -> Sighting:
    """By the rule that `Code` gives."""
    if code is None:
        return None
    groups = filter(None, (code.instructions, code.statement_starts))
    needed = [earliest([executed.first_ran(span) for span in spans]) for spans in groups]
    if not code.instructions or any(each is False for each in needed):
        return None if code.partial else False
    return None if None in needed else max(filter(None, needed))


def of(changed: ChangedCode, executed: Executed, *, is_whole: bool = True) -> LineEvidence:
    return LineEvidence(lines=tuple(_line(line, executed, is_whole) for line in changed.lines))


def _line(line: ChangedLine, executed: Executed, is_whole: bool) -> LineSeen:
    period = first_ran(line.code, executed)
    if line.code is not None and not line.code.instructions:
        state = LineState.NO_CODE
    elif period is None or not (period or is_whole):
        state = LineState.UNKNOWN
    else:
        state = LineState.RAN if period else LineState.NOT_RUN
    return LineSeen(
        file=line.file,
        line=line.line,
        text=line.text,
        state=state,
        under=executed.periods[period - 1] if period else None,
        check=_check(line, state, executed),
        rejects=line.rejects,
    )


def _check(line: ChangedLine, state: LineState, executed: Executed) -> CheckOutcome | None:
    if line.branch is None:
        return None
    taken = first_ran(line.branch, executed) if line.branch.instructions else None
    if taken:
        return CheckOutcome.HELD
    if state is LineState.RAN:
        return CheckOutcome.NEVER_HELD if taken is False else CheckOutcome.EVALUATED
    return CheckOutcome.NOT_EVALUATED if state is LineState.NOT_RUN else None


def generated_not_run(changed: ChangedCode, executed: Executed) -> tuple[str, ...]:
    generated = (function for function in changed.added_functions if function.generated)
    return tuple(each.name for each in generated if not first_ran(each.code, executed))


def may_have_refused(evidence: LineEvidence) -> bool:
    return any(line.check in (CheckOutcome.HELD, CheckOutcome.EVALUATED) for line in evidence.lines)
