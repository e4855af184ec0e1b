"""Lays out the rows of a long table as rich does, in a hundredth of the time."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

_GAP = "   "
# With less room than this for the last column, rich may cut the other columns short.
_LEAST_ROOM = 10


def column_widths(rows: Sequence[Sequence[str]], width: int) -> list[int] | None:
    """Only the last column is narrowed to fit. None for a table that only rich can lay out."""
    columns = list(zip(*rows, strict=True))
    if not all(cell.isprintable() for column in columns for cell in column):
        return None
    *fixed, last = (max(map(_length, column)) for column in columns)
    room = width - sum(fixed) - len(_GAP) * len(fixed)
    return [*fixed, min(last, room)] if room >= _LEAST_ROOM else None


def lines(rows: Sequence[Sequence[str]], widths: Sequence[int], console: Console) -> Iterator[str]:
    for *fixed, last in rows:
        start = "".join(
            f"{cell}{' ' * (width - _length(cell))}{_GAP}"
            for cell, width in zip(fixed, widths, strict=False)
        )
        for line in _wrapped(last, widths[-1], console):
            yield f"{start}{line}".rstrip()
            start = " " * (sum(widths[:-1]) + len(_GAP) * len(fixed))


def _length(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def _wrapped(text: str, width: int, console: Console) -> list[str]:
    if _length(text) <= width:
        return [text]
    words = text.split(" ")
    if not text.isascii() or not all(words) or max(map(len, words)) > width:
        return [line.plain for line in Text(text).wrap(console, width, overflow="fold")]
    found = []
    while len(text) > width:
        end = text.rindex(" ", 0, width + 1)
        found.append(text[:end])
        text = text[end + 1 :]
    return [*found, text]
