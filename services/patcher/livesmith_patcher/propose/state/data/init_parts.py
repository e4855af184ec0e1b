"""Cuts an init or exit function into what it does on its way to success, one effect at a time."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace

from livesmith_kernel.c.statements import Form, Statement, is_declaration
from livesmith_kernel.c.tokens import KEYWORD, arguments, calls, is_name, spans

Tokens = tuple[str, ...]
_HARMLESS = re.compile(
    r"(un)?likely|IS_ERR\w*|PTR_ERR\w*|IS_ENABLED|ARRAY_SIZE|WARN\w*|BUILD_BUG\w*|pr_\w+|printk"
)
_LEAVES = {"goto", "return", "panic", "BUG"}


@dataclass(frozen=True)
class Part:
    tokens: Tokens
    text: str
    # The condition of the `if` after it that gives up, or its own if it is such an `if`.
    failure: Tokens = ()
    gives_up: bool = False

    @property
    def effect(self) -> Tokens:
        """The same whether its result is returned, kept in a variable or tested."""
        tokens = self.failure if self.gives_up else self.tokens[:-1]
        if self.gives_up or tokens[:1] == ("return",) or tokens[1:2] == ("=",):
            callee = next((name for name, _ in calls(tokens) if _acts(name)), None)
            found = callee and arguments(tokens, tokens.index(callee) + 1)
            if callee and found:
                return tokens[tokens.index(callee) : found[1]]
        return () if self.gives_up or tokens[:1] == ("return",) else tokens

    @property
    def callees(self) -> list[str]:
        tokens = self.failure if self.gives_up else self.tokens
        return [name for name, _ in calls(tokens) if _acts(name)]


@dataclass(frozen=True)
class Parts:
    locals: dict[str, str]  # each with its type
    usual: list[Part]
    # Every simple statement that runs only after a failure.
    unwinding: list[Part]


def parts_of(function: str) -> Parts:
    places = spans(function)
    tokens = tuple(function[start:end] for start, end in places)
    found, ended = Parts({}, [], []), False
    at = tokens.index("{") + 1
    while at < len(tokens) - 1:
        if tokens[at + 1] == ":" or tokens[at][0] == "#":
            at += 1 if tokens[at][0] == "#" else 2
            continue
        end = _end(tokens, at)
        start = function.rfind("\n", 0, places[at][0]) + 1
        start = start if function[start : places[at][0]].isspace() else places[at][0]
        part = Part(tokens[at:end], textwrap.dedent(function[start : places[end - 1][1]]))
        at = end
        if ended:
            found.unwinding.append(part)
        elif is_declaration(Statement(Form.SIMPLE, part.tokens[:-1], 0, 0)) and _is_plain(part):
            _declare(found, part)
        else:
            _add(found, part)
            ended = part.tokens[0] == "return"
    return found


def _is_plain(part: Part) -> bool:
    return part.tokens[0] not in ("if", "do", "else") and part.tokens[-1] == ";"


def _declare(found: Parts, part: Part) -> None:
    listed = arguments(("(", *part.tokens[:-1], ")"), 0)
    base: Sequence[str] = ()
    for declared in listed[0] if listed else ():
        head = declared[: declared.index("=")] if "=" in declared else declared
        name = next((token for token in reversed(head) if is_name(token)), "")
        base = base or [token for token in head[: head.index(name)] if token != "*"]
        found.locals[name] = " ".join(base) + " " + "*" * head.count("*")
        if any(_acts(callee) for callee, _ in calls(declared[len(head) :])):
            text = part.text[part.text.index(name, part.text.index("=") - len(name) - 2) :]
            found.usual.append(Part((name, *declared[len(head) :], ";"), text))


def _add(found: Parts, part: Part) -> None:
    tokens = part.tokens
    condition = arguments(tokens, 1) if tokens[0] == "if" else None
    tests_status = condition and tokens[2] in found.locals and tokens[3] in (")", "<")
    if condition and "else" not in tokens and (tests_status or _LEAVES.intersection(tokens)):
        part = replace(part, failure=tokens[2 : condition[1] - 1], gives_up=True)
        for statement in " ".join(tokens[condition[1] :]).strip("{} ").split(" ; "):
            found.unwinding.append(Part((*statement.split(), ";"), ""))
        if not part.effect and found.usual and not found.usual[-1].failure:
            found.usual[-1] = replace(found.usual[-1], failure=part.failure)
            return
    if part.gives_up or part.callees or ("=" in tokens and tokens[0] not in found.locals):
        found.usual.append(part)


def _acts(callee: str) -> bool:
    return not (KEYWORD.fullmatch(callee) or _HARMLESS.fullmatch(callee))


def _end(tokens: Tokens, at: int) -> int:
    """The index after the statement that starts here."""
    group = arguments(tokens, at + 1)
    if tokens[at] == "do":
        return _end(tokens, _end(tokens, at + 1))
    if group and tokens[at] != "return" and (tokens[group[1]] == "{" or is_name(tokens[group[1]])):
        end = _end(tokens, group[1])
        return _end(tokens, end + 1) if tokens[at] == "if" and tokens[end] == "else" else end
    depth = 0
    for end in range(at, len(tokens)):
        depth += (tokens[end] in ("(", "[", "{")) - (tokens[end] in (")", "]", "}"))
        if depth <= 0 and (tokens[end] == ";" or tokens[at] == "{"):
            return end + 1
    return len(tokens) - 1
