"""Makes a module's references to vmlinux's unexported symbols cheaper for the kernel to resolve.

Before Linux 6.2, klp_resolve_symbols() walks kallsyms once for each livepatch relocation, and to
its very end if the symbol's position is 0. Two edits to what create-klp-module wrote avoid most of
that. The kernel still finds every symbol by its name, and the code that it loads is the same.

The positions of the replaced functions stay as they are. When one livepatch replaces another,
klp_find_func() takes 0 and 1 for different functions, and the load then fails.
"""

import re
import struct
from collections import Counter
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

from livesmith_kernel.binary import elf
from livesmith_kernel.target import Target

_HEADER = struct.Struct("<IIQQQQIIQQ")
_RELA = struct.Struct("<QIIq")  # offset, type, symbol, addend
_SYMBOL = struct.Struct("<I20x")  # its name
_TABLE_OFFSET, _SECTION_COUNT, _NAMES_INDEX = 0x28, 0x3C, 0x3E  # in the ELF header
_SHT_SYMTAB = 2
_SHF_ALLOC, _SHF_EXECINSTR, _SHF_RELA_LIVEPATCH = 2, 4, 0x100000
_ANY_POSITION = re.compile(rb"\.klp\.sym\.vmlinux\.([^,]+),0")
# Since Linux 5.8, one loop applies both kinds of relocation, in the order of their sections.
_ONE_LOOP = re.compile(
    r"^static int apply_relocations\((?:(?!^}).)*for \(i = 1; i < info->hdr->e_shnum; i\+\+\)"
    r"(?:(?!^}).)*klp_apply_section_relocs\((?:(?!^}).)*apply_relocate_add\(",
    re.MULTILINE | re.DOTALL,
)


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def quicker_to_load(module: bytes, target: Target) -> bytes:
    """Unchanged, unless the target's source shows a loader that needs this and allows it."""
    if b".klp.sym.vmlinux." not in module or not walks_kallsyms(target):
        return module
    return resolved_once(with_positions(module, _ambiguous_names(target)))


def walks_kallsyms(target: Target) -> bool:
    core = target.read("kernel/livepatch/core.c") or ""
    loader = target.read("kernel/module/main.c") or target.read("kernel/module.c") or ""
    return (
        "kallsyms_on_each_match_symbol" not in core
        and "sym->st_value = addr;" in core
        and _ONE_LOOP.search(loader) is not None
    )


def with_positions(module: bytes, ambiguous: Collection[bytes]) -> bytes:
    """Position 1 for a name that vmlinux has only once, so that the walk ends where it is found."""
    sections, edited = _sections(module), bytearray(module)
    symbols = next(section for section in sections if section.kind == _SHT_SYMTAB)
    for (name,) in _SYMBOL.iter_unpack(module[symbols.offset : symbols.offset + symbols.size]):
        start = sections[symbols.link].offset + name
        found = _ANY_POSITION.fullmatch(module, start, module.index(b"\0", start))
        if found and found[1] not in ambiguous:
            edited[found.end() - 1] = ord("1")
    return bytes(edited)


def resolved_once(module: bytes) -> bytes:
    """Only the code's first reference to a symbol stays a livepatch relocation.

    That leaves the address in the symbol's st_value. The other references move to ordinary
    relocation sections at the end of the table, which the loader applies later, from that value.
    """
    sections, edited = _sections(module), bytearray(module)
    names = sections[struct.unpack_from("<H", module, _NAMES_INDEX)[0]].offset
    resolved: set[int] = set()
    ordinary = []
    for index, section in enumerate(sections):
        # The loader skips the relocations of some other sections, and so resolves nothing there.
        if not (
            section.flags & _SHF_RELA_LIVEPATCH
            and module.startswith(b".klp.rela.vmlinux..text", names + section.name)
            and ~sections[section.info].flags & (_SHF_ALLOC | _SHF_EXECINSTR) == 0
        ):
            continue
        first, repeated = bytearray(), bytearray()
        start, end = section.offset, section.offset + section.size
        for offset, kind, symbol, addend in _RELA.iter_unpack(module[start:end]):
            (repeated if symbol in resolved else first).extend(
                _RELA.pack(offset, kind, symbol, addend)
            )
            resolved.add(symbol)
        if repeated:
            edited[start:end] = first + repeated
            sections[index] = section._replace(size=len(first))
            ordinary.append(
                section._replace(
                    name=section.name + len(".klp"),
                    flags=section.flags & ~(_SHF_ALLOC | _SHF_RELA_LIVEPATCH),
                    offset=start + len(first),
                    size=len(repeated),
                )
            )
    if not ordinary:
        return module
    edited += bytes(-len(edited) % 8)
    struct.pack_into("<Q", edited, _TABLE_OFFSET, len(edited))
    struct.pack_into("<H", edited, _SECTION_COUNT, len(sections) + len(ordinary))
    return bytes(edited) + b"".join(_HEADER.pack(*section) for section in (*sections, *ordinary))


def _sections(module: bytes) -> list[_Section]:
    (start,) = struct.unpack_from("<Q", module, _TABLE_OFFSET)
    (count,) = struct.unpack_from("<H", module, _SECTION_COUNT)
    table = module[start : start + count * _HEADER.size]
    return [_Section(*fields) for fields in _HEADER.iter_unpack(table)]


@lru_cache(maxsize=8)
def _ambiguous_names(target: Target) -> frozenset[bytes]:
    names = elf.section_data(target.vmlinux, ".strtab")
    counts = Counter(
        names[name : names.index(b"\0", name)]
        for (name,) in _SYMBOL.iter_unpack(elf.section_data(target.vmlinux, ".symtab"))
    )
    if not counts:
        raise ValueError(f"{target.vmlinux} has no symbols")
    return frozenset(name for name, count in counts.items() if count > 1)
