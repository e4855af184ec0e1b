"""A copy has another address than its original, and its own static variables."""

import re
from collections.abc import Iterable, Iterator

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.users import (
    Site,
    Source,
    declarator,
    exported_by,
    is_constant,
    uses,
    words,
    writable_locals,
)

# DO_ONCE_LITE is behind the messages that are printed once, and those may come again.
_ONCE = re.compile(r"DO_ONCE(?!_LITE)\w*|\w*get_random\w*_once")
_COMPARES = ("==", "!=", "<", "<=", ">", ">=")


def has_state(function: Item, reached: set[str], macros: Iterable[Item]) -> bool:
    """`reached` are the names that it expands to, and `macros` those that are copied with it."""
    bodies = (
        Item(Kind.FUNCTION, "", 0, 0, ("{", *words(macro), ";"))
        for macro in macros
        if macro.name in reached
    )
    return any(map(writable_locals, (function, *bodies))) or any(map(_ONCE.fullmatch, reached))


def second_address(table: Site, user: Site, copy: Item, proposed: Source) -> Iterator[str]:
    """The kernel's objects may point to the original. Raises Refused for worse than a doubt."""
    found, taken = (*words(user.item), ""), list(_addresses(user.item, copy))
    if not taken or not (keeper := _keeper(table, proposed)):
        return
    if any(found[start - 1] in _COMPARES or found[end] in _COMPARES for start, end in taken):
        raise Refused(
            f"{user} compares the address of {table.name}, and {keeper} uses the original's."
        )
    yield (
        f"{table.name} has two addresses, the copy's in {user} and the original's in {keeper}: "
        "see that nothing tells objects apart by it."
    )


def _keeper(table: Site, proposed: Source) -> Site | None:
    """What takes the original's address and has no copy. The audit follows what a copy takes."""
    for user in proposed.mentions(next(iter(proposed.defining(*table.key)), table)):
        if user.item.kind is not Kind.DECLARATION and any(_addresses(user.item, table.item)):
            copies = (proposed.defining(p, COPY_PREFIX + user.name) for p in proposed.tree.changed)
            if not any(copies):
                return user
    return None


def _addresses(user: Item, table: Item) -> Iterator[tuple[int, int]]:
    """Where among its words each expression starts and ends that is an address in the table."""
    found, is_array = (*words(user), ""), "[" in declarator(table)
    for at in uses(user, table):
        start = at - (found[at - 1] == "&")
        is_address = start < at or (is_array and found[at + 1] != "[")
        if is_address and not {"sizeof", "ARRAY_SIZE"} & {*found[max(at - 2, 0) : at]}:
            yield start, at + 1


def confirm_no_moved_state(pristine: Source, fixed: Source, proposed: Source) -> None:
    """A static local that is kept to no effect must have no successor, in any function or file."""
    paths = [path for path in fixed.tree.changed if path.endswith((".c", ".h"))]
    was, fix, now = (
        {state for path in paths for state in _state(source, path)}
        for source in (pristine, fixed, proposed)
    )
    kept, new = (was & now) - fix, now - was
    # One that goes on under its old name is among the kept, and its function has no keeper.
    idle = {state for state in kept if _has_keeper(proposed, *state[:2])}
    if idle and new:
        raise Refused(
            f"The fix has a new variable in {min(new)[0]} in place of a static one of "
            f"{min(idle)[1]}, and the value that this has reached would be lost."
        )


def _has_keeper(proposed: Source, path: str, function: str) -> bool:
    sites = proposed.defining(path, function)
    return any(token.startswith(COPY_PREFIX) for site in sites for token in site.item.tokens)


def _state(source: Source, path: str) -> Iterator[tuple[str, str, tuple[str, ...]]]:
    for item in source.items(path):
        if item.kind is Kind.FUNCTION:
            yield from ((path, item.name, declared) for declared in writable_locals(item))
        elif item.kind in (Kind.VARIABLE, Kind.MACRO_CALL) and not (
            is_constant(item) or exported_by(item)
        ):
            yield path, "", item.tokens
