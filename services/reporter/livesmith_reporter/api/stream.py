"""A task's events as they are stored, as server-sent events."""

import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterator

from fastapi.sse import format_sse_event

from livesmith_contracts import subjects
from livesmith_reporter.api.queries import Queries
from livesmith_reporter.api.refusals import EXPECTED, Refusal, explain
from livesmith_runtime.queues import listening

_POLL_SECONDS = 1
_KEEP_ALIVE_SECONDS = 15


class Streams:
    def __init__(self, queries: Queries, most: int) -> None:
        self._queries, self._most, self._open = queries, most, 0
        self.closing = False

    @contextlib.contextmanager
    def place(self) -> Iterator[None]:
        """Counting and taking are one step, with nothing awaited between them."""
        if self._open >= self._most:
            raise Refusal(
                429,
                f"The limit on open event streams and downloads is reached: {self._most}.",
                hint="Try again later, or have LIVESMITH_API_MAX_STREAMS raised.",
            )
        self._open += 1
        try:
            yield
        finally:
            self._open -= 1

    async def events(
        self, task_id: str, after: int, follow: bool, readmit: Callable[[], object]
    ) -> AsyncIterator[bytes]:
        """`readmit` raises once the caller's token has been removed."""
        bus, spoke_at = self._queries.bus, time.monotonic()
        try:
            async with listening(bus.client, subjects.log_bell(task_id)) as bell:
                while not self.closing:
                    readmit()
                    # Taken before the events, so that `end` never comes before one of its own.
                    task = (await self._queries.tally(task_id)).task()
                    async for stored in bus.log.read(subjects.run_events(task_id), after):
                        after = stored.sequence
                        text = stored.data.decode(errors="replace")
                        yield format_sse_event(data_str=text, id=str(after))
                    if task.state == "finished":
                        yield format_sse_event(data_str=task.model_dump_json(), event="end")
                    if task.state == "finished" or not follow:
                        return
                    if time.monotonic() - spoke_at > _KEEP_ALIVE_SECONDS:
                        spoke_at = time.monotonic()
                        yield format_sse_event(comment="waiting")
                    await bell.wait(_POLL_SECONDS)
        except EXPECTED as error:
            yield format_sse_event(data_str=explain(error)[1].model_dump_json(), event="problem")
