"""Reads a source file as the preprocessor does, up to its directives and macro definitions."""

import re
import string
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

_SPLICE = re.compile(r"\\[ \t]*\n")
# As in gcc, a quote that is not closed takes the rest of its line.
_COMMENT_OR_LITERAL = re.compile(
    r"""/\*(?:[^*]++|\*(?!/))*+(?:\*/)?|//.*|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?"""
)
_MEANINGFUL = "(){}[],;#=\"' \t"
_STAND_INS = "".join(map(chr, range(14, 14 + len(_MEANINGFUL))))
_DEFUSE = str.maketrans(_MEANINGFUL, _STAND_INS)
_WORD_CHARACTERS = f"{string.ascii_letters}{string.digits}_"
_ONLY_WORDS = {code: chr(code) if chr(code) in _WORD_CHARACTERS else " " for code in range(128)}
_DIRECTIVE = re.compile(r"\n[ \t\f\v]*#[ \t\f\v]*(\w*)(.*)")
_DEFINITION = re.compile(r"(\w*)(?:\(([^)]*)\))?(.*)")
_TOKEN = re.compile(r"""\w+|"[^"\n]*"|'[^'\n]*'|\#\#|\S""")
_FIRST_WORD = re.compile(r"\w*")
_BRACE = re.compile(r"[{}]")
OPENING = ("if", "ifdef", "ifndef")
BRANCHING = (*OPENING, "elif", "elifdef", "elifndef", "else")
CLOSER = {"(": ")", "[": "]", "{": "}"}


def clean(source: str) -> str:
    """ASCII without line splices and comments. Punctuation in a literal gets a stand-in."""
    text = source.encode("ascii", "backslashreplace").decode()
    text = _SPLICE.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
    return f"\n{_COMMENT_OR_LITERAL.sub(_defused, text)}\n"


def _defused(match: re.Match[str]) -> str:
    text = match[0]
    if text[0] == "/":
        return " "
    return text[0] + text[1:].removesuffix(text[0]).translate(_DEFUSE) + text[0]


def is_exotic(source: str) -> bool:
    """Whether it has what `clean` would misread: control characters, raw strings or digraphs."""
    control = re.search(r"[\x00-\x08\x0e-\x1f\ufeff]", source)
    code = re.sub(r'"[^"\n]*"', '"', clean(source))
    return bool(control or re.search(r'\b(?:u8|[uUL])?R"|%:|<%|%>|<:|:>', code))


def without_directives(text: str, mark: str = "") -> str:
    return _DIRECTIVE.sub(f" {mark} ", text)


def words(text: str) -> set[str]:
    """Those in literals too, for inline assembly."""
    return set(text.translate(_ONLY_WORDS).split())


def is_balanced(text: str) -> bool:
    return text.count("{") == text.count("}") and text.count("(") == text.count(")")


def tokenize(text: str) -> list[str]:
    return _TOKEN.findall(text)


def closing(tokens: Sequence[str], start: int) -> int | None:
    """Where the bracket at `start` is closed."""
    opener, closer, depth = tokens[start], CLOSER[tokens[start]], 0
    for at in range(start, len(tokens)):
        depth += (tokens[at] == opener) - (tokens[at] == closer)
        if not depth:
            return at
    return None


def arguments(tokens: Sequence[str]) -> list[list[str]]:
    """Cut what stands between a macro call's parentheses. Only parentheses protect a comma."""
    found: list[list[str]] = [[]]
    depth = 0
    for token in tokens:
        if token == "," and not depth:
            found.append([])
        else:
            depth += (token == "(") - (token == ")")
            found[-1].append(token)
    return found


class Directive(NamedTuple):
    keyword: str
    rest: str
    start: int
    end: int
    # By their places in the file's list, or -1: the branch that it is in and, for #elif, #else
    # and #endif, the branch that it ends.
    under: int
    previous: int

    @property
    def name(self) -> str:
        found = _FIRST_WORD.match(self.rest)
        return found[0] if found else ""


def directives(text: str) -> list[Directive] | None:
    """Of cleaned text. None if its conditionals do not nest."""
    found: list[Directive] = []
    branches = [-1]
    for match in _DIRECTIVE.finditer(text):
        keyword, previous = match[1], -1
        if keyword == "endif" or (keyword in BRANCHING and keyword not in OPENING):
            previous = branches.pop()
            if not branches:
                return None
        rest = match[2].strip()
        found.append(Directive(keyword, rest, match.start(), match.end(), branches[-1], previous))
        if keyword in BRANCHING:
            branches.append(len(found) - 1)
    return found if len(branches) == 1 else None


@dataclass(eq=False)
class Macro:
    """One definition of a macro, and the units that may see it."""

    name: str
    parameter_list: str | None
    text: str
    units: int

    @classmethod
    def parse(cls, definition: str, units: int) -> "Macro":
        match = _DEFINITION.match(definition)
        assert match is not None
        return cls(match[1], match[2], match[3].strip(), units)

    @property
    def definition(self) -> str:
        listed = "" if self.parameter_list is None else f"({self.parameter_list})"
        return f"{self.name}{listed} {self.text}"

    @cached_property
    def parameters(self) -> list[str]:
        names = [name.strip() for name in (self.parameter_list or "").split(",")]
        return [name.removesuffix("...").strip() or "__VA_ARGS__" for name in names if name]

    @property
    def takes_arguments(self) -> bool:
        return self.parameter_list is not None

    @property
    def variadic(self) -> bool:
        return "..." in (self.parameter_list or "")

    @cached_property
    def body(self) -> list[str]:
        return tokenize(self.text)

    @property
    def words(self) -> set[str]:
        found = words(self.text)
        return found.difference(self.parameters) if self.parameter_list else found

    @property
    def balanced(self) -> bool:
        """Not `} ... {` either, which could end one function and start another."""
        braces = _BRACE.findall(self.text) if "}" in self.text else ()
        depths = accumulate(1 if brace == "{" else -1 for brace in braces)
        return is_balanced(self.text) and min(depths, default=0) >= 0

    def bind(self, given: list[list[str]]) -> dict[str, list[str]] | None:
        """Each parameter's tokens, or None if the arguments do not fit."""
        count = len(self.parameters)
        if self.variadic and len(given) >= count - 1:
            rest = [token for argument in given[count - 1 :] for token in (",", *argument)]
            given = [*given[: count - 1], rest[1:]]
        if not count and given == [[]]:
            return {}
        return dict(zip(self.parameters, given, strict=True)) if len(given) == count else None


Macros = Callable[[str], Sequence[Macro]]
