"""Makes create-diff-object carry a replaced function's cold part into the module.

gcc moves a function's unlikely branches into NAME.cold, which jumps back into NAME. If the cold
part is the same before and after, kpatch 0.9.10 links the new function to the kernel's old cold
part, and that jumps back into the old function: the rest of the call runs without the fix.

So the original's copy is marked as different, by swapping its relocations' types for synonyms.
That object is only compared, and never linked. hooks.sh runs this file as a script.
"""

import io
import struct
import sys
from collections.abc import Collection
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

_SYNONYM = {2: 4, 4: 2}  # R_X86_64_PC32 and R_X86_64_PLT32
_RELA_SIZE, _TYPE_OFFSET = 24, 8


def mark_as_changed(original: bytes, names: Collection[str]) -> bytes:
    elf, marked = ELFFile(io.BytesIO(original)), bytearray(original)
    symbols = elf.get_section_by_name(".symtab")
    assert isinstance(symbols, SymbolTableSection)
    homes = {symbol["st_shndx"] for symbol in symbols.iter_symbols() if symbol.name in names}
    for table in elf.iter_sections("SHT_RELA"):
        if table["sh_info"] in homes:
            start = table["sh_offset"] + _TYPE_OFFSET
            for place in range(start, start + table["sh_size"], _RELA_SIZE):
                (kind,) = struct.unpack_from("<I", marked, place)
                struct.pack_into("<I", marked, place, _SYNONYM.get(kind, kind))
    return bytes(marked)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    data = mark_as_changed(file.read_bytes(), sys.argv[2:])
    file.unlink()  # a link to the original that is cached
    file.write_bytes(data)
