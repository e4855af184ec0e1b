"""A home whose log is cut, restored from a backup, or copied. The server is the embedded one."""

import asyncio
import json
import shutil

import pytest

from livesmith.session import open_session, open_unguarded
from livesmith_contracts import subjects
from livesmith_reporter.ledger import losses
from livesmith_reporter.ledger.last_seen import LastSeenRecord
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings
from tests.support.ledger import FIXES, GOOD, decided
from tests.support.processes import snapshot

pytestmark = pytest.mark.slow
WHY = ("--reason", "It leaks.", "--reviewer", "Ana")
LOST = "The log has lost messages"


@pytest.fixture
def run(local_command, settings, toy, real_cache):
    """Takes one CVE to its outcome in the current LIVESMITH_HOME, and writes its folder."""
    (settings.cache / "tools").symlink_to(real_cache / "tools")

    async def made():
        async with open_session(Settings()) as session:
            return (await decided(session.bus, settings, {GOOD: FIXES[GOOD]})).id

    def make(status=0, workdir="runs"):
        run_id = asyncio.run(made())
        local_command("run", "--resume", run_id, "--workdir", workdir, status=status)
        return run_id

    return make


def ending(command, run_id):
    (case,) = json.loads(command("status", run_id, "--json").out)["cases"]
    return case["reason_code"] or case["status"]


def modules(folder):
    return list(folder.rglob("*.ko"))


def cut(home, count):
    *_, block = sorted(home.glob(f"jetstream/*/streams/{subjects.LOG_STREAM}/msgs/*.blk"))
    block.write_bytes(block.read_bytes()[:-count])


def restore(backup, home):
    shutil.rmtree(home)
    shutil.copytree(backup, home)


@pytest.mark.parametrize("count", [100, 2500])
@pytest.mark.parametrize("evidence", ["the home", "the folder"])
def test_a_cut_log_is_refused_until_its_revocation_is_put_back(
    run, local_command, settings, tmp_path, count, evidence
):
    command, twin, run_id = local_command, run(), run()
    command("revoke", run_id, GOOD, *WHY)
    cut(settings.home, count)
    shutil.rmtree(tmp_path / "runs" if evidence == "the home" else settings.home / "seen")
    for arguments in (("status", run_id), ("run", "--resume", twin), ("bundle", GOOD)):
        with pytest.raises(InputError, match=LOST):
            command(*arguments)
    assert "Nothing was changed" in command("recover", status=1).out
    assert not modules(tmp_path / "runs")

    command("recover", "--accept", "The disk failed.")
    assert ending(command, run_id) == ending(command, twin) == "revoked"
    command("run", "--resume", run_id, status=1)
    assert ending(command, run(status=1)) == "revoked" and not modules(tmp_path / "runs")
    assert "has all" in command("recover").out


def test_a_restored_backup_is_refused_and_a_second_loss_is_too(
    run, local_command, settings, tmp_path
):
    command, run_id = local_command, run()
    shutil.copytree(settings.home, tmp_path / "backup")
    lost_run = run()
    command("revoke", lost_run, GOOD, *WHY)
    for _ in range(2):
        restore(tmp_path / "backup", settings.home)
        before = snapshot(tmp_path / "runs")
        with pytest.raises(InputError, match=f"{LOST}.*events in .*{run_id}"):
            command("run", "--resume", run_id)
        assert "To put back: Ana revoked" in command("recover", status=1).out
        assert snapshot(tmp_path / "runs") == before
        done = json.loads(command("recover", "--accept", "Restored.", "--json").out)
        assert ending(command, run_id) == "revoked" and not modules(tmp_path / "runs")
        assert done["set_aside"] and (tmp_path / f"runs/{run_id}/{GOOD}/report.json").exists()
    assert list(tmp_path.glob(f"runs/{lost_run}.before-*/{GOOD}/report.json"))


def test_a_complete_copy_ends_the_refusal(run, local_command, settings, tmp_path):
    run_id = run()
    shutil.copytree(settings.home / "jetstream", tmp_path / "backup")
    cut(settings.home, 100)
    with pytest.raises(InputError, match=LOST):
        local_command("status")
    restore(tmp_path / "backup", settings.home / "jetstream")
    assert ending(local_command, run_id) == "success"


def test_two_homes_may_share_a_workdir(run, local_command, monkeypatch, tmp_path):
    first = run()
    monkeypatch.setenv("LIVESMITH_HOME", str(tmp_path / "another"))
    local_command("revoke", run(), GOOD, *WHY)
    monkeypatch.setenv("LIVESMITH_HOME", str(tmp_path / "home"))
    assert ending(local_command, first) == "success" and len(modules(tmp_path / "runs")) == 1


