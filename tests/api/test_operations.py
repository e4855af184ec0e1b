"""Each declared operation keeps to its role, and gives the same locally and through a server."""

import json

import pytest

from livesmith_contracts.api import Role
from livesmith_reporter.api.registry import OPERATIONS
from livesmith_runtime.errors import InputError
from tests.support.api import TOKENS, bearer, mcp_client
from tests.support.stories import CVE, candidate

pytestmark = pytest.mark.slow


async def test_every_operation_refuses_each_lesser_role(api):
    ranks = list(Role)
    for operation in OPERATIONS:
        path, needed = f"/v1{operation.path}", ranks.index(operation.role)
        answer = await api.http.request(operation.method, path, headers={"Authorization": "x"})
        assert answer.status_code == 401
        for role in ranks:
            answer = await api.http.request(
                operation.method, path, params={"unheard": 1}, headers=bearer(role)
            )
            expected = 403 if ranks.index(role) < needed else 422
            assert answer.status_code == expected, (operation.name, role, answer.text)


async def test_agents_get_only_the_operations_that_read(api):
    async with mcp_client(api.url, TOKENS[Role.ADMIN]) as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
    assert [each.name in names for each in OPERATIONS] == [each.reads for each in OPERATIONS]


async def test_a_timeline_is_the_same_by_every_way(api, bus, locally, command, tmp_path):
    story = await candidate(bus)
    module = tmp_path / "found.ko"
    module.write_bytes(await bus.blobs.get(story.case.candidate.blob))
    for what, status in ((str(module), 1), (CVE, 0)):
        timeline = ("timeline", what, "--json")
        here = await locally(*timeline, status=status)
        assert await command(*timeline, "--server", api.url, token="read", status=status) == here
    async with mcp_client(api.url, TOKENS["read"]) as client:
        told = await client.call_tool("get_timeline", {"what": CVE})
    assert told.structured_content == json.loads(here)
    assert told.structured_content["cases"][0]["run_id"] == story.run.id
    with pytest.raises(InputError, match="knows nothing of CVE-2026-9999"):
        await command("timeline", "CVE-2026-9999", "--server", api.url, token="read")
    # The server reads no file of its own for a caller.
    refusal = await api.json("/v1/timeline", status=422, params={"what": str(module)})
    assert "is no CVE id" in refusal["error"]
