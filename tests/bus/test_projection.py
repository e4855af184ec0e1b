import asyncio
import json

import pytest

from livesmith_contracts import subjects
from livesmith_contracts.case import next_step
from livesmith_contracts.inputs import CaseInputs
from livesmith_reporter.folder import RunFolder
from livesmith_reporter.service import ReporterService
from livesmith_runtime.log import Draft
from tests.support.facts import SKIPPED, TO_THE_VM, VERIFIED
from tests.support.runs import TESTER, running, submitted


async def record(bus, member, *facts):
    for fact in facts:
        await bus.log.append(member.history, TESTER, lambda case, f=fact: Draft(f, next_step(case)))


@pytest.mark.parametrize("trouble", ["lost blobs", "a damaged event"])
async def test_a_case_that_cannot_be_projected_gets_a_minimal_report(bus, tmp_path, trouble):
    run = await submitted(bus, cases=2)
    await record(bus, run.members[1], SKIPPED)
    if trouble == "lost blobs":
        await record(bus, run.members[0], *TO_THE_VM[1:], VERIFIED)
    else:
        await bus.client.jetstream().publish(
            subjects.case_subject(run.members[0].history.ref), b"junk"
        )
    await run.catch_up()
    summary = await RunFolder(run, bus.blobs, tmp_path).write_all()
    folder = tmp_path / run.id / "CVE-2026-0001"
    report = json.loads((folder / "report.json").read_bytes())
    assert (report["status"], report["reason_code"]) == ("failed", "internal_error")
    assert report["projection_error"] and report["next_step"]
    assert (folder / "events.jsonl").exists() and not (folder / "artifacts").exists()
    assert [case.status for case in summary.cases] == ["failed", "skipped"]


async def test_the_reporter_follows_every_run_and_wakes_for_a_retry(bus, settings, tmp_path):
    async def until(run, generation):
        path = tmp_path / run.id / "CVE-2026-0001/report.json"
        while not (path.exists() and json.loads(path.read_bytes())["generation"] == generation):
            await asyncio.sleep(0.02)

    earlier = await submitted(bus)
    await record(bus, earlier.members[0], SKIPPED)
    async with running(ReporterService(bus, settings, tmp_path).serve()), asyncio.timeout(30):
        await until(earlier, 1)
        abandoned = await submitted(bus, sweep=False)
        while not abandoned.members[0].history.case:  # the reporter's sweep submits it
            await abandoned.catch_up()
        await earlier.retry(earlier.members[0], CaseInputs(), TESTER)
        await record(bus, earlier.members[0], SKIPPED)
        await until(earlier, 2)
    assert (tmp_path / earlier.id / "CVE-2026-0001/generations/1/report.json").exists()
