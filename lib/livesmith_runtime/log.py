"""The append-only event log."""

import asyncio
import contextlib
import json
import os
import secrets
import socket
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Protocol, Self

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import APIError

from livesmith_contracts import subjects
from livesmith_contracts.base import digest
from livesmith_contracts.case import Case, evolve
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.events import (
    BundleRequested,
    CaseRef,
    Event,
    Fact,
    KeyClaimed,
    RunCreated,
    Step,
    decode,
    encode,
)
from livesmith_contracts.evidence import ToolResult
from livesmith_contracts.history import History, Stored
from livesmith_runtime.errors import Fault
from livesmith_runtime.observe import spans, tracing
from livesmith_runtime.settings import VERSION
from livesmith_runtime.streams import WRONG_LAST_SEQUENCE, expecting, next_message

# NATS takes 1 MiB with headers, and closes the connection for good if headers tip it over.
MAX_EVENT_BYTES = 900 * 1024
_WORTH_A_SCAN = 100  # messages
_SCAN_BATCH = 250
_SCAN_SECONDS = 15
_PLACINGS = 6


@dataclass(frozen=True)
class Author:
    service: str
    actor: str

    @classmethod
    def of_service(cls, service: str) -> Self:
        """This process, as one worker of a service."""
        return cls(service, f"{service}@{socket.gethostname()}:{os.getpid()}")


@dataclass(frozen=True)
class Draft:
    """A fact that has yet to get its place in the log."""

    fact: Fact
    step: Step | None = None
    tool_results: tuple[ToolResult, ...] = ()
    cause: str | None = None  # by default, the aggregate's previous event
    started: datetime | None = None  # when the work began, for its span


def _traceparent(parent: str | None) -> str:
    """W3C trace context: one trace for a case, one span for each of its events."""
    trace_id = parent.split("-")[1] if parent else secrets.token_hex(16)
    return f"00-{trace_id}-{secrets.token_hex(8)}-01"


def _seal(draft: Draft, author: Author, run_id: str, history: History | None) -> Event:
    last = history.last if history else None
    return Event(
        id=secrets.token_hex(16),
        time=datetime.now(UTC),
        run_id=run_id,
        case=history.ref if history else None,
        step=draft.step,
        cause=draft.cause or (last.id if last else None),
        actor=author.actor,
        service=author.service,
        service_version=VERSION,
        traceparent=_traceparent(last.traceparent if last else None),
        prev_digest=history.head_digest if history else None,
        tool_results=draft.tool_results,
        data=draft.fact,
    )


class LogReader(Protocol):
    """The log as a step may use it. Its outcome is for the worker to append."""

    def read(self, subject: str, after: int = 0) -> AsyncIterator[Stored]: ...

    def scan(self, after: int, until: int, *only: str) -> AsyncIterator[Stored]: ...


class _Feed:
    """Pulls batches. nats-py's `fetch` makes a task and a timer for each message of one."""

    def __init__(self, client: Client, stream: str, consumer: str) -> None:
        self._client = client
        self._subject = f"$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"
        self.inbox = client.new_inbox()
        self._messages: list[Msg] = []
        self._wanted = 0
        self._answered = asyncio.Event()

    async def note(self, message: Msg) -> None:
        if message.reply:  # without one, it is the server's word that no more will come
            self._messages.append(message)
        if not message.reply or len(self._messages) >= self._wanted:
            self._answered.set()

    async def fetch(self, count: int) -> list[Msg]:
        self._messages, self._wanted = [], count
        self._answered.clear()
        request = {"batch": count, "expires": _SCAN_SECONDS * 10**9}
        await self._client.publish(self._subject, json.dumps(request).encode(), self.inbox)
        async with asyncio.timeout(_SCAN_SECONDS + 1):
            await self._answered.wait()
        if not self._messages:
            raise nats.errors.Error("the server stopped sending the log")
        return self._messages


def _place(message: Msg) -> tuple[int, int, int]:
    """Its sequence in the stream and for its consumer, and how many are to come.

    `Msg.metadata` has the same, and takes as long to make as the event does to decode.
    """
    tokens = message.reply.split(".")
    # The longer form of the subject also names a domain and an account.
    stream, consumer, _, pending = tokens[5:] if len(tokens) == 9 else tokens[7:11]
    return int(stream), int(consumer), int(pending)


