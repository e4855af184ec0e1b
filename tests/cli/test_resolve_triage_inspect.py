"""`resolve`, `triage` and `inspect`."""

import csv
import io
import json

from livesmith.triage_views import as_csv
from livesmith_contracts.triage import Triaged
from tests.support import cves
from tests.support.cves import CVE, STABLE, write_record
from tests.support.toy import FILES, TOY, edit, make_toy_target

ON_TOY = ("--kernel-version", TOY)
LOW, HIGH, OFF, ABSENT, STRUCT = (f"CVE-2026-000{n}" for n in range(2, 7))


def test_resolve_needs_no_prepared_target(cli):
    write_record(cli, CVE)
    asked = ("resolve", CVE.lower(), ABSENT, "--records", "records", "--kernel-version", "6.1.8")
    found, unknown = cli.json(*asked, status=1)
    assert (found["cve_id"], found["verdict"], found["commits"]) == (CVE, "fix_found", [STABLE])
    best = found["candidates"][0]
    assert (best["commit_id"], best["branch"], best["title"]) == (STABLE, "6.1.y", cves.TITLE)
    assert best["source"] and best["reason"] and best["score"] > found["candidates"][1]["score"]
    assert (unknown["verdict"], unknown["commits"]) == ("unknown", [])
    assert "CVE-26-1" in cli("resolve", CVE, "CVE-26-1", status=2).stderr


def test_triage_of_a_scanners_report_on_two_kernels(cli, toy):
    other = make_toy_target(cli.folder / "cache", "6.1.9-toy")
    (other.tree / "net/part.c").write_text(FILES["net/part.c"].replace("1", "2"))
    for cve_id, score in ((LOW, 3.3), (HIGH, 7.8), (STRUCT, 5.5)):
        write_record(cli, cve_id, score=score)
    write_record(cli, OFF, files=["sound/usb.c"], score=9.8)
    cli.write(f"fixes/{LOW}.patch", edit(toy, "net/part.c", "1", "2"))
    cli.write(f"fixes/{HIGH}.patch", edit(toy, "net/core.c", "(id)", "(0)").replace("n 0", "n 5"))
    cli.write(f"fixes/{STRUCT}.patch", edit(toy, "include/linux/gadget.h", "int id", "long id"))
    findings = [
        {"VulnerabilityID": i, "Severity": "CRITICAL"} for i in (LOW, OFF, STRUCT, HIGH, ABSENT)
    ]
    report = {"SchemaVersion": 2, "Results": [{"Target": "host", "Vulnerabilities": findings}]}
    cli.write("trivy.json", json.dumps(report))
    asked = ("triage", "--cves", "trivy.json", "--records", "records", "--fixes", "fixes")
    asked += (*ON_TOY, "--kernel-version", other.release)

    rows = cli.json(*asked, status=1)
    assert [(row["cve_id"], row["verdict"]) for row in rows[::2]] == [
        (ABSENT, "unknown"),
        (HIGH, "needs_rewrite"),
        (STRUCT, "manual_required"),
        (LOW, "patchable"),
        (OFF, "not_compiled"),
    ]
    assert all(row["evidence"] and row["summary"] for row in rows)
    table = [line.split() for line in cli(*asked, status=1).stdout.splitlines()]
    assert [LOW, "3.3", "high", "patchable", "already_fixed"] in [line[:5] for line in table]
    vex = json.loads(cli(*asked, "--format", "openvex", status=1).stdout)["statements"]
    assert [statement["status"] for statement in vex] == [
        *["under_investigation"] * 4,
        *["affected"] * 3,
        *("fixed", "not_affected", "not_affected"),
    ]
    assert vex[6]["action_statement"] and vex[8]["justification"] == "vulnerable_code_not_present"


def test_a_title_stays_text_in_a_spreadsheet():
    row = Triaged(
        cve_id=CVE, kernel_version=TOY, verdict="unknown", summary="-1", title=' =A("b",\n1)'
    )
    (cells,) = csv.DictReader(io.StringIO(as_csv([row])))
    assert (cells["title"], cells["summary"]) == ('\'=A("b", 1)', "'-1")


def test_inspect_reads_saved_mail_and_refuses_a_damaged_patch_by_its_line(cli, toy):
    patch = cves.format_patch(STABLE, edit(toy, "net/part.c", "1", "2"))
    cli.write("fix.patch", patch.replace("\n", "\r\n"))
    seen = cli.json("inspect", "fix.patch", *ON_TOY)
    assert (seen["verdict"], seen["target_status"]) == ("patchable", "applies")
    assert seen["fix_intent"]["summary"] == cves.TITLE
    assert [unit["function"] for unit in seen["change_units"]] == ["part"]
    assert seen["context_match"]["hunks"][0]["touches"] == ["function part"]
    damaged = cli.write("fix.patch", patch.replace("-- \n", "+\tmore();\n"))
    line = damaged.read_text().split("\n").index("+\tmore();") + 1
    assert f"line {line}:" in cli("inspect", "fix.patch", *ON_TOY, status=2).stderr
