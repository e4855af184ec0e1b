"""What gcc, the assembler and objtool emit about a function outside its own code.

Jump labels, alternatives, exception fixups, WARN flags, unwind data and ftrace sites are entries in
special sections. Two functions with the same instructions differ if those do.
"""

import bisect
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from livesmith_kernel.binary.symbols import Destination, Symbol, Symbols, unnumbered

_NOT_IN_THE_KERNEL = re.compile(r"\.(debug|discard|eh_frame|note|kpatch\.)")
# Code that belongs to an entry of a table, and to no function of its own.
_OUT_OF_LINE = re.compile(r"\.(altinstr_(replacement|aux)|fixup)")
_BUG_TABLE, _BUG_LINE = "__bug_table", slice(8, 10)
_ORC_ADDRESSES, _ORC_STATES = ".orc_unwind_ip", ".orc_unwind"
_ORC_ADDRESS_SIZE = 4


@dataclass(frozen=True)
class Entry:
    section: str
    offset: int  # the place in the function that it is about
    says: object


class SideTables:
    """An entry runs from one address of code to the next, so no table's layout need be known."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols = symbols
        tables = {
            index: list(symbols.relocations(index))
            for index, name in enumerate(symbols.section_names)
            if not _NOT_IN_THE_KERNEL.match(name) and index not in symbols.occupied_sections
        }
        self._relocations = tables
        starts: dict[int | None, set[int]] = defaultdict(set)
        for _, to in (relocation for table in tables.values() for relocation in table):
            starts[to.section].add(to.offset)
        self._starts = {section: sorted(offsets) for section, offsets in starts.items()}
        self._entries: dict[tuple[int, int], Counter[Entry]] = defaultdict(Counter)
        for index in tables:
            if not _OUT_OF_LINE.match(symbols.section_names[index]):
                for function, entry in self._read(index):
                    self._entries[function.index, function.start][entry] += 1

    def of(self, function: Symbol) -> Counter[Entry]:
        return self._entries[function.index, function.start]

    def _read(self, index: int) -> Iterator[tuple[Symbol, Entry]]:
        name, size = self._symbols.section_names[index], len(self._symbols.section_data(index))
        code = [(at, to) for at, to in self._relocations[index] if _is_code(to)]
        # Some tables, as that of PCI quirks, say for what a function is before they name it.
        lead = code[0][0] if code else 0
        ends = [*(at - lead for at, _ in code[1:]), size]
        for (at, to), end in zip(code, ends, strict=False):
            assert to.symbol is not None
            says = self._unwinding(at, size) if name == _ORC_ADDRESSES else None
            yield to.symbol, Entry(name, to.offset, says or self._piece(index, at - lead, end))

    def _unwinding(self, at: int, table_size: int) -> bytes:
        """By the row's place, since the rows of a function's padding are about no function."""
        number, count = at // _ORC_ADDRESS_SIZE, table_size // _ORC_ADDRESS_SIZE
        states = self._symbols.section_data(self._symbols.section_names.index(_ORC_STATES))
        size = len(states) // count
        return states[number * size : (number + 1) * size]

    def _piece(self, index: int, start: int, end: int) -> object:
        stored = bytearray(self._symbols.section_data(index)[start:end])
        table = self._relocations[index]
        first, last = (bisect.bisect_left(table, at, key=lambda r: r[0]) for at in (start, end))
        if self._symbols.section_names[index] == _BUG_TABLE and last - first > 1:
            del stored[_BUG_LINE]
        return bytes(stored), tuple((at - start, self._said(to)) for at, to in table[first:last])

    def _said(self, to: Destination) -> object:
        if to.section is None or not _OUT_OF_LINE.match(to.name):
            return unnumbered(to.name), to.offset
        later = (start for start in self._starts[to.section] if start > to.offset)
        end = next(later, len(self._symbols.section_data(to.section)))
        stored = self._symbols.section_data(to.section)[to.offset : end]
        inner = (r for at, r in self._relocations[to.section] if to.offset <= at < end)
        return stored, tuple(unnumbered(r.name) for r in inner)


def _is_code(to: Destination) -> bool:
    return to.symbol is not None and to.symbol.is_function
