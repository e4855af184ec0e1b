"""Which #if branches a configuration compiles.

Only CONFIG_ options have known values. A condition that depends on anything else is undecided,
and both of its branches count as compiled.
"""

import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from livesmith_kernel.c.tokens import directives

Value = int | None  # None is undecided
_MAX_TOKENS = 200
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WORD = re.compile(r"\w+|&&|\|\||[=!<>]=|\S")


@dataclass(frozen=True)
class Options:
    config: Mapping[str, str]
    # Names that some source file or Makefile defines for itself.
    overridden: Collection[str] = ()

    def defined(self, name: str) -> Value:
        if not name.startswith("CONFIG_") or name in self.overridden:
            return None
        if self.config.get(name.removesuffix("_MODULE")) == "m":
            return name.endswith("_MODULE")
        return self.config.get(name, "n") not in ("n", "m")

    def value(self, name: str) -> Value:
        if not (defined := self.defined(name)):
            return defined
        text = self.config.get(name, "y")
        return 1 if text == "y" else _number(text)

    def test(self, macro: str, name: str) -> Value:
        built_in, module = self.defined(name), self.defined(f"{name}_MODULE")
        if built_in and self.value(name) != 1:
            return None  # IS_ENABLED is not meant for numbers and strings
        answers = {
            "IS_BUILTIN": built_in,
            "IS_MODULE": module,
            "IS_ENABLED": _either(built_in, module),
            "IS_REACHABLE": _either(built_in, 0 if module == 0 else None),
        }
        return answers.get(macro)


def _number(text: str) -> Value:
    found = re.fullmatch(r"(0[xX][\da-fA-F]+|[1-9]\d{0,17}|0)[uUlL]*", text)
    return int(found[1], 0) if found else None


def _either(one: Value, other: Value) -> Value:
    return 1 if one or other else None if None in (one, other) else 0


def _both(one: Value, other: Value) -> Value:
    return 0 if 0 in (one, other) else None if None in (one, other) else 1


class _Condition:
    """Raises ValueError or IndexError at anything but logic and comparisons."""

    def __init__(self, words: list[str], options: Options) -> None:
        self._words, self._options = ["", *reversed(words)], options

    def evaluate(self) -> Value:
        value = self._any()
        self._expect("")
        return value

    def _take(self, word: str) -> bool:
        return self._words[-1] == word and self._words.pop() == word

    def _expect(self, word: str) -> None:
        if not self._take(word):
            raise ValueError(word)

    def _any(self) -> Value:
        value = self._all()
        while self._take("||"):
            value = _either(value, self._all())
        return value

    def _all(self) -> Value:
        value = self._comparison()
        while self._take("&&"):
            value = _both(value, self._comparison())
        return value

    def _comparison(self) -> Value:
        left = self._operand()
        if self._words[-1] not in _COMPARISONS:
            return left
        compare, right = _COMPARISONS[self._words.pop()], self._operand()
        return None if left is None or right is None else compare(left, right)

    def _operand(self) -> Value:
        word = self._words.pop()
        if word == "!":
            value = self._operand()
            return None if value is None else not value
        if word == "(":
            value = self._any()
            self._expect(")")
            return value
        if not re.fullmatch(r"\w+", word):
            raise ValueError(word)
        if self._take("("):
            name = self._words.pop()
            self._expect(")")
            options = self._options
            return options.defined(name) if word == "defined" else options.test(word, name)
        if word == "defined":
            return self._options.defined(self._words.pop())
        return _number(word) if word[0].isdigit() else self._options.value(word)


def evaluate(condition: str, options: Options) -> bool | None:
    words = _WORD.findall(condition)
    try:
        value = _Condition(words, options).evaluate() if len(words) <= _MAX_TOKENS else None
    except (ValueError, IndexError):
        return None
    return None if value is None else bool(value)


@dataclass
class _Group:
    """An #if with its #elif and #else."""

    outside: bool  # whether the text around it is compiled
    taken: Value = 0  # whether an earlier branch is
    undecided: bool = False


def compiled_text(text: str, options: Options) -> str:
    """The text, with blank lines for what is not compiled and for the directives that decide it."""
    pieces, copied, live = [], 0, True
    groups: list[_Group] = []
    for directive, start, end in directives(text):
        keyword, _, rest = directive[1:].partition(" ")
        if keyword in ("if", "ifdef", "ifndef"):
            groups.append(_Group(live))
        elif not keyword.startswith(("el", "endif")):
            continue
        elif not groups:
            return text
        pieces.append(_kept(text[copied:start], live))
        group = groups.pop() if keyword == "endif" else groups[-1]
        line = text[start:end]
        if keyword == "endif":
            live = group.outside
        else:
            conditions = {"ifdef": f"defined {rest}", "ifndef": f"!defined {rest}", "else": "1"}
            condition = conditions.get(keyword, rest if keyword in ("if", "elif") else "")
            holds = False if group.taken else evaluate(condition, options)
            live = group.outside and holds is not False
            group.taken = _either(group.taken, holds)
            if holds is None and not group.undecided:
                group.undecided, line = True, re.sub(r"^(\s*#\s*)el", r"\1", line)
        pieces.append(_kept(line, group.outside and group.undecided))
        copied = end
    return text if groups else "".join(pieces) + text[copied:]


def _kept(text: str, live: bool) -> str:
    return text if live else "\n" * text.count("\n")
