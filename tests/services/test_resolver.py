import base64
import contextlib
import json
import quopri
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.patch import parse, unified_diff
from livesmith_resolver import records
from livesmith_resolver.fixes import read_fix
from livesmith_resolver.resolve import Question, Resolver
from livesmith_resolver.settings import ResolverSettings
from livesmith_resolver.statement import RecordError
from livesmith_resolver.versions import Kernel
from tests.support import cves
from tests.support.cves import BUG, CVE, MAINLINE, NEWER, PAIRS, STABLE, sha
from tests.support.toy import pin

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
    fix = read_fix([("fix.patch", mail)])
    (commit,) = fix.commits
    assert parse(fix.text) == parse(DIFF)
    assert (commit.commit_id, commit.title) == ("ab" * 20, "net: check café")


def test_an_mbox_gives_each_commit_and_not_the_cover_letter():
    cover, first, second = (HEADERS.replace("2/9", f"{number}/2") for number in range(3))
    mbox = f"{cover}\nA series.\n\n{first}\n{DIFF}\n{second.replace('ab', 'cd')}\n{DIFF}"
    fix = read_fix([("fix.mbox", mbox.encode())])
    assert fix.text == mbox
    assert [commit.commit_id[:2] for commit in fix.commits] == ["ab", "cd"]


@pytest.mark.parametrize("record", [NVD, {"cve": NVD}, {"vulnerabilities": [{"cve": NVD}]}])
def test_an_nvd_record_is_read_however_it_is_wrapped(record):
    kind, said = records.read_json(CVE, json.dumps(record).encode("utf-16"))
    assert (kind, said.metadata.description, said.metadata.cvss_score) == ("nvd", "A flaw.", 7.8)


@pytest.mark.parametrize(
    "data",
    [b"<html>", b"[]", b"5", b'{"vulnerabilities": []}', b"[" * 10**5]
    + [json.dumps(NVD | change).encode() for change in ({"id": "CVE-2026-0002"}, {"metrics": 1})],
    ids=range(7),
)
def test_what_is_not_this_cves_record_is_refused(data):
    with pytest.raises(RecordError):
        records.read_json(CVE, data)


FORMS = {".dyad": cves.dyad(), ".mbox": cves.announcement(), ".json": cves.cve_json()}
LINK = "https://git.kernel.org/pub/scm/linux/kernel/git/torvalds/linux.git/commit/?id="


@pytest.fixture
def resolver(tmp_path):
    return Resolver(ResolverSettings(), tmp_path)


@pytest.fixture
def find(resolver):
    async def find(release, *files):
        found = await resolver.find(Question(CVE, Kernel.of_release(release), files))
        return found.verdict, found.commit_ids, found.by_version

    return find


@given(st.sampled_from(sorted(FORMS)), st.data())
def test_a_damaged_record_is_read_or_refused(suffix, data):
    whole = FORMS[suffix]
    start = data.draw(st.integers(0, len(whole)))
    cut = (
        whole[:start]
        + data.draw(st.binary(max_size=3))
        + whole[start + data.draw(st.integers(0, 9)) :]
    )
    with contextlib.suppress(RecordError):
        assert BUG not in records.read(CVE, suffix, cut)[1].fixes


@pytest.mark.parametrize("suffix", FORMS)
@pytest.mark.parametrize(
    ("release", "expected"),
    [
        ("6.1.8", ("fix_found", [STABLE], "affected")),
        ("6.1.9", ("fix_found", [STABLE], "fixed")),
        ("6.1.0-47-amd64", ("fix_found", [STABLE], "unknown")),
        ("6.5.2", ("fix_found", [NEWER], "affected")),
        ("5.15.1", ("fix_found", [STABLE], "affected")),
        ("6.12.4", ("fix_found", [MAINLINE], "fixed")),
        ("5.4.200", ("not_affected", [], "not_affected")),
    ],
)
async def test_each_kind_of_record_gives_the_fix_of_the_branch(find, suffix, release, expected):
    assert await find(release, (suffix, FORMS[suffix])) == expected
    windows = FORMS[suffix].decode().replace("\n", "\r\n").encode("utf-16")
    assert await find(release, (suffix, windows)) == expected


def test_a_debian_target_knows_its_sublevel_from_its_packages():
    debian = pin("6.1.0-47-amd64").model_copy(update={"packages": {"linux-source": "6.1.170-3"}})
    assert str(Kernel.of_pin(debian)) == "6.1.170"


