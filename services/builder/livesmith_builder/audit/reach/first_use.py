"""Set-up that a global variable keeps from running twice, as in `if (!table) table = make();`."""

import re

from livesmith_builder.audit.statements.branches import Branches
from livesmith_builder.audit.statements.callees import is_bookkeeping
from livesmith_builder.audit.values import Body, Place

# They set a variable, and answer zero only to the first caller.
_CLAIMS = re.compile(r"\w*(test_and_set_bit|xchg|fetch_inc)\w*")


def is_first_use_only(body: Body, branches: Branches, block: int) -> bool:
    for edge in branches.deciding(block):
        tested, holds = branches.condition(edge)
        call = body.origin(tested)[1]
        if call and call.callee.startswith("__do_once") and holds:
            return True
        if _is_while_booting(body, tested, holds=holds):
            return True
        if holds or branches.is_in_a_loop(edge.block):
            continue
        if call and _CLAIMS.fullmatch(call.callee):
            flags = [place for place in map(body.addressed, call.arguments) if place]
        else:
            flags = [place for place in [body.loaded(tested)] if place and _is_set(body, place.key)]
        if any(_is_global(flag) and not _is_reset(body, branches, flag.key) for flag in flags):
            return True
    return False


def _is_while_booting(body: Body, tested: str, *, holds: bool) -> bool:
    """SYSTEM_BOOTING is zero and SYSTEM_RUNNING is 3. gcc writes `x < 3` as `!(2 < x)`."""
    limit, _, state = tested.rpartition(" < ")
    place = body.loaded(state)
    is_early = not holds and limit in ("", "0", "1", "2")
    return is_early and place is not None and place.key == "system_state"


def _is_global(place: Place) -> bool:
    return bool(place.key and not (place.local or place.pointer or is_bookkeeping(place)))


def _is_set(body: Body, key: str) -> bool:
    return any(place.key == key and s.value not in ("0", "0B") for s, place in body.stores())


def _is_reset(body: Body, branches: Branches, key: str) -> bool:
    """Whether the same call clears it again, as it would a flag that only says "busy"."""
    return any(
        not branches.on_error_path(branches.block_of[id(statement)])
        for statement in body.statements
        if (statement.target == key and statement.value in ("0", "0B"))
        or (
            re.search("clear_bit|_set$|_dec", statement.callee) and f"&{key}" in statement.arguments
        )
    )
