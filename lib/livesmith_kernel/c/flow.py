"""The control flow of one function: which statement can run after which."""

from collections.abc import Collection, Iterator, Sequence

from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import Node


class Flow:
    """Every condition may go either way. `end` stands for the function's return to its caller."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes, self.end = nodes, Node(Form.SIMPLE, ("}",))
        self._children: dict[Node | None, list[Node]] = {}
        self._sibling: dict[Node, Node] = {}
        for node in nodes:
            siblings = self._children.setdefault(node.parent, [])
            if siblings:
                self._sibling[siblings[-1]] = node
            siblings.append(node)
        self._labels = {node.tokens: node for node in nodes if node.form is Form.LABEL}
        self.next = {node: self._successors(node) for node in nodes}
        self.next[self.end] = []
        self.previous: dict[Node, list[Node]] = {node: [] for node in self.next}
        for node, following in self.next.items():
            for other in following:
                self.previous[other].append(node)

    def after(self, start: Node, stops: Collection[Node] = ()) -> set[Node]:
        """What can run after `start`. A stop is reached, and is not passed."""
        return _reached(start, self.next, stops)

    def before(self, start: Node, stops: Collection[Node] = ()) -> set[Node]:
        return _reached(start, self.previous, stops)

    def left_by(self, exit: Node) -> Node | None:
        """The loop or switch that a `break` or `continue` is for."""
        is_break = exit.tokens[0] == "break"
        heads = (a for a in exit.ancestors if a.form is Form.LOOP or (is_break and _is_switch(a)))
        return next(heads, None)

    def _successors(self, node: Node) -> list[Node]:
        word, inside = node.tokens[0], self._children.get(node, [])
        if word == "return":
            return [self.end]
        if word == "goto":
            return [self._labels.get(node.tokens[1:], self.end)]
        if word in ("break", "continue") and (head := self.left_by(node)):
            return [self._past(head) if word == "break" else head]
        if _is_switch(node):
            cases = [n for n in self._under(node) if n.tokens[0] in ("case", "default")]
            has_default = any(case.tokens[0] == "default" for case in cases)
            return cases if has_default else [*cases, self._past(node)]
        if node.is_check:
            return [inside[0] if inside else self._past(node), self._else(node) or self._past(node)]
        if node.form is Form.LOOP and inside:
            return [inside[0], self._past(node)]
        return [inside[0] if inside else self._past(node)]

    def _under(self, switch: Node) -> Iterator[Node]:
        for node in self.nodes:
            if next(filter(_is_switch, node.ancestors), None) is switch:
                yield node

    def _else(self, check: Node) -> Node | None:
        following = self._sibling.get(check)
        return following if check.is_check and following and following.tokens == ("else",) else None

    def _past(self, node: Node) -> Node:
        """What runs once this statement, with all that it governs, has come to its end."""
        while not (following := self._sibling.get(self._else(node) or node)):
            if node.parent is None:
                return self.end
            if (node := node.parent).form is Form.LOOP:
                return node
        return following


def _is_switch(node: Node) -> bool:
    return node.tokens[0] == "switch"


def _reached(start: Node, edges: dict[Node, list[Node]], stops: Collection[Node]) -> set[Node]:
    found: set[Node] = set()
    pending = list(edges.get(start, ()))
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending += () if node in stops else edges.get(node, ())
    return found
