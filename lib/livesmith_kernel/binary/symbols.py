"""The functions and variables of a relocatable object, and which of them refers to which."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from livesmith_kernel.binary import elf
from livesmith_kernel.x86_64.instructions import RELATIVE, immediate_size


def source_name(symbol: str) -> str:
    """Without what gcc appends to a clone, a cold part or a static local."""
    return symbol.partition(".")[0]


@dataclass(frozen=True)
class Symbol:
    name: str
    is_function: bool
    is_global: bool
    writable: bool
    section: str
    index: int  # of the section, since a linked module may have several of one name
    start: int
    size: int
    # For a local one, the base name of its unit's source.
    file: str = field(default="", compare=False)


@dataclass(frozen=True)
class Reference:
    offset: int  # within the referring symbol
    name: str  # a symbol, or a section where no symbol covers the place
    addend: int
    relative: bool  # a call or a direct access. The kernel takes addresses absolutely.
    string: bytes | None = None


@dataclass(frozen=True)
class Destination:
    """Where a relocation leads."""

    section: int | None  # None for a string, and for what another object defines
    symbol: Symbol | None
    offset: int  # within the symbol, or else the section
    name: str


class Symbols:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._file = elf.ObjectFile(data)
        sections = self._headers = self._file.sections
        self.section_names = [section.name for section in sections]
        if not self._file.symbols:
            raise elf.ElfError("it has no table of symbols")
        self._entries = [
            (elf.string_in(self._file.strings, at), info, home, value, size)
            for at, info, home, value, size in self._file.symbols
        ]
        self.undefined = {name for name, _, home, _, _ in self._entries if name and not home}
        files = [""]
        for name, info, *_ in self._entries:
            files.append(name if info & 15 == elf.STT_FILE else files[-1])
        self.all = [
            Symbol(
                name,
                is_function=info & 15 == elf.STT_FUNC,
                is_global=info >> 4 != 0,
                writable=bool(self._headers[home].flags & elf.SHF_WRITE),
                section=self.section_names[home],
                index=home,
                start=value,
                size=size,
                file="" if info >> 4 else file,
            )
            for (name, info, home, value, size), file in zip(self._entries, files[1:], strict=True)
            if info & 15 in (elf.STT_OBJECT, elf.STT_FUNC)
            and 0 < home < len(sections)
            and not name.startswith("__pfx_")
        ]
        self.by_name = {symbol.name: symbol for symbol in self.all}
        self._in_section: dict[int, list[Symbol]] = defaultdict(list)
        for symbol in sorted(self.all, key=lambda symbol: symbol.start):
            self._in_section[symbol.index].append(symbol)
        self.occupied_sections = set(self._in_section)
        self._references: dict[Symbol, list[Reference]] = {}

    @property
    def functions(self) -> list[Symbol]:
        return [symbol for symbol in self.all if symbol.is_function]

    @property
    def variables(self) -> list[Symbol]:
        return [symbol for symbol in self.all if not symbol.is_function]

    def references(self, symbol: Symbol) -> list[Reference]:
        if symbol not in self._references:
            self._references[symbol] = [
                self._reference(symbol, offset - symbol.start, kind, index, addend)
                for offset, kind, index, addend in self._file.relocation_table(symbol.index)
                if symbol.start <= offset < symbol.start + symbol.size
            ]
        return self._references[symbol]

    @cached_property
    def users(self) -> dict[str, list[Symbol]]:
        found: dict[str, list[Symbol]] = defaultdict(list)
        for symbol in self.all:
            for name in sorted({reference.name for reference in self.references(symbol)}):
                found[name].append(symbol)
        return found

    def is_addressed(self, symbol: Symbol) -> bool:
        """Whether anything in the object takes its address, as opposed to calling it."""
        return any(
            reference.name == symbol.name and not (reference.relative or reference.addend)
            for user in self.users.get(symbol.name, ())
            for reference in self.references(user)
        )

    def content(self, symbol: Symbol) -> tuple[int, bytes, object]:
        """Equal for two symbols with the same bytes that refer to the same things."""
        stored = self.section_data(symbol.index)[symbol.start : symbol.start + symbol.size]
        references = tuple(
            (r.offset, r.string)
            if r.string is not None or _is_nameless(r)
            else (r.offset, unnumbered(r.name), r.addend)
            for r in self.references(symbol)
        )
        return symbol.size, stored.rstrip(b"\0"), (references, self.constants(symbol))

    def constants(self, symbol: Symbol) -> list[bytes]:
        """The nameless data that it refers to, such as the initial values of a local array."""
        found = []
        for reference in filter(_is_nameless, self.references(symbol)):
            starts = self._nameless[reference.name]
            end = next((start for start in starts if start > reference.addend), None)
            stored = self.section_data(self.section_names.index(reference.name))
            found.append(stored[reference.addend : end].rstrip(b"\0"))
        return found

    @cached_property
    def _nameless(self) -> dict[str, list[int]]:
        found: dict[str, set[int]] = defaultdict(set)
        for symbol in self.all:
            for reference in filter(_is_nameless, self.references(symbol)):
                found[reference.name].add(reference.addend)
        return {section: sorted(starts) for section, starts in found.items()}

    def relocations(self, index: int) -> Iterator[tuple[int, Destination]]:
        """Each offset in a section that the linker fills in, in order, with where it leads."""
        for offset, _, number, addend in self._file.relocation_table(index):
            name, info, home, value, _ = self._entries[number]
            if not 0 < home < len(self._headers):
                yield offset, Destination(None, None, addend, name)
            elif self._headers[home].flags & elf.SHF_STRINGS:
                string = self.section_data(home)[value + addend :].partition(b"\0")[0]
                yield offset, Destination(None, None, 0, repr(string))
            else:
                named = self.by_name.get(name) if info & 15 != elf.STT_SECTION else None
                owner = named or self.covering(home, value + addend)
                place = value + addend - (owner.start if owner else 0)
                label = owner.name if owner else self.section_names[home]
                yield offset, Destination(home, owner, place, label)

    def covering(self, index: int, offset: int) -> Symbol | None:
        """The symbol at an offset of a section. A function's end counts as a part of it."""
        symbols = self._in_section.get(index, [])
        before = bisect.bisect(symbols, offset, key=lambda symbol: symbol.start)
        last = symbols[before - 1] if before else None
        return last if last and offset < last.start + last.size + last.is_function else None

    def section_data(self, index: int) -> bytes:
        return self._file.data_of(index)

    def _reference(
        self, user: Symbol, offset: int, kind: int, index: int, addend: int
    ) -> Reference:
        name, info, home, value, _ = self._entries[index]
        relative = kind in RELATIVE
        if not 0 < home < len(self._headers):
            return Reference(offset, name, addend, relative)
        place = value + addend + 4 * relative
        if relative and user.is_function:
            start = self._headers[user.index].offset + user.start
            place += immediate_size(self._data[start + max(offset - 4, 0) : start + offset])
        if self._headers[home].flags & elf.SHF_STRINGS:
            string = self.section_data(home)[place:].partition(b"\0")[0]
            return Reference(offset, self.section_names[home], 0, relative, string)
        if info & 15 == elf.STT_SECTION:
            neighbours = self._in_section.get(home)
            if not neighbours:
                return Reference(offset, self.section_names[home], place, relative)
            before = bisect.bisect(neighbours, place, key=lambda symbol: symbol.start) - 1
            owner = neighbours[max(before, 0)]
            if self.section_names[home] == ".rodata" and not 0 <= place - owner.start < owner.size:
                return Reference(offset, ".rodata", place, relative)
            return Reference(offset, owner.name, addend - owner.start, relative)
        return Reference(offset, name, addend, relative)


def _is_nameless(reference: Reference) -> bool:
    return reference.string is None and reference.name.startswith(".rodata")


def unnumbered(name: str) -> str:
    """Without the serial numbers that gcc and __COUNTER__ hand out."""
    counted = "__UNIQUE_ID" in name or "__BTF_ID" in name
    return re.sub(r"\d+" if counted else r"\.\d+", "", name)
