"""What a hunk does, line by line: which lines it keeps, edits, removes and adds."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import groupby, pairwise
from typing import NamedTuple

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import Hunk
from livesmith_patcher.propose.backport.placing.likeness import ALIKE, likeness
from livesmith_patcher.propose.backport.placing.lines import Line, c_lines, is_whole, plain_lines

MAX_LINES = 600


class Step(NamedTuple):
    """A line that the fix adds has no `old`, and one that it removes no `new`."""

    old: Line | None
    new: Line | None

    @property
    def line(self) -> Line:
        line = self.old or self.new
        assert line is not None
        return line

    @property
    def changes_code(self) -> bool:
        old, new = (line.tokens if line else () for line in self)
        return old != new


def steps_of(hunk: Hunk, *, is_c: bool) -> list[Step]:
    if max(len(hunk.old), len(hunk.new)) > MAX_LINES:
        raise Refused(f"it has more than {MAX_LINES} lines")
    texts = ("".join(side) for side in (hunk.old, hunk.new))
    old, new = (c_lines(text, hunk.label) if is_c else plain_lines(text) for text in texts)
    a, b = ([(line.indent, line.key) for line in side] for side in (old, new))
    steps: list[Step] = []
    for tag, i, i_end, j, j_end in SequenceMatcher(None, a, b, autojunk=False).get_opcodes():
        gone, come = old[i:i_end], new[j:j_end]
        steps += map(Step, gone, come) if tag == "equal" else _replaced(gone, come)
    return _slid(steps)


def _replaced(gone: Sequence[Line], come: Sequence[Line]) -> Iterator[Step]:
    """A line that is much like one which it replaces is an edit of that one. The likest first."""
    scored = [(likeness(a, b), -i, -j) for i, a in enumerate(gone) for j, b in enumerate(come)]
    edits: list[tuple[int, int]] = []
    for score, i, j in sorted(scored, reverse=True):
        is_in_order = score >= ALIKE and all((-i - x) * (-j - y) > 0 for x, y in edits)
        if is_in_order and gone[-i].tokens:
            edits.append((-i, -j))
    ends = [(-1, -1), *sorted(edits), (len(gone), len(come))]
    for (i, j), (i_end, j_end) in pairwise(ends):
        yield from (Step(line, None) for line in gone[i + 1 : i_end])
        yield from (Step(None, line) for line in come[j + 1 : j_end])
        yield from map(Step, gone[i_end : i_end + 1], come[j_end:])


def runs(steps: Sequence[Step]) -> Iterator[range]:
    """The indexes of each run of added lines, and of each run of removed ones."""
    for kind, group in groupby(range(len(steps)), lambda n: tuple(map(bool, steps[n]))):
        if not all(kind):
            found = list(group)
            yield range(found[0], found[-1] + 1)


def _stands_alone(lines: Sequence[Line]) -> bool:
    code = [line for line in lines if line.tokens]
    return is_whole(code) and not (code and code[-1].awaits_body)


def _slid(steps: list[Step]) -> list[Step]:
    """A diff may start a block at the last brace of the one before. This makes it whole."""
    for run in list(runs(steps)):
        for way in (1, -1):
            trial, first, last = list(steps), run[0], run[-1]
            while not _stands_alone([step.line for step in trial[first : last + 1]]):
                edge, beyond = (first, last + 1) if way > 0 else (last, first - 1)
                kept = trial[beyond] if 0 <= beyond < len(trial) else None
                if not kept or kept.changes_code or kept.line.text != trial[edge].line.text:
                    break
                trial[edge], trial[beyond] = kept, trial[edge]
                first, last = first + way, last + way
            else:
                steps = trial
                break
    return steps
