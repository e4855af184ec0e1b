"""A verdict holds for one module on one kernel, in every run. The workers' loop is the real one."""

import json

import pytest

from livesmith.session import Session
from livesmith_advisor.knowledge.cases import read_cases
from livesmith_cases.bundles import bundling
from livesmith_cases.worker import Worker
from livesmith_contracts.advice import Precedent
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from tests.support.ledger import build, carried_on, verify
from tests.support.runs import TESTER, finished, running
from tests.support.stories import CVE, DOUBT, GUESS, Story, fix, rewrite
from tests.support.toy import TOY, pin

pytestmark = pytest.mark.slow
PUPIL = "CVE-2026-0002"


class Pretending:
    """A builder or a verifier, whose module follows from the CVE and the patch."""

    slots = 1

    def __init__(self, service, handle):
        self.service, self.handle = service, handle

    def targets(self):
        return (pin(), pin("6.2.0-toy"))


@pytest.fixture
def rewritten(on_bus, settings, toy):
    async def made(bus, helper="fits", doubts=(DOUBT,), rule=GUESS, meanwhile=None, **more):
        async def verifying(job):
            if meanwhile:
                await process.in_thread(meanwhile)
            return await verify(job)

        story = await (await (await Story.begin(bus, **more)).prepared()).unbuilt()
        await (await story.planned()).prepared(rewrite(rule, review=doubts), fix(helper))
        await story.run.sweep(SHARED_POOL, TESTER)
        handlers = Pretending("builder", build), Pretending("verifier", verifying)
        async with running(*(Worker(bus, h, settings, SHARED_POOL).serve() for h in handlers)):
            await finished(story.run)
        return story

    return lambda **options: on_bus(lambda bus: made(bus, **options))


@pytest.fixture
def report(command, tmp_path):
    def read(run_id, name=CVE):
        command("replay", run_id)
        return json.loads((tmp_path / "runs" / run_id / name / "report.json").read_bytes())

    return read


def verdict(verb, story):
    digest, why = story.case.module.blob.sha256, ("--reason", "I read it.", "--reviewer", "Ana")
    return verb, story.run.id, story.case.ref.name, "--digest", digest, *why


def revoking(story):
    return "revoke", story.run.id, story.case.ref.name, "--reason", "It leaks.", "--reviewer", "Bo"


def test_an_approval_holds_for_that_module_in_any_run_and_for_no_other(rewritten, command, report):
    first, waiting = rewritten(), rewritten()
    assert waiting.run.id in command(*verdict("approve", first)).err
    later = rewritten()
    for story in (waiting, later):
        found = report(story.run.id)
        assert (found["status"], found["review"]["run_id"]) == ("success", first.run.id)
        assert f"approved by Ana in run {first.run.id}" in found["summary"]
        assert f"Judged by Ana, and not proven: {DOUBT}" in found["caveats"]
    for other in ({"helper": "suits"}, {"release": "6.2.0-toy"}, {"name": PUPIL}):
        assert rewritten(**other).case.candidate
    with pytest.raises(InputError, match="Ana approved"):
        command(*verdict("reject", later))

    command(*revoking(later))
    for story in (first, waiting, rewritten()):
        found = report(story.run.id)
        assert (found["reason_code"], found["revocation"]["run_id"]) == ("revoked", later.run.id)


def test_a_doubt_that_nobody_judged_asks_again(rewritten, command, report, tmp_path):
    command(*verdict("approve", rewritten()))
    story = rewritten(doubts=(DOUBT, "It came from a mail."))
    assert report(story.run.id)["reason_code"] == "review_required"
    page = (tmp_path / "runs" / story.run.id / CVE / "candidate/review.md").read_text()
    assert "Ana approved" in page and "were not shown all of question 2." in page


