"""Asks one replica of a service something that is no step of a case. Nothing of it is stored."""

import logging
import secrets
import zlib
from collections.abc import Awaitable, Callable
from typing import Protocol, TypeVar, runtime_checkable

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from livesmith_contracts import subjects
from livesmith_contracts.api import Problem
from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import process
from livesmith_runtime.errors import Fault, InputError, LivesmithError
from livesmith_runtime.text import one_line

logger = logging.getLogger(__name__)

Question = TypeVar("Question", bound=Model)
Answer = TypeVar("Answer", bound=Model)
ANSWER_SECONDS = 300
_MAX_BYTES = 64 * 2**20  # of a message, unpacked
_HEADER_ROOM = 1024
_PROBLEM = "Livesmith-Problem"


class Unanswered(Fault):
    """Nobody takes such questions, or whoever took this one has fallen silent."""


@runtime_checkable
class Answering(Protocol):
    """A service that takes questions beside its steps."""

    async def answer_questions(self, client: Client) -> None: ...


async def ask(
    client: Client, subject: str, question: Model, kind: type[Answer], whom: str
) -> Answer:
    """`whom` is for messages, such as "resolver". What it refuses is raised here."""
    packed, hint = _packed(client, question), "Start one with `livesmith serve`, and ask again."
    inbox = await client.subscribe(f"{subjects.ANSWERS}.{secrets.token_hex(16)}")
    try:
        await client.publish(subject, packed, reply=inbox.subject)
        message = await inbox.next_msg(ANSWER_SECONDS)
    except nats.errors.TimeoutError:
        said = f"The {whom} gave no answer in {ANSWER_SECONDS} s."
        raise Unanswered(ReasonCode.BUS_UNAVAILABLE, said, hint="Ask again.") from None
    finally:
        if not client.is_closed:
            await inbox.unsubscribe()
    process.stop_if_cancelled()
    headers = message.headers or {}
    if headers.get("Status") == "503":
        raise Unanswered(ReasonCode.BUS_UNAVAILABLE, f"No {whom} is running.", hint=hint)
    if _PROBLEM not in headers:
        return _unpacked(message.data, kind)
    problem = _unpacked(message.data, Problem)
    if code := headers[_PROBLEM].removeprefix("input"):
        raise Fault(ReasonCode(code), problem.error, hint=problem.hint)
    raise InputError(problem.error, hint=problem.hint)


async def serve(
    client: Client,
    subject: str,
    kind: type[Question],
    answer: Callable[[Question], Awaitable[Model]],
    at_once: int,
) -> None:
    """Until cancelled. The replicas that serve one subject share its questions."""
    subscription = await client.subscribe(subject, queue="answering")

    async def reply_to(message: Msg) -> None:
        try:
            data, headers = _packed(client, await answer(_unpacked(message.data, kind))), None
        except Exception as error:  # the asker must hear of it, and other questions go on
            problem, code = _problem(error)
            data, headers = _packed(client, problem), {_PROBLEM: code}
        await client.publish(message.reply, data, headers=headers)

    async def take() -> None:
        while True:
            message = await subscription.next_msg(None)
            if message.reply.startswith(f"{subjects.ANSWERS}."):
                try:
                    await reply_to(message)
                except nats.errors.Error as error:
                    logger.warning("an answer could not be sent: %r", error)
            process.stop_if_cancelled()

    try:
        await process.together(*(take() for _ in range(at_once)))
    finally:
        if not client.is_closed:
            await subscription.unsubscribe()


def _problem(error: Exception) -> tuple[Problem, str]:
    if isinstance(error, LivesmithError):
        code = error.code if isinstance(error, Fault) else "input"
        return Problem(error=one_line(str(error), 1000), hint=error.hint), code
    logger.error("a question could not be answered", exc_info=error)
    said = one_line(f"It could not be answered: {type(error).__name__}: {error}")
    return Problem(error=said, hint="See the service's log."), ReasonCode.INTERNAL_ERROR


def _packed(client: Client, model: Model) -> bytes:
    text = model.model_dump_json().encode()
    packed = zlib.compress(text, 1)
    if len(text) > _MAX_BYTES or len(packed) > client.max_payload - _HEADER_ROOM:
        raise InputError(
            f"This is too large to pass between the services: {len(packed):,} bytes, compressed.",
            hint="Run the command without --server.",
        )
    return packed


def _unpacked(packed: bytes, kind: type[Answer]) -> Answer:
    return kind.model_validate_json(zlib.decompressobj().decompress(packed, _MAX_BYTES))
