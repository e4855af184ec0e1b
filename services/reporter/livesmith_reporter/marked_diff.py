"""A patch's lines, each changed one with what the VM showed of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from livesmith_contracts.exercise import CheckOutcome, LineEvidence, LineSeen, LineState
from livesmith_runtime.text import one_line

HUNK_HEADER = re.compile(r"@@ -\d{1,9}(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_STATES = {
    LineState.RAN: "ran",
    LineState.NOT_RUN: "did not run",
    LineState.NO_CODE: "no code",
    LineState.UNKNOWN: "not watched",
}
_OF_A_CHECK = {
    CheckOutcome.NOT_EVALUATED: "The check was never evaluated.",
    CheckOutcome.NEVER_HELD: "The check was evaluated, and rejected nothing.",
    CheckOutcome.HELD: "The check was evaluated, and rejected something.",
    CheckOutcome.EVALUATED: "The check was evaluated. Whether it rejected anything is not known.",
}
_OF_A_CONDITION = {
    CheckOutcome.NOT_EVALUATED: "The condition was never evaluated.",
    CheckOutcome.NEVER_HELD: "The condition was evaluated, and never held.",
    CheckOutcome.HELD: "The condition was evaluated, and held at least once.",
    CheckOutcome.EVALUATED: "The condition was evaluated. Whether it ever held is not known.",
}


@dataclass(frozen=True)
class Mark:
    state: LineState
    words: str
    check: str | None = None

    @classmethod
    def of(cls, seen: LineSeen) -> "Mark":
        ran = seen.under and seen.state is LineState.RAN
        words = _STATES[seen.state] + (f" under {one_line(seen.under or '', 60)}" if ran else "")
        outcomes = _OF_A_CHECK if seen.rejects else _OF_A_CONDITION
        return cls(seen.state, words, outcomes[seen.check] if seen.check else None)


def lines_of(data: bytes) -> list[str]:
    """At line feeds only, as the advisor counts them."""
    return data.decode(errors="replace").removesuffix("\n").split("\n")


def marked(patch: bytes, evidence: LineEvidence | None) -> list[tuple[str, Mark | None]]:
    """The builder compares the files itself, and may place a repeated line elsewhere than the patch
    does. So a line of context can have a mark, and one that the patch does not show follows it.
    """
    lines = lines_of(patch)
    left = {(seen.file, seen.line, seen.text): seen for seen in evidence.lines} if evidence else {}
    rows: list[tuple[str, Mark | None]] = [(line, None) for line in lines]
    for index, file, number in _of_the_patched_files(lines):
        if seen := left.pop((file, number, lines[index][1:].rstrip("\r")), None):
            rows[index] = (lines[index], Mark.of(seen))
    return rows + [(f" {s.file}:{s.line}: {s.text}", Mark.of(s)) for s in left.values()]


def _of_the_patched_files(lines: Sequence[str]) -> Iterator[tuple[int, str, int]]:
    """Index, file and number there. A hunk's counts tell its lines from a file's header."""
    file, number, old_left, new_left = "", 0, 0, 0
    for index, line in enumerate(lines):
        if old_left > 0 or new_left > 0:
            sign = line[:1]
            if sign not in ("+", "\\"):
                old_left -= 1
            if sign not in ("-", "\\"):
                yield index, file, number
                new_left, number = new_left - 1, number + 1
        elif line.startswith("+++ "):
            file = line[4:].partition("\t")[0].removeprefix("b/")
        elif hunk := HUNK_HEADER.match(line):
            old_left, number, new_left = (int(count or 1) for count in hunk.groups())


def with_gutter(patch: bytes, evidence: LineEvidence | None) -> list[str]:
    """All that livesmith says stands left of the bar, where no text of the patch can."""
    lines = marked(patch, evidence)
    width = max((len(mark.words) for _, mark in lines if mark), default=0)
    rows = []
    for line, mark in lines:
        gutter = f"{mark.words if mark else '':<{width}} | " if width else ""
        rows.append(f"{gutter}{line[:1]}{line[1:].expandtabs(4)}".rstrip())
        if mark and mark.check:
            rows.append(f"  ^ {mark.check}")
    return rows
