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


class Silent:
    def say(self, message: str) -> None:
        pass

    @contextlib.contextmanager
    def task(self, label: str, total: int | None = None) -> Iterator[Advance]:
        yield lambda done: None
