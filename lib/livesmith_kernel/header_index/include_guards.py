"""Proves that an #include does nothing, as its header has certainly been read before it."""

import posixpath
from collections.abc import Container, Iterable

from livesmith_kernel.c import includes
from livesmith_kernel.header_index.conditions import Defined, certain_branches
from livesmith_kernel.header_index.directives import Directive, clean, directives
from livesmith_kernel.header_index.sources import included_name
from livesmith_kernel.header_index.store import Index
from livesmith_kernel.target import Target


class IncludeGuards:
    def __init__(
        self, index: Index, target: Target, defined: Defined, changed: Container[str]
    ) -> None:
        self._index = index
        self._target = target
        self._defined = defined
        self._changed = changed

    def does_nothing(
        self, path: str, include: Directive, earlier: Iterable[Directive], units: int
    ) -> bool:
        """`earlier` are includes of the same file that are read whenever this one is."""
        wanted = self._resolve(path, include)
        if wanted is None or wanted in self._changed or self._guarded(wanted) is None:
            return False
        # One of these may be half read at this point, and its later includes not yet.
        unfinished = self._target.including([path])
        pending = [self._resolve(path, directive) for directive in earlier]
        seen = set()
        while pending:
            file = pending.pop()
            if file == wanted:
                return True
            if file and file not in seen and file not in unfinished and file not in self._changed:
                seen.add(file)
                pending += (self._resolve(file, found) for found in self._includes(file, units))
        return False

    def _resolve(self, path: str, include: Directive) -> str | None:
        """None if that depends on a unit's own -I flags."""
        name = included_name(include)
        beside = [posixpath.dirname(path)] if include.rest.startswith('"') else []
        for folder in (*beside, *includes.STANDARD) if name else ():
            file = posixpath.normpath(posixpath.join(folder, name or ""))
            if file in self._changed or (self._target.tree / file).is_file():
                return file
        return None

    def _guarded(self, path: str) -> list[Directive] | None:
        """Its directives, if all of it is within a guard that nothing else defines or undefines."""
        text = clean(self._target.read(path) or "")
        found = directives(text) or []
        if [directive.keyword for directive in found[:2]] != ["ifndef", "define"]:
            return None
        guard = found[0].name
        whole = found[-1].previous == 0 and found[-1].keyword == "endif"
        outside = text[: found[0].start] + text[found[-1].end :]
        own = found[1].name == guard and len(self._index.macros(guard)) == 1
        kept = guard not in self._index.undefined and guard not in self._index.defined.flags
        return found if whole and own and kept and not outside.strip() else None

    def _includes(self, path: str, units: int) -> list[Directive]:
        """Those that each of these units reads when it reads the file."""
        found = self._guarded(path) or []
        certain = certain_branches(found, units, self._defined)
        return [d for d in found if d.keyword == "include" and d.under in certain]
