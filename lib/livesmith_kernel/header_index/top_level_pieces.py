"""Cuts a header's code into top-level pieces, whichever way its conditionals go."""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from livesmith_kernel.header_index.directives import (
    BRANCHING,
    Directive,
    Macros,
    closing,
    is_balanced,
    words,
)

_MAX_NESTING = 40
_Span = tuple[int, int]


def _balanced() -> str:
    inside = r"[^(){}]*+"
    for _ in range(_MAX_NESTING):
        inside = rf"(?:[^(){{}}]++|[({{]{inside}[)}}])*+"
    return inside


BALANCED = _balanced()
_START = re.compile(r"\s*+(\w*)")
_ARGUMENTS = re.compile(rf"\s*+\({BALANCED}\)")
_STEP = re.compile(rf"((?:[^;(){{}}]++|\({BALANCED}\))*+)(?:;|\{{{BALANCED}\}})")
_SEMICOLON = re.compile(r"\s*+;")
_TYPE_HEAD = re.compile(r"\b(?:struct|union|enum)\s+__\w+\s*\([^;{}]*\)$|=[^()]*\([^()]*\)$")


class Piece(NamedTuple):
    start: int
    text: str
    under: int
    # If not, it counts as emitting code.
    understood: bool


@dataclass
class Cut:
    pieces: list[Piece]
    # The places of the directives that may not be at file scope.
    nested: set[int]
    # If not, it may leave a bracket open, or an attribute for the declaration that follows it.
    closed: bool


class Endings:
    """Which macros make whole declarations, so that a call needs no semicolon after it."""

    def __init__(self, macros: Macros) -> None:
        self._macros = macros
        self._known: dict[str, bool] = {}

    def __call__(self, name: str) -> bool:
        if name not in self._known:
            self._known[name] = False
            found = self._macros(name)
            alike = len({macro.takes_arguments for macro in found}) == 1
            self._known[name] = alike and all(m.balanced and self._ends(m.body) for m in found)
        return self._known[name]

    def takes_arguments(self, name: str) -> bool:
        return self._macros(name)[0].takes_arguments

    def is_attribute(self, name: str, seen: tuple[str, ...] = ()) -> bool:
        starts = {macro.body[0] for macro in self._macros(name) if macro.body}.difference(seen)
        nested = (self.is_attribute(start, (*seen, name)) for start in starts)
        return name.startswith("__attribute") or any(nested)

    def _ends(self, body: Sequence[str]) -> bool:
        if not body or body[-1] in (";", "}"):
            return True
        at = len(body) - 1
        if body[-1] == ")":
            opening = (i for i, t in enumerate(body) if t == "(" and closing(body, i) == at)
            at = next(opening, 0) - 1
        return at >= 0 and self(body[at]) and self._ends(body[:at])


def cut(
    text: str,
    found: Sequence[Directive],
    taken: Mapping[int, int],
    c_units: int,
    endings: Endings,
    unbalanced: Mapping[str, int],
) -> Cut:
    """`taken` has the units of each branch. One that no C unit takes is not read as C."""
    pieces: list[Piece] = []
    live: list[str] = []
    code: list[str] = []
    position, under = 0, -1
    for at, directive in enumerate([*found, Directive("", "", len(text), len(text), -1, -1)]):
        between, line = text[position : directive.start], text[directive.start : directive.end]
        if not taken[under] & c_units:
            if taken[under] and between.strip():
                pieces.append(Piece(position, between, under, understood=False))
            between = " " * len(between)
        live += between, line
        code += between, " " * len(line)
        position = directive.end
        under = at if directive.keyword in BRANCHING else directive.under
    text, bare = "".join(live), "".join(code)
    groups = list(_groups(found))
    branches = (pair for group in groups for pair in pairwise(group))
    if not all(is_balanced(bare[start:end]) for start, end in branches):
        first = len(bare) - len(bare.lstrip())
        nested = {at for at, directive in enumerate(found) if directive.start > first}
        whole = Piece(first, text[first:], -1, understood=False)
        return Cut([*pieces, whole], nested, bare.rstrip().endswith((";", "}")))

    spans, closed = _spans(bare, endings)
    joined = list(_across_pieces(spans, groups, len(bare)))
    if hiding := {name for name in unbalanced.keys() & words(bare) if unbalanced[name] & c_units}:
        # The brackets that we see are balanced, so such macros close what such macros open.
        using = [span for span in spans if not hiding.isdisjoint(words(bare[slice(*span)]))]
        joined.append((using[0][0], using[-1][1]))
    spans, merged = _merged(spans, joined)
    starts = [directive.start for directive in found]
    nested = set()
    for start, end in spans:
        first, last = bisect.bisect(starts, start), bisect.bisect_left(starts, end)
        nested.update(range(first, last))
        under = _branch_after(found, first - 1)
        if start in merged:
            under = _common_branch(found, [under, *(found[i].under for i in range(first, last))])
        includes = any(found[at].keyword.startswith("include") for at in range(first, last))
        understood = start not in merged and not includes
        pieces.append(Piece(start, text[start:end], under, understood))
    return Cut(pieces, nested, closed)


