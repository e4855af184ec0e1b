"""A way in which old and new code may disagree, and the changes that lead to it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from livesmith_builder.audit.statements.differences import Change, Difference
from livesmith_builder.audit.statements.nodes import Node


@dataclass(eq=False)
class Conflict:
    calls: tuple[Difference, ...]
    # What is changed, and what may come of that.
    summary: str
    evidence: list[str]
    changes: Sequence[Change] = ()
    nodes: Sequence[Node] = ()


def cited(nodes: Iterable[Node], template: str, most: int = 2) -> Iterator[str]:
    """The template for each of the first few lines that these operations are in."""
    lines = dict.fromkeys(n.statement.where for n in nodes if n.statement and n.statement.line)
    return (template.format(where) for where in list(lines)[:most])
