"""The source lines that an object's DWARF gives for the code of a few of its sections.

With -ffunction-sections, each function has a sequence of its own in the line table, and the
relocations say where. So nearly all of a large unit is never decoded.
"""

import posixpath
from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

from livesmith_kernel.binary import dwarf_entries as entries
from livesmith_kernel.binary.dwarf_entries import constant_at, end_of, entry_at, number_at
from livesmith_kernel.binary.section_offsets import Relocatable, offset_of, section_of

_WANTED = (
    *(entries.SIBLING, entries.LOW_PC, entries.HIGH_PC, entries.RANGES),
    *(entries.CALL_FILE, entries.CALL_LINE),
)
_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _SET_COLUMN, _NEGATE_STMT = range(1, 7)
_CONST_ADD_PC, _FIXED_ADVANCE_PC = 8, 9
_END_SEQUENCE, _SET_ADDRESS, _SET_DISCRIMINATOR = 1, 2, 4
_PATH, _DIRECTORY = 1, 2
_OFFSET_PAIR, _BASE_ADDRESS, _START_END, _START_LENGTH = range(4, 8)


class Row(NamedTuple):
    """It holds from its place to that of the next row, which may be the same."""

    place: int
    file: str
    line: int
    is_stmt: bool
    # It says what the row before it said. gcc writes such rows for code that has no line.
    repeats: bool


class InlinedCall(NamedTuple):
    start: int
    end: int
    file: str
    line: int