def _groups(found: Sequence[Directive]) -> Iterator[list[int]]:
    """Where the directives of each conditional start, from #if to #endif."""
    for directive in found:
        if directive.keyword == "endif":
            group = [directive]
            while group[-1].previous >= 0:
                group.append(found[group[-1].previous])
            yield [member.start for member in reversed(group)]


def _spans(bare: str, endings: Endings) -> tuple[list[_Span], bool]:
    spans, position, last = [], 0, len(bare.rstrip())
    while position < last:
        first = _START.match(bare, position)
        assert first is not None
        end = _end_of_call(bare, first, endings) or _end_of_declaration(bare, position)
        spans.append((first.start(1), end or len(bare)))
        if end is None:
            rest = bare[position:]
            return spans, is_balanced(rest) and not any(map(endings.is_attribute, words(rest)))
        position = end
    return spans, True


def _end_of_call(bare: str, first: re.Match[str], endings: Endings) -> int | None:
    if not endings(first[1]):
        return None
    call = _ARGUMENTS.match(bare, first.end()) if endings.takes_arguments(first[1]) else first
    return (_SEMICOLON.match(bare, call.end()) or call).end() if call else None


def _end_of_declaration(bare: str, position: int) -> int | None:
    while step := _STEP.match(bare, position):
        position, head = step.end(), step[1].rstrip()
        if bare[position - 1] == ";" or (head.endswith(")") and not _TYPE_HEAD.search(head)):
            return position
    return None


def _across_pieces(spans: list[_Span], groups: list[list[int]], length: int) -> Iterator[_Span]:
    """The pieces around a conditional that starts in one of them and ends outside it."""
    edges = [edge for start, end in spans for edge in (start, end - 0.5)]
    for group in groups:
        # An odd place is inside a piece, and an even one between two.
        places = {bisect.bisect(edges, position) for position in group}
        if len(places) > 1 and any(place % 2 for place in places):
            following = max(places) // 2
            end = spans[following][1] if following < len(spans) else length
            yield min(group[0], spans[min(places) // 2][0]), end


def _merged(spans: list[_Span], joined: list[_Span]) -> tuple[list[_Span], set[int]]:
    """And where those start that were joined."""
    result: list[_Span] = []
    merged = {start for start, _ in joined}
    for start, end in sorted(spans + joined):
        if result and start < result[-1][1]:
            merged.add(result[-1][0])
            result[-1] = result[-1][0], max(end, result[-1][1])
        else:
            result.append((start, end))
    return result, merged


def _branch_after(found: Sequence[Directive], at: int) -> int:
    if at < 0:
        return -1
    return at if found[at].keyword in BRANCHING else found[at].under


def _common_branch(found: Sequence[Directive], branches: list[int]) -> int:
    def around(branch: int) -> set[int]:
        return {branch} | around(found[branch].under) if branch >= 0 else {-1}

    return max(set.intersection(*map(around, set(branches))))
