"""Made-up CVE records and commits, in the forms that the real sources give them."""

import hashlib
import json
from pathlib import Path

import pytest

from livesmith_kernel.patch import unified_diff

SHARED = Path(__file__).parents[3] / "shared/records"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the folder shared/records is absent")
CVE = "CVE-2026-0001"
KERNEL_TEAM = "416baaa9-dc9f-4396-8d5f-8c081fb06d67"
TITLE = "net: check the length"
DIFF = "diff --git a/net/a.c b/net/a.c\n" + unified_diff("net/a.c", "x = 1;\n", "x = 2;\n")


def sha(name):
    return hashlib.sha1(name.encode()).hexdigest()


BUG, STABLE, NEWER, MAINLINE = map(sha, ("bug", "stable", "newer", "mainline"))
PAIRS = [("5.6", BUG, "6.1.9", STABLE), ("5.6", BUG, "6.6.3", NEWER), ("5.6", BUG, "6.8", MAINLINE)]


def dyad(pairs=PAIRS):
    return ("# dyad version: 1.2.0\n" + "".join(":".join(pair) + "\n" for pair in pairs)).encode()


def announcement(cve_id=CVE, pairs=PAIRS, files=("net/a.c",), score=7.8):
    lines = "".join(
        f"\tIssue introduced in {start} with commit {bug} and fixed in {end} with commit {fix}\n"
        for start, bug, end, fix in pairs
    )
    links = "".join(f"\thttps://git.kernel.org/stable/c/{pair[3]}\n" for pair in pairs)
    return (
        "From: Greg Kroah-Hartman <gregkh@kernel.org>\n"
        f"Subject: {cve_id}: {TITLE}\n\nDescription\n===========\n\nA flaw.\n\n"
        f"Severity\n========\n\n  CVSS v3.1: {score} HIGH\n\n"
        f"Affected and fixed versions\n===========================\n\n{lines}\n"
        "Affected files\n==============\n\n" + "".join(f"\t{file}\n" for file in files) + "\n"
        f"Mitigation\n==========\n\n{links}"
    ).encode()


def cve_json(cve_id=CVE, pairs=PAIRS):
    commits = [
        {"version": bug, "lessThan": fix, "status": "affected", "versionType": "git"}
        for _, bug, _, fix in pairs
    ]
    listed = dict.fromkeys(end for start, _, end, _ in pairs if start != end)
    releases = [{"version": pairs[-1][0], "status": "affected"}]
    releases += [{"version": end, "lessThanOrEqual": "*", "status": "unaffected"} for end in listed]
    affected = [{"product": "Linux", "versions": versions} for versions in (commits, releases)]
    header = {"cveId": cve_id, "assignerOrgId": KERNEL_TEAM, "state": "PUBLISHED"}
    cna = {"title": TITLE, "affected": affected}
    return json.dumps({"cveMetadata": header, "containers": {"cna": cna}}).encode()


def foreign_json(product, description, *links, cve_id=CVE):
    cna = {
        "affected": [{"product": product}],
        "descriptions": [{"lang": "en", "value": description}],
        "references": [{"url": link} for link in links],
    }
    return json.dumps({"cveMetadata": {"cveId": cve_id}, "containers": {"cna": cna}}).encode()


def nvd_reply(*commits):
    links = [{"url": f"https://git.kernel.org/stable/c/{commit}"} for commit in commits]
    record = {"id": CVE, "sourceIdentifier": KERNEL_TEAM, "references": links}
    return json.dumps({"totalResults": 1, "vulnerabilities": [{"cve": record}]}).encode()


def format_patch(commit, diff=DIFF, message=""):
    return (
        f"From {commit} Mon Sep 17 00:00:00 2001\nFrom: Dev <dev@example.org>\n"
        f"Subject: [PATCH] {TITLE}\n\n{message}\n---\n 1 file changed\n\n{diff}-- \n2.39.5\n\n"
    )


def write_record(cli, cve_id, **details):
    cli.write(f"records/cve/published/2026/{cve_id}.mbox", announcement(cve_id, **details))


def shared_case(name):
    path = SHARED.with_name("cases") / name
    if not path.is_file():
        pytest.skip(f"shared/cases/{name} is absent")
    return path
