"""Whether the code around a hunk's place gives its statements the meaning that they had."""

from collections.abc import Iterator, Mapping, Sequence

from livesmith_kernel.c import effects, primitives
from livesmith_kernel.c.patterns import token_edits
from livesmith_kernel.c.statements import Form, spelled
from livesmith_kernel.c.syntax_tree import Node, parameters_of, variables_of
from livesmith_kernel.c.tokens import tokens_of
from livesmith_patcher.check.alignment import is_same
from livesmith_patcher.check.change import Change
from livesmith_patcher.check.renames import differ_only_in_operands


def context_doubts(
    change: Change, target: Sequence[Node], places: Mapping[Node, Node], name: str
) -> Iterator[str]:
    yield from _types(change, target, name)
    for step in change.steps:
        if not (step.old and step.is_context) or step.old.declares or not step.old.indent:
            continue
        if step.old not in places:
            yield from _lacking(step.old, change)
        elif not is_same(step.old, places[step.old]):
            yield from _differing(step.old, places[step.old], change)
    yield from _between(change, target, places)


def _types(change: Change, target: Sequence[Node], name: str) -> Iterator[str]:
    ours, theirs = variables_of(change.old, name), variables_of(target, name)
    # A label may break off in the middle of a parameter.
    label = tokens_of(
        change.label if change.label.endswith(")") else change.label.rpartition(",")[0] + ")"
    )
    ours |= {k: d.type for k, d in parameters_of(label, name).items() if k not in ours}
    for variable in sorted(change.values & ours.keys() & theirs.keys()):
        a, b = ([t for t in side[variable] if t != "const"] for side in (ours, theirs))
        if a != b:
            yield (
                f"The fix is written for `{spelled((*a, variable))}`, and the target has "
                f"`{spelled((*b, variable))}`."
            )
    for node in change.written:
        if node.declares in theirs and node.declares not in ours:
            yield f"The fix declares {node}, and the target has a `{node.declares}` of its own."


def _lacking(ours: Node, change: Change) -> Iterator[str]:
    if _changes_what_is_held(ours):
        yield f"The fix expects {ours} beside it, and the target does not have that there."
    elif used := sorted(effects.assigned(ours.tokens) & change.values):
        name = used[0].lstrip(".")
        yield f"The fix uses `{name}` beside {ours}, and the target does not have that there."


def _changes_what_is_held(node: Node) -> bool:
    return any(held.is_lock for held, _ in effects.held_by(node)) or node.tokens[0] == "guard"


def _differing(ours: Node, theirs: Node, change: Change) -> Iterator[str]:
    locks = [[entry for entry in effects.held_by(n) if entry[0].is_lock] for n in (ours, theirs)]
    if differ_only_in_operands(ours.tokens, theirs.tokens):
        is_swap = any(new and a < b for a, b, new in token_edits(ours.tokens, theirs.tokens))
        gone = effects.mentions(ours.tokens) - effects.mentions(theirs.tokens)
        shared = gone if is_swap else set()
    else:
        shared = effects.values(ours.tokens) | effects.values(theirs.tokens)
    if (shared & change.values or locks[0] != locks[1]) and not primitives.only_logs(
        ours.tokens[0]
    ):
        yield f"The fix is written beside {ours}, and the target has {theirs} there."


def _between(change: Change, target: Sequence[Node], places: Mapping[Node, Node]) -> Iterator[str]:
    """The target's own statements amid the hunk's may undo a new check, or come before it."""
    found = sorted(target.index(node) for node in places.values())
    results = {name for node in change.written for name in effects.assigned(node.tokens)}
    for index, step in enumerate(change.steps):
        if not (step.new and step.new.is_check) or step.is_context or not found:
            continue
        above = [places[s.old] for s in change.steps[:index] if s.old in places and s.old]
        at = target.index(above[-1]) if above else found[0]
        tested = (effects.values(step.new.tokens) & change.values) - results
        for j in sorted(set(range(found[0], found[-1])) - set(found)):
            own = target[j]
            if j > at and tested & effects.assigned(own.tokens):
                yield f"The target has {own} after the fix's {step.new}, which tests that value."
            elif (
                j < at
                and _is_use(own)
                and tested & effects.mentions(own.tokens) - effects.assigned(own.tokens)
            ):
                yield f"The target has {own} before the fix's {step.new}, which tests what it uses."


def _is_use(node: Node) -> bool:
    is_message = primitives.only_logs(node.tokens[0])
    return node.form is Form.SIMPLE and not (node.declares or node.is_exit or is_message)
