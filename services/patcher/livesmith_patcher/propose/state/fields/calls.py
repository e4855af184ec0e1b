"""Calls as they are written, of functions and of macros alike."""

import bisect
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from livesmith_kernel.c.items import Item
from livesmith_kernel.c.tokens import without_comments
from livesmith_kernel.c.types.model import Span
from livesmith_kernel.c.types.written import Written, is_callee


def plain(code: str) -> str:
    """On one line, and without comments."""
    return " ".join(without_comments(code).replace("\\\n", " ").split())


@dataclass(frozen=True)
class Call:
    text: Written
    at: int  # the token of its name

    @property
    def name(self) -> str:
        return self.text.words[self.at]

    @property
    def last(self) -> int:
        return self.text.partner.get(self.at + 1, self.at + 1)

    @property
    def span(self) -> Span:
        return self.text.span(self.at, self.last)

    @cached_property
    def spans(self) -> list[Span]:
        return self.text.arguments(self.at + 1)

    @cached_property
    def arguments(self) -> list[str]:
        return [plain(self.text.text[start:end]) for start, end in self.spans]

    def position(self, offset: int) -> int:
        """Which argument has this place in it."""
        return sum(end <= offset for _, end in self.spans)

    @property
    def stands_alone(self) -> bool:
        """Whether it is a whole statement, and not the only one of a branch or a label."""
        before = self.text.word(self.at - 1)
        return before in (";", "{", "}") and self.text.word(self.last + 1) == ";"


def call_around(text: Written, offset: int) -> Call | None:
    at = text.enclosing_call(text.index(offset))
    return None if at is None else Call(text, at)


def calls_in(text: Written, tokens: range) -> Iterator[Call]:
    for at in tokens:
        if text.word(at + 1) == "(" and is_callee(text.words[at]):
            yield Call(text, at)


def expression_end(text: Written, first: int) -> int:
    """The last token of the value that starts here, as after an `=`."""
    at = first
    while text.word(at) not in (",", ";", ")", "}", "]", ""):
        at = max(at, text.partner.get(at, at)) + 1
    return at - 1


def openers(text: Written, at: int) -> Iterator[int]:
    """The braces around a token, innermost first."""
    while (at := at - 1) >= 0:
        if text.words[at] == "{":
            yield at
        elif text.words[at] == "}":
            at = text.partner.get(at, at)


def tokens_of(text: Written, item: Item) -> range:
    first, stop = (
        bisect.bisect_left(text.spans, line, key=lambda span: text.line(span[0]))
        for line in (item.first_line, item.last_line + 1)
    )
    return range(first, stop)
