"""Calls an operation: through the API of --server, or else in a session of the command's own."""

import contextlib
from typing import Any

from livesmith.remote.client import Client
from livesmith.remote.settings import chosen_server
from livesmith.session import execute, open_session
from livesmith_cases.operations import Operation, Request, Result
from livesmith_reporter.api.refusals import validated
from livesmith_runtime.settings import load_settings


def call(
    operation: Operation[Request, Result],
    server: str | None,
    nats_url: str | None,
    /,
    **fields: Any,
) -> Result:
    """`fields` are those of the operation's request."""
    asked = validated(operation.request, **fields)
    if remote := chosen_server(server, nats_url):
        with contextlib.closing(Client(remote)) as client:
            return client.call(operation, asked)

    async def work() -> Result:
        async with open_session(load_settings(nats_url)) as session:
            return await operation.perform(session, asked)

    return execute(work())
