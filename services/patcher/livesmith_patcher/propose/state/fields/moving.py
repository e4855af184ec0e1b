"""Finds each new field the cheapest place that is sound."""

from livesmith_kernel.c.types.program import Program
from livesmith_patcher.propose.state.fields import doubts, locks, padding, rcu
from livesmith_patcher.propose.state.fields.edits import Edits
from livesmith_patcher.propose.state.fields.gained import Gain, gains
from livesmith_patcher.propose.state.fields.lifetimes import lifetime_of
from livesmith_patcher.propose.state.fields.shadows import Shadow
from livesmith_patcher.propose.state.fields.starts import start_of
from livesmith_patcher.propose.state.work import Work


def move_fields(work: Work) -> None:
    program, edits = Program(work.tree), Edits(work)
    for gain in list(gains(work, program)):
        edits.restore(gain)
        _move(edits, program, gain)
    edits.make()


def _move(edits: Edits, program: Program, gain: Gain) -> None:
    work, fields = edits.work, []
    for field in gain.fields:
        if not field.mentions:
            work.did(gain.path, None, f"Leave {field.name} out of {gain.type}.")
            work.proven.append(f"Nothing that the target compiles uses the new {field.name}.")
        elif rcu.is_only_deferring(field):
            rcu.carry(edits, gain, field)
        else:
            fields.append(field)
    if not fields:
        return
    life = lifetime_of(program, gain.record)
    starts = {field.name: start_of(gain, field, life) for field in fields}
    for field in fields:
        doubts.of_field(work, gain, field, starts[field.name], life)
    from_zero = [f for f in fields if locks.is_lock(f) or not starts[f.name].statements]
    if slots := padding.slots_for(gain.only(list(filter(padding.suits, from_zero))), life):
        padding.place(edits, gain, slots, life)
    rest = []
    for field in (f for f in fields if all(slot.field is not f for slot in slots)):
        if locks.can_share(work, gain, field):
            locks.share(edits, gain, field)
        else:
            rest.append(field)
    if rest:
        Shadow(edits, gain.only(rest), starts, life).keep()
