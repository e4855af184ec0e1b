"""A run on the terminal: while it goes on, and as a table."""

import heapq
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Group, RenderableType
from rich.text import Text

from livesmith import console
from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout, subjects
from livesmith_contracts.case import DEFERRED
from livesmith_contracts.codes import Stage, Status
from livesmith_contracts.events import CaseRef
from livesmith_contracts.report import CaseSummary, Summary
from livesmith_reporter import summary as summaries
from livesmith_runtime.live_workers import Presence, StepProgress, lack
from livesmith_runtime.text import one_line

_STYLES = {
    Status.SUCCESS: "green",
    Status.SKIPPED: "cyan",
    Status.MANUAL_REQUIRED: "yellow",
    Status.FAILED: "red",
}
_DOING = {
    Stage.TASK_CREATED: "resolving",
    Stage.PATCH_FETCHED: "analysing",
    Stage.TARGET_CHECKED: "applying",
    Stage.REWRITE_PLANNED: "rewriting",
    Stage.REWRITE_REFUSED: "planning another rewrite",
    Stage.LOOKUPS_ANSWERED: "asking the model",
    Stage.PATCH_APPLIED: "queued to build",
    Stage.BUILD_RUNNING: "building",
    Stage.BUILD_SUCCEEDED: "queued to verify",
    Stage.LOAD_TESTING: "verifying in a VM",
}
_WORTH_A_LINE = 5  # seconds


@dataclass(frozen=True)
class _Row:
    folder: str
    state: Text
    ended: bool
    since: float
    headline: str


def state(case: CaseSummary) -> Text:
    if case.status is None:
        return Text(_DOING.get(case.stage, "classifying the failure"))
    return Text(f"{case.status} ({summaries.detail(case)})", _STYLES[case.status])


def line(case: CaseSummary, shown: Text) -> str:
    """What is said of a case whose state has changed, where no table redraws."""
    headline = summaries.headline(case)
    return f"{case.folder}: {shown.plain}" + (f". {headline}" if headline else "")


def unserved(run: Run, present: Sequence[Presence]) -> dict[str, str]:
    """By case folder: the open steps that no running worker can take."""
    waiting = {}
    for member in run.members:
        case = None if member.history.ended else member.history.case
        work = subjects.open_work(case, run.id) if case else None
        if work and (why := lack(present, work[0], run.id, member.target.release)):
            waiting[summaries.case_folder(run, member)] = why
    return waiting


class LiveProgress:
    """A table that redraws on a terminal. Anywhere else, a line for each change, and `lines`."""

    def __init__(self, run: Run, steps: Callable[[], Iterable[StepProgress]]) -> None:
        self._run, self._steps = run, steps
        self._rows: dict[CaseRef, _Row] = {}

    def update(self, members: Sequence[Member]) -> None:
        for member in (member for member in members if member.history.stored):
            case, ref = member.history.case, member.history.ref
            row = summaries.case_summary(self._run, member)
            shown = state(row)
            if case and case.deferred and case.transitions[-1].reason == DEFERRED:
                shown = Text(DEFERRED)
            if ref not in self._rows or self._rows[ref].state.plain != shown.plain:
                ended, headline = row.status is not None, one_line(summaries.headline(row) or "")
                self._rows[ref] = _Row(row.folder, shown, ended, time.monotonic(), headline)
                if not console.err.is_terminal:
                    console.say(line(row, shown))

    def lines(self) -> list[str]:
        """Where the run stands, and what each step does that has been going for a while."""
        rows = self._rows.copy()
        slow = (s for s in self._steps() if s.seconds >= _WORTH_A_LINE and s.case in rows)
        return [*(f"{rows[step.case].folder}: {step}" for step in slow), self._footer(rows)]

    def _footer(self, rows: Mapping[CaseRef, _Row]) -> str:
        total = len(self._run.members)
        unsubmitted = f", and {len(rows)} are submitted" if len(rows) < total else ""
        return f"{sum(row.ended for row in rows.values())} of {total} cases have ended{unsubmitted}"

    def __rich__(self) -> RenderableType:
        rows, steps = self._rows.copy(), {step.case: step for step in self._steps()}
        shown, room = list(rows), max(console.err.height - 6, 3)
        if len(shown) > room:  # those that a worker has in hand, and then the latest changes
            shown = heapq.nlargest(room, shown, key=lambda ref: (ref in steps, rows[ref].since))
        table = console.table(("CVE", "State", "For", "Doing"), ())
        for ref in shown:
            row = rows[ref]
            seconds = "" if row.ended else f"{time.monotonic() - row.since:.0f} s"
            doing = steps[ref].detail if ref in steps and not row.ended else row.headline
            table.add_row(row.folder, row.state, seconds, Text(doing))
        return Group(table, Text(self._footer(rows)))


def print_summary(
    summary: Summary, folder: Path | None = None, waiting: dict[str, str] | None = None
) -> None:
    def row(case: CaseSummary) -> tuple[str | Text, ...]:
        if case.status is None:
            return case.folder, summaries.OPEN, state(case), (waiting or {}).get(case.folder, "")
        status = Text(case.status, _STYLES[case.status])
        return case.folder, status, summaries.detail(case), one_line(case.summary or "", 400)

    if others := [case for case in summary.cases if not case.candidate]:
        console.print_table(("CVE", "Status", "Detail", "Summary"), map(row, others))
    if candidates := [case for case in summary.cases if case.candidate]:
        if others:
            print()
        rows = ((case.folder, one_line(case.summary or "", 400)) for case in candidates)
        console.print_table(("Candidate", "Summary"), rows)
        print(f"\nRead each one's {layout.REVIEW_PAGE}, then run `livesmith approve` or `reject`.")
    print(f"\nRun {summary.run_id}: {summaries.tally(summary)}.")
    if ran := summaries.what_ran(summary):
        print(ran)
    if folder:
        print(f"Reports, modules and next steps: {folder / 'summary.md'}")


def exit_status(summary: Summary) -> int:
    return int(bool(summary.counts[Status.FAILED] or summary.counts[Status.MANUAL_REQUIRED]))
