"""`triage` without a list, its filters, and what it takes from scanners' reports."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_contracts.triage import Triaged, TriageFilter
from livesmith_resolver.inputs.known_exploited import parse_catalog
from livesmith_resolver.inputs.scanner_reports import read_report
from livesmith_runtime.errors import InputError
from tests.support import cves, web
from tests.support.cves import BUG, announcement, sha
from tests.support.toy import TOY, edit, make_toy_target
from tests.support.vulns_git import VulnsGit

ON_TOY = ("triage", "--kernel-version", "6.1.8-toy")
LOW, HIGH, UNSCORED, FIXED, NEVER, OFF, GONE = (f"CVE-2026-000{n}" for n in range(1, 8))
CATALOG = {
    "vulnerabilities": [
        {"cveID": LOW, "vendorProject": "Linux", "product": "Kernel"},
        {"cveID": "CVE-2016-0001", "vendorProject": "Linux", "product": "Kernel"},
        {"cveID": "CVE-2016-0002", "vendorProject": "Microsoft", "product": "Windows Kernel"},
    ]
}


def record(cve_id, start="5.6", fixed="6.1.9", file="net/part.c", score=7.8, state="published"):
    pairs = [(start, BUG, fixed, sha(cve_id)), (start, BUG, "6.8", sha(f"mainline {cve_id}"))]
    text = announcement(cve_id, pairs, [file], score)
    text = text if score else text.replace(b"CVSS v3.1: None HIGH", b"")
    return {f"cve/{state}/2026/{cve_id}.mbox": text}


@pytest.fixture
def upstream(cli, tmp_path):
    make_toy_target(cli.folder / "cache", ON_TOY[-1])
    repository = VulnsGit(tmp_path / "vulns.git")
    repository.commit(
        record(LOW, score=3.3)
        | record(HIGH)
        | record(UNSCORED, score=None)
        | record(FIXED, fixed="6.1.2", score=9.8)
        | record(NEVER, start="6.5", fixed="6.6.3")
        | record(OFF, file="sound/usb.c")
        | record(GONE, state="rejected")
    )
    cli.env["LIVESMITH_VULNS_GIT"] = str(repository.path)
    return repository


def test_every_published_cve_gets_a_verdict_and_the_worst_come_first(cli, upstream):
    assert [(row["cve_id"], row["verdict"]) for row in cli.json(*ON_TOY, status=1)] == [
        *((cve_id, "affected_by_version") for cve_id in (HIGH, LOW, UNSCORED)),
        (FIXED, "fixed_by_version"),
        (NEVER, "not_affected_by_version"),
        (OFF, "not_compiled"),
    ]
    cli.write("kev.json", json.dumps(CATALOG))
    done = cli(*ON_TOY, "--known-exploited", "kev.json", "--severity", "HIGH", status=1)
    listed = [line.split() for line in done.stdout.splitlines() if line.startswith("CVE-")]
    assert [cells[0] for cells in listed] == [LOW, HIGH] and "EXPLOITED" in listed[0]
    assert "3 affected_by_version, 1 fixed_by_version" in done.stdout
    assert "no rating: 1 CVEs" in done.stderr
    assert "CVE-2016-0001" in done.stderr and "CVE-2016-0002" not in done.stderr

    clear = ("--verdict", "fixed_by_version,not_affected_by_version", "--format", "openvex")
    statements = json.loads(cli(*ON_TOY, *clear).stdout)["statements"]
    assert [statement["status"] for statement in statements] == ["under_investigation"] * 2
    assert all("was not checked" in statement["status_notes"] for statement in statements)
    assert "severe" in cli(*ON_TOY, "--severity", "severe", status=2).stderr


def test_a_patch_is_fetched_only_when_asked_and_needed(cli, toy, upstream):
    with web.serving(web.StandIn("patches")) as patches:
        diff = "diff --git a/net/part.c b/net/part.c\n" + edit(toy, "net/part.c", "1", "2")
        fix = cves.format_patch(sha(HIGH), diff)
        patches.pages[f"/{sha(HIGH)}"] = fix.encode()
        cli.env["LIVESMITH_PATCH_URLS"] = f"{patches.url}/{{commit}}"
        for source in ("VULNS", "CVE_SERVICES", "NVD", "LORE"):
            cli.env[f"LIVESMITH_{source}_URL"] = "off"
        cli.env["LIVESMITH_OFFLINE"] = "0"
        cli(*ON_TOY, status=1)
        assert not patches.requests
        asked = ("--fetch-patches", "--severity", "high", "--verdict", "attention")
        (row,) = cli.json(*ON_TOY, *asked)
        assert (row["cve_id"], row["verdict"], len(patches.requests)) == (HIGH, "patchable", 1)


def test_a_damaged_record_is_not_cleared_by_version(cli):
    asked = ("triage", "--kernel-version", TOY, "--records", "records")
    cli.write(f"records/{FIXED}.dyad", "5.6:damaged")
    cli.write(f"records/{FIXED}.mbox", *record(FIXED, fixed="6.0").values())
    assert [row["verdict"] for row in cli.json(*asked, status=1)] == ["unknown"]
    assert "no published CVE" in cli(*asked[:-1], "cache", status=2).stderr


def test_a_clusters_summary_gives_only_the_kernels_findings(cli, upstream):
    found = [
        {"VulnerabilityID": HIGH, "PkgName": "openssl"},
        {"VulnerabilityID": LOW, "PkgName": "linux-libc-dev"},
        {"VulnerabilityID": LOW, "PkgName": "zlib"},
    ]
    resources = [
        {"Kind": "Pod", "Name": "web", "Results": [{"Target": "web", "Vulnerabilities": found}]},
        {"Kind": "Node", "Name": "worker", "Error": "timed out"},
    ]
    cli.write("k8s.json", json.dumps({"ClusterName": "prod", "Findings": resources}, indent=2))
    done = cli(*ON_TOY, "--cves", "k8s.json", "--json", status=1)
    assert [row["cve_id"] for row in json.loads(done.stdout)] == [LOW]
    assert "other packages: 1 CVEs" in done.stderr and "Node/worker" in done.stderr
    run = ("run", "--kernel-version", TOY, "--cves", "k8s.json", "--offline", "--json")
    done = cli(*run, status=1)
    assert LOW in done.stdout and HIGH not in done.stdout and "other packages" in done.stderr
    del found[1:]
    cli.write(
        "k8s.json", json.dumps({"SchemaVersion": 2, "ClusterName": "", "Resources": resources})
    )
    assert cli.json(*ON_TOY, "--cves", "k8s.json") == []
    assert "no finding in the kernel" in cli(*run, status=2).stderr


@pytest.mark.parametrize(
    ("artifact", "text", "expected"),
    [
        ({"name": "linux-image-6.1.0-47-amd64"}, "", True),
        ({"name": "kernel-core"}, "", True),
        ({"name": "proxmox-kernel-6.8"}, "", True),
        ({"name": "acme-os", "upstreams": [{"name": "linux"}]}, "", True),
        ({"name": "acme-os"}, "In the Linux kernel, the following", True),
        ({}, "", True),
        ({"name": "util-linux", "upstreams": None}, "", False),
        ({"name": "linux-firmware"}, "", False),
        ({"name": "ipykernel"}, "", False),
    ],
)
def test_which_of_grypes_findings_may_be_the_kernels(artifact, text, expected):
    vulnerability = {"id": LOW, "description": text, "knownExploited": [{"cve": LOW}]}
    report = {"matches": [{"vulnerability": vulnerability, "artifact": artifact}]}
    (finding,) = read_report(json.dumps(report)).findings
    assert (finding.may_be_kernel, finding.known_exploited) == (expected, True)


@pytest.mark.parametrize(
    ("severities", "score", "expected"),
    [
        (("high",), 9.8, True),
        (("high",), 7.0, True),
        (("high",), 6.9, False),
        (("critical", "medium"), 5.5, True),
        (("high",), None, False),
        (("high", "unscored"), None, True),
        (("exploited",), 10.0, False),
    ],
)
def test_a_severity_takes_in_all_that_is_worse(severities, score, expected):
    row = Triaged(cve_id=LOW, kernel_version=TOY, verdict="unknown", summary="", cvss_score=score)
    wanted = TriageFilter(severities=severities)
    assert wanted.takes([row]) is expected
    assert wanted.takes([row.model_copy(update={"known_exploited": True})])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("delimiter", ",;")
def test_the_catalog_reads_the_same_as_csv(encoding, delimiter):
    rows = [CATALOG["vulnerabilities"][0], *(e.values() for e in CATALOG["vulnerabilities"])]
    text = "".join(delimiter.join(f'"{cell}"' for cell in row) + "\r\n" for row in rows)
    assert parse_catalog(text.encode(encoding)) == parse_catalog(json.dumps(CATALOG).encode())


_KEYS = ["vulnerabilities", "cveID", "ClusterName", "Findings", "Results", "Target", "matches"]
_KEYS += ["Vulnerabilities", "VulnerabilityID", "PkgName", "vulnerability", "id", "artifact"]
_JSON = st.recursive(
    st.sampled_from([None, 1, "", LOW]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner),
)


@given(_JSON)
def test_any_json_is_read_or_refused_as_bad_input(document):
    text = json.dumps(document)
    with contextlib.suppress(InputError):
        assert all(finding.id in f"{document}" for finding in read_report(text).findings)
    with contextlib.suppress(InputError):
        assert parse_catalog(text.encode()).cves == {LOW}
