"""When each host last checked in. A key-value bucket has it, and the log does not.

Losing the bucket is safe: hosts then look silent until they next check in.
"""

import contextlib
import logging
from collections.abc import AsyncIterator
from datetime import datetime

from nats.js.errors import NoStreamResponseError, NotFoundError
from pydantic import ValidationError

from livesmith_contracts import subjects
from livesmith_contracts.base import Model
from livesmith_runtime import streams
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Log

logger = logging.getLogger(__name__)


class Heartbeat(Model):
    time: float
    # The report differed from the log's and was turned away, so the log's is out of date.
    refused: bool = False


class Heartbeats:
    def __init__(self, bus: Bus) -> None:
        self._js = bus.client.jetstream(timeout=15)
        self._stream = Log(bus.client, self._js, streams.HEARTBEAT_STREAM)
        self._read = 0
        self.created: datetime | None = None

    async def record(self, host_id: str, heartbeat: Heartbeat) -> None:
        subject = subjects.heartbeat_subject(host_id)
        value = heartbeat.model_dump_json(exclude_defaults=True).encode()
        try:
            await self._js.publish(subject, value)
        except NoStreamResponseError:
            await streams.ensure_heartbeats(self._js)
            await self._js.publish(subject, value)

    async def last(self, host_id: str) -> Heartbeat | None:
        try:
            stored = await self._stream.last(subjects.heartbeat_subject(host_id))
        except NotFoundError:  # the first heartbeat makes the bucket
            return None
        return Heartbeat.model_validate_json(stored.data) if stored else None

    async def news(self) -> AsyncIterator[tuple[str, Heartbeat]]:
        """By host id: those that any replica has recorded since the last call."""
        try:
            info = await self._js.stream_info(streams.HEARTBEAT_STREAM)
        except NotFoundError:  # the first heartbeat makes it
            return
        if info.created != self.created or info.state.last_seq < self._read:
            self.created, self._read = info.created, 0
        # Twice, since a key that is written during the first pass moves beyond that pass's end.
        for expected in (info.state.last_seq - self._read, 0):
            messages = self._stream.read_many(
                subjects.ALL_HEARTBEATS, self._read, expected=expected
            )
            async with contextlib.aclosing(messages):  # type: ignore[type-var]
                async for stored in messages:
                    try:
                        host_id = stored.subject.rpartition(".")[2]
                        yield host_id, Heartbeat.model_validate_json(stored.data)
                    except ValidationError:
                        logger.warning("%s holds no heartbeat", stored.subject)
                    self._read = stored.sequence
