"""Tries a case again when its patch could not be had, or its environment failed."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from livesmith_cases.watch.cases import WatchedCases
from livesmith_cases.watch.state import KernelWatch
from livesmith_contracts.case import Case, can_retry
from livesmith_contracts.codes import FailureCategory, ReasonCode
from livesmith_contracts.events import CaseRetried
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Author, Draft

NEVER = datetime.max.replace(tzinfo=UTC)
MAX_TRIES = 16
_LONGEST_PAUSE = timedelta(days=7)


def pause_after(failures: int, first_minutes: float) -> timedelta:
    first = timedelta(minutes=first_minutes)
    return min(first * (1 << min(failures - 1, 20)), max(first, _LONGEST_PAUSE))


@dataclass(frozen=True)
class Retries:
    first_minutes: float
    # Without the web or a clone, a missing patch comes only as a file, which makes a new case.
    can_fetch: bool

    def due_at(self, case: Case | None) -> datetime | None:
        failure = case.outcome.failure if case and case.outcome and can_retry(case) else None
        if not (case and failure) or case.inputs.problem:  # a mended file is a changed record
            return None
        if failure.reason_code is ReasonCode.PATCH_FETCH_FAILED:
            may_pass = self.can_fetch
        else:
            may_pass = failure.category is FailureCategory.ENV_MISSING
        if not may_pass or case.generation >= MAX_TRIES:
            return None
        return case.transitions[-1].timestamp + pause_after(case.generation, self.first_minutes)


async def retry_what_is_due(
    bus: Bus,
    author: Author,
    watch: KernelWatch,
    cases: WatchedCases,
    retries: Retries,
    now: datetime,
) -> datetime:
    """Gives the time at which the next is due."""
    times = [NEVER]
    for _, member in cases.answering(watch):
        if (due := retries.due_at(member.history.case)) and due > now:
            times.append(due)
        elif due:
            position = await bus.log.position()

            def if_still_due(case: Case | None, position: int = position) -> Draft | None:
                if not (case and (due := retries.due_at(case)) and due <= now):
                    return None
                return Draft(CaseRetried(inputs=case.inputs, memory_position=position))

            await bus.log.append(member.history, author, if_still_due)
    return min(times)
