"""A member that outgrows its storage keeps it, and a new member takes what does not fit.

The new member is right at zero. So objects that predate the patch need no seeding, and old code
always finds the old member up to date.
"""

import re
from collections.abc import Callable

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.types.model import Access, Form, Member, Span, Use
from livesmith_kernel.c.types.written import written
from livesmith_patcher.propose.state.layouts.definitions import declaration
from livesmith_patcher.propose.state.layouts.difference import (
    Difference,
    described,
    functions,
    plain,
)
from livesmith_patcher.propose.state.layouts.stores import has_effects, store_at
from livesmith_patcher.propose.state.layouts.views import NUMBERS

_VALUE = f"{COPY_PREFIX}value"


def widen(
    difference: Difference, old: Member, new: Member, setter: Callable[[Access], str] | None
) -> bool:
    """`setter` starts a call that stores into the old member, where assigning will not do."""
    if old.type.kind not in NUMBERS or new.type.kind not in NUMBERS:
        return False
    accesses = difference.to_edit(new)
    if not all(_can_split(difference, access) for access in accesses):
        return False
    excess, type_ = f"{COPY_PREFIX}{old.name}_excess", new.type.spelled
    for access in accesses:
        text, base = difference.text(access), difference.prefix(access)
        low, rest = base + old.name, base + excess
        if access.form is Form.DESIGNATOR:
            difference.rename(access, old.name)
        elif access.use is Use.UNEVALUATED:
            difference.splices.replace(access.path, access.span, f"({type_}){{0}}")
        elif store := store_at(text, access):
            keep = f"{setter(access)}{_VALUE})" if setter else f"{low} = {_VALUE}"
            after = f"; {keep}; {rest} = {_VALUE} - {low}; {_VALUE}; }})"
            current = f"({type_})({low} + {rest})"
            store.rewrite(difference.splices, f"({{ {type_} {_VALUE} = ", current, after)
        else:
            once = _read_once(text, access)
            low = f"READ_ONCE({low})" if once and not old.is_bitfield else low
            difference.splices.replace(
                access.path, once or access.span, f"(({type_})({low} + {rest}))"
            )
    label, work = difference.label(old), difference.work
    difference.gained.append(f"{type_} {excess}; /* what {old.name} is too narrow for */")
    difference.did(accesses, f"Reads and writes {label} as its old storage plus {excess}.")
    work.superseded |= {"READ_ONCE", "WRITE_ONCE"}
    work.proven.append(
        f"{label} stays {described(old)}, and always holds the value that old code would have "
        f"stored. {excess} holds the rest of the fix's {described(new)}, and is right at zero."
    )
    work.review.append(
        f"A value of {label} that had overflowed before the patch was loaded stays wrong, and one "
        f"that needs {described(new)} is cut short on unloading, or where the object is copied or "
        f"cleared as a whole. Its two parts are not read as one: judge whether "
        f"{functions([a for a in accesses if a.use is Use.READ]) or 'any code'} can race with a "
        "store that crosses the old limit."
    )
    return True


def lengthen(difference: Difference, old: Member, new: Member) -> bool:
    """Only where each use names one element, or asks for the size."""
    shapes = [re.fullmatch(r"([^\[(]*)\[(\d+)\](.*)", plain(m.type)) for m in (old, new)]
    if not (shapes[0] and shapes[1]) or shapes[0].group(1, 3) != shapes[1].group(1, 3):
        return False
    accesses = difference.to_edit(new)
    indexes = [_index(difference, access) for access in accesses]
    if any(
        access.use is not Use.UNEVALUATED
        and (index is None or (access.use is Use.ADDRESS and _is_buffer(old)))
        for access, index in zip(accesses, indexes, strict=True)
    ):
        return False
    tail, length = f"{COPY_PREFIX}{old.name}_tail", int(shapes[0][2])
    for access, index in zip(accesses, indexes, strict=True):
        if index is None:
            difference.rename(access, tail)
            continue
        base, at = difference.prefix(access), f"{COPY_PREFIX}at"
        opening = f"(*({{ size_t {at} = "
        closing = f"; {at} < {length} ? &{base}{old.name}[{at}] : &{base}{tail}[{at}]; }}))"
        difference.splices.replace(access.path, (access.span[0], index[0]), opening)
        difference.splices.replace(access.path, (index[1], index[1] + 1), closing)
    label, work = difference.label(old), difference.work
    declared = declaration(work.read(new.path), new, tail)
    difference.gained.append(f"{declared} /* used from element {length} on */")
    difference.did(accesses, f"Finds the elements of {label} from {length} on in {tail}.")
    work.proven.append(f"The first {length} elements of {label} stay where old code has them.")
    work.review.append(
        f"Elements {length} and up of {label} are zero in objects that predate the patch, are not "
        "copied or cleared with the object, and are lost on unloading. Judge whether an index or "
        "count that reaches them can still be stored then, since old code would overrun the array."
    )
    return True


def _is_buffer(member: Member) -> bool:
    """The address of one of its elements may stand for many."""
    return member.type.record is None


def _can_split(difference: Difference, access: Access) -> bool:
    if access.form is Form.DESIGNATOR or access.use is Use.UNEVALUATED:
        return access.form is not Form.NAMED
    if access.use is Use.ADDRESS or access.base is None or has_effects(difference.prefix(access)):
        return False
    return access.use is Use.READ or store_at(difference.text(access), access) is not None


def _read_once(text: str, access: Access) -> Span | None:
    start, end = access.span
    is_whole = text.endswith("READ_ONCE(", 0, start) and text[end] == ")"
    return (start - len("READ_ONCE("), end + 1) if is_whole else None


def _index(difference: Difference, access: Access) -> Span | None:
    """What stands between the brackets that follow."""
    tokens = written(difference.text(access))
    at = tokens.index(access.span[1])
    if tokens.word(at) != "[" or access.base is None or has_effects(difference.prefix(access)):
        return None
    return tokens.spans[at][1], tokens.spans[tokens.partner[at]][0]
