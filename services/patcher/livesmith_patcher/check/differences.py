"""Says how a definition differs from what the fix makes of it, and which differences are faults.

A fault must be certain: the fix's place is beyond doubt, and the patch has nothing in its stead.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from livesmith_kernel.c import conditions, effects, primitives
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import Node
from livesmith_kernel.c.tokens import KEYWORD, calls, is_name
from livesmith_patcher.check.comparison import Comparison, Tree
from livesmith_patcher.check.definition import Definition

_SCOPED = {"guard", "__free", "CLASS"}


@dataclass
class Differences:
    definition: Definition
    comparison: Comparison
    # Whether the target has a name, so that a backport had no reason to do without it.
    is_available: Callable[[str], bool]
    # Calls and functions whose work the proposer says that it does in another way.
    superseded: frozenset[str]

    @cached_property
    def _of_the_fix(self) -> Collection[tuple[str, ...]]:
        return self.definition.gained(self.definition.expected)

    @cached_property
    def novelties(self) -> list[Node]:
        """The statements that only the patch has."""
        trees = self.comparison.extra
        found = [node for tree in trees for node in tree.walk()]
        found += [theirs.node for _, theirs in self.comparison.changed]
        gained = self.definition.gained(self.definition.actual)
        return [node for node in found if node.key in gained]

    def sentences(self) -> Iterator[str]:
        definition, found = self.definition, self.comparison
        if not definition.actual or not definition.expected:
            yield self._whole()
            return
        if definition.kind is Kind.MACRO:
            if found.lacking:
                yield f"The patch has {definition.actual[0]} in place of {definition.expected[0]}."
            return
        for ours, theirs in found.changed:
            yield f"In {definition}, the patch has {theirs.node} in place of {ours.node}."
        moved = {node.key for tree in found.extra for node in tree.walk()}
        for tree in found.lacking:
            if tree.node.key in moved:
                yield f"In {definition}, {tree.node} runs under other conditions than in the fix."
            elif tree.node.key in self._of_the_fix:
                yield f"The patch lacks {tree.node}, which the fix adds to {definition}."
            else:
                yield f"The patch drops {tree.node} from {definition}, and the fix does not."
        said = {tree.node.key for tree in found.lacking}
        for tree in (tree for tree in found.extra if tree.node.key not in said):
            if tree.node in self.novelties:
                yield f"The patch adds {tree.node} to {definition}, and the fix does not."
            else:
                yield f"The patch has {tree.node} in {definition}, where the fix does not."
        for first, second in found.reordered[: not definition.doubts]:
            yield f"In {definition}, the fix has {first.node} before {second.node}, not after it."
        if definition.kind is Kind.FUNCTION:
            yield from _declarations(definition)

    def _whole(self) -> str:
        definition = self.definition
        if definition.actual:
            verb = "keeps" if definition.target else "adds"
            return f"The patch {verb} {definition}, and the fix does not."
        verb = "removes" if definition.target else "lacks"
        return f"The patch {verb} {definition}, which the fix has."

    def faults(self, novelties: Sequence[Node]) -> Iterator[str]:
        """`novelties` are those of the whole patch, any of which may stand in for a statement."""
        definition, found = self.definition, self.comparison
        if definition.kind is not Kind.FUNCTION or not (definition.actual and definition.expected):
            return
        for ours, theirs in found.changed:
            is_superseded = not self.superseded.isdisjoint(ours.node.tokens)
            if (
                ours.node.key in self._of_the_fix
                and _is_inverted(ours, theirs)
                and not is_superseded
            ):
                yield f"In {definition}, {theirs.node} is the opposite of the fix's {ours.node}."
        for tree in found.extra:
            dead = [node for node in tree.walk() if node.key in self._of_the_fix]
            if dead and tree.node.key == ("if", "(", *conditions.NEVER, ")"):
                yield f"In {definition}, the fix's {dead[0]} is under {tree.node}, and never runs."
        if definition.doubts:
            return
        for first, second in found.reordered:
            if first.node.key in self._of_the_fix and _guards(first, second):
                yield f"In {definition}, the check {first.node} comes after the use {second.node}."
        unmade = [
            ours
            for ours, theirs in found.changed
            if theirs.node not in self.novelties and not _is_signature(ours.node, theirs.node)
        ]
        for tree in (*found.lacking, *unmade):
            if self._is_lost(tree, novelties):
                yield f"The patch loses {tree.node}, which the fix has in {definition}."

    def _is_lost(self, tree: Tree, novelties: Sequence[Node]) -> bool:
        node, definition = tree.node, self.definition
        if node.key not in self._of_the_fix or self.novelties or node.form is Form.DIRECTIVE:
            return False
        if all(primitives.only_logs(n.tokens[0]) for n in tree.walk() if n.form is Form.SIMPLE):
            return False
        names = _names(node)
        is_superseded = {*names, definition.name} & self.superseded
        if is_superseded or any(names & _names(other) for other in novelties):
            return False
        if definition.is_merged and not all(map(self.is_available, names)):
            return False
        if node.is_check or node.is_exit:
            return True
        # The target may not hold what the fix gives back, and a new field may need no set-up.
        taken = {held for n in definition.actual for held, takes in effects.held_by(n) if takes}
        is_due = all(takes or held in taken for held, takes in effects.held_by(node))
        return all(map(self.is_available, names)) and (is_due or not definition.is_merged)


def _names(node: Node) -> set[str]:
    return {token for token in node.tokens if is_name(token) and not KEYWORD.fullmatch(token)}


def _is_signature(ours: Node, theirs: Node) -> bool:
    """A backport may leave a function's head as it is, and so the length of each call to it."""
    a, b = ([(name, len(given)) for name, given in calls(n.tokens)] for n in (ours, theirs))
    is_same_call = [name for name, _ in a] == [name for name, _ in b]
    return ours.parent is None or (is_same_call and a != b)