def test_another_rewrite_of_a_revoked_fix_needs_a_review(rewritten, command, report):
    first = rewritten(doubts=())
    command(*revoking(first))
    second = rewritten(helper="suits", doubts=())
    found = report(second.run.id)
    assert found["reason_code"] == "review_required" and "Bo revoked" in found["summary"]
    command(*verdict("approve", second))
    assert rewritten(helper="suits", doubts=()).case.succeeded
    command("reinstate", first.run.id, CVE, "--reason", "No leak.")
    assert rewritten(helper="holds", doubts=()).case.succeeded


def test_a_rejection_holds_in_any_run(rewritten, command, report, tmp_path):
    first, waiting = rewritten(), rewritten()
    assert report(waiting.run.id)["candidate"]
    command(*verdict("reject", first))
    assert not list((tmp_path / "runs" / waiting.run.id).rglob("*.ko"))
    later = rewritten()
    assert later.case.module is None
    for story in (waiting, later):
        found = report(story.run.id)
        assert found["reason_code"] == "review_rejected"
        assert f"Ana rejected {CVE} of run {first.run.id}" in found["summary"]
    with pytest.raises(InputError, match="Ana rejected"):
        command(*verdict("approve", waiting))
    command("reinstate", first.run.id, CVE, "--reason", "I misread it.")
    assert rewritten().case.candidate


@pytest.mark.parametrize(
    ("verb", "status"), [("approve", "success"), ("reject", "manual_required")]
)
def test_a_verdict_reaches_a_case_that_is_in_the_vm(rewritten, cli, nats_url, verb, status):
    first = rewritten()
    case = rewritten(meanwhile=lambda: cli(*verdict(verb, first), "--nats-url", nats_url)).case
    assert (case.outcome.status, case.review.run_id) == (status, first.run.id)


def test_what_rests_on_an_approval_names_it_and_falls_with_it(
    rewritten, command, report, on_bus, settings
):
    async def bundled(bus):
        session = Session(settings, bus, TESTER)
        planned = await bundling.plan(session, bundling.BundleOrder([PUPIL]))
        return await carried_on(bus, settings, await bundling.request(session, planned, "normal"))

    teacher = rewritten()
    command(*verdict("approve", teacher))
    precedent = Precedent(cve_id=CVE, run_id=teacher.run.id, approved_by="Ana")
    taught = {"name": PUPIL, "rule": GUESS.model_copy(update={"precedent": precedent})}
    pupil, innocent = rewritten(helper="suits", **taught), rewritten(helper="holds", name=PUPIL)
    command(*verdict("approve", innocent))
    command(*verdict("approve", pupil))
    # This one was not taught, and rests on the approval of one that was.
    heir = rewritten(helper="suits", name=PUPIL)
    bundle = on_bus(bundled)
    assert report(pupil.run.id, PUPIL)["precedents"] == [precedent.model_dump()]
    assert any(str(precedent) in said for said in report(pupil.run.id, PUPIL)["caveats"])

    done = json.loads(command(*revoking(teacher), "--json").out)
    assert [ref["run_id"] for ref in done["taught"]] == [pupil.run.id, heir.run.id]
    assert [ref["run_id"] for ref in done["flagged_bundles"]] == [bundle.id]
    for run_id, name in ((pupil.run.id, PUPIL), (heir.run.id, PUPIL), (bundle.id, "bundle-main-1")):
        found = report(run_id, name)
        assert found["reason_code"] == "revoked" and f"Bo revoked {CVE}" in found["summary"]
    assert report(innocent.run.id, PUPIL)["status"] == "success"
    assert rewritten(helper="suits", name=PUPIL).case.candidate


def test_a_confidential_runs_ruling_is_not_indexed_through_another_run(rewritten, command, on_bus):
    secret = rewritten(confidential=True)
    command(*verdict("reject", secret))
    assert secret.run.id in rewritten().case.outcome.failure.summary
    (chunk,) = [
        c for c in on_bus(lambda bus: read_cases(bus, TOY)).chunks if c.source_type == "case"
    ]
    assert "review_rejected" in chunk.title and "I read it." not in chunk.text
