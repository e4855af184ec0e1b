"""A header as a sequence of items: its directives, and the top-level pieces of its code."""

from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum, auto
from typing import NamedTuple

from livesmith_kernel.header_index.directives import BRANCHING, Directive, without_directives
from livesmith_kernel.header_index.top_level_pieces import Piece

DIRECTIVE_MARK = "@"


class Kind(IntEnum):
    DEFINE = auto()
    UNDEF = auto()
    CONDITION = auto()
    INCLUDE = auto()
    CODE = auto()
    # Counts as emitting code: a whole .c file, a #pragma, or what could not be cut.
    OPAQUE = auto()


_KINDS = {
    "define": Kind.DEFINE,
    "undef": Kind.UNDEF,
    "include": Kind.INCLUDE,
    **dict.fromkeys((*BRANCHING, "endif"), Kind.CONDITION),
}


class Item(NamedTuple):
    start: int
    kind: Kind
    text: str
    units: int
    # Where the directives start that decide whether it is read, and how.
    governed_by: tuple[int, ...]

    @property
    def code(self) -> str:
        """On one line, with a mark in the place of each directive."""
        return " ".join(without_directives(self.text, DIRECTIVE_MARK).split())


def items(
    found: Sequence[Directive], pieces: Sequence[Piece], taken: Mapping[int, int]
) -> Iterator[Item]:
    """A directive within a piece is a part of that piece's text, and an item too."""
    chains: dict[int, tuple[int, ...]] = {-1: ()}
    for at, directive in enumerate(found):
        chain = chains[directive.under if directive.previous < 0 else directive.previous]
        if directive.keyword in BRANCHING:
            chains[at] = (*chain, directive.start)
        kind = _KINDS.get(directive.keyword, Kind.OPAQUE)
        whole = kind not in (Kind.DEFINE, Kind.UNDEF)
        text = f"{directive.keyword} {directive.rest}" if whole else directive.rest
        yield Item(directive.start, kind, text, taken[directive.under], chain)
    for piece in pieces:
        kind = Kind.CODE if piece.understood else Kind.OPAQUE
        yield Item(piece.start, kind, piece.text, taken[piece.under], chains[piece.under])
