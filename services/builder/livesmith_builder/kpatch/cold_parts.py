"""Makes create-diff-object carry a replaced function's cold part into the module.

gcc moves a function's unlikely branches into NAME.cold, which jumps back into NAME. If the cold
part is the same before and after, kpatch 0.9.10 links the new function to the kernel's old cold
part, and that jumps back into the old function: the rest of the call runs without the fix.

So the original's copy is marked as different, by swapping its relocations' types for synonyms.
That object is only compared, and never linked. hooks.sh runs this file as a script.
"""

import sys
from collections.abc import Collection
from pathlib import Path

from livesmith_kernel.binary.elf import RELA, ObjectFile
from livesmith_kernel.x86_64.instructions import SYNONYMS


def mark_as_changed(original: bytes, names: Collection[str]) -> bytes:
    elf, marked = ObjectFile(original), bytearray(original)
    symbols = zip(elf.symbol_names(), elf.symbols, strict=True)
    for home in {home for name, (_, _, home, _, _) in symbols if name in names}:
        for table in elf.relocation_sections.get(home, ()):
            marked[table.offset : table.offset + table.size] = b"".join(
                RELA.pack(offset, SYNONYMS.get(kind, kind), symbol, addend)
                for offset, kind, symbol, addend in RELA.iter_unpack(table.stored_in(original))
            )
    return bytes(marked)


if __name__ == "__main__":
    file = Path(sys.argv[1])
    data = mark_as_changed(file.read_bytes(), sys.argv[2:])
    file.unlink()  # a link to the original that is cached
    file.write_bytes(data)
