"""The folder in which a target is put together, one resumable stage at a time."""

import contextlib
import re
import shutil
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

from livesmith_kernel.prepare.progress import Advance, Progress
from livesmith_kernel.target import Layout, Target, targets_folder
from livesmith_kernel.toolchain import HOST, Toolchain
from livesmith_runtime import files
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings


class StagingFolder(Layout):
    def __init__(self, folder: Path, settings: Settings, progress: Progress) -> None:
        super().__init__(folder)
        self.settings = settings
        self.progress = progress
        self.toolchain = HOST
        self.unpacked = folder / "unpacked"
        self._stages = folder / "stages"

    def use(self, toolchain: Toolchain) -> None:
        self.toolchain = toolchain.seeing(write=[self.tree])
        if toolchain.image:
            self.progress.say(f"The kernel's compiler is {toolchain}.")

    def is_done(self, name: str) -> bool:
        return (self._stages / name).exists()

    async def stage(
        self, name: str, work: Callable[[Advance], Awaitable[None]], total: int | None = None
    ) -> None:
        """Do the work unless an earlier process finished it. It must be safe to repeat."""
        if not self.is_done(name):
            started = time.monotonic()
            with self.progress.task(name, total) as advance:
                await work(advance)
            self.record(name, time.monotonic() - started)

    def forget_stages(self) -> None:
        shutil.rmtree(self._stages, ignore_errors=True)

    def record(self, stage: str, seconds: float) -> None:
        files.write_atomically(self._stages / stage, b"%.1f" % seconds)

    def stage_seconds(self) -> dict[str, float]:
        stages = sorted(self._stages.glob("[!.]*"))
        return {stage.name: float(stage.read_bytes()) for stage in stages}

    def deliver(self, release: str) -> Target:
        """Move the finished folder into place. No reader ever sees half a target."""
        destination = targets_folder(self.settings.cache) / release
        self.folder.rename(destination)
        for leftover in (self.unpacked, self._stages):
            shutil.rmtree(destination / leftover.name, ignore_errors=True)
        return Target(destination)


def check_cache_path(cache: Path) -> None:
    if not re.fullmatch(r"[\w/.@-]+", str(cache)):
        raise InputError(
            f"Kbuild cannot work under {cache}: its path holds a space or a symbol.",
            hint="Set LIVESMITH_CACHE to a path of letters, digits, dots, dashes and underscores.",
        )


@contextlib.asynccontextmanager
async def staging_folder(
    key: str, settings: Settings, progress: Progress
) -> AsyncIterator[StagingFolder]:
    check_cache_path(settings.cache)
    folder = targets_folder(settings.cache) / f".preparing-{key}"
    lock = folder.with_name(f"{folder.name}.lock")
    if not files.is_free(lock):
        progress.say("Another process is preparing this target; waiting for it.")
    async with files.locked(lock):
        yield StagingFolder(folder, settings, progress)


def move(source: Path, destination: Path) -> None:
    """Replace whatever an interrupted try left at the destination."""
    if destination.is_dir():
        shutil.rmtree(destination)
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
