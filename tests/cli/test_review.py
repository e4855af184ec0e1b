"""The commands, as clients of a server whose log has recorded candidates."""

import asyncio
import json

import pytest

from livesmith.session import Session
from livesmith_cases.bundles import bundling
from livesmith_cases.runs import Run
from livesmith_runtime.errors import Fault, InputError
from tests.support.processes import snapshot
from tests.support.runs import TESTER
from tests.support.stories import CVE, candidate, fix
from tests.support.toy import TOY


def verdict(verb, story, digest=None, reason="Both check the same bound."):
    digest = digest or story.case.candidate.blob.sha256[:12]
    return verb, story.run.id, CVE, "--digest", digest, "--reason", reason


async def test_of_racing_verdicts_one_stands(bus):
    story = await candidate(bus)
    verdicts = [story.verdict(word) for word in ("approved", "rejected") * 3]
    runs = [await Run.load(bus, story.run.id) for _ in verdicts]
    pairs = zip(runs, verdicts, strict=True)
    won = await asyncio.gather(*(run.review(run.members[0], v, TESTER) for run, v in pairs))
    history = await bus.log.load(story.case.ref)
    assert (sum(won), history.damage, history.case.generation) == (1, None, 2)
    assert history.case.review.verdict == verdicts[won.index(True)].verdict


@pytest.mark.slow
def test_an_approval_is_of_what_was_read_and_holds_once(on_bus, command, settings, tmp_path):
    async def bundled(bus):
        planned = await bundling.plan(Session(settings, bus, TESTER), bundling.BundleOrder([CVE]))
        return await bus.blobs.get(planned.bundle.patch)

    story = on_bus(candidate)
    with pytest.raises(InputError, match="Only a success"):
        on_bus(bundled)
    assert command("status", story.run.id).out.startswith("Candidate")
    for arguments, said in (
        (verdict("approve", story, digest="0" * 12), "not that of"),
        (verdict("approve", story, digest=story.case.candidate.blob.sha256[:11]), "12 to 64"),
        (verdict("approve", story, reason=" "), "is empty"),
        (("retry", story.run.id), "must be named"),
    ):
        with pytest.raises(InputError, match=said):
            command(*arguments)

    row = json.loads(command(*verdict("approve", story), "--reviewer", "A. Person", "--json").out)
    assert (row["status"], row["review"]["reviewer"]) == ("success", "A. Person")
    assert "Nothing more was recorded" in command(*verdict("approve", story)).err
    with pytest.raises(InputError, match="Person approved"):
        command(*verdict("reject", story))
    assert on_bus(lambda bus: bus.log.position()) == story.member.history.sequence + 1
    command("replay", story.run.id, "--workdir", "again")
    assert snapshot(tmp_path / "runs") == snapshot(tmp_path / "again")
    assert on_bus(bundled) == fix("fits")

    shown = json.loads(command("memory", "--kernel-version", TOY, "--export", "out", "--json").out)
    for name in ("failure_memory", "rewrite_memory", "environment_memory"):
        lines = (tmp_path / f"out/{name}.jsonl").read_text().splitlines()
        assert lines and list(map(json.loads, lines)) == shown[name]
    assert "approved by A. Person" in command("memory").out
    assert f"Memory has {TOY}" in command("memory", "--kernel-version", "6.2").out


@pytest.mark.slow
def test_a_rejected_case_takes_the_operators_own_patch(on_bus, command, cli, nats_url):
    async def retried_with(bus):
        async with asyncio.timeout(60):
            while (case := (await bus.log.load(story.case.ref)).case).generation < 3:
                await asyncio.sleep(0.05)
        assert (case.outcome, case.doubts) == (None, ())
        return await bus.blobs.get(case.inputs.fixes[0].blob)

    story = on_bus(candidate)
    said = command(*verdict("reject", story, reason="No.\x1b[2J")).out
    assert f"livesmith retry {story.run.id} {CVE} --fixes DIR" in said
    assert "\x1b" not in said and not list(cli.folder.glob(f"runs/*/{CVE}/*/*.ko"))
    cli.write(f"own/{CVE}.patch", fix("mine"))
    cli.start("retry", story.run.id, CVE, "--fixes", "own", "--nats-url", nats_url)
    assert on_bus(retried_with) == fix("mine")


@pytest.mark.slow
def test_a_candidate_whose_module_is_lost_cannot_be_approved(on_bus, command):
    async def lose_the_module(bus):
        store = await bus.client.jetstream().object_store("livesmith-blobs")
        await store.delete(story.case.candidate.blob.sha256)

    story = on_bus(candidate)
    on_bus(lose_the_module)
    with pytest.raises(Fault, match="is missing"):
        command(*verdict("approve", story))
    assert on_bus(lambda bus: bus.log.load(story.case.ref)).case.review is None
