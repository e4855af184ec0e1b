"""Gets and puts that pair up across calls, on objects that outlive the switch to new code.

The fix is taken to be right on a kernel that has it from boot. So a put that it adds is safe where
the get was always there, and a get that it adds only leaves older objects unfixed. The danger is a
change to both sides: then new code gives up what old code never took, or the reverse on unloading.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from livesmith_builder.audit.callbacks import of_objects
from livesmith_builder.audit.resources import Family, Operation, Resource, operation
from livesmith_builder.audit.subject import Findings, Pair, Subject
from livesmith_builder.audit.switches import writes
from livesmith_builder.audit.values import Body, Program
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.compiled import Compiled
from livesmith_kernel.binary.gimple import Statement
from livesmith_kernel.c import primitives

_OWNERSHIP = Findings(AuditCheck.OWNERSHIP)
_MOST = 3  # a loop would count for ever
# For each resource: the fewest and the most that a function may hold on returning.
Balance = dict[Resource, tuple[int, int]]


class _Ledger:
    """Works out balances in one build. A helper that the fix leaves alone is taken at its name."""

    def __init__(self, program: Program, edited: set[str]) -> None:
        self.program = program
        self._edited = edited
        self._known: dict[Body, Balance] = {}

    def operations(self, unit: Compiled, name: str) -> list[tuple[Body, Operation]]:
        """Those in the function itself, and in the changed helpers that it calls."""
        names = [name, *sorted(self.program.reached(unit, name) & self._edited - {name})]
        bodies = [found[1] for found in (self.program.find(unit, n) for n in names) if found]
        return [
            (body, done)
            for body in bodies
            for statement in body.statements
            if statement.callee not in self._edited and (done := operation(body, statement))
        ]

    def balance(self, unit: Compiled, name: str) -> Balance:
        found = self.program.find(unit, name)
        if found is None:
            return {}
        if found[1] not in self._known:
            self._known[found[1]] = {}  # for a function that calls itself
            self._known[found[1]] = self._work_out(*found)
        return self._known[found[1]]

    def _effect(self, unit: Compiled, body: Body, statement: Statement) -> Balance:
        done = None if statement.callee in self._edited else operation(body, statement)
        if done:
            return {done.resource: (done.sign, done.sign)}
        return self.balance(unit, statement.callee) if statement.callee else {}

    def _work_out(self, unit: Compiled, body: Body) -> Balance:
        blocks = body.function.code.blocks
        steps: dict[Resource, dict[int, tuple[int, int]]] = defaultdict(dict)
        for number, block in blocks.items():
            for statement in block.statements:
                for resource, (low, high) in self._effect(unit, body, statement).items():
                    so_far = steps[resource].get(number, (0, 0))
                    steps[resource][number] = so_far[0] + low, so_far[1] + high
        balances = {resource: _over_paths(body, step) for resource, step in steps.items()}
        return {resource: span for resource, span in balances.items() if span != (0, 0)}


def _over_paths(body: Body, steps: dict[int, tuple[int, int]]) -> tuple[int, int]:
    blocks = body.function.code.blocks
    entering = {next(iter(blocks)): (0, 0)}
    pending, leaving = list(entering), []
    while pending:
        number = pending.pop()
        step = steps.get(number, (0, 0))
        low, high = (
            max(-_MOST, min(_MOST, a + b)) for a, b in zip(entering[number], step, strict=True)
        )
        if blocks[number].returns:
            leaving += [low, high]
        for following in blocks[number].successors:
            known = entering.get(following, (low, high))
            merged = min(known[0], low), max(known[1], high)
            if entering.get(following) != merged:
                entering[following] = merged
                pending.append(following)
    return min(leaving, default=0), max(leaving, default=0)


@dataclass(frozen=True)
class _Shift:
    """A function returns holding more of something than it did, or less."""

    pair: Pair
    function: str
    resource: Resource
    sign: int
    evidence: tuple[str, ...]


def check(subject: Subject) -> Iterator[AuditFinding]:
    edited = {
        name for pair in subject.pairs for name in pair.edited if subject.is_the_patchs(pair, name)
    }
    old = _Ledger(Program([pair.old for pair in subject.pairs]), edited)
    new = _Ledger(Program([pair.new for pair in subject.pairs]), edited)
    kept = [(p, n) for p, n in subject.edits() if n in p.old.functions and n in p.new.functions]
    compared = [*kept, *_put_into_slots(subject, new.program)]
    shifts = [shift for pair, name in compared for shift in _shifts(pair, name, old, new)]
    paired: set[Resource] = set()
    for gain, loss in product(shifts, shifts):
        opposed = gain.sign > 0 > loss.sign and gain.resource.is_like(loss.resource)
        if opposed and gain.resource not in paired and not _within_one_call(gain, loss, old, new):
            paired.add(gain.resource)
            finding = _unpaired(gain, loss)
            if "klp_shadow_get" in new.program.reached(loss.pair.new, loss.function):
                summary = f"{finding.summary} It must tell those apart by its shadow variable."
                finding = _OWNERSHIP.caveat(
                    summary, finding.evidence, loss.pair.unit.path, loss.function
                )
            yield finding
    for pair, name in kept:
        yield from _handed_over(pair, name, old, new, paired)
    for shift in shifts:
        if shift.resource not in paired and _takes_a_new_reference(shift, old, new):
            yield _OWNERSHIP.caveat(
                f"{shift.function} may now keep a reference on {shift.resource.key}. Objects that "
                "old code set up stay without it. The patch adds nothing that gives it back, so it "
                "leaks unless the kernel does that already.",
                shift.evidence,
                shift.pair.unit.path,
                shift.function,
            )


def _put_into_slots(subject: Subject, program: Program) -> list[tuple[Pair, str]]:
    """New functions that a callback writes into a table. Objects that old code made reach them."""
    stored = {
        write.value
        for callbacks in of_objects(subject, program).values()
        for write in writes(subject, callbacks)
    }
    return [(p, name) for p, name in subject.edits() if name in stored - p.old.functions.keys()]


def _takes_a_new_reference(shift: _Shift, old: _Ledger, new: _Ledger) -> bool:
    before, after = (
        sum(
            done.resource == shift.resource and bool(primitives.HOLDS.match(done.statement.callee))
            for _, done in ledger.operations(unit, shift.function)
        )
        for ledger, unit in ((old, shift.pair.old), (new, shift.pair.new))
    )
    return shift.sign > 0 and after > before


def _shifts(pair: Pair, name: str, old: _Ledger, new: _Ledger) -> Iterator[_Shift]:
    before, after = old.balance(pair.old, name), new.balance(pair.new, name)
    moves = {
        resource: {
            (b > a) - (b < a)
            for a, b in zip(before.get(resource, (0, 0)), after.get(resource, (0, 0)), strict=True)
        }
        for resource in sorted(before.keys() | after.keys(), key=repr)
    }
    for resource in moves:
        # Both ways at once is a pair under two matching conditions, or one key in place of another.
        signs = {
            sign for other, found in moves.items() if other.is_like(resource) for sign in found
        }
        if len(signs - {0}) == 1 and moves[resource] != {0}:
            evidence = [
                f"{name} returns with {_span(before.get(resource))} of {resource.key} before the "
                f"fix, and {_span(after.get(resource))} after"
            ]
            for when, ledger, unit in (("before", old, pair.old), ("after", new, pair.new)):
                done = (op for _, op in ledger.operations(unit, name) if op.resource == resource)
                evidence += [f"{when}: {op}" for op in done][:2]
            yield _Shift(pair, name, resource, max(signs - {0}), tuple(evidence))


def _span(balance: tuple[int, int] | None) -> str:
    low, high = balance or (0, 0)
    return f"{low:+}" if low == high else f"{low:+} to {high:+}"


def _within_one_call(gain: _Shift, loss: _Shift, old: _Ledger, new: _Ledger) -> bool:
    """A task is switched only while it is in no replaced function, so caller and callee agree."""
    return any(
        callee.function in ledger.program.reached(unit, caller.function)
        for caller, callee in ((gain, loss), (loss, gain))
        for ledger, unit in ((old, caller.pair.old), (new, caller.pair.new))
    )


def _unpaired(gain: _Shift, loss: _Shift) -> AuditFinding:
    what = {Family.LOCK: "the lock", Family.REFERENCE: "a reference or count on"}.get(
        gain.resource.family, "the registration of"
    )
    return _OWNERSHIP.block(
        ReasonCode.LIVE_STATE_CHANGE,
        f"The fix has {gain.function} keep, and {loss.function} give up, {what} "
        f"{gain.resource.key}. An object that passes one in old code and the other in new has it "
        "given up too often, or never.",
        [*gain.evidence, *loss.evidence],
        loss.pair.unit.path,
        loss.function,
    )


def _handed_over(
    pair: Pair, name: str, old: _Ledger, new: _Ledger, paired: set[Resource]
) -> Iterator[AuditFinding]:
    """One function may be both sides: it puts what a field held, and gets what it stores there."""
    before, after = (
        _by_field(old.operations(pair.old, name)),
        _by_field(new.operations(pair.new, name)),
    )
    for more, fewer in ((after, before), (before, after)):
        extra = Counter(key for key, _ in more) - Counter(key for key, _ in fewer)
        for field in sorted({field for field, sign in extra if (field, -sign) in extra}):
            done = [op for (key, _), op in more if key == field]
            if paired.isdisjoint(op.resource for op in done):
                yield _OWNERSHIP.block(
                    ReasonCode.LIVE_STATE_CHANGE,
                    f"The fix changes whether {field} owns a reference: {name} both takes and "
                    "gives up one for it in only one build, so what old code stored is wrong.",
                    [str(op) for op in done],
                    pair.unit.path,
                    name,
                )


def _by_field(operations: list[tuple[Body, Operation]]) -> list[tuple[tuple[str, int], Operation]]:
    found = []
    for body, done in operations:
        if done.resource.family is not Family.REFERENCE or not done.value:
            continue
        stored = [(body.origin(s.value)[0], place) for s, place in body.stores() if s.value != "0B"]
        read = body.loaded(done.value)
        fields = {p.key for _, p in stored if read and p.key == read.key}
        if done.sign > 0 and "alloc" not in done.statement.callee:
            fields |= {p.key for value, p in stored if value == body.origin(done.value)[0]}
        found += [((field, done.sign), done) for field in sorted(fields) if field]
    return found