def _is_inverted(ours: Tree, theirs: Tree) -> bool:
    a, b = ours.node, theirs.node
    if a.is_check and b.is_check:
        opposites = (conditions.normal(a.tokens[1:], negated=True), conditions.NEVER)
        return ours.inside == theirs.inside and conditions.normal(b.tokens[1:]) in opposites
    return a.tokens[1:] == b.tokens[1:] and primitives.are_opposites(a.tokens[0], b.tokens[0])


def _guards(check: Tree, use: Tree) -> bool:
    """Whether the first is a check with a way out, and the second acts on what it tests."""
    if not check.node.is_check or not any(node.is_exit for node in check.walk()):
        return False
    is_action = use.node.form is Form.SIMPLE and not primitives.only_logs(use.node.tokens[0])
    used = effects.mentions(use.node.tokens) - effects.assigned(use.node.tokens)
    return is_action and bool(effects.values(check.node.tokens) & used)


def _declarations(definition: Definition) -> Iterator[str]:
    """Where in its block a variable is declared does not matter."""
    ours, theirs = (_declared(side) for side in (definition.expected, definition.actual))
    used = {t for node in definition.actual if not node.declares for t in node.tokens}
    for name in sorted((ours.keys() & used) | theirs.keys()):
        was, now = ours.get(name, []), theirs.get(name, [])
        a, b = (" and ".join(map(str, side)) or "no declaration" for side in (was, now))
        is_shown = not was and len(now) == 1 and now[0].tokens in definition.context_declarations
        if [node.tokens for node in was] != [node.tokens for node in now] and not is_shown:
            yield f"For `{name}` in {definition}, the fix has {a}, and the patch has {b}."
        elif was and list(map(_block, was)) != list(map(_block, now)):
            yield f"In {definition}, the patch declares `{name}` in another block than the fix."
    if any(_SCOPED & {*node.tokens} for node in definition.actual):
        sides = (definition.expected, definition.actual)
        if len({tuple(n.key for n in side if n.in_bare_block) for side in sides}) > 1:
            yield f"In {definition}, other braces end the scope of a guard or a cleanup."


def _declared(nodes: Sequence[Node]) -> dict[str, list[Node]]:
    found: dict[str, list[Node]] = {}
    for node in nodes:
        if node.declares:
            found.setdefault(node.declares, []).append(node)
    return found


def _block(node: Node) -> object:
    return node.in_bare_block, [head.key for head in node.ancestors if head.parent]
