"""What a piece of source stands on: its header definitions, its callees and its callers."""

import posixpath
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from livesmith_advisor.knowledge.chunks import Chunk
from livesmith_advisor.knowledge.index import Index
from livesmith_advisor.knowledge.source import code_tokens, names_in
from livesmith_kernel.x86_64.names import ARCH_INCLUDE

_TAGS = ("struct", "union", "enum")
_MOST_CALLERS = 40


@dataclass(frozen=True)
class Neighbours:
    definitions: tuple[Chunk, ...] = ()  # the types, macros and variables that it names
    callees: tuple[Chunk, ...] = ()
    callers: tuple[Chunk, ...] = ()  # some of them, if there are many


def neighbours(index: Index, chunk: Chunk) -> Neighbours:
    if not chunk.symbol_name or not chunk.kind:
        return Neighbours()
    tokens = code_tokens(chunk.text)
    tagged = [f"{tag} {name}" for tag, name in pairwise(tokens) if tag in _TAGS]
    plain = (b for a, b in pairwise(["", *tokens]) if a not in (*_TAGS, "->", "."))
    names = [name for name in dict.fromkeys((*tagged, *names_in(plain))) if name not in chunk.keys]
    sees = _visible_from(index, chunk.file_path)
    by_name: dict[str, list[Chunk]] = defaultdict(list)
    for found in index.exact(names):
        is_code = found.is_function and found.title in chunk.calls
        is_global = is_code and not found.signature.startswith("static")
        if is_global or (sees(found.file_path) and (is_code or not found.is_function)):
            for key in found.keys:
                by_name[key].append(found)
    used = {
        found.chunk_id: found
        for name in names
        for found in _nearest(by_name[name], chunk.file_path)
    }
    return Neighbours(
        definitions=tuple(found for found in used.values() if not found.is_function),
        callees=tuple(found for found in used.values() if found.is_function),
        callers=_callers(index, chunk) if chunk.is_function else (),
    )


def _visible_from(index: Index, path: str) -> Callable[[str], bool]:
    """Without the target at hand, as beside a server, paths have to tell."""
    if index.target is None:
        shared = ("include/", "arch/", f"{posixpath.dirname(path)}/")
        return lambda other: other == path or (other.endswith(".h") and other.startswith(shared))
    visible = index.target.included_by([path])
    if path.endswith(".h"):  # a header may count on what was included before it
        return lambda other: other in visible or other.startswith(("include/", f"{ARCH_INCLUDE}/"))
    return visible.__contains__


def _nearest(found: list[Chunk], path: str) -> list[Chunk]:
    """Of several definitions, the two nearest, since an #ifndef may decide between them."""

    def distance(chunk: Chunk) -> tuple[bool, bool, bool, int]:
        file = chunk.file_path
        shared = len(posixpath.commonpath([file, path]))
        return file != path, "asm-generic" in file, "uapi" in file or "vdso" in file, -shared

    first_in_file = {chunk.file_path: chunk for chunk in reversed(found)}
    ordered = sorted(first_in_file.values(), key=distance)
    return ordered[:1] if ordered and ordered[0].file_path == path else ordered[:2]


def _callers(index: Index, chunk: Chunk) -> tuple[Chunk, ...]:
    private = chunk.signature.startswith("static") and chunk.file_path.endswith(".c")
    files = (
        index.target.including([chunk.file_path]) if private and index.target else {chunk.file_path}
    )
    found = (
        other
        for other in index.perhaps_using(chunk.title, _MOST_CALLERS)
        if chunk.title in other.calls and (not private or other.file_path in files)
    )
    return tuple(sorted(found, key=lambda c: (c.file_path != chunk.file_path, c.chunk_id)))
