"""Each rewrite on a real build and in a VM.

To add one, put a `Case` in a module of tests/support/rewrites. All go through one run, so that
builds and VMs overlap; `-k` on a case's name narrows that run to what is selected.
"""

import importlib
import json
import pkgutil

import pytest

from tests.conftest import DEBIAN
from tests.support import rewrites
from tests.support.processes import Livesmith

CASES = {
    case.name: case
    for module in pkgutil.iter_modules(rewrites.__path__)
    for case in importlib.import_module(f"{rewrites.__name__}.{module.name}").CASES
}


@pytest.fixture(scope="module")
def folders(request, tmp_path_factory, debian, real_cache):
    chosen = [
        item.callspec.params["name"]
        for item in request.session.items
        if item.module is request.module
    ]
    ids = {name: f"CVE-2026-{number:04}" for number, name in enumerate(CASES, 1) if name in chosen}
    with Livesmith(tmp_path_factory.mktemp("rewrites"), real_cache) as cli:
        for name, cve in ids.items():
            cli.write(f"fixes/{cve}.patch", CASES[name].patch(debian))
        cli.write("cves.txt", "\n".join(ids.values()))
        run = ("run", "--cves", "cves.txt", "--kernel-version", DEBIAN, "--fixes", "fixes")
        cli(*run, status=None, seconds=2400)
        return {name: cli.folder / "runs/latest" / cve for name, cve in ids.items()}


@pytest.mark.takes_minutes
@pytest.mark.parametrize("name", CASES)
def test_the_rewrite_is_built_and_verified(name, folders):
    case, folder = CASES[name], folders[name]
    report = json.loads((folder / "report.json").read_text())
    events = [json.loads(row)["data"] for row in (folder / "events.jsonl").read_text().splitlines()]
    ending = ("manual_required", "review_required") if case.candidate else ("success", None)
    assert (report["status"], report["reason_code"]) == ending, report["summary"]
    assert [e["rewrite"]["strategy"] for e in events if e.get("rewrite")] == list(case.strategies)
    assert report["attempts"][0]["failure"]["reason_code"] == case.first_failure
    assert report["verification"]["result"] == "passed"
    assert (folder / "artifacts/livepatch.ko").exists() != case.candidate
    assert case.shows in (folder / report["final_patch"]).read_text()
