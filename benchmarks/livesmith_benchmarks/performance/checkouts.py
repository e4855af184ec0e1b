"""Runs and times the commands of this livesmith, and of another that it is compared with."""

import sys
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import process
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings

OURS, BASELINE = "ours", "baseline"
_USAGE = (sys.executable, "-I", "-S", Path(__file__).with_name("usage.py"))
_HOURS = 12 * 3600


class Usage(Model):
    """Of a command and its children. The peak is that of the largest process.

    The kernel does not pass on what is used under bubblewrap, so confined compilers count only in
    `seconds`.
    """

    seconds: float
    cpu_seconds: float
    peak_megabytes: int


class Compared(Model):
    ours: Usage
    baseline: Usage | None = None

    @property
    def by_the_clock(self) -> str:
        seconds, old = self.ours.seconds, self.baseline
        ratio = f", {old.seconds / seconds:.1f} times as fast as the baseline" if old else ""
        return f"{seconds:.2f} s{ratio}"

    def __str__(self) -> str:
        cpu, old = self.ours.cpu_seconds, self.baseline
        ratio = f" (the baseline uses {old.cpu_seconds / cpu:.1f} times that)" if old else ""
        return f"{self.by_the_clock}; {cpu:.2f} s of CPU{ratio}; {self.ours.peak_megabytes} MB"


async def measured(
    argv: process.Argv, folder: Path, env: Mapping[str, str], statuses: Collection[int] = (0,)
) -> tuple[Usage, bytes]:
    """Also gives the command's standard output."""
    figures, output = folder / "usage.json", folder / "output"
    redirected: process.Argv = ["sh", "-c", 'exec "$@" >"$0"', output, *_USAGE, figures, *argv]
    done = await process.run(redirected, cwd=folder, env=env, timeout=_HOURS, check=False)
    if done.return_code not in statuses:
        raise Fault(
            ReasonCode.INTERNAL_ERROR,
            f"A measured command exited with status {done.return_code}: {done.text[-600:]}",
            hint=f"Run it yourself: {' '.join(map(str, argv))}",
        )
    return Usage.model_validate_json(figures.read_bytes()), output.read_bytes()


@dataclass(frozen=True)
class Installation:
    """One livesmith, with a home and a cache that hold only the prepared targets and tools."""

    python: Path
    folder: Path
    env: Mapping[str, str]

    @classmethod
    def fresh(cls, python: Path, settings: Settings, folder: Path) -> Self:
        (folder / "cache").mkdir(parents=True)
        for part in ("targets", "tools"):
            (folder / "cache" / part).symlink_to(settings.cache / part)
        env = {
            "LIVESMITH_HOME": str(folder / "home"),
            "LIVESMITH_CACHE": str(folder / "cache"),
            "LIVESMITH_VM_ACCELERATOR": settings.vm_accelerator,
            "LIVESMITH_WORKLOADS": "none",  # as in a release that has none
        }
        return cls(python, folder, env)

    async def livesmith(self, *arguments: str | Path) -> tuple[Usage, bytes]:
        """Status 1 only says that some case needs a person."""
        argv = [self.python, "-m", "livesmith", *arguments]
        return await measured(argv, self.folder, self.env, statuses=(0, 1))


def pythons(baseline: Path | None) -> dict[str, Path]:
    found = {OURS: Path(sys.executable)}
    if baseline:
        found[BASELINE] = baseline.resolve() / ".venv/bin/python"
        if not found[BASELINE].exists():
            raise InputError(
                f"{baseline} is not a checkout of livesmith that has been set up.",
                hint="Check the other release out into that folder, and run `make setup` there.",
            )
    return found


def installations(
    baseline: Path | None, settings: Settings, folder: Path
) -> dict[str, Installation]:
    return {
        name: Installation.fresh(python, settings, folder / name)
        for name, python in pythons(baseline).items()
    }
