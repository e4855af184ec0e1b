"""Makes create-diff-object see pointers to replaced functions where functions have padding.

Code that takes a replaced function's address must get the kernel's own: that is what it is compared
with, and it outlives the module. kpatch 0.9.10 knows such a pointer by an addend that equals the
function's offset in its section. That holds only for offset 0, and padding makes it 16.

So for a second run, the addends 0 and 16 change places in both objects, and then change back in
the output. hooks.sh runs this file as a script.
"""

import struct
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

from livesmith_kernel.binary.elf import RELA, SHF_EXECINSTR, STT_FUNC, ObjectFile
from livesmith_kernel.x86_64.instructions import R_32S

_RELOCATIONS, _SYMBOLS = ".kpatch.relocations", ".kpatch.symbols"
# struct kpatch_relocation, of which the type and the addend are read, and struct kpatch_symbol.
_RELOCATION, _ADDEND, _ITS_SYMBOL, _SYMBOL_NAME = struct.Struct("<8xI4xq16x"), 16, 32, 24


def missed(output: bytes) -> set[str]:
    """The replaced functions whose new code has its address taken by the module's code."""
    elf = ObjectFile(output)
    # kpatch leaves a nested function, whose name has a dot, in the module on purpose.
    replaced = {name for _, _, name, _ in elf.relocations(".kpatch.funcs") if "." not in name}
    return {name for _, name, distance, _ in _pointers(elf, replaced) if distance == 0}


def shifted(data: bytes, names: Collection[str]) -> bytes:
    """Doing this twice changes nothing."""
    edited = bytearray(data)
    for row, _, distance, padding in _pointers(ObjectFile(data), names):
        *fields, addend = RELA.unpack_from(data, row)
        RELA.pack_into(edited, row, *fields, addend - distance + _swapped(distance, padding))
    return bytes(edited)


def restored(output: bytes, names: Collection[str]) -> bytes:
    elf, edited = ObjectFile(output), bytearray(shifted(output, names))
    paddings = {name: value for name, _, value, _ in elf.defined_functions() if name in names}
    table = elf.sections[elf.index(_RELOCATIONS)]
    for at, _, _, symbol in elf.relocations(_RELOCATIONS):
        if at % _RELOCATION.size == _ITS_SYMBOL:
            row = table.offset + at - _ITS_SYMBOL
            kind, addend = _RELOCATION.unpack_from(output, row)
            name = elf.string_at(_SYMBOLS, symbol + _SYMBOL_NAME)
            if kind == R_32S and name in paddings:
                struct.pack_into("<q", edited, row + _ADDEND, _swapped(addend, paddings[name]))
    if left := missed(bytes(edited)):
        raise ValueError(f"the module still takes the address of its own {min(left)}")
    return bytes(edited)


def _swapped(distance: int, padding: int) -> int:
    return padding - distance if distance in (0, padding) else distance


def _pointers(elf: ObjectFile, names: Collection[str]) -> Iterator[tuple[int, str, int, int]]:
    """The relocation's place in the file, the function, the distance into it, and its padding."""
    functions = {
        home: (name, value)
        for name, (_, info, home, value, _) in zip(elf.symbol_names(), elf.symbols, strict=True)
        if name in names and info & 15 == STT_FUNC and home
    }
    for filled, tables in elf.relocation_sections.items():
        for table in tables if elf.sections[filled].flags & SHF_EXECINSTR else ():
            rows = RELA.iter_unpack(elf.data_of(elf.sections.index(table)))
            for number, (_, kind, symbol, addend) in enumerate(rows):
                _, _, home, value, _ = elf.symbols[symbol]
                if kind == R_32S and home in functions:
                    name, start = functions[home]
                    yield table.offset + number * RELA.size, name, value + addend - start, start


if __name__ == "__main__":
    action, file = sys.argv[1], Path(sys.argv[2])
    if action == "find":
        print(*sorted(missed(file.read_bytes())))
    else:
        edit = {"shift": shifted, "restore": restored}[action]
        data = edit(file.read_bytes(), sys.argv[3].split())
        file.unlink()  # it may be a link to the original that is cached
        file.write_bytes(data)
