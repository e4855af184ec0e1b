"""Finds a prepared target by its release, or says how to prepare it."""

from collections.abc import Iterable

from livesmith_kernel import target as targets
from livesmith_kernel.target import Target
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings


def prepared(release: str, settings: Settings) -> Target:
    if target := targets.find(settings.cache, release):
        return target
    raise not_prepared(release, settings)


def not_prepared(release: str, settings: Settings, served: Iterable[str] = ()) -> InputError:
    from livesmith_kernel import distributions

    ready = {target.release for target in targets.installed(settings.cache)} | set(served)
    others = f" Or name a prepared one with --kernel-version: {', '.join(sorted(ready))}."
    if distributions.of_release(release):
        state, command = "not prepared", f"livesmith target prepare {release}"
    else:
        state, command = "unknown", "livesmith target prepare --source DIR --config FILE"
    return InputError(
        f"The target {release} is {state}.", hint=f"Run `{command}`.{others if ready else ''}"
    )
