"""A list whose files are stored in packs."""

import pytest

from livesmith.session import Session
from livesmith.submit import Submission, submit
from livesmith_cases import input_packs
from livesmith_cases.runs import Run
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_reporter.ledger.contents import named_blobs
from livesmith_reporter.run_status import RunStatus
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import parse_list
from livesmith_runtime.blobs import _name
from livesmith_runtime.bus import connect
from livesmith_runtime.errors import Fault
from livesmith_runtime.streams import BLOB_STREAM
from tests.support.runs import TESTER, finished, working

NAMES = [f"CVE-2026-{n:04}" for n in range(1, 5)]
FILES = {
    f"{NAMES[0]}.patch": b"the first fix",
    f"{NAMES[0]}.sh": b"its check",
    f"{NAMES[0]}.json": b"its record",
    f"{NAMES[1]}.patch": b"",
    f"{NAMES[3]}.patch": bytes(range(256)),
}


@pytest.fixture
async def run(bus, nats_url, settings, toy, tmp_path, monkeypatch):
    """As another process finds it, after the submitter has died with no case submitted."""
    monkeypatch.setattr("livesmith.submit._LONG_LIST", 1)
    monkeypatch.setattr(input_packs, "_PACK_BYTES", 100)
    (folder := tmp_path / "files").mkdir()
    for name, data in FILES.items():
        (folder / name).write_bytes(data)
    listed = "\n".join([*NAMES, "no id"]).encode()
    sources = Sources(folder, folder, folder)
    asked = Submission(parse_list(listed), listed, [toy.release], sources, tmp_path / "runs")
    async with connect(nats_url) as other:
        made = await submit(Session(settings, other, TESTER), asked)
    assert [list(pack.sizes) for pack in made.manifest.packs] == [NAMES[:2], NAMES[3:]]
    return await Run.load(bus, made.id)


async def stored_files(bus, run):
    cases = [member.history.case for member in run.members if member.history.case]
    return {f.name: await bus.blobs.get(f.blob) for case in cases for f in case.inputs.files}


async def test_whoever_submits_a_case_stores_its_files_first(bus, run):
    with pytest.raises(Fault, match="missing"):
        await bus.blobs.get(run.members[0].entry.inputs.fixes[0].blob)
    tally = await RunStatus.of(bus, run)
    one = await tally.excerpt([NAMES[3]])
    await one.cancel(one.members, TESTER)
    assert list(await stored_files(bus, one)) == [f"{NAMES[3]}.patch"]
    await tally.sweep(TESTER)
    await run.catch_up()
    assert await stored_files(bus, run) == FILES


async def test_an_archive_names_only_stored_blobs_however_far_the_run_is(bus, run):
    await run.submit(run.members[0], TESTER)
    held = {await bus.blobs.get(blob) for blob in await named_blobs(run.messages, bus.blobs)}
    assert {b"the first fix", await bus.blobs.get(run.manifest.packs[1].blob)} <= held


async def test_a_lost_pack_fails_its_own_cases_and_no_others(bus, run, settings):
    async def read(job):
        for file in job.case.inputs.files:
            await job.blobs.get(file.blob)
        raise Fault("tool_missing", "All was there.", hint="")

    lost = _name(run.manifest.packs[1].blob)
    await bus.client.jetstream().purge_stream(BLOB_STREAM, subject=lost)
    await run.sweep(SHARED_POOL, TESTER)
    async with working(bus, settings, read):
        outcomes = await finished(run)
    assert ["is missing" in o.failure.summary for o in outcomes] == [0, 0, 0, 1, 0]
