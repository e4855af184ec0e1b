"""Pairs each shipped module with its debug file, which may have symbols and DWARF but no code."""

import asyncio
import mmap
import os
import re
from pathlib import Path

from livesmith_kernel.binary.elf import ELF_ERRORS, SHT_NOBITS, ObjectFile
from livesmith_kernel.prepare import archives
from livesmith_kernel.prepare.progress import Advance
from livesmith_kernel.prepare.staging import StagingFolder
from livesmith_runtime import process
from livesmith_runtime.errors import InputError

# Found by its bytes: parsing the section tables of thousands of files would take minutes.
_BUILD_ID = re.compile(rb"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0(.{20})", re.DOTALL)
_SAME_BUILD = "Give the kernel's package and the debug package of one build."


def _by_module(folder: Path, suffixes: set[str]) -> dict[str, Path]:
    return {
        f"{stem}.ko": file
        for file in folder.rglob("*.ko*")
        for stem, _, suffix in [file.relative_to(folder).as_posix().rpartition(".ko")]
        if suffix in suffixes and file.is_file()
    }


def _build_id(file: Path) -> bytes | None:
    if not file.stat().st_size:
        return None
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, prot=mmap.PROT_READ) as image:
        return found[1] if (found := _BUILD_ID.search(image)) else None


def _has_code(debug: Path) -> bool:
    try:
        read = ObjectFile.mapped(debug)
        return not any(
            section.kind == SHT_NOBITS and section.name.startswith((".text", ".modinfo"))
            for section in read.sections
        )
    except ELF_ERRORS:
        return False


async def join_as_a_stage(staging: StagingFolder, modules: Path, debug: Path) -> None:
    """Each of the two folders is a package's `lib/modules/RELEASE`."""
    folders = (modules / "kernel", debug / "kernel", staging.debug_modules)
    await staging.stage(
        "join the modules with their debug information",
        lambda advance: join(*folders, staging.settings.build_jobs, advance),
        100,
    )


async def join(stripped: Path, debug: Path, joined: Path, jobs: int, advance: Advance) -> None:
    """Compressed modules are also left unpacked in `stripped`, for any insmod to load."""
    modules = _by_module(stripped, {"", *archives.DECOMPRESSORS})
    debug_files = _by_module(debug, {"", ".debug"})
    # Either way, the module's sources would pass for not compiled, and their CVEs be skipped.
    if lacking := sorted(modules.keys() - debug_files.keys()):
        raise InputError(f"The debug package has nothing for {lacking[0]}.", hint=_SAME_BUILD)
    if lacking := sorted(debug_files.keys() - modules.keys()):
        raise InputError(
            f"The debug package describes {lacking[0]}, which no given package holds.",
            hint="Give this build's other packages of modules too.",
        )
    pending, total = sorted(modules), len(modules)

    async def work() -> None:
        while pending:
            name = pending.pop()
            await _join(name, modules[name], stripped / name, debug_files[name], joined / name)
            advance(100 * (total - len(pending)) // total)
            await asyncio.sleep(0)

    await process.together(*(work() for _ in range(jobs)))


async def _join(name: str, shipped: Path, plain: Path, debug: Path, joined: Path) -> None:
    if shipped != plain:
        decoder = archives.DECOMPRESSORS[shipped.suffix]
        await process.run(["sh", "-c", '"$@" >"$0"', plain, *decoder, shipped], timeout=600)
        shipped.unlink()
    if (build_id := _build_id(plain)) is None or build_id != _build_id(debug):
        raise InputError(
            f"{name} and its debug information are from different builds.", hint=_SAME_BUILD
        )
    joined.parent.mkdir(parents=True, exist_ok=True)
    joined.unlink(missing_ok=True)
    if debug.suffix == ".ko" and _has_code(debug):
        os.link(debug, joined)
    else:
        await process.run(["eu-unstrip", "--output", joined, plain, debug], timeout=600)
