"""Reads what each Kconfig symbol depends on. The tree's own `conf` has the last word on values.

Kconfiglib 14.1, its last release, stops at the `modules` line of Linux 6.1's kernel/module/Kconfig.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from livesmith_kernel.x86_64.names import SRCARCH

_TOKEN = re.compile(r"""\$\(.*\)|"(?:\\.|[^"\\])*"|'[^']*'|&&|\|\||[!<>]=|#.*|[\w./-]+|\S""")
_COMPARISONS = ("=", "!=", "<", ">", "<=", ">=")
_TYPES = ("bool", "tristate", "int", "hex", "string")


@dataclass(frozen=True)
class Operation:
    operator: str
    operands: tuple["Expression", ...]


Expression = str | Operation


def all_of(*operands: Expression) -> Expression:
    return Operation("&&", operands)


@dataclass
class Symbol:
    type: str = ""
    # Each of these is a condition under which it holds, with the symbol's dependencies in it.
    prompts: list[Expression] = field(default_factory=list)
    defaults: list[Expression] = field(default_factory=list)
    selected_by: list[Expression] = field(default_factory=list)


def parse_expression(tokens: list[str]) -> Expression:
    """Raises ValueError if the tokens are not one whole expression."""
    rest = ["", *reversed(tokens)]

    def chain(operator: str) -> Expression:
        operands = []
        while True:
            operands.append(chain("&&") if operator == "||" else operand())
            if rest[-1] != operator:
                return operands[0] if len(operands) == 1 else Operation(operator, tuple(operands))
            rest.pop()

    def word() -> str:
        if rest[-1] in ("", ")", "&&", "||", *_COMPARISONS):
            raise ValueError(" ".join(tokens))
        return rest.pop().strip("\"'")

    def operand() -> Expression:
        first = word()
        if first == "!":
            return Operation("!", (operand(),))
        if first == "(":
            inner = chain("||")
            if rest.pop() != ")":
                raise ValueError(" ".join(tokens))
            return inner
        return Operation(rest.pop(), (first, word())) if rest[-1] in _COMPARISONS else first

    result = chain("||")
    if rest != [""]:
        raise ValueError(" ".join(tokens))
    return result


def _lenient(tokens: list[str]) -> Expression:
    try:
        return parse_expression(tokens)
    except ValueError:
        return "y"


def _statements(tree: Path, path: str, parents: tuple[str, ...] = ()) -> Iterator[list[str]]:
    """Each line as tokens, without help texts, and with sourced files in their place."""
    if path in parents or not (tree / path).is_file():
        return
    text = (tree / path).read_text(errors="replace").replace("\\\n", " ").expandtabs()
    in_help, help_indent = False, 0
    for line in filter(str.strip, text.split("\n")):
        if in_help:
            indent = len(line) - len(line.lstrip())
            help_indent = help_indent or indent
            if indent and indent >= help_indent:
                continue
        tokens = [token for token in _TOKEN.findall(line) if token[0] != "#"]
        in_help, help_indent = tokens == ["help"], 0
        if tokens[:1] == ["source"]:
            name = tokens[-1].strip('"').replace("$(SRCARCH)", SRCARCH)
            yield from _statements(tree, name, (*parents, path))
        elif tokens:
            yield tokens


def _entries(tree: Path) -> Iterator[tuple[list[str], list[list[str]]]]:
    """Each line that opens or closes something, with the properties under it."""
    head: list[str] = [""]
    properties: list[list[str]] = []
    for tokens in _statements(tree, "Kconfig"):
        if re.fullmatch("(menu)?config|(end)?(menu|choice|if)|comment", tokens[0]):
            yield head, properties
            head, properties = tokens, []
        else:
            properties.append(tokens)
    yield head, properties


def _split_condition(tokens: list[str]) -> tuple[list[str], Expression]:
    if "if" not in tokens:
        return tokens, "y"
    at = tokens.index("if")
    return tokens[:at], _lenient(tokens[at + 1 :])


def read(tree: Path) -> dict[str, Symbol]:
    """By name, without CONFIG_."""
    symbols: dict[str, Symbol] = defaultdict(Symbol)
    around: list[Expression] = []
    for (keyword, *arguments), properties in _entries(tree):
        own = [_lenient(line[2:]) for line in properties if line[0] in ("depends", "visible")]
        if keyword in ("if", "menu", "choice"):
            around.append(_lenient(arguments) if keyword == "if" else all_of(*own))
        elif keyword.startswith("end"):
            del around[-1:]
        elif keyword.endswith("config") and arguments:
            name, depends = arguments[0], all_of(*around, *own)
            symbol = symbols[name]
            for kind, *rest in properties:
                value, condition = _split_condition(rest)
                if kind.removeprefix("def_") in _TYPES:
                    symbol.type = kind.removeprefix("def_")
                if value and kind in (*_TYPES, "prompt"):
                    symbol.prompts.append(all_of(depends, condition))
                elif kind in ("default", "def_bool", "def_tristate"):
                    symbol.defaults.append(all_of(depends, condition, _lenient(value)))
                elif value and kind == "select":
                    symbols[value[0]].selected_by.append(all_of(name, condition))
    return {name: symbol for name, symbol in symbols.items() if symbol.type}
