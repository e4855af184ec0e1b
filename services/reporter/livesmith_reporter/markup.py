"""Markdown in which whatever a list, a record, a patch, a log or a model said stays text."""

import re
from collections.abc import Iterable, Mapping, Sequence

from livesmith_runtime.text import one_line, printable

# Inline markup, the starts of links that some viewers make unasked, and the starts of blocks.
# People read these pages unrendered too, so what is inert stays as it is: a plain code span, and
# an underscore inside a word.
_ACTIVE = r"[\\`*\[\]<>|&~#!$@]|(?<![a-z0-9])_|_(?![a-z0-9])|:(?=//)|(?<=www)\.|^[-+=]"
_MARKUP = re.compile(rf"(?P<code>(?<!`)`(?! )[^`|\\]+`(?!`))|{_ACTIVE}", re.IGNORECASE)
_MARKUP_IN_PROSE = re.compile(rf"(?P<code>(?<!`)`(?! )[^`]+`(?!`))|{_ACTIVE}", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?= |$)")
# For what a reviewer must read whole. No event is longer.
WHOLE = 2**20


def text(words: str, limit: int = 1200) -> str:
    return _escaped(one_line(words, limit), _MARKUP)


def prose(words: str) -> str:
    """Whole, and not for a table, so that code with `||` in it stays readable."""
    return _escaped(one_line(words, WHOLE), _MARKUP_IN_PROSE)


def _escaped(line: str, markup: re.Pattern[str]) -> str:
    escaped = markup.sub(lambda found: found["code"] or f"\\{found[0]}", line)
    return _LIST_NUMBER.sub(r"\1\\\2", escaped)


def bullets(items: Iterable[str]) -> list[str]:
    return [f"- {prose(item)}" for item in items]


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Nothing, if there are no rows."""
    body = [f"| {' | '.join(text(cell, WHOLE) for cell in row)} |" for row in rows]
    return [f"| {' | '.join(headers)} |", "|---" * len(headers) + "|", *body] if body else []


def block(lines: Iterable[str]) -> list[str]:
    """With a fence longer than any that the lines hold."""
    body = [printable(line) for line in lines]
    longest = max((len(run) for line in body for run in re.findall("`+", line)), default=0)
    fence = "`" * max(3, longest + 1)
    return [f"{fence}text", *body, fence]


def paragraphs(*parts: Sequence[str]) -> list[str]:
    """Those that have any lines, with a blank line between them."""
    return [line for part in parts if part for line in ("", *part)][1:]


def page(head: Sequence[str], sections: Mapping[str, Sequence[str]]) -> bytes:
    """A section with no lines is left out."""
    parts = ([f"## {title}", "", *body] for title, body in sections.items() if body)
    return "\n".join(paragraphs(head, *parts)).encode() + b"\n"
