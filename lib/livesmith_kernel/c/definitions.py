"""Recognises added lines that are whole definitions at file scope, without the rest of the file."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import Tokens

_OPENS = re.compile(r"#if(n?def)?\b")
_DIRECTIVE = re.compile(r"#(define|include|if|ifdef|ifndef|elif|else|endif)\b")


@dataclass(frozen=True)
class Definition:
    """One item, or a conditional with all that is in it."""

    items: tuple[Item, ...]
    # With the comments and blank lines above it.
    lines: tuple[str, ...]

    @property
    def tokens(self) -> Tokens:
        return tuple(token for item in self.items for token in item.tokens)

    def names(self, *kinds: Kind) -> set[str]:
        return {item.name for item in self.items if item.kind in kinds and item.name}


def whole_definitions(lines: Sequence[str]) -> list[Definition] | None:
    """Together they have every line. None if the lines may be, or end, a part of something."""
    # What is left open swallows this last item.
    *items, end = outline("".join(lines) + "int livesmith_end;\n") or (None,)
    if end is None or end.tokens != ("int", "livesmith_end", ";"):
        return None
    found: list[Definition] = []
    group: list[Item] = []
    depth = start = 0
    for item in filter(None, items):
        if item.first_line <= start or not _stands_alone(item, lines[item.first_line - 1]):
            return None
        group.append(item)
        depth += bool(_OPENS.match(item.tokens[0])) - item.tokens[0].startswith("#endif")
        if depth < 0 or (depth == 0 and item.tokens[0].startswith("#el")):
            return None
        if depth == 0:
            last = item.last_line
            while lines[last - 1].endswith("\\\n") and last < len(lines):
                last += 1  # a directive is one token, on its first line
            found.append(Definition(tuple(group), tuple(lines[start:last])))
            group, start = [], last
    if depth or not found or lines[-1].endswith("\\\n"):
        return None
    return [*found, *([Definition((), tuple(lines[start:]))] if lines[start:] else [])]


def _stands_alone(item: Item, first_line: str) -> bool:
    """In a function, only labels and directives begin in the first column."""
    if item.kind in (Kind.DIRECTIVE, Kind.MACRO):
        return _DIRECTIVE.match(item.tokens[0]) is not None
    tokens = item.tokens
    is_balanced = all(tokens.count(a) == tokens.count(b) for a, b in ("{}", "()"))
    begins = re.match(r"[A-Za-z_#]", first_line) and tokens[1:2] != (":",)
    return bool(begins and is_balanced)
