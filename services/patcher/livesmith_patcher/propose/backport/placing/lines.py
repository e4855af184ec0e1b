"""A file or one side of a hunk as logical lines, each a whole statement, brace or comment."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate, pairwise

from livesmith_kernel.c.items import opened_by
from livesmith_kernel.c.patterns import laid_out
from livesmith_kernel.c.statements import Form, Statement, declarators, statements
from livesmith_kernel.c.tokens import COMMENT, KEYWORD, LITERAL, Tokens, is_name, tokenize
from livesmith_kernel.patch import split_lines

TOP_LEVEL = ""
_COMMENTS = re.compile(rf"({COMMENT})|{LITERAL}", re.S)
_STARTS_IN_COMMENT = re.compile(r"[ \t]*\*[ \t/\n]|(?:(?!/\*|\").)*?\*/", re.S)


@dataclass(frozen=True, eq=False)
class Line:
    """One without tokens is blank, or a comment."""

    text: str
    tokens: Tokens
    # The last that begins in it.
    statement: Statement | None = None
    # The function, type or table that it is in. None where the text does not show.
    owner: str | None = None
    # Another hunk of the same fix has written it.
    is_new: bool = False

    @cached_property
    def key(self) -> Tokens:
        return self.tokens or ("", *self.text.split())

    @cached_property
    def names(self) -> frozenset[str]:
        words = re.findall(r"[A-Za-z_]\w*", " ".join(t for t in self.tokens if t[0] != '"'))
        return frozenset(word for word in words if not KEYWORD.fullmatch(word))

    @cached_property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip("\t"))

    @cached_property
    def declares(self) -> frozenset[str]:
        return frozenset(declarators(self.statement) if self.statement else ())

    @property
    def form(self) -> Form | None:
        return self.statement.form if self.statement else None

    @property
    def balance(self) -> int:
        return self.tokens.count("{") - self.tokens.count("}")

    @property
    def is_head(self) -> bool:
        return self.form in (Form.BRANCH, Form.LOOP) and self.tokens[-1] not in (";", "}")

    @property
    def awaits_body(self) -> bool:
        """An `if` or a loop without a brace, which governs the next statement."""
        return self.is_head and self.tokens[-1] != "{"

    @property
    def is_code(self) -> bool:
        """Whether its indentation shows how deeply it is nested."""
        is_marker = self.form is Form.DIRECTIVE or (self.form is Form.LABEL and not self.indent)
        return bool(self.tokens) and not is_marker

    def with_tokens(self, tokens: Tokens, *like: "Line") -> "Line":
        if tokens == self.tokens or self.form is Form.DIRECTIVE:
            return self
        text = laid_out(tokens, self.text, *(line.text for line in like))
        return replace(self, text=text, tokens=tokens)

    def shifted(self, tabs: int) -> "Line":
        """Labels and directives stay at the margin."""
        start = r"(?m)^(?=\t)" if tabs >= 0 else rf"(?m)^\t{{1,{-tabs}}}(?=\t)"
        return replace(self, text=re.sub(start, "\t" * tabs, self.text)) if tabs else self


def text_of(lines: Iterable[Line]) -> str:
    return "".join(line.text for line in lines)


def is_whole(lines: Sequence[Line]) -> bool:
    """Whether they close every block that they open, and no other."""
    steps = ((t == "{") - (t == "}") for line in lines for t in line.tokens)
    depths = list(accumulate(steps, initial=0))
    return depths[-1] == min(depths) == 0


def plain_lines(text: str) -> list[Line]:
    """Of a file that is not C."""
    return [Line(line, tuple(line.split())) for line in split_lines(text)]


def c_lines(text: str, label: str | None = None) -> list[Line]:
    """`label` is from a hunk's @@ line. A comment that the hunk's edge cuts is left out."""
    if label is not None:
        text = _without_cut_comments(text)
    lines = list(_grouped(text))
    is_inside = label is not None and any(line.is_code and line.indent for line in lines)
    owner = opened_by(label or "") if is_inside else TOP_LEVEL
    for index, line in enumerate(lines):
        is_unindented = bool(line.tokens) and not line.text[0].isspace()
        if is_unindented and is_name(line.tokens[0]) and line.form is not Form.LABEL:
            owner = opened_by(" ".join(line.tokens)) or TOP_LEVEL
        elif is_unindented and (macro := re.match(r"#define (\w+)", line.tokens[0])):
            owner = macro[1] if line.text.endswith("\\\n") else owner
        lines[index] = replace(line, owner=owner)
        ends_macro = index and lines[index - 1].text.endswith("\\\n") and "\\\n" not in line.text
        if line.text.startswith("}") or ends_macro:
            owner = TOP_LEVEL
    return lines


def marked_new(lines: Sequence[Line], pristine: str) -> list[Line]:
    """With `is_new` set on those that the unpatched file does not have."""
    texts = split_lines(pristine), split_lines(text_of(lines))
    edits = SequenceMatcher(None, *texts).get_opcodes()
    new = {n for tag, _, _, start, end in edits if tag != "equal" for n in range(start, end)}
    starts = accumulate((line.text.count("\n") for line in lines), initial=0)
    return [replace(x, is_new=True) if n in new else x for x, n in zip(lines, starts, strict=False)]


def _without_cut_comments(text: str) -> str:
    if _STARTS_IN_COMMENT.match(text):
        text = text.partition("*/")[2].partition("\n")[2]
    cut = (c for c in _COMMENTS.finditer(text) if c[0].startswith("/*") and c[0][-2:] != "*/")
    return next((text[: text.rfind("\n", 0, comment.start()) + 1] for comment in cut), text)


def _grouped(text: str) -> Iterator[Line]:
    """The body of a macro is read as code, since a hunk may show only that."""
    code, physical = text.replace("\\\n", " \n"), split_lines(text)
    tokens: list[list[str]] = [[] for _ in physical]
    for token, number in tokenize(code):
        tokens[number - 1].append(token)
    starting, continued = {}, set[int]()
    for statement in statements(text):
        starting[statement.first_line - 1] = statement
        continued.update(range(statement.first_line, statement.last_line))
    number = seen = 0
    for comment in (found for found in _COMMENTS.finditer(code) if found[1]):
        number, seen = number + code.count("\n", seen, comment.start()), comment.start()
        continued.update(range(number + 1, number + 1 + comment[0].count("\n")))
    starts = [number for number in range(len(physical)) if number not in continued]
    for start, end in pairwise([*starts, len(physical)]):
        own = [starting[number] for number in range(start, end) if number in starting]
        words = tuple(token for line in tokens[start:end] for token in line)
        yield Line("".join(physical[start:end]), words, own[-1] if own and words else None)
