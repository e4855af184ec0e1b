"""Moves what the fix adds to a header into the C files that use it, and leaves the header alone."""

from collections.abc import Sequence

from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.users import Site, names
from livesmith_patcher.propose.state.data import editing
from livesmith_patcher.propose.state.layouts.mentions import sites_spelling
from livesmith_patcher.propose.state.layouts.originals import put_back
from livesmith_patcher.propose.state.layouts.splices import put_above
from livesmith_patcher.propose.state.work import Work

_MOVABLE = (Kind.FUNCTION, Kind.MACRO, Kind.DECLARATION)


def move_additions(work: Work) -> None:
    for header in work.tree.changed:
        before = work.target.read(header)
        if before is None or not header.endswith(".h"):
            continue
        found = editing.compiled_changes(work, header)
        if any(c.old or c.item.kind not in _MOVABLE or not c.item.name for c in found):
            continue
        added = [change.item for change in found]
        known = {item.name for item in editing.originals(work, header)}
        users = _users(work, header, added)
        if known & {item.name for item in added} or not users <= set(editing.sources(work)):
            continue
        for path in sorted(users):
            _furnish(work, path, header, added)
        work.write(header, before)
        work.did(header, None, "Stays as the target has it.")


def _users(work: Work, header: str, added: Sequence[Item]) -> set[str]:
    return {
        site.path
        for item in added
        for site in sites_spelling(work.tree, item.name.split()[-1], header)
        if site.path != header or site.item.name not in (own.name for own in added)
    }


def _furnish(work: Work, path: str, header: str, added: Sequence[Item]) -> None:
    """Functions go at the end of the file, so that no line moves."""
    wanted = {name for item in editing.items(work, path) for name in names(item)}
    needed: list[Item] = []
    while more := [i for i in added if i not in needed and i.name.split()[-1] in wanted]:
        needed += more
        wanted |= {name for item in more if not _had(work, path, item) for name in names(item)}
    lines, bodies = [], []
    for item in (item for item in added if item in needed):
        text = editing.text_of(work, header, item)
        if own := _had(work, path, item):
            put_back(work, Site(path, own))
            work.did(path, item.name, f"Keeps its own, which the fix only moves to {header}.")
            continue
        if item.kind is Kind.FUNCTION:
            lines.append(spelled(item.head) + ";")
            bodies.append(f"/* The fix has this in {header}. */\n{text}")
        else:
            lines.append(text.rstrip("\n"))
        work.did(path, item.name, f"Is here, and not in {header}.")
    if lines:
        moved = {item.name.split()[-1] for item in needed if not _has(work, path, item)}
        first = next(n for item in editing.items(work, path) for n in sorted(names(item) & moved))
        between = "\n" if any("#" in line or "//" in line for line in lines) else " "
        put_above(work, path, first, between.join(lines))
    for body in bodies:
        editing.append(work, path, body)


def _has(work: Work, path: str, added: Item) -> bool:
    return added.kind is Kind.FUNCTION and bool(
        editing.function(editing.items(work, path), added.name)
    )


def _had(work: Work, path: str, added: Item) -> Item | None:
    """The same function, where the fix has taken it out of this file."""
    old = editing.function(editing.originals(work, path), added.name)
    if old is None or added.kind is not Kind.FUNCTION or _has(work, path, added):
        return None
    heads = [[t for t in i.head if t not in ("static", "inline")] for i in (old, added)]
    bodies = [item.tokens[len(item.head) :] for item in (old, added)]
    return old if heads[0] == heads[1] and bodies[0] == bodies[1] else None
