"""Functions that share a section, such as .sched.text, call one another without relocations."""

from livesmith_builder.audit.subject import Pair
from livesmith_kernel.binary.symbols import Symbol, Symbols

_CALL, _JUMP, _ESCAPE, _BRANCHES = 0xE8, 0xE9, 0x0F, range(0x80, 0x90)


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
        branches = at > 1 and old[at - 2] == _ESCAPE and old[at - 1] in _BRANCHES
        if at < 1 or old[at - 1] != new[at - 1] or not (branches or old[at - 1] in (_CALL, _JUMP)):
            return False
        was, now = _destinations(*sides[0], old, at), _destinations(*sides[1], new, at)
        return bool(was & now)

    differing = (at for at in range(old_size) if old[at] != new[at])
    return all(any(is_same_jump(at - back) for back in range(4)) for at in differing)


def _destinations(symbols: Symbols, source: Symbol, code: bytes, at: int) -> set[str]:
    """The functions at whose start a displacement leads."""
    place = source.start + at + 4 + int.from_bytes(code[at : at + 4], "little", signed=True)
    return {f.name for f in symbols.functions if (f.index, f.start) == (source.index, place)}
