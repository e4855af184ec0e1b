"""A function's control flow: which branches decide whether a block runs, and which of them fail."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from livesmith_builder.audit.values import Body
from livesmith_kernel.binary.gimple import Statement

_EXIT = -1
_PHI_ARM = re.compile(r"(.+)\((\d+)\)")
_ERRNO = re.compile(r"-[1-9]\d{0,2}B?")
_ERROR_CALLS = ("ERR_PTR", "PTR_ERR", "ERR_CAST", "dev_err_probe")
_ERROR_LABEL = re.compile(r"err|fail|drop|bad|inval|discard|abort|malformed|corrupt")
_DROPS_A_PACKET = re.compile(r"(dev_)?kfree_skb\w*|qdisc_drop")


@dataclass(frozen=True, order=True)
class Edge:
    """One way out of a block that ends in an `if`, a `switch` or a jump label."""

    block: int
    to: int


def phi_arms(value: str) -> list[tuple[str, int]]:
    """Each value that a PHI merges, with the block that it comes from."""
    arms = re.split(r"(?<=\d\)), ", value.removeprefix("PHI <").removesuffix(">"))
    return [(arm[1], int(arm[2])) for arm in map(_PHI_ARM.fullmatch, arms) if arm]


class Branches:
    def __init__(self, body: Body) -> None:
        self._body = body
        self.blocks = body.function.code.blocks
        self.block_of = {id(s): n for n, block in self.blocks.items() for s in block.statements}
        self._deciding: dict[int, frozenset[Edge]] = {}
        self._reachable: dict[int, frozenset[int]] = {}
        self._rejecting: dict[Edge, bool] = {}

    def test_of(self, edge: Edge) -> Statement:
        return self.blocks[edge.block].statements[-1]

    def reachable(self, start: int) -> frozenset[int]:
        if start not in self._reachable:
            found, pending = set(), [start]
            while pending:
                if (number := pending.pop()) not in found:
                    found.add(number)
                    pending += self.blocks[number].successors
            self._reachable[start] = frozenset(found)
        return self._reachable[start]

    def is_in_a_loop(self, block: int) -> bool:
        return any(block in self.reachable(to) for to in self.blocks[block].successors)

    def precedes_the_loops(self, block: int) -> bool:
        """Whether it runs once, on the way into a loop."""
        return not self.is_in_a_loop(block) and any(map(self.is_in_a_loop, self.reachable(block)))

    def deciding(self, block: int) -> frozenset[Edge]:
        """Every branch on which it depends, directly or not, whether this block runs."""
        if block not in self._deciding:
            found: set[Edge] = set()
            pending = [block]
            while pending:
                fresh = self._direct[pending.pop()] - found
                found |= fresh
                pending += [edge.block for edge in fresh]
            self._deciding[block] = frozenset(found)
        return self._deciding[block]

    def telling_apart(self, sources: Sequence[int], block: int) -> list[set[Edge]]:
        """For each source, the branches by which a block is entered from it, and not from all.

        Round a loop everything depends on everything, so the nearest are compared by themselves.
        """
        found: list[set[Edge]] = [set() for _ in sources]
        for deciding in (self.deciding, self._direct.__getitem__):
            ways = [{*deciding(source), *self._fork(source, block)} for source in sources]
            for own, way in zip(found, ways, strict=True):
                own |= way - set.intersection(*ways)
        return [{edge for edge in own if not self._is_the_only_way(edge, block)} for own in found]

    def _is_the_only_way(self, edge: Edge, block: int) -> bool:
        """The other ways leave early, so the branch chooses no value there."""
        others = set(self.blocks[edge.block].successors) - {edge.to}
        return all(block not in self.reachable(to) for to in others)

    def _fork(self, source: int, block: int) -> list[Edge]:
        return [Edge(source, block)] if len(set(self.blocks[source].successors)) > 1 else []

    def is_check(self, block: int) -> bool:
        """Whether one way out of this block is a failure."""
        return any(self.fails(Edge(block, to)) for to in self.blocks[block].successors)

    def on_error_path(self, block: int) -> bool:
        return block not in self._usual

    @cached_property
    def _usual(self) -> set[int]:
        """The blocks that a call can come to before it has failed."""
        found, pending = set(), list(self.blocks)[:1]
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                ways = self.blocks[number].successors
                good = [to for to in ways if len(ways) == 1 or not self.fails(Edge(number, to))]
                pending += good or ways
        return found

    def fails(self, edge: Edge) -> bool:
        """Whether the function ends in an error, or drops its packet, once it goes this way."""
        if edge not in self._rejecting:
            self._rejecting[edge] = self._is_named_a_failure(edge) or self._returns_errors(edge)
        return self._rejecting[edge]

    def is_error(self, value: str) -> bool:
        source, statement = self._body.origin(value)
        if source == "-1" and self._compares:
            return False
        return bool(_ERRNO.fullmatch(source) or (statement and statement.callee in _ERROR_CALLS))

    @cached_property
    def _compares(self) -> bool:
        """Whether its only negative constant is -1 and it also has 1, as a comparison does."""
        values = [self._body.origin(s.value)[0] for s in self._body.statements if s.value]
        arms = {arm for value in values if value[:5] == "PHI <" for arm, _ in phi_arms(value)}
        constants = {*values, *arms}
        return "1" in constants and set(filter(_ERRNO.fullmatch, constants)) == {"-1"}

    def _is_named_a_failure(self, edge: Edge) -> bool:
        labels = self._body.function.code.labels
        named = {number for label, number in labels.items() if _ERROR_LABEL.search(label)}
        seen: list[int] = []
        number = edge.to
        while number not in seen and not self._always_follows(number, edge.block):
            seen.append(number)
            block = self.blocks[number]
            drops = any(_DROPS_A_PACKET.fullmatch(s.callee) for s in block.statements)
            if number in named or drops:
                return True
            if len(block.successors) != 1:
                break
            number = block.successors[0]
        return False

    def _returns_errors(self, edge: Edge) -> bool:
        ahead = self.reachable(edge.to)
        if edge.block in ahead:
            return False
        pending = [self.blocks[n].statements[-1].value for n in ahead if self.blocks[n].returns]
        seen: set[str] = set()
        while pending:
            if (value := pending.pop()) in seen:
                continue
            seen.add(value)
            source, statement = self._body.origin(value)
            home = self.block_of[id(statement)] if statement else None
            if source.startswith("PHI <") and home in ahead:
                pending += [
                    arm
                    for arm, came in phi_arms(source)
                    if came in ahead or (came, home) == (edge.block, edge.to)
                ]
            elif not (self.is_error(value) or source == "0B" or self._is_tested(source, edge)):
                return False
        return True

    def _is_tested(self, value: str, edge: Edge) -> bool:
        """As in `if (err) return err;`."""
        tested, holds = self.condition(edge)
        if negative := re.fullmatch(r"(\S+) < 0", tested):
            tested = negative[1]
        source, call = self._body.origin(tested)
        if call and call.callee.startswith("IS_ERR"):
            source = self._body.origin(call.arguments[0])[0]
        elif self._body.is_pointer(tested):
            return False
        return holds and bool(value) and source == value

    def condition(self, edge: Edge) -> tuple[str, bool]:
        """What is tested, without `unlikely()` and negations, and whether it is true this way."""
        test = self.test_of(edge)
        holds = edge.to == self.blocks[edge.block].successors[0]
        tested = test.value.removeprefix("(").removesuffix(")")
        while test.text.startswith("if "):
            source, statement = self._body.origin(tested)
            if statement and statement.callee == "__builtin_expect":
                tested = statement.arguments[0]
            elif zero := re.fullmatch(r"(\S+) ([=!])= 0B?", source):
                tested, holds = zero[1], holds == (zero[2] == "!")
            elif source[:1] == "~" and self._body.type_of(source[1:]) in ("_Bool", "bool"):
                tested, holds = source[1:], not holds
            elif order := re.fullmatch(r"(\S+) ([<>!=]=?) (\S+)", source):
                left, sign, right = order.groups()
                if sign in (">", "<="):
                    left, right = right, left
                tested = f"{left} {'==' if sign in ('==', '!=') else '<'} {right}"
                return tested, holds == (sign in ("<", ">", "=="))
            else:
                break
        return tested, holds

    def _always_follows(self, block: int, earlier: int) -> bool:
        return block != earlier and block in self._following[earlier]

    @cached_property
    def _following(self) -> dict[int, set[int]]:
        """Post-dominators. A path that ends in BUG() is not a way round anything."""
        returning = {n for n, block in self.blocks.items() if block.returns}
        live = {n for n in self.blocks if not returning or self.reachable(n) & returning}
        found = {number: set(self.blocks) for number in self.blocks} | {_EXIT: set[int]()}
        changed = True
        while changed:
            changed = False
            for number in reversed(self.blocks):
                ahead = [to for to in self.blocks[number].successors if to in live] or [_EXIT]
                merged = {number} | set.intersection(*(found[to] for to in ahead))
                changed |= merged != found[number]
                found[number] = merged
        return found

    @cached_property
    def _direct(self) -> dict[int, set[Edge]]:
        found: dict[int, set[Edge]] = {number: set() for number in self.blocks}
        for number, block in self.blocks.items():
            for to in block.successors if len(set(block.successors)) > 1 else ():
                for dependent in self._following[to]:
                    if not self._always_follows(dependent, number):
                        found[dependent].add(Edge(number, to))
        return found
