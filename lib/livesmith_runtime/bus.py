"""A connection to NATS, with the log, the queues and the blobs on it."""

import asyncio
import contextlib
import logging
import re
import ssl
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.log import Log
from livesmith_runtime.queues import Claims, Queues
from livesmith_runtime.settings import Settings
from livesmith_runtime.streams import ensure_streams

logger = logging.getLogger(__name__)
# The way in which nats-py starts TLS makes asyncio warn of this whenever a connection is closed.
logging.getLogger("asyncio").addFilter(lambda record: "eof_received()" not in str(record.msg))

# What a call raises while the server is away or busy.
BUS_ERRORS = (nats.errors.Error, TimeoutError)
_CONNECT_SECONDS = 5


class _CancellableClient(Client):
    """nats-py, and wait_for in Python 3.11, swallow a cancellation that comes with the answer.

    In a loop of quick requests that is most of them, and Ctrl-C would wait for the loop's end.
    """

    async def connect(self, *args: Any, **kwargs: Any) -> None:
        """It tries for ever, so a failed attempt that has swallowed a cancellation ends it."""
        task, on_error = asyncio.current_task(), kwargs["error_cb"]
        assert task is not None
        before, connecting = task.cancelling(), True

        async def unless_cancelled(error: Exception) -> None:
            await on_error(error)
            if connecting and asyncio.current_task() is task and task.cancelling() > before:
                raise asyncio.CancelledError

        kwargs["error_cb"] = unless_cancelled
        try:
            await super().connect(*args, **kwargs)
        finally:
            connecting = False

    async def request(self, *args: Any, **kwargs: Any) -> Msg:
        task = asyncio.current_task()
        assert task is not None
        before = task.cancelling()
        try:
            return await super().request(*args, **kwargs)
        finally:
            if task.cancelling() > before:
                raise asyncio.CancelledError


@dataclass(frozen=True)
class Bus:
    client: Client
    log: Log
    queues: Queues
    blobs: Blobs


def unavailable(detail: str) -> Fault:
    return Fault(
        ReasonCode.BUS_UNAVAILABLE,
        f"The NATS server cannot be used: {detail}.",
        hint="Check --nats-url, and that it names nats-server 2.10 or later with JetStream on. "
        "What is in the log is safe: `livesmith run --resume RUN` carries a run on.",
        retryable=True,
    )


def tls_context(settings: Settings) -> ssl.SSLContext | None:
    """One that trusts the given authority and no other, if one is given."""
    if not (settings.nats_ca_file or settings.nats_ca):
        return None
    try:
        return ssl.create_default_context(cafile=settings.nats_ca_file, cadata=settings.nats_ca)
    except (OSError, TypeError, ValueError) as error:
        name = "LIVESMITH_NATS_CA_FILE" if settings.nats_ca_file else "LIVESMITH_NATS_CA"
        raise InputError(
            f"{name} gives no certificate: {error}.",
            hint="Give the PEM certificate of the authority that signed the NATS server's.",
        ) from None


def _inbox_prefix(url: str) -> str:
    """Each user has inboxes of its own, so that a server can keep the others out of them."""
    user = re.match(r"(?:\w+://)?([\w-]+):[^,]*@", url)
    return f"_INBOX.{user[1]}" if user else "_INBOX"


@contextlib.asynccontextmanager
async def connect(
    url: str,
    replicas: int = 1,
    *,
    tls: ssl.SSLContext | None = None,
    claims: Claims | None = None,
) -> AsyncIterator[Bus]:
    """Connect, or fail quickly. Once connected, reconnect for as long as it takes.

    With `tls`, or a tls:// URL, no password is sent to a server that offers no TLS.
    """
    client = _CancellableClient()
    refusal = "no answer"

    async def on_error(error: Exception) -> None:
        nonlocal refusal
        refusal = str(error) or type(error).__name__
        logger.debug("nats: %s", refusal)

    try:
        try:
            async with asyncio.timeout(_CONNECT_SECONDS):
                await client.connect(
                    url.split(","),
                    error_cb=on_error,
                    max_reconnect_attempts=-1,
                    reconnect_time_wait=1,
                    tls=tls,
                    inbox_prefix=_inbox_prefix(url),
                )
        except (*BUS_ERRORS, OSError, ValueError) as error:
            # The URL may hold a password, so it is never repeated.
            detail = refusal if isinstance(error, TimeoutError) else type(error).__name__
            if "CERTIFICATE_VERIFY_FAILED" in refusal:
                raise Fault(
                    ReasonCode.BUS_UNAVAILABLE,
                    f"The NATS server's certificate is not trusted: {refusal}.",
                    hint="Set LIVESMITH_NATS_CA_FILE to the certificate of the authority that "
                    "signed it, and use a host name that it was made for.",
                ) from None
            if refusal == str(nats.errors.SecureConnWantedError()):
                raise Fault(
                    ReasonCode.BUS_UNAVAILABLE,
                    "The NATS server offers no TLS, so no password was sent to it.",
                    hint="Check its address, and give it a `tls` block in its configuration.",
                ) from None
            raise unavailable(detail) from None
        version = client.connected_server_version
        if (version.major, version.minor) < (2, 10):
            raise unavailable(f"it is version {version.major}.{version.minor}")
        js = client.jetstream(timeout=15)
        try:
            await ensure_streams(js, replicas)
        except BUS_ERRORS as error:
            if "permissions violation" in refusal:
                raise unavailable(
                    f"{refusal}; its administrator makes the streams with `livesmith provision`"
                ) from None
            if "no suitable peers" in str(error):
                raise unavailable(
                    f"fewer than {replicas} nodes have joined; if that many are up, restart them"
                ) from None
            raise unavailable(f"JetStream does not answer ({error})") from None
        yield Bus(client, Log(client, js), Queues(client, js, claims), Blobs(js))
    finally:
        with contextlib.suppress(*BUS_ERRORS, OSError, AssertionError):
            await asyncio.wait_for(client.close(), _CONNECT_SECONDS)
