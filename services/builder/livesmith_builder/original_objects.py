"""The unpatched objects, which are compiled once for a target, out of every patch's reach."""

import contextlib
import io
import zipfile
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any

from livesmith_builder.workspace import Workspace, uncompilable
from livesmith_contracts.base import digest
from livesmith_kernel import compiled
from livesmith_kernel.target import Unit
from livesmith_runtime import files, process


def lock_file(space: Workspace) -> Path:
    """It is held until the pristine tree has the objects."""
    return space.scratch / "originals.lock"


def restore(space: Workspace, units: Sequence[Unit]) -> list[Unit]:
    """Put the cached objects into the pristine tree, and give the units that have none."""
    uncached = []
    for unit in units:
        try:
            with zipfile.ZipFile(_entry(space, unit)) as archive:
                archive.extractall((space.pristine.folder / unit.object).parent)
        except FileNotFoundError:
            uncached.append(unit)
    return uncached


async def compile_beside(
    space: Workspace, units: Sequence[Unit], other: Coroutine[Any, Any, process.Completed]
) -> process.Completed:
    """Compile and cache these while the other program runs, and give that one's result."""
    async with contextlib.AsyncExitStack() as lock:
        await lock.enter_async_context(files.locked(lock_file(space)))

        async def originals() -> None:
            if units:
                await _compile(space, units)
            await lock.aclose()
            await process.in_thread(_keep, space, units)

        _, done = await process.together(originals(), other)
    assert done is not None
    return done


async def _compile(space: Workspace, units: Sequence[Unit]) -> None:
    make: list[str | Path] = [space.launcher, f"-j{space.settings.build_jobs}"]
    make += ["CONFIG_MODVERSIONS=", *(unit.object for unit in units)]
    done = await space.run_on_original(make, {"KCFLAGS": (space.facts / "cflags").read_text()})
    if done.return_code != 0:
        raise uncompilable(space.log + done.text)


def _keep(space: Workspace, units: Sequence[Unit]) -> None:
    for unit in units:
        original, packed = space.pristine.folder / unit.object, io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in (original, *compiled.dumps_of(original)):
                archive.write(file, file.name)
        files.write_atomically(_entry(space, unit), packed.getvalue())


def _entry(space: Workspace, unit: Unit) -> Path:
    return space.memo / "originals" / f"{digest(unit.object.encode())[:24]}.zip"
