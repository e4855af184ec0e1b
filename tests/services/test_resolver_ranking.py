from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_contracts.resolution import CveMetadata
from livesmith_resolver import records
from livesmith_resolver.choose import choose
from livesmith_resolver.evidence import Evidence
from livesmith_resolver.versions import Kernel

CVE = "CVE-2026-1234"
RELEASES = st.sampled_from(["0", "5.15.9", "6.0", "6.1.100", "6.1.175", "6.6.20", "6.8"])
COMMITS = st.sampled_from(["0", *(digit * 40 for digit in "abcde"), "a" * 12])
LINES = st.lists(st.tuples(RELEASES, COMMITS, RELEASES, COMMITS).map(":".join), max_size=5)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(LINES)
def test_the_choice_does_not_depend_on_ranking_the_candidates(lines):
    evidence, kernel = Evidence(CveMetadata(cve_id=CVE)), Kernel.of_release("6.1.170")
    evidence.read_file(f"{CVE}.dyad", "\n".join(lines).encode())
    ranked = choose(evidence, kernel)
    assert {commit.commit_id for commit in ranked.candidates} == set(evidence.fixes)
    assert choose(evidence, kernel, rank=False) == replace(ranked, candidates=())


def test_a_record_in_the_rejected_folder_does_not_alter_the_remembered_one():
    name, data = f"rejected/{CVE}.sha1", b"a" * 40
    evidence = Evidence(CveMetadata(cve_id=CVE))
    evidence.read_file(name, data)
    assert evidence.metadata.rejected and not records.read(CVE, name, data)[1].metadata.rejected
