"""Where a name is spelled in a tree, and spelling it otherwise."""

from collections.abc import Iterator

from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.users import Site, Source, words
from livesmith_kernel.patched_tree import PatchedTree


def files_spelling(tree: PatchedTree, name: str, seen_from: str | None) -> Iterator[str]:
    """The tree's own files come first, so that a caller who stops early saves the search."""
    own = dict.fromkeys([*filter(None, [seen_from]), *tree.changed])
    yield from (path for path in own if name in (tree.read(path) or ""))
    found = spelling(tree.target, name, seen_from) - own.keys()
    yield from sorted(path for path in found if path.endswith((".c", ".h")))


def sites_spelling(tree: PatchedTree, name: str, seen_from: str | None) -> Iterator[Site]:
    source = Source(tree)
    for path in files_spelling(tree, name, seen_from):
        yield from (Site(path, item) for item in source.items(path) if name in words(item))
