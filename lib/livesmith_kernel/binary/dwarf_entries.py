"""The one reader of DWARF's entries. It steps through them, and decodes only what is asked for.

pyelftools decodes every entry, and takes seconds for one unit. drgn finds a type by its name, and
can list neither types nor units nor inlined calls.
"""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from livesmith_kernel.binary.elf import ObjectFile, string_in

SUBPROGRAM, INLINED = 0x2E, 0x1D
SIBLING, NAME, LOW_PC, HIGH_PC, ORIGIN, RANGES = 0x01, 0x03, 0x11, 0x12, 0x31, 0x55
CALL_FILE, CALL_LINE = 0x58, 0x59
ADDRESS, STRING, SIGNED, STRP, LINE_STRP, IMPLICIT = 0x01, 0x08, 0x0D, 0x0E, 0x1F, 0x21
# The bytes that each form takes.
_SIZES = {0x01: 8, 0x05: 2, 0x06: 4, 0x07: 8, 0x0B: 1, 0x0C: 1, 0x0E: 4, 0x10: 4, 0x11: 1, 0x12: 2}
_SIZES |= {0x13: 4, 0x14: 8, 0x17: 4, 0x19: 0, 0x1E: 16, 0x1F: 4, 0x20: 8, 0x21: 0}
_NUMBERS = (0x0D, 0x0F, 0x15, 0x22, 0x23)
# Blocks, by the size of the length before them. 0 is a number of variable length.
_BLOCKS = {0x03: 2, 0x04: 4, 0x09: 0, 0x0A: 1, 0x18: 0}


class Shape(NamedTuple):
    """An abbreviation."""

    tag: int
    has_children: bool
    has_code: bool
    # (bytes to step over, attribute, form) for each attribute that is wanted or of no fixed size.
    steps: tuple[tuple[int, int, int], ...]
    tail: int
    # The values that stand in the abbreviation, and not in its entries.
    constants: Mapping[int, int]


def number_at(data: bytes, at: int) -> tuple[int, int]:
    """An unsigned number of variable length, and where it ends."""
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        shift, at = shift + 7, at + 1
    return value | data[at] << shift, at + 1


def signed_at(data: bytes, at: int) -> tuple[int, int]:
    value, end = number_at(data, at)
    return value - ((data[end - 1] >> 6 & 1) << 7 * (end - at)), end


def shapes_at(
    data: bytes, at: int, wanted: Collection[int], address_size: int = 8
) -> Iterator[tuple[int, Shape]]:
    while data[at]:
        code, at = number_at(data, at)
        tag, at = number_at(data, at)
        has_children, at = bool(data[at]), at + 1
        steps, skip, has_code, constants = [], 0, False, {}
        while data[at]:
            attribute, at = number_at(data, at)
            form, at = number_at(data, at)
            if form == IMPLICIT:
                constants[attribute], at = signed_at(data, at)
            has_code |= attribute in (LOW_PC, RANGES)
            if form in _SIZES and attribute not in wanted:
                skip += address_size if form == ADDRESS else _SIZES[form]
            else:
                steps.append((skip, attribute, form))
                skip = 0
        at += 2
        yield code, Shape(tag, has_children, has_code, tuple(steps), skip, constants)


def entry_at(data: bytes, at: int, shape: Shape) -> tuple[dict[int, tuple[int, int]], int]:
    """The form and place of each attribute in `steps`, and where the next entry begins."""
    found = {}
    for skip, attribute, form in shape.steps:
        at += skip
        found[attribute] = form, at
        at = at + _SIZES[form] if form in _SIZES else end_of(data, form, at)
    return found, at + shape.tail


def end_of(data: bytes, form: int, at: int) -> int:
    if form in _SIZES:
        return at + _SIZES[form]
    if form == STRING:
        return data.index(0, at) + 1
    if form in _NUMBERS:
        return number_at(data, at)[1]
    if width := _BLOCKS[form]:
        return at + width + int.from_bytes(data[at : at + width], "little")
    return sum(number_at(data, at))


def fixed_at(data: bytes, form: int, at: int) -> int:
    return int.from_bytes(data[at : at + _SIZES[form]], "little")


def constant_at(data: bytes, form: int, at: int) -> int:
    if form in _NUMBERS:
        return (signed_at if form == SIGNED else number_at)(data, at)[0]
    return fixed_at(data, form, at)


class Unit(NamedTuple):
    """A compilation unit. It starts and ends in `Units.info`."""

    start: int
    end: int
    first_entry: int  # from its start
    abbreviations: int
    address_size: int


class Units:
    """Raises one of elf.ELF_ERRORS where the DWARF is of a kind that it does not read."""

    def __init__(self, file: ObjectFile) -> None:
        self._file, self._section = file, file.index(".debug_info")
        self.info, self._base, self._end = file.extent(".debug_info")
        self.strings = {STRP: file.extent(".debug_str"), LINE_STRP: file.extent(".debug_line_str")}
        self._abbreviations = file.data(".debug_abbrev")

    def __iter__(self) -> Iterator[Unit]:
        start = self._base
        while start < self._end:
            head = self.info[start : start + 12]
            end, version = start + 4 + int.from_bytes(head[:4], "little"), head[4]
            if not 2 <= version <= 5 or end > self._end:
                raise ValueError("it is not 32-bit DWARF of a version from 2 to 5")
            at, size, first = (8, 7, 12) if version == 5 else (6, 10, 11)
            yield Unit(start, end, first, self._offset(start, head, at), head[size])
            start = end

    def named(self) -> Iterator[tuple[str, Unit]]:
        """Each with the name of its source, as the compiler was given it."""
        for unit in self:
            head = self.info[unit.start : unit.start + 4096]
            at = number_at(head, unit.first_entry)[1]
            shape = self._shape(unit, head[unit.first_entry : at])
            if place := entry_at(head, at, shape)[0].get(NAME):
                yield self.string(unit, head, *place), unit

    def read(self, unit: Unit, wanted: Collection[int]) -> tuple[bytes, dict[int, Shape]]:
        """Its bytes, in which its references count, and its abbreviations by their codes."""
        shapes = shapes_at(self._abbreviations, unit.abbreviations, wanted, unit.address_size)
        return self.info[unit.start : unit.end], dict(shapes)

    def string(self, unit: Unit, data: bytes, form: int, at: int) -> str:
        if form == STRING:
            return string_in(data, at)
        strings, start, _ = self.strings[form]
        return string_in(strings, start + self._offset(unit.start, data, at))

    def _offset(self, start: int, data: bytes, at: int) -> int:
        """An offset into another section, which the compiler leaves to a relocation.

        RPM's `find-debuginfo -r` writes those of a module in place and removes the relocations,
        so a place without one has its final value.
        """
        if self._file.is_relocatable and (
            found := self._file.relocation_table(self._section).at(start - self._base + at)
        ):
            return found[1]
        return int.from_bytes(data[at : at + 4], "little")

    def _shape(self, unit: Unit, code: bytes) -> Shape:
        """One abbreviation, without reading the hundreds before it. Only their ends have two 0s."""
        data, table = self._abbreviations, unit.abbreviations
        at = table if data.startswith(code, table) else data.find(b"\0\0" + code, table) + 2
        if not any(code) or at < table or not data.startswith(code, at):
            raise ValueError("a unit of its DWARF has no abbreviation")
        return next(shapes_at(data, at, (NAME,), unit.address_size))[1]
