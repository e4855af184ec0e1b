"""The published schemas hold, and the server keeps to them whatever it is sent."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import pytest

from livesmith_patcher.service import PatcherService
from livesmith_reporter.workdirs import Workdirs
from livesmith_resolver.service import ResolverService
from livesmith_runtime.live_workers import Presence, announcing
from livesmith_runtime.process import in_thread
from tests.support.api import TOKENS, served
from tests.support.runs import running
from tests.support.schemas import FOLDER, breaks, current, published
from tests.support.stories import CVE, candidate
from tests.support.toy import TOY
from tests.support.vulns_git import VulnsGit

GONE = object()
MODELS = "components.schemas"
STATUS = "paths./v1/tasks/{task_id}.get"
CHANGES = [
    ("event.json", "$defs.BuildFailed.properties.new", {"type": "string"}, None),
    ("event.json", "$defs.Priority.enum", ["urgent", "normal", "idle"], None),
    ("event.json", "$defs.Priority.enum", ["urgent"], "lost normal"),
    ("event.json", "$defs.BuildFailed.properties.audit", GONE, "(BuildFailed).audit is gone"),
    ("event.json", "$defs.CaseCancelled.required", ["new"], "new is now required"),
    ("event.json", "$defs.CaseCancelled.properties.type.const", "X", "no longer CaseCancelled"),
    ("event.json", "$defs.Blob.properties.size.type", "string", "no longer integer"),
    ("event.json", "$defs.Blob.required", ["size"], "sha256 may now be missing"),
    ("event.json", "$defs.CaseRef.properties.name.pattern", "^C", "another pattern"),
    ("openapi.json", f"{MODELS}.TaskRequest.properties.new", {"type": "string"}, None),
    ("openapi.json", f"{MODELS}.ReviewRequest.properties.reason.maxLength", 9000, None),
    ("openapi.json", f"{MODELS}.ReviewRequest.properties.reason.maxLength", 9, "tighter"),
    ("openapi.json", f"{MODELS}.TaskRequest.properties.offline.default", True, "default"),
    ("openapi.json", f"{MODELS}.Upload.properties.encoding", GONE, "encoding is gone"),
    ("openapi.json", f"{MODELS}.CaseSummary.properties.stage", GONE, "stage is gone"),
    ("openapi.json", f"{STATUS}.parameters", [], "query:offset is gone"),
    ("openapi.json", f"{STATUS}.responses.200", GONE, "200 application/json is gone"),
    ("openapi.json", STATUS, GONE, "GET /v1/tasks/{task_id} is gone"),
]


def test_no_change_breaks_a_published_schema():
    """If a change is meant to be an addition, `make schemas` publishes it."""
    then, now = published(), current()
    assert {name: breaks(then[name], now[name]) for name in now} == {name: [] for name in now}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "path", "value", "said"), CHANGES)
def test_a_change_is_refused_unless_it_only_adds(name, path, value, said):
    old = published()[name]
    node = new = copy.deepcopy(old)
    *above, last = path.split(".")
    for key in above:
        node = node[key]
    node[last] = value
    if value is GONE:
        del node[last]
    found = breaks(old, new)
    assert any(said in line for line in found) if said else found == []


@pytest.mark.slow
def test_recorded_events_fit_the_published_schema():
    import jsonschema

    validator = jsonschema.Draft202012Validator(published()["event.json"])
    logs = list((Path(__file__).parents[1] / "data/logs").rglob("*.jsonl"))
    events = [json.loads(line) for log in logs for line in log.read_bytes().splitlines()]
    assert events and [e.message for event in events for e in validator.iter_errors(event)] == []
    assert not validator.is_valid(events[0] | {"data": {"type": "Unheard"}})


@pytest.mark.slow
async def test_schemathesis_finds_no_server_error(bus, settings, toy, tmp_path, monkeypatch):
    """Most requests name a real task and case, so that they get beyond a 404."""
    records = VulnsGit(tmp_path / "vulns.git")
    records.commit({f"cve/published/2026/{CVE}.dyad": b""})
    monkeypatch.setenv("LIVESMITH_OFFLINE", "1")
    monkeypatch.setenv("LIVESMITH_VULNS_GIT", str(records.path))
    monkeypatch.setattr("livesmith_reporter.relayed._ROLL_CALL_SECONDS", 0.05)
    Workdirs.of(settings).look_around()  # as `serve` does
    services = (ResolverService(settings), PatcherService(settings))
    patcher = Presence(service="patcher", pool="shared", targets=(toy.pin,))
    story = await candidate(bus)
    (tmp_path / "schemathesis.toml").write_text(f"""
        dictionaries.tasks.values = ["{story.run.id}"]
        dictionaries.cves.values = ["{CVE}"]
        dictionaries.kernels.values = ["{TOY}"]
        [parameters]
        "path.task_id" = {{dictionary = "tasks", probability = 0.9}}
        "path.cve" = {{dictionary = "cves", probability = 0.9}}
        "query.kernel_version" = {{dictionary = "kernels", probability = 0.9}}
        "body.kernel_version" = {{dictionary = "kernels", probability = 0.9}}
        "body.kernel_versions[*]" = {{dictionary = "kernels", probability = 0.9}}
        "body.task_id" = {{dictionary = "tasks", probability = 0.9}}
        "query.task_id" = {{dictionary = "tasks", probability = 0.9}}
        "body.cve" = {{dictionary = "cves", probability = 0.9}}
        "query.follow" = false
    """)
    checks = "not_a_server_error,status_code_conformance,response_schema_conformance"
    async with (
        served(bus, settings) as api,
        announcing(bus.client, patcher),
        running(*(service.answer_questions(bus.client) for service in services)),
    ):
        command = [sys.executable, "-m", "schemathesis.cli", "run", FOLDER / "openapi.json"]
        command += ["--url", api.url, "-H", f"Authorization: Bearer {TOKENS['admin']}"]
        command += ["--checks", checks, "--phases", "coverage,fuzzing", "--seed", "1", "-n", "10"]
        done = await in_thread(
            subprocess.run, command, cwd=tmp_path, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, done.stdout + done.stderr
        assert len((await api.json("/v1/tasks"))["tasks"]) > 1
