"""Diffs and logs as numbered lines. Whatever is left out is counted, so the page can say so."""

from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_contracts.exercise import LineEvidence
from livesmith_reporter.marked_diff import Mark, lines_of, marked
from livesmith_runtime.text import printable

MAX_DIFF_LINES = 1500
_MAX_WIDTH = 2000
_MAX_CITED = 40
_CONTEXT = 3
_TAIL = 15


@dataclass(frozen=True)
class Line:
    number: int
    kind: str
    text: str
    mark: Mark | None = None


@dataclass(frozen=True)
class Excerpt:
    lines: Sequence[Line]
    total: int

    @property
    def is_marked(self) -> bool:
        return any(line.mark for line in self.lines)


def _shown(line: str) -> str:
    cut = f" … ({len(line) - _MAX_WIDTH} more characters)" if len(line) > _MAX_WIDTH else ""
    return printable(line[:_MAX_WIDTH].removesuffix("\r").replace("\t", "    ")) + cut


def diff_kind(line: str) -> str:
    if line.startswith(("--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null", "diff --git ")):
        return "file"
    return {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "")


def diff(patch: bytes, evidence: LineEvidence | None = None) -> Excerpt:
    lines = marked(patch, evidence)
    shown = [
        Line(number, diff_kind(line), _shown(line), mark)
        for number, (line, mark) in enumerate(lines[:MAX_DIFF_LINES], 1)
    ]
    return Excerpt(shown, len(lines))


def failing_lines(log: bytes, spans: Sequence[tuple[int, int]]) -> Excerpt:
    """The cited lines amid their neighbours. Where none is cited, the end of the log."""
    lines = lines_of(log)
    inside = (range(max(start, 1), min(end, len(lines)) + 1)[:_MAX_CITED] for start, end in spans)
    cited = set(sorted({number for span in inside for number in span})[:_MAX_CITED])
    around = {near for n in cited for near in range(n - _CONTEXT, n + _CONTEXT + 1)}
    numbers = sorted(around) or range(len(lines) - _TAIL + 1, len(lines) + 1)
    found = [
        Line(n, "cited" if n in cited else "", _shown(lines[n - 1]))
        for n in numbers
        if 1 <= n <= len(lines)
    ]
    return Excerpt(found, len(lines))
