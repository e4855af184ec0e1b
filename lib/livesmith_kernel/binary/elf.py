"""The one reader of ELF files: their sections, symbols and relocations.

It unpacks whole tables at once, which pyelftools does entry by entry. It imports only the standard
library, since the builder also runs it inside its sandbox.
"""

import bisect
import hashlib
import mmap
import operator
import re
import struct
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

SHT_RELA, SHT_NOBITS = 4, 8
SHN_UNDEF, SHN_LIVEPATCH = 0, 0xFF20
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_STRINGS, SHF_COMPRESSED = 1, 2, 4, 0x20, 0x800
STT_OBJECT, STT_FUNC, STT_SECTION, STT_FILE = 1, 2, 3, 4
RELA = struct.Struct("<QIIq")  # offset, type, symbol, addend
SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
# What reading a file that is no x86 ELF, or a damaged one, can raise.
ELF_ERRORS = (OSError, ValueError, LookupError, struct.error, zlib.error)

_SYMBOL = struct.Struct("<IBxHQQ")
# The file's type, its section table, that table's length, and its table of names. Then a row of
# the section table, and the size of a compressed section's header. Only the vDSO has 32 bits.
_CLASSES = {
    b"\x7fELF\2\1": (struct.Struct("<16xH22xQ12xHH"), SECTION_HEADER, 24),
    b"\x7fELF\1\1": (struct.Struct("<16xH14xI12xHH"), struct.Struct("<10I"), 12),
}
_ET_REL, _IN_SECTION_ZERO, _NT_GNU_BUILD_ID = 1, 0xFFFF, 3
# Tables of line numbers and notes for build tools, which move when a comment does.
_INERT_SECTION = re.compile(r"__bug_table|__dyndbg|\.discard|\.note|\.eh_frame")

Buffer = bytes | mmap.mmap
# Where its name is, st_info, its section, its value and its size. vmlinux has too many for a class.
SymbolEntry = tuple[int, int, int, int, int]


class ElfError(ValueError):
    """The file is not ELF, or is damaged."""


class Section(NamedTuple):
    """Its name, and then the fields of SECTION_HEADER."""

    name: str
    name_offset: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int

    def stored_in(self, data: Buffer) -> bytes:
        is_stored = self.kind and self.kind != SHT_NOBITS
        return data[self.offset : self.offset + self.size] if is_stored else b""


class RelocationTable:
    """By offset. The debug sections have so many relocations that none is unpacked until needed."""

    def __init__(self, table: bytes) -> None:
        if len(table) % RELA.size:
            raise ElfError("a table of relocations is cut short")
        words = memoryview(table).cast("q")
        self._offsets: Sequence[int] = words[0::3]
        self._infos: Sequence[int] = words[1::3]
        self._addends: Sequence[int] = words[2::3]
        if not all(map(operator.le, self._offsets, self._offsets[1:])):
            rows = sorted(zip(self._offsets, self._infos, self._addends, strict=True))
            self._offsets, self._infos, self._addends = zip(*rows, strict=True)

    def __iter__(self) -> Iterator[tuple[int, int, int, int]]:
        """The fields of RELA."""
        for offset, info, addend in zip(self._offsets, self._infos, self._addends, strict=True):
            yield offset, info & 0xFFFFFFFF, info >> 32, addend

    def at(self, offset: int) -> tuple[int, int] | None:
        """The symbol and the addend."""
        row = bisect.bisect_left(self._offsets, offset)
        if row == len(self._offsets) or self._offsets[row] != offset:
            return None
        return self._infos[row] >> 32, self._addends[row]


