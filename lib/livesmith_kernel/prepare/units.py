"""Learns from a kernel's debug information which source file went into which object."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary.dwarf_entries import Units
from livesmith_kernel.binary.elf import ELF_ERRORS, ObjectFile
from livesmith_kernel.target import Unit, UnitKind
from livesmith_runtime.errors import Fault

# These are compiled, but not linked into vmlinux or a module, so their debug information is lost.
_OFFSETS = ("kernel/bounds.c", "arch/x86/kernel/asm-offsets.c")
_BOOT = (
    "arch/x86/boot",
    "arch/x86/purgatory",
    "arch/x86/realmode/rm",
    "arch/x86/tools",
    "drivers/firmware/efi/libstub",
)


def compile_units(file: Path) -> list[str]:
    """The names of an object's compilation units, as the compiler was given them."""
    try:
        return [name for name, _ in Units(ObjectFile.mapped(file)).named()]
    except ELF_ERRORS as error:
        raise Fault(
            ReasonCode.MISSING_VMLINUX,
            f"The debug information of {file.name} cannot be read: {error!r}.",
            hint="It must be gcc's DWARF, whole, and either uncompressed or compressed with zlib.",
        ) from error


def in_tree(name: str, tree: Path) -> str | None:
    """A unit's name relative to the tree. None for a generated file, which no patch can touch."""
    parts = name.removeprefix("./").split("/")
    for start in range(1, len(parts) - 1) if name.startswith("/") else (0,):
        relative = "/".join(parts[start:])
        if (tree / posixpath.normpath(relative)).is_file():
            return relative
    return None


def units_of(tree: Path, names_by_parent: dict[str, list[str]]) -> list[Unit]:
    parents: dict[str, set[str]] = defaultdict(set)
    for parent, names in names_by_parent.items():
        for name in names:
            source = None if name.endswith(".mod.c") else in_tree(name, tree)
            for file in _assembled_from(source, tree) if source else ():
                parents[file].add(parent)
    units = [
        Unit(source=source, kind=_kind(source, found), parents=tuple(sorted(found)))
        for source, found in parents.items()
    ]
    units += [Unit(source=source, kind=UnitKind.OFFSETS) for source in _OFFSETS]
    outside = {file.relative_to(tree).as_posix() for file in _outside_the_kernel(tree, parents)}
    units += [Unit(source=source, kind=UnitKind.BOOT) for source in outside - parents.keys()]
    return sorted(units, key=lambda unit: unit.source)


def _outside_the_kernel(tree: Path, compiled: Iterable[str]) -> Iterator[Path]:
    """Boot code, linker scripts, and the programs that a build runs to generate code."""
    for folder in _BOOT:
        yield from (tree / folder).rglob("*.[cS]")
    yield from (tree / "arch/x86").rglob("*.lds.S")
    for folder in {posixpath.dirname(posixpath.normpath(source)) for source in compiled}:
        makefile = tree / folder / "Makefile"
        text = makefile.read_text(errors="replace") if makefile.is_file() else ""
        for names in re.findall(r"^hostprogs\S*\s*[:+]?=(.*)", text, re.MULTILINE):
            programs = (tree / folder / f"{name}.c" for name in names.split())
            yield from filter(Path.is_file, programs)


def _assembled_from(source: str, tree: Path) -> list[str]:
    """The assembler names a unit after the file of its first instruction, which may be a header."""
    if source.endswith((".c", ".S")):
        return [source]
    name = posixpath.basename(source).encode()
    return [
        file.relative_to(tree).as_posix()
        for file in (tree / "arch/x86").rglob("*.S")
        if name in file.read_bytes()
    ]


def _kind(source: str, parents: set[str]) -> UnitKind:
    if any(parent.endswith(".so") for parent in parents):
        return UnitKind.VDSO
    if source.endswith(".S"):
        return UnitKind.ASSEMBLY
    # kpatch-cc passes over these, and so kpatch-build would leave their changes out in silence.
    if source.startswith(("lib/", "arch/x86/entry/vdso/", "arch/x86/realmode/", "init/version")):
        return UnitKind.LIB
    return UnitKind.PATCHABLE
