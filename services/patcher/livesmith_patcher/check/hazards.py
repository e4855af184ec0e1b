"""Whether the fix's statements suit the whole of the target's function, which no hunk shows.

The fix's own kernel may unlock by a guard, free in the caller, or mean something else by a label.
"""

import re
from collections.abc import Iterator

from livesmith_kernel.c import effects, primitives
from livesmith_kernel.c.effects import Held
from livesmith_kernel.c.flow import Flow
from livesmith_kernel.c.primitives import Resource
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import Node, variables_of
from livesmith_kernel.c.tokens import calls
from livesmith_patcher.check.alignment import common
from livesmith_patcher.check.definition import Definition

_UNSIGNED = re.compile(r"unsigned|size_t|(__)?u(8|16|32|64)|uint\d+_t|bool")
_NEGATIVE = re.compile(r"(?:\(|\|\||&&) (\w+) < 0 (?=\)|\|\||&&)")
_STEP = re.compile(r"([-+*/^]|<<|>>)=|\+\+|--")
_RESULTS = {
    "an error code": r"- E[A-Z0-9]+|PTR_ERR \(.*",
    "a truth value": r"true|false",
    "an error pointer": r"ERR_(PTR|CAST) \(.*",
    "NULL": r"NULL",
}


def hazards(definition: Definition) -> Iterator[str]:
    function = _Function(definition)
    for node in function.flow.nodes:
        if node.is_exit:
            yield from function.leaks(node)
        if node in function.fresh:
            yield from function.gives_back_unheld(node)
            yield from function.puts_what_others_took(node)
            yield from function.sleeps_while_atomic(node)
            yield from function.skips_cleanup(node)
            yield from function.other_kind_of_result(node)
            yield from function.unread_error(node)
            yield from function.misread_variable(node)
            yield from function.repeats(node)


