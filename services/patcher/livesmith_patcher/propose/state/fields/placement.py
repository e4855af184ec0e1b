"""Finds each new field the cheapest place that is sound."""

from livesmith_kernel.c.types.program import Program
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.fields import (
    hashed_locks,
    padding,
    rcu_heads,
    review,
    static_tables,
)
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, added_fields
from livesmith_patcher.propose.state.fields.initial_values import initial_value
from livesmith_patcher.propose.state.fields.lifetimes import lifetime_of
from livesmith_patcher.propose.state.fields.older_objects import demand_sound_start
from livesmith_patcher.propose.state.fields.shadows import Shadow


def move_fields(candidate: Candidate) -> None:
    program, accessors = Program(candidate.tree), Accessors(candidate)
    for added in list(added_fields(candidate, program)):
        accessors.restore(added)
        _move(accessors, program, added)
    accessors.apply()


def _move(accessors: Accessors, program: Program, added: AddedFields) -> None:
    candidate, fields = accessors.candidate, []
    for field in added.fields:
        if not field.mentions:
            candidate.note_edit(added.path, None, f"Leave {field.name} out of {added.type}.")
            candidate.reasons.append(f"Nothing that the target compiles uses the new {field.name}.")
        elif rcu_heads.is_only_deferring(field):
            rcu_heads.carry(accessors, added.only([field]))
        elif static_tables.is_in_initialisers(field):
            static_tables.keep_beside(accessors, added.only([field]))
        else:
            fields.append(field)
    if not fields:
        return
    life = lifetime_of(program, added.record)
    initial = {field.name: initial_value(field, life) for field in fields}
    for field in fields:
        demand_sound_start(candidate, added.type, field, initial[field.name])
        candidate.review += review.of_field(added, field, initial[field.name])
    from_zero = [f for f in fields if hashed_locks.is_lock(f) or not initial[f.name].statements]
    if slots := padding.slots_for(added.only(list(filter(padding.suits, from_zero))), life):
        padding.place(accessors, added, slots, life)
    rest = []
    for field in (f for f in fields if all(slot.field is not f for slot in slots)):
        if hashed_locks.can_share(added, field):
            hashed_locks.share(accessors, added.only([field]))
        else:
            rest.append(field)
    if rest:
        Shadow(accessors, added.only(rest), initial, life).keep()
