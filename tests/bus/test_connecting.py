import asyncio
import contextlib

import pytest
from nats.aio.client import Client

from livesmith_runtime import bus
from livesmith_runtime.errors import Fault


async def test_connecting_ends_even_if_an_attempt_fails_just_at_the_deadline(nats_url, monkeypatch):
    """Python 3.11's wait_for then gives the attempt's error, and drops the cancellation."""
    attempts = []

    async def handshake(client):
        attempts.append(client)
        assert len(attempts) == 1
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        raise OSError("a bad handshake")

    monkeypatch.setattr(Client, "_process_connect_init", handshake)
    monkeypatch.setattr(bus, "_CONNECT_SECONDS", 1)
    with pytest.raises(Fault, match="a bad handshake"):
        async with bus.connect(nats_url):
            pass
