"""Splits C into statements, each with the conditions and loops that it stands under.

It takes a whole file or any run of lines from one, since a hunk is all that we have of the kernel
that a fix was written for. Braces are no statements, so adding or dropping a needless pair changes
nothing here.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import lru_cache

from livesmith_kernel.c.items import classify, declared_name, unnested
from livesmith_kernel.c.tokens import KEYWORD, LITERAL, blank, is_name, tokenize

MAX_NESTING = 200
_LOOP_MACRO = re.compile(r"for_?each|for_all|^scoped_|^while_each|^do_each|_walk_frags$")
_COMMENT_TAIL = re.compile(r"\A(?:(?!/\*).)*?\*/|\A(?:[ \t]*\*(?:[ \t][^\n]*)?\n)+", re.S)
_DEFINE_OPENING = re.compile(r"^([ \t]*#[ \t]*define[ \t]+\w+(?:\([^)]*\))?)(?=.*\\$)", re.M)
_CONTINUED = re.compile(r"^(?:.*\\\n)+.*", re.M)
_ONE_LINE = "\x00"


class Form(StrEnum):
    SIMPLE = auto()  # up to a semicolon, or an entry of a table
    BRANCH = auto()  # if (…), else, switch (…)
    LOOP = auto()
    OPENING = auto()  # what comes before the brace of a function, a type or a table
    LABEL = auto()  # also case and default
    DIRECTIVE = auto()


@dataclass(frozen=True)
class Statement:
    form: Form
    tokens: tuple[str, ...]  # without the closing semicolon or comma
    first_line: int
    last_line: int
    # The indexes of the statements that govern it, outermost first. One that is negative stands
    # for a block which opened above the text.
    path: tuple[int, ...] = ()
    # The indexes of the #if, #elif and #else lines that it stands under.
    conditionals: tuple[int, ...] = ()
    # The text begins or ends inside it.
    cut: bool = False
    # It is between braces that belong to no condition or loop.
    in_bare_block: bool = False

    def __str__(self) -> str:
        return spelled(self.tokens)


def spelled(tokens: Sequence[str]) -> str:
    """Tokens as a person would space them."""
    text = " ".join(tokens)
    text = re.sub(r" (?=[,;)\]]|\[|\+\+|--)|(?<=[(\[!~]) | ?(->|\.) ?", r"\1", text)
    text = re.sub(r"(return |[=(,] ?)([-&*]) ", r"\1\2", text)
    return re.sub(r"\b(?!(?:if|for|while|switch|return)\b)(\w+) \(", r"\1(", text)


def code_of(tokens: Sequence[str]) -> str:
    """As `spelled`, but with every string as it is, so that it can be compiled."""
    literals = iter([token for token in tokens if re.fullmatch(LITERAL, token)])
    hidden = ("\0" if re.fullmatch(LITERAL, token) else token for token in tokens)
    text = spelled(["(", *hidden, ")"])[1:-1]
    return re.sub("\0", lambda _: next(literals), re.sub(r"(?<=[{,])\.", " .", text))


@lru_cache(maxsize=32)
def statements(text: str) -> tuple[Statement, ...]:
    return tuple(_Parser(_tokens(text)).parse())


def without_comment_tail(text: str) -> str:
    """A hunk may begin inside a comment."""
    return _COMMENT_TAIL.sub(lambda tail: blank(tail[0]), text, count=1)


def _tokens(text: str) -> list[tuple[str, int]]:
    """The body of a macro of several lines is read as code, since a hunk may show only that."""
    text = without_comment_tail(text)
    if "\\\n" in text:
        text = _CONTINUED.sub(_as_code, text)
    found, shift = [], 0
    for token, line in tokenize(text.replace(_ONE_LINE, f"\n{_ONE_LINE}")):
        if token == _ONE_LINE:
            shift += 1
        else:
            found.append((token, line - shift))
    return found


def _as_code(lines: re.Match[str]) -> str:
    # A line of a macro may begin with # or ##, and is no directive for that.
    text = re.sub(r"(\\\n[ \t]*)#", r"\1@#", lines[0])
    if _DEFINE_OPENING.match(text):
        return _DEFINE_OPENING.sub(rf"\1{_ONE_LINE}", text, count=1).replace("\\\n", "\n") + " ;"
    return text if re.match(r"\s*#", text) or text.endswith("\n") else f"{text} ;"


@dataclass
class _Frame:
    owner: int | None  # None for a bare block
    braced: bool = False


class _Parser:
    def __init__(self, tokens: list[tuple[str, int]]) -> None:
        self._tokens, self._at = tokens, 0
        self._found: list[Statement] = []
        self._frames: list[_Frame] = []
        self._conditionals: list[tuple[int, list[_Frame]]] = []
        self._unseen = 0
        self._settled = 0  # how many statements are known not to be the start of a longer one

    def parse(self) -> list[Statement]:
        while token := self._peek():
            if token[0] == "#" and len(token) > 2:
                self._directive(token)
            elif token == "{":
                self._at += 1
                if self._frames and not self._frames[-1].braced:
                    self._frames[-1].braced = True
                elif self._found:  # at the very start, its head is above the text
                    self._frames.append(_Frame(None, braced=True))
            elif token == "}":
                self._close_block()
            elif token in ("else", "do"):
                self._open(Form.BRANCH if token == "else" else Form.LOOP, self._at + 1)
            elif end := self._label_end():
                self._emit(Form.LABEL, end, skip=1)
            elif end := self._header_end():
                self._open(Form.BRANCH if token in ("if", "switch") else Form.LOOP, end)
            else:
                self._simple()
        return self._found

    def _peek(self, ahead: int = 0) -> str:
        return self._token(self._at + ahead)

    def _token(self, index: int) -> str:
        return self._tokens[index][0] if index < len(self._tokens) else ""

    def _ends_line(self, index: int) -> bool:
        return index + 1 >= len(self._tokens) or self._tokens[index + 1][1] > self._tokens[index][1]

    def _emit(self, form: Form, end: int, *, skip: int = 0, cut: bool = False) -> None:
        span = self._tokens[self._at : end + skip]
        if tokens := tuple(token for token, _ in span[: end - self._at]):
            path = tuple(f.owner for f in self._frames[:MAX_NESTING] if f.owner is not None)
            under = tuple(index for index, _ in self._conditionals[:MAX_NESTING])
            lines, is_bare = (span[0][1], span[-1][1]), len(path) < len(self._frames)
            self._found.append(Statement(form, tokens, *lines, path, under, cut, is_bare))
        self._at = end + skip
        if self._token(self._at - 1) != ",":
            self._settled = len(self._found)

    def _open(self, form: Form, end: int) -> None:
        self._emit(form, min(end, len(self._tokens)), cut=end > len(self._tokens))
        self._frames.append(_Frame(len(self._found) - 1))

    def _directive(self, token: str) -> None:
        frames = None
        if token.startswith(("#el", "#endif")) and self._conditionals:
            frames = self._conditionals.pop()[1]
        self._emit(Form.DIRECTIVE, self._at + 1)
        if token.startswith("#el") and frames is not None:
            self._frames = [replace(frame) for frame in frames]
        if token.startswith(("#if", "#el")):
            frames = [replace(frame) for frame in self._frames[:MAX_NESTING]]
            self._conditionals.append((len(self._found) - 1, frames))

    def _close_block(self) -> None:
        self._at += 1
        while self._frames and not self._frames[-1].braced:
            self._frames.pop()
        if not self._frames:
            if self._unseen > -MAX_NESTING:
                self._unseen -= 1
                self._found = [replace(s, path=(self._unseen, *s.path)) for s in self._found]
        elif not self._goes_on(self._frames.pop()):
            self._unwind()
        self._settled = len(self._found)

    def _unwind(self) -> None:
        """A statement has ended, and with it every `if` or loop that had no braces."""
        while self._frames and not self._frames[-1].braced:
            if self._goes_on(self._frames.pop()):
                return

    def _goes_on(self, frame: _Frame) -> bool:
        word = "" if frame.owner is None else self._found[frame.owner].tokens[0]
        return (word, self._peek()) in (("if", "else"), ("do", "while"))

    def _label_end(self) -> int | None:
        token = self._peek()
        if token == "case":
            ends = (i for i in range(self._at, self._at + 60) if self._token(i) == ":")
            return next(ends, None)
        named = token == "default" or (is_name(token) and not KEYWORD.fullmatch(token))
        return self._at + 1 if named and self._peek(1) == ":" else None

    def _header_end(self) -> int | None:
        """Past the closing parenthesis, which is beyond the text where that breaks off."""
        token = self._peek()
        keyword = token in ("if", "for", "while", "switch")
        if self._peek(1) != "(" or not (keyword or _LOOP_MACRO.search(token)):
            return None
        depth = 0
        for index in range(self._at + 1, len(self._tokens)):
            depth += {"(": 1, ")": -1}.get(self._token(index), 0)
            if depth == 0:
                return index + 1 if keyword or self._token(index + 1) != ";" else None
        return len(self._tokens) + 1

    def _simple(self) -> None:
        depth, cut = 0, False
        for index in range(self._at, len(self._tokens)):
            token = self._token(index)
            if token in ("(", "[") or (token == "{" and depth):
                depth += 1
            elif token in (")", "]", "}") and depth:
                depth -= 1
            elif token in (")", "]"):
                cut = self._rejoin()
            elif depth:
                continue
            elif token == "{":
                self._emit(Form.OPENING, index, cut=cut)
                self._frames.append(_Frame(len(self._found) - 1))
                return
            elif token in (";", "}") or (token == "," and self._ends_line(index)):
                self._emit(Form.SIMPLE, index, skip=token != "}", cut=cut)
                if token != ",":
                    self._unwind()
                return
            if token == ")" and not depth and self._ends_without_semicolon(index, cut):
                self._emit(Form.SIMPLE, index + 1, cut=cut)
                return
        self._emit(Form.SIMPLE, len(self._tokens), cut=True)

    def _ends_without_semicolon(self, index: int, cut: bool) -> bool:
        """As a macro at the top level does, and the end of a condition that began above."""
        following = self._token(index + 1)
        anew = (is_name(following) and not following.startswith("__")) or following[:1] == "#"
        is_macro = self._peek().isupper() and self._peek(1) == "("
        return self._ends_line(index) and anew and (cut or is_macro)

    def _rejoin(self) -> bool:
        """What looked like entries of a table were arguments of a call that began above."""
        while len(self._found) > self._settled:
            self._at -= len(self._found.pop().tokens) + 1
        return True


def owner(found: Sequence[Statement], index: int) -> str | None:
    """The name of the function, type or table that a statement is in, or opens."""
    top = found[index].path[0] if found[index].path else index
    if top < 0 or found[top].form is not Form.OPENING:
        return None
    return classify((*found[top].tokens, "{", "}"))[1]


def is_declaration(statement: Statement) -> bool:
    """A variable, a member or a prototype, with or without an initial value."""
    if statement.form is not Form.SIMPLE:
        return False
    plain = unnested(statement.tokens)
    head = plain[: plain.index("=")] if "=" in plain else plain
    if len(head) < 2 or not is_name(head[0]) or head[0] in ("return", "goto", "asm"):
        return False
    named = next((token for token in head[1:] if token != "*"), "")
    return is_name(named) or bool(re.match(r"DE(FINE|CLARE)_|LIST_HEAD$", head[0]))


@dataclass(frozen=True)
class Declarator:
    type: tuple[str, ...]  # all of it but the name and the value
    value: tuple[str, ...]


@lru_cache(maxsize=4096)
def declarators(statement: Statement) -> Mapping[str, Declarator]:
    """By the name that each introduces. It is empty for what is no declaration."""
    if not is_declaration(statement):
        return {}
    parts, depth = [list[str]()], 0
    for token in statement.tokens:
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == "," and not depth:
            parts.append([])
        else:
            parts[-1].append(token)
    found, base = {}, list[str]()
    for part in parts:
        end = part.index("=") if "=" in part else len(part)
        head = [*base, *part[:end]]
        if (name := _name_in(head)) in head:
            at = len(head) - 1 - head[::-1].index(name)
            found[name] = Declarator((*head[:at], *head[at + 1 :]), tuple(part[end + 1 :]))
            base = base or head[: min(at, (*head, "*").index("*"))]
    return found


def _name_in(head: Sequence[str]) -> str:
    """Also of `int (*name)(void)`, `DEFINE_WAIT(name)` and `char *name __free(kfree)`."""
    plain = unnested(head)
    if "(" not in plain or "__free" in plain:
        return declared_name([token for token in plain if token != "__free"])
    called, inside = plain[plain.index("(") - 1], head[head.index("(") + 1 :]
    if called.isupper() or inside[:1] == ["*"]:
        return next(filter(is_name, inside), "")
    return called
