"""Makes the fix's change to one row that the target has in another form, and lays it out."""

import difflib
import re
from collections.abc import Iterator, Sequence

from livesmith_kernel.c.patterns import merged, swap_in, swapped
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import Tokens, is_name
from livesmith_patcher.propose.backport.placing.rows import Row


def changed(base: Tokens, fixed: Tokens, target: Tokens) -> Tokens | None:
    """A fix that replaces one expression throughout the row does so throughout the target's."""
    if target in (base, fixed):
        return fixed
    if (swap := swap_in(base, fixed)) and (result := swapped(target, *swap)) != target:
        return result
    return merged(base, fixed, target)


def laid_out(tokens: Tokens, like: Sequence[Row]) -> str:
    """Spaced as in the first of these rows that has the same two tokens side by side."""
    first = like[0]
    if tokens == first.tokens:
        return first.text
    spaces = {n: space for row in reversed(like) for n, space in _spaces(row, tokens)}
    text = tokens[0]
    for n in range(1, len(tokens)):
        usual = " " if " " in spelled(("a", *tokens[n - 1 : n + 1]))[2:] else ""
        text += spaces.get(n, usual) + tokens[n]
    return first.text[: first.spans[0][0]] + text + first.text[first.spans[-1][1] :]


def _spaces(row: Row, tokens: Tokens) -> Iterator[tuple[int, str]]:
    """What the row has before each of these tokens. A name in place of another counts as it."""
    matcher = difflib.SequenceMatcher(None, row.tokens, tokens, autojunk=False)
    for tag, i, i_end, j, j_end in matcher.get_opcodes():
        words = (*row.tokens[i:i_end], *tokens[j:j_end])
        renamed = tag == "replace" and i_end - i == j_end - j and all(map(is_name, words))
        inner = range(1, i_end - i if tag == "equal" else 0)
        for n in range(i_end - i + 1) if renamed else inner:
            if 0 < i + n < len(row.spans):
                yield j + n, row.text[row.spans[i + n - 1][1] : row.spans[i + n][0]]


def shifted(text: str, tabs: int) -> str:
    """Labels and directives stay at the margin."""
    if tabs >= 0:
        return re.sub(r"(?m)^(?=\t)", "\t" * tabs, text)
    return re.sub(rf"(?m)^\t{{1,{-tabs}}}(?=\t)", "", text)
