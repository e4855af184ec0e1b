"""Types that change only because a constant does, which sizes one of their members."""

import re
from collections.abc import Iterable, Iterator

from livesmith_kernel.c.edits import respelled
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.users import Site, Source, names
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.layouts.constants import enumerators_of
from livesmith_patcher.propose.state.layouts.mentions import sites_spelling
from livesmith_patcher.propose.state.layouts.originals import put_back
from livesmith_patcher.propose.state.layouts.splices import changed_sites
from livesmith_patcher.propose.state.work import Work

_OBJECT_LIKE = re.compile(r"#define \w+ ([^\"{;]+)")


def changed_constants(work: Work) -> dict[str, tuple[str, str]]:
    """For each, its file and C for the value that the target gives it."""
    pristine = PatchedTree(work.target, {})
    found: dict[str, tuple[str, str]] = {}
    for old, new in changed_sites(work):
        if not (old and new):
            continue
        if enumerators_of(old.item):
            before, after = (Program(d).enumerators(old.path) for d in (pristine, work.tree))
            found |= {n: (old.path, str(v)) for n, v in before.items() if after.get(n, v) != v}
        elif old.item.kind is Kind.MACRO and (body := _OBJECT_LIKE.fullmatch(old.item.tokens[0])):
            found[old.name] = old.path, body[1]
    for path in {path for path, _ in found.values()}:
        for item in Source(pristine).items(path):
            if item.kind is Kind.MACRO and (body := _OBJECT_LIKE.fullmatch(item.tokens[0])):
                value = respelled(body[1], {name: value for name, (_, value) in found.items()})
                if value != body[1]:
                    found[item.name] = path, value
    return found


def keep_macros(work: Work, types: Iterable[Site]) -> None:
    """Brings back each that the fix removes or renames, and that a restored type is written with.

    The type then reads as the target's does, which its value in the macro's place would not.
    """
    found = (i for old in types for i in Source(work.tree).items(old.path) if i.name == old.name)
    wanted = {name for item in found for name in names(item)}
    changed = list(changed_sites(work))
    defined = {n for _, new in changed if new for n in (new.name, *enumerators_of(new.item))}
    gone = [old for old, new in changed if old and not new and old.item.kind is Kind.MACRO]
    back: list[Site] = []
    while more := [site for site in gone if site not in back and site.name in wanted - defined]:
        back += more
        wanted |= {name for site in more for name in names(site.item)}
    for site in sorted(back, key=lambda site: site.item.first_line):
        put_back(work, site)
        work.did(site.path, site.name, "Stays, for a type that keeps its layout.")


def sized_by(work: Work, constants: dict[str, tuple[str, str]]) -> Iterator[Site]:
    for name, (path, _) in constants.items():
        for site in sites_spelling(work.tree, name, path):
            if site.item.kind is Kind.TYPE and not enumerators_of(site.item):
                yield site
