"""What a hunk does, row by row: which rows stay or change, and what happens between them."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import Hunk
from livesmith_patcher.propose.backport.placing.likeness import ALIKE, likeness
from livesmith_patcher.propose.backport.placing.rows import Row, c_rows, code, plain_rows, text_of

MAX_ROWS = 400
_Pair = tuple[int, int]


@dataclass(frozen=True)
class Stretch:
    """What lies between two rows that stay, before the fix and after it."""

    at: int  # how many rows of code the old side has above it
    old: Sequence[Row]
    new: Sequence[Row]

    @property
    def removed(self) -> range:
        return range(self.at, self.at + len(code(self.old)))


@dataclass(frozen=True)
class Script:
    label: str
    old: Sequence[Row]  # the rows of code
    # By index in `old`, what becomes of each row that is not removed.
    kept: dict[int, Row]
    stretches: Sequence[Stretch]
    # By index in `old`, the comment right above.
    comments: dict[int, Row]

    @classmethod
    def of(cls, hunk: Hunk, *, is_c: bool) -> Self:
        before, after = (
            c_rows(text, hunk.label) if is_c else plain_rows(text)
            for text in ("".join(hunk.old), "".join(hunk.new))
        )
        old, new = code(before), code(after)
        if max(len(old), len(new)) > MAX_ROWS:
            raise Refused(f"it has more than {MAX_ROWS} statements")
        pairs = _pairs(before, after, hunk)
        edges = [(i, before.index(old[i]), after.index(new[j])) for i, j in pairs]
        stretches = [
            Stretch(i + 1, before[a + 1 : b], after[c + 1 : d])
            for (i, a, c), (_, b, d) in pairwise(
                [(-1, -1, -1), *edges, (0, len(before), len(after))]
            )
        ]
        changed = [s for s in stretches if text_of(s.old) != text_of(s.new)]
        return cls(hunk.label, old, {i: new[j] for i, j in pairs}, changed, comments_above(before))

    @property
    def touched(self) -> list[int]:
        """The old rows whose tokens the fix changes or removes."""
        return [
            i for i, r in enumerate(self.old) if i not in self.kept or self.kept[i].key != r.key
        ]

    @property
    def added(self) -> list[Row]:
        """Rows that are new, or changed."""
        changed = [self.kept[i] for i in self.touched if i in self.kept]
        return changed + [row for stretch in self.stretches for row in code(stretch.new)]


def comments_above(rows: Sequence[Row]) -> dict[int, Row]:
    counts = accumulate(bool(row.tokens) for row in rows)
    return {n: row for n, row in zip(counts, rows, strict=True) if row.key[0] == "" and row.key[1:]}


def is_whole(rows: Sequence[Row]) -> bool:
    """Whether they close every block that they open, and no other."""
    depths = list(accumulate(row.balance for row in rows))
    closes_first = any(
        row.tokens[:1] == ("}",) and depth <= 0
        for row, depth in zip(rows, [0, *depths], strict=False)
    )
    return not rows or (depths[-1] == 0 and not closes_first and not rows[-1].awaits_body)


def _pairs(before: Sequence[Row], after: Sequence[Row], hunk: Hunk) -> list[_Pair]:
    """By index in the code. A row that reaches into the context at either end stays that row."""
    old, new = code(before), code(after)
    head = bool(old and new and old[0].line == new[0].line < hunk.leading)
    tail = min(len(old), len(new)) > head and old[-1].cut and new[-1].cut
    count, new_count = len(old) - tail, len(new) - tail
    same = [(i, j) for i, j in _same(before, after) if head <= i < count and head <= j < new_count]
    pairs = [(0, 0)] * head
    for (i, j), (i_end, j_end) in pairwise([(head - 1, head - 1), *same, (count, new_count)]):
        found = _changed(old[i + 1 : i_end], new[j + 1 : j_end])
        pairs += [*((i + 1 + x, j + 1 + y) for x, y in found), (i_end, j_end)]
    pairs = pairs if tail else pairs[:-1]
    flipped = _slid([(j, i) for i, j in _slid(pairs, len(old), new)], len(new), old)
    return [(i, j) for j, i in flipped]


def _same(before: Sequence[Row], after: Sequence[Row]) -> Iterator[_Pair]:
    """Blank lines and indentation count here, as they did in its author's diff."""
    a, b = ([(row.indent, row.key) for row in rows] for rows in (before, after))
    old, new = (list(accumulate(bool(row.tokens) for row in rows)) for rows in (before, after))
    for i, j, size in difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
        yield from ((old[i + n] - 1, new[j + n] - 1) for n in range(size) if before[i + n].tokens)


def _changed(old: Sequence[Row], new: Sequence[Row]) -> Iterator[_Pair]:
    """Which removed and added rows are one row, changed. The likest pair first."""
    scored = [(likeness(a, b), -i, -j) for i, a in enumerate(old) for j, b in enumerate(new)]
    taken: list[_Pair] = []
    for score, i, j in sorted(scored, reverse=True):
        if score >= ALIKE and all((-i - x) * (-j - y) > 0 for x, y in taken):
            taken.append((-i, -j))
    yield from sorted(taken)


def _slid(pairs: list[_Pair], count: int, new: Sequence[Row]) -> list[_Pair]:
    """A diff may start an added block at its last brace. This makes it whole where it can be."""
    ends = [(-1, -1), *pairs, (count, len(new))]
    for at in range(1, len(ends)):
        start, end = ends[at - 1][1] + 1, ends[at][1]
        if ends[at][0] - ends[at - 1][0] != 1 or is_whole(new[start:end]):
            continue
        for step in (1, -1):
            trial, index, first, last = list(ends), at - (step < 0), start, end
            while 0 < index < len(ends) - 1 and not is_whole(new[first:last]):
                i, j = trial[index]
                twin = j - step * (end - start)
                if j != (last if step > 0 else first - 1) or new[j].key != new[twin].key:
                    break
                trial[index] = (i, twin)
                index, first, last = index + step, first + step, last + step
            if is_whole(new[first:last]):
                ends = trial
                break
    return ends[1:-1]
