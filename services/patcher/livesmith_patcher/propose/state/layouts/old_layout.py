"""After this, a type differs from the target's only by the members that it gains."""

import re
from collections.abc import Iterator

from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokens_of
from livesmith_kernel.c.types.model import Record
from livesmith_kernel.c.types.program import Program
from livesmith_kernel.c.users import Site
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.fields.accessors import Accessors
from livesmith_patcher.propose.state.fields.added_fields import Field
from livesmith_patcher.propose.state.layouts import constants, unshared_types
from livesmith_patcher.propose.state.layouts.members import keep_members

_PLACEMENT = re.compile(r"_*(packed|aligned|cacheline\w*aligned\w*)_*")


def keep_layouts(candidate: Candidate) -> None:
    constants.demand_old_values(candidate)
    for key in [new.key for _, new in _changed_types(candidate)]:
        for old, new in [pair for pair in _changed_types(candidate) if pair[1].key == key]:
            unshared_types.set_apart_if_unshared(candidate, old, new)
    accessors = Accessors(candidate)
    for old, new in list(_changed_types(candidate)):
        if not _plainly_only_gains(old.item, new.item):
            _restore(accessors, old, new)
    accessors.apply()


def leave_unchanged_files(candidate: Candidate) -> None:
    """A header that differs only in comments would still have all its users compiled."""
    for path in (path for path in candidate.tree.changed if path.endswith(C_SUFFIXES)):
        before = candidate.target.read(path)
        if before and tokens_of(before) == tokens_of(candidate.read(path)):
            candidate.write(path, before)


def _changed_types(candidate: Candidate) -> Iterator[tuple[Site, Site]]:
    """One that moves to another file is the same type."""
    types = [(p, c) for p, c in candidate.changes() if c.item.kind is Kind.TYPE]
    gone = {c.old.name: Site(path, c.old) for path, c in types if c.old and not c.new}
    for path, change in types:
        old = Site(path, change.old) if change.old else gone.get(change.item.name)
        is_record = old and "{" in old.item.tokens and not constants.is_enum(old.item)
        if old and is_record and change.new and old.item.tokens != change.new.tokens:
            yield old, Site(path, change.new)


def _declarations(item: Item) -> list[str]:
    return re.split(r" ?[;{}] ?", " ".join(token for token in item.tokens if token[0] != "#"))


def _plainly_only_gains(old: Item, new: Item) -> bool:
    """The usual case, which needs no compiler."""
    rest = iter(_declarations(new))
    return "union" not in new.tokens and all(part in rest for part in _declarations(old))


def _records(tree: PatchedTree, site: Site) -> dict[str, Record]:
    """Those that an item defines, the nested ones too."""
    lines = range(site.item.first_line, site.item.last_line + 1)
    found = Program(tree).records(site.path).values()
    return {r.name: r for r in found if r.members and r.members[0].line in lines}


def _restore(accessors: Accessors, old: Site, new: Site) -> None:
    """The target's definition, with the members that it gains ahead of its own."""
    candidate = accessors.candidate
    before, after = _records(candidate.pristine, old), _records(candidate.tree, new)
    if not before:
        return  # the target does not compile it
    if not after:
        raise Refused(f"{new.name} does not compile as the fix has it.")
    marks = [[t for t in site.item.tokens if _PLACEMENT.fullmatch(t)] for site in (old, new)]
    if len(marks[1]) > len(marks[0]):
        raise Refused(f"The fix adds {marks[1][-1]} to {old.name}, and a live object cannot move.")
    declarations = []
    for was, now in ((before[name], after[name]) for name in before if name in after):
        keep_members(accessors, was, now)
        for member in (m for m in now.members if m.name and not was.member(m.name)):
            if member.in_union or "." in now.name:
                raise Refused(f"The fix adds {member.name} to a union or a part of {old.name}.")
            declarations.append(f" {Field(member, ()).declaration}")
    text = candidate.original_text(old.path, old.item)
    accessors.editor(new.path).replace(new.item, text.replace("{", "{" + "".join(declarations), 1))
    candidate.note_edit(new.path, new.name, "Keeps the target's layout.")
    candidate.reasons.append(
        f"Each member that {old.name} has in the target keeps its place and type."
    )
