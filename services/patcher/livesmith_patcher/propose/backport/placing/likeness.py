"""How much alike two lines are, and how much a line says about where it stands."""

from difflib import SequenceMatcher
from functools import lru_cache

from livesmith_kernel.c import primitives
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import EXITS
from livesmith_kernel.c.tokens import Tokens
from livesmith_patcher.propose.backport.placing.lines import Line

# Less alike than this, two lines are different statements.
ALIKE = 0.5
_LEADING = frozenset((*EXITS, "if", "else", "for", "while", "do", "switch", "case"))
_PUNCTUATION = frozenset(("(", ")", "{", "}", ",", ";", "->", "."))


def weight(line: Line) -> float:
    """A blank line, a brace or a `break` could be anywhere."""
    if not line.tokens:
        return 0.8 if len(line.key) > 4 else 0.1
    return min(0.4 + 0.3 * len(line.names), 2.0) * (0.6 if line.declares and line.indent else 1)


def likeness(ours: Line, theirs: Line, *, is_cut: bool = False) -> float:
    """From 0 to 1. Where a hunk's edge may cut `ours`, only the part that it shows counts."""
    if ours.key == theirs.key:
        is_end = ours.tokens == ("}",) and bool(ours.indent) != bool(theirs.indent)
        return 0 if is_end else 1
    a, b = ours.tokens, theirs.tokens
    if not (ours.statement and theirs.statement) or Form.DIRECTIVE in (ours.form, theirs.form):
        return 0
    if is_cut and ours.names and a in (b[: len(a)], b[-len(a) :]):
        return 0.95
    if ours.declares and theirs.declares:
        return 0.6 + 0.3 * _ratio(a, b) if ours.declares & theirs.declares else 0.6 * _ratio(a, b)
    if ours.form is theirs.form is Form.OPENING and ours.owner == theirs.owner and not ours.indent:
        return 0.9
    if (sort(ours) != sort(theirs) and not is_cut) or primitives.are_opposites(a[0], b[0]):
        return 0
    return 0.9 * _ratio(a, b)


def sort(line: Line) -> tuple[str, bool]:
    """Lines of different sorts are never two forms of one statement."""
    first = next((token for token in line.tokens if token not in ("}", "else")), "else")
    return first if first in _LEADING else "", line.form is Form.LABEL


@lru_cache(maxsize=2**16)
def _ratio(ours: Tokens, theirs: Tokens) -> float:
    a, b = ([token for token in side if token not in _PUNCTUATION] for side in (ours, theirs))
    return SequenceMatcher(None, a, b, autojunk=False).ratio()
