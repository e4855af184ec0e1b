"""What a command says while it works, and the order that it gives a run."""

import json
import threading

from livesmith import console
from livesmith.session import Session
from livesmith.submit import Submission, submit
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import parse_list
from tests.support.runs import TESTER


def test_a_task_says_how_far_it_is_although_it_never_waits(monkeypatch):
    said, heard = [], threading.Event()

    def say(line, style=""):
        said.append(line)
        if "25%" in line:
            heard.set()

    monkeypatch.setattr(console, "REPEAT_SECONDS", 0.001)
    monkeypatch.setattr(console, "say", say)
    with console.Bars().task("unpacking", 400) as advance:
        advance(100)
        assert heard.wait(60)
    assert said[-2].startswith("unpacking, 25%, for ") and said[-1].startswith("done in ")


async def test_a_records_score_comes_before_a_scanners_rating(bus, settings, toy, tmp_path):
    rated = {"CVE-2026-0001": "LOW", "CVE-2026-0002": "CRITICAL", "CVE-2026-0003": "HIGH"}
    found = [{"VulnerabilityID": cve, "Severity": rating} for cve, rating in rated.items()]
    report = json.dumps([{"Target": "host", "Vulnerabilities": found}]).encode()
    (records := tmp_path / "records").mkdir()
    cna = {"metrics": [{"cvssV3_1": {"baseScore": 5.5}}]}
    record = {"cveMetadata": {"cveId": "CVE-2026-0002"}, "containers": {"cna": cna}}
    (records / "CVE-2026-0002.json").write_text(json.dumps(record))
    (records / "CVE-2026-0003.json").write_text("damaged")
    asked = Submission(
        parse_list(report), report, [toy.release], Sources(records=records), tmp_path / "runs"
    )
    run = await submit(Session(settings, bus, TESTER), asked)
    assert [entry.cvss_score for entry in run.manifest.entries] == [0.1, 5.5, 7.0]
    assert run.by_severity == [2, 1, 0]
