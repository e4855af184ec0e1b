"""What a statement reads and writes, and so whether two statements may change places."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from livesmith_kernel.c import primitives
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.primitives import Resource
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import Node, variables_of
from livesmith_kernel.c.tokens import KEYWORD, Tokens, calls, is_name, tokens_of

MEMBER_OF = (".", "->")
WRITES = re.compile(r"([-+*/%&|^]|<<|>>)?=|\+\+|--")
_NO_VALUE_AFTER = ("struct", "union", "enum", "goto")
_MAX_CALL_DEPTH = 4
# Whether a function or macro changes nothing.
Purity = Callable[[str], bool]


class Held(NamedTuple):
    is_lock: bool
    what: Tokens  # the lock, or the pointer to what is allocated or counted


@dataclass
class Effects:
    """Memory is known by the name of the member or global, or as "*" where it has none."""

    reads: set[str] = field(default_factory=set)  # local variables
    writes: set[str] = field(default_factory=set)
    loads: set[str] = field(default_factory=set)  # memory
    stores: set[str] = field(default_factory=set)
    # A call that may read and write any memory, or take a lock.
    calls_out: bool = False
    logs: bool = False
    # It may leave the function or its block, or is a place to jump to.
    jumps: bool = False

    def is_independent_of(self, other: "Effects") -> bool:
        """Whether the two have the same results in either order."""
        return not (self._disturbs(other) or other._disturbs(self))

    def _disturbs(self, other: "Effects") -> bool:
        uses_memory = bool(other.loads or other.stores or other.calls_out)
        if self.writes & (other.reads | other.writes) or (self.calls_out and uses_memory):
            return True
        if self.stores and ("*" in self.stores | other.loads | other.stores) and uses_memory:
            return True
        if self.stores & (other.loads | other.stores):
            return True
        # What follows an exit may not run: it may be a use of just what the exit's check guards.
        return self.jumps and bool(uses_memory or other.jumps or other.writes or other.logs)


def own_variables(nodes: Sequence[Node], function: str) -> set[str]:
    """The parameters and locals that no pointer and no call can reach."""
    found = set(variables_of(nodes, function))
    for tokens in (("", *node.tokens, "", "") for node in nodes):
        for at in range(1, len(tokens) - 2):
            is_address = tokens[at] == "&" and not _ends_operand(tokens[at - 1])
            if (is_address and tokens[at + 2] != "->") or tokens[at + 2] == ".":
                found.discard(tokens[at + 1])
        if tokens[1] == "static" and tokens[1:-2] != nodes[0].tokens:
            found -= {*tokens}
    return found


def effects_of(nodes: Iterable[Node], variables: Collection[str], is_pure: Purity) -> Effects:
    """Of these statements together. `variables` are the function's own."""
    found = Effects()
    for node in nodes:
        if node.declares:
            continue
        found.jumps |= node.is_exit or node.form in (Form.LABEL, Form.DIRECTIVE)
        is_opaque = node.form not in (Form.SIMPLE, Form.BRANCH) or node.cut or "asm" in node.tokens
        called = (name for name, _ in calls(node.tokens) if not primitives.only_logs(name))
        impure = [name for name in called if not is_pure(name)]
        if is_opaque or impure:
            # It may be a macro, which can write to its arguments as get_user() does, or return.
            found.calls_out = True
            found.writes |= values(node.tokens) & {*variables}
            found.jumps |= any(name.isupper() or name.startswith("unsafe_") for name in impure)
        _add(found, node.tokens, variables)
    return found


def _add(found: Effects, tokens: Tokens, variables: Collection[str]) -> None:
    padded = ("", *tokens, "")
    for at, token in enumerate(tokens):
        before, after = padded[at], padded[at + 2]
        if after == "(" and (before in MEMBER_OF or token == "]" or token in variables):
            found.calls_out = True
        elif WRITES.fullmatch(token):
            name = _written(tokens, at)
            is_member = tokens[max(at - 2, 0)] in MEMBER_OF and _ends_operand(before)
            (found.writes if name in variables and not is_member else found.stores).add(name)
            found.stores |= {a for a, b in pairwise(tokens[:at]) if b == "."}
        elif token in ("[", "/", "%") or (token == "*" and not _ends_operand(before)):
            found.loads.add("*")  # which may also trap
        elif not is_name(token) or KEYWORD.fullmatch(token) or before in _NO_VALUE_AFTER:
            continue
        elif after == "(":
            if primitives.only_logs(token):
                found.logs = True
            elif not primitives.only_computes(token):
                found.loads.add("*")
        elif before in MEMBER_OF or (token not in variables and not token.isupper()):
            found.loads |= {token} - {"true", "false"}
        elif token in variables:
            found.reads.add(token)


def _ends_operand(token: str) -> bool:
    return token in (")", "]") or token[:1].isdigit() or (is_name(token) and token != "return")


