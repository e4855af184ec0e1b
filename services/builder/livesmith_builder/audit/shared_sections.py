"""Functions that share a section, such as .sched.text, call one another without relocations."""

from livesmith_builder.audit.subject import Pair
from livesmith_kernel.binary.symbols import Symbol, Symbols
from livesmith_kernel.x86_64.instructions import is_branch_displacement


def only_moved(pair: Pair, before: Symbol, after: Symbol) -> bool:
    """Whether the two differ only in how far away the same neighbours are."""
    sides = ((pair.old.symbols, before), (pair.new.symbols, after))
    (old_size, old, old_references), (new_size, new, new_references) = (
        symbols.content(symbol) for symbols, symbol in sides
    )
    if (old_size, old_references) != (new_size, new_references):
        return False
    old, new = old.ljust(old_size, b"\0"), new.ljust(new_size, b"\0")

    def is_same_jump(at: int) -> bool:
        if not is_branch_displacement(old, at) or old[at - 1] != new[at - 1]:
            return False
        was, now = _destinations(*sides[0], old, at), _destinations(*sides[1], new, at)
        return bool(was & now)

    differing = (at for at in range(old_size) if old[at] != new[at])
    return all(any(is_same_jump(at - back) for back in range(4)) for at in differing)


def _destinations(symbols: Symbols, source: Symbol, code: bytes, at: int) -> set[str]:
    """The functions at whose start a displacement leads."""
    place = source.start + at + 4 + int.from_bytes(code[at : at + 4], "little", signed=True)
    return {f.name for f in symbols.functions if (f.index, f.start) == (source.index, place)}
