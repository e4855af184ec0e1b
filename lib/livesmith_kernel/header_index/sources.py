"""Reads all of a target's sources, and finds the units that may see each part of them."""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from livesmith_kernel.c import includes
from livesmith_kernel.header_index.conditions import EVERY, branch_units, tested_names
from livesmith_kernel.header_index.directives import BRANCHING, Directive, clean, directives
from livesmith_kernel.target import Target

_AUTOCONF = "include/generated/autoconf.h"
_FLAG = re.compile(r"""(?<![\w-])-([DU])[ \t]*['"]?([A-Za-z_]\w*)(\$?)(?:=(\w+))?""")
_INCLUDED = re.compile(r"""[<"]([^">]+)[">]""")
_NAMED_HEADER = re.compile(r"""\w+\s+[<"]([^">\s]+\.h)[">]""")
_NAMED_FILE = re.compile(r"\$\((srctree|src|obj)\)/([\w./-]+)")
_PREDEFINED = re.compile(r"_[_A-Z]|(linux|unix|i386)$")
_IN_ASSEMBLY = ("__ASSEMBLY__", "__ASSEMBLER__")
_NOT_BY_GCC = ("__cplusplus", "__CHECKER__")


@dataclass
class Source:
    text: str
    # Empty, and not `nests`, if its conditionals do not nest.
    directives: list[Directive]
    nests: bool
    # The files that each directive may bring in, by its place.
    included: dict[int, list[str]] = field(default_factory=dict)
    units: int = 0
    taken: dict[int, int] = field(default_factory=dict)


@dataclass
class Definitions:
    """For each name that a conditional may test, where it may be a macro and where it must be."""

    flags: set[str]
    flag_prefixes: tuple[str, ...]
    may: dict[str, int]
    must: dict[str, int]

    def __call__(self, name: str) -> tuple[int, int]:
        given = name in self.flags or name.startswith(self.flag_prefixes) or _PREDEFINED.match(name)
        unknown = given and name not in _IN_ASSEMBLY and name not in _NOT_BY_GCC
        return EVERY if unknown else self.may.get(name, 0), ~self.must.get(name, 0)


def included_name(directive: Directive) -> str | None:
    """A header that a #define names is for an `#include MACRO`."""
    if directive.keyword.startswith("include"):
        found = _INCLUDED.match(directive.rest)
    else:
        found = _NAMED_HEADER.match(directive.rest) if directive.keyword == "define" else None
    return found[1] if found else None


