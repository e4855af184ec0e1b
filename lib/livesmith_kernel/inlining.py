"""Which functions gcc inlined where, from the DWARF of a target's vmlinux or module.

pyelftools and readelf decode every entry, and take seconds for one unit. Nearly all of a unit is
types, so this steps over them, and reads only names and what was inlined.
"""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from livesmith_kernel.linked import Linked

_SUBPROGRAM, _INLINED = 0x2E, 0x1D
_SIBLING, _NAME, _LOW_PC, _ORIGIN, _RANGES = 0x01, 0x03, 0x11, 0x31, 0x55
_STRING, _STRP, _LINE_STRP, _IMPLICIT = 0x08, 0x0E, 0x1F, 0x21
# The bytes that each form takes, in 32-bit DWARF 4 and 5.
_SIZES = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 4, 0x11: 1, 0x12: 2}
_SIZES |= {0x13: 4, 0x14: 8, 0x17: 4, 0x19: 0, 0x1E: 16, 0x1F: 4, 0x20: 8, 0x21: 0}
_NUMBERS = (0x0D, 0x0F, 0x15, 0x22, 0x23)
# Blocks, by the size of the length before them. 0 is a number of variable length.
_BLOCKS = {0x03: 2, 0x04: 4, 0x09: 0, 0x0A: 1, 0x18: 0}


class _Shape(NamedTuple):
    tag: int
    has_children: bool
    has_code: bool
    # (bytes to step over, attribute, form) for each attribute that is wanted or of no fixed size.
    steps: tuple[tuple[int, int, int], ...]
    tail: int


class _Unit(NamedTuple):
    start: int
    end: int
    first_entry: int
    abbreviations: int


def _number(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return value | data[at] << shift, at + 1


def _shapes(data: bytes, at: int) -> Iterator[tuple[int, _Shape]]:
    while data[at]:
        code, at = _number(data, at)
        tag, at = _number(data, at)
        has_children, at = bool(data[at]), at + 1
        steps, skip, has_code = [], 0, False
        while data[at]:
            attribute, at = _number(data, at)
            form, at = _number(data, at)
            if form == _IMPLICIT:
                at = _number(data, at)[1]
            has_code |= attribute in (_LOW_PC, _RANGES)
            if form in _SIZES and attribute not in (_SIBLING, _NAME, _ORIGIN):
                skip += _SIZES[form]
            else:
                steps.append((skip, attribute, form))
                skip = 0
        at += 2
        yield code, _Shape(tag, has_children, has_code, tuple(steps), skip)


def _shape_of(code: bytes, data: bytes, table: int) -> _Shape:
    """One abbreviation, without reading the hundreds before it. Only their ends have two zeros."""
    at = table if data.startswith(code, table) else data.find(b"\0\0" + code, table) + 2
    if not any(code) or at < table or not data.startswith(code, at):
        raise ValueError("a unit of its DWARF has no abbreviation")
    return next(_shapes(data, at))[1]


def _entry(data: bytes, at: int, shape: _Shape) -> tuple[dict[int, tuple[int, int]], int]:
    """The form and place of each attribute in `steps`, and where the next entry begins."""
    found = {}
    for skip, attribute, form in shape.steps:
        at += skip
        found[attribute] = form, at
        if form in _SIZES:
            at += _SIZES[form]
        elif form == _STRING:
            at = data.index(0, at) + 1
        elif form in _NUMBERS:
            at = _number(data, at)[1]
        elif width := _BLOCKS[form]:
            at += width + int.from_bytes(data[at : at + width], "little")
        else:
            at = sum(_number(data, at))
    return found, at + shape.tail


def _fixed(data: bytes, form: int, at: int) -> int:
    return int.from_bytes(data[at : at + _SIZES[form]], "little")


class DebugInfo:
    """Raises one of linked.ELF_ERRORS where the DWARF is of a kind that it does not read."""

    def __init__(self, linked: Linked) -> None:
        self._linked = linked
        self._info, self._base, self._end = linked.place(".debug_info")
        self._strings = {_STRP: linked.place(".debug_str")}
        self._strings[_LINE_STRP] = linked.place(".debug_line_str")
        self._holders: dict[_Unit, dict[str, tuple[str, ...]]] = {}

    def holders(self, source: str) -> dict[str, tuple[str, ...]]:
        """For each function inlined in a unit, the functions of their own that hold its code."""
        unit = self._unit_of(source)
        if unit not in self._holders:
            self._holders[unit] = self._read(unit)
        return self._holders[unit]

    def mentioning(self, name: str, sources: list[str]) -> list[str]:
        """Those of these units that may know a name. It is far quicker than reading them all."""
        strings, start, end = self._strings[_STRP]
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
            table = self._linked.debug_offset(start - self._base + at, _fixed(head, _STRP, at))
            unit = _Unit(start, start + 4 + length, first, table)
            at = _number(head, first)[1]
            shape = _shape_of(head[first:at], self._abbreviations, table)
            if place := _entry(head, at, shape)[0].get(_NAME):
                name = posixpath.normpath(self._name(unit, head, *place))
                found[posixpath.basename(name)].setdefault(name, unit)
            start = unit.end
        return dict(found)

    def _name(self, unit: _Unit, data: bytes, form: int, at: int) -> str:
        if form == _STRING:
            return data[at : data.index(0, at)].decode(errors="replace")
        strings, start, _ = self._strings[form]
        start += self._linked.debug_offset(unit.start - self._base + at, _fixed(data, form, at))
        return strings[start : strings.find(b"\0", start)].decode(errors="replace")

    def _read(self, unit: _Unit) -> dict[str, tuple[str, ...]]:
        data = self._info[unit.start : unit.end]
        shapes = dict(_shapes(self._abbreviations, unit.abbreviations))
        functions: dict[int, dict[int, tuple[int, int]]] = {}
        inlined: set[tuple[int, int]] = set()
        at, depth, holder = unit.first_entry, 0, None
        while at < len(data):
            start = at
            code, at = (data[at], at + 1) if data[at] < 0x80 else _number(data, at)
            if not code:
                depth -= 1
                continue
            shape = shapes[code]
            attributes, at = _entry(data, at, shape)
            if depth == 1:
                holder = start if shape.tag == _SUBPROGRAM and shape.has_code else None
            if shape.tag == _SUBPROGRAM:
                functions[start] = attributes
            elif shape.tag == _INLINED and holder is not None:
                inlined.add((_fixed(data, *attributes[_ORIGIN]), holder))
            if depth == 1 and holder is None and _SIBLING in attributes:
                at = max(_fixed(data, *attributes[_SIBLING]), at)
            else:
                depth += shape.has_children

        def name(entry: int) -> str:
            while _NAME not in functions[entry]:
                entry = _fixed(data, *functions[entry][_ORIGIN])
            return self._name(unit, data, *functions[entry][_NAME])

        names = {entry: name(entry) for entry in {entry for pair in inlined for entry in pair}}
        found: dict[str, set[str]] = defaultdict(set)
        for origin, outer in inlined:
            found[names[origin]].add(names[outer])
        return {key: tuple(sorted(value - {key})) for key, value in found.items()}
