"""Which files each translation unit may include.

The graph errs on one side only. It follows every #include, whatever #if it stands under, and a
name that the -I flags could resolve in several ways leads to all of them. So a file that no unit
reaches is certainly not compiled, and the preprocessor decides among those that are.
"""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from livesmith_kernel.x86_64.names import ARCH_INCLUDE, OTHER_ARCH_FOLDER
from livesmith_runtime.files import walk

# A header named in a #define counts too: it is for an `#include MACRO`. The pattern starts
# with a newline, which is found several times as fast as `^`.
_INCLUDE = re.compile(
    rb"""\n[ \t]*\#[ \t]*(?:include[ \t]*|define[ \t]+\w+[ \t]+(?=\S+\.h[">]))"""
    rb"""([<"])([^">\n]+)[">]"""
)
FORCED = (
    "include/linux/compiler-version.h",
    "include/linux/kconfig.h",
    "include/linux/compiler_types.h",
)
STANDARD = (
    ARCH_INCLUDE,
    f"{ARCH_INCLUDE}/generated",
    "include",
    f"{ARCH_INCLUDE}/uapi",
    f"{ARCH_INCLUDE}/generated/uapi",
    "include/uapi",
    "include/generated/uapi",
)
_NEVER_ON_THE_PATH = re.compile(rf"(Documentation|tools|scripts|usr/include|{OTHER_ARCH_FOLDER})")


def included_names(text: bytes) -> list[tuple[bool, str]]:
    """Each include as (is quoted, name)."""
    found = _INCLUDE.findall(b"\n" + text)
    return [(mark == b'"', name.decode(errors="replace")) for mark, name in found]


def scan(tree: Path, roots: Iterable[str]) -> dict[str, list[str]]:
    """For each file that the roots may reach, the files that it includes."""
    resolver = _Resolver(tree)
    roots = set(roots)
    graph: dict[str, list[str]] = {}
    pending = list(roots)
    while pending:
        path = pending.pop()
        if path in graph:
            continue
        text = (tree / path).read_bytes() if path in resolver.files else b""
        found = {file for entry in included_names(text) for file in resolver.resolve(path, *entry)}
        if path in roots:
            found.update(resolver.files.intersection(FORCED))
        graph[path] = sorted(found)
        pending += found
    return dict(sorted(graph.items()))


class _Resolver:
    def __init__(self, tree: Path) -> None:
        self.files: set[str] = set()
        self._by_name: dict[str, list[str]] = defaultdict(list)
        self._on_the_path = cache(self._search)
        for folder, _, names in walk(tree):
            prefix = f"{os.path.relpath(folder, tree)}/".removeprefix("./")
            self.files.update(prefix + name for name in names)
            if not _NEVER_ON_THE_PATH.match(prefix):
                for name in names:
                    self._by_name[name].append(prefix + name)

    def resolve(self, includer: str, quoted: bool, name: str) -> list[str]:
        if quoted:
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(includer), name))
            if beside in self.files:
                return [beside]
        return self._on_the_path(name)

    def _search(self, name: str) -> list[str]:
        for folder in STANDARD:  # Kbuild puts these before any directory's own -I
            if (standard := posixpath.normpath(f"{folder}/{name}")) in self.files:
                return [standard]
        suffix = "/" + re.sub(r"^(\.\./)+", "", posixpath.normpath(name))
        candidates = self._by_name.get(posixpath.basename(name), [])
        return [path for path in candidates if path.endswith(suffix)]


class IncludeGraph:
    def __init__(self, includes: dict[str, list[str]]) -> None:
        self._includes = includes
        self._included_by: dict[str, list[str]] = defaultdict(list)
        for path, included in includes.items():
            for file in included:
                self._included_by[file].append(path)

    @property
    def files(self) -> Iterable[str]:
        return self._includes

    def dependents(self, paths: Iterable[str]) -> set[str]:
        """These files, and all that may include one of them, however indirectly."""
        return _closure(paths, self._included_by)

    def dependencies(self, paths: Iterable[str]) -> set[str]:
        """These files, and all that they may include, however indirectly."""
        return _closure(paths, self._includes)


def _closure(paths: Iterable[str], edges: dict[str, list[str]]) -> set[str]:
    found = set(paths)
    pending = list(found)
    while pending:
        fresh = set(edges.get(pending.pop(), ())) - found
        found |= fresh
        pending += fresh
    return found
