"""Places in a relocatable object, where each section starts at address 0."""

import bisect
import operator
import struct
from collections.abc import Iterator, Sequence

from livesmith_kernel.binary.elf import SHT_RELA, sections_of

_SYMBOL = struct.Struct("<IBBHQQ")
_COMPRESSED = 0x800
_SHIFT = 32


def place(section: int, offset: int) -> int:
    """One number for both, so that places are ordered and added to as addresses are."""
    return (section << _SHIFT) + offset


def section_of(at: int) -> int:
    return at >> _SHIFT


def offset_of(at: int) -> int:
    return at & (1 << _SHIFT) - 1


class Relocations:
    """Those of one section. The debug sections have so many that none is unpacked until needed."""

    def __init__(self, table: bytes, targets: Sequence[int], names: Sequence[int]) -> None:
        words = memoryview(table).cast("q")
        self._offsets: Sequence[int] = words[0::3]
        self._infos: Sequence[int] = words[1::3]
        self._addends: Sequence[int] = words[2::3]
        if not all(map(operator.le, self._offsets, self._offsets[1:])):
            rows = sorted(zip(self._offsets, self._infos, self._addends, strict=True))
            self._offsets, self._infos, self._addends = zip(*rows, strict=True)
        self._targets, self._names = targets, names

    def __iter__(self) -> Iterator[tuple[int, int]]:
        """Each offset, and the place that it refers to. Section 0 is outside the object."""
        for offset, info, addend in zip(self._offsets, self._infos, self._addends, strict=True):
            yield offset, self._targets[info >> 32] + addend

    def target(self, offset: int) -> int | None:
        row = self._row(offset)
        return None if row is None else self._targets[self._infos[row] >> 32] + self._addends[row]

    def name_at(self, offset: int) -> int | None:
        """Where in the string table the name of its symbol is."""
        row = self._row(offset)
        return None if row is None else self._names[self._infos[row] >> 32]

    def _row(self, offset: int) -> int | None:
        row = bisect.bisect_left(self._offsets, offset)
        return row if row < len(self._offsets) and self._offsets[row] == offset else None


class Relocatable:
    def __init__(self, data: bytes) -> None:
        self._data, self.sections = data, sections_of(data)
        self._indexes = {section.name: index for index, section in enumerate(self.sections)}
        self._tables = {s.info: s for s in self.sections if s.kind == SHT_RELA}
        self._strings = self.data(".strtab")
        symbols = list(_SYMBOL.iter_unpack(self.data(".symtab")))
        self._targets = [place(home, value) for _, _, _, home, value, _ in symbols]
        self._names = [symbol[0] for symbol in symbols]
        self._relocations: dict[int, Relocations] = {}

    def index(self, name: str) -> int:
        """0, which is empty, if there is no such section."""
        return self._indexes.get(name, 0)

    def data(self, name: str) -> bytes:
        section = self.sections[self.index(name)]
        if section.flags & _COMPRESSED:
            raise ValueError(f"{name} is compressed")
        return section.stored_in(self._data) if section.kind else b""

    def relocations(self, section: int) -> Relocations:
        if section not in self._relocations:
            table = self._tables[section].stored_in(self._data) if section in self._tables else b""
            self._relocations[section] = Relocations(table, self._targets, self._names)
        return self._relocations[section]

    def symbol_at(self, at: int) -> str:
        """The name that a relocation at this place refers to, if any."""
        start = self.relocations(section_of(at)).name_at(offset_of(at)) or 0
        return self._strings[start : self._strings.index(0, start)].decode(errors="replace")
