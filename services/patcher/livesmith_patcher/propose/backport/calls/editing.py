"""Writes other tokens into a function, and keeps the layout of all that stays."""

import difflib
from collections.abc import Iterator
from itertools import pairwise

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import spans, tokens_of
from livesmith_kernel.patch import split_lines
from livesmith_patcher.propose.backport.calls.body import Body
from livesmith_patcher.propose.backport.calls.declarations import Tokens


def written(tokens: Tokens) -> str:
    """As C that reads back as these very tokens."""
    pairs = zip(_gaps(tokens), tokens, strict=True)
    text = "".join(gap + token for gap, token in pairs)
    return text if tokens_of(text) == tokens else " ".join(tokens)


def _gaps(tokens: Tokens) -> Iterator[str]:
    """The space before each token. What is inside a string is kept from the spacing rules."""
    masked = [token if token[0] not in "\"'" else '""' for token in tokens]
    text, at = spelled(("(", *masked)), 1
    for token in masked:
        yield (gap := " " if text[at : at + 1] == " " else "")
        at += len(gap) + len(token)


def replaced(body: Body, start: int, end: int, new: Tokens) -> str:
    """The file, with `new` for the function's tokens from `start` to `end`."""
    old, places = body.tokens[start:end], body.spans[start:end]
    rows = difflib.SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks()
    kept = {b + i: a + i for a, b, size in rows for i in range(size)}
    plain = written(new)
    gaps = [plain[a[1] : b[0]] for a, b in pairwise(spans(plain))]
    text = new[0]
    for index, gap in enumerate(gaps, 1):
        was = kept.get(index)
        had = body.text[places[was - 1][1] : places[was][0]] if was else ""
        if was and (kept.get(index - 1) == was - 1 or ("\n" in had and gap)):
            gap = had
        text += gap + new[index]
    whole = body.view.text
    result = whole[: body.offset + places[0][0]] + text + whole[body.offset + places[-1][1] :]
    _confirm_only_added(body, result)
    return result


def _confirm_only_added(body: Body, result: str) -> None:
    old, new = split_lines(body.view.text), split_lines(result)
    first, last = body.item.first_line - 1, body.item.last_line
    rows = difflib.SequenceMatcher(
        None, old[first:last], new[first : last + len(new) - len(old)], autojunk=False
    )
    for tag, a, b, _, _ in rows.get_opcodes():
        if tag != "equal" and not body.view.added.issuperset(range(first + a + 1, first + b + 1)):
            raise Refused(
                f"Adapting {body.item.name}() would change a line that the fix does not add."
            )
