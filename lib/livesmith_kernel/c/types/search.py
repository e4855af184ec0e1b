"""Narrows down by their text which items are worth parsing."""

import posixpath
import re
from collections.abc import Collection, Iterable
from functools import lru_cache

from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.name_search import files
from livesmith_kernel.c.types.model import Record
from livesmith_kernel.c.users import Source, words
from livesmith_kernel.patch import to_text
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target
from livesmith_kernel.word_index import may_contain, raw_bytes

# With more C files than this that spell a member, those must also show where they get the object.
MANY_FILES = 8


def may_use(
    tree: PatchedTree, record: Record, members: Collection[str], within: Iterable[str] | None
) -> dict[str, list[Item]]:
    """By file, the items that spell one of the members, or a macro that does."""
    tag, source = record.name.partition(".")[0].split()[-1], Source(tree)
    near = {*_seeing(tree.target, record.path, tag), *tree.changed}
    asked = near if within is None else set(within)
    near = near if within is None else asked | {record.path}
    names = "|".join(map(re.escape, members))
    direct = _matching(tree, near, members, rf"(->|\.|,)[\s\\]*({names})\b")
    if within is None and sum(path.endswith(".c") for path in direct) > MANY_FILES:
        group = r"(?:\((?:[^()]|\([^()]*+\))*+\)|\[[^\]]*+\]|\))*+"
        reached = rf"\b{tag}\b|\b({_carriers(tree, near, tag)})\s*{group}\s*(->|\.)\s*({names})\b"
        direct = _matching(tree, direct, members, reached)
    found = {p: [item for item in source.items(p) if _names(item, members)] for p in direct}
    macros: set[str] = set()
    while new := {i.name for at in found.values() for i in at if i.kind is Kind.MACRO} - macros:
        macros |= new
        for path in _matching(tree, near, new, rf"\b({'|'.join(new)})\b"):
            known = found.setdefault(path, [])
            known += [i for i in source.items(path) if i not in known and new & set(words(i))]
    return {path: items for path, items in found.items() if items and path in asked}


def _names(item: Item, members: Collection[str]) -> bool:
    """A bare argument may be a member's name, unless the item has a variable of that name."""
    found = ("", *words(item), "")
    places = [at for at, word in enumerate(found) if word in members]
    variables = {found[at] for at in places if found[at - 1] not in ("->", ".", ",")}
    return any(
        found[at - 1] in ("->", ".") or (found[at] not in variables and found[at + 1] in ",).[")
        for at in places
    )


def _carriers(tree: PatchedTree, near: Iterable[str], tag: str) -> str:
    """A pattern for the members, functions and macros of headers that yield such an object."""
    found = {tag}
    for path in _matching(tree, (path for path in near if path.endswith(".h")), [tag], tag):
        text = (tree.read(path) or "").replace("\\\n", "")
        for listed in re.findall(rf"\b{tag}\b([\w\s*,]++)[;(\[]", text):
            found.update(re.findall(r"\w+", listed))
        found.update(re.findall(rf"#\s*define\s+(\w+).*\b{tag}\b", text))
    return "|".join(sorted(found))


@lru_cache(maxsize=32)
def _seeing(target: Target, path: str, tag: str) -> frozenset[str]:
    """A header need not include what it uses. It then stands nearby, or names the type."""
    sure, folder = target.including([path]), posixpath.dirname(path)
    naming = may_contain(target, tag)
    return frozenset(
        other
        for other in files(target, path)
        if other in sure
        or posixpath.dirname(other) == folder
        or (other in naming and tag.encode() in raw_bytes(target, other))
    )


def _matching(
    tree: PatchedTree, paths: Iterable[str], names: Iterable[str], pattern: str
) -> list[str]:
    wanted, found = [name.encode() for name in names], []
    naming = (may_contain(tree.target, name.decode()) for name in wanted)
    lacking = tree.target.compiled_files.difference(*naming)
    for path in sorted(path for path in paths if path.endswith((".c", ".h"))):
        if path in tree.texts:
            text = tree.texts[path] or ""
        else:
            data = b"" if path in lacking else raw_bytes(tree.target, path)
            text = to_text(data) if any(name in data for name in wanted) else ""
        if re.search(pattern, text):
            found.append(path)
    return found
