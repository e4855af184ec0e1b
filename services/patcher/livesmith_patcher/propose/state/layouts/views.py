"""A member whose new type fits in its old storage stays, and its uses are cast."""

import re

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Access, Form, Member, Type, Use
from livesmith_kernel.c.types.written import written
from livesmith_patcher.propose.state.layouts.definitions import pointer_to
from livesmith_patcher.propose.state.layouts.difference import (
    Difference,
    described,
    plain,
    same_type,
)
from livesmith_patcher.propose.state.layouts.stores import store_at

NUMBERS = ("integer", "bool", "enum")
_COUNTERS = ("atomic_t", "atomic64_t", "struct refcount_struct", "struct kref")


def fits(old: Member, new: Member) -> bool:
    if same_type(old, new):
        return True
    if old.type.kind in NUMBERS and new.type.kind in NUMBERS:
        return _needs(new) <= _needs(old)
    if old.is_bitfield or new.is_bitfield:
        return False
    if old.type.kind == new.type.kind == "array":
        elements = {
            re.sub(r"\[\d*\]|(un)?signed ", "", _unqualified(m.type), count=2) for m in (old, new)
        }
        is_flexible = not (old.bits and new.bits)
        return len(elements) == 1 and (new.bits <= old.bits or is_flexible)
    is_word = all(is_counter(m.type) or m.type.kind in (*NUMBERS, "pointer") for m in (old, new))
    return old.bits == new.bits and (is_word or _unqualified(old.type) == _unqualified(new.type))


def is_counter(type_: Type) -> bool:
    return type_.kind == "record" and type_.record in _COUNTERS


def _needs(member: Member) -> int:
    return 1 if member.type.kind == "bool" else member.bits


def _unqualified(type_: Type) -> str:
    return " ".join(re.sub(r"\b(const|volatile)\b", "", plain(type_)).split())


def view(difference: Difference, old: Member, new: Member) -> None:
    work, label = difference.work, difference.label(old)
    is_flag = old.type.kind == "bool" or (new.is_bitfield and not old.is_bitfield)
    is_alike = same_type(old, new) or (is_flag and new.type.kind in NUMBERS)
    edited = []
    for access in difference.to_edit(new) if old.name != new.name or not is_alike else ():
        difference.rename(access, old.name)
        if (not is_alike and _cast(difference, old, new, access)) or old.name != new.name:
            edited.append(access)
    difference.did(edited, f"Uses the old storage of {label}.")
    if not same_type(old, new):
        work.proven.append(
            f"{label} stays {described(old)}, which has room for the fix's {described(new)}."
        )
    if (doubt := _doubt(old, new)) and difference.uses([new]):
        work.review.append(
            f"{label} is read as {described(new)}, and stays {described(old)}. {doubt}"
        )


def overlay(difference: Difference, new: Member, beneath: Member) -> None:
    """A new member that the fix lays over an old one, in a union."""
    is_unnamed = "{}" in plain(new.type)
    type_ = f"char[{new.bits // 8}]" if is_unnamed else new.type.spelled
    accesses = difference.uses([new])
    for access in accesses:
        if is_unnamed and difference.text(access)[access.span[1]] == ".":
            # A group's members are also the record's own.
            difference.splices.replace(
                access.path, (access.span[1] - len(new.name), access.span[1] + 1), ""
            )
            continue
        difference.rename(access, beneath.name)
        difference.splices.wrap(access.path, access.span, f"(*({pointer_to(type_)})&", ")")
    difference.did(accesses, f"Finds {new.name} in the storage of {difference.label(beneath)}.")
    difference.work.review.append(
        f"The fix lays {new.name} over {difference.label(beneath)}, and so does the rewrite. In "
        f"objects that old code made, it reads as what {beneath.name} holds, and old code takes "
        f"what is stored in it for {beneath.name}."
    )


def _cast(difference: Difference, old: Member, new: Member, access: Access) -> bool:
    splices, text, path = difference.splices, difference.text(access), access.path
    are_numbers = old.type.kind in NUMBERS and new.type.kind in NUMBERS
    is_narrower = are_numbers and (old.bits != new.bits or old.is_bitfield)
    if access.form is Form.NAMED:
        return False
    if access.form is Form.DESIGNATOR:
        if old.type.kind == "record" or new.type.kind == "record":
            raise Refused(f"{access.function} initialises {difference.label(old)} as another type.")
        tokens = written(text)
        first = tokens.index(access.span[1]) + 1
        if needed := "pointer" in (old.type.kind, new.type.kind):
            value = tokens.span(first, tokens.expression_end(first))
            splices.wrap(path, value, f"({old.type.spelled})(", ")")
        return needed
    if _unqualified(old.type) == _unqualified(new.type) and difference.is_unchanged(access):
        return False
    if are_numbers and access.use in (Use.WRITE, Use.UPDATE) and (store := store_at(text, access)):
        if needed := is_narrower and store.value is not None and not store.operator:
            assert store.value is not None
            splices.wrap(path, store.value, f"({new.type.spelled})(", ")")
        if needed or store.operator not in ("/", "%", ">>") or is_narrower:
            return needed
    if old.is_bitfield and old.type.signed and not new.type.signed:
        splices.wrap(path, access.span, "(", f" & {(1 << _needs(new)) - 1:#x})")
    elif old.is_bitfield:
        return False
    elif are_numbers and access.use is Use.READ and not _needs_an_lvalue(access):
        splices.wrap(path, access.span, f"(({new.type.spelled})", ")")
    else:
        splices.wrap(path, access.span, f"(*({pointer_to(new.type.spelled)})&", ")")
    return True


def _needs_an_lvalue(access: Access) -> bool:
    """Any macro may. A function would not, but only their names tell them apart here."""
    return access.call is not None


def _doubt(old: Member, new: Member) -> str | None:
    if _unqualified(old.type) == _unqualified(new.type) or old.type.kind == "bool":
        return None
    if old.type.kind in NUMBERS and new.type.kind in NUMBERS:
        if _needs(new) < _needs(old):
            return "An object that old code made may hold a value that the new type cannot."
        if old.type.signed == new.type.signed:
            return None
        return "A value with its top bit set means one thing to old code and another to new code."
    if "(" in plain(new.type) and old.type.kind == "pointer":
        return (
            "The functions that it points to change their parameters. One that this patch does "
            "not replace, as in a module from outside the tree, would get the wrong arguments."
        )
    if "pointer" in (old.type.kind, new.type.kind):
        return (
            "In objects that exist when the patch is loaded it holds what old code stored, and "
            "after unloading what new code stored. Judge whether each can be used as the other."
        )
    if old.type.kind == "array":
        return "Objects that old code made may use elements beyond the new length."
    return (
        "Judge whether the fix counts from the same value as old code does: a refcount_t warns "
        "and sticks if it is raised from 0 or drops below it."
    )
