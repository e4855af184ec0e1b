"""Functions that the kernel calls one after the other. A task can be switched between the two."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

from livesmith_builder.audit.layouts import renamed_members
from livesmith_builder.audit.subject import Findings, Pair, Subject, listed
from livesmith_builder.audit.values import Body, Program
from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode

_SEQUENCES = Findings(AuditCheck.CALL_SEQUENCES)


@dataclass(frozen=True)
class _Edit:
    pair: Pair
    before: Body
    after: Body
    reaches: set[str]

    @property
    def name(self) -> str:
        return self.after.name

    @property
    def tables(self) -> set[str]:
        users = self.pair.new.symbols.users.get(self.name, ())
        return {user.name for user in users if not user.is_function}


def check(subject: Subject) -> Iterator[AuditFinding]:
    old = Program([pair.old for pair in subject.pairs])
    new = Program([pair.new for pair in subject.pairs])
    edits = [
        _Edit(pair, before[1], after[1], old.reached(pair.old, name) | new.reached(pair.new, name))
        for pair, name in subject.edits()
        if (before := old.find(pair.old, name)) and (after := new.find(pair.new, name))
    ]
    renamed = renamed_members(subject)
    for one, other in permutations(edits, 2):
        if one.name not in other.reaches and other.name not in one.reaches:
            yield from _disagreement(one, other, {*renamed, *renamed.values()})


def _fields_read(body: Body) -> set[str]:
    places = (body.place(statement.value) for statement in body.statements if statement.value)
    return {place.key for place in places if place and place.key and not place.local}


def _disagreement(sizer: _Edit, filler: _Edit, renamed: set[str]) -> Iterator[AuditFinding]:
    """One operation of a table says how much there is, and another writes that much."""
    answers = not sizer.after.function.code.signature.startswith(f"void {sizer.name} (")
    writes = filler.after.function.code.signature.startswith(f"void {filler.name} (")
    if not (answers and writes and (tables := sizer.tables & filler.tables)):
        return
    dropped = [_fields_read(edit.before) - _fields_read(edit.after) for edit in (sizer, filler)]
    added = [_fields_read(edit.after) - _fields_read(edit.before) for edit in (sizer, filler)]
    was, now = dropped[0] & dropped[1] - renamed, added[0] & added[1] - renamed
    if was and now:
        yield _SEQUENCES.block(
            ReasonCode.LIVE_STATE_CHANGE,
            f"{sizer.name} and {filler.name} both go by {listed(now)} in place of {listed(was)}. "
            "A caller that is switched between them gets one's old answer and the other's new one.",
            [f"{sizer.pair.unit.object}: both are in {listed(tables)}; neither calls the other"],
            sizer.pair.unit.path,
            sizer.name,
        )
