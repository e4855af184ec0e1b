"""Makes the index of a target: for each name, the items that may spell it or paste it."""

import gc
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from livesmith_kernel.c import includes
from livesmith_kernel.header_index import store
from livesmith_kernel.header_index.conditions import EVERY, certain_branches
from livesmith_kernel.header_index.directives import Macro, without_directives, words
from livesmith_kernel.header_index.items import Kind, items
from livesmith_kernel.header_index.sources import Source, Sources
from livesmith_kernel.header_index.store import Row
from livesmith_kernel.header_index.token_pasting import Pasted, Pasting, Shapes, fits_all, is_shape
from livesmith_kernel.header_index.top_level_pieces import Cut, Endings, Piece, cut
from livesmith_kernel.target import Target

_SYSTEM_HEADERS = ("<stdio.h>", "<stdlib.h>")


def make(target: Target, file: Path) -> None:
    store.write(file, _Maker(Sources(target)).contents)


class _Maker:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._files = {path: source for path, source in sources.files.items() if source.units}
        self._macros: dict[str, list[Macro]] = {}
        self._macro_at: dict[tuple[str, int], Macro] = {}
        self._undefined: set[str] = set()
        self._read_macros()
        self._endings = Endings(lambda name: self._macros.get(name, ()))
        self._pasting = Pasting(self._macros, sources.defined.flags, self._forced_macros())
        self._unbalanced = self._unbalanced_macros()
        self._words: dict[str, list[int]] = defaultdict(list)
        self._shapes: dict[str, dict[int, int]] = defaultdict(dict)
        self._rows: list[Row] = []
        # A unit that defines __ASSEMBLY__ itself reads as C what was not cut as C.
        self._unread = 0
        for macro in self._macros.get("__ASSEMBLY__", ()):
            self._unread |= macro.units & ~sources.assembly

        cuts = {path: self._cut(path, source) for path, source in self._files.items()}
        nested = self._nested_units(cuts)
        for path, source in self._files.items():
            self._add_file(path, source, cuts[path], nested[path])
        self._add(
            Row("", Kind.OPAQUE, "", EVERY, EVERY), {value for *_, value in sources.flags}, {}
        )
        self._follow_shapes()
        self.contents = store.Contents(
            rows=self._rows,
            words=self._words,
            shapes=self._shapes,
            macros=self._macros,
            files={path: (source.units, nested[path]) for path, source in self._files.items()},
            defined=sources.defined,
            assembly=sources.assembly,
            unread=self._unread,
            unbalanced=self._unbalanced,
            undefined=self._undefined,
        )

    def _read_macros(self) -> None:
        for path, source in self._files.items():
            for directive in source.directives:
                if directive.keyword == "define" and (units := source.taken[directive.under]):
                    macro = Macro.parse(directive.rest, units)
                    self._macros.setdefault(macro.name, []).append(macro)
                    self._macro_at[path, directive.start] = macro
                elif directive.keyword == "undef":
                    self._undefined.add(directive.name)

    def _forced_macros(self) -> set[str]:
        """Those that every C unit has before its first line, and keeps."""
        found = set()
        for source in filter(None, map(self._files.get, includes.FORCED)):
            c_units = source.units & ~self._sources.assembly
            certain = certain_branches(source.directives, c_units, self._sources.defined)
            found |= {
                d.name for d in source.directives if d.keyword == "define" and d.under in certain
            }
        return found - self._undefined

    def _unbalanced_macros(self) -> dict[str, int]:
        """Those that open or close a bracket, and so hide where an item ends."""
        macros = [macro for macro in self._macro_at.values() if macro.text]
        found: dict[str, int] = defaultdict(int)
        fresh = [(macro.name, macro.units) for macro in macros if not macro.balanced]
        spelled = [(macro, macro.words) for macro in macros]
        while fresh:
            for name, units in fresh:
                found[name] |= units
            names = {name for name, _ in fresh}
            fresh = [
                (macro.name, units)
                for macro, used in spelled
                if not names.isdisjoint(used)
                for name in names & used
                if (units := macro.units & found[name] & ~found.get(macro.name, 0))
            ]
        return dict(found)

    def _cut(self, path: str, source: Source) -> Cut:
        """Of any file but a header, only the places of its includes matter."""
        text, found = source.text, source.directives
        whole = [Piece(0, text, -1, understood=False)]
        if not source.nests:
            return Cut(whole, {-1}, closed=False)
        last = max((d.start for d in found if d.keyword.startswith("include")), default=0)
        if not path.endswith(".h") and not without_directives(text[:last]).strip():
            return Cut(whole, set(), closed=True)
        c_units = source.units & ~self._sources.assembly
        result = cut(text, found, source.taken, c_units, self._endings, self._unbalanced)
        return result if path.endswith(".h") else Cut(whole, result.nested, closed=True)

    def _nested_units(self, cuts: dict[str, Cut]) -> dict[str, int]:
        """For each file, the units that may read it anywhere but at the file scope of C."""
        nested = {path: s.units & self._sources.assembly for path, s in self._files.items()}
        pending = list(reversed(self._files))
        while pending:
            path = pending.pop()
            found = self._files[path].directives
            for at, other, units in self._sources.edges(path):
                inside = at in cuts[path].nested or found[at].keyword == "define"
                units &= EVERY if inside else nested[path]
                if units and units & ~nested[other]:
                    nested[other] |= units
                    pending.append(other)
        return nested

    def _add_file(self, path: str, source: Source, found: Cut, nested: int) -> None:
        if not found.closed:
            self._unread |= source.units & ~nested if source.nests else source.units
        for text, units in self._sources.generators(path):
            self._add(Row(path, Kind.OPAQUE, "", units, EVERY), words(text), {})
        for item in items(source.directives, found.pieces, source.taken):
            if not item.units or item.text in ("endif ", "else ") or item.kind is Kind.UNDEF:
                continue
            if item.kind is Kind.INCLUDE and item.text.endswith(_SYSTEM_HEADERS):
                self._unread |= item.units
            if item.kind is Kind.DEFINE:
                macro = self._macro_at[path, item.start]
                spelled = macro.words
                pasted = self._pasting.in_macro(macro, spelled)
                if path.endswith(".h"):
                    self._add(Row(path, item.kind, macro.name, item.units, 0), spelled, pasted)
                elif pasted:
                    self._add(Row(path, Kind.OPAQUE, "", item.units, EVERY), (), pasted)
            elif item.kind is not Kind.INCLUDE or not item.text.endswith((">", '"')):
                spelled = words(item.text)
                text = without_directives(item.text, "#") if "#" in item.text else item.text
                pasted = self._pasting.in_text(text, spelled, item.units)
                kept = item.code if item.kind is Kind.CODE else ""
                self._add(Row(path, item.kind, kept, item.units, nested), spelled, pasted)

    def _add(self, item: Row, spelled: Iterable[str], pasted: Pasted) -> None:
        row, postings = len(self._rows), self._words
        self._rows.append(item)
        for word in spelled:
            postings[word].append(row)
        self._add_pasted(row, pasted)

    def _add_pasted(self, row: int, pasted: Pasted) -> None:
        for name, units in pasted.items():
            if is_shape(name):
                self._shapes[name][row] = self._shapes[name].get(row, 0) | units
            else:
                self._words[name].append(row)

    def _follow_shapes(self) -> None:
        """A shape may be the name of a macro that pastes in its turn."""
        followed: set[tuple[str, int, int]] = set()
        while True:
            shapes = Shapes(self._shapes, self._words)
            calls = {
                (name, row, units)
                for name, macros in self._pasting.pasters.items()
                for shape in shapes.fitting(name)
                for row, units in self._shapes[shape].items()
                if not fits_all(shape) and any(macro.units & units for macro in macros)
            }
            if calls <= followed:
                return
            for name, row, units in sorted(calls - followed):
                self._add_pasted(row, self._pasting.with_any_arguments(name, units))
            followed |= calls


if __name__ == "__main__":
    gc.disable()  # it would walk millions of objects, again and again, for nothing
    make(Target(Path(sys.argv[1])), Path(sys.argv[2]))
