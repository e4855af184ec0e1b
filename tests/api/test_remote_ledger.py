"""`revoke`, `reinstate`, `bundle`, `export`, `page` and `recover` through a server."""

import asyncio
import io
import json
import tarfile

import httpx
import pytest

from livesmith.remote.copy import copy_files
from livesmith_cases.runs import Run, run_ids
from livesmith_contracts import subjects
from livesmith_contracts.events import decode
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.process import in_thread
from tests.support.api import ENTRIES, address_of, bearer, served
from tests.support.ledger import FIXES, GOOD, carried_on, decided
from tests.support.processes import snapshot, wait_until
from tests.support.runs import submitted

pytestmark = pytest.mark.slow
ONE = {GOOD: FIXES[GOOD]}
WHY = ("--reason", "It leaks.")


async def refused(command, arguments, role):
    """Each role below this one is."""
    roles = ["host", "read", "submit", "approve", "release", "admin"]
    for lesser in roles[: roles.index(role)]:
        with pytest.raises(InputError, match=f"has the role {lesser}, and this takes"):
            await command(*arguments, token=lesser)


async def test_a_revocation_is_in_the_tokens_name_and_reaches_the_copies_here(
    api, bus, settings, toy, command, locally, tmp_path
):
    there = ("--server", api.url)
    run, twin = [(await decided(bus, settings, ONE)).id for _ in range(2)]
    for each in (run, twin):
        await command("replay", each, *there, token="read")
    assert len(list(tmp_path.glob("runs/*/*/artifacts/*.ko"))) == 2
    revoke, reinstate = ("revoke", run, GOOD, *WHY, "--json"), ("reinstate", run, GOOD, *WHY)
    for arguments in (revoke, reinstate):
        await refused(command, (*arguments, *there), "approve")
        with pytest.raises(InputError, match="--reviewer cannot"):
            await command(*arguments, *there, "--reviewer", "Ana", token="approve")
    done = json.loads(await command(*revoke, *there, token="approve"))
    assert (done["revocation"]["actor"], done["revocation"]["reviewer"]) == ("token:ada", "ada")
    assert [ref["run_id"] for ref in done["same_patch"]] == [twin] and done["is_new"]
    assert not list(tmp_path.glob("runs/*/*/artifacts/*.ko"))
    assert json.loads(await locally(*revoke)) == done | {"is_new": False}

    lifted = json.loads(await command(*reinstate, "--json", *there, token="release"))
    assert (lifted["ruling"]["actor"], lifted["lifts"][0]["actor"]) == ("token:ray", "token:ada")
    with pytest.raises(InputError, match="No revocation or rejection is in force"):
        await command(*reinstate, *there, token="approve")
    for reason, status in ((" ", 422), ("It\nleaks.\x1b[2J", 200)):
        again = (await decided(bus, settings, ONE)).id
        answer = await api.json(
            "/v1/revocations", {"task_id": again, "cve": GOOD, "reason": reason}, status
        )
    assert answer["revocation"]["reason"].isprintable()


async def test_a_bundle_is_asked_for_followed_and_copied(
    bus, settings, toy, command, locally, tmp_path
):
    async def build_it(number):
        async with asyncio.timeout(60):
            while len(ids := await run_ids(bus)) <= number:
                await asyncio.sleep(0.05)
        return await carried_on(bus, settings, await Run.load(bus, ids[-1]))

    await decided(bus, settings, ONE)
    async with served(bus, settings, max_open_runs=1) as api:
        bundle = ("bundle", "latest", "--json", "--server", api.url)
        await refused(command, bundle, "release")
        with pytest.raises(InputError, match="--sign-key cannot"):
            await command(*bundle, "--sign-key", "key.pem", token="release")
        printed, made = await asyncio.gather(command(*bundle, token="release"), build_it(1))
        assert json.loads(printed)["counts"]["success"] == 1 and made.event.actor == "token:ray"
        assert list(tmp_path.glob(f"runs/{made.id}/bundle-main-1/artifacts/*.ko"))

        here, _ = await asyncio.gather(locally("bundle", GOOD, "--add", "--json"), build_it(2))
        assert [case["cve_id"] for case in json.loads(here)["cases"]] == ["bundle-main-2"]

        await submitted(bus)
        with pytest.raises(InputError, match="tasks that run at once"):
            await command("bundle", GOOD, "--server", api.url, token="release")
        assert len([stored async for stored in bus.log.read(subjects.ALL_LINES)]) == 2


