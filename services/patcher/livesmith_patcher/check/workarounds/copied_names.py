"""Whether the names in a copy mean at its place what they meant at the original's.

A copy stands at the end of a C file, below every header and macro of that file, and under no #if.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache

from livesmith_contracts.advice import COPY_PREFIX
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.name_search import MACRO, files
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.tokens import is_name, tokenize, without_comments
from livesmith_kernel.c.users import DEFINITIONS, Site, Source, is_static, names, uses
from livesmith_kernel.target import Target

_WORD = re.compile(r"\b[A-Za-z_]\w*")
# Each file has its own, and they only label messages.
_LABELS = {"pr_fmt", "dev_fmt", "KMSG_COMPONENT"}
# These override one another by design, as an architecture's does a generic one.
_PUBLIC = re.compile(r"(arch/\w+/)?include/")
# A condition of only these holds alike in all of the kernel's C.
_SETTLED = {"defined", "__KERNEL__", "__ASSEMBLY__", "__ASSEMBLER__"}


class Surroundings:
    def __init__(self, fixed: Source, proposed: Source, made: Sequence[Site]) -> None:
        self._fixed, self._proposed, self._made = fixed, proposed, made
        self._scopes: dict[tuple[Source, str], frozenset[str]] = {}
        self._tables: dict[str, dict[str, list[str]]] = {}

    def reached(self, copy: Site) -> set[str]:
        """The names in a copy, and those that its macros expand to."""
        own = {
            site.name: frozenset(names(site.item))
            for site in self._made
            if site.path == copy.path and site.item.kind is Kind.MACRO
        }
        defined = self._macros_seen_from(copy.path)
        found = names(copy.item)
        pending = list(found)
        for name in pending:
            bodies = [own[name]] if name in own else []
            bodies += [_macros(self._fixed.target, path)[name] for path in defined.get(name, ())]
            for body in bodies:
                pending += body - found
                found |= body
        return found

    def doubts(self, copy: Site, origin: Site) -> Iterator[str]:
        """Raises Refused for what is worse than a doubt."""
        is_header = origin.path.endswith(".h")
        seen = (self._unit(copy.path), files(self._fixed.target, copy.path))
        if is_header and not any(origin.path in paths for paths in seen):
            raise Refused(
                f"{copy.path} does not include {origin.path}, so {origin.name} means something "
                "else there."
            )
        if copy.item.kind not in (Kind.FUNCTION, Kind.VARIABLE):
            return  # a macro counts where it is expanded
        reached = self.reached(copy) - _LABELS
        rivals = [rival for rival in self._rivals(copy, origin, reached) if rival.name in reached]
        for rival in rivals:
            meant = [s for s in self._meant(rival.name, origin) if s != rival]
            if not meant or any(s.item.tokens == rival.item.tokens for s in meant):
                continue
            if all(_PUBLIC.match(s.path) for s in (rival, *meant)):
                continue
            if rival.item.kind is Kind.MACRO:
                yield _otherwise(rival, copy)
            elif uses(copy.item, rival.item):
                raise Refused(
                    f"{rival.name} would mean something else in {copy} than in the original."
                )
        if not is_header and copy.path != origin.path:
            # The macros of a file in lib/ come along only where the copy itself spells them.
            left = _macros_of(self._fixed, origin.path)
            for macro in (macro for macro in left if macro.name in reached):
                if not self._proposed.defining(copy.path, COPY_PREFIX + macro.name) or any(
                    macro.name in _macros(self._fixed.target, path)[name]
                    for name in reached
                    for path in self._macros_seen_from(copy.path).get(name, ())
                ):
                    yield _otherwise(macro, copy)

    def condition(self, origin: Site) -> str | None:
        """An #if above the original that the kernel's configuration does not decide."""
        items = self._fixed.items(origin.path)
        guard = _include_guard(items) if origin.path.endswith(".h") else None
        above: list[list[Item]] = []
        for item in (i for i in items if i.first_line < origin.item.first_line):
            if item.name.startswith("#if"):
                above.append([item])
            elif item.name.startswith("#el") and above:
                above[-1].append(item)
            elif item.name.startswith("#endif"):
                del above[-1:]
        tests = (item for group in above for item in group if item != guard)
        return next((item.name for item in tests if _tested(item) - _SETTLED), None)

    def _rivals(self, copy: Site, origin: Site, reached: set[str]) -> Iterator[Site]:
        """What is defined at the copy's place, and may not have been at the original's."""
        own = _macros_of(self._fixed, copy.path)
        if copy.path == origin.path:
            yield from (macro for macro in own if macro.item.first_line > origin.item.last_line)
            return
        items = self._fixed.items(copy.path)
        first = next((i.first_line for i in items if i.name.startswith("#include")), 0)
        is_header = origin.path.endswith(".h")
        yield from (macro for macro in own if not is_header or macro.item.first_line > first)
        if not is_header:
            yield from (Site(copy.path, i) for i in items if i.kind in DEFINITIONS and is_static(i))
        shared, defined = self._scope(self._fixed, origin.path), self._macros_seen_from(copy.path)
        for name in sorted(reached & defined.keys()):
            for path in (path for path in defined[name] if path not in shared):
                yield from self._fixed.defining(path, name)

    def _meant(self, name: str, origin: Site) -> Iterator[Site]:
        """What the original's own file and headers define or declare under this name."""
        for path in sorted(self._scope(self._fixed, origin.path)):
            if name in (self._fixed.tree.read(path) or ""):
                for item in self._fixed.items(path):
                    is_later = path == origin.path and item.first_line > origin.item.last_line
                    is_macro = item.kind is Kind.MACRO
                    if item.name == name and not (is_macro and (is_later or _undefines(item))):
                        yield Site(path, item)

    def _scope(self, source: Source, path: str) -> frozenset[str]:
        """A file and its headers, with those that the fix includes anew."""
        if (source, path) not in self._scopes:
            found = {path}
            pending = [path]
            for file in pending:
                fresh = {*Scope(source.target, file, source.tree.read(file)).headers} - found
                found |= fresh
                pending += fresh & source.tree.texts.keys()
            self._scopes[source, path] = frozenset(found)
        return self._scopes[source, path]

    def _unit(self, host: str) -> frozenset[str]:
        """With what the C files see that include this one."""
        units = (unit.path for unit in self._fixed.target.reach([host]))
        return frozenset().union(*(self._scope(self._proposed, path) for path in {host, *units}))

    def _macros_seen_from(self, host: str) -> Mapping[str, Sequence[str]]:
        """For each macro, the files that define it, among those that are compiled with this one."""
        if host not in self._tables:
            table = self._tables[host] = {}
            for path in sorted(self._unit(host) - {host}):
                for name in _macros(self._fixed.target, path):
                    table.setdefault(name, []).append(path)
        return self._tables[host]


