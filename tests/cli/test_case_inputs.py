"""The folders that `--fixes` and `--records` name, as far as the resolver's answer."""

import gzip
import json
import os

import pytest

from livesmith_resolver import batch_queries
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.records import MAX_RECORD_BYTES
from livesmith_resolver.resolve import Resolver
from livesmith_resolver.settings import ResolverSettings
from livesmith_resolver.versions import Kernel
from tests.support import cves
from tests.support.cves import BUG, CVE, DIFF, MAINLINE, NEWER, SHARED, STABLE, needs_shared, sha

SECOND, THIRD = "CVE-2025-0002", "CVE-2026-0003"
MEND, AGAIN = sha("mend"), sha("again")
BROUGHT = [("6.1.9", STABLE, "6.1.12", MEND), ("6.8", MAINLINE, "6.9", sha("mend upstream"))]
FORMS = {".dyad": lambda _, pairs: cves.dyad(pairs), ".mbox": cves.announcement}


@pytest.fixture
def write(tmp_path):
    def write(name, data=None):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        if data is None:
            os.mkfifo(path)
        else:
            path.write_bytes(data.encode() if isinstance(data, str) else data)

    for folder in ("fixes", "records"):
        (tmp_path / folder).mkdir()
    return write


@pytest.fixture
def record(write):
    def record(cve_id, pairs, suffix=".dyad", state="published"):
        write(f"records/cve/{state}/{cve_id[4:8]}/{cve_id}{suffix}", FORMS[suffix](cve_id, pairs))

    record(CVE, cves.PAIRS)
    return record


@pytest.fixture
def ask(tmp_path, write):
    async def ask(release="6.1.8", cve_id=CVE, records=tmp_path / "records"):
        found = Sources(tmp_path / "fixes", records).read(cve_id)
        question = batch_queries.question(cve_id, Kernel.of_release(release), found, offline=True)
        resolver = Resolver(ResolverSettings(), tmp_path)
        if found.fixes or found.problem:
            return (await resolver.resolve(question)).resolution
        return await resolver.find(question)

    return ask


@pytest.mark.parametrize("suffix", FORMS)
async def test_the_fixes_of_the_cves_that_a_fix_brought_follow_it(record, ask, suffix):
    record(THIRD, [("6.1.12", MEND, "6.1.20", AGAIN)], suffix)
    record(SECOND, BROUGHT, suffix)
    found = await ask()
    assert (found.commit_ids, found.doubts) == ([STABLE, MEND, AGAIN], ())
    assert [commit.role for commit in found.selected] == ["fix", "follow_up", "follow_up"]
    # A kernel that has the fix is exposed to the later CVE, and not to this one.
    assert (await ask("6.1.10")).commit_ids == [STABLE]


@pytest.mark.parametrize("damaged", [None, ".dyad", ".json"])
def test_a_brief_reading_has_the_announcement_only_in_place_of_another_record(
    record, write, tmp_path, damaged
):
    name, sources = f"records/cve/published/{CVE[4:8]}/{CVE}", Sources(records=tmp_path / "records")
    cna = {"title": "net: a fix", "affected": [{"programFiles": ["net/core.c"]}]}
    write(f"{name}.json", json.dumps({"cveMetadata": {"cveId": CVE}, "containers": {"cna": cna}}))
    record(CVE, cves.PAIRS, ".mbox")
    if damaged:
        write(f"{name}{damaged}", "{")
    whole = sources.read(CVE).records
    assert len(whole) == 3
    assert sources.read(CVE, briefly=True).records == (whole if damaged else whole[:2])


async def test_a_folder_of_cve_json_tells_of_later_cves_too(write, ask):
    write(f"records/cves/2026/0xxx/{CVE}.json", cves.cve_json())
    write(f"records/cves/2025/0xxx/{SECOND}.json", cves.cve_json(SECOND, BROUGHT))
    assert (await ask()).commit_ids == [STABLE, MEND]


