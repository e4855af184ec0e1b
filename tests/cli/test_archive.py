"""One exported run, and all that can be done to it on its way."""

import asyncio
import contextlib
import importlib
import json
import os
import pkgutil
import shutil
import typing
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import livesmith_contracts
from livesmith.main import app
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Blob, Model, digest
from livesmith_contracts.history import Stored
from livesmith_kernel.tools import Tools
from livesmith_reporter.folder import RunFolder
from livesmith_reporter.ledger import archive as archives
from livesmith_reporter.ledger.archive import Archive, line_of, stored_in
from livesmith_reporter.ledger.contents import NESTED, EventEntry
from livesmith_reporter.ledger.differences import compare
from livesmith_reporter.ledger.integrity import check
from livesmith_runtime.bus import connect
from livesmith_runtime.errors import InputError, LivesmithError
from livesmith_runtime.settings import Settings
from tests.support.facts import FAILURE
from tests.support.ledger import FIXES, GOOD, NO_FIX, decided, exported, forge, with_text
from tests.support.processes import nats_server, snapshot
from tests.support.stories import CVE, Story, candidate
from tests.support.toy import make_toy_target

TAMPERED = ("altered", "removed", "added", "reordered")
ODD = (None, [], "", -1, 10**30, "\ud800", "\x1b[2J", "../../x", "2026-01-01T00:00:00")


@pytest.fixture(scope="module")
def original(tmp_path_factory, real_cache):
    root = tmp_path_factory.mktemp("original")
    make_toy_target(root / "cache")

    async def record(url):
        async with connect(url) as bus:
            fixes = {cve: FIXES[cve] for cve in (GOOD, NO_FIX)}
            run = await decided(bus, Settings(home=root, cache=root / "cache"), fixes, offline=True)
            await RunFolder(run, bus.blobs, root / "runs").write_all()
            return run, await exported(bus, run, root / "archive")

    with nats_server(Tools(real_cache).nats_server, root / "nats") as url:
        run, kept = asyncio.run(record(url))
    return SimpleNamespace(root=root, run=run, kept=kept, messages=run.messages)


def copy_of(original, tmp_path):
    shutil.rmtree(tmp_path / "archive", ignore_errors=True)
    return Path(shutil.copytree(original.root / "archive", tmp_path / "archive"))


def findings(folder, kept):
    return asyncio.run(check(Archive.open(folder), kept))


@st.composite
def tamperings(draw, messages):
    """The messages after one change, its kind, and the events that it may be laid on."""
    messages, n = list(messages), draw(st.integers(0, len(messages) - 1))
    kind = draw(st.sampled_from(TAMPERED))
    victim = messages[n]
    blamed = {ev.decode(victim.data).id}
    if kind == "altered":
        at = draw(st.integers(0, victim.data.index(b'"prev_digest"') - 1) | st.integers(-200, -1))
        data = bytearray(victim.data)
        data[at] ^= draw(st.integers(1, 255))
        messages[n] = replace(victim, data=bytes(data))
    elif kind == "removed":
        del messages[n]
    elif kind == "added":
        forged = with_text(victim, f'"id":"{blamed.pop()}"'.encode(), b'"id":"forged"')
        messages.insert(draw(st.integers(0, len(messages))), forged)
        blamed = {"forged"}
    else:
        to = draw(st.integers(0, len(messages) - 1).filter(lambda place: place != n))
        if abs(to - n) == 1:  # of two neighbours that swap, either is the one that moved
            blamed.add(ev.decode(messages[to].data).id)
        messages.insert(to, messages.pop(n))
    if draw(st.booleans()):
        messages = [replace(stored, sequence=n) for n, stored in enumerate(messages, 1)]
    return messages, kind, blamed


def tamper_with_an_event(original, tmp_path, data):
    folder = tmp_path / "archive"
    folder = folder if folder.exists() else copy_of(original, tmp_path)
    messages, kind, blamed = data.draw(tamperings(original.messages))
    if data.draw(st.booleans(), label="with new chains and a new manifest"):
        forge(folder, messages)
    else:
        (folder / "manifest.json").write_bytes(original.kept.to_json())
        (folder / "events.jsonl").write_bytes(b"".join(map(line_of, messages)))
        assert findings(folder, None)
    found = findings(folder, original.kept)
    (cause,) = [f for f in found if f.what in ("event", "case") and f.kind in TAMPERED]
    assert (cause.kind, cause.what) == (kind, "event") and cause.event_id in blamed


@settings(max_examples=25)
@given(data=st.data())
def test_the_very_event_that_was_tampered_with_is_named(original, tmp_path, data):
    tamper_with_an_event(original, tmp_path, data)


@pytest.mark.slow
@settings(max_examples=200)
@given(data=st.data())
def test_the_very_event_is_named_in_many_more_tamperings(original, tmp_path, data):
    tamper_with_an_event(original, tmp_path, data)


