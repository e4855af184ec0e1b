"""Knows a patch again when only its comments, its spacing or its context differ."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile

from unidiff.patch import Hunk, Line, PatchSet

from livesmith_contracts.base import digest

_LITERAL = r""""(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])'"""
_LITERAL_OR_COMMENT = re.compile(rf"({_LITERAL})|//.*|(?s:/\*.*?(?:\*/|\Z))")
_TOKEN = re.compile(rf"{_LITERAL}|\w+|->|\+\+|--|&&|\|\||<<|>>|\S")


def edits_digest(patch: bytes) -> str:
    """Of the tokens that it takes out and puts in, and where. It must apply at its stated lines."""
    files = PatchSet(patch.decode(errors="surrogateescape"))
    edits = sorted((file.path, *edit) for file in files for hunk in file for edit in _edits(hunk))
    return digest(json.dumps(edits).encode())


def _tokens(lines: Sequence[Line]) -> Iterator[list[str]]:
    """Those of each line."""
    text = "".join(line.value.rstrip("\n") + "\n" for line in lines)
    if "*/" in text.partition("/*")[0]:  # the hunk begins inside a comment
        text = "/*" + text
    code = _LITERAL_OR_COMMENT.sub(
        lambda found: found[1] or " " + "\n" * found[0].count("\n"), text
    )
    return (_TOKEN.findall(line) for line in code.split("\n"))


def _shared_start(old: list[str], new: list[str]) -> int:
    return len(list(takewhile(bool, map(str.__eq__, old, new))))


def _edits(hunk: Hunk) -> Iterator[tuple[tuple[int, int], list[str], list[str]]]:
    """Each is placed by the line and number of the first old token that it does not keep."""
    old_lines, new_lines = _tokens(list(hunk.source_lines())), _tokens(list(hunk.target_lines()))
    places: list[tuple[int, int]] = []
    found = []
    for is_context, lines in groupby(hunk, key=lambda line: line.is_context):
        start, old, new = len(places), list[str](), list[str]()
        for line in lines:
            if line.source_line_no is not None:
                tokens = next(old_lines)
                places += [(line.source_line_no, number) for number in range(len(tokens))]
                old += tokens
            if line.target_line_no is not None:
                new += next(new_lines)
        if not is_context and old != new:
            head = _shared_start(old, new)
            tail = _shared_start(old[head:][::-1], new[head:][::-1])
            found.append((start + head, old[head : len(old) - tail], new[head : len(new) - tail]))
    places.append((hunk.source_start + hunk.source_length, 0))
    return ((places[at], removed, added) for at, removed, added in found)
