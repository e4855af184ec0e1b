"""What a step is doing now, for whoever watches it. None of this goes into the log."""

from contextvars import ContextVar
from typing import Protocol


class Watcher(Protocol):
    stopped_at_rest: bool

    def report(self, what: str, done: int | None, total: int | None) -> None: ...

    async def step_aside(self) -> None: ...


watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def report(what: str, done: int | None = None, total: int | None = None) -> None:
    """`what` is a phrase such as "preprocessing units". It stands until the next report."""
    if current := watcher.get():
        current.report(what, done, total)


async def step_aside() -> None:
    """Call before work that will take minutes, so that the worker takes other cases meanwhile.

    If the worker has enough long steps already, the step is cancelled here and begun again later.
    """
    if current := watcher.get():
        await current.step_aside()


def stopped_at_rest() -> bool:
    """Whether this step is being cancelled in `step_aside`, with none of its programs running."""
    current = watcher.get()
    return current is not None and current.stopped_at_rest
