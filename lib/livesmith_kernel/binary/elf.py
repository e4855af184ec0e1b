"""Reads what we need from ELF files: build ids, module metadata and machine code."""

import hashlib
import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from livesmith_contracts.evidence import ReplacedFunction

_NT_GNU_BUILD_ID = 3
SHT_RELA, SHT_NOBITS = 4, 8
_FILE_HEADER = struct.Struct("<40xQ12xHH")  # the section table, its length, its table of names
_SECTION_HEADER = struct.Struct("<IIQ8xQQII16x")
_IN_SECTION_ZERO = 0xFFFF
_RELA = struct.Struct("<QIIq")  # offset, type, symbol, addend
_SYMBOL = struct.Struct("<IBBHQQ")  # name, info, other, section, value, size
# struct kpatch_patch_func, from kpatch-patch.h: five longs, then the name and the object's name.
_FUNC_SIZE, _FUNC_NAME, _FUNC_OBJECT = 56, 40, 48
_CALLBACK_SIZE, _CALLBACK_OBJECT = 16, 8  # a function, and its object's name
# Tables of line numbers and notes for build tools, which move when a comment does.
_INERT_SECTION = re.compile(r"__bug_table|__dyndbg|\.discard|\.note|\.eh_frame")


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
    with path.open("rb") as file:
        section = ELFFile(file).get_section_by_name(name)
        return bytes(section.data()) if section else b""


def build_id_of(vmlinux: Path) -> str | None:
    try:
        return build_id_in_notes(section_data(vmlinux, ".notes"))
    except ELFError:
        return None


def compiler_of(path: Path) -> str:
    """The compiler's own stamp, which kpatch-build compares too."""
    return section_data(path, ".comment").strip(b"\0").partition(b"\0")[0].decode()


def modinfo(module: bytes) -> dict[str, str]:
    section = ELFFile(io.BytesIO(module)).get_section_by_name(".modinfo")
    entries = section.data().decode(errors="replace").split("\0") if section else []
    return dict(entry.split("=", 1) for entry in entries if "=" in entry)


class Section(NamedTuple):
    name: str
    kind: int
    flags: int
    offset: int
    size: int
    link: int
    info: int

    def stored_in(self, data: bytes) -> bytes:
        return b"" if self.kind == SHT_NOBITS else data[self.offset : self.offset + self.size]


def sections_of(data: bytes) -> list[Section]:
    """Of an x86-64 file. With a section for each function, pyelftools takes far longer."""
    if not data.startswith(b"\x7fELF\2\1"):
        raise ELFError("not a 64-bit ELF file")
    try:
        table, count, names = _FILE_HEADER.unpack_from(data)
        *_, large_count, large_names, _ = _SECTION_HEADER.unpack_from(data, table)
        step = _SECTION_HEADER.size
        places = range(table, table + (count or large_count) * step, step)
        rows = [_SECTION_HEADER.unpack_from(data, place) for place in places]
        start = rows[large_names if names == _IN_SECTION_ZERO else names][3]
        return [Section(_string(data, start + name), *rest) for name, *rest in rows]
    except (struct.error, IndexError, ValueError, OverflowError) as error:
        raise ELFError("its table of sections is damaged") from error


