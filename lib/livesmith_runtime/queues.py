"""Work queues. They hold hints that are derived from the log, and losing them loses nothing."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Protocol

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from livesmith_contracts import subjects
from livesmith_contracts.case import Case
from livesmith_runtime import process
from livesmith_runtime.streams import ensure_streams, next_message

_STORE_FAILED = 10077
_IDLE_POOL_SECONDS = 24 * 3600
_REPLICATED_SECONDS = 2
_FIRST_PAUSE_SECONDS = 0.2


class Claims(Protocol):
    """Says which runs have workers of their own, and so stay out of the shared queues."""

    def is_claimed(self, run_id: str) -> bool: ...


class Queues:
    def __init__(self, client: Client, js: JetStreamContext, claims: Claims | None) -> None:
        self._client = client
        self._js = js
        self._claims = claims
        self._config: api.StreamConfig | None = None

    async def _stream(self) -> api.StreamConfig:
        self._config = self._config or (await self._js.stream_info(subjects.WORK_STREAM)).config
        return self._config

    async def relay(self, case: Case | None, pool: str) -> None:
        """Queue the case's open step, if it has one and it is not queued yet."""
        if case and (work := subjects.open_work(case, pool)):
            await self.offer(*work)

    async def offer(self, queue: subjects.Queue, item: subjects.WorkItem) -> None:
        shared = queue.pool == subjects.SHARED_POOL
        if shared and self._claims and self._claims.is_claimed(item.case.run_id):
            return  # its command queues the step for its own workers
        try:
            added = await self._add(item.subject(queue), item.model_dump_json().encode())
        except (NoStreamResponseError, NotFoundError):
            await ensure_streams(self._js)
            self._config = None
            added = await self._add(item.subject(queue), item.model_dump_json().encode())
        if added:
            bell = subjects.work_bell(queue.pool, queue.service)
            await self._client.publish(bell, queue.consumer.encode())

    async def queued(self, pool: str, run_id: str) -> set[str]:
        """The subjects of a run's items, in one request. Of very many, it gives only a part."""
        try:
            info = await self._js.stream_info(
                subjects.WORK_STREAM, subjects.work_of_run(pool, run_id)
            )
        except NotFoundError:  # `offer` makes the stream again
            return set()
        return set(info.state.subjects or ())

    async def _add(self, subject: str, data: bytes) -> bool:
        headers = None
        if not (await self._stream()).discard_new_per_subject:
            if await next_message(self._js, subjects.WORK_STREAM, subject):
                return False
            # For two who both found none. The server forgets it soon, so a lost item can come back.
            headers = {api.Header.MSG_ID.value: subject}
        try:
            return not (await self._js.publish(subject, data, headers=headers)).duplicate
        except APIError as error:
            if error.err_code == _STORE_FAILED and "per subject" in (error.description or ""):
                return False
            raise

    async def declare(self, queue: subjects.Queue, ack_seconds: float) -> None:
        shared = queue.pool == subjects.SHARED_POOL
        config = api.ConsumerConfig(
            name=queue.consumer,
            durable_name=queue.consumer,
            filter_subject=f"{queue.prefix}.>",
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=ack_seconds,
            # The server drops an item silently at max_deliver, so workers count for themselves.
            max_deliver=-1,
            max_ack_pending=-1,
            inactive_threshold=None if shared else _IDLE_POOL_SECONDS,
        )
        try:
            await self._js.add_consumer(subjects.WORK_STREAM, config)
        except NotFoundError:
            await ensure_streams(self._js)
            await self._js.add_consumer(subjects.WORK_STREAM, config)

    async def has_waiting(self, queue: subjects.Queue) -> bool:
        info = await self._js.consumer_info(subjects.WORK_STREAM, queue.consumer)
        return bool(info.num_pending)

    async def depth(self, queue: subjects.Queue) -> int:
        """With the items that workers hold, as an autoscaler counts them."""
        info = await self._js.consumer_info(subjects.WORK_STREAM, queue.consumer)
        return (info.num_pending or 0) + (info.num_ack_pending or 0)

    async def take(self, queue: subjects.Queue) -> Msg | None:
        """The next item, or None at once. Raises if the queue's consumer is gone.

        A waiting pull would be handed items while its worker is busy with another queue's.
        """
        replicated = ((await self._stream()).num_replicas or 1) > 1
        answers: list[Msg] = []
        answered = Bell()

        async def note(answer: Msg) -> None:
            answers.append(answer)
            await answered.ring(answer)

        inbox = await self._client.subscribe(self._client.new_inbox(), cb=note)
        try:
            await self._client.publish(
                f"$JS.API.CONSUMER.MSG.NEXT.{subjects.WORK_STREAM}.{queue.consumer}",
                json.dumps({"batch": 1, "no_wait": True}).encode(),
                reply=inbox.subject,
            )
            # nats-server 2.10 never answers a request whose item another worker has just won.
            # But replicas take their time over an item, and one that comes too late is counted.
            await answered.wait(_REPLICATED_SECONDS if replicated else 0.25)
        except asyncio.CancelledError:
            # Or the next worker would get the item only once its ack is overdue.
            with contextlib.suppress(nats.errors.Error, TimeoutError):
                async with asyncio.timeout(1):
                    await inbox.drain()  # type: ignore[no-untyped-call]
                for answer in (answer for answer in answers if answer.reply):
                    await answer.nak()
            raise
        await (inbox.unsubscribe() if answers else inbox.drain())  # type: ignore[no-untyped-call]
        if not answers:
            return None
        message = answers[0]
        # An item can have any header. Only the server's own answers want no ack.
        status = None if message.reply else (message.headers or {}).get("Status")
        if status in ("404", "408"):
            return None
        if status:
            raise APIError(code=int(status), description=f"no queue {queue.consumer}")
        return message


