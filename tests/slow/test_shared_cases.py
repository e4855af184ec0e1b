"""The made-up patches of shared/cases that the audit decides, on recorded builds."""

import pytest

from livesmith_builder.build import Builder, BuildJob
from livesmith_patcher.analysis import analyze
from livesmith_runtime.settings import Settings
from tests.support.cves import SHARED

CASES = SHARED.parent / "cases"
pytestmark = [
    pytest.mark.skipif(not CASES.is_dir(), reason="the folder shared/cases is absent"),
    pytest.mark.usefixtures("recorded"),
]


async def build(target, name):
    attempt = analyze((CASES / f"{name}.patch").read_text(), target).attempt.encode()
    return await Builder(Settings()).build(BuildJob(target, attempt, "livepatch_test"))


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("static-key-swapped", "fix_not_in_module"),
        ("static-key-swapped-beside-a-plain-hunk", "fix_not_in_module"),
        ("buffer-grows-at-both-ends", "live_state_change"),
        ("charge-amount-changes", "live_state_change"),
        ("tree-order-changes", "live_state_change"),
        ("journal-thread-loop", "thread_loop"),
        ("cpu-bring-up-helper", "already_ran"),
        ("notrace-added", "fix_not_in_module"),
    ],
)
async def test_it_is_held(debian, name, code):
    result = await build(debian, name)
    assert (result.module, result.finding.code) == (None, code)
    assert not result.finding.objects_identical


async def test_a_new_default_passes_and_says_that_existing_sockets_stay_unfixed(debian):
    result = await build(debian, "initialiser-default-changes")
    [caveat] = result.audit.findings
    assert result.module is not None
    assert "a struct sock is made, so the fix does not reach the ones that exist" in caveat.summary
