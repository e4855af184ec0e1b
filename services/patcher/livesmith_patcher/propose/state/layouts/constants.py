"""Refuses new values for constants that live objects hold, or that give a type its size."""

import re

from livesmith_kernel.binary.dwarf import COUNTING_ENUMERATOR
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.program import Program
from livesmith_patcher.propose.state.candidate import Candidate, sites_spelling

_OBJECT_LIKE = re.compile(r"#define \w+ ([^\"{;]+)")


def is_enum(item: Item) -> bool:
    return item.kind is Kind.TYPE and "enum" in item.head and "{" in item.tokens


def demand_old_values(candidate: Candidate) -> None:
    for path in dict.fromkeys(path for path, _ in candidate.changes()):
        for name in (*_changed_counts(candidate, path), *_changed_macros(candidate, path)):
            for site in sites_spelling(candidate.tree, name, path):
                if (
                    site.item.kind is Kind.TYPE
                    and not is_enum(site.item)
                    and site.item in candidate.originals(site.path)
                ):
                    raise Refused(f"The fix changes {name}, and with it the size of {site}.")


def _changed_counts(candidate: Candidate, path: str) -> list[str]:
    """A trace header may list the enumerators in a macro."""
    edited = [change.old for change in candidate.compiled_changes(path) if change.old]
    enums = [item for item in candidate.originals(path) if is_enum(item)]
    if not any(old in enums or any(old.name in enum.tokens for enum in enums) for old in edited):
        return []
    before, after = (
        Program(tree).enumerators(path) for tree in (candidate.pristine, candidate.tree)
    )
    changed = [name for name, value in before.items() if after.get(name, value) != value]
    if stored := [name for name in changed if not COUNTING_ENUMERATOR.search(name)]:
        raise _renumbered(stored[0], path)
    return changed


def _changed_macros(candidate: Candidate, path: str) -> list[str]:
    macros = [c for c in candidate.compiled_changes(path) if c.item.kind is Kind.MACRO]
    before, after = (
        {
            item.name: found[1]
            for item in side
            if item and (found := _OBJECT_LIKE.fullmatch(item.tokens[0]))
        }
        for side in ([c.old for c in macros], [c.new for c in macros])
    )
    changed = [name for name in before if name in after]
    for name in changed:
        # It makes room for another flag, or closes the gap of one.
        if before[name] in after.values() or after[name] in before.values():
            raise _renumbered(name, path)
    return changed


def _renumbered(name: str, path: str) -> Refused:
    return Refused(
        f"The fix renumbers {name} in {path}, so new code would misread what old code has stored."
    )
