"""Edits to C source. They keep the number of lines where they can, for __LINE__."""

import re
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import COMMENT, LITERAL
from livesmith_kernel.c.users import NOT_A_USE
from livesmith_kernel.patch import split_lines

_PIECE = re.compile(rf"({COMMENT})|{LITERAL}|\w+|->|\.\.\.|[^\s\\]", re.DOTALL)


class _Place(NamedTuple):
    """Sorted, these give the order in which edits stand in the result."""

    start: int
    end: int
    # Among insertions at one offset: whole lines, then what closes, and then what opens.
    rank: tuple[int, ...] = (1,)


_ABOVE = (0,)


class Editor:
    """Items and offsets are those of the text that it was given, however many edits are made."""

    def __init__(self, text: str) -> None:
        self._text, self._lines = text, split_lines(text)
        self._starts = [0, *accumulate(map(len, self._lines))]
        self._edits: dict[_Place, str] = {}

    def span(self, item: Item) -> tuple[int, int]:
        """Its whole lines. A directive is one token on its first line, however far it goes on."""
        last = min(item.last_line, len(self._lines))
        while 0 < last < len(self._lines) and self._lines[last - 1].rstrip().endswith("\\"):
            last += 1
        return self._starts[min(item.first_line - 1, last)], self._starts[last]

    def of(self, item: Item) -> str:
        span = self.span(item)
        return self._rendered(span, self._within(span))

    def replace(self, item: Item, text: str) -> None:
        """Takes the place of any earlier edit within the item."""
        span = self.span(item)
        for place in self._within(span):
            del self._edits[place]
        self._edits[_Place(*span)] = text

    def put_before(self, item: Item, siblings: Sequence[Item], text: str) -> None:
        """On the blank line above it, if the text is a single line."""
        start = self.span(item)[0]
        ends = (self.span(other)[1] for other in siblings if other.last_line < item.first_line)
        at = max(ends, default=start)
        blank = _Place(at, at + 1)
        if "\n" in text[:-1] or at >= start or self._text[at] != "\n" or blank in self._edits:
            self.insert(start, text)
        else:
            self._edits[blank] = text

    def insert(self, offset: int, text: str) -> None:
        """Behind what has been inserted there, and before any other edit that starts there."""
        place = _Place(offset, offset, _ABOVE)
        self._edits[place] = self._edits.get(place, "") + text

    def splice(self, span: tuple[int, int], text: str) -> None:
        """Replaces a part of a statement or a macro. The line breaks that it had stay."""
        lines = self._text[slice(*span)].split("\n")[:-1]
        breaks = "".join("\\\n" if line.endswith("\\") else "\n" for line in lines)
        self._edits[_Place(*span)] = text + breaks

    def wrap(self, span: tuple[int, int], before: str, after: str) -> None:
        """Other edits may lie inside. Of two around the same span, the later is the outer."""
        (start, end), layer = span, len(self._edits)
        self._edits[_Place(start, start, (2, -end, -layer))] = before
        self._edits[_Place(end, end, (1, -start, layer))] = after

    @property
    def text(self) -> str:
        """Raises Refused if two edits overlap."""
        return self._rendered((0, len(self._text)), self._edits)

    def _within(self, span: tuple[int, int]) -> list[_Place]:
        start, end = span
        inside = (p for p in self._edits if start <= p.start < end and p.end <= end)
        return [place for place in inside if place != _Place(start, start, _ABOVE)]

    def _rendered(self, span: tuple[int, int], places: Iterable[_Place]) -> str:
        pieces, copied = [], span[0]
        for place in sorted(places):
            if place.start < copied:
                code = self._text[place.start : place.end + 40].partition("\n")[0]
                raise Refused(f"Two edits of the rewrite overlap at `{code}`.")
            pieces += [self._text[copied : place.start], self._edits[place]]
            copied = place.end
        return "".join((*pieces, self._text[copied : span[1]]))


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