class Bell:
    """Wakes a waiter early. A ring that comes while nobody waits is kept."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    async def ring(self, _: Msg) -> None:
        self.wake()

    def wake(self) -> None:
        self._rung.set()

    async def wait(self, seconds: float) -> None:
        process.stop_if_cancelled()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        self._rung.clear()


class Polling(Bell):
    """Which queue a worker asks next. One that stays empty and unrung is asked ever more rarely.

    It is still asked, since no bell rings for an item whose worker has died.
    """

    def __init__(self, queues: Sequence[subjects.Queue], longest_pause: float) -> None:
        super().__init__()
        self._queues = list(queues)
        self._longest_pause = longest_pause
        self._due = {queue.consumer: 0.0 for queue in queues}
        self._pause = dict.fromkeys(self._due, _FIRST_PAUSE_SECONDS * 4)

    async def ring(self, message: Msg) -> None:
        named = message.data.decode(errors="replace")
        for consumer in [named] if named else self._due:
            self.expect(consumer)

    def expect(self, consumer: str) -> None:
        if consumer in self._due:
            self._due[consumer], self._pause[consumer] = 0, _FIRST_PAUSE_SECONDS
            self.wake()

    def next(self, has_room: Callable[[subjects.Queue], bool]) -> subjects.Queue | None:
        """The queue is taken to be empty from now on, until `served` or a bell says otherwise."""
        now = time.monotonic()
        queue = next(
            (q for q in self._queues if self._due[q.consumer] <= now and has_room(q)), None
        )
        if queue:
            pause = min(self._pause[queue.consumer], self._longest_pause)
            self._due[queue.consumer], self._pause[queue.consumer] = now + pause, pause * 4
        return queue

    def served(self, queue: subjects.Queue) -> None:
        """It may have more. Among its equals, the target that was just served goes last."""
        self.expect(queue.consumer)
        self._queues.sort(key=lambda q: (q.rank, q == queue))

    async def until_due(self, has_room: Callable[[subjects.Queue], bool]) -> None:
        now = time.monotonic()
        pauses = (self._due[queue.consumer] - now for queue in self._queues if has_room(queue))
        await self.wait(max(min(pauses, default=self._longest_pause), 0))


@contextlib.asynccontextmanager
async def listening(client: Client, subject: str, bell: Bell | None = None) -> AsyncIterator[Bell]:
    bell = bell or Bell()
    subscription = await client.subscribe(subject, cb=bell.ring)
    try:
        yield bell
    finally:
        if not client.is_closed:
            await subscription.unsubscribe()
