"""How much alike two rows are, and how much a row says about where it stands."""

import difflib
import re
from collections.abc import Sequence
from functools import lru_cache

from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.tokens import KEYWORD, Tokens, calls, is_name
from livesmith_patcher.propose.backport.placing.rows import JUMPS, Row
from livesmith_patcher.risks import affects_lifetime, is_locking

# Less alike than this, two rows are different statements.
ALIKE = 0.5
_LEADING = frozenset((*JUMPS, "if", "else", "for", "while", "do", "switch", "case"))
_PUNCTUATION = frozenset("(){},;")
_UNLOCK = re.compile(r"unlock|^release_sock$|(^|_)up_")


def is_lock(name: str) -> bool:
    return is_locking(name.removeprefix("percpu_"))


def is_reference(name: str) -> bool:
    return affects_lifetime(name)


def holds(rows: Sequence[Row]) -> bool:
    """Whether they take or give back a lock or a reference."""
    return any(is_lock(name) or is_reference(name) for row in rows for name, _ in calls(row.tokens))


def weight(row: Row) -> float:
    """A brace or a `break` could be anywhere."""
    words: float = sum(not KEYWORD.fullmatch(token) for token in row.tokens if is_name(token))
    if not row.is_c or row.is_directive:
        words = len(re.findall(r"[A-Za-z_]\w+", row.text)) or -1.5  # a table's rule
    return min(0.5 + 0.25 * words, 2.0)


def likeness(row: Row, other: Row) -> float:
    """From 0 to 1. Where a hunk's edge cuts `row`, only the part that it shows counts."""
    ours, theirs = row.tokens, other.tokens
    if ours == theirs:
        return 1.0
    if not row.is_c or row.is_directive or other.is_directive:
        return 0.0
    if is_partial(row) and len(theirs) > len(ours):
        ends = (theirs[: len(ours)], theirs[-len(ours) :])
        return max(_ratio(ours, part) for part in (*ends, theirs))
    if other.declares and ours[1:2] == ("=",) and theirs[-len(ours) :] == ours:
        return 0.9  # the same assignment, as an initial value
    if kind(row) != kind(other) or (other.declares != row.declares and "=" in ours):
        return 0.0
    return min(_ratio(ours, theirs), 0.95)


def is_partial(row: Row) -> bool:
    """The first row of a hunk may be the tail of a statement without looking like it."""
    return row.cut or (row.line == 0 and row.form is Form.SIMPLE and len(row.tokens) > 2)


def kind(row: Row) -> tuple[str, bool, bool]:
    first = next((token for token in row.tokens if token not in ("}", "else")), row.tokens[-1])
    unlocks = bool(is_lock(first) and _UNLOCK.search(first))
    return first if first in _LEADING else "", row.form is Form.LABEL, unlocks


@lru_cache(maxsize=65536)
def _ratio(ours: Tokens, theirs: Tokens) -> float:
    if ours == theirs:
        return 1.0
    a, b = ([token for token in side if token not in _PUNCTUATION] for side in (ours, theirs))
    if not any(is_name(token) for token in set(a) & set(b)):
        return 0.0
    return difflib.SequenceMatcher(None, a, b, autojunk=False).ratio()
