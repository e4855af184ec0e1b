"""What a client can make the server spend: on a body, on a connection and on streams."""

import asyncio
import contextlib
import json
from urllib.parse import urlsplit

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from livesmith_contracts.api import MAX_REASON, CancelRequest, RetryRequest, TaskRequest
from livesmith_reporter.api import bodies, connections
from livesmith_reporter.api.settings import ApiSettings
from tests.support.api import TASK, TOKENS, bearer
from tests.support.stories import CVE

AS_JSON = {"Content-Type": "application/json", "Accept": "application/json"}
TEXT = st.text('\\",[{a\n', max_size=5)
JSON = st.recursive(
    TEXT | st.none(),
    lambda it: st.lists(it, max_size=4) | st.dictionaries(TEXT, it, max_size=4),
    max_leaves=15,
)
MANY = [1] * 1000
UNKNOWN = {f"k{n}": 1 for n in range(1000)}


def marks(value):
    """One for each inner value, and one for each empty list or object."""
    if not isinstance(value, list | dict):
        return 0
    inner = list(value.values()) if isinstance(value, dict) else value
    return max(len(inner), 1) + sum(map(marks, inner))


@given(JSON)
def test_values_are_counted_whatever_the_strings_hold(value):
    text, count = json.dumps(value).encode(), marks(value)
    assert not bodies.has_more_values(text, count)
    assert count == 0 or bodies.has_more_values(text, count - 1)


def test_the_largest_honest_requests_fit():
    limits = ApiSettings()
    cves = [f"CVE-2026-{n:05}" for n in range(limits.api_max_cases)]
    upload = {"name": "a.c", "content": 'f("[{,", a, b);\n' * 10, "encoding": "utf-8"}
    files = {cve: {"fixes": [upload] * 2, "records": [upload], "check": upload} for cve in cves}
    verdict = {"verdict": "approved", "digest": "0" * 64, "reason": "\U0001f600" * MAX_REASON}
    for allowance, request in (
        (bodies.Allowance.for_tasks(limits), TASK | {"cves": cves, "files": files}),
        (bodies.SMALL, verdict),
    ):
        allowance.require_size(len(text := json.dumps(request).encode()))
        allowance.require_few_values(text)


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        (TaskRequest, TASK | {"cves": MANY}),
        (TaskRequest, TASK | {"kernel_version": MANY}),
        (TaskRequest, TASK | UNKNOWN),
        (TaskRequest, TASK | {"files": UNKNOWN}),
        (TaskRequest, TASK | {"files": {CVE: {"fixes": MANY[:100], "records": MANY[:20]}}}),
        (TaskRequest, TASK | {"files": {CVE: {"check": UNKNOWN}}}),
        (RetryRequest, {"cves": MANY, "files": UNKNOWN}),
        (CancelRequest, {"cves": MANY}),
    ],
)
def test_validation_stops_at_the_first_error_of_each_list_and_object(kind, fields):
    with pytest.raises(ValidationError) as raised:
        kind.model_validate(fields)
    assert raised.value.error_count() <= 4


