"""After this, a type differs from the target's only by the members that it gains."""

import re
from collections.abc import Mapping

from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.edits import respelled
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokenize
from livesmith_kernel.c.types.model import Record
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.users import Site, Source
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.layouts import arrays, bounds, constants, listed, separate
from livesmith_patcher.propose.state.layouts.definitions import with_members
from livesmith_patcher.propose.state.layouts.difference import Difference
from livesmith_patcher.propose.state.layouts.members import keep_members, only_gains
from livesmith_patcher.propose.state.layouts.removed import keep_upkeep
from livesmith_patcher.propose.state.layouts.signatures import keep_signatures
from livesmith_patcher.propose.state.layouts.splices import (
    Splices,
    changed_sites,
    put_above,
    span_of,
    text_of,
)
from livesmith_patcher.propose.state.work import Work

_PLACEMENT = re.compile(r"_*(packed|aligned|cacheline\w*aligned\w*)_*")


def keep_layouts(work: Work) -> None:
    constants.keep_enumerators(work)
    constants.keep_flags(work)
    listed.keep_lists(work)
    for key in [new.key for _, new in _changed_types(work)]:
        for old, new in (pair for pair in _changed_types(work) if pair[1].key == key):
            _set_apart_if_unshared(work, old, new)
    _keep_records(work)
    keep_signatures(work)
    if work.edits:
        _leave_unchanged_files(work)


def _changed_types(work: Work) -> list[tuple[Site, Site]]:
    """One that moves to another file is the same type."""
    pairs = [p for p in changed_sites(work) if any(s and s.item.kind is Kind.TYPE for s in p)]
    gone = {old.name: old for old, new in pairs if old and not new}
    return [
        (was, new)
        for old, new in pairs
        if new and (was := old or gone.get(new.name)) and was.item.tokens != new.item.tokens
        if "{" in was.item.tokens and not constants.enumerators_of(was.item)
    ]


def _set_apart_if_unshared(work: Work, old: Site, new: Site) -> None:
    if not re.fullmatch(r"(struct|union) \w+", new.name):
        return
    if makers := separate.stack_users(work, old, new):
        separate.set_apart(work, new, makers)
    elif "__packed" in new.item.tokens or re.search(r"__[lb]e\d", " ".join(new.item.tokens)):
        record = _records(work.tree, new).get(new.name)
        if record and separate.is_a_format(work, new, record):
            separate.set_apart(work, new, [])


def _keep_records(work: Work) -> None:
    pristine, splices = PatchedTree(work.target, {}), Splices(work)
    resized = bounds.changed_constants(work)
    values = {name: value for name, (_, value) in resized.items()}
    pairs = {new: old for old, new in _changed_types(work)}
    for site in bounds.sized_by(work, resized):
        was = [i for i in Source(pristine).items(site.path) if i.tokens == site.item.tokens]
        if was and site.key not in (new.key for new in pairs):
            pairs[site] = Site(site.path, was[0])
    differences: list[Difference] = []
    for new, old in pairs.items():
        if _plainly_only_gains(old.item, new.item, values):
            continue
        before, after = _records(pristine, old), _records(work.tree, new)
        own = [Difference(work, splices, before[n], after[n]) for n in before if n in after]
        if before and not after:
            raise Refused(f"{new.name} does not compile as the fix has it.")
        if all(map(only_gains, own)) and _is_spelled_alike(old.item, new.item, own, values):
            continue
        for difference in own:
            keep_members(difference)
        _restore(work, splices, old, new, own, values)
        differences += own
    for difference in differences:
        difference.uses(difference.abandoned, before=True)
    abandoned = [(d, m, d.uses([m], before=True)) for d in differences for m in d.abandoned]
    splices.make()
    bounds.keep_macros(work, pairs.values())
    for difference in differences:
        for path, (prefix, header) in difference.includes.items():
            first = re.findall(rf"\b{prefix}\w+", work.read(path))[0]
            put_above(work, path, first, f"#include <{header}>")
        for pointer, array in difference.allocated:
            arrays.keep_allocations(difference, pointer, array)
    if abandoned:
        keep_upkeep(work, abandoned)


def _records(tree: PatchedTree, site: Site) -> dict[str, Record]:
    """Those that an item defines, the nested ones too."""
    lines = range(site.item.first_line, site.item.last_line + 1)
    found = Program(tree).records(site.path).values()
    return {r.name: r for r in found if r.members and r.members[0].line in lines}


def _declarations(item: Item) -> list[str]:
    return re.split(r" ?[;{}] ?", " ".join(token for token in item.tokens if token[0] != "#"))


def _plainly_only_gains(old: Item, new: Item, values: Mapping[str, str]) -> bool:
    """The usual case, which needs no compiler."""
    rest = iter(_declarations(new))
    kept = (respelled(part, dict(values)) for part in _declarations(old))
    return "union" not in new.tokens and all(part in rest for part in kept)


def _is_spelled_alike(
    old: Item, new: Item, differences: list[Difference], values: Mapping[str, str]
) -> bool:
    """An annotation or a typedef changes no layout, but may change a CRC."""
    if not differences or old.tokens == new.tokens:
        return True
    rest = iter(new.tokens)
    kept = _code(" ".join(values.get(token, token) for token in old.tokens if token[0] != "#"))
    marks = [[t for t in item.tokens if t.startswith("__") or t == "const"] for item in (old, new)]
    gains = any(difference.added for difference in differences)
    return gains and all(token in rest for token in kept) and marks[0] == marks[1]


def _restore(
    work: Work,
    splices: Splices,
    old: Site,
    new: Site,
    differences: list[Difference],
    values: Mapping[str, str],
) -> None:
    """The target's definition, with the constants that it had and the members that it gains."""
    before = work.target.read(old.path) or ""
    start, end = span_of(before, old.item)
    whole = with_members(before, {d.old: d.gained for d in differences if d.gained})
    own = set(text_of(before, old.item).splitlines())
    lines = whole[start : end + len(whole) - len(before)].splitlines(keepends=True)
    text = "".join(respelled(x, dict(values)) if x.rstrip("\n") in own else x for x in lines)
    splices.replace(new.path, span_of(work.read(new.path), new.item), text)
    work.did(new.path, new.name, "Keeps the target's layout.")
    work.proven.append(f"Each member that {old.name} has in the target keeps its place and type.")
    marks = [{t for t in site.item.tokens if _PLACEMENT.fullmatch(t)} for site in (old, new)]
    if gained := sorted(marks[1] - marks[0]):
        work.review.append(
            f"The fix adds {gained[0]} to {old.name}, and the rewrite cannot. Judge whether the "
            "fix depends on that placement, as it does for DMA or an atomic access."
        )


def _leave_unchanged_files(work: Work) -> None:
    """A header that differs only in comments would still have all its users compiled."""
    for path in work.tree.changed:
        before = work.target.read(path)
        if before and path.endswith(C_SUFFIXES) and _code(before) == _code(work.read(path)):
            work.write(path, before)


def _code(text: str) -> list[str]:
    return [token for token, _ in tokenize(text)]
