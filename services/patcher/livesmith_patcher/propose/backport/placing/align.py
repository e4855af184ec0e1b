"""Sets the old side of a hunk against a file: the best chain of like rows, in their order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from livesmith_patcher.propose.backport.placing.likeness import ALIKE, kind, likeness, weight
from livesmith_patcher.propose.backport.placing.rows import Row, code
from livesmith_patcher.propose.backport.placing.script import Script, comments_above

# What a run of the target's own rows within the chain costs, and each row of it.
_GAP, _GAP_ROW = 0.35, 0.03
# A row is placed only if any other place for it would cost the chain this much.
_MARGIN = 0.3
_SAME_COMMENT = 0.5
_NEVER = float("-inf")
_Scores = list[dict[int, float]]


class Source:
    """A file of the target."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.rows, self.code = rows, code(rows)
        self.comments = comments_above(rows)

    @cached_property
    def items(self) -> dict[str | None, list[int]]:
        found: dict[str | None, list[int]] = {}
        for index, row in enumerate(self.code):
            found.setdefault(row.owner, []).append(index)
        return found

    @cached_property
    def position(self) -> list[int]:
        """Of each row of code, among all rows."""
        return [index for index, row in enumerate(self.rows) if row.tokens]

    def filler_above(self, index: int) -> range:
        """Where the blank lines and comments are that come right before this row of code."""
        start = self.position[index - 1] + 1 if index else 0
        return range(start, self.position[index] if index < len(self.code) else len(self.rows))

    def body(self, owner: str | None) -> list[Row]:
        return [self.code[index] for index in self.items.get(owner, ())]


@dataclass(frozen=True)
class Alignment:
    # From each old row that has one certain place, to that row of the target's code.
    places: dict[int, int]
    # Old rows with two places.
    doubtful: frozenset[int]
    score: float
    # That of the best chain which lies wholly elsewhere.
    rival: float


def align(
    script: Script, source: Source, allowed: Sequence[Sequence[int]], favour: float = 2
) -> Alignment:
    """`allowed` has the rows that each old row may be. A changed one counts `favour` times."""
    touched = set(script.touched)
    alike = [
        {j: value for j in allowed[i] if (value := likeness(row, source.code[j])) >= ALIKE}
        for i, row in enumerate(script.old)
    ]

    def scores(shift: int | None) -> _Scores:
        def score(i: int, j: int, value: float) -> float:
            row, other = script.old[i], source.code[j]
            merit = weight(row) * value**2 * (favour if i in touched else 1)
            if shift is not None and other.indent != row.indent + shift * bool(row.indent):
                merit *= 0.9 if weight(row) > 0.5 else 0.1
            ours, theirs = script.comments.get(i), source.comments.get(j)
            return merit + _SAME_COMMENT * bool(ours and theirs and ours.key == theirs.key)

        return [{j: score(i, j, v) for j, v in row.items()} for i, row in enumerate(alike)]

    shifts = Counter[int]()
    for i, j in _chain(scores(None))[0].items():
        shifts[source.code[j].indent - script.old[i].indent] += weight(script.old[i]) > 0.5
    table = scores(max(shifts, key=lambda shift: (shifts[shift], -abs(shift)), default=0))
    chain, through = _chain(table)
    best = max((through[i][j] for i, j in chain.items()), default=0.0)
    doubtful = frozenset(
        i
        for i, j in chain.items()
        if any(k != j and value > best - _MARGIN for k, value in through[i].items())
    )
    span = range(min(chain.values(), default=0), max(chain.values(), default=0) + 1)
    elsewhere = _forward([{j: v for j, v in row.items() if j not in span} for row in table])[0]
    rival = max((value for row in elsewhere for value in row.values()), default=0.0)
    places = {i: j for i, j in chain.items() if i not in doubtful}
    for i in touched.intersection(script.kept).difference(chain):
        # However unlike, a row between the same two neighbours is the target's form of it.
        if i - 1 in places and places.get(i + 1) == (j := places[i - 1] + 1) + 1:
            places |= {i: j} if kind(script.old[i]) == kind(source.code[j]) else {}
    return Alignment(places, doubtful, best, rival)


def _chain(table: _Scores) -> tuple[dict[int, int], _Scores]:
    """The best chain, and for every pair the score of the best chain through it."""
    ahead, links = _forward(table)
    behind = _forward([{-j: v for j, v in row.items()} for row in reversed(table)])[0][::-1]
    through = [
        {j: ahead[i][j] + behind[i][-j] - value for j, value in row.items()}
        for i, row in enumerate(table)
    ]
    ends = [(value, i, j) for i, row in enumerate(ahead) for j, value in row.items()]
    pair, chain = max(ends)[1:] if ends else None, {}
    while pair:
        chain[pair[0]] = pair[1]
        pair = links[pair]
    return chain, through


_Link = tuple[int, int] | None


def _forward(table: _Scores) -> tuple[_Scores, dict[tuple[int, int], _Link]]:
    """The best chain that ends in each pair. Rows that only the hunk has cost nothing."""
    columns = sorted({j for row in table for j in row})
    ending: dict[int, tuple[float, _Link]] = {}
    result: _Scores = []
    links: dict[tuple[int, int], _Link] = {}
    for i, row in enumerate(table):
        found: dict[int, float] = {}
        far: tuple[float, _Link] = (_NEVER, None)
        for j in columns:
            if j in row:
                options = [(0.0, None), (far[0] - _GAP - _GAP_ROW * (j - 1), far[1])]
                options.append(ending.get(j - 1, (_NEVER, None)))
                value, links[i, j] = max(options, key=lambda option: option[0])
                found[j] = value + row[j]
            if j in ending and ending[j][0] + _GAP_ROW * j > far[0]:
                far = (ending[j][0] + _GAP_ROW * j, ending[j][1])
        for j, value in found.items():
            if value > ending.get(j, (_NEVER, None))[0]:
                ending[j] = (value, (i, j))
        result.append(found)
    return result, links
