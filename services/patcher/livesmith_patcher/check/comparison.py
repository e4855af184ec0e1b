"""Compares two versions of a definition as trees of statements.

They are the same if each block has the same statements, and any two that stand in another order
are independent of each other.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from functools import cached_property
from itertools import combinations

from livesmith_kernel.c.effects import Effects
from livesmith_kernel.c.syntax_tree import Node
from livesmith_patcher.check.alignment import likeness


@dataclass(eq=False)
class Tree:
    """A statement with all that it governs. An `else` is the last child of its `if`."""

    node: Node
    children: list["Tree"] = field(default_factory=list)

    @cached_property
    def shape(self) -> tuple[object, ...]:
        return self.node.key, self.inside

    @cached_property
    def inside(self) -> tuple[object, ...]:
        return tuple(child.shape for child in self.children)

    def walk(self) -> Iterator[Node]:
        yield self.node
        for child in self.children:
            yield from child.walk()


@dataclass
class Comparison:
    """Of each pair, the first is the expected one."""

    lacking: list[Tree] = field(default_factory=list)
    extra: list[Tree] = field(default_factory=list)
    changed: list[tuple[Tree, Tree]] = field(default_factory=list)
    # Two statements of the patch in the expected order, which the patch reverses.
    reordered: list[tuple[Tree, Tree]] = field(default_factory=list)


def compare(
    expected: Sequence[Node],
    actual: Sequence[Node],
    effects: Callable[[Iterable[Node]], Effects] | None,
) -> Comparison:
    """Without `effects`, any other order counts. Plain declarations of locals are left out."""
    result = Comparison()
    pending = [(_trees(expected), _trees(actual))]
    for ours, theirs in pending:
        pairs = _paired(ours, theirs)
        result.lacking += [tree for tree in ours if tree not in pairs]
        taken = set(pairs.values())
        result.extra += [tree for tree in theirs if tree not in taken]
        for a, b in pairs.items():
            if a.node.key != b.node.key:
                result.changed.append((a, b))
            if a.inside != b.inside:
                pending.append((a.children, b.children))
        index = {tree: at for at, tree in enumerate(theirs)}
        order = [pairs[tree] for tree in ours if tree in pairs]
        if order != sorted(order, key=index.__getitem__):
            result.reordered += [
                (a, b)
                for a, b in combinations(order, 2)
                if index[a] > index[b]
                and not (effects and effects(a.walk()).is_independent_of(effects(b.walk())))
            ]
    return result


def _trees(nodes: Sequence[Node]) -> list[Tree]:
    roots: list[Tree] = []
    trees: dict[Node | None, Tree] = {}
    for node in (node for node in nodes if not node.declares):
        siblings = trees[node.parent].children if node.parent in trees else roots
        if siblings and node.tokens == ("else",):
            siblings = siblings[-1].children
        siblings.append(trees.setdefault(node, Tree(node)))
    return roots


def _paired(ours: list[Tree], theirs: list[Tree]) -> dict[Tree, Tree]:
    a_shapes, b_shapes = ([tree.shape for tree in side] for side in (ours, theirs))
    blocks = SequenceMatcher(None, a_shapes, b_shapes, autojunk=False).get_matching_blocks()
    pairs = {ours[a + i]: theirs[b + i] for a, b, size in blocks for i in range(size)}
    taken = set(pairs.values())
    left = [tree for tree in theirs if tree not in taken]
    measures: tuple[Callable[[Tree, Tree], float], ...] = (
        lambda a, b: a.shape == b.shape,
        lambda a, b: a.node.key == b.node.key,
        lambda a, b: likeness(a.node, b.node) + bool(a.children and a.inside == b.inside),
        lambda a, b: a.node.is_exit and a.node.tokens[0] == b.node.tokens[0],
    )
    for measure in measures:
        for tree in (tree for tree in ours if tree not in pairs and left):
            scores = [measure(tree, other) for other in left]
            if best := max(scores):
                pairs[tree] = left.pop(scores.index(best))
    return pairs
