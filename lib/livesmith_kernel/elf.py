"""Reads what we need from ELF files: build ids, module metadata and machine code."""

import hashlib
import io
import re
import struct
from collections.abc import Iterator
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from livesmith_contracts.evidence import ReplacedFunction

_NT_GNU_BUILD_ID = 3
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


class ObjectFile:
    """A relocatable x86-64 object. Tables are unpacked directly, which is many times faster."""

    def __init__(self, data: bytes) -> None:
        self.sections = list(ELFFile(io.BytesIO(data)).iter_sections())
        self._by_name = {section.name: section for section in self.sections}
        self._names = self.data(".strtab")
        self._symbols = list(_SYMBOL.iter_unpack(self.data(".symtab")))

    def data(self, section: str) -> bytes:
        return bytes(self._by_name[section].data()) if section in self._by_name else b""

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
            section.name: (section.data(), []) for section in texts.values()
        }
        for table in self.sections:
            if table["sh_type"] == "SHT_RELA" and table["sh_info"] in texts:
                found = code[texts[table["sh_info"]].name][1]
                for offset, kind, index, addend in _RELA.iter_unpack(table.data()):
                    name, _, _, home, value, _ = self._symbols[index]
                    section = self.sections[home] if home < len(self.sections) else None
                    if section and section["sh_flags"] & SH_FLAGS.SHF_STRINGS:
                        found.append(
                            (offset, kind, section.data()[value + addend :].partition(b"\0")[0], 0)
                        )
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
                return _string(self.sections[home].data(), value + addend)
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
        for section in plain.iter_sections():
            if ".debug" not in section.name:
                total.update(section.data())
        return total.hexdigest()
    elf = ObjectFile(data)
    for section in elf.sections:
        if section["sh_flags"] & SH_FLAGS.SHF_ALLOC and not _INERT_SECTION.match(section.name):
            relocations = list(elf.relocations(section.name))
            total.update(repr((section.name, section["sh_size"], relocations)).encode())
            total.update(section.data())
    return total.hexdigest()


def same_code(one: Path, other: Path) -> bool:
    return code_digest(one.read_bytes()) == code_digest(other.read_bytes())
