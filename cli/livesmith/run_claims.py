"""Which runs a command works on with services of its own, so that `livesmith serve` leaves them be.

A claim is a shared lock on a file in LIVESMITH_HOME. So it ends with its command, however that
ends, and outlasts a restart of the nats-server.
"""

import contextlib
from pathlib import Path

from livesmith_runtime import files


class RunClaims:
    def __init__(self, home: Path) -> None:
        self._folder = home / "claims"
        self._locks = contextlib.AsyncExitStack()
        self.own: set[str] = set()

    async def claim(self, run_id: str) -> None:
        """Commands that claim the same run share its queues, so none of them repeats a step."""
        await self._locks.enter_async_context(files.locked(self._folder / run_id, shared=True))
        self.own.add(run_id)

    def keep(self, run_id: str) -> None:
        """Make a claim outlast its command, so that only another command carries the run on."""
        (self._folder / run_id).write_text("kept\n")

    def is_claimed(self, run_id: str) -> bool:
        path = self._folder / run_id
        return path.exists() and (path.stat().st_size > 0 or not files.is_free(path))

    async def aclose(self) -> None:
        self.own.clear()
        await self._locks.aclose()