async def test_a_later_cve_that_the_branch_has_no_fix_for_leaves_a_doubt(record, ask):
    record(SECOND, [("6.1.9", STABLE, "0", "0"), BROUGHT[1]])
    found = await ask()
    assert found.commit_ids == [STABLE] and SECOND in found.doubts[0].summary
    assert found.doubt_against_skip is None


@pytest.mark.parametrize(
    ("pairs", "state"),
    [
        ([("5.6", BUG, "6.1.12", MEND)], "published"),
        ([("6.6.3", NEWER, "6.6.9", MEND)], "published"),
        ([("5.6", sha("other"), "6.1.9", STABLE)], "published"),
        (BROUGHT, "rejected"),
    ],
    ids=["the same bug's commit", "another branch's backport", "the same fix", "rejected"],
)
async def test_a_cve_that_this_fix_did_not_bring_changes_nothing(record, ask, pairs, state):
    record(SECOND, pairs, state=state)
    found = await ask()
    assert (found.commit_ids, found.doubts) == ([STABLE], ())


@pytest.mark.parametrize(
    ("fix", "is_doubted"),
    [
        (DIFF, True),
        (cves.format_patch(STABLE), True),
        (cves.format_patch(STABLE) + cves.format_patch(MEND), False),
        (cves.format_patch(STABLE, message=f"Omits: {MEND}"), False),
    ],
    ids=range(4),
)
async def test_the_operators_fix_must_account_for_a_later_cve(record, write, ask, fix, is_doubted):
    record(SECOND, BROUGHT)
    write(f"fixes/{CVE}.patch", fix)
    found = await ask()
    assert found.obstacle is None
    assert [SECOND in doubt.summary for doubt in found.doubts] == [True] * is_doubted


@needs_shared
async def test_a_real_fix_that_brought_a_cve_is_followed_by_that_ones_fix(ask):
    first, later = [
        await ask("6.1.170", cve_id, SHARED) for cve_id in ("CVE-2026-53062", "CVE-2026-53265")
    ]
    assert first.commit_ids[1:] == later.commit_ids != []


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({".patch": None}, "named pipe"),
        ({"/series": None}, "named pipe"),
        ({"/series": "a.patch", "/a.patch": None}, "named pipe"),
        ({".html": "<html>"}, "web page"),
        ({"/0001-a.patch": DIFF, "/0002-b.patch.xz": b"\xfd7zXZ\0"}, "compressed with xz"),
    ],
    ids=range(5),
)
async def test_a_fix_that_cannot_be_read_holds_its_case_by_the_cause(write, ask, files, cause):
    for ending, data in files.items():
        write(f"fixes/{CVE}{ending}", data)
    assert cause in (await ask()).obstacle.summary


@pytest.mark.parametrize(
    ("files", "commits"),
    [
        ({".patch.gz": STABLE}, [STABLE]),
        ({".patch": STABLE, ".patch.gz": MEND, ".html": MEND}, [STABLE]),
        ({"/0001-a.patch": STABLE, "/0002-b.patch.gz": MEND, "/notes.html": AGAIN}, [STABLE, MEND]),
        ({"/0001-a.patch": STABLE, "/0001-a.patch.gz": STABLE}, [STABLE]),
    ],
    ids=range(4),
)
async def test_a_gzipped_fix_is_found(write, ask, files, commits):
    for ending, commit in files.items():
        data = cves.format_patch(commit).encode()
        write(f"fixes/{CVE}{ending}", gzip.compress(data) if ending.endswith(".gz") else data)
    assert (await ask()).commit_ids == commits


@pytest.mark.parametrize("cause", ["larger than the limit of 8 MiB", "named pipe"])
async def test_a_record_that_cannot_be_read_is_named_with_the_cause(write, ask, cause):
    write(f"records/{CVE}.json", b" " * (MAX_RECORD_BYTES + 1) if "MiB" in cause else None)
    assert cause in (await ask()).summary
    write(f"fixes/{CVE}.patch", cves.format_patch(STABLE))
    given = await ask()
    assert given.obstacle is None and cause in given.caveats[0]
