"""The command line through the API, with a token and no NATS credentials."""

import io
import json
import subprocess
import sys
import zipfile

import pytest

from livesmith.remote.copy import unpacked
from livesmith_cases.revocation import revoke
from livesmith_cases.runs import Run, run_ids
from livesmith_contracts.events import CaseRevoked
from livesmith_reporter.folder import RunFolder
from livesmith_runtime.errors import InputError
from livesmith_runtime.process import in_thread
from tests.support.api import address_of
from tests.support.facts import SKIPPED
from tests.support.processes import snapshot
from tests.support.runs import TESTER, working
from tests.support.stories import CVE, candidate
from tests.support.toy import TOY


@pytest.mark.slow
async def test_a_run_is_submitted_followed_cancelled_and_retried(
    api, bus, settings, command, tmp_path, monkeypatch
):
    async def skip(job):
        given.append([await job.blobs.get(file.blob) for file in job.case.inputs.fixes])
        return SKIPPED

    given = []
    (tmp_path / "cves.txt").write_text(f"{CVE}\nCVE-2026-1x\n")
    (tmp_path / f"{CVE}.patch").write_bytes(b"\xff own")
    run = ("run", "--cves", "cves.txt", "--kernel-version", TOY, "--priority", "urgent", "--json")
    monkeypatch.setenv("LIVESMITH_SERVER", api.url)
    for token, more, said in (
        ("", (), "token is missing"),
        ("read", (), "this takes submit"),
        ("submit", ("--stable-git", "."), "--stable-git cannot"),
    ):
        with pytest.raises(InputError, match=said):
            await command(*run, *more, token=token)
    async with working(bus, settings, skip):
        summary = json.loads(await command(*run, token="submit"))
        await command("retry", "latest", CVE, "--fixes", ".", token="submit")
    found = await Run.load(bus, summary["run_id"])
    assert given == [[], [b"\xff own"]] and await run_ids(bus) == [found.id]
    assert (found.event.actor, found.created.settings.priority) == ("token:sam", "urgent")
    assert (tmp_path / f"runs/latest/{CVE}/generations/1/report.json").exists()

    newer = (await api.submit())["task_id"]
    with pytest.raises(InputError, match=f"two runs: runs/latest is {found.id}.* {newer}"):
        await command("cancel", "latest", token="submit")
    (tmp_path / "runs/latest").unlink()
    waiting = json.loads(await command("status", "latest", "--json", token="read"))
    assert waiting["unserved"] == {CVE: "no resolver is running"}
    assert "Cancelled by token:sam" in await command("cancel", "latest", token="submit")
    assert (await command("status", token="read")).count("1 skipped") == 2
    assert not (tmp_path / "home").exists()


@pytest.mark.slow
async def test_the_copy_of_a_folder_follows_a_review_and_a_revocation(api, bus, command, tmp_path):
    async def is_as_on_the_server():
        await RunFolder(await Run.load(bus, run), bus.blobs, tmp_path / "there").write_all()
        return snapshot(tmp_path / "runs" / run / CVE) == snapshot(tmp_path / "there" / run / CVE)

    story = await candidate(bus)
    run, sha, there = story.run.id, story.case.candidate.blob.sha256, ("--server", api.url)
    await command("run", "--resume", run, *there, token="read", status=1)
    assert await is_as_on_the_server()
    approve = ("approve", run, CVE, "--digest", sha[:12], "--reason", "Read.", *there)
    with pytest.raises(InputError, match="this takes approve"):
        await command(*approve, token="submit")
    with pytest.raises(InputError, match="--reviewer cannot"):
        await command(*approve, "--reviewer", "somebody else", token="approve")
    assert "approved by ada" in await command(*approve, token="approve")
    assert await is_as_on_the_server() and list(tmp_path.glob("runs/*/*/artifacts/livepatch.ko"))

    path = f"/v1/tasks/{run}/cases/{CVE}/artifacts"
    files = unpacked((await api.http.get(f"{path}/folder")).content)
    for changes in ({"artifacts/livepatch.ko": b"another"}, {"../outside": b""}, {"/root": b""}):
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, data in (files | changes).items():
                archive.writestr(name, data)
        with pytest.raises(InputError, match="The server sent"):
            unpacked(packed.getvalue())

    fact = CaseRevoked(module_sha256=sha, reason="It is wrong.")
    assert await revoke(bus.log, await bus.log.load(story.case.ref), fact, TESTER)
    await api.json(f"{path}/module", status=404)
    await command("replay", run, *there, token="read")
    assert await is_as_on_the_server() and not list(tmp_path.glob("runs/*/*/artifacts"))


@pytest.mark.slow
async def test_the_api_alone_takes_tokens_as_they_come_and_go(cli, nats_url, bus, command):
    process = cli.start("serve", "api", "--nats-url", nats_url)
    status = ("status", "--server", await in_thread(address_of, process))
    assert "no runs" in await command(*status)
    token = (await command("token", "add", "eve", "--role", "read")).strip()
    kept = cli.folder / "home/tokens"
    assert token not in kept.read_text() and kept.stat().st_mode & 0o077 == 0
    story = await candidate(bus)
    assert story.run.id in await command(*status, token=token)
    await command("token", "remove", "eve")
    await command("token", "remove", "owner")
    for spoil in (lambda: None, lambda: kept.write_text(token), kept.unlink):
        spoil()
        for given in (token, ""):
            with pytest.raises(InputError, match="token is missing"):
                await command(*status, token=given)
    assert token not in process.said() and not (cli.folder / "runs").exists()


@pytest.mark.slow
def test_other_commands_do_not_load_the_web_frameworks():
    heavy = "{'fastapi', 'starlette', 'uvicorn', 'mcp', 'jinja2'}"
    code = f"import sys, livesmith.main; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
