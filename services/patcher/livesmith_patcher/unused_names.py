"""A header's hunks that do not apply, and that only add names for code that is not compiled."""

import re
from collections.abc import Collection, Iterable, Sequence

from livesmith_kernel.apply import apply
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.tokens import without_comments
from livesmith_kernel.patch import FilePatch, Hunk
from livesmith_kernel.target import Target
from livesmith_patcher.locate import edits

_MAX_NAMES = 16  # each is searched for in all that the target compiles
# An enumerator, or a row such as `EM(name, "text") \` of a list that a macro holds.
_ENTRY = re.compile(r"\s*(?:[A-Z_]+\(\s*(\w+)[^;()]*\),?|(\w+)(?:\s*=\s*\w+)?,)\s*\\?\s*")


def names_for_unbuilt_code(
    header: str, patches: Sequence[FilePatch], unbuilt: Collection[str], target: Target
) -> list[str]:
    """Empty unless the fix's unbuilt files use each, and nothing that is compiled can."""
    own = [patch for patch in patches if patch.path == header]
    if not unbuilt or apply(own, target.read).clean:
        return []
    added, neighbours = [], []
    for hunk in (hunk for patch in own for hunk in patch.hunks):
        if (found := _added_by(hunk)) is None:
            return []
        added += found[0]
        neighbours += found[1]
    used = _words(patch for patch in patches if patch.path in unbuilt)
    needed = _words(p for p in patches if p.path not in unbuilt and p.path != header)
    if len(added) + len(neighbours) > _MAX_NAMES or not set(added) <= used - needed:
        return []
    is_known = any(spelling(target, name, None) for name in (*added, *neighbours))
    return [] if is_known or any(name.startswith("CONFIG_") for name in added) else added


def _added_by(hunk: Hunk) -> tuple[list[str], list[str]] | None:
    """The new names, and the entries above those that are in a list. None if it does more.

    Compiled code may walk a list without naming an entry, so the target must lack the list too.
    """
    names, neighbours = [], []
    for start, end, new_start, new_end in edits(hunk):
        text = without_comments("".join(hunk.new[new_start:new_end]))
        if end > start:
            return None
        above = "".join(hunk.old[start - 1 : start])
        entries = [_ENTRY.fullmatch(line) for line in (above, *text.strip().splitlines())]
        if all(entries):
            listed = [entry[1] or entry[2] for entry in entries if entry]
            neighbours += listed[:1]
            names += listed[1:]
            continue
        items, lines = outline(text), text.splitlines()
        if not items and text.strip():
            return None
        for item in items:
            in_margin = not lines[item.first_line - 1][0].isspace()
            if item.kind not in (Kind.MACRO, Kind.DECLARATION) or not in_margin:
                return None
            names.append(item.name)
    return names, neighbours


def _words(patches: Iterable[FilePatch]) -> set[str]:
    text = "".join(line for patch in patches for hunk in patch.hunks for line in hunk.new)
    return set(re.findall(r"\w+", text))
