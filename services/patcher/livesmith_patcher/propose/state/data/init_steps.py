"""Cuts an init or exit function into what it does on its way to success, one effect at a time."""

import re
from dataclasses import dataclass, replace

from livesmith_kernel.c import primitives
from livesmith_kernel.c.statements import Form, code_of
from livesmith_kernel.c.syntax_tree import Node, nodes_of
from livesmith_kernel.c.tokens import KEYWORD, Tokens, arguments, calls

_ASSERTS = re.compile(r"WARN\w*|BUILD_BUG\w*")
_LEAVES = {"goto", "return", "panic", "BUG"}


@dataclass(frozen=True)
class Step:
    """A statement with all that it governs. Each ends in a semicolon."""

    tokens: Tokens
    # The condition of the `if` after it that gives up, or its own if it is such an `if`.
    failure: Tokens = ()
    gives_up: bool = False
    is_compound: bool = False

    @property
    def text(self) -> str:
        return f"{code_of(self.tokens[:-1])};"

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
class Steps:
    locals: dict[str, str]  # each with its type
    usual: list[Step]
    # Every simple statement that runs only after a failure.
    unwinding: list[Step]


def steps_of(function: str) -> Steps:
    nodes = nodes_of(function, is_code=True)
    found, ended = Steps({}, [], []), False
    outermost = [node for node in nodes if node.parent is nodes[0]]
    for node, following in zip(outermost, (*outermost[1:], None), strict=False):
        inside = [other for other in nodes if node in other.ancestors]
        tokens = tuple(token for one in (node, *inside) for token in (*one.tokens, ";"))
        step = Step(tokens, is_compound=node.form is not Form.SIMPLE)
        if node.declares:
            found.locals[node.declares] = code_of(node.tokens).removesuffix(node.declares)
        elif node.form in (Form.LABEL, Form.DIRECTIVE):
            continue
        elif ended:
            found.unwinding.append(step)
        elif _gives_up(node, step, found) and not (following and following.tokens == ("else",)):
            _add_failure(found, replace(step, failure=node.tokens[2:-1], gives_up=True), inside)
        elif step.callees or ("=" in tokens and tokens[0] not in found.locals):
            found.usual.append(step)
        ended |= tokens[0] == "return"
    return found


def _gives_up(node: Node, step: Step, found: Steps) -> bool:
    tests_status = node.is_check and node.tokens[2] in found.locals and node.tokens[3] in ")<"
    return tests_status or (node.is_check and not _LEAVES.isdisjoint(step.tokens))


def _add_failure(found: Steps, check: Step, inside: list[Node]) -> None:
    found.unwinding.extend(Step((*node.tokens, ";")) for node in inside)
    if not check.effect and found.usual and not found.usual[-1].failure:
        found.usual[-1] = replace(found.usual[-1], failure=check.failure)
    else:
        found.usual.append(check)


def _acts(callee: str) -> bool:
    is_idle = primitives.only_computes(callee) or primitives.only_logs(callee)
    return not (is_idle or KEYWORD.fullmatch(callee) or _ASSERTS.fullmatch(callee))