def _otherwise(macro: Site, copy: Site) -> str:
    return (
        f"{macro.name} may mean something else in {copy} than in the original, as {macro.path} "
        "defines it."
    )


def _undefines(item: Item) -> bool:
    return item.tokens[0].startswith("#undef")


def _macros_of(source: Source, path: str) -> list[Site]:
    """Those that are defined inside a function too, since they outlast it."""
    return [
        Site(path, Item(Kind.MACRO, defined[1], item.first_line, item.last_line, (token,)))
        for item in source.items(path)
        for token in item.tokens
        if token[0] == "#" and (defined := re.match(r"#define (\w+)", token))
    ]


@lru_cache(maxsize=4096)
def _macros(target: Target, path: str) -> Mapping[str, frozenset[str]]:
    """The names in each macro's body, whichever #if it stands under."""
    found: dict[str, frozenset[str]] = {}
    code = without_comments(target.read(path) or "").replace("\\\n", "")
    for name, listed, body in MACRO.findall(code):
        named = frozenset(_WORD.findall(body)).difference(_WORD.findall(listed))
        found[name] = found.get(name, named) | named
    return found


def _tested(directive: Item) -> set[str]:
    return {word for word, _ in list(tokenize(directive.name[1:]))[1:] if is_name(word)}


def _include_guard(items: Sequence[Item]) -> Item | None:
    at = next((at for at, item in enumerate(items) if item.name.startswith("#if")), len(items))
    if at + 1 >= len(items):
        return None
    test, defined = items[at : at + 2]
    is_mark = re.fullmatch(r"#define \w+( 1)?", defined.tokens[0])
    return test if is_mark and defined.name in _tested(test) else None
