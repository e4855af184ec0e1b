"""A file's tokens as they are written, those in macros among them, with where each stands."""

import bisect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from livesmith_kernel.c.items import Item, outline
from livesmith_kernel.c.tokens import KEYWORD, directives, is_name, spans, without_comments
from livesmith_kernel.c.types.model import Span

_PAIRS = {")": "(", "]": "[", "}": "{"}


class Written:
    def __init__(self, text: str) -> None:
        self.text = text
        plain = list(text)
        # Where a directive starts and ends, and where a macro's body starts.
        self._fences = set()
        for _, start, end in directives(text):
            plain[text.index("#", start)] = " "
            head = re.compile(r"\s*#\s*define\s+\w+(\([^)]*\))?").match(text, start)
            self._fences |= {start, end, head.end() if head else end}
        self.spans = spans("".join(plain))
        self.words = [text[start:end] for start, end in self.spans]
        self._starts = [start for start, _ in self.spans]
        self._fences = {self.index(offset) for offset in self._fences}

    def index(self, offset: int) -> int:
        """Of the first token that starts here or later."""
        return bisect.bisect_left(self._starts, offset)

    def word(self, index: int) -> str:
        return self.words[index] if 0 <= index < len(self.words) else ""

    def span(self, first: int, last: int) -> Span:
        return self.spans[first][0], self.spans[last][1]

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(found.end() for found in re.finditer("\n", self.text))]

    def line(self, offset: int) -> int:
        return bisect.bisect_right(self._line_starts, offset)

    def item(self, offset: int) -> Item | None:
        """The top-level item around an offset. A directive's continued lines are its own."""
        items = outline(self.text)
        at = bisect.bisect_right(items, self.line(offset), key=lambda item: item.first_line)
        return items[at - 1] if at else None

    def tokens_of(self, item: Item) -> range:
        first, stop = (
            bisect.bisect_left(self.spans, line, key=lambda span: self.line(span[0]))
            for line in (item.first_line, item.last_line + 1)
        )
        return range(first, stop)

    def code(self, span: Span) -> str:
        """On one line, and without comments."""
        return " ".join(without_comments(self.text[slice(*span)]).replace("\\\n", " ").split())

    def calls(self, tokens: range) -> Iterator["WrittenCall"]:
        for at in tokens:
            if self.word(at + 1) == "(" and is_callee(self.words[at]):
                yield WrittenCall(self, at)

    @cached_property
    def partner(self) -> dict[int, int]:
        """For each bracket, the one that matches it."""
        found: dict[int, int] = {}
        open_: dict[str, list[int]] = {opener: [] for opener in _PAIRS.values()}
        for at, word in enumerate(self.words):
            if word in open_:
                open_[word].append(at)
            elif word in _PAIRS and open_[_PAIRS[word]]:
                found[at] = open_[_PAIRS[word]].pop()
                found[found[at]] = at
        return found

    def postfix_start(self, last: int) -> int:
        """The first token of the postfix expression that ends with this one: `a->b[c].d(e)`."""
        at = last
        while True:
            is_group = self.word(at) in (")", "]") and at in self.partner
            at = self.partner[at] if is_group else at
            before = self.word(at - 1)
            if at in self._fences:
                return at
            if not is_group and before in ("->", ".", "##"):
                at -= 2
            elif is_group and (self.words[at] == "[" or before == "]" or is_callee(before)):
                at -= 1
            else:
                return max(at, 0)

    def follows_directive(self, index: int) -> bool:
        return index in self._fences

    def expression_end(self, first: int) -> int:
        """The last token of the assignment expression that starts with this one."""
        at, open_conditions = first, 0
        while (word := self.word(at)) not in ("", ";", ",", *_PAIRS):
            open_conditions += (word == "?") - (word == ":")
            if open_conditions < 0 or (at > first and at in self._fences):
                break
            at = self.partner.get(at, at) + 1
        return at - 1

    def enclosing_call(self, index: int) -> int | None:
        """The name of the innermost call that has this token in an argument."""
        while index > 0 and index not in self._fences and self.word(index - 1) not in ";{}":
            index -= 1
            if self.words[index] == "(" and index not in self._fences:
                if is_callee(self.word(index - 1)):
                    return index - 1
            elif self.words[index] in _PAIRS:
                index = self.partner.get(index, index)
        return None

    def arguments(self, opener: int) -> list[Span]:
        found, first, at = [], opener + 1, opener + 1
        while at <= (closer := self.partner.get(opener, opener)):
            if self.words[at] == "," or at == closer:
                found += [self.span(first, at - 1)] if at > first else []
                first = at + 1
            at = max(at, self.partner.get(at, at)) + 1
        return found


@dataclass(frozen=True)
class WrittenCall:
    """Of a function or a macro."""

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
        return [self.text.code(span) for span in self.spans]

    @property
    def stands_alone(self) -> bool:
        """Whether it is a whole statement, and not the only one of a branch or a label."""
        before = self.text.word(self.at - 1)
        return before in (";", "{", "}") and self.text.word(self.last + 1) == ";"


def is_callee(word: str) -> bool:
    return is_name(word) and not KEYWORD.fullmatch(word)


@lru_cache(maxsize=64)
def written(text: str) -> Written:
    return Written(text)