class _Function:
    def __init__(self, definition: Definition) -> None:
        nodes, self._definition = definition.actual, definition
        kept = common(definition.target, nodes)
        self.flow, self._own = Flow(nodes), list(kept.values())
        self.fresh = set(nodes) - set(self._own)
        self._removed = [node for node in definition.target if node not in kept]
        self._takers: dict[Held, set[Node]] = {}
        self._givers: dict[Held, set[Node]] = {}
        for node in nodes:
            for held, takes in effects.held_by(node):
                (self._takers if takes else self._givers).setdefault(held, set()).add(node)

    def _in_order(self, nodes: set[Node]) -> list[Node]:
        return [node for node in self.flow.nodes if node in nodes]

    def _last(self, held: Held, at: Node) -> set[Node]:
        """What can have been the last to take it, give it back or set it to NULL."""
        events = self._takers.get(held, set()) | self._givers.get(held, set())
        events |= {node for node in self.flow.nodes if node.tokens == (*held.what, "=", "NULL")}
        return self.flow.before(at, events) & events

    def leaks(self, exit: Node) -> Iterator[str]:
        if exit.parent is None or exit.parent.parent is None:
            return
        for held, takers in self._takers.items():
            givers = self._givers.get(held, set())
            usual = givers & self.flow.after(exit.parent, takers)
            if not usual or givers & self.flow.after(exit, takers):
                continue
            for taker in self._in_order(self._last(held, exit) & takers):
                # A lock that the fix drops and takes again is held as it was before.
                relocks = usual & self.fresh if self._last(held, taker) & givers else set()
                was_taken = any((held, True) in effects.held_by(node) for node in self._removed)
                is_new = exit in self.fresh or (
                    taker in self.fresh and not was_taken and usual - relocks
                )
                if is_new and not self._follows_failure(taker, exit):
                    yield f"After {taker}, {exit} leaves without {self._in_order(usual)[-1]}."

    def _follows_failure(self, taker: Node, exit: Node) -> bool:
        """Whether the exit is for the case that there was nothing to take."""
        results = effects.assigned(taker.tokens)
        tests = {n for n in self.flow.nodes if n.is_check and results & effects.mentions(n.tokens)}
        first = self.flow.after(taker, tests) & tests
        return any(exit.is_within(head) for head in (taker, *first))

    def gives_back_unheld(self, node: Node) -> Iterator[str]:
        for held, givers in self._givers.items():
            takers, last = self._takers.get(held, set()), self._last(held, node)
            is_given_back = bool(last) and last <= givers and bool(takers or node in givers)
            if node in givers:
                others = self._in_order(givers - self.fresh)
                was_given = any((held, False) in effects.held_by(gone) for gone in self._removed)
                is_unknown = held.is_lock and not (last or others or takers or was_given)
                if is_unknown or (is_given_back and last - self.fresh and (takers or held.is_lock)):
                    yield f"The fix has {node}, and the target does not hold that there."
                elif held.is_lock and others and all(n.tokens[0] != node.tokens[0] for n in others):
                    yield f"The fix has {node}, and the target has {others[0]}."
            elif node.tokens[0] == "goto" and takers:
                reached = self.flow.after(node, takers | givers) & givers
                surely = [n for n in self._in_order(reached) if n.parent and not n.parent.parent]
                # A member may be NULL from the start, and then freeing it does no harm.
                if surely and (is_given_back or (not last and (held.is_lock or not held.what[1:]))):
                    yield f"{node} leads to {surely[0]}, and the target does not hold that there."

    def puts_what_others_took(self, node: Node) -> Iterator[str]:
        """Who owns a reference is a rule between functions, which may differ in the target."""
        for name, given in calls(node.tokens) if node.parent else ():
            if primitives.operation(name) != (Resource.REFERENCE, False) or not (
                given and given[0]
            ):
                continue
            is_member = given[0][0] == "&"
            if is_member and "release" in name:
                continue  # it empties a part of an object, and drops no reference to that
            held = Held(False, given[0][is_member:])
            own = self._definition.target
            is_usual = any((held, False) in effects.held_by(other) for other in own)
            is_made_here = any(held.what[0] in effects.assigned(n.tokens) for n in self.flow.nodes)
            if not (held in self._takers or is_usual or is_made_here):
                yield (
                    f"The fix adds {node} for a reference that this function does not take, and "
                    "nothing shows that the target holds one there."
                )

    def sleeps_while_atomic(self, node: Node) -> Iterator[str]:
        for held, takers in (
            self._takers.items() if any(map(primitives.may_sleep, node.tokens)) else ()
        ):
            for taker in self._in_order(self._last(held, node) & takers):
                if any(map(primitives.forbids_sleep, taker.tokens)):
                    yield f"{node} may sleep, and comes after {taker}."

    def skips_cleanup(self, exit: Node) -> Iterator[str]:
        """What the target's exits above and below it both undo, whatever that is called."""
        if exit.tokens[0] not in ("return", "goto"):
            return
        nodes = self.flow.nodes
        own = [node for node in self._own if node.tokens[0] in ("return", "goto")]
        earlier = self.flow.before(exit)
        above = [n for n in own if nodes.index(n) < nodes.index(exit) and n.parent in earlier]
        below = [n for n in own if nodes.index(n) > nodes.index(exit)]
        if not above or not below:
            return
        ours = {node.tokens[0] for node in self._cleanup(exit)}
        later = {node.tokens for node in self._cleanup(below[0])}
        for node in self._cleanup(above[-1]):
            if node.tokens in later and node.tokens[0] not in ours:
                yield f"{exit} leaves without {node}, which the exits before and after it run."
                return

    def _cleanup(self, exit: Node) -> list[Node]:
        """The calls of the exit's own block, and those that it jumps to."""
        nodes = self.flow.nodes
        block = [node for node in nodes[: nodes.index(exit)] if node.parent is exit.parent]
        starts = [at for at, node in enumerate(block) if node.form is Form.LABEL or node.is_exit]
        is_inner = bool(exit.parent and exit.parent.parent)
        block = block[starts[-1] :] if starts else block * is_inner
        below = set(nodes[nodes.index(exit) :])
        onwards = self.flow.after(exit, set(nodes) - below) & below
        return list(filter(_is_action, (*block, *self._in_order(onwards))))

    def other_kind_of_result(self, node: Node) -> Iterator[str]:
        """All of these compile: -EINVAL as `true`, `false` as success, ERR_PTR() as a pointer."""
        head = self.flow.nodes[0]
        if (kind := _kind_of_result(node)) is None or head in self.fresh or "(" not in head.tokens:
            return
        theirs = set(filter(None, map(_kind_of_result, self._definition.target)))
        theirs = {"a truth value"} if "bool" in head.tokens[: head.tokens.index("(")] else theirs
        if theirs and kind not in theirs:
            yield (
                f"{node} gives {kind}, and the target's function gives another kind of result: "
                f"{' or '.join(sorted(theirs))}."
            )

    def unread_error(self, node: Node) -> Iterator[str]:
        name, *rest = node.tokens
        jump = self.flow.next[node][0]
        is_error = rest[:2] == ["=", "-"] and jump in self.fresh and jump.tokens[0] == "goto"
        if is_error and not any(name in other.tokens for other in self.flow.after(jump)):
            yield f"The fix sets `{name}` for {jump}, and nothing there reads `{name}`."

    def misread_variable(self, node: Node) -> Iterator[str]:
        for name in _NEGATIVE.findall(" ".join(node.tokens)):
            declared = variables_of(self.flow.nodes, self._definition.name).get(name, ())
            if any(map(_UNSIGNED.fullmatch, declared)) and "*" not in declared:
                yield f"The fix tests `{name} < 0`, and the target has `{name}` unsigned."
        if (new := node.declares) and new not in variables_of(
            self._definition.target, self._definition.name
        ):
            for own in self._own[1:]:
                pairs = zip(("", *own.tokens), own.tokens, strict=False)
                uses = any(b == new and a not in (".", "->", "struct", "goto") for a, b in pairs)
                is_in_scope = node.parent and own.is_within(node.parent)
                if uses and is_in_scope and own.form is not Form.LABEL:
                    yield f"The fix's new `{new}` hides the one that {own} uses."
                    return

    def repeats(self, node: Node) -> Iterator[str]:
        is_step = node.form is Form.SIMPLE and any(map(_STEP.fullmatch, node.tokens))
        if (is_step or _is_action(node)) and not any(h.is_lock for h, _ in effects.held_by(node)):
            near = self.flow.before(node) | self.flow.after(node)
            if any(n.key == node.key and n.parent is node.parent and n in near for n in self._own):
                yield f"The target has {node} already, which would now run twice."


def _is_action(node: Node) -> bool:
    """A call that is made for its effect, and not for a message."""
    name = node.tokens[0]
    is_call = node.form is Form.SIMPLE and node.tokens[1:2] == ("(",) and effects.is_variable(name)
    takes = any(takes for _, takes in effects.held_by(node))
    return is_call and not takes and not primitives.only_logs(name)


def _kind_of_result(node: Node) -> str | None:
    value = " ".join(node.tokens[1:]) if node.tokens[0] == "return" else ""
    return next((kind for kind, form in _RESULTS.items() if re.fullmatch(form, value)), None)
