"""Listens, in the event loop of the command that serves."""

import asyncio
import contextlib
import errno
import socket
import ssl
from collections.abc import Iterator

import uvicorn

from livesmith_reporter.api.app import create_app
from livesmith_reporter.api.connections import KEEP_ALIVE_SECONDS, TimedProtocol
from livesmith_reporter.api.context import ApiContext
from livesmith_reporter.api.settings import DEFAULT_LISTEN, ApiSettings, split_listen
from livesmith_runtime.errors import InputError

_DRAIN_SECONDS = 10


def bind(address: str | None) -> socket.socket:
    """With no address given, a free port stands in for a default one that is taken."""
    host, port = split_listen(address or DEFAULT_LISTEN)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if address is None and error.errno == errno.EADDRINUSE:
            return bind(f"{host}:0")
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}.", hint="Give another with --listen."
        ) from None
    # Connections inherit it. Without it, each answer's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> tuple[str, int]:
    """At which this machine reaches it."""
    host, port = listener.getsockname()[:2]
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port


def url_of(listener: socket.socket, *, https: bool = False) -> str:
    (host, port), scheme = address_of(listener), "https" if https else "http"
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The command has the signals, and cancels us."""
        yield


async def serve_http(
    api_context: ApiContext,
    limits: ApiSettings,
    listener: socket.socket,
    tls: ssl.SSLContext | None = None,
) -> None:
    """Until cancelled. Requests that are under way then get a moment to end."""
    config = uvicorn.Config(
        create_app(api_context, limits),
        lifespan="on",
        http=TimedProtocol,
        ws="none",
        ssl_context_factory=(lambda _config, _default: tls) if tls else None,
        log_config=None,
        access_log=False,  # the sign-in link has a token in it
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await asyncio.shield(serving)
    finally:
        api_context.streams.closing = server.should_exit = True
        await asyncio.wait([serving])