def _written(tokens: Tokens, at: int) -> str:
    """The last name of what the operator at this place writes to, or "*"."""
    if at and _ends_operand(tokens[at - 1]):
        is_named = is_name(tokens[at - 1]) and "*" not in tokens[:at]
        return tokens[at - 1] if is_named else "*"
    is_alone = not {*tokens[at + 2 : at + 3]} & {"[", *MEMBER_OF}
    return tokens[at + 1] if is_alone and at + 1 < len(tokens) and is_name(tokens[at + 1]) else "*"


def purity_in(scope: Scope) -> Purity:
    """By the primitives, or else by reading the target's definition of an inline or a macro."""

    @lru_cache(maxsize=1024)
    def is_pure(name: str, depth: int = 0) -> bool:
        if KEYWORD.fullmatch(name) or primitives.only_computes(name):
            return True
        kinds = (Kind.FUNCTION, Kind.MACRO)
        if primitives.only_asks(name) or primitives.operation(name) or depth > _MAX_CALL_DEPTH:
            return primitives.only_asks(name)
        found = [item for _, item in scope.definitions(name) if item.kind in kinds]
        bodies = [i.tokens[len(i.head) :] or tokens_of(i.tokens[0][1:])[2:] for i in found]
        return bool(bodies) and all(_only_reads(body, depth) for body in bodies)

    def _only_reads(body: Tokens, depth: int) -> bool:
        indirect = any(b == "(" and a in MEMBER_OF for a, b in zip(body, body[2:], strict=False))
        if indirect or {"asm", "goto", "##"} & {*body} or any(map(WRITES.fullmatch, body)):
            return False
        return all(is_pure(name, depth + 1) for name, _ in calls(body))

    return is_pure


def has_effect(tokens: Tokens) -> bool:
    """Whether an expression may change something, so that it matters how often it is evaluated."""
    called = (name for name, _ in calls(tokens) if not KEYWORD.fullmatch(name))
    return any(map(WRITES.fullmatch, tokens)) or not all(map(primitives.only_asks, called))


def held_by(node: Node) -> Iterator[tuple[Held, bool]]:
    """Each lock, reference or allocation that a statement takes (true) or gives back (false)."""
    tokens = node.tokens
    for name, given in calls(tokens) if node.form is not Form.OPENING else ():
        if (operation := primitives.operation(name)) is None or name.endswith("guard"):
            continue
        at = tokens.index(name)
        if operation.resource is Resource.LOCK:
            # One such as RCU's is known by its name alone.
            stem = re.sub(r"_(un|try)?lock.*|_(dis|en)able|_save|_restore", "", name)
            is_named = given and not stem.startswith("local_")
            yield Held(True, _bare(given[0]) if is_named else (stem,)), operation.takes
        elif not operation.takes:
            freed = given[1:2] if re.match(r"(kmem_cache|devm)_", name) else given[:1]
            yield from ((Held(False, _bare(argument)), False) for argument in freed)
        elif at > 1 and tokens[at - 1] == "=" and node.form is Form.SIMPLE:
            yield Held(False, tokens[: at - 1]), True
        elif operation.resource is Resource.REFERENCE and len(given) == 1 and "=" not in tokens:
            yield Held(False, _bare(given[0])), True


def _bare(argument: Tokens) -> Tokens:
    return argument[1:] if argument[:1] == ("&",) else argument


def operations(tokens: Tokens) -> list[str]:
    """The calls that take or give back a lock, a reference or memory."""
    return [name for name, _ in calls(tokens) if primitives.operation(name)]


def values(tokens: Tokens) -> set[str]:
    """The variables and members whose values these tokens use. Of `a->b`, that is `.b` alone."""
    return {
        _place(tokens, at)
        for at, token in enumerate(tokens)
        if is_variable(token) and not {*tokens[at + 1 : at + 2]} & {"(", *MEMBER_OF}
    }


def mentions(tokens: Tokens) -> set[str]:
    """As `values`, and also the pointers that lead to those."""
    return {_place(tokens, at) for at, token in enumerate(tokens) if is_variable(token)}


def assigned(tokens: Tokens) -> set[str]:
    """The variables and members that these tokens write to, or hand out by address."""
    places = []
    for at, token in enumerate(tokens):
        if WRITES.fullmatch(token) and _written(tokens, at) != "*":
            places.append(at - 1 if at and _ends_operand(tokens[at - 1]) else at + 1)
        elif token == "&" and tokens[at - 1] in ("(", ",") and tokens[at + 2 : at + 3] != ("->",):
            places += [at + 1] * (at + 1 < len(tokens))
    return {_place(tokens, at) for at in places if is_variable(tokens[at])}


def _place(tokens: Tokens, at: int) -> str:
    return f".{tokens[at]}" if at and tokens[at - 1] in MEMBER_OF else tokens[at]


def is_variable(token: str) -> bool:
    return is_name(token) and not token.isupper() and not KEYWORD.fullmatch(token)
