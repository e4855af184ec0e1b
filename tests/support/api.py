"""The real server on a free port of loopback, inside the test's own event loop."""

import contextlib
import re
from dataclasses import dataclass
from functools import partial

import httpx
import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from livesmith.submit import pin_target
from livesmith_advisor.memory.archived import as_archived
from livesmith_advisor.memory.reader import Reader
from livesmith_contracts.api import Role
from livesmith_reporter.api import server
from livesmith_reporter.api.context import ApiContext
from livesmith_reporter.api.settings import ApiSettings
from livesmith_reporter.api.tokens import mint
from livesmith_runtime.live_workers import Presence, announcing
from tests.support.processes import wait_until
from tests.support.runs import running
from tests.support.toy import TOY, pin

_NAMES = {
    "host": "hal",
    "download": "dora",
    "read": "rita",
    "submit": "sam",
    "approve": "ada",
    "release": "ray",
    "admin": "adam",
}
# By role. That of `host` is for the ring canary, and `production` is a host's too.
_MINTED = {
    role: mint(name, Role(role), "canary" if role == "host" else None)
    for role, name in _NAMES.items()
} | {"production": mint("pam", Role.HOST, "production")}
TOKENS = {role: token for role, (token, _) in _MINTED.items()}
ENTRIES = ",".join(str(entry) for _, entry in _MINTED.values())
TASK = {"cves": ["CVE-2026-0001"], "kernel_version": TOY}


def bearer(role):
    return {"Authorization": f"Bearer {TOKENS[role]}"}


@dataclass
class Served:
    url: str
    http: httpx.AsyncClient

    async def json(self, path, body=None, status=200, **more):
        method = "GET" if body is None else "POST"
        answer = await self.http.request(method, path, json=body, **more)
        assert answer.status_code == status, answer.text
        return answer.json()

    async def submit(self, status=202, headers=None, **changes):
        return await self.json("/v1/tasks", TASK | changes, status, headers=headers)


@contextlib.asynccontextmanager
async def served(bus, settings, **limits):
    """Its client has the role approve. A builder announces the toy target, and takes no work."""
    limits = ApiSettings(api_tokens=ENTRIES, **{f"api_{k}": v for k, v in limits.items()})
    api_context = ApiContext.open(
        bus,
        settings,
        limits,
        lambda name, pins: pin_target(name, settings, pins),
        partial(as_archived, bus, Reader()),
    )
    listener = server.bind("127.0.0.1:0")
    url, headers = server.url_of(listener), bearer("approve")
    builder = Presence(service="builder", pool="shared", targets=(pin(), pin("9.9.9")))
    async with (
        announcing(bus.client, builder),
        running(server.serve_http(api_context, limits, listener)),
        httpx.AsyncClient(base_url=url, headers=headers, timeout=60, trust_env=False) as http,
    ):
        yield Served(url, http)


@contextlib.asynccontextmanager
async def mcp_client(url, token, **options):
    headers = {"Authorization": f"Bearer {token}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), **options) as client,
    ):
        yield client


def address_of(process):
    """Of a `livesmith serve` that the test has started."""

    def said():
        assert process.poll() is None, process.said()
        return re.search(r"at (https?://\S+)\n", process.said())

    return wait_until(said, 300, what="the API")[1]
