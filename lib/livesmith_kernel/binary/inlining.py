"""Which functions gcc inlined where, from the DWARF of a target's vmlinux or module.

Nearly all of a unit is types, so this steps over them, and reads only names and what was inlined.
"""

import posixpath
from collections import defaultdict
from functools import cached_property

from livesmith_kernel.binary.dwarf_entries import (
    INLINED,
    NAME,
    ORIGIN,
    SIBLING,
    STRP,
    SUBPROGRAM,
    Unit,
    Units,
    entry_at,
    fixed_at,
    number_at,
)
from livesmith_kernel.binary.elf import ObjectFile

_WANTED = (SIBLING, NAME, ORIGIN)


class DebugInfo:
    """Raises one of elf.ELF_ERRORS where the DWARF is of a kind that it does not read."""

    def __init__(self, file: ObjectFile) -> None:
        self._file, self._dwarf = file, Units(file)
        self._holders: dict[Unit, dict[str, tuple[str, ...]]] = {}

    def holders(self, source: str) -> dict[str, tuple[str, ...]]:
        """For each function inlined in a unit, the functions of their own that hold its code."""
        unit = self._unit_of(source)
        if unit not in self._holders:
            self._holders[unit] = self._read(unit)
        return self._holders[unit]

    def mentioning(self, name: str, sources: list[str]) -> list[str]:
        """Those of these units that may know a name. It is far quicker than reading them all."""
        strings, start, end = self._dwarf.strings[STRP]
        wanted, offsets = name.encode() + b"\0", []
        at = strings.find(wanted, start, end)
        while at >= 0:  # the linker may have made it the tail of a longer name
            offsets.append((at - start).to_bytes(4, "little"))
            at = strings.find(wanted, at + 1, end)
        if self._file.is_relocatable or len(wanted) <= 4:
            return sources if offsets or len(wanted) <= 4 else []
        return [
            source
            for source, unit in zip(sources, map(self._unit_of, sources), strict=True)
            if any(self._dwarf.info.find(offset, unit.start, unit.end) >= 0 for offset in offsets)
        ]

    def _unit_of(self, source: str) -> Unit:
        names = self._units.get(posixpath.basename(source), {})
        fitting = [n for n in names if n == source or n.endswith(f"/{source}")]
        if not fitting:
            raise ValueError(f"its debug information has no unit {source}")
        return names[min(fitting, key=len)]

    @cached_property
    def _units(self) -> dict[str, dict[str, Unit]]:
        """By the base name of their source, and then by its path."""
        found: dict[str, dict[str, Unit]] = defaultdict(dict)
        for source, unit in self._dwarf.named():
            name = posixpath.normpath(source)
            found[posixpath.basename(name)].setdefault(name, unit)
        return dict(found)

    def _read(self, unit: Unit) -> dict[str, tuple[str, ...]]:
        data, shapes = self._dwarf.read(unit, _WANTED)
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
            return self._dwarf.string(unit, data, *functions[entry][NAME])

        names = {entry: name(entry) for entry in {entry for pair in inlined for entry in pair}}
        found: dict[str, set[str]] = defaultdict(set)
        for origin, outer in inlined:
            found[names[origin]].add(names[outer])
        return {key: tuple(sorted(value - {key})) for key, value in found.items()}
