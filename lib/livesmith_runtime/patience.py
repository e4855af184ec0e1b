"""Waits out a bus that is away, has no leader or is full. None of that is a step's fault."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from nats.errors import ConnectionClosedError

from livesmith_contracts.base import Blob
from livesmith_contracts.history import Stored
from livesmith_runtime import process
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.bus import BUS_ERRORS
from livesmith_runtime.log import LogReader

logger = logging.getLogger(__name__)

T = TypeVar("T")
_PAUSE_SECONDS = 1.0


async def _pause(error: Exception) -> None:
    if isinstance(error, ConnectionClosedError):  # for good: the client reconnects no more
        raise error
    process.stop_if_cancelled()
    logger.warning("waiting for the bus: %s", str(error) or type(error).__name__)
    await asyncio.sleep(_PAUSE_SECONDS)


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """The call must be safe to repeat, also where it took effect and only its answer was lost."""
    while True:
        try:
            return await call()
        except BUS_ERRORS as error:
            await _pause(error)


class PatientBlobs(Blobs):
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs
        self.calls_under_way = 0

    async def put(self, data: bytes) -> Blob:
        return await self._counted(lambda: self._blobs.put(data))

    async def get(self, blob: Blob) -> bytes:
        return await self._counted(lambda: self._blobs.get(blob))

    async def _counted(self, call: Callable[[], Awaitable[T]]) -> T:
        self.calls_under_way += 1
        try:
            return await patiently(call)
        finally:
            self.calls_under_way -= 1


class PatientReader:
    def __init__(self, log: LogReader) -> None:
        self._log = log

    def read(self, subject: str, after: int = 0) -> AsyncIterator[Stored]:
        return _resuming(lambda position: self._log.read(subject, position), after)

    def scan(self, after: int, until: int) -> AsyncIterator[Stored]:
        return _resuming(lambda position: self._log.scan(position, until), after)


async def _resuming(
    messages: Callable[[int], AsyncIterator[Stored]], after: int
) -> AsyncIterator[Stored]:
    while True:
        try:
            async for stored in messages(after):
                after = stored.sequence
                yield stored
            return
        except BUS_ERRORS as error:
            await _pause(error)
