"""The functions of a target's vmlinux or module: where each lies, and if ftrace can hook it."""

import struct
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from livesmith_kernel.binary.elf import STT_FILE, STT_FUNC, ObjectFile, string_in
from livesmith_kernel.x86_64.instructions import FENTRY_OFFSETS

_TABLE_ENDS = (b"__start_mcount_loc", b"__stop_mcount_loc")


@dataclass(frozen=True, slots=True)
class Function:
    file: str | None  # the base name of its source, for a static one
    section: str
    hookable: bool | None  # None if the object has no table of ftrace's call sites

    is_clone: bool  # a copy that gcc fitted to its callers, such as f.isra.0

    @property
    def runs_once(self) -> bool:
        return self.section.startswith((".init.", ".exit."))


class Linked(ObjectFile):
    def functions(self, name: str, file: str) -> list[Function]:
        """The copies of a source function, gcc's clones among them. `file` picks among statics."""
        found = self._functions.get(name, [])
        return [f for f in found if f.file == file] or [f for f in found if f.file is None]

    @cached_property
    def _functions(self) -> dict[str, list[Function]]:
        names, sites = self.strings, self._call_sites()
        found: dict[str, list[Function]] = defaultdict(list)
        file = None
        for at, info, home, value, _ in self.symbols:
            if info & 15 not in (STT_FUNC, STT_FILE):
                continue
            name = string_in(names, at)
            if info & 15 == STT_FILE:
                file = name.rpartition("/")[2]
            elif 0 < home < len(self.sections) and ".cold" not in name:
                base = home if self.is_relocatable else 0
                hookable = any((base, value + offset) in sites for offset in FENTRY_OFFSETS)
                function = Function(
                    None if info >> 4 else file,
                    self.sections[home].name,
                    hookable if sites or self.is_relocatable else None,
                    "." in name,
                )
                found[name.partition(".")[0]].append(function)
        return dict(found)

    def _call_sites(self) -> set[tuple[int, int]]:
        """Each as (section, offset) in a module, and as (0, address) in vmlinux."""
        symbols = self.symbols
        if self.is_relocatable:
            table = self.relocation_table(self.index("__mcount_loc"))
            return {(symbols[i][2], symbols[i][3] + addend) for _, _, i, addend in table}
        wanted = {self.strings.find(name + b"\0") for name in _TABLE_ENDS}
        ends = sorted((value, home) for name, _, home, value, _ in symbols if name in wanted)
        if len(ends) != len(_TABLE_ENDS):
            return set()
        section = self.sections[ends[0][1]]
        start, end = (section.offset + address - section.address for address, _ in ends)
        return {(0, address) for (address,) in struct.iter_unpack("<Q", self._data[start:end])}
