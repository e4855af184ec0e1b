"""The unpatched objects, which are compiled once for a target, out of every patch's reach."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Coroutine, Sequence
from pathlib import Path
from typing import Any

from livesmith_builder import cache
from livesmith_builder.workspace import Workspace, uncompilable
from livesmith_contracts.base import digest
from livesmith_kernel import kbuild
from livesmith_kernel.binary import compiled
from livesmith_kernel.target import Unit
from livesmith_runtime import files, process

# Only the patched objects' CRCs are compared, and those with Module.symvers.
_MAKE_VARIABLES = ("CONFIG_MODVERSIONS=", f"NM={kbuild.NM}")


def lock_file(space: Workspace) -> Path:
    """It is held until the pristine tree has the objects."""
    return space.scratch / "originals.lock"


class Originals:
    """Those that are compiled with these flags beside Kbuild's own."""

    def __init__(self, space: Workspace, flags: str) -> None:
        self._space, self._flags = space, flags
        launcher = kbuild.launcher(space.target)
        self._cache = cache.folder_for(space.memo / "originals", launcher, _MAKE_VARIABLES, flags)

    def restore(self, units: Sequence[Unit]) -> list[Unit]:
        """Put the cached objects into the pristine tree, and give the units that have none."""
        uncached = []
        for unit in units:
            built = self._space.pristine.folder / unit.object
            try:
                with zipfile.ZipFile(self._entry(unit)) as archive:
                    archive.extractall(built.parent)
            except (FileNotFoundError, zipfile.BadZipFile, zlib.error, EOFError):
                built.unlink(missing_ok=True)
                uncached.append(unit)
        return uncached

    async def compile_beside(
        self, units: Sequence[Unit], other: Coroutine[Any, Any, process.Completed]
    ) -> process.Completed:
        """Compile and cache these while the other program runs, and give that one's result."""
        async with contextlib.AsyncExitStack() as lock:
            await lock.enter_async_context(files.locked(lock_file(self._space)))

            async def originals() -> None:
                if units:
                    await self._compile(units)
                await lock.aclose()
                await process.in_thread(self._keep, units)

            _, done = await process.together(originals(), other)
        assert done is not None
        return done

    async def _compile(self, units: Sequence[Unit]) -> None:
        space = self._space
        make: list[str | Path] = [space.launcher, f"-j{space.settings.build_jobs}"]
        make += [*_MAKE_VARIABLES, *(unit.object for unit in units)]
        done = await space.run_on_original(make, {"KCFLAGS": self._flags})
        if done.return_code != 0:
            raise uncompilable(space.log + done.text)

    def _keep(self, units: Sequence[Unit]) -> None:
        for unit in units:
            original, packed = self._space.pristine.folder / unit.object, io.BytesIO()
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                for file in (original, *compiled.dumps_of(original)):
                    archive.write(file, file.name)
            files.write_atomically(self._entry(unit), packed.getvalue())

    def _entry(self, unit: Unit) -> Path:
        return self._cache / f"{digest(unit.object.encode())[:24]}.zip"
