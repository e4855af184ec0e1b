"""Decides for each member of a changed type whether the fixed code can use the old one."""

import re
from itertools import combinations

from livesmith_kernel.c.primitives import INITIALISES, STORES
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Member, Record, Use
from livesmith_kernel.c.types.program import Program
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.layouts import bit_fields
from livesmith_runtime.text import first_few


def keep_members(accessors: Accessors, old: Record, new: Record) -> None:
    """Plans the edits to the uses, or raises Refused."""
    candidate = accessors.candidate
    common = [(m, now) for m in old.members if m.name and (now := new.member(m.name))]
    for a, b in combinations(common, 2):
        if _overlap(a[0], b[0]) != _overlap(a[1], b[1]):
            raise Refused(
                f"The fix changes whether {a[0].name} and {b[0].name} of {old.name} "
                "share their bytes."
            )
    parted = [
        was
        for was, now in common
        if was.is_bitfield and was.bits == 1 and now.type.kind == "bool" and not now.is_bitfield
    ]
    packed = [was for was, now in common if was.type.kind == "bool" and _is_a_flag_bit(now)]
    for was, now in common:
        if _shape(was) != _shape(now) and was not in (*parted, *packed):
            raise Refused(
                f"The fix makes {was.name} of {old.name} a {_described(now)}, and live objects "
                f"hold a {_described(was)} there."
            )
    if parted:
        bit_fields.store_atomically(accessors, old, parted)
    if names := [member.name for member in packed if not member.is_bitfield]:
        candidate.reasons.append(
            f"The fix packs {first_few(names, 6)} of {old.name} into bits. Each stays a bool, "
            "which holds both values of a bit, and is set by any value but zero as it was before."
        )
    if removed := [m.name for m in old.members if m.name and not new.member(m.name)]:
        _demand_no_upkeep(candidate, old, removed)
    order = [now.name for _, now in sorted(common, key=lambda pair: new.members.index(pair[1]))]
    if order != [was.name for was, _ in common]:
        candidate.review.append(
            f"The fix reorders {old.name}, and the rewrite does not. That undoes the fix if the "
            "order is its point: for a run of members that is cleared or copied as one, a cast to "
            "the first member, or a member that is overrun."
        )


def _is_a_flag_bit(member: Member) -> bool:
    """A signed bit reads as -1."""
    return member.is_bitfield and member.bits == 1 and not member.type.signed


def _overlap(a: Member, b: Member) -> bool:
    return a.offset < b.offset + b.bits and b.offset < a.offset + a.bits


def _shape(member: Member) -> tuple[list[str], int]:
    """An unnamed struct is spelled with its line, which may differ."""
    plain = re.sub(
        r"[\w:]*\((unnamed|anonymous)[^)]*\)|\b(const|volatile)\b", "", member.type.canonical
    )
    return re.findall(r"\w+|\S", plain), member.bits * member.is_bitfield


def _described(member: Member) -> str:
    return member.type.spelled + (f":{member.bits}" if member.is_bitfield else "")


def _demand_no_upkeep(candidate: Candidate, record: Record, removed: list[str]) -> None:
    """After unloading, old code meets objects in which new code has not set these members."""
    found = Program(candidate.pristine).accesses(record.path, record.name, removed)
    for name in removed:
        own = [a for a in found if a.member == name and a.form is not Form.NAMED]
        setting = [a for a in own if a.use in (Use.WRITE, Use.UPDATE) or _sets(a.call)]
        setters = {access.function for access in setting}
        for user in (a for a in own if a not in setting and a.use is not Use.UNEVALUATED):
            # A call that is given its address may set it, as one that takes a lock does.
            others = setters | {a.function for a in own if a.use is Use.ADDRESS}
            if others := others - {user.function}:
                raise Refused(
                    f"The fix removes {name} from {record.name}. After unloading, {user.function} "
                    f"would use it in objects where {min(setters & others or others)} has "
                    "not set it."
                )
    candidate.review.append(
        f"New code no longer keeps up {first_few(removed, 6)} of {record.name}. Judge whether "
        "objects that predate the patch hold something there that is then never released."
    )


def _sets(callee: str | None) -> bool:
    return bool(callee and (INITIALISES.fullmatch(callee) or STORES.fullmatch(callee)))
