"""What the compiled objects say against a module that kpatch-build was content with."""

import re
from collections.abc import Sequence
from pathlib import Path

from livesmith_builder.workspace import Workspace
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_kernel import elf, kbuild
from livesmith_kernel.target import VMLINUX, Unit
from livesmith_runtime import process
from livesmith_runtime.errors import Fault

OLD_COLD_PART = re.compile(r"\.klp\.sym\.\w+\.(?P<part>(?P<function>.+)\.cold(\.\d+)?),\d+")
_TYPE = re.compile(r"^(?:typedef )?(struct|union) (\w*) ?\{$(.*?)^\} ?(\w*)", re.M | re.S)


def confirm_complete(space: Workspace, units: Sequence[Unit]) -> None:
    """A narrowed kpatch-build says SUCCESS even if an object was left out or built wrongly."""
    compared = set((space.folder / "kpatch/tmp/changed_objs").read_text().split())
    for unit in units:
        command = kbuild.command_file(space.patched.folder, unit.object).partition("\n")[0]
        if unit.object not in compared or (" -DMODULE " in command) == (VMLINUX in unit.parents):
            raise Fault(
                ReasonCode.TARGET_BROKEN,
                f"Kbuild did not build {unit.object} as a part of {' and '.join(unit.parents)}.",
                hint="Build this fix with a full kpatch-build of the kernel.",
                log=space.log,
            )


async def changed_layout(space: Workspace, units: Sequence[Unit]) -> Finding | None:
    """The patcher reads definitions as text. This also sees what a macro or an #if does to one."""
    for unit in units:
        old, new = await process.together(
            _layouts(space.pristine.folder / unit.object),
            _layouts(space.patched.folder / unit.object),
        )
        for name in sorted(old.keys() & new.keys()):
            if old[name] - new[name] and new[name] - old[name]:
                return Finding(
                    code=ReasonCode.STRUCT_ABI_CHANGE,
                    summary=f"The layout of {name} differs between the original and the patched "
                    f"{unit.object}, so new code would misread objects that old code made.",
                    file=unit.path,
                    symbol=name,
                )
    return None


async def _layouts(built: Path) -> dict[str, set[str]]:
    done = await process.run(["pahole", "--anon_include", "-F", "dwarf", built], timeout=300)
    layouts: dict[str, set[str]] = {}
    for kind, tag, members, alias in _TYPE.findall(done.text):
        # Names that __UNIQUE_ID makes up move with every earlier use of __COUNTER__.
        members = re.sub(r"(__UNIQUE_ID_\w*?)\d+\s+", r"\1 ", members)
        layouts.setdefault(f"{kind} {tag or alias}", set()).add(members)
    return layouts


def changed_crc(space: Workspace, units: Sequence[Unit]) -> Finding | None:
    """kpatch-build compares Module.symvers, which a narrowed build does not write again."""
    symvers = (space.target.tree / "Module.symvers").read_text()
    for unit in units:
        noted = kbuild.command_file(space.patched.folder, unit.object)
        for symbol, crc in re.findall(r"^#SYMVER (\w+) (0x\w+)$", noted, re.MULTILINE):
            at = symvers.find(f"\t{symbol}\t")
            if at >= 0 and int(symvers[symvers.rfind("\n", 0, at) + 1 : at], 16) != int(crc, 16):
                return Finding(
                    code=ReasonCode.SYMBOL_CRC_CHANGE,
                    summary=f"The exported symbol {symbol} gets another CRC, so its type changed "
                    "under the modules that use it.",
                    file=unit.path,
                    symbol=symbol,
                )
    return None


def returns_into_old_code(module: bytes) -> Finding | None:
    """Whether a cold part is still the kernel's, although cold_parts.py should have carried it."""
    for name in elf.ObjectFile(module).symbol_names():
        if cold := OLD_COLD_PART.fullmatch(name):
            return Finding(
                code=ReasonCode.SECTION_CHANGED,
                summary=f"The new {cold['function']} would take its unlikely branches in the old "
                "one, and so run on without the fix.",
                symbol=cold["function"],
            )
    return None


async def all_identical(space: Workspace, units: Sequence[Unit]) -> bool:
    def identical(unit: Unit) -> bool:
        old, new = space.pristine.folder / unit.object, space.patched.folder / unit.object
        return old.exists() and new.exists() and elf.same_code(old, new)

    return await process.in_thread(lambda: all(map(identical, units)))