@pytest.mark.slow
def test_each_blob_is_named_if_it_is_altered_or_removed(original, tmp_path):
    folder = copy_of(original, tmp_path)
    assert findings(folder, original.kept) == []
    for path in list((folder / "blobs").iterdir()):
        data = path.read_bytes()
        for kind, change in (
            ("altered", lambda: path.write_bytes(bytes([data[0] ^ 1]) + data[1:])),  # noqa: B023
            ("removed", path.unlink),
        ):
            change()
            assert [(f.kind, f.blob) for f in findings(folder, original.kept)] == [
                (kind, path.name)
            ]
        path.write_bytes(data)


def test_a_module_swapped_by_a_thorough_forger_shows_only_against_the_kept_manifest(
    original, tmp_path
):
    folder, old = copy_of(original, tmp_path), original.run.members[0].history.case.module.blob
    new = Blob.of(b"x" * old.size)
    (folder / "blobs" / old.sha256).unlink()
    (folder / "blobs" / new.sha256).write_bytes(b"x" * old.size)
    names = old.sha256.encode(), new.sha256.encode()
    (folder / "manifest.json").write_bytes(original.kept.to_json().replace(*names))
    forge(folder, [replace(s, data=s.data.replace(*names)) for s in original.messages])
    assert findings(folder, None) == []
    built, verified = (stored.sequence for stored in original.messages[-2:])
    assert {(f.kind, f.what, f.blob or f.sequence) for f in findings(folder, original.kept)} == {
        ("altered", "event", built),
        ("altered", "event", verified),
        ("removed", "blob", old.sha256),
        ("added", "blob", new.sha256),
        ("altered", "manifest", None),
    }


def test_a_whole_case_is_named_as_one(original):
    others = [EventEntry.of(s) for s in original.messages if not s.subject.endswith(GOOD)]
    for sides, kind in (
        ((original.kept.events, others), "removed"),
        ((others, original.kept.events), "added"),
    ):
        assert [(f.kind, f.what, f.case) for f in compare(*sides)] == [(kind, "case", GOOD)]


def test_a_broken_chain_is_found_with_no_manifest_at_all(original, tmp_path):
    folder, messages = copy_of(original, tmp_path), list(original.messages)
    messages[1] = with_text(messages[1], b"tester", b"forger")
    (folder / "events.jsonl").write_bytes(b"".join(map(line_of, messages)) + b"junk\n")
    (folder / "manifest.json").unlink()
    found = [(f.what, f.case) for f in findings(folder, None)]
    assert found == [("line", None), ("event", GOOD), ("manifest", None)]


@settings(max_examples=50)
@given(st.integers(0, 2**50), st.sampled_from(["a.b", '"\\', "é\n"]), st.binary(max_size=30))
def test_any_message_survives_its_line(sequence, subject, data):
    line = line_of(Stored(sequence, subject, data))
    assert stored_in(line) == Stored(sequence, subject, data) and json.loads(line)
    assert stored_in(data) is None


def test_no_stored_document_names_blobs_that_an_export_would_miss():
    def within(kind):
        inner = [f.annotation for f in getattr(kind, "model_fields", {}).values()]
        return {kind}.union(*map(within, inner or typing.get_args(kind)))

    for module in pkgutil.iter_modules(livesmith_contracts.__path__):
        importlib.import_module(f"livesmith_contracts.{module.name}")
    followed = set().union(*map(within, (ev.Event, *NESTED.values())))
    stored = [m for m in Model.__subclasses__() if m.__module__.startswith("livesmith_contracts")]
    missed = [m for m in stored if m not in followed and Blob in within(m)]
    never_in_the_log = ("livesmith_contracts.report", "livesmith_contracts.questions")
    assert [m for m in missed if m.__module__ not in never_in_the_log] == []


def test_an_archive_replays_byte_for_byte_with_no_server_and_no_target(
    original, tmp_path, local_command
):
    local_command("replay", original.root / "archive")
    assert snapshot(tmp_path / "runs") == snapshot(original.root / "runs")
    assert [path.name for path in tmp_path.iterdir()] == ["runs"]
    with pytest.raises(InputError, match="later state"):
        local_command("replay", original.root / "archive", "--as-of", original.messages[3].sequence)


def test_nothing_but_plain_files_is_read(original, tmp_path, local_command):
    folder = copy_of(original, tmp_path)
    linked, piped, *_ = sorted((folder / "blobs").iterdir())
    linked.symlink_to(linked.rename(tmp_path / "outside"))
    piped.unlink()
    os.mkfifo(piped)
    found = {(f.kind, f.blob) for f in findings(folder, original.kept)}
    assert found == {("altered", linked.name), ("altered", piped.name)}
    with pytest.raises(InputError, match="not as it was exported"):
        local_command("replay", folder)
    shutil.rmtree(folder / "blobs")
    (folder / "blobs").symlink_to(original.root / "archive/blobs")
    assert {f.kind for f in findings(folder, original.kept)} == {"removed"}
    with pytest.raises(InputError, match="not an archive"):
        local_command("audit", original.root / "runs" / original.run.id)
    with pytest.raises(InputError, match="not the manifest"):
        local_command("audit", folder, "--manifest", folder / "events.jsonl")


