"""Finds which statements of the target a hunk's own stand for."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache

from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import EXITS, Node
from livesmith_kernel.c.tokens import KEYWORD, Tokens

_LEAST_LIKENESS = 0.5
# For each statement of the target's own that lies between two of the hunk's.
_GAP_COST = 0.03


@dataclass(frozen=True)
class Alignment:
    places: dict[Node, Node]  # from the hunk to the target
    score: float


def align(hunk: Sequence[Node], target: Sequence[Node], banned: Collection[Node] = ()) -> Alignment:
    """The run of the target that is most like the hunk's statements, in their order."""
    rows, gains = [[0.0] * (len(target) + 1)], []
    for ours in hunk:
        above, row, worth = rows[-1], [0.0], weight(ours)
        gains.append([0 if t in banned else worth * likeness(ours, t) for t in target])
        for j, gain in enumerate(gains[-1]):
            row.append(max(above[j + 1], row[j] - _GAP_COST, gain and above[j] + gain))
        rows.append(row)
    score = max(rows[-1])
    i, j, places = len(hunk), rows[-1].index(score), {}
    while i and j and rows[i][j]:
        if (gain := gains[i - 1][j - 1]) and rows[i][j] == rows[i - 1][j - 1] + gain:
            i, j = i - 1, j - 1
            places[hunk[i]] = target[j]
        elif rows[i][j] == rows[i - 1][j]:
            i -= 1
        else:
            j -= 1
    return Alignment(dict(reversed(places.items())), score)


def weight(node: Node) -> float:
    """How much finding it says about the place. Any function has a `return 0` or an `int i`."""
    return 0.3 if node.declares else min(1, 0.2 + 0.25 * len(set(_words(node.tokens))))


def is_same(ours: Node, theirs: Node) -> bool:
    """A hunk may show only the start or the end of a statement."""
    if ours.key == theirs.key:
        return True
    size = len(ours.tokens)
    ends = (theirs.tokens[:size], theirs.tokens[-size:])
    return ours.cut and bool(_words(ours.tokens)) and ours.tokens in ends


def likeness(ours: Node, theirs: Node) -> float:
    if is_same(ours, theirs):
        return 1
    if ours.declares or theirs.declares:
        return 0.8 * (ours.declares == theirs.declares)
    if ours.form is Form.LABEL or (_sort(ours) != _sort(theirs) and not ours.cut):
        return 0
    if ours.form is Form.OPENING and not (ours.parent or theirs.parent or ours.indent):
        return 0.9  # the head of the one function that both are in
    ratio = _ratio(_words(ours.tokens), _words(theirs.tokens))
    return 0.8 * ratio if ratio >= _LEAST_LIKENESS else 0


def _sort(node: Node) -> tuple[Form, str]:
    return node.form, node.tokens[0] if node.tokens[0] in (*EXITS, "if", "switch") else ""


@lru_cache(maxsize=2**14)
def _words(tokens: Tokens) -> Tokens:
    return tuple(t for t in tokens if (t[0].isalnum() or t[0] in '_"') and not KEYWORD.fullmatch(t))


def _ratio(a: Tokens, b: Tokens) -> float:
    return 0 if set(a).isdisjoint(b) else SequenceMatcher(None, a, b, autojunk=False).ratio()


def common(old: Sequence[Node], new: Sequence[Node]) -> dict[Node, Node]:
    """The statements that two versions of the same code share, from the old to the new."""
    before, after = ([node.key for node in side] for side in (old, new))
    blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
    return {old[a + i]: new[b + i] for a, b, size in blocks for i in range(size)}
