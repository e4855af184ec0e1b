"""The operations that a slice is made of, and the branches that guard a statement."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from livesmith_kernel.binary.gimple import Statement

if TYPE_CHECKING:
    from livesmith_builder.audit.statements.slices import Frame

# A name holds this many levels of operands, which tells `a - b` from `b - a`.
_NAME_DEPTH = 3


@dataclass(eq=False)
class Node:
    """One operation."""

    label: str
    frame: "Frame | None" = None
    statement: Statement | None = None
    # What it reads of lasting state.
    reads: frozenset[str] = frozenset()
    # Each group is in order, and the groups are alternatives, as the arms of a PHI are.
    operands: list[tuple["Node", ...]] = field(default_factory=list)
    is_number: bool = False  # a parameter that is no pointer
    _names: dict[int, int] = field(default_factory=dict)

    def name(self, depth: int = _NAME_DEPTH) -> int:
        if depth not in self._names:
            groups = self.operands if depth else ()
            named = (tuple(node.name(depth - 1) for node in group) for group in groups)
            self._names[depth] = hash((self.label, frozenset(named)))
        return self._names[depth]

    def reading(self, helpers: Collection[str] = (), depth: int = _NAME_DEPTH) -> set[str]:
        """The lasting state that its name takes in, but for what these helpers read."""
        in_a_helper = self.frame and any(name in helpers for name in self.frame.path[1:])
        # The tests that choose among values are operations of their own.
        if in_a_helper or self.label == "if":
            return set()
        operands = (operand for group in self.operands for operand in group) if depth else ()
        return set(self.reads).union(*(each.reading(helpers, depth - 1) for each in operands))

    @cached_property
    def slice(self) -> tuple["Node", ...]:
        found = {self: None}
        pending = [self]
        while pending:
            fresh = [n for group in pending.pop().operands for n in group if n not in found]
            found |= dict.fromkeys(fresh)
            pending += fresh
        return tuple(found)

    @cached_property
    def signature(self) -> frozenset[int]:
        return frozenset(node.name() for node in self.slice)


@dataclass(frozen=True)
class Guard:
    """A branch that must be taken for a statement to run."""

    test: Node
    # The statement runs if the test is true, or else if it is false.
    holds: bool
    # The other way fails the call.
    is_check: bool
