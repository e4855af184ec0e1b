"""objtool, and the tables by which the kernel patches code as it boots or loads a module."""

import re
from collections.abc import Iterator, Mapping

from livesmith_kernel.binary import elf
from livesmith_kernel.binary.section_offsets import Relocatable, place
from livesmith_kernel.x86_64.ibt import has_ibt
from livesmith_kernel.x86_64.instructions import NOP, RELATIVE

CALL_SITES, ORC_ADDRESSES = ".call_sites", ".orc_unwind_ip"
# The kernel fills in such a constant at boot, in vmlinux alone. Until then it is a placeholder.
RUNTIME_CONSTANT = re.compile(r"runtime_(?:ptr|shift)_(\w+)")
WARNING = re.compile(r": warning: objtool: ([\w.]+)(?:\+0x\w+|\(\)):? .*")
_THUNKS = {
    ".return_sites": re.compile(r"__x86_return_thunk"),
    ".retpoline_sites": re.compile(r"__x86_indirect_thunk_\w+"),
}
_SITE_SIZE = 4
_BEFORE_DISPLACEMENT = (1, 2, 3)  # an opcode of one or two bytes, and perhaps a prefix


def make_variables(config: Mapping[str, str]) -> tuple[str, ...]:
    """They make Kbuild run objtool on each object, as it does without IBT.

    With IBT it waits for the linked vmlinux.o or module, as only that shows what to seal. A
    livepatch takes each function's entries from its object, and needs no seals.
    """
    if not has_ibt(config):
        return ()
    arguments = "$(filter-out --ibt,$(objtool-args-y)) $(if $(part-of-module),--module)"
    return "delay-objtool=", f"objtool-args={arguments}"


def omissions(module: bytes, config: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each function that lacks what the kernel's own build gives it, and what that is.

    objtool exits with 0 even where it gives up, and passes over a file that has a table already.
    """
    file = Relocatable(module)
    listed = {
        table: {to for _, to in file.targets(file.index(table))}
        for table in (*_THUNKS, ORC_ADDRESSES)
    }
    names, padding = file.symbol_names(), NOP * padding_of(config)
    for name, (_, info, home, start, size) in zip(names, file.symbols, strict=True):
        is_function = info & 15 == elf.STT_FUNC and 0 < home < len(file.sections) and size
        if not is_function or name.startswith("__pfx_"):
            continue
        for at, kind, symbol, _ in file.relocation_table(home):
            if kind not in RELATIVE or not start <= at < start + size:
                continue
            opcodes = {place(home, at - back) for back in _BEFORE_DISPLACEMENT}
            for table, thunk in _THUNKS.items():
                if thunk.fullmatch(names[symbol]) and not opcodes & listed[table]:
                    yield name, f"an entry in {table}"
        unwound = range(place(home, start - len(padding)), place(home, start + size))
        if "CONFIG_UNWINDER_ORC" in config and listed[ORC_ADDRESSES].isdisjoint(unwound):
            yield name, "ORC data"
        if ".cold" not in name and not file.data_of(home)[:start].endswith(padding):
            yield name, "its padding"


def padding_of(config: Mapping[str, str]) -> int:
    """The no-ops before each function, where call depth tracking puts its code."""
    return int(config["CONFIG_FUNCTION_PADDING_BYTES"]) if "CONFIG_CALL_PADDING" in config else 0


def without_late_call_sites(module: bytes) -> bytes:
    """Takes the calls that are relocated only once the patched module is there out of their table.

    With `retbleed=stuff`, the loader follows each listed call to its callee's padding. Such a call
    leads nowhere yet, and the kernel warns of an invalid padding area. It stays uncounted either
    way, which only makes the kernel refill its return stack sooner.
    """
    file = Relocatable(module)
    late = {
        place(section.info, offset - 1)
        for section in file.sections
        if section.name.startswith(".klp.rela.")
        and not section.name.startswith(".klp.rela.vmlinux.")
        for offset, *_ in elf.RELA.iter_unpack(section.stored_in(module))
    }
    sites = file.index(CALL_SITES)
    rows = zip(file.relocation_table(sites), file.targets(sites), strict=True)
    kept = [row[1:] for row, (_, to) in rows if to not in late]
    if not sites or len(kept) * _SITE_SIZE == file.sections[sites].size:
        return module
    (table,) = file.relocation_sections[sites]
    relocations = b"".join(elf.RELA.pack(_SITE_SIZE * n, *row) for n, row in enumerate(kept))
    shorter = {sites: bytes(_SITE_SIZE * len(kept)), file.sections.index(table): relocations}
    return elf.with_shorter_sections(module, shorter)
