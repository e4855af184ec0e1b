"""Confirms that a narrowed kpatch-build did what a full one would have."""

import re
from collections.abc import Sequence

from livesmith_builder.workspace import Workspace
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_kernel import kbuild
from livesmith_kernel.binary import elf
from livesmith_kernel.target import VMLINUX, Unit
from livesmith_runtime import process
from livesmith_runtime.errors import Fault

OLD_COLD_PART = re.compile(r"\.klp\.sym\.\w+\.(?P<part>(?P<function>.+)\.cold(\.\d+)?),\d+")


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
