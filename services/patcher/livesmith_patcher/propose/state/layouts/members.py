"""Decides for each member of a changed struct or union how the fixed code reaches it."""

import re
from functools import partial

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Form, Member, Use
from livesmith_patcher.propose.state.layouts import arrays, bits, unions, views, wider
from livesmith_patcher.propose.state.layouts.definitions import declaration
from livesmith_patcher.propose.state.layouts.difference import Difference, described, functions
from livesmith_patcher.propose.state.layouts.stores import store_at
from livesmith_runtime.text import first_few

_LOCK = re.compile(r"lock|mutex|semaphore")
_BY_POSITION = re.compile(r"offsetof(end)?|mem(set|cpy|move|cmp)\w*")


def keep_members(difference: Difference) -> None:
    """Plans the edits to the uses, and notes what the old definition is to gain."""
    renamed = _renamed(difference)
    leaving = unions.parted(difference)
    for old, new in leaving:
        unions.set_apart(difference, old, new)
    pairs = [pair for pair in (*difference.common, *renamed) if pair not in leaving]
    parted = [old for old, new in pairs if old.is_bitfield and not new.is_bitfield]
    word = bits.sharing_a_word(difference.old, parted)
    difference.uses([new for old, new in [*difference.retyped, *renamed] if _is_sought(old, new)])
    widened = []
    for old, new in pairs:
        if old in word and (views.fits(old, new) or _holds_a_flag(difference, old, new)):
            continue
        if arrays.stays_a_pointer(difference, old, new):
            difference.allocated.append((old, new))
            continue
        if views.fits(old, new):
            views.view(difference, old, new)
            continue
        widened.append(old)
        setter = partial(bits.setter, difference, old) if old in word else None
        if not (wider.widen(difference, old, new, setter) or wider.lengthen(difference, old, new)):
            _replace(difference, old, new)
    if word:
        bits.store_atomically(difference, [pair for pair in pairs if pair[0] in word], widened)
    for new in difference.added:
        if any(new is other for _, other in renamed):
            continue
        if beneath := _beneath(difference, new):
            views.overlay(difference, new, beneath)
        else:
            difference.gained.append(declaration(difference.work.read(new.path), new, new.name))
    difference.abandoned += [m for m in difference.removed if m not in dict(renamed)]
    for old, new in renamed:
        difference.work.review.append(
            f"The fix has {new.name} in the place of {difference.label(old)}, and the rewrite "
            "takes that for a new name. Judge whether a value that old code stored means the "
            f"same to {functions(difference.uses([new]))}."
        )
    _note_order(difference, {old.name for old, _ in leaving})


def only_gains(difference: Difference) -> bool:
    """Whether all that differs is members that have storage of their own."""
    if difference.removed or difference.retyped or difference.moved or unions.parted(difference):
        return False
    return not any(_beneath(difference, new) for new in difference.added)


def _is_sought(old: Member, new: Member) -> bool:
    return old.name != new.name or not (new.is_bitfield and not old.is_bitfield)


def _holds_a_flag(difference: Difference, old: Member, new: Member) -> bool:
    """Whether a single bit that became a whole number is only ever given 0 or 1."""
    if old.bits != 1 or new.type.kind not in views.NUMBERS:
        return False
    for access in difference.to_edit(new):
        store = store_at(text := difference.text(access), access)
        value = text[slice(*store.value)] if store and store.value and not store.operator else ""
        is_flag = re.fullmatch(r"[01]|true|false|!+[\w>.-]+", value)
        if access.use not in (Use.READ, Use.UNEVALUATED) and not is_flag:
            return False
    return True


