"""During a transition, old and new code run side by side, and must still exclude each other."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from livesmith_builder.audit.resources import Family, Operation, operation
from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_builder.audit.values import Program
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import Statement

_LOCKS = Findings(AuditCheck.LOCKS)


@dataclass
class _Locking:
    """What a function and its callees in the audited units do with locks."""

    taken: dict[str, Operation] = field(default_factory=dict)
    # (outer, inner): the inner one is taken while the outer may be held.
    nested: dict[tuple[str, str], Operation] = field(default_factory=dict)
    # For each field that the function itself writes, the locks that it holds at any such write.
    guards: dict[str, set[str]] = field(default_factory=dict)


class _Survey:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._known: dict[tuple[Compiled, str], _Locking] = {}

    def of(self, unit: Compiled, name: str) -> _Locking:
        found = self._program.find(unit, name)
        if found is None:
            return _Locking()
        home, body = found
        if (home, name) in self._known:
            return self._known[home, name]
        result = self._known[home, name] = _Locking()
        blocks = body.function.code.blocks
        # On entering each block: the locks that are certainly held, and those that may be.
        entering = {next(iter(blocks)): (frozenset[str](), frozenset[str]())}
        nested: dict[int, dict[tuple[str, str], Operation]] = {}
        holding: dict[Statement, frozenset[str]] = {}
        pending = list(entering)
        while pending:
            number = pending.pop()
            (held, perhaps), nested[number] = entering[number], {}
            for statement in blocks[number].statements:
                holding[statement] = held
                done = operation(body, statement)
                if done and done.resource.family is Family.LOCK:
                    inner = _Locking({done.resource.key: done} if done.sign > 0 else {})
                else:
                    done, inner = None, self.of(home, statement.callee)
                for key, taking in list(inner.taken.items()):
                    if taking.exclusive or key not in result.taken:
                        result.taken[key] = taking
                    nested[number] |= {(outer, key): taking for outer in perhaps if outer != key}
                nested[number] |= inner.nested
                if done and "rcu" not in done.resource.key:
                    step = frozenset.union if done.sign > 0 else frozenset.difference
                    held, perhaps = (step(locks, {done.resource.key}) for locks in (held, perhaps))
            for following in blocks[number].successors:
                known = entering.get(following, (held, perhaps))
                merged = known[0] & held, known[1] | perhaps
                if entering.get(following) != merged:
                    entering[following] = merged
                    pending.append(following)
        result.nested = {
            order: op for found_in in nested.values() for order, op in found_in.items()
        }
        for store, place in body.stores():
            result.guards.setdefault(place.key, set()).update(holding.get(store, ()))
        return result


def check(subject: Subject) -> Iterator[AuditFinding]:
    old = _Survey(Program([pair.old for pair in subject.pairs]))
    new = _Survey(Program([pair.new for pair in subject.pairs]))
    code = ReasonCode.LIVE_STATE_CHANGE
    moved: set[str] = set()
    for pair, name in subject.edits():
        if name not in pair.old.functions or name not in pair.new.functions:
            continue
        before, after = old.of(pair.old, name), new.of(pair.new, name)
        dropped = {key: op for key, op in before.taken.items() if key not in after.taken}
        added = {key: op for key, op in after.taken.items() if key not in before.taken}
        evidence = [f"before: {op}" for op in dropped.values()]
        evidence += [f"after: {op}" for op in added.values()]
        if all(any(op.exclusive for op in side.values()) for side in (dropped, added)):
            summary = (
                f"{name} takes {listed(list(added))} in place of {listed(list(dropped))}, so old "
                "and new code do not exclude each other while both run."
            )
            yield _LOCKS.block(code, summary, evidence, pair.unit.path, name)
        elif any(op.exclusive for op in dropped.values()):
            summary = (
                f"{name} no longer takes {listed(list(dropped))}. Until the transition ends, old "
                "code that relies on that lock runs beside it."
            )
            yield _LOCKS.caveat(summary, evidence, pair.unit.path, name)
        for key in sorted(before.guards.keys() & after.guards.keys()):
            was, now = before.guards[key], after.guards[key]
            if was and now and was.isdisjoint(now) and key not in moved:
                moved.add(key)
                yield from _left_behind(subject, pair, key, was, now)
        for outer, inner in sorted(after.nested.keys() - before.nested.keys()):
            if (inner, outer) in before.nested.keys() - after.nested.keys():
                yield _LOCKS.block(
                    code,
                    f"{name} takes {outer} and {inner} in the opposite order, so a task in old "
                    "code and one in new can deadlock.",
                    [
                        f"before: {before.nested[inner, outer]}",
                        f"after: {after.nested[outer, inner]}",
                    ],
                    pair.unit.path,
                    name,
                )


def _left_behind(
    subject: Subject, pair: Pair, key: str, was: set[str], now: set[str]
) -> Iterator[AuditFinding]:
    """Writers of a field that has gone under another lock, which do not take that lock."""
    if not (member := re.fullmatch(r"(?:struct|union) \w+(?:\.\w+)*\.(\w+)", key)):
        return
    locks = {lock.rpartition(".")[2] for lock in now}
    for unit, function in subject.sources.writers_nearby(member[1], pair.unit):
        if locks.isdisjoint(function.tokens):
            yield _LOCKS.review(
                ReasonCode.INCOMPLETE_FIX,
                f"The fix moves {key} from under {listed(was)} to {listed(now)}, and "
                f"{function.name} writes a field of that name without taking that. Unless its "
                "callers do, it races with the new code for as long as the module is loaded.",
                [f"{unit.path}:{function.first_line}: {function.name}"],
                unit.path,
                function.name,
            )
