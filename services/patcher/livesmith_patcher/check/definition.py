"""One function, type, table or macro, in the three versions that the checker compares."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.syntax_tree import Node
from livesmith_kernel.c.tokens import Tokens


@dataclass(eq=False)
class Definition:
    """A version is empty where it has no such definition."""

    path: str
    kind: Kind
    name: str
    target: list[Node] = field(default_factory=list)
    # What the fix makes of the target's, as the checker works that out.
    expected: list[Node] = field(default_factory=list)
    actual: list[Node] = field(default_factory=list)
    # Whether a hunk for it does not apply, so that the code around the fix is not the fix's own.
    is_merged: bool = False
    # Why `expected` may not be what the fix means.
    doubts: list[str] = field(default_factory=list)
    # What the hunks' context shows: the target's other names, and the fix's own declarations.
    renames: list[Substitution] = field(default_factory=list)
    context_declarations: set[Tokens] = field(default_factory=set)

    def __str__(self) -> str:
        is_function = self.kind is Kind.FUNCTION
        return f"{self.name}()" if is_function else f"{self.name or 'a declaration'} in {self.path}"

    @cached_property
    def in_target(self) -> Counter[Tokens]:
        return Counter(node.key for node in self.target)

    def gained(self, version: list[Node]) -> Counter[Tokens]:
        """The statements of which this version has more than the target."""
        return Counter(node.key for node in version) - self.in_target