@contextlib.asynccontextmanager
async def connected(api):
    address = urlsplit(api.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    with contextlib.closing(writer):
        async with asyncio.timeout(60):
            yield reader, writer


def head(line, role=None, length=0):
    token = f"Authorization: Bearer {TOKENS[role]}\r\n" if role else ""
    fields = f"Host: here\r\n{token}Content-Type: application/json\r\nContent-Length: {length}"
    return f"{line} HTTP/1.1\r\n{fields}\r\n\r\n".encode()


async def until_closed(reader):
    with contextlib.suppress(ConnectionError):
        await reader.read()


@pytest.mark.slow
async def test_a_body_is_refused_by_its_headers_before_any_of_it_is_sent(api):
    task = "/v1/tasks/20260101-000000-abcdef"
    for path, role, status in (
        ("/v1/tasks", None, 401),
        ("/v1/tasks", "read", 403),
        (f"/s/{'0' * 32}/v1/tasks", "read", 403),
        (f"{task}/retry", "read", 403),
        (f"{task}/cancel", "read", 403),
        (f"{task}/cases/{CVE}/review", "submit", 403),
        (f"{task}/cases/{CVE}/review", "approve", 413),
        ("/mcp", "read", 413),
        ("/login", None, 413),
    ):
        async with connected(api) as (reader, writer):
            writer.write(head(f"POST {path}", role, 4_000_000))
            assert int((await reader.readline()).split()[1]) == status, (path, role)


@pytest.mark.slow
async def test_too_many_values_are_refused_unparsed_wherever_they_are(api):
    def call(tool, arguments, **more):
        params = {"name": tool, "arguments": arguments} | more
        return {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}

    ones = [1] * 2_000_000
    for path, request in (
        ("/v1/tasks", TASK | {"cves": ones}),
        ("/mcp", call("submit_task", TASK | {"cves": ones})),
        ("/mcp", call("submit_task", TASK | {"cves": json.dumps(ones)})),
        ("/mcp", call("submit_task", TASK, _meta=MANY * 2)),
        ("/mcp", call("get_status", {"task_id": MANY * 2})),
    ):
        answer = await api.http.post(path, content=json.dumps(request), headers=AS_JSON)
        assert (answer.status_code, "JSON values" in answer.json()["error"]) == (413, True)
    wide = json.dumps(TASK).encode("utf-16")
    assert (await api.http.post("/v1/tasks", content=wide, headers=AS_JSON)).status_code == 400
    assert "cves.0" in (await api.submit(422, cves=ones[:200_000]))["error"]


@pytest.mark.slow
async def test_stalled_connections_are_closed_and_others_are_not(api, monkeypatch):
    async def stalls(*parts):
        async with connected(api) as (reader, writer):
            for part in parts:
                writer.write(part)
            await until_closed(reader)

    async def trickles(start):
        async with connected(api) as (reader, writer):
            writer.write(start)
            closed = asyncio.create_task(until_closed(reader))
            while not closed.done():
                writer.write(b"a")
                await asyncio.wait([closed], timeout=0.1)

    monkeypatch.setattr(connections, "STALL_SECONDS", 1)
    task, request = (await api.submit())["task_id"], head("GET /v1/tasks", "read")
    async with connected(api) as (idle, asking), connected(api) as (stream, following):
        asking.write(request)
        await idle.readuntil(b"next_offset")
        following.write(head(f"GET /v1/tasks/{task}/events", "read"))
        await asyncio.gather(
            stalls(),
            stalls(request[:20]),
            stalls(request, request[:20]),
            stalls(head("GET /v1/tasks")),
            stalls(head("POST /v1/tasks", "submit", 100)),
            trickles(b"GET / HTTP/1.1\r\nHost: "),
            trickles(head("POST /v1/tasks", "submit", 100_000)),
            trickles(head("POST /v1/tasks", None, 100_000)),
        )
        await stalls()  # so the two that stay have outlasted a second deadline
        asking.write(request)
        await idle.readuntil(b"next_offset")
        await api.json(f"/v1/tasks/{task}/cancel", {})
        await stream.readuntil(b"event: end")


@pytest.mark.slow
async def test_of_200_streams_at_once_64_are_admitted_and_every_place_comes_back(api):
    async def opened(count):
        requests = (http.build_request("GET", path) for _ in range(count))
        return await asyncio.gather(*(http.send(request, stream=True) for request in requests))

    path = f"/v1/tasks/{(await api.submit())['task_id']}/events"
    await api.json("/v1/tasks/20260101-000000-abcdef/events", status=404)
    options = {"headers": bearer("read"), "limits": httpx.Limits(), "trust_env": False}
    async with httpx.AsyncClient(base_url=api.url, timeout=60, **options) as http:
        answers = await opened(200)
        assert sorted(answer.status_code for answer in answers) == [200] * 64 + [429] * 136
        for answer in answers:
            await answer.aclose()
        again = []
        async with asyncio.timeout(60):
            while len(again) < 64:
                again += [it for it in await opened(64 - len(again)) if it.status_code == 200]
        assert [answer.status_code for answer in await opened(1)] == [429]