async def test_an_archive_and_pages_are_the_same_as_local_ones(
    api, bus, settings, toy, command, locally, cli, tmp_path
):
    run = (await decided(bus, settings)).id
    for name in ("export", "page"):
        remotely = (name, "latest", "--to", f"{name}-there", "--server", api.url)
        await refused(command, remotely, "read")
        await command(*remotely, token="read")
        await locally(name, run, "--to", f"{name}-here")
        assert snapshot(tmp_path / f"{name}-there") == snapshot(tmp_path / f"{name}-here") != {}
    await in_thread(cli, "audit", "export-there", "--integrity-only")
    with pytest.raises(InputError, match="not an empty folder"):
        await command("export", run, "--to", "export-there", "--server", api.url, token="read")


async def test_an_archive_that_breaks_off_leaves_nothing(
    api, bus, settings, toy, command, tmp_path, monkeypatch
):
    async def broken(*_):
        yield "events.jsonl", b""
        raise TimeoutError

    run = (await decided(bus, settings, ONE)).id
    monkeypatch.setattr("livesmith_reporter.api.routes.archive_files", broken)
    with pytest.raises(Fault, match="does not answer"):
        await command("export", run, "--to", "kept", "--server", api.url, token="read")
    assert snapshot(tmp_path / "kept") == {}


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        (["../outside", "last"], tarfile.REGTYPE),
        (["last"], tarfile.SYMTYPE),
        (["first"], tarfile.REGTYPE),
        ([], tarfile.REGTYPE),
    ],
)
def test_only_a_whole_set_of_plain_files_is_unpacked(names, kind, tmp_path):
    class Sender:
        def save(self, path, file):
            with tarfile.open(fileobj=file, mode="w") as archive:
                for name in names:
                    entry = tarfile.TarInfo(name)
                    entry.type = kind
                    archive.addfile(entry, io.BytesIO())

    with pytest.raises(InputError, match="The server sent"):
        copy_files(Sender(), "/", tmp_path / "into", "last")
    assert not (tmp_path / "into").exists() and not (tmp_path / "outside").exists()


async def test_a_server_waits_for_a_loss_to_be_accepted(bus, nats_url, cli, command, locally):
    await submitted(bus, cases=3)
    await locally("status")  # the server's home has now seen the whole log
    js = bus.client.jetstream()
    info = await js.stream_info(subjects.LOG_STREAM)
    older = [await js.get_msg(subjects.LOG_STREAM, n) for n in range(1, info.state.last_seq)]
    await js.delete_stream(subjects.LOG_STREAM)
    await js.add_stream(info.config)
    for message in older:
        await js.publish(message.subject, message.data)
    cli.env["LIVESMITH_API_TOKENS"] = ENTRIES
    process = cli.start("serve", "reporter", "--wait-for-recovery", "--nats-url", nats_url)
    url = await in_thread(address_of, process)
    there = ("--server", url)
    with pytest.raises(Fault, match="The log has lost messages"):
        await command("status", *there, token="admin")
    accept = ("recover", "--accept", "The disk failed.", *there)
    for arguments in (("recover", *there), accept):
        await refused(command, arguments, "admin")
    shown = await command("recover", *there, token="admin", status=1)
    assert "is gone" in shown and shown == await locally("recover", status=1)

    await command(*accept, token="admin")
    assert decode((await bus.log.last(subjects.LOSSES)).data).actor == "token:adam"
    await in_thread(wait_until, lambda: "reporter is ready" in process.said(), 60)
    url = process.said().rpartition("/mcp at ")[2].split()[0]
    async with httpx.AsyncClient(trust_env=False) as http:
        assert (await http.get(f"{url}/v1/tasks", headers=bearer("read"))).json()["tasks"]
