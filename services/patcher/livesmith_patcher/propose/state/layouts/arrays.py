"""A pointer to an allocation that the fix turns into an array stays a pointer.

Both are indexed alike, so new code finds the elements of older objects where they are.
"""

import re

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.model import Access, Member, Use
from livesmith_patcher.propose.state.layouts.difference import Difference, functions
from livesmith_patcher.propose.state.layouts.removed import (
    can_put_back,
    is_teardown,
    put_back_statements,
)
from livesmith_patcher.propose.state.layouts.stores import store_at

_ALLOCATION = re.compile(
    r"(?:devm_k\w+\((?P<device>[^,()]+),|k(?P<v>v?)([mzc]alloc(_array)?|memdup|strn?dup)\()"
    r".*,\s*(?P<flags>[\w| ]+)\)",
    re.DOTALL,
)


def stays_a_pointer(difference: Difference, old: Member, new: Member) -> bool:
    array = re.fullmatch(r"(.*?) ?\[\d+\]", new.type.canonical)
    if not array or not new.type.size or old.name != new.name:
        return False
    if old.type.canonical not in (f"{array[1]} *", f"{array[1]}*"):
        return False
    values = _stored(difference, old)
    return (
        not any(_needs_an_array(difference, access) for access in difference.uses([new]))
        and any(value != "NULL" for value in values.values())
        and all(value == "NULL" or _ALLOCATION.fullmatch(value) for value in values.values())
        and all(can_put_back(difference.work, access) for access in _upkeep(difference, old))
    )


def keep_allocations(difference: Difference, old: Member, new: Member) -> None:
    """Each has the array's size, and is zeroed."""
    work, label, upkeep = difference.work, difference.label(old), _upkeep(difference, old)
    if not put_back_statements(work, upkeep):
        raise Refused(f"The allocation of {label} has no place in the fixed code.")
    making = []
    for access, value in _stored(difference, old).items():
        if call := _ALLOCATION.fullmatch(value):
            head = f"devm_kzalloc({call['device']}, " if call["device"] else f"k{call['v']}zalloc("
            # As many lines as before, for __LINE__.
            gap = "\n" * value.count("\n") + ("\t" * 5 if "\n" in value else " ")
            sized = f"{head}{new.type.size},{gap}{call['flags']})"
            store = re.compile(rf"(\b{old.name}\s*=\s*){re.escape(value)}")
            work.write(access.path, store.sub(rf"\g<1>{sized}", work.read(access.path)))
            making.append(access)
    difference.did(upkeep, f"Still allocates or frees {label}.")
    freeing = functions([access for access in upkeep if is_teardown(access)])
    work.review.append(
        f"The fix makes {label} an array, and the rewrite keeps the pointer. The array's "
        f"{new.type.size} bytes are allocated in {functions(making)}. An object from before "
        "loading has the size that old code gave it. Judge whether new code reaches beyond that, "
        "or uses the member before it is allocated or in a copy of the object"
        + (f", and whether freeing it in {freeing} is itself the flaw." if freeing else ".")
    )


def _needs_an_array(difference: Difference, access: Access) -> bool:
    """As `sizeof(x->member)`, `&x->member` and an initialiser do."""
    text, (start, end) = difference.text(access), access.span
    before, is_indexed = text[:start].rstrip(), text[end:].lstrip().startswith(("[", "->"))
    if access.base is None or access.call == "ARRAY_SIZE":
        return True
    is_whole = not is_indexed and not before.endswith("*")
    return is_whole and (access.use is Use.UNEVALUATED or bool(re.search(r"[^&]&$", before)))


def _stored(difference: Difference, old: Member) -> dict[Access, str]:
    """What the target gives the pointer. It is empty for a value that cannot be read off."""
    found = {}
    for access in difference.uses([old], before=True):
        store = store_at(text := difference.work.target.read(access.path) or "", access)
        if store and store.value and not store.operator:
            found[access] = text[slice(*store.value)]
        elif access.use in (Use.WRITE, Use.UPDATE):
            found[access] = ""
    return found


def _upkeep(difference: Difference, old: Member) -> list[Access]:
    return [*_stored(difference, old), *filter(is_teardown, difference.uses([old], before=True))]
