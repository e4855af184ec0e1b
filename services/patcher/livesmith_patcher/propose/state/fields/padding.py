"""Puts fields into bytes that their type does not use: a hole, or a slot reserved for the kABI."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from livesmith_kernel.c.types.model import Form, Record
from livesmith_patcher.propose.state.fields import hashed_locks
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import AddedFields, Field
from livesmith_patcher.propose.state.fields.lifetimes import Lifetime
from livesmith_runtime.text import first_few

_RESERVED = re.compile(r"_*(\w+_)?(ck|rh|kabi)_(kabi_)?reserved?\d+")
# Zero is a sound value for these, and no value that an earlier load has left is an address.
_PLAIN_RECORDS = re.compile(r"atomic(64|_long)?_t")
_CONTAINERS = {1: "char", 2: "short", 4: "int", 8: "long long"}


@dataclass(frozen=True)
class Slot:
    field: Field
    offset: int  # in bytes, as is all else here
    size: int
    room: range


def suits(field: Field) -> bool:
    kind = field.member.type
    is_number = kind.kind in ("integer", "bool", "enum") or _PLAIN_RECORDS.fullmatch(kind.spelled)
    is_lock = kind.spelled in ("spinlock_t", "raw_spinlock_t") and kind.size == 4  # not debugging
    is_spelled_out = all(m.access.form in (Form.ARROW, Form.DOT) for m in field.mentions)
    return bool(is_number or is_lock) and is_spelled_out


def slots_for(added: AddedFields, life: Lifetime) -> list[Slot]:
    """For as many as fit. Each gets whole bytes, so that old code never writes to the same word."""
    is_shared = "uapi/" in added.path or any(
        re.match(r"__[lb]e\d", member.type.spelled) for member in added.record.members
    )
    if life.doubt_of_zero or is_shared or not added.type.startswith("struct "):
        return []
    free = {room: room.start for room in _rooms(added.record)}
    found = []
    for field in added.fields:
        member = field.member
        size = min(size for size in _CONTAINERS if size * 8 >= min(member.bits, 64))
        for room, start in free.items():
            offset = start + -start % size
            if offset + size <= room.stop and member.bits <= 64 and size <= added.record.align:
                found.append(Slot(field, offset, size, room))
                free[room] = offset + size
                break
    return sorted(found, key=lambda slot: slot.offset)


def _rooms(record: Record) -> Iterator[range]:
    for start, length in record.holes:
        if room := range((start + 7) // 8, (start + length) // 8):
            yield room
    for member in record.members:
        if _RESERVED.fullmatch(member.name) and not member.in_union:
            yield range(member.offset // 8, (member.offset + member.bits) // 8)


def place(accessors: Accessors, added: AddedFields, slots: list[Slot], life: Lifetime) -> None:
    candidate, added = accessors.candidate, added.only([slot.field for slot in slots])
    name = added.identifier("padding")
    members, end = "", 0
    for slot in slots:
        members += f"\tchar before_{slot.field.name}[{slot.offset - end}];\n" * (slot.offset > end)
        members += f"\t{_declaration(slot)}\n"
        end = slot.offset + slot.size
    claims = dict.fromkeys(claim for slot in slots for claim in _claims(added, slot, name))
    asserts = "".join(f"static_assert({claim});\n" for claim in claims)
    accessors.header(
        name,
        f"What the fix adds to {added.type}, in bytes that the type does not use.",
        f"struct {name} {{\n{members}}};\n\n{asserts}\n"
        f"static inline struct {name} *{name}(const {added.type} *obj)\n"
        "{\n\treturn (void *)obj;\n}\n",
    )
    for field in added.fields:
        for mention in field.mentions:
            if not hashed_locks.drop_setup(
                accessors, mention, f"{field.name} is unlocked when it is zero."
            ):
                accessors.redirect(mention, name, name)
    tag = added.type.split()[-1]
    marks = dict.fromkeys(f"const char livesmith_taken_{tag}_{s.room.start} = 1;\n" for s in slots)
    accessors.append(
        accessors.home(mention.path for mention in added.mentions),
        f"/* Two fixes that use the same bytes cannot be linked together. */\n{''.join(marks)}",
    )
    where = ", ".join(f"{slot.field.name} at offset {slot.offset}" for slot in slots)
    candidate.note_edit(added.path, None, f"Keep in unused bytes of {added.type}: {where}.")
    candidate.reasons.append(
        f"{added.type} has room for {where}, as the compiler asserts. Those bytes start as zero: "
        f"{first_few(sorted({*life.zeroed}), 4)}. No other allocation and no copy was found."
    )
    for field in added.fields:
        if not hashed_locks.is_lock(field):
            candidate.review.append(
                f"Unloading does not clear {field.name}, and old code does not keep it up to date. "
                f"If the patch is loaded again, a {added.type} that has lived through both loads "
                "starts from its last value, and not from zero."
            )


def _declaration(slot: Slot) -> str:
    member = slot.field.member
    if not member.is_bitfield or member.type.kind == "bool":
        return slot.field.declaration
    sign = "signed" if member.type.signed else "unsigned"
    return f"{sign} {_CONTAINERS[slot.size]} {member.name}:{member.bits};"


def _claims(added: AddedFields, slot: Slot, overlay: str) -> Iterator[str]:
    """That the target's compiler lays the types out as was planned. A bit-field has no offset."""
    record, room = added.record, slot.room
    yield f"sizeof({added.type}) == {record.size}"
    for member in record.members:
        start, end = member.offset // 8, (member.offset + member.bits) // 8
        if not member.is_bitfield and start in (room.start, room.stop):
            yield f"offsetof({added.type}, {member.name}) == {start}"
        elif not member.is_bitfield and end == room.start:
            yield f"offsetofend({added.type}, {member.name}) == {end}"
    if not slot.field.member.is_bitfield:
        yield f"offsetofend(struct {overlay}, {slot.field.name}) == {slot.offset + slot.size}"
