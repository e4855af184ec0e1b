"""Which units may take each branch of a file's conditionals. In doubt, a unit takes them all."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from livesmith_kernel.header_index.directives import (
    BRANCHING,
    OPENING,
    Directive,
    closing,
    tokenize,
)

EVERY = -1
# For a name, the units in which it may be a macro, and those in which it may be none.
Defined = Callable[[str], tuple[int, int]]
# A name stands for `defined(name)`, and None for what is not known.
_Condition = tuple[str, "list[_Condition]"] | str | bool | None
_OPTION_TESTS = {"IS_ENABLED": ("", "_MODULE"), "IS_BUILTIN": ("",), "IS_MODULE": ("_MODULE",)}


def branch_units(found: Sequence[Directive], units: int, defined: Defined) -> dict[int, int]:
    """By the place of the directive that opens the branch. -1 is the file itself."""
    taken = {-1: units}
    left: dict[int, int] = {}
    for at, directive in enumerate(found):
        if directive.keyword in BRANCHING:
            arriving = left[directive.previous] if directive.previous >= 0 else None
            arriving = taken[directive.under] if arriving is None else arriving
            true, false = _evaluate(_condition(directive.keyword, directive.rest), defined)
            taken[at], left[at] = arriving & true, arriving & false
    return taken


def certain_branches(found: Sequence[Directive], units: int, defined: Defined) -> set[int]:
    """Those that all of these units take when they first read the file."""
    guarded = [directive.keyword for directive in found[:2]] == ["ifndef", "define"]
    certain = {-1, 0} if guarded and found[0].name == found[1].name else {-1}
    for at, directive in enumerate(found):
        if directive.keyword in OPENING and directive.under in certain:
            _, false = _evaluate(_condition(directive.keyword, directive.rest), defined)
            certain |= set() if false & units else {at}
    return certain


def tested_names(directive: Directive) -> set[str]:
    """Those that `branch_units` asks about."""
    return _names(_condition(directive.keyword, directive.rest))


def _names(condition: _Condition) -> set[str]:
    if isinstance(condition, tuple):
        return {name for operand in condition[1] for name in _names(operand)}
    return {condition} if isinstance(condition, str) else set()


@lru_cache(maxsize=1 << 15)
def _condition(keyword: str, rest: str) -> _Condition:
    if keyword == "else":
        return True
    if keyword in ("ifdef", "ifndef"):
        rest = f"{'!' * (keyword == 'ifndef')}defined {rest}"
    elif keyword not in ("if", "elif"):
        return None
    return _expression(tokenize(re.sub(r"\|\|", "@", rest).replace("&&", "`")))


def _expression(tokens: list[str]) -> _Condition:
    """A term that is not understood may hide any operator, unless it is in parentheses."""
    alternatives: list[list[_Condition]] = [[]]
    while True:
        negated = tokens[:1] == ["!"]
        term: _Condition
        match tokens[negated:]:
            case ["defined", "(", name, ")", *tokens] | ["defined", name, *tokens]:
                term = name
            case [test, "(", name, ")", *tokens] if test in _OPTION_TESTS:
                names: list[_Condition] = [name + suffix for suffix in _OPTION_TESTS[test]]
                term = ("or", names) if name.startswith("CONFIG_") else None
            case ["0" | "1" as number, *tokens]:
                term = number == "1"
            case ["(", *_] as group if (end := closing(group, 0)) is not None:
                term, tokens = _expression(group[1:end]), group[end + 1 :]
            case _:
                return None
        alternatives[-1].append(("not", [term]) if negated else term)
        if not tokens:
            return ("or", [("and", terms) for terms in alternatives])
        if tokens[0] == "@":
            alternatives.append([])
        elif tokens[0] != "`":
            return None
        tokens = tokens[1:]


def _evaluate(condition: _Condition, defined: Defined) -> tuple[int, int]:
    """The units in which it may hold, and those in which it may not."""
    if condition is None:
        return EVERY, EVERY
    if isinstance(condition, bool):
        return (EVERY, 0) if condition else (0, EVERY)
    if isinstance(condition, str):
        return defined(condition)
    operator, operands = condition
    true, false = _evaluate(operands[0], defined)
    for operand in operands[1:]:
        yes, no = _evaluate(operand, defined)
        true, false = (true | yes, false & no) if operator == "or" else (true & yes, false | no)
    return (false, true) if operator == "not" else (true, false)
