"""Times single builds: ours, stock kpatch-build's, and the floor."""

import asyncio
import os
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_builder.build import Builder, BuildJob
from livesmith_builder.kpatch import kpatch_build
from livesmith_builder.workspace import Workspace, workspace
from livesmith_kernel import kbuild
from livesmith_kernel.apply import apply
from livesmith_kernel.binary import elf, kpatch_tables
from livesmith_kernel.c.line_numbers import line_map
from livesmith_kernel.patch import parse, to_bytes, to_text
from livesmith_kernel.target import Target, Unit
from livesmith_kernel.tools import Tools
from livesmith_runtime import process
from livesmith_runtime.settings import Settings

NAME = "livepatch_bench"
_HOURS = 6 * 3600


@dataclass(frozen=True)
class Timed:
    seconds: float
    module: bytes | None
    objects: int


async def ours(builder: Builder, target: Target, patch: bytes) -> Timed:
    started = time.monotonic()
    result = await builder.build(BuildJob(target, patch, NAME))
    return Timed(time.monotonic() - started, result.module, len(result.objects))


def _numbered(target: Target, patch: bytes) -> bytes:
    """With the `#line` directives that our builder adds, so that all build the same functions."""
    fix = apply(parse(to_text(patch)), target.read)
    return to_bytes(line_map(fix).with_directives(fix).diff())


class Stock:
    """kpatch-build as its manual has it, on a tree of its own, with only Debian's bug mended."""

    def __init__(self, target: Target, settings: Settings, folder: Path) -> None:
        self._target = target
        self._script = kpatch_build.edited_script(Tools(settings.cache), kpatch_build.MEND)
        self._folder = folder

    async def copy_tree(self) -> None:
        await process.run(["cp", "-a", self._target.tree, self._folder / "tree"], timeout=_HOURS)

    async def build(self, patch: bytes) -> Timed:
        folder, module = self._folder, self._folder / f"{NAME}.ko"
        module.unlink(missing_ok=True)
        (folder / "fix.patch").write_bytes(_numbered(self._target, patch))
        started = time.monotonic()
        await process.run(
            [self._script, "-s", "tree", "-v", self._target.vmlinux, "-n", NAME, "fix.patch"],
            cwd=folder,
            env={"CACHEDIR": str(folder / "kpatch")} | kbuild.FIXED_IDENTITY,
            timeout=_HOURS,
            check=False,
        )
        seconds = time.monotonic() - started
        # Kbuild's own record of which objects were made from the patched files.
        names = [word for file in parse(to_text(patch)) for word in ("-e", f" {file.path}")]
        users = await process.run(
            ["grep", "-rlF", "--include=.*.o.cmd", *names, "tree"],
            cwd=folder,
            timeout=600,
            check=False,
        )
        built = module.read_bytes() if module.exists() else None
        return Timed(seconds, built, len(users.text.splitlines()))


async def floor(builder: Builder, target: Target, settings: Settings, patch: bytes) -> float:
    """One compile of the changed files and one link of the module, with nothing around them.

    A build is made first, to learn the compiler's command lines and to have something to link.
    """
    application = apply(parse(to_text(patch)), target.read)
    units = target.reach(application.changed)
    async with workspace(target, settings, await builder.memo(target)) as space:
        space.patched.write(application.before)
        await kpatch_build.run(space, units, _numbered(target, patch), NAME)
        tree, scratch = space.patched.folder, space.folder / "kpatch/tmp"
        fresh = scratch / "floor"
        shutil.copytree(Tools(settings.cache).kpatch_prefix / "share/kpatch/patch", fresh)
        for name in ("output.o", ".output.o.cmd"):
            shutil.copyfile(scratch / "patch" / name, fresh / name)
        started = time.monotonic()
        await compile_seconds(space, units)
        link = {"KPATCH_BUILD": str(tree), "KPATCH_NAME": NAME, "PWD": str(fresh)}
        await process.run(
            ["make", f"KERNELRELEASE={target.release}"], cwd=fresh, env=link, timeout=_HOURS
        )
        return time.monotonic() - started


async def compile_seconds(space: Workspace, units: Sequence[Unit]) -> float:
    """Repeats the compiler's own command lines for these built units, one on each core."""
    tree, cores = space.patched.folder, asyncio.Semaphore(len(os.sched_getaffinity(0)))
    wrapper = f"{Tools(space.settings.cache).kpatch_prefix}/lib/kpatch/kpatch-cc "

    async def compile_one(unit: Unit) -> None:
        command = kbuild.command_file(tree, unit.object).partition("\n")[0].partition(" := ")[2]
        async with cores:
            await process.run(["sh", "-c", command.replace(wrapper, "")], cwd=tree, timeout=_HOURS)

    started = time.monotonic()
    await process.together(*map(compile_one, units))
    return time.monotonic() - started


def difference(ours: bytes | None, stock: bytes | None) -> tuple[str | None, tuple[str, ...]]:
    """How two modules differ in what they replace, or in its code and relocations.

    Also gives the cold parts that only ours carries. Those are on purpose, and no difference.
    """
    if ours is None or stock is None:
        return "at least one of the two was not built", ()
    if kpatch_tables.replaced_functions(ours) != kpatch_tables.replaced_functions(stock):
        return "they replace different functions", ()
    mine, theirs = (elf.ObjectFile(module).function_code() for module in (ours, stock))
    carried = set()
    for _, relocations in theirs.values():
        for index, (offset, kind, symbol, addend) in enumerate(relocations):
            if isinstance(symbol, str) and (cold := kpatch_build.OLD_COLD_PART.fullmatch(symbol)):
                relocations[index] = (offset, kind, cold["part"], addend)
                carried.add(cold["function"])
    # These hold only the code that registers the livepatch, to which ours adds replacing.c.
    glue = {".text", ".text.unlikely"}
    names = {*mine, *theirs} - glue - {f".text.unlikely.{function}" for function in carried}
    differing = [name for name in sorted(names) if mine.get(name) != theirs.get(name)]
    return f"they differ in {', '.join(differing)}" if differing else None, tuple(sorted(carried))
