"""The statements of a function, found by a place in its file, and what runs around them."""

from collections.abc import Collection

from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.flow import Flow
from livesmith_kernel.c.items import Item
from livesmith_kernel.c.syntax_tree import Node, nodes_of


class Body(Flow):
    def __init__(self, file_text: str, function: Item) -> None:
        super().__init__(nodes_of(Editor(file_text).of(function), is_code=True))
        self._above = function.first_line - 1

    def line(self, node: Node) -> int:
        return node.lines.start + self._above

    def at(self, line: int, word: str) -> list[Node]:
        """The statements on a line of the file that have this word."""
        found = (n for n in self.nodes if line - self._above in n.lines and not n.declares)
        return [node for node in found if word in node.tokens]

    def always_follows(self, node: Node, earlier: Collection[Node]) -> bool:
        """Whether every way from the function's start to it passes one of these."""
        return bool(earlier) and self.nodes[0] not in {node, *self.before(node, earlier)}

    def always_precedes(self, node: Node, later: Collection[Node]) -> bool:
        return bool(later) and self.end not in self.after(node, later)
