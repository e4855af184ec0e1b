"""Which functions gcc inlined where, from the DWARF of a target's vmlinux or module.

pyelftools and readelf decode every entry, and take seconds for one unit. Nearly all of a unit is
types, so this steps over them, and reads only names and what was inlined.
"""

import posixpath
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from livesmith_kernel.binary.dwarf_entries import (
    INLINED,
    LINE_STRP,
    NAME,
    ORIGIN,
    SIBLING,
    STRING,
    STRP,
    SUBPROGRAM,
    Shape,
    entry_at,
    fixed_at,
    number_at,
    shapes_at,
)
from livesmith_kernel.binary.linked import Linked

_WANTED = (SIBLING, NAME, ORIGIN)


class _Unit(NamedTuple):
    start: int
    end: int
    first_entry: int
    abbreviations: int


def _shape_of(code: bytes, data: bytes, table: int) -> Shape:
    """One abbreviation, without reading the hundreds before it. Only their ends have two zeros."""
    at = table if data.startswith(code, table) else data.find(b"\0\0" + code, table) + 2
    if not any(code) or at < table or not data.startswith(code, at):
        raise ValueError("a unit of its DWARF has no abbreviation")
    return next(shapes_at(data, at, _WANTED))[1]


class DebugInfo:
    """Raises one of linked.ELF_ERRORS where the DWARF is of a kind that it does not read."""

    def __init__(self, linked: Linked) -> None:
        self._linked = linked
        self._info, self._base, self._end = linked.place(".debug_info")
        self._strings = {STRP: linked.place(".debug_str")}
        self._strings[LINE_STRP] = linked.place(".debug_line_str")
        self._holders: dict[_Unit, dict[str, tuple[str, ...]]] = {}

    def holders(self, source: str) -> dict[str, tuple[str, ...]]:
        """For each function inlined in a unit, the functions of their own that hold its code."""
        unit = self._unit_of(source)
        if unit not in self._holders:
            self._holders[unit] = self._read(unit)
        return self._holders[unit]

    def mentioning(self, name: str, sources: list[str]) -> list[str]:
        """Those of these units that may know a name. It is far quicker than reading them all."""
        strings, start, end = self._strings[STRP]
        wanted, offsets = name.encode() + b"\0", []
        at = strings.find(wanted, start, end)
        while at >= 0:  # the linker may have made it the tail of a longer name
            offsets.append((at - start).to_bytes(4, "little"))
            at = strings.find(wanted, at + 1, end)
        if self._linked.relocatable or len(wanted) <= 4:
            return sources if offsets or len(wanted) <= 4 else []
        return [
            source
            for source, unit in zip(sources, map(self._unit_of, sources), strict=True)
            if any(self._info.find(offset, unit.start, unit.end) >= 0 for offset in offsets)
        ]

    def _unit_of(self, source: str) -> _Unit:
        names = self._units.get(posixpath.basename(source), {})
        fitting = [n for n in names if n == source or n.endswith(f"/{source}")]
        if not fitting:
            raise ValueError(f"its debug information has no unit {source}")
        return names[min(fitting, key=len)]

    @cached_property
    def _abbreviations(self) -> bytes:
        return self._linked.data(".debug_abbrev")

    @cached_property
    def _units(self) -> dict[str, dict[str, _Unit]]:
        """By the base name of their source, and then by its path."""
        found: dict[str, dict[str, _Unit]] = defaultdict(dict)
        start = self._base
        while start < self._end:
            head = self._info[start : start + 4096]
            length, version = int.from_bytes(head[:4], "little"), head[4]
            if version not in (4, 5) or start + 4 + length > self._end:
                raise ValueError("the DWARF is not of version 4 or 5")
            at, first = (8, 12) if version == 5 else (6, 11)
            table = self._linked.debug_offset(start - self._base + at, fixed_at(head, STRP, at))
            unit = _Unit(start, start + 4 + length, first, table)
            at = number_at(head, first)[1]
            shape = _shape_of(head[first:at], self._abbreviations, table)
            if place := entry_at(head, at, shape)[0].get(NAME):
                name = posixpath.normpath(self._name(unit, head, *place))
                found[posixpath.basename(name)].setdefault(name, unit)
            start = unit.end
        return dict(found)

    def _name(self, unit: _Unit, data: bytes, form: int, at: int) -> str:
        if form == STRING:
            return data[at : data.index(0, at)].decode(errors="replace")
        strings, start, _ = self._strings[form]
        start += self._linked.debug_offset(unit.start - self._base + at, fixed_at(data, form, at))
        return strings[start : strings.find(b"\0", start)].decode(errors="replace")

    def _read(self, unit: _Unit) -> dict[str, tuple[str, ...]]:
        data = self._info[unit.start : unit.end]
        shapes = dict(shapes_at(self._abbreviations, unit.abbreviations, _WANTED))
        functions: dict[int, dict[int, tuple[int, int]]] = {}
        inlined: set[tuple[int, int]] = set()
        at, depth, holder = unit.first_entry, 0, None
        while at < len(data):
            start = at
            code, at = (data[at], at + 1) if data[at] < 0x80 else number_at(data, at)
            if not code:
                depth -= 1
                continue
            shape = shapes[code]
            attributes, at = entry_at(data, at, shape)
            if depth == 1:
                holder = start if shape.tag == SUBPROGRAM and shape.has_code else None
            if shape.tag == SUBPROGRAM:
                functions[start] = attributes
            elif shape.tag == INLINED and holder is not None:
                inlined.add((fixed_at(data, *attributes[ORIGIN]), holder))
            if depth == 1 and holder is None and SIBLING in attributes:
                at = max(fixed_at(data, *attributes[SIBLING]), at)
            else:
                depth += shape.has_children

        def name(entry: int) -> str:
            while NAME not in functions[entry]:
                entry = fixed_at(data, *functions[entry][ORIGIN])
            return self._name(unit, data, *functions[entry][NAME])

        names = {entry: name(entry) for entry in {entry for pair in inlined for entry in pair}}
        found: dict[str, set[str]] = defaultdict(set)
        for origin, outer in inlined:
            found[names[origin]].add(names[outer])
        return {key: tuple(sorted(value - {key})) for key, value in found.items()}
