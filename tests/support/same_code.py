"""Compares an object that the builder compiled with the same unit in the kernel's own binary.

Ours has a section for each function, so a jump to a neighbour is longer. Places are therefore
compared as (function, number of the instruction), and relocated fields are left out of the bytes.
"""

import bisect
import re
import struct
import subprocess
from collections import Counter, defaultdict
from functools import cached_property

from livesmith_kernel.binary import elf
from livesmith_kernel.binary.section_offsets import Relocatable, offset_of, place, section_of

# Each with the size of an entry, which starts with a place in the code.
TABLES = {
    ".return_sites": 4,
    ".retpoline_sites": 4,
    ".call_sites": 4,
    ".static_call_sites": 8,
    "__jump_table": 16,
    "__mcount_loc": 8,
}
_ORC_SIZE, _PADDING, _R_64, _WEAK = 6, 16, 1, 2
_LINE = re.compile(r"^ *([0-9a-f]+):\t([0-9a-f ]+?) *\t(?:cs )?(\S+) *(\S*)", re.MULTILINE)


class Binary(Relocatable):
    """An object, a module or vmlinux, where a place is an address."""

    def _at(self, home, value):
        return place(home, value) if self.is_relocatable else value

    @cached_property
    def functions(self):
        """By the source's name, which is empty for a global, and the function's."""
        found, file = {}, ""
        for name, (_, info, home, value, size) in zip(self.names, self.symbols, strict=True):
            file = name if info & 15 == elf.STT_FILE else file
            if info & 15 == elf.STT_FUNC and size and info >> 4 != _WEAK and "__pfx_" not in name:
                found.setdefault(("" if info >> 4 else file, name), []).append(
                    (self._at(home, value), size)
                )
        return found

    @cached_property
    def names(self):
        return self.symbol_names()

    @cached_property
    def labels(self):
        found = defaultdict(set)
        for name, (_, _, home, value, _) in zip(self.names, self.symbols, strict=True):
            found[self._at(home, value)].add(name)
        return found

    def read(self, at, size):
        if self.is_relocatable:
            start = self.sections[section_of(at)].offset + offset_of(at)
        else:
            home = next(s for s in self.sections if s.address <= at < s.address + s.size)
            start = home.offset + at - home.address
        return self._data[start : start + size]

    def _table(self, name, size):
        if self.is_relocatable:
            return [to for at, to in self.targets(self.index(name)) if at % size == 0]
        if self.index(name):
            start, data = self.sections[self.index(name)].address, self.data(name)
        else:
            bare = {"__mcount_loc": "mcount_loc"}.get(name, name.lstrip("."))
            start, end = (
                self.symbols[self.names.index(f"__{edge}_{bare}")][3] for edge in ("start", "stop")
            )
            data = self.read(start, end - start)
        rows = range(0, len(data), size)
        if name == "__mcount_loc":
            return [struct.unpack_from("<Q", data, row)[0] for row in rows]
        return [start + row + struct.unpack_from("<i", data, row)[0] for row in rows]

    @cached_property
    def sites(self):
        return {name: set(self._table(name, size)) for name, size in TABLES.items()}

    @cached_property
    def _orc(self):
        """Where a section's last entry and the next one's first share a place, that one counts."""
        data, places = self.data(".orc_unwind"), self._table(".orc_unwind_ip", 4)
        rows = [(at, data[n * _ORC_SIZE : (n + 1) * _ORC_SIZE]) for n, at in enumerate(places)]
        return sorted(rows, key=lambda row: (row[0], any(row[1])))

    def unwinding(self, at):
        return self._orc[bisect.bisect(self._orc, at, key=lambda row: row[0]) - 1][1]

    def relocated(self, at, size):
        """The offset and the width of each field of an instruction that the linker fills."""
        table = self.relocation_table(section_of(at))
        found = [n for n in range(size) if table.at(offset_of(at) + n)]
        kinds = {offset: kind for offset, kind, _, _ in table} if found and size > 9 else {}
        return [(n, 8 if kinds.get(offset_of(at) + n) == _R_64 else 4) for n in found]

    def destination(self, at, code, is_short):
        """Of a direct branch: a place, or the name of what another file defines."""
        end = at + len(code)
        if self.is_relocatable and not is_short:
            to = self.target(section_of(at), offset_of(end - 4))
            if to is not None:
                return to + 4 if section_of(to + 4) else self.symbol_at(end - 4)
        return end + int.from_bytes(code[-1 if is_short else -4 :], "little", signed=True)


