"""Submitting, following and looking after tasks over HTTP."""

import asyncio
import io
import json
import zipfile

import pytest

from livesmith_cases.runs import Run, run_ids
from livesmith_contracts.base import digest
from livesmith_contracts.subjects import ALL_EVENTS
from livesmith_reporter.folder import RunFolder
from livesmith_runtime.errors import Fault
from tests.support.api import bearer, served
from tests.support.facts import SKIPPED
from tests.support.processes import snapshot
from tests.support.runs import finished, submitted, working
from tests.support.stories import CVE, Story, candidate, fix
from tests.support.toy import TOY

pytestmark = pytest.mark.slow
THREE = [f"CVE-2026-000{n}" for n in (1, 2, 3)]


async def test_a_key_makes_one_run_across_replicas_and_restarts(bus, settings, monkeypatch):
    async def crash(*_):
        raise Fault("internal_error", "It stopped here.", hint="h")

    async with served(bus, settings) as one, served(bus, settings) as two:
        racing = (server.submit(idempotency_key="k") for server in (one, two) * 3)
        answers = await asyncio.gather(*racing)
        assert [answer["task_id"] for answer in answers] == await run_ids(bus) * 6
        assert sum(answer["created"] for answer in answers) == 1
        with monkeypatch.context() as patched:
            patched.setattr(bus.log, "create_run", crash)
            await one.submit(503, idempotency_key="lost")
    async with served(bus, settings, max_open_runs=3) as later:
        assert (await later.submit(idempotency_key="lost"))["created"]
        assert (await later.submit(headers=bearer("submit"), idempotency_key="k"))["created"]
        again = await later.submit(headers={"Idempotency-Key": "k"})  # though the quota is full
        assert (again["task_id"], again["created"]) == (answers[0]["task_id"], False)
        refused = await later.submit(409, idempotency_key="k", priority="urgent")
        assert again["task_id"] in refused["error"] and len(await run_ids(bus)) == 3


async def test_an_urgent_task_is_let_in_and_served_before_a_bulk_one(bus, settings):
    order = []

    async def note(job):
        order.append(job.case.submitted.settings.priority)
        return SKIPPED

    async with served(bus, settings, max_open_runs=1) as api:
        bulk = await api.submit(cves=THREE)
        assert "at once" in (await api.submit(429))["error"]
        await api.submit(priority="urgent")
        async with working(bus, settings, note):
            await finished(await Run.load(bus, bulk["task_id"]))
        assert order == ["urgent", "normal", "normal", "normal"]
        await api.submit()
        await api.json(f"/v1/tasks/{bulk['task_id']}/retry", {"cves": THREE}, 429)


async def test_status_follows_a_cancel_and_a_retry_and_names_who_asked(api, bus):
    def files(text):
        return {CVE: {"fixes": [{"name": "own.patch", "content": text}]}}

    task = await api.submit(
        headers=bearer("submit"), cves=[*THREE, CVE.lower()], files=files("first")
    )
    path = f"/v1/tasks/{task['task_id']}"
    assert (task["submitted_by"], task["total"]) == ("token:sam", 3)
    await api.json(f"{path}/cases/{CVE}/report", status=409)
    await api.json(f"{path}/retry", {}, 409)
    await api.json(f"{path}/cancel", {"cves": ["CVE-2026-9999"]}, 404)
    assert (await api.json(f"{path}/cancel", {"cves": [CVE]}))["changed"] == [CVE]
    changed = await api.json(f"{path}?since={task['position']}")
    assert [case["summary"] for case in changed["cases"]] == ["Cancelled by token:ada."]
    page = await api.json(f"{path}?status=in_progress&limit=1")
    assert ([case["cve_id"] for case in page["cases"]], page["next_offset"]) == ([THREE[1]], 1)
    assert (await api.json(f"{path}/cancel", {}))["state"] == "finished"

    retried = await api.json(f"{path}/retry", {"cves": [CVE], "files": files("second")})
    assert (retried["state"], retried["counts"]["skipped"]) == ("running", 2)
    case = (await Run.load(bus, task["task_id"])).members[0].history.case
    given = [await bus.blobs.get(c.inputs.fixes[0].blob) for c in (*case.earlier, case)]
    assert given == [b"first", b"second"]
    newer = await api.submit(cves=THREE[1:], kernel_version=[TOY, "9.9.9"])
    listed = [(await api.json(f"/v1/tasks?cve={cve}"))["tasks"] for cve in THREE[:2]]
    assert [len(tasks) for tasks in listed] == [1, 2] and listed[1][0]["total"] == 4
    state = f"/v1/tasks/{newer['task_id']}/cases/{THREE[1]}/artifacts/state"
    assert "9.9.9" in (await api.json(state, status=422))["hint"]
    assert (await api.json(f"{state}?kernel_version=9.9.9"))["stage"] == "TaskCreated"