class ObjectFile:
    """An object, a module or vmlinux. Of a 32-bit file, only the sections can be read."""

    def __init__(self, data: Buffer) -> None:
        if data[:6] not in _CLASSES:
            raise ElfError("it is not an ELF file for x86")
        self._data, self.is_64_bit = data, data[4] == 2
        header, row, self._compression_header = _CLASSES[data[:6]]
        try:
            kind, table, count, names = header.unpack_from(data)
            large_count, large_names = row.unpack_from(data, table)[5:7]
            places = range(table, table + (count or large_count) * row.size, row.size)
            rows = [row.unpack_from(data, place) for place in places]
            start = rows[large_names if names == _IN_SECTION_ZERO else names][4]
            self.sections = [Section(string_in(data, start + r[0]), *r) for r in rows]
        except (struct.error, IndexError, ValueError, OverflowError) as error:
            raise ElfError("its table of sections is damaged") from error
        self.is_relocatable: bool = kind == _ET_REL
        self._indexes = {section.name: index for index, section in enumerate(self.sections)}
        self._tables: dict[int, RelocationTable] = {}

    @classmethod
    def mapped(cls, path: Path) -> Self:
        """vmlinux is hundreds of megabytes, and only the tables that are asked for are read."""
        with path.open("rb") as file:
            return cls(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def index(self, name: str) -> int:
        """0, which is empty, if there is no such section."""
        return self._indexes.get(name, 0)

    def extent(self, name: str) -> tuple[Buffer, int, int]:
        """A buffer that holds a section, with where in it that starts and ends."""
        section = self.sections[self.index(name)]
        if not section.kind or section.kind == SHT_NOBITS:
            return b"", 0, 0
        start, end = section.offset, section.offset + section.size
        if not section.flags & SHF_COMPRESSED:
            return self._data, start, end
        data = zlib.decompress(self._data[start + self._compression_header : end])
        return data, 0, len(data)

    def data(self, name: str) -> bytes:
        buffer, start, end = self.extent(name)
        return buffer[start:end]

    def data_of(self, index: int) -> bytes:
        """As it is stored. A linked module may have several sections of one name."""
        return self.sections[index].stored_in(self._data)

    @cached_property
    def symbols(self) -> list[SymbolEntry]:
        if not self.is_64_bit:
            raise ElfError("it is not a 64-bit ELF file")
        return list(_SYMBOL.iter_unpack(self.data(".symtab")))

    @cached_property
    def strings(self) -> bytes:
        """The names of the symbols."""
        return self.data(".strtab")

    def symbol_names(self) -> list[str]:
        return [string_in(self.strings, symbol[0]) for symbol in self.symbols]

    def defined_functions(self) -> Iterator[tuple[str, Section, int, int]]:
        """The name, section, value and size of each."""
        for name, info, home, value, size in self.symbols:
            if info & 15 == STT_FUNC and 0 < home < len(self.sections):
                yield string_in(self.strings, name), self.sections[home], value, size

    @cached_property
    def relocation_sections(self) -> dict[int, list[Section]]:
        """By the section that they fill. A livepatch has several, and the kernel defers some."""
        found = defaultdict(list)
        for section in self.sections:
            if section.kind == SHT_RELA:
                found[section.info].append(section)
        return dict(found)

    def relocation_table(self, index: int) -> RelocationTable:
        if index not in self._tables:
            parts = self.relocation_sections.get(index, []) if index else []
            self._tables[index] = RelocationTable(b"".join(p.stored_in(self._data) for p in parts))
        return self._tables[index]

    def relocations(self, section: str) -> Iterator[tuple[int, int, str, int]]:
        """(offset, type, symbol or section name, addend) for each place that the linker fills."""
        for offset, kind, symbol, addend in RELA.iter_unpack(self.data(f".rela{section}")):
            yield offset, kind, self._label(symbol), addend

    def _label(self, symbol: int) -> str:
        name, _, home, _, _ = self.symbols[symbol]
        return string_in(self.strings, name) or self.sections[home].name

    def function_code(self) -> dict[str, tuple[bytes, list[tuple[int, int, str | bytes, int]]]]:
        """Each text section with all its relocations, a livepatch's deferred ones included.

        A string is given as itself, since its offset depends on the order of linking. A
        livepatch symbol's position 0, which means the only one of its name, is given as 1.
        """
        texts = {i: s for i, s in enumerate(self.sections) if s.name.startswith(".text")}
        code: dict[str, tuple[bytes, list[tuple[int, int, str | bytes, int]]]] = {
            section.name: (self.data_of(index), []) for index, section in texts.items()
        }
        for index, section in texts.items():
            found = code[section.name][1]
            for offset, kind, symbol, addend in self.relocation_table(index):
                _, _, home, value, _ = self.symbols[symbol]
                if home < len(self.sections) and self.sections[home].flags & SHF_STRINGS:
                    string = self.data_of(home)[value + addend :].partition(b"\0")[0]
                    found.append((offset, kind, string, 0))
                else:
                    found.append((offset, kind, re.sub(r",0$", ",1", self._label(symbol)), addend))
            found.sort(key=lambda relocation: relocation[0])
        return code

    def string_at(self, section: str, offset: int) -> str:
        """The C string that the pointer at this place of a section points to."""
        if not (pointer := self.relocation_table(self.index(section)).at(offset)):
            raise ElfError(f"no pointer at {section}+{offset}")
        _, _, home, value, _ = self.symbols[pointer[0]]
        return string_in(self.data_of(home), value + pointer[1])


def string_in(table: Buffer, start: int) -> str:
    if (end := table.find(b"\0", start)) < 0:
        raise ElfError("a name lies outside its table")
    return table[start:end].decode(errors="replace")


def with_shorter_sections(data: bytes, contents: Mapping[int, bytes]) -> bytes:
    """A 64-bit file in which these sections, by their index, hold this and no more."""
    sections, edited = ObjectFile(data).sections, bytearray(data)
    table = _CLASSES[data[:6]][0].unpack_from(data)[1]
    for index, content in contents.items():
        old = sections[index]
        edited[old.offset : old.offset + old.size] = content.ljust(old.size, b"\0")
        header = old._replace(size=len(content))[1:]
        SECTION_HEADER.pack_into(edited, table + index * SECTION_HEADER.size, *header)
    return bytes(edited)


def build_id_in_notes(notes: bytes) -> str | None:
    """From raw notes, as in /sys/kernel/notes."""
    offset = 0
    while offset + 12 <= len(notes):
        name_size, size, kind = struct.unpack_from("<III", notes, offset)
        start = offset + 12 + (name_size + 3) // 4 * 4
        if kind == _NT_GNU_BUILD_ID and notes[offset + 12 : offset + 12 + name_size] == b"GNU\0":
            return notes[start : start + size].hex()
        offset = start + (size + 3) // 4 * 4
    return None


def section_data(path: Path, name: str) -> bytes:
    return ObjectFile.mapped(path).data(name)


def build_id_of(vmlinux: Path) -> str | None:
    try:
        return build_id_in_notes(section_data(vmlinux, ".notes"))
    except ValueError:  # also of an empty file, which cannot be mapped
        return None


def compiler_of(path: Path) -> str:
    """The compiler's own stamp, which kpatch-build compares too."""
    return section_data(path, ".comment").strip(b"\0").partition(b"\0")[0].decode()


def modinfo(module: bytes) -> dict[str, str]:
    elf = ObjectFile(module)
    entries = elf.data_of(elf.index(".modinfo")).decode(errors="replace").split("\0")
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


def code_digest(data: bytes) -> str:
    """Equal for two objects that put the same code, data and relocations into the kernel."""
    elf, total = ObjectFile(data), hashlib.sha256()
    for section in elf.sections:
        if not elf.is_64_bit:  # the 32-bit vDSO, whose relocations are compared as they are stored
            if ".debug" not in section.name:
                total.update(b"%d:%b" % (section.size, section.stored_in(data)))
        elif section.flags & SHF_ALLOC and not _INERT_SECTION.match(section.name):
            relocations = list(elf.relocations(section.name))
            total.update(repr((section.name, section.size, relocations)).encode())
            total.update(section.stored_in(data))
    return total.hexdigest()


def same_code(one: Path, other: Path) -> bool:
    return code_digest(one.read_bytes()) == code_digest(other.read_bytes())