def leaves(value, path=()):
    inner = (
        value.items()
        if isinstance(value, dict)
        else enumerate(value)
        if isinstance(value, list)
        else ()
    )
    return [path, *(leaf for key, each in inner for leaf in leaves(each, (*path, key)))]


@pytest.mark.slow
@settings(max_examples=20)
@given(data=st.data())
def test_an_odd_field_in_a_sound_chain_gets_a_result_or_a_clear_error(
    original, tmp_path, local_command, capsys, data
):
    folder, messages = copy_of(original, tmp_path), list(original.messages)
    n = data.draw(st.integers(0, len(messages) - 1))
    inner = event = json.loads(messages[n].data)
    *path, last = data.draw(st.sampled_from(leaves(event)[1:]))
    for key in path:
        inner = inner[key]
    inner[last] = data.draw(st.sampled_from(ODD))
    messages[n] = replace(messages[n], data=json.dumps(event, separators=(",", ":")).encode())
    forge(folder, messages)
    shutil.rmtree(tmp_path / "runs", ignore_errors=True)
    for arguments in (["replay"], ["audit", "--json"], ["audit"]):
        with contextlib.suppress(LivesmithError, ev.UnreadableEvent, ev.NewerEvent):
            app([*arguments, "archive"], standalone_mode=False)
    assert "\x1b" not in "".join(capsys.readouterr())


@pytest.mark.parametrize(
    "limit", ["MAX_EVENTS_BYTES", "MAX_LINE_BYTES", "MAX_ENTRIES", "MAX_EVENTS_OF_A_CASE"]
)
def test_an_archive_beyond_a_limit_is_refused(original, monkeypatch, limit):
    monkeypatch.setattr(archives, limit, 3)
    with pytest.raises(InputError, match="beyond a limit"):
        Archive.open(original.root / "archive")


@pytest.mark.slow
def test_an_event_cannot_name_a_file_outside_its_folder(on_bus, local_command, tmp_path):
    async def record(bus, name, folder):
        story, log = await Story.begin(bus), await bus.blobs.put(b"planted")
        failure = FAILURE.model_copy(update={"evidence": (name,)})
        await story.record(ev.StepAbandoned(failure=failure, deliveries=1, log=log))
        await story.run.catch_up()
        await exported(bus, story.run, tmp_path / folder)

    for folder, name in (("a", "../../../planted"), ("b", str(tmp_path / "planted"))):
        on_bus(lambda bus: record(bus, name, folder))  # noqa: B023
        assert "outside its case's folder" in local_command("replay", folder).out
    assert not list(tmp_path.rglob("planted"))


@pytest.mark.slow
def test_a_replay_as_of_each_event_is_the_folder_as_it_then_was(on_bus, command, tmp_path):
    async def followed(bus):
        story, record = await Story.begin(bus), Story.record

        async def record_and_keep(*facts):
            for fact in facts:
                await record(story, fact)
                await RunFolder(story.run, bus.blobs, tmp_path / "live").write_all()
                then[story.member.history.last.id] = snapshot(tmp_path / "live")
            return story

        story.record = record_and_keep
        await story.prepared()
        await story.verified()
        return story

    then = {}
    story = on_bus(followed)
    command("revoke", story.run.id, CVE, "--reason", "r")
    command("export", "latest", "--to", "archive")
    assert len(then) == 3
    for event, folder in then.items():
        for source in ("latest", "archive"):
            command("replay", source, "--as-of", event[:8], "--workdir", source + event)
            assert snapshot(tmp_path / (source + event)) == folder
    with pytest.raises(InputError, match="does not name one event"):
        command("replay", "latest", "--as-of", "999")


@pytest.mark.slow
def test_what_the_log_itself_had_lost_is_exported_and_replayed_as_it_is(on_bus, command, tmp_path):
    async def damaged(bus):
        story, js = await candidate(bus), bus.client.jetstream()
        await js.publish(subjects.case_subject(story.case.ref), b"\xff\njunk")
        await (await js.object_store("livesmith-blobs")).delete(story.case.module.blob.sha256)
        return story.case.module.blob.sha256

    module = on_bus(damaged)
    arguments = ("export", "latest", "--to", "archive", "--manifest", "kept.json", "--json")
    made = json.loads(command(*arguments, status=1).out)
    assert made["lost_blobs"] == [module]
    assert made["manifest_sha256"] == digest((tmp_path / "kept.json").read_bytes())
    said = command("audit", "archive", "--manifest", "kept.json", "--integrity-only", status=1).out
    assert "is no event" in said and "was lost before the export" in said
    command("replay", "latest", "--workdir", "one")
    command("replay", "archive", "--workdir", "two")
    assert snapshot(tmp_path / "one") == snapshot(tmp_path / "two")
    with pytest.raises(InputError, match="not an empty folder"):
        command("export", "latest", "--to", "archive")
