import base64
import json
import quopri
from pathlib import Path

import pytest

from livesmith_kernel.patch import parse, unified_diff
from livesmith_resolver.fixes import read_fix
from livesmith_resolver.records import RecordError, read_dyad, read_record

SHARED = Path(__file__).parents[3] / "shared/records"
CVE = "CVE-2026-0001"
DIFF = unified_diff("net/a.c", "x = 1;\n", "x = 2;\n")
HEADERS = (
    f"From {'ab' * 20} Mon Sep 17 00:00:00 2001\n"
    "From: Maintainer <dev@example.org>\n"
    "Subject: [PATCH 6.1 2/9] net: check\n =?UTF-8?q?caf=C3=A9?=\n"
)
NVD = {
    "id": CVE,
    "descriptions": [{"lang": "es", "value": "otro"}, {"lang": "en", "value": "A flaw."}],
    "metrics": {"cvssMetricV31": [{"cvssData": {"baseScore": 7.8, "baseSeverity": "HIGH"}}]},
}


@pytest.mark.parametrize(
    "mail",
    [
        f"{HEADERS}\nWhy.\n---\n{DIFF}".encode(),
        f"{HEADERS}Content-Transfer-Encoding: quoted-printable\n\n".encode()
        + quopri.encodestring(DIFF.encode()),
        f"{HEADERS}Content-Transfer-Encoding: base64\n\n".encode()
        + base64.encodebytes(DIFF.encode()),
    ],
)
def test_a_mailed_fix_gives_its_diff_and_its_commit(mail):
    text, (commit,) = read_fix("fix.patch", mail)
    assert parse(text) == parse(DIFF)
    assert (commit.commit_id, commit.title) == ("ab" * 20, "net: check café")


def test_an_mbox_gives_each_commit_and_not_the_cover_letter():
    mbox = f"{HEADERS}\nA series.\n\n{HEADERS}\n{DIFF}\n{HEADERS.replace('ab', 'cd')}\n{DIFF}"
    text, commits = read_fix("fix.mbox", mbox.encode())
    assert text == mbox
    assert [commit.commit_id[:2] for commit in commits] == ["ab", "cd"]


@pytest.mark.parametrize("record", [NVD, {"cve": NVD}, {"vulnerabilities": [{"cve": NVD}]}])
def test_an_nvd_record_is_read_however_it_is_wrapped(record):
    kind, metadata = read_record(CVE, json.dumps(record).encode("utf-16"))
    assert (kind, metadata.description, metadata.cvss_score) == ("nvd", "A flaw.", 7.8)


@pytest.mark.parametrize(
    "data",
    [b"<html>", b"[]", b"5", b'{"vulnerabilities": []}', b"[" * 10**5]
    + [json.dumps(NVD | change).encode() for change in ({"id": "CVE-2026-0002"}, {"metrics": 1})],
    ids=range(7),
)
def test_what_is_not_this_cves_record_is_refused(data):
    with pytest.raises(RecordError):
        read_record(CVE, data)


def test_a_dyad_gives_the_fixes_and_never_the_commit_that_brought_the_bug():
    commits = read_dyad(b"# a:b:c:d\n5.6:bad:6.1.175:aaa\n5.6:bad:7.1:bbb\n6.6:bad:0:0\n")
    assert [(c.commit_id, c.branch) for c in commits] == [("aaa", "6.1.y"), ("bbb", "mainline")]


@pytest.mark.skipif(not SHARED.is_dir(), reason="the folder shared/records is absent")
def test_every_real_record_is_read():
    paths = list(SHARED.rglob("CVE-*.json"))
    assert paths
    for path in paths:
        _, metadata = read_record(path.stem, path.read_bytes())
        assert metadata.description or metadata.rejected, path.name