class Sources:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._graph: dict[str, list[str]] = json.loads(target.includes_file.read_bytes())
        self.files = {path: self._read(path) for path in _includers_first(self._graph)}
        self.assembly = sum(1 << i for i, u in enumerate(target.units) if u.source.endswith(".S"))
        self.flags = list(self._flags())
        self.defined = self._given()
        self._spread()

    def _read(self, path: str) -> Source:
        file = self._target.tree / path
        text = clean(file.read_bytes().decode("latin-1") if file.is_file() else "")
        found = directives(text)
        source = Source(text, found or [], found is not None)
        by_name = defaultdict(list)
        for other in self._graph[path]:
            by_name[other.rpartition("/")[2]].append(other)
        for at, directive in enumerate(source.directives):
            if "." in directive.rest and (name := included_name(directive)):
                alike = by_name[name.rpartition("/")[2]]
                if len(alike) > 1:
                    tail = "/" + re.sub(r"^(\.\./)+", "", posixpath.normpath(name))
                    alike = [other for other in alike if f"/{other}".endswith(tail)]
                source.included[at] = alike
        return source

    def _flags(self) -> Iterator[tuple[str, str, str, str]]:
        """Each -D and -U that any unit may be given."""
        folders = {"scripts"}
        for folder in {posixpath.dirname(path) for path in self.files}:
            parts = folder.split("/")
            folders.update("/".join(parts[:count]) for count in range(len(parts) + 1))
        tree = self._target.tree
        found = [f for d in folders for n in ("Makefile*", "Kbuild*") for f in (tree / d).glob(n)]
        for file in (self._target.kbuild_file, *found):
            if file.is_file():
                yield from _FLAG.findall(file.read_text(errors="replace"))

    def _given(self) -> Definitions:
        """An option is certainly set, unless the unit may read a directive that changes it."""
        flags = {name for flag, name, _, _ in self.flags if flag == "D"}
        prefixes = tuple({name for flag, name, open_end, _ in self.flags if open_end})
        may = defaultdict(int, dict.fromkeys(_IN_ASSEMBLY, self.assembly))
        # The programs that a build runs have no __KERNEL__, and nothing is proven of them.
        must = {**may, "__KERNEL__": EVERY}
        if _AUTOCONF in self._graph.get("include/linux/kconfig.h", ()):
            for directive in self.files[_AUTOCONF].directives:
                may[directive.name] = EVERY
                if directive.under < 0 and directive.rest.split()[1:] == ["1"]:
                    must[directive.name] = EVERY
        changing = defaultdict(set)
        for path, source in self.files.items():
            for directive in source.directives if path != _AUTOCONF else ():
                if directive.keyword in ("define", "undef") and directive.name in must:
                    changing[directive.name].add(path)
        places = {unit: place for place, unit in enumerate(self._target.units)}
        for name, paths in changing.items():
            must[name] &= ~sum(1 << places[unit] for unit in self._target.reach(paths))
        for flag, name, _, _ in self.flags:
            if flag == "U" or name.startswith("CONFIG_"):
                must.pop(name, None)
        return Definitions(flags, prefixes, may, must)

    def _spread(self) -> None:
        """The least sets of units that agree with each #include, #define and conditional."""
        testers = defaultdict(set)
        for path, source in self.files.items():
            for directive in source.directives:
                if directive.keyword in BRANCHING:
                    for name in tested_names(directive):
                        testers[name].add(path)
        defining = {
            path: [
                (d.name, d.under)
                for d in source.directives
                if d.keyword == "define" and (d.name in testers or d.name.startswith("CONFIG_"))
            ]
            for path, source in self.files.items()
        }
        for place, unit in enumerate(self._target.units):
            for path in self.files.keys() & {unit.path, *includes.FORCED}:
                self.files[path].units |= 1 << place
        stale, may = set(self.files), self.defined.may
        while stale:
            for path, source in self.files.items():
                if path not in stale:
                    continue
                stale.remove(path)
                source.taken = branch_units(source.directives, source.units, self.defined)
                for _, other, units in self.edges(path):
                    if units & ~self.files[other].units:
                        self.files[other].units |= units
                        stale.add(other)
                for name, under in defining[path]:
                    if source.taken[under] & ~may[name]:
                        may[name] |= source.taken[under]
                        stale |= testers[name]

    def _code_of(self, path: str) -> str:
        text = self._target.read(path) or ""
        return clean(text) if path.endswith((".c", ".h")) else text

    def generators(self, path: str) -> Iterator[tuple[str, int]]:
        """The text that each header may come from which a file includes and only a build makes.

        That is the nearest makefile that names the header, and the files that the makefile names.
        """
        source = self.files[path]
        for at in (at for at, others in source.included.items() if not others):
            directive = source.directives[at]
            stem = posixpath.basename(included_name(directive) or "").partition(".")[0]
            for makefile in (folder / "Makefile" for folder in PurePath(path).parents):
                text = self._target.read(str(makefile)) or ""
                if re.search(rf"\b{re.escape(stem)}\b", text):
                    named = {
                        f"{'.' if root == 'srctree' else makefile.parent}/{name}{suffix}"
                        for root, name in _NAMED_FILE.findall(text)
                        for suffix in ("", ".c")
                    }
                    found = (self._code_of(file) for file in sorted(named))
                    yield "\n".join([text, *found]), source.taken[directive.under]
                    break

    def edges(self, path: str) -> Iterator[tuple[int, str, int]]:
        """The place of each directive that includes a file, the file, and the units that do."""
        source = self.files[path]
        if not source.nests:
            yield from ((-1, other, source.units) for other in self._graph[path])
        for at, others in source.included.items():
            units = source.taken[source.directives[at].under]
            yield from ((at, other, units) for other in others)


def _includers_first(graph: Mapping[str, Iterable[str]]) -> list[str]:
    """As far as cycles allow. It only saves rounds."""
    order, seen = [], set()
    stack = [("", iter(graph))]
    while stack:
        path = next((path for path in stack[-1][1] if path not in seen), None)
        if path is None:
            order.append(stack.pop()[0])
        else:
            seen.add(path)
            stack.append((path, iter(graph[path])))
    return order[-2::-1] if graph else []
