"""Waits out a bus that is away, has no leader or is full. None of that is a step's fault."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from nats.errors import ConnectionClosedError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, wait_fixed

from livesmith_contracts.base import Blob
from livesmith_contracts.history import Stored
from livesmith_runtime import process
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.bus import BUS_ERRORS
from livesmith_runtime.log import LogReader

logger = logging.getLogger(__name__)

T = TypeVar("T")
_PAUSE_SECONDS = 1.0


def _is_outage(error: BaseException) -> bool:
    """A connection that is closed stays so: the client reconnects no more."""
    return isinstance(error, BUS_ERRORS) and not isinstance(error, ConnectionClosedError)


def _announce(state: RetryCallState) -> None:
    process.stop_if_cancelled()
    error = state.outcome and state.outcome.exception()
    logger.warning("waiting for the bus: %s", str(error) or type(error).__name__)


def _attempts() -> AsyncRetrying:
    return AsyncRetrying(
        retry=retry_if_exception(_is_outage),
        wait=wait_fixed(_PAUSE_SECONDS),
        before_sleep=_announce,
    )


async def patiently(call: Callable[[], Awaitable[T]]) -> T:
    """The call must be safe to repeat, also where it took effect and only its answer was lost."""

    async def attempt() -> T:  # tenacity does not await what a lambda returns
        return await call()

    return await _attempts()(attempt)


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

    def scan(self, after: int, until: int, *only: str) -> AsyncIterator[Stored]:
        return _resuming(lambda position: self._log.scan(position, until, *only), after)


async def _resuming(
    messages: Callable[[int], AsyncIterator[Stored]], after: int
) -> AsyncIterator[Stored]:
    async for attempt in _attempts():
        with attempt:
            async for stored in messages(after):
                after = stored.sequence
                yield stored