class DebugLines:
    """Files are named from the folder of the compilation. Raises one of elf.ELF_ERRORS."""

    def __init__(self, built: Relocatable) -> None:
        self._built = built
        data = self._table = built.data(".debug_line")
        self._target = partial(built.target, built.index(".debug_line"))
        self._version = int.from_bytes(data[4:6], "little")
        if self._version not in (3, 4, 5) or int.from_bytes(data[:4], "little") + 4 != len(data):
            raise ValueError("it does not have one line table of 32-bit DWARF 4 or 5")
        at = 8 if self._version == 5 else 6
        self._program = at + 4 + int.from_bytes(data[at : at + 4], "little")
        at += 5 + (self._version > 3)
        self._is_stmt, self._line_range, self._special = bool(data[at]), data[at + 2], data[at + 3]
        self._line_base = int.from_bytes(data[at + 1 : at + 2], signed=True)
        self._operands = data[at + 3 : at + 3 + self._special]
        read = self._files_5 if self._version == 5 else self._files_4
        self._files = [posixpath.normpath(path) for path in read(at + 3 + self._special)]

    def _files_4(self, at: int) -> Iterator[str]:
        data, folders = self._table, [""]
        while data[at]:
            folders.append(self._string(entries.STRING, at))
            at = data.index(0, at) + 1
        at += 1
        yield ""
        while data[at]:
            name = self._string(entries.STRING, at)
            folder, at = number_at(data, data.index(0, at) + 1)
            at = number_at(data, number_at(data, at)[1])[1]
            yield posixpath.join(folders[folder], name)

    def _files_5(self, at: int) -> Iterator[str]:
        listed, at = self._listing(at)
        folders = ["", *(self._string(*folder[_PATH]) for folder in listed[1:])]
        for file in self._listing(at)[0]:
            folder = folders[constant_at(self._table, *file[_DIRECTORY])]
            yield posixpath.join(folder, self._string(*file[_PATH]))

    def _listing(self, at: int) -> tuple[list[dict[int, tuple[int, int]]], int]:
        data, formats, found = self._table, [], []
        count, at = data[at], at + 1
        for _ in range(count):
            content, at = number_at(data, at)
            form, at = number_at(data, at)
            formats.append((content, form))
        count, at = number_at(data, at)
        for _ in range(min(count, len(data))):
            fields = {}
            for content, form in formats:
                fields[content], at = (form, at), end_of(data, form, at)
            found.append(fields)
        return found, at

    def _string(self, form: int, at: int) -> str:
        data = self._table
        if form != entries.STRING:
            data = self._built.data(".debug_str" if form == entries.STRP else ".debug_line_str")
            at = offset_of(_relocated(self._target(at)))
        return data[at : data.index(0, at)].decode(errors="replace")

    def rows(self, sections: Collection[int]) -> list[Row]:
        """In order. Each sequence ends with a row that has no file."""
        found: list[Row] = []
        done = self._program
        for offset, target in self._built.targets(self._built.index(".debug_line")):
            if offset >= done and section_of(target) in sections:
                ending = self._table.rfind(b"\0\1\1", done, offset)
                done = self._sequence(ending + 3 if ending >= 0 else done, found)
        return sorted(found, key=lambda row: (row.place, bool(row.file)))

    def _sequence(self, at: int, found: list[Row]) -> int:
        data, special = self._table, self._special
        address, file, line, column, discriminator, is_stmt = 0, 1, 1, 0, 0, self._is_stmt
        last = None
        while True:
            code, at = data[at], at + 1
            if code >= special:
                step, lines = divmod(code - special, self._line_range)
                address, line = address + step, line + self._line_base + lines
            if code >= special or code == _COPY:
                said = file, line, column, discriminator
                found.append(Row(address, self._files[file], line, is_stmt, said == last))
                last, discriminator = said, 0
            elif code == 0:
                length, at = number_at(data, at)
                if data[at] == _END_SEQUENCE:
                    found.append(Row(address, "", 0, False, False))
                    return at + length
                if data[at] == _SET_ADDRESS:
                    address = _relocated(self._target(at + 1))
                elif data[at] == _SET_DISCRIMINATOR:
                    discriminator = number_at(data, at + 1)[0]
                at += length
            elif code == _NEGATE_STMT:
                is_stmt = not is_stmt
            elif code == _CONST_ADD_PC:
                address += (255 - special) // self._line_range
            elif code == _FIXED_ADVANCE_PC:
                address, at = address + int.from_bytes(data[at : at + 2], "little"), at + 2
            else:
                start, value = at, 0
                for _ in range(self._operands[code]):
                    value, at = number_at(data, at)
                if code == _ADVANCE_PC:
                    address += value
                elif code == _ADVANCE_LINE:
                    line += entries.signed_at(data, start)[0]
                elif code == _SET_FILE:
                    file = value
                elif code == _SET_COLUMN:
                    column = value

    def inlined_calls(self, sections: Collection[int], files: Collection[str]) -> list[InlinedCall]:
        """The code that took the place of calls in these files. An outer call comes first."""
        built, found = self._built, list[InlinedCall]()
        data = built.data(".debug_info")
        target = partial(built.target, built.index(".debug_info"))
        if data[4] not in (4, 5) or int.from_bytes(data[:4], "little") + 4 != len(data):
            raise ValueError("it does not have one unit of 32-bit DWARF 4 or 5")
        shapes = dict(entries.shapes_at(built.data(".debug_abbrev"), 0, _WANTED))
        lists = ".debug_rnglists" if data[4] == 5 else ".debug_ranges"
        read = (
            _RangeLists(built, lists).read_5 if data[4] == 5 else _RangeLists(built, lists).read_4
        )

        def value(attribute: int) -> int:
            if attribute in shape.constants:
                return shape.constants[attribute]
            return constant_at(data, *attributes[attribute])

        def ranges() -> list[tuple[int, int]]:
            if entries.RANGES in attributes:
                start = _relocated(target(attributes[entries.RANGES][1]))
                return list(read(offset_of(start)))
            start = _relocated(target(attributes[entries.LOW_PC][1]))
            return [(start, start + value(entries.HIGH_PC))]

        at, depth, wanted = 12 if data[4] == 5 else 11, 0, False
        while at < len(data):
            code, at = (data[at], at + 1) if data[at] < 0x80 else number_at(data, at)
            if not code:
                depth -= 1
                continue
            shape = shapes[code]
            attributes, at = entry_at(data, at, shape)
            if depth == 1:
                wanted = shape.tag == entries.SUBPROGRAM and shape.has_code
                wanted = wanted and any(section_of(start) in sections for start, _ in ranges())
                if not wanted and entries.SIBLING in attributes:
                    at = max(value(entries.SIBLING), at)
                    continue
            elif wanted and shape.tag == entries.INLINED and shape.has_code:
                file = (
                    self._files[value(entries.CALL_FILE)] if entries.CALL_FILE in attributes else ""
                )
                if file in files:
                    line = value(entries.CALL_LINE)
                    found += (InlinedCall(start, end, file, line) for start, end in ranges())
            depth += shape.has_children
        return found


class _RangeLists:
    def __init__(self, built: Relocatable, section: str) -> None:
        self._data = built.data(section)
        self._target = partial(built.target, built.index(section))

    def read_5(self, at: int) -> Iterator[tuple[int, int]]:
        data, base = self._data, None
        while kind := data[at]:
            if kind == _OFFSET_PAIR:
                start, at = number_at(data, at + 1)
                end, at = number_at(data, at)
                yield _relocated(base) + start, _relocated(base) + end
                continue
            start, at = _relocated(self._target(at + 1)), at + 9
            if kind == _BASE_ADDRESS:
                base = start
            elif kind == _START_END:
                yield start, _relocated(self._target(at))
                at += 8
            elif kind == _START_LENGTH:
                length, at = number_at(data, at)
                yield start, start + length
            else:
                raise ValueError(f"a list of ranges has an entry of kind {kind}")

    def read_4(self, at: int) -> Iterator[tuple[int, int]]:
        while (start := self._target(at)) is not None:
            yield start, _relocated(self._target(at + 8))
            at += 16
        if self._data[at : at + 16] != bytes(16):
            raise ValueError("a list of ranges counts from a base")


def _relocated(target: int | None) -> int:
    if target is None:
        raise ValueError("an address in its DWARF has no relocation")
    return target
