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

from livesmith_kernel.binary import elf
from livesmith_kernel.target import Target

_TABLE_OFFSET, _SECTION_COUNT = 0x28, 0x3C  # in the ELF header
_SHF_RELA_LIVEPATCH = 0x100000
_ANY_POSITION = re.compile(rb"\.klp\.sym\.vmlinux\.([^,]+),0")
# Since Linux 5.8, one loop applies both kinds of relocation, in the order of their sections.
_ONE_LOOP = re.compile(
    r"^static int apply_relocations\((?:(?!^}).)*for \(i = 1; i < info->hdr->e_shnum; i\+\+\)"
    r"(?:(?!^}).)*klp_apply_section_relocs\((?:(?!^}).)*apply_relocate_add\(",
    re.MULTILINE | re.DOTALL,
)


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
    file, edited = elf.ObjectFile(module), bytearray(module)
    for name, *_ in file.symbols:
        start = file.sections[file.index(".strtab")].offset + name
        found = _ANY_POSITION.fullmatch(module, start, module.index(b"\0", start))
        if found and found[1] not in ambiguous:
            edited[found.end() - 1] = ord("1")
    return bytes(edited)


def resolved_once(module: bytes) -> bytes:
    """Only the code's first reference to a symbol stays a livepatch relocation.

    That leaves the address in the symbol's st_value. The other references move to ordinary
    relocation sections at the end of the table, which the loader applies later, from that value.
    """
    sections, edited = elf.ObjectFile(module).sections, bytearray(module)
    resolved: set[int] = set()
    ordinary = []
    for index, section in enumerate(sections):
        # The loader skips the relocations of some other sections, and so resolves nothing there.
        if not (
            section.flags & _SHF_RELA_LIVEPATCH
            and section.name.startswith(".klp.rela.vmlinux..text")
            and ~sections[section.info].flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR) == 0
        ):
            continue
        first, repeated = bytearray(), bytearray()
        start, end = section.offset, section.offset + section.size
        for offset, kind, symbol, addend in elf.RELA.iter_unpack(module[start:end]):
            (repeated if symbol in resolved else first).extend(
                elf.RELA.pack(offset, kind, symbol, addend)
            )
            resolved.add(symbol)
        if repeated:
            edited[start:end] = first + repeated
            sections[index] = section._replace(size=len(first))
            ordinary.append(
                section._replace(
                    name_offset=section.name_offset + len(".klp"),
                    flags=section.flags & ~(elf.SHF_ALLOC | _SHF_RELA_LIVEPATCH),
                    offset=start + len(first),
                    size=len(repeated),
                )
            )
    if not ordinary:
        return module
    edited += bytes(-len(edited) % 8)
    struct.pack_into("<Q", edited, _TABLE_OFFSET, len(edited))
    struct.pack_into("<H", edited, _SECTION_COUNT, len(sections) + len(ordinary))
    return bytes(edited) + b"".join(elf.SECTION_HEADER.pack(*s[1:]) for s in (*sections, *ordinary))


@lru_cache(maxsize=8)
def _ambiguous_names(target: Target) -> frozenset[bytes]:
    vmlinux = elf.ObjectFile.mapped(target.vmlinux)
    names = vmlinux.strings
    counts = Counter(names[at : names.index(b"\0", at)] for at, _, _, _, _ in vmlinux.symbols)
    if not counts:
        raise ValueError(f"{target.vmlinux} has no symbols")
    return frozenset(name for name, count in counts.items() if count > 1)
