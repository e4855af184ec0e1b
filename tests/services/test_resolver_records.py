"""The resolver on real records, scored against the .dyad files of the kernel's CVE team."""

from collections import Counter
from functools import cache

import pytest

from livesmith_contracts.resolution import CveMetadata
from livesmith_resolver.choose import choose
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.versions import Kernel
from tests.support.cves import SHARED, needs_shared

pytestmark = needs_shared
RELEASES = ("6.1.170", "6.6.102")


def answers(cve_id, files, releases=RELEASES):
    evidence = Evidence(CveMetadata(cve_id=cve_id))
    for name, data in files:
        evidence.read_file(name, data)
    assert evidence.statements and not evidence.unavailable, cve_id
    choices = [choose(evidence, Kernel.of_release(release)) for release in releases]
    return [(c.verdict, [commit.commit_id for commit in c.commits]) for c in choices]


@cache
def answers_from(dyad):
    return answers(dyad.stem, [(dyad.name, dyad.read_bytes())])


def named_for(release, dyad):
    rows = [line.split(":") for line in dyad.read_text().splitlines() if line[0] != "#"]
    return [row[3] for row in rows if row[2].startswith(release.rpartition(".")[0] + ".")]


@pytest.fixture(scope="module")
def dyads():
    return sorted(SHARED.glob("vulns/cve/published/*/*.dyad"))


def test_every_commit_that_a_dyad_names_for_the_branch_is_given_in_order(dyads):
    sources, checked = Sources(records=SHARED), 0
    for dyad in dyads:
        found = answers(dyad.stem, sources.read(dyad.stem).records)
        for release, (_, commits) in zip(RELEASES, found, strict=True):
            named = named_for(release, dyad)
            assert commits[: len(named)] == named, dyad.stem
            checked += bool(named)
    assert checked > len(dyads)


@pytest.mark.parametrize(
    ("place", "least_answered"),
    [
        ("vulns/cve/published/{year}/{id}.mbox", 0.97),
        ("vulns/cve/published/{year}/{id}.json", 0.95),
        ("cvelist/{id}.json", 0.9),
        ("nvd/{id}.json", 0),
    ],
)
def test_without_the_dyad_no_answer_is_wrong(dyads, place, least_answered):
    tally = Counter()
    for dyad in dyads:
        record = SHARED / place.format(year=dyad.parent.name, id=dyad.stem)
        if not record.exists():
            continue
        truths = answers_from(dyad)
        found = answers(dyad.stem, [(record.name, record.read_bytes())])
        for release, truth, (verdict, commits) in zip(RELEASES, truths, found, strict=True):
            tally[verdict != "unknown"] += 1
            if verdict == "unknown":
                assert commits == []
            elif verdict == "not_affected":
                assert truth[0] == verdict and commits in ([], truth[1]), dyad.stem
            else:
                in_dyad = [c for c in truth[1] if f":{c}" in dyad.read_text()]
                assert (verdict, commits) == (truth[0], named_for(release, dyad) or in_dyad)
    assert tally.total() > 200 and tally[True] >= least_answered * tally.total()


@pytest.mark.parametrize(
    ("number", "release", "verdict", "commits"),
    [
        ("2024-26609", "6.6.102", "rejected", ""),
        ("2024-26650", "6.1.170", "rejected", ""),
        ("2024-1086", "6.1.170", "fix_found", "f342de4e2f33"),
        ("2022-0185", "6.6.102", "fix_found", "722d94847de2"),
        ("2025-40300", "6.6.102", "fix_found", "f866eef8d1c6 34e566704105"),
        ("2026-43284", "6.1.170", "fix_found", "5d55c7336f80 8253aab4659c"),
        ("2024-26661", "6.6.16", "fix_found", "3f3c237a7065 17ba9cde11c2"),
        ("2024-26672", "6.6.102", "fix_found", "7b5d58c07024"),
        ("2024-26756", "6.6.102", "fix_found", "13b520fb62b7"),
        ("2024-26617", "6.6.102", "not_affected", ""),
        ("2024-26653", "6.6.102", "not_affected", ""),
        ("2024-26655", "6.6.102", "not_affected", "ea2d9bfd422e"),
        ("2026-46331", "6.1.176", "fix_found", "a071e057518d"),
    ],
)
def test_the_awkward_cases(number, release, verdict, commits):
    cve_id = f"CVE-{number}"
    ((said, found),) = answers(cve_id, Sources(records=SHARED).read(cve_id).records, [release])
    assert (said, [commit[:12] for commit in found]) == (verdict, commits.split())


@pytest.mark.parametrize("part", ["vulns", "vulns/cve", "cvelist", "nvd"])
def test_any_one_part_of_the_folder_is_read(part):
    assert Sources(records=SHARED / part).read("CVE-2024-26661").records
