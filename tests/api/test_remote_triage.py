"""`resolve` and `triage` through a server whose services are processes of their own."""

import asyncio
import json
import secrets

import pytest

from livesmith_contracts import subjects
from livesmith_contracts.api import Problem
from livesmith_kernel.tools import Tools
from livesmith_runtime import questions
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.process import in_thread
from tests.cli.test_triage_of_a_kernel import CATALOG, HIGH, LOW, ON_TOY, UNSCORED, upstream
from tests.support import cves
from tests.support.api import ENTRIES, TOKENS, address_of, mcp_client
from tests.support.cluster import Cluster
from tests.support.processes import wait_until
from tests.support.runs import running
from tests.support.toy import TOY, edit

pytestmark = pytest.mark.slow
__all__ = ["upstream"]


@pytest.fixture
def cluster(cli, real_cache, tmp_path):
    """With the deployment's own users, so each service has only its own permissions."""
    with Cluster(Tools(real_cache).nats_server, tmp_path / "cluster") as nodes:
        nodes.provision(cli)
        yield nodes


async def test_the_answers_are_the_same_as_local_ones(cli, toy, upstream, cluster, command):
    def start(service, cache):
        cli.env["LIVESMITH_CACHE"] = str(cli.folder / cache)
        process = cli.start("serve", service, "--nats-url", cluster.url(service))
        cli.env["LIVESMITH_CACHE"] = str(cli.folder / "cache")
        return process

    async def ready(process):
        await in_thread(wait_until, lambda: "is ready" in process.said(), 120)

    async def same(*arguments, token="read"):
        here = await in_thread(cli, *arguments, status=None)
        assert here.returncode in (0, 1), here.stderr
        printed = await command(*arguments, *there, token=token, status=here.returncode)
        assert printed.splitlines() == here.stdout.splitlines()
        return here.stdout

    # Only the patcher has the targets, and only the resolver has the records.
    cli.env["LIVESMITH_API_TOKENS"] = ENTRIES
    api, patcher = start("api", "api-cache"), start("patcher", "cache")
    url = await in_thread(address_of, api)
    there = ("--server", url)
    await ready(patcher)
    with pytest.raises(Fault, match="No resolver is running"):
        await command(*ON_TOY, *there, token="read")
    await ready(start("resolver", "resolver-cache"))

    cli.write("kev.json", json.dumps(CATALOG))
    assert len(json.loads(await same(*ON_TOY, "--json", "--kernel-version", TOY))) == 12
    severe = ("--known-exploited", "kev.json", "--severity", "high", "--format", "csv")
    assert (await same(*ON_TOY, *severe)).splitlines()[1].startswith(LOW)

    fix = cves.format_patch(cves.sha(HIGH), edit(toy, "net/part.c", "1", "2"))
    cli.write(f"fixes/{HIGH}.patch", fix)
    cli.write("cves.txt", f"{LOW}\nCVE-1\n{HIGH}\n")
    own = ("--fixes", "fixes", "--records", str(cli.folder / "cache/vulns/records"), "--json")
    triage, resolve = (
        (*ON_TOY, "--cves", "cves.txt", *own),
        ("resolve", LOW, HIGH, *ON_TOY[1:], *own),
    )
    verdicts = [row["verdict"] for row in json.loads(await same(*triage, token="submit"))]
    assert verdicts == ["patchable", "affected_by_version", "invalid_id"]
    assert json.loads(await same(*resolve, token="submit"))[0]["commits"] == [cves.sha(LOW)]

    for arguments, token, said in (
        (triage, "read", "this takes submit"),
        (resolve, "read", "this takes submit"),
        (ON_TOY, "host", "this takes read"),
        (resolve, "host", "this takes read"),
        ((*ON_TOY, "--fixes", "fixes"), "submit", "takes no --records or --fixes"),
        ((*triage, "--stable-git", "."), "submit", "--stable-git cannot"),
        (("triage", "--kernel-version", "9.9"), "read", "No patcher that is running has 9.9"),
    ):
        with pytest.raises(InputError, match=said):
            await command(*arguments, *there, token=token)

    asked, found = {"kernel_versions": ON_TOY[2:], "verdicts": ["attention"], "limit": 2}, []
    async with mcp_client(url, TOKENS["read"]) as client:
        for _ in range(2):
            page = (await client.call_tool("triage_cves", asked)).structured_content
            found.append([rows[0]["cve_id"] for rows in page["by_cve"]])
            asked["start"] = page["next_start"]
        unknown = await client.call_tool("triage_cves", asked | {"verdicts": ["fine"]})
    assert (found, asked["start"]) == ([[LOW, HIGH], [UNSCORED]], None) and unknown.is_error


async def test_a_question_that_fails_is_never_an_empty_answer(bus, monkeypatch):
    async def answer(question):
        if question.error == "bad":
            raise InputError("It is bad.", hint="Mend it.")
        if question.error == "slow":
            await asyncio.Event().wait()
        return Problem(error=secrets.token_hex(int(question.error)), hint="")

    def ask(text):
        question = Problem(error=text, hint="")
        return questions.ask(bus.client, subjects.ASK_RESOLVE, question, Problem, "resolver")

    async with running(questions.serve(bus.client, subjects.ASK_RESOLVE, Problem, answer, 1)):
        await asyncio.sleep(0)
        for text, kind, said in (
            ("bad", InputError, "It is bad"),
            ("no number", Fault, "ValueError"),
            (str(2**21), InputError, "too large"),
            (secrets.token_hex(2**21), InputError, "too large"),
        ):
            with pytest.raises(kind, match=said):
                await ask(text)
        assert len((await ask("4")).error) == 8
        monkeypatch.setattr(questions, "ANSWER_SECONDS", 0.1)
        with pytest.raises(questions.Unanswered, match="gave no answer"):
            await ask("slow")
