"""Follows a patch's changes through the index, to the units that may compile differently."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache

from livesmith_kernel.apply import Application
from livesmith_kernel.header_index.conditions import EVERY, branch_units
from livesmith_kernel.header_index.declarations import Reader, Reading
from livesmith_kernel.header_index.directives import (
    Directive,
    Macro,
    clean,
    directives,
    is_exotic,
)
from livesmith_kernel.header_index.include_guards import IncludeGuards
from livesmith_kernel.header_index.items import Item, Kind, items
from livesmith_kernel.header_index.store import Index
from livesmith_kernel.header_index.top_level_pieces import cut
from livesmith_kernel.target import Target, Unit


def suspects(index: Index, target: Target, application: Application) -> list[Unit]:
    """Of the units that may read a changed file, those that are not proven to stay as they are."""
    try:
        found = _Patch(index, target, application).suspects()
    except RecursionError:  # the patch nests more deeply than we can read
        found = EVERY
    places = {unit: place for place, unit in enumerate(target.units)}
    return [unit for unit in target.reach(application.changed) if found >> places[unit] & 1]


class Propagation:
    """The units in which each name may mean something else, and those that this makes suspects."""

    def __init__(self, index: Index, reader: Reader) -> None:
        self._index = index
        self._reader = reader
        # The paths and texts of the items that the patch takes away.
        self.removed: set[tuple[str, str]] = set()
        self._row = cache(index.row)
        self._readings: dict[int, Reading] = {}
        # By name, and by whether it is as a macro that its expansion may differ.
        self._changed: dict[tuple[str, bool], int] = defaultdict(int)
        self._pending: dict[tuple[str, bool], int] = defaultdict(int)
        # Enums that a list of names has reached, which may not be left with any of those names.
        self._enums: dict[int, set[str] | None] = {}
        self.suspects = index.unread

    def change(self, name: str, units: int, *, as_macro: bool = False) -> None:
        units &= ~(self.suspects | self._changed[name, as_macro])
        if units:
            self._changed[name, as_macro] |= units
            self._pending[name, as_macro] |= units

    def declare(self, reading: Reading, units: int) -> None:
        self.suspects |= reading.emitting & units
        for name in reading.names:
            self.change(name, units)

    def follow(self) -> int:
        while self._pending:
            name, as_macro = key = next(iter(self._pending))
            units = self._pending.pop(key)
            for row in self._index.spelling(name) if units & ~self.suspects else ():
                self._reach(row, units, as_macro)
            for shape in self._index.shapes(name) if units & ~self.suspects else ():
                for row, pasting in self._index.pasting(shape):
                    self._reach(row, units & pasting, as_macro)
            for row, names in self._enums.items() if not self._pending else ():
                for units in filter(None, (self._changed.get((n, False)) for n in names or ())):
                    self._reach(row, units, as_macro=True)
        return self.suspects

    def _reach(self, number: int, units: int, as_macro: bool) -> None:
        row = self._row(number)
        units &= row.units & ~self.suspects
        if not units or (row.kind is Kind.CODE and (row.path, row.text) in self.removed):
            return
        if row.kind is Kind.DEFINE:
            self.change(row.text, units, as_macro=as_macro)
        elif row.kind is Kind.CODE:
            self.suspects |= units & row.nested
            if not as_macro and number not in self._enums:
                self._enums[number] = self._reader.enum_words(row.text, row.units)
            if not as_macro and self._enums[number] is not None:
                return
            if number not in self._readings:
                self._readings[number] = self._reader.read(row.text, row.units & ~self.suspects)
            self.declare(self._readings[number], units)
        elif as_macro or row.kind is not Kind.CONDITION:
            self.suspects |= units


class _Text:
    """One side of a changed header."""

    def __init__(self, source: str | None) -> None:
        self.text = clean(source or "")
        found = None if source is None or is_exotic(source) else directives(self.text)
        self.readable = found is not None
        self.directives = found or []
        self.items: list[Item] = []

    def at(self, item: Item) -> Directive:
        return next(directive for directive in self.directives if directive.start == item.start)


class _Patch:
    def __init__(self, index: Index, target: Target, application: Application) -> None:
        self._index = index
        self._headers = {
            path: (_Text(application.before[path]), _Text(application.after[path]))
            for path in application.changed
            if path.endswith(".h")
        }
        self._others = [path for path in application.changed if path not in self._headers]
        self._unsure = {
            directive.name
            for pair in self._headers.values()
            for side in pair
            for directive in side.directives
            if directive.keyword in ("define", "undef")
        }
        self._guards = IncludeGuards(index, target, self._defined, application.changed)
        old, new = (self._live_macros(side) for side in (0, 1))
        self._gone = {macro.definition for macro in old} - {macro.definition for macro in new}
        self._added: dict[str, list[Macro]] = defaultdict(list)
        for macro in new:
            for known in index.macros(macro.name):
                macro.units &= ~known.units if known.definition == macro.definition else EVERY
            self._added[macro.name] += [macro] if macro.units else []
        self._readers = Reader(index.macros), Reader(self._macros_after)
        self._either = Reader(self._macros_either_way)
        self._propagation = Propagation(index, self._either)

    def _defined(self, name: str) -> tuple[int, int]:
        """What holds both before the patch and after it."""
        return (EVERY, EVERY) if name in self._unsure else self._index.defined(name)

    def _live_macros(self, side: int) -> list[Macro]:
        found = []
        for path, pair in self._headers.items():
            listed = pair[side].directives
            taken = branch_units(listed, self._index.file(path)[0], self._defined)
            found += [Macro.parse(d.rest, taken[d.under]) for d in listed if d.keyword == "define"]
        return [macro for macro in found if macro.units]

    def _macros_either_way(self, name: str) -> list[Macro]:
        return self._index.macros(name) + self._added[name]

    def _macros_after(self, name: str) -> list[Macro]:
        """A definition that another file has too is kept, as we cannot tell the two apart."""
        found = self._macros_either_way(name)
        copies = Counter(macro.definition for macro in found)
        return [m for m in found if m.definition not in self._gone or copies[m.definition] > 1]

    def suspects(self) -> int:
        for path in self._others:
            self._propagation.suspects |= self._index.file(path)[0]
        for path, (old, new) in self._headers.items():
            units, _ = self._index.file(path)
            if not (self._cut(old, units) and self._cut(new, units)):
                self._propagation.suspects |= units
                continue
            unchanged = _unchanged(old.items, new.items)
            for side, kept, reader in zip((old, new), unchanged, self._readers, strict=True):
                for item in side.items:
                    if item not in kept and item.units:
                        self._change(path, side, item, kept, reader)
            gone = {item.code for item in old.items if item.kind is Kind.CODE and item.units}
            gone -= {item.code for item in new.items}
            self._propagation.removed |= {(path, code) for code in gone}
        return self._propagation.follow()

    def _cut(self, side: _Text, units: int) -> bool:
        if not side.readable:
            return False
        taken = branch_units(side.directives, units, self._defined)
        c_units = units & ~self._index.assembly
        endings, unbalanced = self._either.endings, self._index.unbalanced
        found = cut(side.text, side.directives, taken, c_units, endings, unbalanced)
        side.items = sorted(items(side.directives, found.pieces, taken))
        if not found.closed:
            self._propagation.suspects |= units
        return True

    def _change(self, path: str, side: _Text, item: Item, kept: set[Item], reader: Reader) -> None:
        propagation = self._propagation
        if item.kind in (Kind.DEFINE, Kind.UNDEF):
            macro = Macro.parse(item.text, item.units)
            propagation.change(macro.name, item.units, as_macro=True)
            if not macro.balanced or not macro.words.isdisjoint(self._index.unbalanced):
                propagation.suspects |= item.units
        elif item.kind is Kind.CODE:
            propagation.suspects |= item.units & self._index.file(path)[1]
            propagation.declare(
                reader.read(item.code, item.units & ~propagation.suspects), item.units
            )
        elif item.kind is Kind.INCLUDE:
            earlier = (
                side.at(other)
                for other in side.items
                if other.kind is Kind.INCLUDE and other.start < item.start and other in kept
                if _is_read_with(other, item, side)
            )
            if not self._guards.does_nothing(path, side.at(item), earlier, item.units):
                propagation.suspects |= item.units
        elif item.kind is Kind.OPAQUE:
            propagation.suspects |= item.units


def _is_read_with(earlier: Item, item: Item, side: _Text) -> bool:
    branch = side.at(item).under
    while branch >= 0 and branch != side.at(earlier).under:
        branch = side.directives[branch].under
    return branch == side.at(earlier).under


def _unchanged(old: Sequence[Item], new: Sequence[Item]) -> tuple[set[Item], set[Item]]:
    """The items that keep their text, their order and the very same conditionals."""
    matcher = SequenceMatcher(None, list(map(_key, old)), list(map(_key, new)), autojunk=False)
    same: dict[Item, Item] = {}
    conditions: dict[int, int] = {}
    for first, second, count in matcher.get_matching_blocks():
        for before, after in zip(old[first : first + count], new[second:], strict=False):
            if tuple(map(conditions.get, before.governed_by)) == after.governed_by:
                same[before] = after
                if before.kind is Kind.CONDITION:
                    conditions[before.start] = after.start
    return set(same), set(same.values())


def _key(item: Item) -> tuple[Kind, str]:
    lines = (" ".join(line.split()) for line in item.text.split("\n"))
    return item.kind, "\n".join(filter(None, lines))