async def test_the_commits_of_a_branch_come_in_order(find):
    pairs = [("5.6", BUG, "6.1.10", sha("b")), ("5.6", BUG, "6.1.9", sha("a")), PAIRS[-1]]
    assert (await find("6.1.8", (".dyad", cves.dyad(pairs))))[1] == [sha("a"), sha("b")]


async def test_a_second_fix_that_only_the_sha1_file_names_is_added(find):
    listing = f"{MAINLINE}\n{sha('second')}\n".encode()
    found = await find("6.1.8", (".dyad", cves.dyad()), (".sha1", listing))
    assert found[1] == [STABLE, sha("second")]


@pytest.mark.parametrize(
    "record",
    [
        cves.nvd_reply(STABLE, NEWER, MAINLINE),
        cves.cve_json(pairs=[("5.6", BUG, "6.1.9", sha("twin")), *PAIRS]),
        cves.cve_json(pairs=[("6.1.9", sha("backport"), "6.1.9", STABLE), ("6.4", *PAIRS[2][1:])]),
    ],
    ids=["NVD", "two in one release", "a release that is left out"],
)
async def test_where_a_record_cannot_tell_branches_apart_nothing_is_picked(resolver, record):
    found = await resolver.find(Question(CVE, Kernel.of_release("6.1.8"), [(".json", record)]))
    assert (found.verdict, found.commit_ids) == ("unknown", [])
    assert "branch" in found.summary and STABLE in [c.commit_id for c in found.candidates]


@pytest.mark.parametrize(
    ("record", "verdict", "commits"),
    [
        (("kernel", "A flaw.", LINK + MAINLINE), "fix_found", [MAINLINE]),
        (("n/a", f"Introduced by commit {BUG}.", LINK + BUG, LINK + NEWER), "fix_found", [NEWER]),
        (("kernel", f"Introduced by commit {BUG[:12]}.", LINK + BUG), "no_fix", []),
        (("kernel", "A flaw.", LINK + BUG, LINK + MAINLINE), "unknown", []),
        (("n/a", "A flaw in the Linux kernel."), "no_fix", []),
        (
            ("OpenSSL", "A flaw.", f"https://github.com/openssl/openssl/commit/{BUG}"),
            "not_kernel",
            [],
        ),
        (("Xeon", "Some processors leak data."), "unknown", []),
        (("n/a", "A flaw."), "unknown", []),
    ],
)
async def test_a_record_of_another_issuer(find, record, verdict, commits):
    assert (await find("6.1.8", (".json", cves.foreign_json(*record))))[:2] == (verdict, commits)


async def test_a_record_that_cannot_be_read_is_never_taken_for_no_fix(find):
    kernel = cves.foreign_json("kernel", "A flaw.")
    assert (await find("6.1.8", (".json", kernel), (".dyad", b"<html>")))[0] == "unknown"


TWO = cves.dyad([PAIRS[0], ("5.6", BUG, "6.1.10", sha("more")), PAIRS[-1]])
FIRST, SECOND = cves.format_patch(STABLE), cves.format_patch(sha("more"))


@pytest.mark.parametrize(
    ("release", "fix", "code", "caveat"),
    [
        ("6.1.8", FIRST + SECOND, None, ""),
        ("6.1.8", FIRST, "incomplete_fix", ""),
        (
            "6.1.8",
            f"Origin: https://git.kernel.org/stable/c/{STABLE}\n\n{DIFF}",
            "incomplete_fix",
            "",
        ),
        ("6.1.9", SECOND, None, ""),
        ("6.1.8", cves.format_patch(STABLE, message=f"Omits: {sha('more')}"), None, "on purpose"),
        ("6.1.8", DIFF, None, "fewer commits"),
        ("6.1.8", cves.format_patch(BUG), "low_confidence", ""),
    ],
    ids=range(7),
)
async def test_the_operators_fix_is_set_against_the_record(resolver, release, fix, code, caveat):
    question = Question(CVE, Kernel.of_release(release), [(".dyad", TWO)], [("f", fix.encode())])
    answer = await resolver.resolve(question)
    obstacle, doubts = answer.resolution.obstacle, answer.resolution.doubts
    caveats = "".join((*answer.resolution.caveats, *(doubt.summary for doubt in doubts)))
    assert bool(doubts) == (fix == DIFF)
    assert (obstacle and obstacle.code, answer.patch) == (code, None if code else fix)
    assert caveat in caveats and bool(caveat) == bool(caveats)


def test_the_manual_names_every_setting_of_the_resolver():
    page = (Path(__file__).parents[2] / "docs/resolver.md").read_text()
    assert [
        n for n in ResolverSettings.model_fields if f"`LIVESMITH_{n.upper()}`" not in page
    ] == []
