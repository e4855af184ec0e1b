"""The functions of a target's vmlinux or module: where each lies, and whether ftrace can hook it.

vmlinux is hundreds of megabytes, so it is mapped, and only the tables that are asked for are read.
"""

import bisect
import mmap
import operator
import struct
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

_SECTION = struct.Struct("<IIQQQQ24x")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELA = struct.Struct("<Q4xIq")
_FUNCTION, _FILE = 2, 4
_RELOCATABLE, _COMPRESSED, _COMPRESSION_HEADER = 1, 0x800, 24
# The call to __fentry__ is a function's first instruction, or follows an endbr64.
_FENTRY_OFFSETS = (0, 4)
_TABLE_ENDS = (b"__start_mcount_loc", b"__stop_mcount_loc")
# What reading a file that is no x86-64 ELF, or a damaged one, can raise.
ELF_ERRORS = (OSError, ValueError, LookupError, struct.error, zlib.error)


class _Section(NamedTuple):
    name: str
    flags: int
    address: int
    offset: int
    size: int


@dataclass(frozen=True, slots=True)
class Function:
    file: str | None  # the base name of its source, for a static one
    section: str
    hookable: bool | None  # None if the object has no table of ftrace's call sites

    is_clone: bool  # a copy that gcc fitted to its callers, such as f.isra.0

    @property
    def runs_once(self) -> bool:
        return self.section.startswith((".init.", ".exit."))


class Linked:
    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self._map[:6] != b"\x7fELF\2\1":
            raise ValueError(f"{path.name} is not a 64-bit ELF file")
        kind, table, count, names = struct.unpack_from("<16xH22xQ12xHH", self._map)
        self.relocatable = kind == _RELOCATABLE
        rows = list(_SECTION.iter_unpack(self._map[table : table + count * _SECTION.size]))
        self._sections = [
            _Section(self._string(rows[names][4] + name), flags, address, offset, size)
            for name, _, flags, address, offset, size in rows
        ]
        self._by_name = {section.name: section for section in self._sections}

    def _string(self, start: int) -> str:
        return self._map[start : self._map.find(b"\0", start)].decode(errors="replace")

    def place(self, name: str) -> tuple[bytes | mmap.mmap, int, int]:
        """A buffer that holds a section, with where in it that starts and ends."""
        section = self._by_name.get(name)
        if section is None:
            return b"", 0, 0
        start, end = section.offset, section.offset + section.size
        if not section.flags & _COMPRESSED:
            return self._map, start, end
        data = zlib.decompress(self._map[start + _COMPRESSION_HEADER : end])
        return data, 0, len(data)

    def data(self, name: str) -> bytes:
        buffer, start, end = self.place(name)
        return buffer[start:end]

    def functions(self, name: str, file: str) -> list[Function]:
        """The copies of a source function, gcc's clones among them. `file` picks among statics."""
        found = self._functions.get(name, [])
        return [f for f in found if f.file == file] or [f for f in found if f.file is None]

    @cached_property
    def _functions(self) -> dict[str, list[Function]]:
        symbols, names = list(_SYMBOL.iter_unpack(self.data(".symtab"))), self.data(".strtab")
        sites = self._call_sites(symbols, names)
        found: dict[str, list[Function]] = defaultdict(list)
        file = None
        for at, info, _, home, value, _ in symbols:
            if info & 15 not in (_FUNCTION, _FILE):
                continue
            name = names[at : names.index(b"\0", at)].decode(errors="replace")
            if info & 15 == _FILE:
                file = name.rpartition("/")[2]
            elif 0 < home < len(self._sections) and ".cold" not in name:
                base = home if self.relocatable else 0
                hookable = any((base, value + offset) in sites for offset in _FENTRY_OFFSETS)
                function = Function(
                    None if info >> 4 else file,
                    self._sections[home].name,
                    hookable if sites or self.relocatable else None,
                    "." in name,
                )
                found[name.partition(".")[0]].append(function)
        return dict(found)

    def _call_sites(self, symbols: list[tuple[int, ...]], names: bytes) -> set[tuple[int, int]]:
        """Each as (section, offset) in a module, and as (0, address) in vmlinux."""
        if self.relocatable:
            relocations = _RELA.iter_unpack(self.data(".rela__mcount_loc"))
            return {(symbols[i][3], symbols[i][4] + addend) for _, i, addend in relocations}
        wanted = {names.find(name + b"\0") for name in _TABLE_ENDS}
        ends = sorted((symbol[4], symbol[3]) for symbol in symbols if symbol[0] in wanted)
        if len(ends) != len(_TABLE_ENDS):
            return set()
        section = self._sections[ends[0][1]]
        start, end = (section.offset + address - section.address for address, _ in ends)
        return {(0, address) for (address,) in struct.iter_unpack("<Q", self._map[start:end])}

    @cached_property
    def _debug_relocations(self) -> tuple[Sequence[int], Sequence[int]]:
        """The places in .debug_info that a linker is to fill, in order, and what goes there."""
        buffer, start, end = self.place(".rela.debug_info")
        words = memoryview(buffer)[start:end].cast("Q")
        places, addends = words[0::3], words[2::3]
        if all(map(operator.le, places, places[1:])):
            return places, addends
        pairs = sorted(zip(places, addends, strict=True))
        return [place for place, _ in pairs], [addend for _, addend in pairs]

    def debug_offset(self, position: int, stored: int) -> int:
        """The offset that .debug_info holds here.

        The compiler leaves a module's to relocations. RPM's `find-debuginfo -r` writes them in
        place and removes those relocations, so a place without one has its final value.
        """
        if not self.relocatable:
            return stored
        places, addends = self._debug_relocations
        index = bisect.bisect_left(places, position)
        return addends[index] if index < len(places) and places[index] == position else stored
