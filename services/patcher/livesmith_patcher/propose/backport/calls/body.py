"""One function that a fix adds lines to: its tokens, its variables, and what type things have."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.scope import parameters
from livesmith_kernel.c.statements import Form, Statement, is_declaration, statements
from livesmith_kernel.c.tokens import KEYWORD, arguments, is_name, spans, tokenize
from livesmith_kernel.patch import split_lines
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher.propose.backport.calls.declarations import (
    INT,
    NULL,
    TAGS,
    Tokens,
    Type,
    declared,
)
from livesmith_patcher.propose.backport.calls.view import View

MEMBER_OF = (".", "->")
_MAX_EXPRESSION = 200
_DECLARING_MACRO = re.compile(
    r"(?:CLASS \( \w+ ,|(?!WARN|BUG|WRITE_)[A-Z_0-9]+ \() ([a-z_]\w*) [,)]"
)
_FUNCTION_POINTER = re.compile(r"(?!return )[\w *]+ \( \* (\w+) \) [(\[]")


def bodies(view: View) -> Iterator["Body"]:
    """Lines under an #if that this kernel leaves out are none of the compiler's business."""
    compiled = survey_of(view.target).compiled_texts(view.path, view.text)[0] or ""
    live = {n for n, line in enumerate(compiled.split("\n"), 1) if line.strip()} & view.added
    for item in outline(view.text):
        if item.kind is Kind.FUNCTION and any(item.first_line <= n <= item.last_line for n in live):
            yield Body(view, item, live)


class Body:
    def __init__(self, view: View, item: Item, live: set[int]) -> None:
        self.view, self.item = view, item
        lines = split_lines(view.text)
        self.text = "".join(lines[item.first_line - 1 : item.last_line])
        self.offset = sum(map(len, lines[: item.first_line - 1]))
        found = list(tokenize(self.text))
        self.tokens = tuple(token for token, _ in found)
        self.spans = spans(self.text)
        self.added = {i for i, (_, line) in enumerate(found) if line + item.first_line - 1 in live}

    @cached_property
    def unpatched(self) -> Tokens:
        """Empty for a function that the fix brings."""
        items = outline(self.view.target.read(self.view.path) or "")
        same = (i for i in items if i.kind is Kind.FUNCTION and i.name == self.item.name)
        return tuple(token for item in same for token in item.tokens)

    @cached_property
    def parameters(self) -> dict[str, Type | None]:
        if "(" not in self.item.head:
            return {}
        name = self.item.head[self.item.head.index("(") - 1]
        if name.isupper() and (listed := arguments(self.item.head, self.item.head.index("("))):
            pairs = zip(listed[0][1::2], listed[0][2::2], strict=False)  # as SYSCALL_DEFINE2 has
            return dict(next(declared((*kind, *word))) for kind, word in pairs)
        return dict(next(declared(parameter)) for parameter in parameters(self.item) or ())

    @cached_property
    def variables(self) -> dict[str, Type | None]:
        """A name that two blocks declare differently has no type."""
        found = dict(self.parameters)
        for statement in statements(self.text):
            for name, kind in _locals(statement):
                found[name] = kind if found.get(name, kind) == kind else None
            # SKB_DR(reason) declares its argument, as do MA_STATE(mas, …) and many more.
            macro = _DECLARING_MACRO.match(" ".join(statement.tokens))
            if macro and statement.form is Form.SIMPLE:
                found.setdefault(macro[1], None)
        found.pop("", None)
        return found

    def knows(self, name: str) -> bool:
        return bool(KEYWORD.fullmatch(name)) or name in self.variables or self.view.declares(name)

    def unknown_in(self, tokens: Tokens) -> list[str]:
        """The names that this function could not use, members and tags aside."""
        pairs = zip(("", *tokens), tokens, strict=False)
        free = (word for before, word in pairs if before not in (*MEMBER_OF, *TAGS))
        return [word for word in free if is_name(word) and not self.knows(word)]

    def operand_before(self, at: int) -> Tokens:
        """What the `.` or `->` at this index applies to."""
        start, depth = at, 0
        for index in range(at - 1, max(at - _MAX_EXPRESSION, -1), -1):
            token, following = self.tokens[index], self.tokens[index + 1]
            joined = following in (*MEMBER_OF, "(", "[")
            named = is_name(token) and not KEYWORD.fullmatch(token)
            if not depth and not (
                token in MEMBER_OF or (joined and (named or token == "]" or token == ")"))
            ):
                break
            if not depth and token == ")" and following == "(":
                break
            depth += (token in (")", "]")) - (token in ("(", "["))
            start = index
        return self.tokens[start:at]

    def type_of(self, tokens: Tokens) -> Type | None:
        """Known for names, constants, casts and calls, and for their members and addresses."""
        if not tokens or len(tokens) > _MAX_EXPRESSION:
            return None
        first, rest = tokens[0], tokens[1:]
        if first in ("&", "*"):
            inner = self.type_of(rest)
            usable = inner and not (first == "&" and inner.is_array)
            return inner.deeper(1 if first == "&" else -1) if inner and usable else None
        if first == "(" and (group := arguments(tokens, 0)) and len(group[0]) == 1:
            inside, rest = group[0][0], tokens[group[1] :]
            if set(inside[:2]) & set(TAGS) and inside[0] != "sizeof":
                return next(declared(inside))[1] if "?" not in rest else None
            return self._followed(self.type_of(inside), rest)
        if not is_name(first):
            return None if rest else Type("int", 1) if first[0] == '"' else _constant(first)
        if call := arguments(tokens, 1):
            returned = {signature.returns for signature in self.view.signatures(first)}
            result = INT if first == "sizeof" else returned.pop() if len(returned) == 1 else None
            return self._followed(result, tokens[call[1] :])
        known = {"NULL": NULL, "true": INT, "false": INT, "__func__": Type("int", 1)}
        return self._followed((known | self.variables).get(first), rest)

    def _followed(self, kind: Type | None, rest: Tokens) -> Type | None:
        while kind and rest:
            if rest[0] == "[" and "]" in rest and "[" not in rest[1 : rest.index("]")]:
                kind, rest = kind.deeper(-1), rest[rest.index("]") + 1 :]
            elif rest[1:] and kind.is_record and rest[0] == ("->" if kind.depth else "."):
                kind, rest = self.view.members(kind.base).get(rest[1]), rest[2:]
            else:
                return None
        return kind


def _locals(statement: Statement) -> Iterator[tuple[str, Type | None]]:
    tokens = statement.tokens
    if tokens[:2] == ("for", "(") and ";" in tokens:
        tokens = tokens[2 : tokens.index(";")]
    elif statement.form is not Form.SIMPLE and tokens[-1] != "=":
        return
    if pointer := _FUNCTION_POINTER.match(" ".join(tokens)):
        yield pointer[1], None
    elif is_declaration(replace(statement, form=Form.SIMPLE, tokens=tokens)):
        yield from declared(tokens)


def _constant(token: str) -> Type | None:
    """0 is a null pointer too."""
    return INT if token[0] in "'0123456789" and token != "0" else None
