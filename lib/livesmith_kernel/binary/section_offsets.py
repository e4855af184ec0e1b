"""Places in a relocatable object, where each section starts at address 0."""

from collections.abc import Iterator

from livesmith_kernel.binary.elf import ObjectFile, string_in

_SHIFT = 32


def place(section: int, offset: int) -> int:
    """One number for both, so that places are ordered and added to as addresses are."""
    return (section << _SHIFT) + offset


def section_of(at: int) -> int:
    return at >> _SHIFT


def offset_of(at: int) -> int:
    return at & (1 << _SHIFT) - 1


class Relocatable(ObjectFile):
    """Section 0 is outside the object."""

    def targets(self, section: int) -> Iterator[tuple[int, int]]:
        """Each offset that the linker fills, in order, and the place that it refers to."""
        for offset, _, symbol, addend in self.relocation_table(section):
            yield offset, self._place(symbol, addend)

    def target(self, section: int, offset: int) -> int | None:
        found = self.relocation_table(section).at(offset)
        return self._place(*found) if found else None

    def symbol_at(self, at: int) -> str:
        """The name that a relocation at this place refers to, if any."""
        found = self.relocation_table(section_of(at)).at(offset_of(at))
        return string_in(self.strings, self.symbols[found[0]][0]) if found else ""

    def _place(self, symbol: int, addend: int) -> int:
        _, _, home, value, _ = self.symbols[symbol]
        return place(home, value + addend)
