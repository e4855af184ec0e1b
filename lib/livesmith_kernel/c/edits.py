"""Edits to the text of C items. They keep the number of lines where they can, for __LINE__."""

import re
from collections.abc import Iterable, Sequence

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.tokens import COMMENT, LITERAL
from livesmith_kernel.c.users import NOT_A_USE
from livesmith_kernel.patch import split_lines

_PIECE = re.compile(rf"({COMMENT})|{LITERAL}|\w+|->|\.\.\.|[^\s\\]", re.DOTALL)


class Editor:
    """Items keep their line numbers, however many edits have been made."""

    def __init__(self, text: str) -> None:
        self._original = split_lines(text)
        self._lines = list(self._original)
        self._above: dict[int, str] = {}

    def _span(self, item: Item) -> slice:
        """A directive is one token on its first line, however far it is continued."""
        last = item.last_line
        while last < len(self._original) and self._original[last - 1].rstrip().endswith("\\"):
            last += 1
        return slice(item.first_line - 1, last)

    def of(self, item: Item) -> str:
        return "".join(self._lines[self._span(item)])

    def replace(self, item: Item, text: str) -> None:
        span = self._span(item)
        self._lines[span] = [text] + [""] * (span.stop - span.start - 1)

    def put_before(self, item: Item, siblings: Sequence[Item], text: str) -> None:
        """On the blank line above it, if the text is a single line."""
        ends = (self._span(other).stop for other in siblings if other.last_line < item.first_line)
        at = max(ends, default=item.first_line - 1)
        if "\n" in text[:-1] or at >= item.first_line - 1 or self._lines[at] != "\n":
            at = item.first_line - 1
            self._above[at] = self._above.get(at, "") + text
        else:
            self._lines[at] = text

    @property
    def text(self) -> str:
        return "".join(self._above.get(at, "") + line for at, line in enumerate(self._lines))


def respelled(text: str, new_names: dict[str, str], even_as_members: Iterable[str] = ()) -> str:
    anywhere, last = set(even_as_members), ""

    def piece(found: re.Match[str]) -> str:
        nonlocal last
        word, is_use = found[0], last not in NOT_A_USE
        last = last if found[1] else word
        return new_names.get(word, word) if is_use or word in anywhere else word

    return _PIECE.sub(piece, text)


def redirected(text: str, copied: Iterable[Item]) -> str:
    """With each of these under the name of its copy."""
    items = list(copied)
    macros = [item.name for item in items if item.kind is Kind.MACRO]
    return respelled(text, {item.name: COPY_PREFIX + item.name for item in items}, macros)


def without_markers(text: str, markers: Iterable[str]) -> str:
    """A function or variable, without these words before its body or value."""
    head, *rest = re.split(r"([{=])", text, maxsplit=1)
    return "".join((re.sub(rf"\b({'|'.join(markers)})\b[ \t]*", "", head), *rest))