class Log:
    def __init__(
        self, client: Client, js: JetStreamContext, stream: str = subjects.LOG_STREAM
    ) -> None:
        self._client = client
        self._js = js
        self._stream = stream

    async def read(self, subject: str, after: int = 0) -> AsyncIterator[Stored]:
        """The messages that match a subject or wildcard, in order, up to the present."""
        while message := await next_message(self._js, self._stream, subject, after):
            assert message.seq is not None and message.subject is not None
            after = message.seq
            yield Stored(after, message.subject, message.data or b"")

    async def read_many(
        self, subject: str, after: int = 0, *, expected: int = 0
    ) -> AsyncIterator[Stored]:
        """`read`, which goes on in batches once there prove to be many, or if many are expected."""
        count, singly = 0, 1 if expected >= _WORTH_A_SCAN else _WORTH_A_SCAN
        async for stored in self.read(subject, after):
            yield stored
            if (count := count + 1) == singly:
                async for later in self.scan(stored.sequence, await self.position(), subject):
                    yield later
                return

    async def between(self, after: int, until: int, *only: str) -> AsyncIterator[Stored]:
        """The messages of a stretch that match these wildcards, no two of which overlap.

        Each is read by itself: one consumer loses messages if a filter has `*` where others have
        a word.
        """
        async with contextlib.AsyncExitStack() as stack:
            heads: dict[AsyncIterator[Stored], Stored] = {}

            async def pull(messages: AsyncIterator[Stored]) -> None:
                if (stored := await anext(messages, None)) and stored.sequence <= until:
                    heads[messages] = stored

            for subject in only if after < until else ():
                messages = self.read_many(subject, after)
                await stack.enter_async_context(contextlib.aclosing(messages))  # type: ignore[type-var]
                await pull(messages)
            while heads:
                messages = min(heads, key=lambda each: heads[each].sequence)
                yield heads.pop(messages)
                await pull(messages)

    async def scan(
        self, after: int, until: int, *only: str, only_newest: bool = False
    ) -> AsyncIterator[Stored]:
        """The messages of a stretch of the log. Over a long one, it is much faster than `read`.

        The server leaves out what matches none of the wildcards `only`. With `only_newest`, it may
        also leave out any message that a later one on its subject follows, even one after `until`.
        """
        config = api.ConsumerConfig(
            filter_subject=only[0] if len(only) == 1 else None,
            filter_subjects=list(only) if len(only) > 1 else None,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=after + 1,
            ack_policy=api.AckPolicy.NONE,
            inactive_threshold=300,
            mem_storage=True,
            num_replicas=1,
        )
        if only_newest:
            config.deliver_policy, config.opt_start_seq = api.DeliverPolicy.LAST_PER_SUBJECT, None
        consumer = await self._add_reader(config)
        feed = _Feed(self._client, self._stream, consumer.name)
        inbox = await self._client.subscribe(feed.inbox, cb=feed.note)
        count, left = 0, consumer.num_pending or 0
        try:
            while left and after < until:
                batch = min(_SCAN_BATCH, left, until - after)
                for message in await feed.fetch(batch):
                    (after, delivered, left), count = _place(message), count + 1
                    if delivered != count:
                        raise nats.errors.Error("a message of the log was lost on its way")
                    if after <= until:
                        yield Stored(after, message.subject, message.data)
        finally:
            with contextlib.suppress(nats.errors.Error):  # the server drops an idle one itself
                await inbox.unsubscribe()
                await self._js.delete_consumer(self._stream, consumer.name)
        if after < until:  # the consumer may be on a node that lags behind the leader
            rest = []
            for subject in only or [subjects.ALL_EVENTS]:
                async for stored in self.read(subject, after):
                    if stored.sequence > until:
                        break
                    rest.append(stored)
            for stored in sorted(rest, key=lambda each: each.sequence):
                yield stored

    async def _add_reader(self, config: api.ConsumerConfig) -> api.ConsumerInfo:
        """A cluster picks its node at random, also one that has only just died."""
        for _ in range(_PLACINGS - 1):
            with contextlib.suppress(TimeoutError):
                return await self._js.add_consumer(self._stream, config, timeout=2)
        return await self._js.add_consumer(self._stream, config)

    async def position(self) -> int:
        """The sequence of the newest message."""
        return (await self.state()).last_seq

    async def last(self, subject: str) -> Stored | None:
        """Of a subject that has few messages."""
        return [None, *[stored async for stored in self.read_many(subject)]][-1]

    async def at(self, sequence: int) -> Stored | None:
        async for stored in self.read(subjects.ALL_EVENTS, sequence - 1):
            return stored if stored.sequence == sequence else None
        return None

    async def identity(self) -> str | None:
        """The digest of its first message, which a backup of it shares, and no other log."""
        async for stored in self.read(subjects.ALL_EVENTS):
            return digest(stored.data)
        return None

    async def state(self) -> api.StreamState:
        return (await self._js.stream_info(self._stream)).state

    async def is_replicated(self) -> bool:
        return ((await self._js.stream_info(self._stream)).config.num_replicas or 1) > 1

    async def load(self, ref: CaseRef) -> History:
        return await self.refresh(History(ref))

    async def refresh(self, history: History) -> History:
        async for stored in self.read(subjects.case_subject(history.ref), history.sequence):
            history.add(stored)
        return history

    async def create_run(self, run_id: str, fact: RunCreated, author: Author) -> None:
        event = _seal(Draft(fact), author, run_id, None)
        if await self._write(subjects.run_subject(run_id), event, 0) is None:
            raise Fault(
                ReasonCode.INTERNAL_ERROR, f"The run {run_id} exists already.", hint="Try again."
            )

    async def claim_key(self, subject: str, run_id: str, fact: KeyClaimed, author: Author) -> None:
        """Of claims that race, the first stands. Read the subject to learn which that was."""
        await self._write(subject, _seal(Draft(fact), author, run_id, None), 0)

    async def extend_line(
        self, run_id: str, fact: BundleRequested, author: Author, last: Stored | None
    ) -> bool:
        """False if another bundle was asked for since `last`, the line's newest event, was read."""
        subject = subjects.line_subject(fact.target.fingerprint, fact.bundle.line)
        return await self.extend(subject, run_id, fact, author, last)

    async def extend(
        self, subject: str, run_id: str, fact: Fact, author: Author, last: Stored | None
    ) -> bool:
        """Continue a chain that is no case's. False if `last` is no longer its newest event."""
        event = _seal(Draft(fact), author, run_id, None)
        if last:
            chain = {"cause": decode(last.data).id, "prev_digest": digest(last.data)}
            event = event.model_copy(update=chain)
        return await self._write(subject, event, last.sequence if last else 0) is not None

    async def append(
        self, history: History, author: Author, decide: Callable[[Case | None], Draft | None]
    ) -> bool:
        """Append what `decide` makes of the case as it now is, and bring `history` up to date.

        If another writer gets in first, the case is folded again and `decide` is asked again.
        Returns False if it declines, which is how a racing loser's result is discarded.
        """
        while history.damage is None and (draft := decide(history.case)) is not None:
            event = _seal(draft, author, history.ref.run_id, history)
            case, previous = evolve(history.case, event), history.last
            stored = await self._write(subjects.case_subject(history.ref), event, history.sequence)
            if stored is not None:
                history.add(stored)
                tracing.send(spans.of_event(event, case, previous, draft.started))
                return True
            await self.refresh(history)
        return False

    async def _write(self, subject: str, event: Event, last_sequence: int) -> Stored | None:
        data = encode(event)
        if len(data) > MAX_EVENT_BYTES:
            raise Fault(
                ReasonCode.OUT_OF_RESOURCES,
                f"A {event.data.type} event of {len(data)} bytes is too large for the log.",
                hint="Split the fix into smaller ones.",
            )
        try:
            # No Nats-Msg-Id: the server checks it first, and tells a racing loser that it won.
            ack = await self._js.publish(subject, data, headers=expecting(last_sequence))
        except APIError as error:
            if error.err_code == WRONG_LAST_SEQUENCE:
                return None
            raise
        await self._client.publish(subjects.log_bell(event.run_id))
        return Stored(ack.seq, subject, data)
