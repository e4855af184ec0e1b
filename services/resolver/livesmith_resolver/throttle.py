"""A rate limit that all processes with the same cache folder keep together.

limits and aiolimiter share no count between processes without a database server. pyrate-limiter
does, but can neither give a turn back nor hold all processes for a server's Retry-After.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from pathlib import Path

from pydantic import BaseModel, ValidationError

from livesmith_runtime import files

_WINDOW_SECONDS = 30.0


class _Ledger(BaseModel):
    sent: list[float] = []
    paused_until: float = 0


class Throttle:
    def __init__(self, path: Path, limit: int) -> None:
        self._path, self._limit = path, limit

    async def take_turn(self, patience: float) -> bool:
        """Wait until a request may be sent. False if the server asked for a longer pause."""
        while True:
            async with self._ledger() as ledger:
                now = time.time()
                if ledger.paused_until - now > patience:
                    return False
                # An entry in the future is from before the clock was set back.
                ledger.sent = [at for at in ledger.sent if now - _WINDOW_SECONDS < at <= now]
                full = len(ledger.sent) >= self._limit
                free_at = ledger.sent[-self._limit] + _WINDOW_SECONDS if full else 0
                wait = max(free_at, ledger.paused_until) - now
                if wait <= 0:
                    ledger.sent.append(now)
                    return True
            await asyncio.sleep(min(wait, 1))  # a turn may be given back meanwhile

    async def give_back(self) -> None:
        """For a request that never reached the server."""
        async with self._ledger() as ledger:
            del ledger.sent[-1:]

    async def pause(self, seconds: float) -> None:
        async with self._ledger() as ledger:
            ledger.paused_until = max(ledger.paused_until, time.time() + seconds)

    @contextlib.asynccontextmanager
    async def _ledger(self) -> AsyncIterator[_Ledger]:
        async with files.locked(self._path.with_suffix(".lock")):
            try:
                ledger = _Ledger.model_validate_json(self._path.read_bytes())
            except (FileNotFoundError, ValidationError):
                ledger = _Ledger()
            yield ledger
            files.write_atomically(self._path, ledger.model_dump_json().encode())
