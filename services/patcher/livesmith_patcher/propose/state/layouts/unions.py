"""A member that the fix takes out of a union needs storage of its own.

Left where it was, each new store to it would overwrite the members that it used to lie over.
"""

from itertools import combinations

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.types.model import Access, Member, Use
from livesmith_patcher.propose.state.fields.calls import plain
from livesmith_patcher.propose.state.layouts.definitions import declaration
from livesmith_patcher.propose.state.layouts.difference import Difference, functions
from livesmith_patcher.propose.state.layouts.stores import has_effects, store_at
from livesmith_runtime.text import first_few


def parted(difference: Difference) -> list[tuple[Member, Member]]:
    """One of each two members that share bytes in the target, and none after the fix."""
    moved = difference.moved
    leaving: list[tuple[Member, Member]] = []
    for a, b in combinations(difference.common, 2):
        if _overlap(a[0], b[0]) and not _overlap(a[1], b[1]) and not {a, b} & {*leaving}:
            leaving.append(max(b, a, key=lambda p: (not p[1].in_union, p[0].name in moved)))
    return leaving


def _overlap(a: Member, b: Member) -> bool:
    return a.offset < b.offset + b.bits and b.offset < a.offset + a.bits


def set_apart(difference: Difference, old: Member, new: Member) -> None:
    name, work = COPY_PREFIX + old.name, difference.work
    accesses = difference.to_edit(new)
    stores = [access for access in accesses if access.use is Use.WRITE]
    known = {
        (access.function, _statement(work.target.read(access.path) or "", access))
        for access in difference.uses([old], before=True)
    }
    earlier = [a for a in stores if (a.function, _statement(difference.text(a), a)) in known]
    # Where the fix adds no store, one of those that the target has is likely the flaw itself.
    twice = [a for a in earlier if len(earlier) < len(stores) and _store_twice(difference, a)]
    for access in accesses:
        difference.rename(access, name)
    difference.gained.append(declaration(work.read(new.path), new, name))
    difference.did(accesses, f"Uses {name} for {difference.label(old)}, which leaves its union.")
    others = first_few([m.name for m in difference.old.members if m != old and _overlap(m, old)], 4)
    after = (
        f"What {functions(twice)} stored in the target also goes to the old place, for old code "
        f"after unloading: judge whether that store over {others} is itself the flaw."
        if twice
        else f"After unloading, old code finds {old.name} stale, or unset in objects made since."
    )
    work.review.append(
        f"The fix parts {difference.label(old)} from {others}, so new code keeps it in {name}. In "
        f"an object that predates the patch those bytes may hold {others}, which "
        f"{functions(accesses)} can then still take for {old.name}. {after}"
    )


def _statement(text: str, access: Access) -> str:
    store = store_at(text, access)
    return plain(text[slice(*(store.span if store else access.span))])


def _store_twice(difference: Difference, access: Access) -> bool:
    store, prefix = store_at(difference.text(access), access), difference.prefix(access)
    if not (store and store.value and access.base) or store.operator or has_effects(prefix):
        return False
    difference.splices.wrap(access.path, store.value, f"{prefix}{access.member} = ", "")
    return True
