"""Cuts a file, or one side of a hunk, into rows: whole lines that hold whole statements."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

from livesmith_kernel.c.items import opened_by
from livesmith_kernel.c.statements import (
    Form,
    Statement,
    declarators,
    is_declaration,
    spelled,
    statements,
)
from livesmith_kernel.c.tokens import LITERAL, Tokens, is_name, tokenize
from livesmith_kernel.patch import split_lines

TOP_LEVEL = ""
JUMPS = ("return", "goto", "break", "continue")
_COMMENTS = re.compile(rf"(/\*.*?(?:\*/|\Z)|//[^\n]*)|{LITERAL}", re.S)
_IN_COMMENT = re.compile(r"[ \t]*\*[ \t/\n]|(?:(?!/\*|\").)*?\*/", re.S)
_GOTO_LABEL = re.compile(r"(\w+):(?!:)")
_Spans = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Row:
    """A row without tokens is a blank line or a comment."""

    line: int  # 0-based
    text: str
    tokens: Tokens
    spans: _Spans  # of each token, in `text`
    statements: tuple[Statement, ...] = ()
    # The function, type or table that it is in. None where the text does not show.
    owner: str | None = TOP_LEVEL
    # Braces and #ifs that are open after it, counted from the start of the text.
    depth: int = 0
    conditionals: int = 0
    in_macro: bool = False
    is_c: bool = True

    def __str__(self) -> str:
        return spelled(self.tokens)[:120]

    @cached_property
    def key(self) -> Tokens:
        return self.tokens or ("", *self.text.split())

    @cached_property
    def indent(self) -> int:
        return len(self.text) - len(self.text.lstrip("\t"))

    @property
    def form(self) -> Form | None:
        return self.statements[-1].form if self.statements else None

    @property
    def cut(self) -> bool:
        return any(statement.cut for statement in self.statements)

    @property
    def declares(self) -> bool:
        return bool(self.statements) and all(map(is_declaration, self.statements))

    @property
    def declared(self) -> set[str]:
        return {name for statement in self.statements for name in declarators(statement)}

    @property
    def is_directive(self) -> bool:
        return self.form is Form.DIRECTIVE

    @property
    def has_directive(self) -> bool:
        return any(token[0] == "#" and len(token) > 2 for token in self.tokens)

    @property
    def cuts_comment(self) -> bool:
        """Whether a hunk's edge lies within a comment of it."""
        text = re.sub(LITERAL, "", self.text) if self.tokens else self.text
        starts_inside = not self.line and _IN_COMMENT.match(text)
        return self.is_c and bool(starts_inside or text.rfind("/*") > text.rfind("*/"))

    @property
    def balance(self) -> int:
        return self.tokens.count("{") - self.tokens.count("}") if self.is_c else 0

    @property
    def awaits_body(self) -> bool:
        """An `if` or a loop without a brace, which governs the next statement."""
        return self.form in (Form.BRANCH, Form.LOOP) and self.tokens[-1] not in ("{", ";")

    @property
    def ends_item(self) -> bool:
        """Whether what follows it is outside any function, type or macro."""
        if self.in_macro:
            return not self.text.endswith("\\\n")
        return self.is_c and (self.owner == TOP_LEVEL or self.text.startswith("}"))


def code(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.tokens]


def text_of(rows: Sequence[Row]) -> str:
    return "".join(row.text for row in rows)


def plain_rows(text: str) -> tuple[Row, ...]:
    """Of a file that is not C."""
    return tuple(
        Row(number, line, tuple(line.split()), (), owner=None, is_c=False)
        for number, line in enumerate(split_lines(text))
    )


@lru_cache(maxsize=8)
def c_rows(text: str, label: str | None = None) -> tuple[Row, ...]:
    """`label` is that of the hunk which the text is a side of, and None for a whole file."""
    rows = list(_rows(text, inside_comment=label is not None and bool(_IN_COMMENT.match(text))))
    first = next((row for row in code(rows) if not row.is_directive), None)
    starts_inside = label is not None and first and not (first.in_macro or _starts_item(first))
    owner = opened_by(label or "") if starts_inside else TOP_LEVEL
    depth = conditionals = 0
    for index, row in enumerate(rows):
        if _starts_item(row):
            owner = opened_by(" ".join(row.tokens)) if row.form is Form.OPENING else TOP_LEVEL
        if row.is_directive:
            conditionals += row.tokens[0].startswith("#if") - row.tokens[0].startswith("#endif")
        depth += row.balance
        known = None if row.cut and _starts_item(row) else owner
        rows[index] = replace(row, owner=known, depth=depth, conditionals=conditionals)
        if row.text.startswith("}") and not row.in_macro:
            owner = TOP_LEVEL
    return tuple(rows)


def _starts_item(row: Row) -> bool:
    unindented = bool(row.tokens) and is_name(row.tokens[0]) and not row.text[0].isspace()
    return unindented and not row.in_macro and not _GOTO_LABEL.match(row.text)


def _rows(text: str, *, inside_comment: bool) -> Iterator[Row]:
    bare, joined = _without_comments(text, inside_comment)
    starting: dict[int, list[Statement]] = {}
    for statement in statements(bare):
        starting.setdefault(statement.first_line - 1, []).append(statement)
        joined.update(range(statement.first_line, statement.last_line))
    lines, bare_lines = split_lines(text), split_lines(bare)
    starts = [number for number in range(len(lines)) if not number or number not in joined]
    for start, end in pairwise([*starts, len(lines)]):
        yield Row(
            start,
            "".join(lines[start:end]),
            *_spans(bare_lines[start:end]),
            tuple(s for number in range(start, end) for s in starting.get(number, ())),
            in_macro=any(line.endswith("\\\n") for line in lines[max(start - 1, 0) : end]),
        )


def _without_comments(text: str, inside_comment: bool) -> tuple[str, set[int]]:
    """With spaces in their place, and the lines that go on with a comment from above."""
    opening = "/*" if inside_comment else ""
    whole, joined = opening + text, set[int]()
    line = seen = 0

    def blanked(found: re.Match[str]) -> str:
        nonlocal line, seen
        if not found[1]:
            return found[0]
        line, seen = line + whole.count("\n", seen, found.start()), found.start()
        joined.update(range(line + 1, line + 1 + found[0].rstrip("\n").count("\n")))
        return re.sub(r"\\(?!\n)|[^\n\\]", " ", found[0])

    return _COMMENTS.sub(blanked, whole)[len(opening) :], joined


def _spans(lines: Sequence[str]) -> tuple[Tokens, _Spans]:
    if len(lines) == 1:
        return _line_spans(lines[0])
    tokens, spans, above = list[str](), list[tuple[int, int]](), 0
    for line in lines:
        own, places = _line_spans(line)
        tokens += own
        spans += [(above + start, above + end) for start, end in places]
        above += len(line)
    return tuple(tokens), tuple(spans)


@lru_cache(maxsize=2**14)  # a file is cut into rows again after each hunk
def _line_spans(line: str) -> tuple[Tokens, _Spans]:
    tokens, spans, at = tuple(token for token, _ in tokenize(line)), [], 0
    for token in tokens:
        start = line.index(token[0], at)
        is_directive = token[0] == "#" and not line[:start].strip()
        at = len(line.rstrip("\\\n").rstrip()) if is_directive else start + len(token)
        spans.append((start, at))
    return tokens, tuple(spans)
