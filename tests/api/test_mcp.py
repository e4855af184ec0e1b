"""The official MCP client, against the real server."""

import asyncio
import base64

import pytest

from livesmith.demo.fixes import cut_fixes, load_demo
from livesmith_contracts.base import digest
from livesmith_kernel.prepare.progress import Silent
from livesmith_runtime.settings import Settings
from tests.conftest import DEBIAN
from tests.support.api import TASK, TOKENS, address_of, mcp_client
from tests.support.exercises import HEADLINE, LINES, exercised
from tests.support.stories import CVE, Story

pytestmark = pytest.mark.slow


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content


async def download(client, **arguments):
    data, offset = b"", 0
    while offset is not None:
        part = await call(client, "get_artifact", offset=offset, **arguments)
        decode = base64.b64decode if part["encoding"] == "base64" else str.encode
        data, offset = data + decode(part["content"]), part["next_offset"]
    assert (digest(data), len(data)) == (part["sha256"], part["size"])
    return data


async def test_an_agent_is_told_what_ran(api, bus):
    case = {"task_id": (await exercised(bus)).run.id, "cve_id": CVE}
    async with mcp_client(api.url, TOKENS["read"]) as client:
        (row,) = (await call(client, "get_status", task_id=case["task_id"]))["cases"]
        for said in (row, await call(client, "get_report", **case)):
            assert said["exercised"] == "changed_lines" and said["summary"].startswith(HEADLINE)
        assert await download(client, kind="line_evidence", **case) == LINES.to_json()


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_tools_keep_to_roles_and_to_their_parameters(api, bus, mode):
    story, log = await Story.begin(bus), "错误 é".encode() + b"\xff"
    await story.prepared()
    await story.unbuilt(log=log)
    case = {"task_id": story.run.id, "cve_id": CVE}
    async with mcp_client(api.url, TOKENS["read"], mode=mode) as client:
        names = [tool.name for tool in (await client.list_tools()).tools]
        assert names[:4] == ["submit_task", "get_status", "get_report", "get_artifact"]
        for tool, arguments, said in (
            ("submit_task", TASK, "this takes submit"),
            ("submit_task", TASK | {"cves": [1], "confidental": True}, "this takes submit"),
            ("get_artifact", case | {"kind": "../state.json"}, "kind"),
            ("get_artifact", case | {"kind": "module"}, "Only a success"),
            ("get_report", case, "has not ended"),
            ("get_report", {}, "Give task_id"),
        ):
            result = await client.call_tool(tool, arguments)
            assert result.is_error and said in result.content[0].text
        assert await download(client, kind="build_log", length=4, **case) == log
        assert (await call(client, "get_report", task_id=story.run.id))["total"] == 1
    async with mcp_client(api.url, TOKENS["submit"], mode=mode) as client:
        result = await client.call_tool("submit_task", TASK | {"confidental": True})
        assert result.is_error and "no parameter confidental" in result.content[0].text


async def test_a_demo_cve_goes_from_submit_task_to_its_module(real_cli, debian):
    cve = "CVE-2026-64114"
    fixes = await cut_fixes(load_demo(), debian, Settings(), Silent())
    files = {cve: {"fixes": [{"name": "a.patch", "content": (fixes / f"{cve}.patch").read_text()}]}}
    token = real_cli("token", "add", "agent", "--role", "submit").stdout.strip()
    real_cli.env["LIVESMITH_RESULT_CACHE"] = "0"
    server = real_cli.start("serve", "all")
    async with mcp_client(address_of(server), token) as client, asyncio.timeout(900):
        task = await call(client, "submit_task", cves=[cve], kernel_version=DEBIAN, files=files)
        while task["state"] != "finished":
            await asyncio.sleep(0.5)
            task = await call(client, "get_status", task_id=task["task_id"])
        report = await call(client, "get_report", cve_id=cve)
        assert (report["status"], task["submitted_by"]) == ("success", "token:agent"), report
        module = await download(client, task_id=task["task_id"], cve_id=cve, kind="module")
    assert module.startswith(b"\x7fELF") and not report["attempts"][0]["from_cache"]
    assert digest(module) == report["artifact"]["sha256"] == report["verification"]["module_sha256"]
    server.terminate()
    assert server.wait(60) == 0
    assert token not in server.said() and "Traceback" not in server.said()
