"""Checks, locks and waits that new code does without, because other new code makes them needless.

Old code does not make them needless, and it runs beside the new, or made the objects that it meets.
"""

import re
from collections.abc import Iterator, Mapping
from itertools import product

from livesmith_builder.audit.resources import Family, operation
from livesmith_builder.audit.statements.conflict import Conflict, cited
from livesmith_builder.audit.statements.differences import Difference, Side
from livesmith_builder.audit.statements.nodes import Guard, Node
from livesmith_builder.audit.statements.state import shared
from livesmith_builder.audit.subject import listed
from livesmith_kernel.binary.gimple import Statement
from livesmith_kernel.c.primitives import SAFEGUARDS

_LIMIT = re.compile(r"_ < (\d+)|(\d+) < _")


def conflicts(
    call: Difference, other: Difference, dropped: Mapping[str, Statement]
) -> Iterator[Conflict]:
    """Where the first, which has dropped these safeguards, may rely on the second."""
    if not call.is_apart_from(other):
        return
    twins = {guard.test.name(2) for guard in _weakened_checks(other)}
    weakened = [guard.test for guard in _weakened_checks(call) if guard.test.name(2) not in twins]
    if weakened and (other.own or other.new_guards or other.lost):
        yield Conflict(
            (call, other),
            f"{call.name} lets through what it used to refuse, and the fix also changes "
            f"{other.name}. If one relies on the other, an object that passes one in old code and "
            "the other in new is not checked at all.",
            list(cited(weakened, f"in {call.name}, only old code has the check at {{}}")),
            nodes=weakened,
        )
    for name, statement in dropped.items():
        yield Conflict(
            (call, other),
            f"{call.name} does without {name}, and the fix also changes {other.name}. If one "
            "relies on the other, a task in old code races with one in new.",
            [f"in {call.name}, only old code has {statement.callee}() at {statement.where}"],
            nodes=[node for node in call.old.nodes if node.statement is statement],
        )
    yield from _relies_on_a_tighter_limit(call, other)


def conflicts_with_itself(call: Difference, dropped: Mapping[str, Statement]) -> Iterator[Conflict]:
    """Two tasks may be in one function, one in its old code and one in its new."""
    for name, statement in dropped.items() if call.own else ():
        if name.startswith("the lock"):
            yield Conflict(
                (call,),
                f"{call.name} does without {name}, and changes what it writes. A task that is "
                "still in its old code relies on that lock, and races with one in the new.",
                [f"only old code has {statement.callee}() at {statement.where}", str(call.own[0])],
                call.own,
            )


def dropped_by(call: Difference) -> dict[str, Statement]:
    kept = _safeguards(call.new)
    return {name: found for name, found in _safeguards(call.old).items() if name not in kept}


def _safeguards(side: Side) -> dict[str, Statement]:
    """Those of the call itself, and of every helper of it that is in an audited unit."""
    found: dict[str, Statement] = {}
    for frame in side.frames[:1]:
        program = frame.build.program
        names = (frame.body.name, *sorted(program.reached(frame.unit, frame.body.name)))
        for _, body in filter(None, (program.find(frame.unit, name) for name in names)):
            for call in (statement for statement in body.statements if statement.callee):
                done = operation(body, call)
                waits = [
                    name for name, pattern in SAFEGUARDS.items() if pattern.fullmatch(call.callee)
                ]
                if done and done.resource.family is Family.LOCK and done.sign > 0 and not waits:
                    waits = [f"the lock {done.resource.key}"] * ("rcu" not in call.callee)
                found = dict.fromkeys(waits, call) | found
    return found


def _weakened_checks(call: Difference) -> list[Guard]:
    """The old checks that are gone with none in their place, or whose limit is wider."""
    gone = [guard for guard in call.old_guards if guard.is_check]
    if not call.new_guards:
        return gone
    return [old for old, new in product(gone, call.new_guards) if _growth(old, new) > 0]


def _growth(old: Guard, new: Guard) -> int:
    """How much more passes, if the two compare the same value with constants."""
    tests = [guard.test.operands[0][:1] for guard in (old, new)]
    if not all(tests) or old.holds != new.holds:
        return 0
    (before,), (after,) = tests
    was, now = _LIMIT.fullmatch(before.label), _LIMIT.fullmatch(after.label)
    if not (was and now and was.lastindex and was.lastindex == now.lastindex):
        return 0
    if before.operands[0][0].signature != after.operands[0][0].signature:
        return 0
    growth = int(now[was.lastindex]) - int(was[was.lastindex])
    return growth if old.holds == (was.lastindex == 1) else -growth


def _relies_on_a_tighter_limit(call: Difference, other: Difference) -> Iterator[Conflict]:
    """One call comes to refuse a value before it stores it, and another to compute with less."""
    checks = [guard.test for guard in other.new_guards if guard.is_check]
    checked = {node for test in checks for node in test.slice if _is_a_source(node)}
    narrowed = {
        key
        for effect in other.new.effects
        if effect.is_plain_store and not checked.isdisjoint(effect.value.slice)
        for key in effect.writes
    }
    in_checks = {node for guard in call.old.guards if guard.is_check for node in guard.test.slice}
    lost = [node for node in call.lost if node.statement and node not in in_checks]
    # A helper of both has the new check in both.
    lost = [node for node in lost if not (node.frame and node.frame.body.name in other.functions)]
    keys = shared(narrowed, (key for node in call.new.nodes for key in node.reads))
    if keys and (call.has_smaller_arrays or any(keys & node.reading() for node in lost)):
        yield Conflict(
            (call, other),
            f"{other.name} comes to refuse some values of {listed(keys)}, and {call.name} to "
            "handle that state otherwise. Objects that old code accepted may have such a value.",
            [
                *cited(checks, f"in {other.name}, only new code has the check at {{}}"),
                *cited(lost, f"in {call.name}, only old code computes as at {{}}"),
            ],
            nodes=[*checks, *lost],
        )


def _is_a_source(node: Node) -> bool:
    """A value that comes from outside the call's own arithmetic."""
    is_pointer = node.frame and node.statement and node.frame.body.is_pointer(node.statement.target)
    return not is_pointer and (bool(node.reads) or node.label.endswith("()") or node.is_number)