def _renamed(difference: Difference) -> list[tuple[Member, Member]]:
    """A member that takes another's place, can hold its values, and is used where it was."""
    kept = {old.name for old, _ in difference.common}

    def place(members: tuple[Member, ...], member: Member) -> int:
        return sum(other.name in kept for other in members[: members.index(member)])

    alike = [
        (old, new)
        for old in difference.removed
        for new in difference.added
        if place(difference.old.members, old) == place(difference.new.members, new)
        if views.fits(old, new) or {old.type.kind, new.type.kind} == {"integer"}
    ]
    difference.uses(difference.removed if alike else [], before=True)
    difference.uses({new for _, new in alike})

    def likeness(pair: tuple[Member, Member]) -> float:
        before = {(a.function, a.use) for a in difference.uses(pair[:1], before=True)}
        after = {(a.function, a.use) for a in difference.uses(pair[1:])}
        return len(before & after) / max(len(before | after), 1)

    found: list[tuple[Member, Member]] = []
    for old, new in sorted(alike, key=likeness, reverse=True):
        if likeness((old, new)) > 0.5 and not any(old is a or new is b for a, b in found):
            found.append((old, new))
    return found


def _beneath(difference: Difference, new: Member) -> Member | None:
    """The old member that a new one is laid over, if the old storage has room for it there."""
    if not new.in_union or new.is_bitfield:
        return None
    end = new.offset + new.bits
    under = [
        p for p in difference.common if p[1].offset < end and new.offset < p[1].offset + p[1].bits
    ]
    first = next(
        (old for old, now in under if now.offset == new.offset and not old.is_bitfield), None
    )
    if first is None:
        return None
    shift = first.offset - new.offset
    covered = {old for old, _ in under}
    others = [old for old in difference.old.members if old not in covered]
    has_room = end + shift <= difference.old.size * 8 and not any(
        old.offset < end + shift and first.offset < old.offset + old.bits for old in others
    )
    if not has_room or any(old.offset - now.offset != shift for old, now in under):
        if new.type.record == f"{difference.new.name}.{new.name}":
            raise Refused(
                f"The members of the group {new.name} are apart in {difference.old.name}."
            )
        return None
    by_name = any(access.base is None for access in difference.uses([new]))
    return None if by_name or new.type.record == "struct callback_head" else first


def _replace(difference: Difference, old: Member, new: Member) -> None:
    """The fix's member becomes a new one, beside the old."""
    name, work, label = COPY_PREFIX + old.name, difference.work, difference.label(old)
    accesses = difference.to_edit(new)
    for access in accesses:
        difference.rename(access, name)
    difference.gained.append(declaration(work.read(new.path), new, name))
    difference.abandoned.append(old)
    difference.did(accesses, f"Uses {name} in the place of {label}.")
    kinds = {old.type.kind, new.type.kind}
    if _LOCK.search(old.type.spelled) and _LOCK.search(new.type.spelled):
        takers = functions([a for a in accesses if "init" not in (a.call or "")])
        risk = (
            "While the patch is being loaded or unloaded, a task that holds one does not keep out "
            f"a task that takes the other, in {takers}."
        )
    elif kinds <= set(views.NUMBERS):
        risk = (
            "It starts from the old member's value, which is not kept up after that, since "
            f"{functions([a for a in accesses if a.use is not Use.READ])} may change it in any way."
        )
    elif old.type.kind == "pointer" and new.type.kind in ("array", "record"):
        risk = (
            "Nothing is copied over: in every object that predates the patch, it is empty for "
            f"{functions(accesses)}. In an object made meanwhile the pointer may stay unset, and "
            "old code that follows it, during a transition or after unloading, crashes the kernel."
        )
    else:
        risk = (
            "Judge whether what the old member holds, in objects that predate the patch, is missed "
            f"by {functions(accesses)}, and whether old code can do without what goes into the new."
        )
    work.review.append(
        f"{label} stays {described(old)}, and new code uses {name}, a {described(new)}. {risk}"
    )


def _note_order(difference: Difference, apart: set[str]) -> None:
    names = set(difference.moved) - apart
    if not (moved := [m for m in difference.new.members if m.name in names]):
        return
    by_position = [
        access
        for access in difference.uses(moved)
        if access.form is not Form.DESIGNATOR and _BY_POSITION.fullmatch(access.call or "")
    ]
    where = f", as perhaps in {functions(by_position)}" if by_position else ""
    difference.work.review.append(
        f"The fix moves {first_few([m.name for m in moved], 6)} within {difference.old.name}, and "
        "the rewrite keeps the old order. That undoes the fix if the order is its point: for a run "
        f"of members that is cleared or copied as one{where}, an initialiser without names, a cast "
        "to the first member, or a member that is overrun."
    )
