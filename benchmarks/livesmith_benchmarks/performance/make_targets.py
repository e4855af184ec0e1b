"""Times `make quick`, `make test` and `make demo` in a checkout."""

import os
from collections.abc import Mapping
from pathlib import Path

from livesmith_benchmarks.performance.checkouts import BASELINE, OURS, Compared, measured
from livesmith_runtime import process
from livesmith_runtime.errors import InputError


async def timed(target: str, baseline: Path | None, folder: Path) -> Compared:
    """The demo runs in a new clone with empty caches. The tests use what is already set up."""
    checkouts = {OURS: Path.cwd()} | ({BASELINE: baseline.resolve()} if baseline else {})
    if not (checkouts[OURS] / "scripts/bootstrap").exists():
        raise InputError(
            f"`make {target}` can be timed only in a checkout of livesmith.",
            hint="Change to that folder first.",
        )
    used = {}
    for name, checkout in checkouts.items():
        own = folder / name
        own.mkdir()
        # As in a person's shell, which may name package mirrors and proxies.
        env: Mapping[str, str] = os.environ
        if target == "demo":
            await process.run(["git", "clone", "--quiet", checkout, own / "clone"], timeout=600)
            checkout, env = own / "clone", {**env, **_empty_caches(own)}
        used[name], _ = await measured(["make", "-C", checkout, target], own, env)
    return Compared(**used)


def _empty_caches(folder: Path) -> dict[str, str]:
    names = ("LIVESMITH_HOME", "LIVESMITH_CACHE", "XDG_CACHE_HOME", "PIP_CACHE_DIR", "UV_CACHE_DIR")
    return {name: str(folder / name.lower()) for name in names}
