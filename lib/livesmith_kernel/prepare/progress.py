"""How preparation tells a person what it is doing."""

import contextlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Protocol

Advance = Callable[[int], None]


class Progress(Protocol):
    def say(self, message: str) -> None: ...

    def task(self, label: str, total: int | None = None) -> AbstractContextManager[Advance]:
        """Show a bar while the block runs. The callable takes how much is done so far."""


class Held:
    """Shows nothing until it is released, for another program has the terminal."""

    def __init__(self, shown: Progress) -> None:
        self._shown = shown
        self._waiting: list[Callable[[], None]] | None = []

    def release(self) -> None:
        waiting, self._waiting = self._waiting or [], None
        for show in waiting:
            show()

    def _when_released(self, show: Callable[[], None]) -> None:
        if self._waiting is None:
            show()
        else:
            self._waiting.append(show)

    def say(self, message: str) -> None:
        self._when_released(lambda: self._shown.say(message))

    @contextlib.contextmanager
    def task(self, label: str, total: int | None = None) -> Iterator[Advance]:
        bars: list[Advance] = []

        def show() -> None:
            bars.append(stack.enter_context(self._shown.task(label, total)))

        with contextlib.ExitStack() as stack:
            self._when_released(show)
            try:
                yield lambda done: bars[0](done) if bars else None
            finally:
                if self._waiting:
                    self._waiting.remove(show)
        if not bars:
            self.say(f"done meanwhile: {label}")


class Silent:
    def say(self, message: str) -> None:
        pass

    @contextlib.contextmanager
    def task(self, label: str, total: int | None = None) -> Iterator[Advance]:
        yield lambda done: None
