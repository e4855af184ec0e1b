"""A fix that is safe only outside a window goes from the audit to a person, and on to a bundle."""

import json

from tests.conftest import DEBIAN
from tests.support.hazards import HAZARDS, patch_of
from tests.support.processes import outcomes

CVE = "CVE-2026-0001"


def test_what_a_person_accepts_in_a_candidate_stands_in_its_bundle(real_cli, debian):
    hazard = HAZARDS["a stored value changes its meaning"]
    real_cli.write(f"fixes/{CVE}.patch", patch_of(debian, hazard.harmful))
    real_cli.write("cves.txt", CVE)
    run = ("run", "--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes")
    summary = real_cli.json(*run, status=1)
    assert outcomes(summary) == {CVE: ("manual_required", "review_required")}
    page = (real_cli.folder / "runs/latest" / summary["cases"][0]["candidate"]).read_text()
    assert "The window is the life of the state" in page and "is only in the new code" in page
    (printed,) = (line for line in page.splitlines() if line.startswith("livesmith approve"))
    assert real_cli.json(*printed.split()[1:])["status"] == "success"

    summary = real_cli.json("bundle", CVE)
    (bundle,) = summary["cases"]
    report = real_cli.folder / "runs" / summary["run_id"] / bundle["folder"] / "report.json"
    assert bundle["status"] == "success"
    assert any("The window is" in caveat for caveat in json.loads(report.read_text())["caveats"])
