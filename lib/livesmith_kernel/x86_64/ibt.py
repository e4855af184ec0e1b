"""Indirect branch tracking: which addresses an object takes, and whether a call may land there.

A CPU that enforces it faults on an indirect call to anything but an ENDBR. gcc gives one to each
global function, and to each static one whose address is taken. The kernel then seals those whose
address nothing takes after all: it overwrites them as it boots, or as it loads their module.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from enum import StrEnum, auto
from functools import cached_property
from typing import NamedTuple

from livesmith_kernel.binary import elf
from livesmith_kernel.x86_64.instructions import ENDBR, R_NONE, RELATIVE, is_branch_displacement

SEALS = ".ibt_endbr_seal"
# These tables name code in order to patch or describe it, and nothing calls through them.
_ABOUT_CODE = re.compile(
    r"__(bug_table|ex_table|jump_table|mcount_loc|patchable_function_entries)|\.smp_locks"
    r"|\.(alt|para)instructions|\.(call|retpoline|return|static_call)_sites|\.orc_unwind_ip"
    rf"|_error_injection_whitelist|_kprobe_blacklist|{SEALS}"
)


def has_ibt(config: Mapping[str, str]) -> bool:
    return "CONFIG_X86_KERNEL_IBT" in config


class Landing(StrEnum):
    """What an indirect call finds at an address, in the running kernel."""

    ENDBR = auto()
    SEALED = auto()
    NO_ENDBR = auto()


class TakenAddress(NamedTuple):
    # Where it is taken.
    section: int
    offset: int
    # The address, as an entry of the table of symbols and a distance from that.
    symbol: int
    distance: int


def taken_addresses(file: elf.ObjectFile) -> Iterator[TakenAddress]:
    """Of code and data alike: each relocation that is loaded, but for a direct call or jump."""
    for index, section in enumerate(file.sections):
        if not section.flags & elf.SHF_ALLOC or _ABOUT_CODE.fullmatch(section.name):
            continue
        code = file.data_of(index) if section.flags & elf.SHF_EXECINSTR else b""
        for offset, kind, symbol, addend in file.relocation_table(index):
            from_its_end = bool(code) and kind in RELATIVE
            is_branch = from_its_end and is_branch_displacement(code, offset)
            if symbol and kind != R_NONE and not is_branch:
                yield TakenAddress(index, offset, symbol, addend + 4 * from_its_end)


class BranchTargets(elf.ObjectFile):
    """vmlinux or a module. A place is a section, and a value as a symbol there would have it."""

    def landing(self, home: int, value: int) -> Landing | None:
        """None if the place is not in code."""
        if not (0 < home < len(self.sections) and self.sections[home].flags & elf.SHF_EXECINSTR):
            return None
        section = self.sections[home]
        at = value - section.address
        if not 0 <= at <= section.size - len(ENDBR):
            return Landing.NO_ENDBR
        if self._data[section.offset + at : section.offset + at + len(ENDBR)] != ENDBR:
            return Landing.NO_ENDBR
        return (
            Landing.SEALED if (home * self.is_relocatable, value) in self._seals else Landing.ENDBR
        )

    def exported(self, name: str) -> elf.SymbolEntry:
        found = [symbol for symbol in self._by_name.get(name, ()) if symbol[1] >> 4]
        if len(found) != 1:
            raise elf.ElfError(f"it has no global symbol {name}")
        return found[0]

    def at_position(self, name: str, position: int) -> elf.SymbolEntry:
        """As livepatch counts namesakes: vmlinux's by address, and a module's as it lists them."""
        found = self._by_name.get(name, [])
        if not self.is_relocatable:
            found = sorted(found, key=lambda symbol: symbol[3])
        if len(found) < max(position, 1) or (position == 0 and len(found) > 1):
            raise elf.ElfError(f"it has no symbol {name} at position {position}")
        return found[max(position, 1) - 1]

    @cached_property
    def _by_name(self) -> dict[str, list[elf.SymbolEntry]]:
        found = defaultdict(list)
        for name, symbol in zip(self.symbol_names(), self.symbols, strict=True):
            if symbol[2]:
                found[name].append(symbol)
        return dict(found)

    @cached_property
    def _seals(self) -> set[tuple[int, int]]:
        """Each as (section, offset) in a module, and as (0, address) in vmlinux."""
        if self.is_relocatable:
            table, symbols = self.relocation_table(self.index(SEALS)), self.symbols
            return {(symbols[i][2], symbols[i][3] + addend) for _, _, i, addend in table}
        if not self.index(SEALS):
            raise elf.ElfError(f"it has no {SEALS}, so its sealed functions are not known")
        start = self.sections[self.index(SEALS)].address
        distances = struct.iter_unpack("<i", self.data(SEALS))
        return {(0, start + 4 * row + distance) for row, (distance,) in enumerate(distances)}