@pytest.mark.parametrize("original", ["stays", "moves", "is of the last release"])
def test_a_copied_home_never_writes_to_the_originals_folders(
    run, local_command, settings, monkeypatch, tmp_path, original
):
    command, run_id, copy = local_command, run(), tmp_path / "copy"
    if original == "is of the last release":
        (settings.home / "location.json").unlink()
    shutil.copytree(settings.home, copy)
    if original == "moves":
        settings.home.rename(tmp_path / "moved")
    before = snapshot(tmp_path / "runs")
    monkeypatch.setenv("LIVESMITH_HOME", str(copy))
    command("replay", run_id, "--workdir", "mine")
    command("cancel", run_id)
    command("revoke", run_id, GOOD, *WHY)
    assert ending(command, run_id) == "revoked" and not modules(tmp_path / "mine")
    for arguments in (
        ("replay", run_id),
        ("replay", run_id, "--as-of", "1"),
        ("run", "--resume", run_id),
        ("retry", run_id, GOOD),
        ("revoke", f"runs/{run_id}", GOOD, *WHY),
        ("serve", "reporter"),
    ):
        with pytest.raises(InputError, match="of which this home is a copy"):
            command(*arguments)
    assert snapshot(tmp_path / "runs") == before

    monkeypatch.setenv(
        "LIVESMITH_HOME", str(tmp_path / ("moved" if original == "moves" else "home"))
    )
    assert ending(command, run_id) == "success"
    command("revoke", run_id, GOOD, *WHY)
    assert not modules(tmp_path / "runs")


def test_a_backup_that_is_restored_elsewhere_learns_of_revocations_and_writes_nothing_there(
    run, local_command, settings, monkeypatch, tmp_path
):
    command, run_id = local_command, run()
    shutil.copytree(settings.home, tmp_path / "restored")
    command("revoke", run_id, GOOD, *WHY)
    before = snapshot(tmp_path / "runs")
    monkeypatch.setenv("LIVESMITH_HOME", str(tmp_path / "restored"))
    with pytest.raises(InputError, match=LOST):
        command("replay", run_id, "--workdir", "mine")
    command("recover", "--accept", "Restored.")
    command("replay", run_id, "--workdir", "mine")
    assert ending(command, run_id) == "revoked" and snapshot(tmp_path / "runs") == before


def test_an_operator_can_accept_a_loss_that_only_a_worker_has_seen(
    command, on_bus, settings, toy, monkeypatch, tmp_path
):
    async def lose_all_but_the_first_run(bus):
        js, subject = bus.client.jetstream(), subjects.run_events(kept.id)
        messages = [stored async for stored in bus.log.read(subject)]
        config = (await js.stream_info(subjects.LOG_STREAM)).config
        await js.delete_stream(subjects.LOG_STREAM)
        await js.add_stream(config)
        for stored in messages:
            await js.publish(stored.subject, stored.data)

    kept, _ = (on_bus(lambda bus: decided(bus, settings, {GOOD: FIXES[GOOD]})) for _ in range(2))
    command("status")
    on_bus(lose_all_but_the_first_run)
    with pytest.raises(InputError, match=LOST):
        command("status")
    with monkeypatch.context() as operator:
        operator.setenv("LIVESMITH_HOME", str(tmp_path / "operator"))
        assert "now accepted" in command("recover", "--accept", "Restored.").out
    assert ending(command, kept.id) == "success"


async def test_a_loss_under_a_reporter_stops_it_and_those_that_cannot_see_it(
    bus, nats_url, settings, toy, monkeypatch, tmp_path
):
    """The stream is made anew with all but its last message, as restoring a backup does."""
    monkeypatch.chdir(tmp_path)  # away from any runs/latest of the demo

    def of(home):
        return Settings(home=tmp_path / home, nats_url=nats_url)

    async def serve(home, workdir):
        async with open_session(of(home), workdir, serving=True):
            await asyncio.sleep(30)

    monkeypatch.setattr(losses, "_WATCH_SECONDS", 0.5)
    await decided(bus, settings, {GOOD: FIXES[GOOD]})
    async with open_session(of("reporter")):
        messages = [stored async for stored in bus.log.read(subjects.ALL_EVENTS)]
    js = bus.client.jetstream()
    config = (await js.stream_info(subjects.LOG_STREAM)).config
    await js.delete_stream(subjects.LOG_STREAM)
    await js.add_stream(config)
    for stored in messages[:-1]:
        await js.publish(stored.subject, stored.data)
    async with open_session(of("api")):
        api = asyncio.create_task(serve("api", None))
    for refused in (serve("reporter", tmp_path / "runs"), api, serve("newcomer", None)):
        with pytest.raises(InputError, match=f"{LOST}.*message {len(messages)}"):
            await refused

    async with open_unguarded(of("operator"), None) as session:
        watch = losses.LossWatch(session.bus, session.workdirs, session.author, print)
        await watch.recover(await watch.survey(), "Restored.")
    for home in ("reporter", "api"):
        async with open_session(of(home)) as session:
            assert (await session.find_run("latest")).members


async def test_two_tasks_that_note_a_growing_log_see_no_loss(bus, settings, toy, tmp_path):
    """One takes in new messages while the other waits for the log's answer about the old."""
    witness, at = LastSeenRecord(bus.log, tmp_path, embedded=True), bus.log.at
    await decided(bus, settings, {GOOD: FIXES[GOOD]})
    assert await witness.advance()
    await decided(bus, settings, {GOOD: FIXES[GOOD]})

    async def overtaken(sequence):
        bus.log.at = at
        assert await witness.advance()
        return await at(sequence)

    bus.log.at, before = overtaken, witness.seen.sequence
    assert await witness.is_borne_out()
    assert witness.seen.sequence > before
