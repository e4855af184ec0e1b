"""Which blocks of which functions a workload ran on the unpatched kernel.

A record is text, with a line for each function: its object, its name, and the offset of each block.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from livesmith_kernel.binary.elf import ObjectFile
from livesmith_kernel.target import VMLINUX, Target, module_name
from livesmith_runtime import process
from livesmith_verifier import host_programs
from livesmith_verifier.functions import Name
from livesmith_verifier.guest import Guest

_KERNEL_BLOCK = re.compile(rb"translate_block .*pc:0x(ffffffff[0-9a-f]{8})")
_SECTION = re.compile(r"^/sys/module/(\w+)/sections/(\S+):0x(\w+)$", re.MULTILINE)
_LANDMARK = "secondary_startup_64"  # near the top of kallsyms, which is slow to read
_tables: dict[str, list["Symbol"]] = {}


class Symbol(NamedTuple):
    value: int
    section: str
    size: int
    name: str


class Block(NamedTuple):
    object: str
    function: str
    offset: int


def qemu_options(log: Path) -> list[str]:
    """QEMU names each block as it translates it, which is when the block first runs."""
    return ["-D", str(log), "-trace", "translate_block"]


@lru_cache(maxsize=8)
def object_files(target: Target) -> dict[str, Path]:
    modules = {module_name(file.name): file for file in target.debug_modules.rglob("*.ko")}
    return modules | {VMLINUX: target.vmlinux}


async def symbols_of(file: Path) -> list[Symbol]:
    """Its functions, and any other symbol that marks where the kernel's code begins."""
    if (key := host_programs.stamp(file)) not in _tables:
        _tables[key] = await process.in_thread(_read_symbols, file)
    return _tables[key]


def _read_symbols(file: Path) -> list[Symbol]:
    elf = ObjectFile.mapped(file)
    found = [Symbol(at, home.name, size, name) for name, home, at, size in elf.defined_functions()]
    named = zip(elf.symbol_names(), elf.symbols, strict=True)
    marks = (value for name, (_, _, _, value, _) in named if name == _LANDMARK)
    return found + [Symbol(mark, ".text", 0, _LANDMARK) for mark in marks]


async def record(guest: Guest, target: Target, log: Path) -> bytes:
    blocks = sorted({int(address, 16) for address in _KERNEL_BLOCK.findall(log.read_bytes())})
    script = f"grep -m1 ' {_LANDMARK}$' /proc/kallsyms; grep -H . /sys/module/*/sections/.text*"
    places = (await guest.run("sh", "-c", script, quiet=True)).text
    kernel = await symbols_of(target.vmlinux)
    landmark = re.match(r"[0-9a-f]{16}", places)
    if not blocks or not landmark:
        raise guest.fault(
            "The VM does not show which code ran.",
            hint="QEMU needs its `log` trace backend, and the kernel CONFIG_KALLSYMS.",
        )
    shift = int(landmark[0], 16) - next(s.value for s in kernel if s.name == _LANDMARK)
    lines = [*_lines(VMLINUX, (s for s in kernel if s.section == ".text"), shift, blocks)]
    for home, section, start in _SECTION.findall(places):
        symbols = await symbols_of(object_files(target)[home])
        lines += _lines(home, (s for s in symbols if s.section == section), int(start, 16), blocks)
    return "".join(lines).encode()


def _lines(home: str, symbols: Iterable[Symbol], base: int, blocks: list[int]) -> Iterator[str]:
    for value, _, size, name in symbols:
        start = base + value
        inside = blocks[bisect_right(blocks, start - 1) : bisect_right(blocks, start + size - 1)]
        # Without its entry, they belong to some module's init code, which lay there before.
        if inside and (inside[0] == start or ".cold" in name):
            yield f"\n{home} {name} {' '.join(f'{block - start:x}' for block in inside)}"


def blocks_in(recorded: bytes, functions: Collection[Name]) -> set[Block]:
    found = set()
    for home, name in functions:
        for part in (name, f"{name}.cold"):
            for offsets in re.findall(re.escape(f"\n{home} {part} ").encode() + b"(.*)", recorded):
                found |= {Block(home, part, int(offset, 16)) for offset in offsets.split()}
    return found


async def lines_of(target: Target, blocks: Iterable[Block]) -> dict[Block, list[tuple[str, int]]]:
    """The file and line at which each block starts, and those of the calls that were inlined."""
    by_object: dict[str, list[Block]] = defaultdict(list)
    for block in blocks:
        by_object[block.object].append(block)
    lines = {}
    for home, own in by_object.items():
        file, names = object_files(target)[home], {block.function for block in own}
        known = {symbol.name: symbol for symbol in await symbols_of(file) if symbol.name in names}
        for section in {symbol.section for symbol in known.values()}:
            asked = [block for block in own if known[block.function].section == section]
            addresses = "".join(f"{known[b.function].value + b.offset:x}\n" for b in asked)
            within = [] if home == VMLINUX else [f"--section={section}"]
            done = await process.run(
                ["addr2line", "--addresses", "--inlines", "--exe", file, *within],
                stdin=addresses.encode(),
                timeout=600,
            )
            for block, said in zip(asked, f"\n{done.text}".split("\n0x")[1:], strict=True):
                places = re.findall(r"^(\S+):(\d+)", said, re.MULTILINE)
                lines[block] = [(path, int(line)) for path, line in places]
    return lines
