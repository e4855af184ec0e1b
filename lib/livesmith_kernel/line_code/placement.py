"""Where the functions that kpatch took from an object are in the module."""

from collections import Counter
from typing import NamedTuple

from livesmith_kernel.binary.symbols import Symbol, Symbols, unnumbered


class Placed(NamedTuple):
    symbol: Symbol  # in the object
    in_module: Symbol | None  # None if that is not certain


def placed(built: Symbols, taken: Symbols, module: Symbols) -> list[Placed]:
    """A function is placed only if exactly one in the module has its name, file and bytes."""
    sections = Counter(module.section_names)
    found = []
    for part in taken.functions:
        # kpatch gives a clone such as f.isra.0 the number that it has in the running kernel.
        named = [s for s in built.functions if unnumbered(s.name) == unnumbered(part.name)]
        same = [s for s in named if _stored(built, s) == _stored(taken, part)]
        if len(same) > 1:
            same = [s for s in same if s.name == part.name] or same
        there = [
            symbol
            for symbol in module.functions
            if (symbol.name, symbol.file, symbol.size) == (part.name, part.file, part.size)
            and _stored(taken, part) == _stored(module, symbol)
        ]
        is_shared = any(
            s is not part and (s.index, s.start) == (part.index, part.start)
            for s in taken.functions
        )
        if len(same) == len(there) == 1 and sections[there[0].section] == 1 and not is_shared:
            found.append(Placed(same[0], there[0]))
        elif part.size:
            found += (Placed(symbol, None) for symbol in same or named)
    return [part for part in found if part.symbol.size]


def _stored(symbols: Symbols, symbol: Symbol) -> bytes:
    return symbols.section_data(symbol.index)[symbol.start : symbol.start + symbol.size]
