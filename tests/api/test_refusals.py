"""Wrong tokens, wrong roles, other sites, path tricks and oversized bodies."""

import http.client
import json
import re

import pytest

from livesmith_reporter.api.app import openapi
from livesmith_reporter.api.registry import OPERATIONS
from livesmith_runtime.process import in_thread
from tests.support.api import ENTRIES, TASK, TOKENS, bearer, served
from tests.support.stories import CVE, candidate

pytestmark = pytest.mark.slow


def operations(story):
    values = {"task_id": story.run.id, "cve": CVE, "kind": "state"}
    return [
        (method.upper(), path.format(**values))
        for path, item in openapi()["paths"].items()
        for method in item
    ]


def as_typed(url, target):
    """httpx would tidy the path before sending it."""
    connection = http.client.HTTPConnection(url.removeprefix("http://"))
    connection.request("GET", target, headers=bearer("approve"))
    status = connection.getresponse().status
    connection.close()
    return status


async def test_every_operation_wants_a_token_and_every_change_a_role(api, bus):
    story = await candidate(bus)
    verdict = {"verdict": "approved", "digest": story.case.candidate.blob.sha256, "reason": "r"}
    good, position = TOKENS["approve"], await bus.log.position()
    wrong = ["", "Bearer", f"Bearer {good[:-1]}", f"Bearer {good}x", f"Basic {good}", good]
    wrong += [f"Bearer {ENTRIES[-64:]}", b"Bearer \xff\xfe"]
    for method, path in [*operations(story), ("POST", "/mcp"), ("GET", "/openapi.json")]:
        for header in wrong:
            answer = await api.http.request(method, path, headers={"Authorization": header})
            assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
    declared = {f"/v1{each.path}" for each in OPERATIONS}  # test_operations.py has their roles
    for method, path in (each for each in operations(story) if each[1] not in declared):
        body = {"tasks": TASK, "review": verdict}.get(path.rpartition("/")[2], {})
        answer = await api.http.request(method, path, json=body, headers=bearer("read"))
        assert answer.status_code == (403 if method == "POST" else 200), path
    cookie = {"Authorization": "", "Cookie": f"livesmith_token={good}"}
    await api.json("/v1/tasks", headers=cookie)
    await api.submit(401, cookie)
    await api.submit(403, cookie | {"Origin": "http://elsewhere.example"})
    assert await bus.log.position() == position


async def test_a_hosts_token_can_do_nothing_but_check_in(api, bus):
    pages = [("GET", "/"), ("POST", "/mcp"), ("GET", "/openapi.json")]
    for method, path in [*operations(await candidate(bus)), *pages]:
        if path != "/v1/hosts/check-in":
            answer = await api.http.request(method, path, headers=bearer("host"))
            assert answer.status_code == 403, path
    await api.json("/v1/hosts/check-in", {}, 403, headers=bearer("approve"))


async def test_other_sites_are_refused_even_with_a_token(api, bus):
    port = api.url.rpartition(":")[2]
    for headers in (
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ):
        await api.submit(403, headers)
        await api.json("/mcp", {}, 403, headers=headers)
        await api.json("/v1/tasks", status=403, headers=headers)
    plain = {"Content-Type": "text/plain"}
    answer = await api.http.post("/v1/tasks", content=json.dumps(TASK), headers=plain)
    assert (answer.status_code, await bus.log.position()) == (422, 0)
    here = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert (await api.submit(headers=here))["submitted_by"] == "token:ada"


async def test_only_named_parameters_and_kinds_are_taken(bus, settings):
    async def chunks():
        for _ in range(17):
            yield b" " * 2**16

    story = await candidate(bus)
    case, position = f"/v1/tasks/{story.run.id}/cases/{CVE}", await bus.log.position()
    async with served(bus, settings, max_body_megabytes=1) as api:
        assert await in_thread(as_typed, api.url, f"{case}/artifacts/state") == 200
        for trick in ("../report.json", "..%2f..%2fstate.json", "%2e%2e", "/state", "state%00"):
            for target in (f"{case}/artifacts/{trick}", f"/static/{trick}", f"/v1/tasks/{trick}"):
                assert await in_thread(as_typed, api.url, target) in (404, 422), target
        for query in ("path=state.json", "kernel_version=../x", "attempt=-1", "attempt=1"):
            await api.json(f"{case}/artifacts/state?{query}", status=422)
        for changes in (
            {"workdir": "elsewhere"},
            {"cves": [f"{CVE}; true"]},
            {"cves": [f"{CVE}\n"]},
            {"cves": []},
            {"kernel_version": "../targets"},
            {"max_attempts": 6},
            {"files": {"CVE-2026-0002": {}}},
            {"files": {CVE: {"fixes": [{"name": "../a.patch", "content": ""}]}}},
            {"files": {CVE: {"fixes": [{"name": "a", "content": "?", "encoding": "base64"}]}}},
            {"files": {CVE: {"check": {"name": "a.py", "content": ""}}}},
        ):
            assert re.search(r"\w", (await api.submit(422, **changes))["hint"])
        as_json = {"Content-Type": "application/json"}
        for body in ("[" * 20_000, '{"cves": ["\\ud800"], "\\ud800": 1}', b"\xff"):
            answer = await api.http.post("/v1/tasks", content=body, headers=as_json)
            assert answer.status_code in (400, 422)
        for path in ("/v1/tasks", "/mcp"):
            for content in (b" " * (2**20 + 1), chunks()):
                answer = await api.http.post(path, content=content, headers=as_json)
                assert (answer.status_code, "1,048,576" in answer.json()["error"]) == (413, True)
    assert await bus.log.position() == position
