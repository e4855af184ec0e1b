"""An operator's patch on a retry, with the real patcher and made-up builds and VMs."""

import re

import pytest

from livesmith_contracts import events as ev
from livesmith_contracts.inputs import CaseInputs, InputFile
from livesmith_kernel.patch import unified_diff
from livesmith_reporter.case_files import review_of
from livesmith_reporter.review.markdown import as_markdown
from tests.support import ledger
from tests.support.facts import WHERE
from tests.support.model import CHECK, USE
from tests.support.runs import TESTER
from tests.support.toy import CORE

pytestmark = pytest.mark.slow
CVE = "CVE-2026-0001"


def before_the_use(lines):
    return unified_diff("net/core.c", CORE, CORE.replace(USE, lines + USE, 1)).encode()


@pytest.fixture
async def retried(bus, settings, toy, monkeypatch):
    async def unbuilt(job):
        return ev.BuildFailed(log=await job.blobs.put(b"out of tune\n"), environment=WHERE)

    with monkeypatch.context() as first:
        first.setattr(ledger, "build", unbuilt)
        run = await ledger.decided(bus, settings, {CVE: before_the_use(CHECK)})

    async def retry(lines):
        file = InputFile(name=f"{CVE}.patch", blob=await bus.blobs.put(before_the_use(lines)))
        assert await run.retry(run.members[0], CaseInputs(fixes=(file,)), TESTER)
        await ledger.carried_on(bus, settings, run)
        return run.members[0].history.case

    return retry


async def test_the_same_change_in_other_words_is_a_success(retried):
    assert (await retried(f"\t/* Ours. */\n{CHECK}")).succeeded


async def test_a_rewrite_that_does_more_is_a_candidate(retried, bus):
    case = await retried(f"{CHECK}\tlimit = 0;\n")
    assert case.candidate and any("limit = 0" in doubt for doubt in case.doubts)
    page = as_markdown(await review_of(case, None, bus.blobs)).decode()
    assert "A person gave this patch" in page and "with no change" not in page
    assert re.findall(r"(?m)^(fix|rewrite) +\d+ \| \+ +(.*)", page) == [("rewrite", "limit = 0;")]


async def test_an_inverted_check_is_not_built_and_sets_no_new_standard(retried):
    inverted = CHECK.replace("len > limit", "len <= limit")
    for lines in (inverted, f"\t/* Again. */\n{inverted}"):
        case = await retried(lines)
        assert case.outcome.failure.reason_code == "incomplete_fix" and not case.attempts
        assert "len > limit" in case.outcome.failure.summary
    assert (await retried(CHECK)).succeeded