class ObjectFile:
    """A relocatable x86-64 object. Tables are unpacked directly, which is many times faster."""

    def __init__(self, data: bytes) -> None:
        self._data, self.sections = data, sections_of(data)
        self._by_name = {section.name: section for section in self.sections}
        self._names = self.data(".strtab")
        self._symbols = list(_SYMBOL.iter_unpack(self.data(".symtab")))

    def data(self, section: str) -> bytes:
        return self._by_name[section].stored_in(self._data) if section in self._by_name else b""

    def relocations(self, section: str) -> Iterator[tuple[int, int, str, int]]:
        """(offset, type, symbol or section name, addend) for each place that the linker fills."""
        for offset, kind, index, addend in _RELA.iter_unpack(self.data(f".rela{section}")):
            name, _, _, home, _, _ = self._symbols[index]
            yield offset, kind, _string(self._names, name) or self.sections[home].name, addend

    def symbol_names(self) -> list[str]:
        return [_string(self._names, symbol[0]) for symbol in self._symbols]

    def function_code(self) -> dict[str, tuple[bytes, list[tuple[int, int, str | bytes, int]]]]:
        """Each text section with all its relocations, a livepatch's deferred ones included.

        A string is given as itself, since its offset depends on the order of linking. A
        livepatch symbol's position 0, which means the only one of its name, is given as 1.
        """
        texts = {i: s for i, s in enumerate(self.sections) if s.name.startswith(".text")}
        code: dict[str, tuple[bytes, list[tuple[int, int, str | bytes, int]]]] = {
            section.name: (section.stored_in(self._data), []) for section in texts.values()
        }
        for table in self.sections:
            if table.kind == SHT_RELA and table.info in texts:
                found = code[texts[table.info].name][1]
                for offset, kind, index, addend in _RELA.iter_unpack(table.stored_in(self._data)):
                    name, _, _, home, value, _ = self._symbols[index]
                    section = self.sections[home] if home < len(self.sections) else None
                    if section and section.flags & SH_FLAGS.SHF_STRINGS:
                        rest = section.stored_in(self._data)[value + addend :]
                        found.append((offset, kind, rest.partition(b"\0")[0], 0))
                    else:
                        label = _string(self._names, name) or self.sections[home].name
                        found.append((offset, kind, re.sub(r",0$", ",1", label), addend))
                found.sort(key=lambda relocation: relocation[0])
        return code

    def string_at(self, section: str, offset: int) -> str:
        """The C string that the pointer at this place of a section points to."""
        for place, _, index, addend in _RELA.iter_unpack(self.data(f".rela{section}")):
            if place == offset:
                _, _, _, home, value, _ = self._symbols[index]
                return _string(self.sections[home].stored_in(self._data), value + addend)
        raise ValueError(f"no pointer at {section}+{offset}")


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(b"\0", start)].decode(errors="replace")


def replaced_functions(module: bytes) -> tuple[ReplacedFunction, ...]:
    """What a livepatch will redirect, from the table that it hands to the kernel."""
    elf, table = ObjectFile(module), ".kpatch.funcs"
    functions = [
        ReplacedFunction(
            object=elf.string_at(table, start + _FUNC_OBJECT),
            name=elf.string_at(table, start + _FUNC_NAME),
        )
        for start in range(0, len(elf.data(table)), _FUNC_SIZE)
    ]
    return tuple(sorted(functions, key=lambda function: (function.object, function.name)))


def callback_objects(module: bytes) -> tuple[str, ...]:
    """The objects for which a livepatch has callbacks."""
    elf = ObjectFile(module)
    tables = (s.name for s in elf.sections if s.name.startswith(".kpatch.callbacks."))
    found = {
        elf.string_at(table, start + _CALLBACK_OBJECT)
        for table in tables
        for start in range(0, len(elf.data(table)) - _CALLBACK_OBJECT, _CALLBACK_SIZE)
    }
    return tuple(sorted(found))


def code_digest(data: bytes) -> str:
    """Equal for two objects that put the same code, data and relocations into the kernel."""
    plain, total = ELFFile(io.BytesIO(data)), hashlib.sha256()
    if plain.elfclass == 32:  # the 32-bit vDSO, whose relocations are compared as they are stored
        for narrow in plain.iter_sections():
            if ".debug" not in narrow.name:
                total.update(narrow.data())
        return total.hexdigest()
    elf = ObjectFile(data)
    for section in elf.sections:
        if section.flags & SH_FLAGS.SHF_ALLOC and not _INERT_SECTION.match(section.name):
            relocations = list(elf.relocations(section.name))
            total.update(repr((section.name, section.size, relocations)).encode())
            total.update(section.stored_in(data))
    return total.hexdigest()


def same_code(one: Path, other: Path) -> bool:
    return code_digest(one.read_bytes()) == code_digest(other.read_bytes())
