"""Works out what a hunk that does not apply makes of the target's statements.

Where that has more than one answer, it takes the likeliest and records a doubt.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile

from livesmith_kernel.c.effects import Effects, assigned, mentions, values
from livesmith_kernel.c.patterns import merged
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import Node
from livesmith_patcher.check.alignment import is_same
from livesmith_patcher.check.change import Change, Step
from livesmith_patcher.check.renames import differ_only_in_operands

_TAB = 8
_GOVERNING = (Form.BRANCH, Form.LOOP, Form.OPENING)


class Merge:
    def __init__(
        self,
        change: Change,
        target: Sequence[Node],
        places: Mapping[Node, Node],
        effects: Callable[[Iterable[Node]], Effects] | None,
    ) -> None:
        """`effects` is None for a type or a table, in which no two entries may change places."""
        self._change, self._target, self._places, self._effects = change, target, places, effects
        self._images = {
            new: places[old] for old, new in change.steps if new and old and old in places
        }
        self._renested = {n for o, n in change.steps if o and n and o.indent != n.indent}
        self._removed: list[Node] = []
        self.nodes: list[Node] = []
        self.doubts: list[str] = []
        anchors = [(o, t) for o, t in places.items() if o.form is not Form.LABEL and not o.cut]
        near = [pair for pair in anchors if pair[0] in change.pins and pair[1].parent] or anchors
        self._shift = near[0][1].indent - near[0][0].indent if near else 0
        self._run()

    def _run(self) -> None:
        target, start = self._target, 0
        ifs = {node: _its_if(node, target) for node in target if node.tokens == ("else",)}
        pending: list[Step] = []
        for step in self._change.steps:
            if step.old not in self._places:
                pending.append(step)
                continue
            assert step.old is not None
            theirs = self._places[step.old]
            end = target.index(theirs)
            self._fill(pending, target[start:end], theirs, has_previous=start > 0)
            self._follow(step.old, step.new, theirs)
            pending, start = [], end + 1
        self._fill(pending, target[start:], None, has_previous=start > 0)
        for node, check in ifs.items():
            if check and node not in self._places.values():
                node.parent = check.parent
        self._confirm_nesting()

    def _follow(self, old: Node, new: Node | None, theirs: Node) -> None:
        is_alike = is_same(old, theirs) or bool(old.declares and not new)
        is_alike = is_alike or differ_only_in_operands(old.tokens, theirs.tokens)
        if new is None:
            self._removed.append(theirs)
            self._confirm_governed_alike(old, theirs)
            if not is_alike:
                self.doubts.append(f"The fix removes {old}, and the target has {theirs} there.")
            return
        if old.key != new.key:
            self._confirm_governed_alike(old, theirs)
            tokens = new.tokens if old.key == theirs.key else None
            tokens = tokens or merged(old.tokens, new.tokens, theirs.tokens)
            if not tokens or not (is_alike or theirs.parent is None):
                self.doubts.append(
                    f"The fix changes {old} to {new}, and the target has {theirs} there."
                )
            theirs.tokens = tokens or new.tokens
        parent = self._images.get(new.parent) if new.parent else None
        if parent or (old.indent != new.indent and new.form is not Form.LABEL and not new.cut):
            was = self._places.get(old.parent) if old.parent else None
            if parent is not was or not parent:
                theirs.parent = parent or self._parent(new, self.nodes[-1] if self.nodes else None)
            theirs.indent += new.indent - old.indent
        self.nodes.append(theirs)

    def _fill(
        self, steps: list[Step], own: Sequence[Node], following: Node | None, *, has_previous: bool
    ) -> None:
        """The gap between two statements that both have. `own` are the target's in that gap."""
        for old, new in steps:
            if old and not Step(old, new).is_context and not old.declares:
                verb = "changes" if new else "removes"
                self.doubts.append(f"The fix {verb} {old}, which the target does not have there.")
        steps = [step for step in steps if not (step.old and step.old.declares)]
        lacking = sum(step.old is not None for step in steps)
        leading = list(takewhile(lambda step: not step.old, steps)) if has_previous else []
        has_next = bool(following) or self._change.has_end
        rest = steps[len(leading) :] if has_next else []
        trailing = list(takewhile(lambda step: not step.old, rest[::-1]))[::-1]
        middle = [s for s in steps[len(leading) : len(steps) - len(trailing)] if not s.old]
        if middle and not (has_previous and has_next):
            self.doubts.append(f"The target has neither neighbour of the fix's {middle[0].new}.")
        early, late = (leading + middle, trailing) if has_previous else ([], middle + trailing)
        if leading and not lacking and self._is_tied(leading, after=False, alone=False):
            early, late = [], leading
        # Beyond the last statement that is found, only as many can be meant as the hunk shows.
        reach = len(own) if has_previous and has_next else lacking
        for run, is_early in ((early, True), (late, False)):
            is_tied = not middle and self._is_tied(run, after=is_early, alone=bool(lacking))
            nodes = [step.new for step in run if step.new]
            own = self._insert(nodes, own, 0 if is_tied else reach, early=is_early)
        self.nodes += own

    def _is_tied(self, run: list[Step], *, after: bool, alone: bool) -> bool:
        """Whether added statements belong right beside one neighbour, whatever else is there.

        They do if they replace it, or if a value passes between them and it is edited too or is
        `alone`, as the target lacks the other neighbour.
        """
        steps = self._change.steps
        at = -1 if not run else steps.index(run[0]) - 1 if after else steps.index(run[-1]) + 1
        if not 0 <= at < len(steps) or steps[at].old not in self._places:
            return False
        neighbour, tokens = steps[at].new, tuple(t for _, new in run if new for t in new.tokens)
        if neighbour is None:
            return True
        first, second = (neighbour.tokens, tokens) if after else (tokens, neighbour.tokens)
        passes = assigned(first) & (mentions(second) if after else values(second))
        return bool(passes) and (alone or not steps[at].is_context)

    def _insert(
        self, run: list[Node], own: Sequence[Node], reach: int, *, early: bool
    ) -> Sequence[Node]:
        """Puts added statements among the target's own. Returns those of the latter that follow."""
        while run:
            first = run[0]
            block = list(takewhile(partial(_in_block, first=first), run))
            run, row = run[len(block) :], [self.nodes[-1] if self.nodes else None, *own]
            parent = self._parent(first, row[0] if early else row[-1])
            slots = [k for k in range(len(own) + 1) if _fits(first, parent, row[k], own[k:])]
            if not slots:
                self.doubts.append(f"The target has no block at the place of the fix's {first}.")
            slot = (slots or [0])[0 if early else -1]
            open_to = [n for n in own[slots[0] : slots[-1]] if not n.declares] if slots else []
            self._confirm_order(block, open_to[:reach] if early else open_to[::-1][:reach])
            self._confirm_governed_alike(first, None)
            self.nodes += own[:slot]
            own = own[slot:]
            for new in block:
                inner = self._images.get(new.parent) if new.parent in block else parent
                self._images[new] = replace(new, parent=inner, indent=new.indent + self._shift)
                self._images[new].tokens = self._as_the_target_has(new).tokens
                self.nodes.append(self._images[new])
        return own

    def _as_the_target_has(self, new: Node) -> Node:
        """A statement that the fix only moves keeps the target's form."""
        gone = [old for old, kept in self._change.steps if old and not kept and old.key == new.key]
        return self._places.get(gone[0], new) if len(gone) == 1 else new

    def _parent(self, new: Node, previous: Node | None) -> Node | None:
        """Where the hunk does not show what governs a statement, its neighbours or its
        indentation do.
        """
        if new.parent in self._images:
            assert new.parent is not None
            return self._images[new.parent]
        for other, image in self._images.items():
            is_sibling = other.parent is new.parent and other.indent == new.indent > 0
            is_plain = Form.LABEL not in (other.form, new.form) and not other.cut
            is_open = previous and image.parent and previous.is_within(image.parent)
            if is_sibling and is_plain and is_open and other not in self._renested:
                return image.parent
        chain = [previous, *previous.ancestors] if previous else []
        later = self._change.new[self._change.new.index(new) :]
        indent = next((n.indent for n in later if n.form is not Form.DIRECTIVE and n.indent), _TAB)
        indent += self._shift + _TAB * (new.tokens[0] in ("case", "default"))
        if new.tokens == ("else",):
            check = next((node for node in chain if node.is_check and node.indent == indent), None)
            return check.parent if check else None
        heads = (node for node in chain if node.form in _GOVERNING and node not in self._removed)
        return next((node for node in heads if node.indent < indent), None)

    def _confirm_order(self, added: list[Node], own: list[Node]) -> None:
        for node in own:
            effects = self._effects
            if not (effects and effects(added).is_independent_of(effects([node]))):
                first = next((new for new in added if not new.declares), added[0])
                self.doubts.append(
                    f"The target has {node} at the place of the fix's {first}, and the fix does "
                    "not show which of the two comes first."
                )
                return

    def _confirm_governed_alike(self, ours: Node, theirs: Node | None) -> None:
        """The conditions and loops around a changed statement must be the fix's."""
        found = self._places if theirs else self._images
        if ours.declares:
            return
        if self._shift or (theirs and theirs.indent != ours.indent and not ours.cut):
            self.doubts.append(
                f"The place of the fix's {ours} is nested at another depth in the target, so other "
                "conditions or another loop govern it."
            )
        for head in ours.ancestors:
            if head.tokens == ("{",) or head in self._change.written or not head.indent:
                continue
            if head not in found:
                self.doubts.append(f"The fix has {ours} under {head}, which the target lacks.")
            elif not is_same(head, found[head]):
                is_edited = any(s.old is head and not s.is_context for s in self._change.steps)
                if not is_edited and not differ_only_in_operands(head.tokens, found[head].tokens):
                    self.doubts.append(
                        f"The fix has {ours} under {head}, and the target has {found[head]} there."
                    )

    def _confirm_nesting(self) -> None:
        """The fix may put a block around statements among which the target has one of its own."""
        previous = None
        for node in self.nodes:
            if node.parent and not (previous and previous.is_within(node.parent)):
                self.doubts.append(
                    f"The fix changes the block that the target's {node} is in, and does not show "
                    "where that belongs."
                )
                node.parent = previous.parent if previous else None
            previous = node


def _in_block(node: Node, first: Node) -> bool:
    """Whether it follows `first` at the same depth, or is under one that does."""
    return node.parent is first.parent or any(a.parent is first.parent for a in node.ancestors)


def _fits(new: Node, parent: Node | None, previous: Node | None, rest: Sequence[Node]) -> bool:
    if parent and not (previous and previous.is_within(parent)):
        return False
    if not rest:
        return True
    following = rest[0]
    if following.parent is not parent:
        return bool(parent and (following.parent is None or parent.is_within(following.parent)))
    # The kernel's declarations come before the statements of their block, and after none.
    is_declaration = bool(new.declares or new.initialises)
    if not is_declaration and (following.declares or following.initialises):
        return False
    follows_code = previous and previous is not parent and not _is_declaration(previous)
    return following.tokens != ("else",) and not (is_declaration and follows_code)


def _is_declaration(node: Node) -> bool:
    return bool(node.declares or node.initialises or node.tokens[0] == "static")


def _its_if(other: Node, nodes: Sequence[Node]) -> Node | None:
    above = reversed(nodes[: nodes.index(other)])
    return next((node for node in above if node.parent is other.parent), None)
