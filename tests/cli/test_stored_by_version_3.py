"""A log, its reports and an archive, as the release with version 3 of the events wrote them.

They are of the toy target, with made-up builds. Never change them.
"""

import json
from pathlib import Path

import pytest

from livesmith_contracts.report import Report
from livesmith_reporter.ledger.archive import stored_in
from livesmith_runtime.errors import InputError

pytestmark = pytest.mark.slow
STORED = Path(__file__).parents[1] / "data/stored-v3"
ROWS = list(map(json.loads, (STORED / "reports.jsonl").read_bytes().splitlines()))
REPORTS = {row["case"]: row["report"] for row in ROWS}
# That release left these a success, beside a revocation that bears on them.
LEFT_STANDING = {"flagged bundle": "revoked", "same patch": "revoked", "taught": "revoked teacher"}


@pytest.fixture(autouse=True)
def _restored(on_bus):
    async def restore(bus):
        for line in (STORED / "blobs.jsonl").read_bytes().splitlines():
            await bus.blobs.put(json.loads(line).encode())
        for stored in map(stored_in, (STORED / "log.jsonl").read_bytes().splitlines()):
            await bus.client.jetstream().publish(stored.subject, stored.data)

    on_bus(restore)


@pytest.fixture
def now(command, tmp_path):
    def report(old, source=None):
        command("replay", source or old["run_id"], "--workdir", "runs")
        folder = tmp_path / "runs" / old["run_id"] / old["cve_id"]
        return json.loads((folder / "report.json").read_bytes())

    return report


def changes(old, new, path=""):
    """What `new` has lost or altered. It may have gained fields, and caveats."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [c for key in old for c in changes(old[key], new.get(key, ...), f"{path}/{key}")]
    if path == "/caveats":
        return [said for said in old if said not in new]
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [c for pair in zip(old, new, strict=True) for c in changes(*pair, path)]
    return [] if old == new else [(path, old, new)]


def test_each_report_is_read_and_written_again_whole(now):
    for row in ROWS:
        old = row["report"]
        assert changes(old, Report.model_validate(old).model_dump(mode="json")) == []
        if row["case"] not in LEFT_STANDING:
            assert changes(old, now(old)) == [], row["case"]


def test_what_a_revocation_left_standing_is_withdrawn_once(command, now):
    said = command("status").err
    for case, revoked in LEFT_STANDING.items():
        old, new = REPORTS[case], now(REPORTS[case])
        assert (old["status"], new["reason_code"], new["artifact"]) == ("success", "revoked", None)
        assert new["revocation"] == REPORTS[revoked]["revocation"]
        assert old["run_id"] in said
    assert "withdrawn" not in command("status").err


def test_an_old_candidate_takes_a_verdict_and_an_old_one_stands(command, now):
    def approve(old, sha256):
        command("approve", old["run_id"], old["cve_id"], "--digest", sha256, "--reason", "r")

    waiting, rejected = REPORTS["waiting"], REPORTS["rejected"]
    approve(waiting, waiting["verification"]["module_sha256"])
    assert now(waiting)["status"] == "success"
    with pytest.raises(InputError, match="rejected"):
        approve(rejected, rejected["review"]["module_sha256"])
    assert (
        "Lifted" in command("reinstate", rejected["run_id"], rejected["cve_id"], "--reason=r").out
    )


def test_an_archive_is_intact_and_replays_to_its_report(command, now):
    command("audit", STORED / "archive", "--integrity-only")
    new = now(REPORTS["taught"], STORED / "archive")
    assert changes(REPORTS["taught"], new) == []
    assert [each["run_id"] for each in new["precedents"]] == [REPORTS["revoked teacher"]["run_id"]]