async def test_a_candidate_has_no_module_until_a_token_approves_it(api, bus, tmp_path):
    story = await candidate(bus)
    path, sha = f"/v1/tasks/{story.run.id}/cases/{CVE}", story.case.candidate.blob.sha256
    verdict = {"verdict": "approved", "digest": sha, "reason": "Same bound."}
    assert "Only a success" in (await api.json(f"{path}/artifacts/module", status=404))["error"]
    await api.json(f"{path}/review", verdict, 403, headers=bearer("submit"))
    await api.json(f"{path}/review", verdict | {"digest": "0" * 12}, 409)
    await api.json(f"{path}/review", verdict | {"reviewer": "somebody else"}, 422)
    review = (await api.json(f"{path}/review", verdict))["case"]["review"]
    assert (review["reviewer"], review["actor"]) == ("ada", "token:ada")
    assert "Nothing more" in (await api.json(f"{path}/review", verdict))["note"]
    await api.json(f"{path}/review", verdict | {"verdict": "rejected"}, 409)

    module = await api.http.get(f"{path}/artifacts/module")
    assert digest(module.content) == sha == module.headers["etag"].strip('"')
    assert (await api.http.get(f"{path}/artifacts/patch?attempt=1")).content == fix("fits_new")
    assert (await api.http.get(f"{path}/artifacts/patch")).content == fix("fits")
    folder = RunFolder(await Run.load(bus, story.run.id), bus.blobs, tmp_path / "runs")
    await folder.write_all()
    files = {name: data for name, data in snapshot(folder.path / CVE).items() if data is not None}
    packed = zipfile.ZipFile(io.BytesIO((await api.http.get(f"{path}/artifacts/folder")).content))
    assert {name: packed.read(name) for name in packed.namelist()} == files
    assert await api.json(f"/v1/cves/{CVE}/report") == json.loads(files["report.json"])
    summary = await api.json(f"/v1/tasks/{story.run.id}/report")
    assert summary == json.loads((folder.path / "summary.json").read_bytes())


async def test_the_stream_gives_each_event_once_and_resumes(api, bus):
    story = Story(bus, await submitted(bus))
    path, lines = f"/v1/tasks/{story.run.id}/events", []
    async with api.http.stream("GET", path) as answer:
        async for line in answer.aiter_lines():
            lines.append(line)
            if "CaseSubmitted" in line:
                await story.record(SKIPPED)
    stored = [entry async for entry in bus.log.read(ALL_EVENTS)]
    data = [line.removeprefix("data: ").encode() for line in lines if line.startswith("data: ")]
    assert data[:-1] == [entry.data for entry in stored] and "event: end" in lines
    resumed = await api.http.get(path, headers={"Last-Event-ID": str(stored[1].sequence)})
    assert resumed.text.count("id: ") == 1 and "CaseSkipped" in resumed.text


async def test_quotas_refuse_before_anything_is_logged(bus, settings):
    big = {CVE: {"fixes": [{"name": "a.patch", "content": "x" * 2**21}]}}
    async with served(bus, settings, max_cases=3, max_store_megabytes=1, max_streams=1) as api:
        await api.submit(413, cves=THREE[:2], kernel_version=[TOY, "9.9.9"])
        assert "1 MiB" in (await api.submit(429, files=big, idempotency_key="k"))["error"]
        assert TOY in (await api.submit(422, kernel_version="1.2.3"))["hint"]
        async with served(bus, settings, min_free_megabytes=2**40) as full:
            assert "disk free" in (await full.submit(429))["error"]
        assert await bus.log.position() == 0
        events = f"/v1/tasks/{(await api.submit())['task_id']}/events"
        async with api.http.stream("GET", events) as first:
            reading = first.aiter_lines()
            await anext(reading)
            await api.json(events, status=429)
