"""Work queues. They hold hints that are derived from the log, and losing them loses nothing."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator

from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

from livesmith_contracts import subjects
from livesmith_contracts.case import Case
from livesmith_runtime import process
from livesmith_runtime.claims import RunClaims
from livesmith_runtime.streams import ensure_streams, next_message

_STORE_FAILED = 10077
_IDLE_POOL_SECONDS = 24 * 3600
_REPLICATED_SECONDS = 2


class Queues:
    def __init__(self, client: Client, js: JetStreamContext, claims: RunClaims | None) -> None:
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
            await self._client.publish(subjects.work_bell(queue.pool, queue.service))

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
        await ensure_streams(self._js)
        await self._js.add_consumer(subjects.WORK_STREAM, config)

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
        finally:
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
        self._rung.set()

    async def wait(self, seconds: float) -> None:
        process.stop_if_cancelled()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._rung.wait()
        self._rung.clear()


@contextlib.asynccontextmanager
async def listening(client: Client, subject: str) -> AsyncIterator[Bell]:
    bell = Bell()
    subscription = await client.subscribe(subject, cb=bell.ring)
    try:
        yield bell
    finally:
        if not client.is_closed:
            await subscription.unsubscribe()