class _Listing:
    def __init__(self, binary, functions, scratch):
        self.binary = binary
        self.numbers, self.rows = {}, defaultdict(list)
        blob = b"".join(binary.read(*extent) for extent in functions.values())
        scratch.write_bytes(blob)
        command = ["objdump", "-Dz", "-bbinary", "-mi386:x86-64", "--insn-width=16", scratch]
        listed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        owners = [(name, at + n) for name, (at, size) in functions.items() for n in range(size)]
        for offset, code, mnemonic, operand in _LINE.findall(listed):
            name, at = owners[int(offset, 16)]
            self.numbers[at] = name, len(self.rows[name])
            self.rows[name].append((at, bytes.fromhex(code), mnemonic, operand))

    def leads_to(self, at, code):
        to = self.binary.destination(at, code, len(code) == 2)
        if isinstance(to, str):
            return {to}
        return {self.numbers.get(to), *self.binary.labels.get(to, ())} - {None, ""}


def compare(ours, theirs, source, scratch):
    """The differences, and how much of each kind was compared."""
    mine, other, counts, differences = {}, {}, Counter(), []
    for (file, name), (extent,) in ours.functions.items():
        found = theirs.functions.get((file and source.rpartition("/")[2], name), [])
        if len(found) != 1:
            differences.append(f"{name} is there {len(found)} times")
        elif extent not in mine.values():
            mine[name], other[name] = extent, found[0]
    one, two = _Listing(ours, mine, scratch), _Listing(theirs, other, scratch)
    for name in mine:
        counts["functions"] += 1
        if len(one.rows[name]) != len(two.rows[name]):
            differences.append(f"{name} has another number of instructions")
            continue
        if ".cold" not in name:
            a, b = mine[name][0] - _PADDING, other[name][0] - _PADDING
            counts["paddings"] += 1
            is_named = [f"__pfx_{name}" in side.labels[at] for side, at in ((ours, a), (theirs, b))]
            if ours.read(a, _PADDING) != theirs.read(b, _PADDING) or is_named[0] != is_named[1]:
                differences.append(f"{name} has another padding")
        for number, (a, b) in enumerate(zip(one.rows[name], two.rows[name], strict=True)):
            counts["instructions"] += 1
            counts.update(table for table in TABLES if a[0] in ours.sites[table])
            wrong = [t for t in TABLES if (a[0] in ours.sites[t]) != (b[0] in theirs.sites[t])]
            wrong += ["ORC"] * (ours.unwinding(a[0]) != theirs.unwinding(b[0]))
            wrong += ["code"] * (not _same_instruction(one, a, two, b))
            differences += (f"{name}, instruction {number} ({a[2]}): {what}" for what in wrong)
    return differences, counts


def _same_instruction(one, a, two, b):
    (at, code, mnemonic, operand), (other_at, other_code, other_mnemonic, _) = a, b
    if mnemonic.startswith(("j", "call")) and not operand.startswith("*"):
        here, there = one.leads_to(at, code), two.leads_to(other_at, other_code)
        # The out-of-line part of an alternative has no name.
        return mnemonic == other_mnemonic and bool(here & there or not here)
    code, other_code = bytearray(code), bytearray(other_code)
    for start, width in one.binary.relocated(at, len(code)):
        code[start : start + width] = other_code[start : start + width] = bytes(width)
    return code == other_code
