"""The real patcher and advisor with a scripted model, and made-up builds and VMs."""

import json
import re

import pytest

from livesmith_contracts import events as ev
from livesmith_contracts.audit import Audit
from livesmith_contracts.evidence import Finding
from livesmith_contracts.inputs import CaseInputs
from livesmith_kernel.patch import unified_diff
from livesmith_reporter.folder import RunFolder
from livesmith_reporter.verdicts import record_verdict
from livesmith_reporter.web.export import export_pages
from livesmith_runtime.errors import InputError
from tests.support import ledger
from tests.support.facts import PASSED, WHERE
from tests.support.model import CHECK, USE, action, block, completion, in_turn, patch_reply
from tests.support.runs import TESTER
from tests.support.toy import CORE

pytestmark = pytest.mark.slow
CVE, PATH = "CVE-2026-0001", "net/core.c"
# It is for a file that the target lacks, with a name that no rule can follow.
ELSEWHERE = unified_diff("net/gone.c", "\tone();\n\ttwo();\n", f"\tone();\n{CHECK}\ttwo();\n")
APPLIES = unified_diff(PATH, CORE, CORE.replace(USE, CHECK + USE, 1))
EXACT = patch_reply(block(USE, CHECK + USE))
RESPELLED = patch_reply(block(USE, CHECK.replace("len > limit", "limit < len") + USE))
NOISY = patch_reply(block(USE, f"{CHECK}\tnoise(g);\n{USE}"))
CLAIM = action(
    "not_affected",
    reason="It has <b>a limit</b>.",
    quotes=[{"file": PATH, "text": "static  int limit = 16;"}],
    absent=["two"],
)
ERROR = b"net/core.c: In function 'gadget_read':\nnet/core.c:9:2: error: out of tune\n"


@pytest.fixture
def decide(bus, settings, toy, model, monkeypatch):
    """Each of `builds` and `trials` makes the next such step fail. The rest pass."""
    for name, value in model.environment.items():
        monkeypatch.setenv(name, value)

    def failing(name, failures):
        usual, left = getattr(ledger, name), list(failures)
        monkeypatch.setattr(ledger, name, lambda job: ((left and left.pop(0)) or usual)(job))

    async def run(fix, *replies, builds=(), trials=(), script=None, **more):
        failing("build", builds)
        failing("verify", trials)
        model.script = script or in_turn(*replies)
        run.last = await ledger.decided(bus, settings, {CVE: fix.encode()}, **more)
        return run.last.members[0].history.case

    return run


def unbuilt(log=ERROR):
    async def build(job):
        return ev.BuildFailed(log=await job.blobs.put(log), environment=WHERE)

    return build


async def blocked(job):
    audit = await job.blobs.put_model(Audit(result="blocked", checks=(), objects=(), findings=()))
    finding = Finding(code="live_state_change", summary="Old and new code disagree.")
    log = await job.blobs.put(b"")
    return ev.BuildFailed(log=log, finding=finding, audit=audit, environment=WHERE)


async def crashed(job):
    log = await job.blobs.put(b"booted\nBUG: at 0\n gadget_read+0x10\n")
    seen = PASSED.model_copy(update={"result": "failed", "dmesg_problems": ("BUG: at 0",)})
    finding = Finding(code="kernel_crash", summary="It crashed.")
    return ev.VerifyFailed(
        verification=seen, log=log, dmesg=log, finding=finding, environment=WHERE
    )


async def folder_of(decide, bus, tmp_path):
    folder = RunFolder(decide.last, bus.blobs, tmp_path / "runs")
    await folder.write_all()
    assert json.loads((folder.path / CVE / "report.json").read_text())["projection_error"] is None
    return folder.path / CVE


async def web_page(decide, bus, tmp_path):
    await export_pages(bus, decide.last, tmp_path / "pages")
    return "".join(path.read_text() for path in (tmp_path / "pages").rglob("*.html"))


def told(model):
    return model.asked[-1][1]


async def test_look_ups_and_mistakes_spend_no_attempt(decide, model, bus, tmp_path):
    case = await decide(
        ELSEWHERE,
        action("look_up", lookups=[{"tool": "read", "name": "gadget_read"}]),
        completion(EXACT[:60], finish="length"),
        patch_reply(block("\tthree();\n", CHECK)),
        patch_reply(block(USE, CHECK + USE), name="dry_run"),
        action("submit"),
    )
    task, read, cut, refused, dry_run = told(model)
    assert (
        "Hunk 1, net/gone.c: DOES NOT APPLY" in task and "Replies left, with this one: 24" in task
    )
    assert f"\tprepare(g);\n{USE}" in read and "cut off" in cut and "lacks `three();`" in refused
    assert "answer is unproven" in dry_run and "+\tif (len > limit)" in dry_run
    assert len(case.attempts) == 2 and case.candidate
    page = (await folder_of(decide, bus, tmp_path) / "candidate/review.md").read_text()
    assert "In the model's words, unchecked" in page and "Comparing the source" not in page
    assert "| 1 | net/gone.c | adapted | Hunk 1 is adapted for a reason. |" in page
    assert ">Hunk 1 is adapted for a reason.</td>" in await web_page(decide, bus, tmp_path)


async def test_a_proven_patch_is_a_success_whatever_it_replaces(decide, model):
    case = await decide(APPLIES, NOISY, RESPELLED, builds=[unbuilt(), unbuilt()])
    first, second = told(model)
    assert "out of tune" in first and "Attempt 2, your patch, failed" in second
    assert "out of tune" in second and "unproven\nThe patch adds `noise(g)" in second
    assert case.rewrites[0].review and (case.doubts, case.outcome.status) == ((), "success")


async def test_a_rewrite_that_fails_in_the_vm_is_mended(decide, model):
    case = await decide(APPLIES, NOISY, RESPELLED, builds=[unbuilt()], trials=[crashed])
    assert "BUG: at 0\ngadget_read+0x10" in told(model)[1]
    assert (len(case.attempts), case.outcome.status) == (3, "success")


async def test_the_fixs_own_failure_in_the_vm_is_final(decide, model):
    case = await decide(APPLIES, RESPELLED, trials=[crashed])
    assert (case.outcome.status, model.jobs) == ("failed", [])


async def test_respelling_what_the_audit_blocked_is_no_success(decide):
    case = await decide(APPLIES, RESPELLED, builds=[blocked])
    (doubt,) = case.doubts
    assert case.candidate and "Old and new code disagree." in doubt


async def test_respelling_what_crashed_is_no_success(decide):
    commented = patch_reply(block(USE, f"\t/* Again. */\n{CHECK}{USE}"))
    case = await decide(APPLIES, RESPELLED, commented, builds=[unbuilt()], trials=[crashed])
    (doubt,) = case.doubts
    assert case.candidate and "Attempt 2" in doubt and "It crashed." in doubt


@pytest.mark.parametrize(
    ("builds", "more"),
    [([unbuilt(b"cp: No space left on device\n")], {}), ([unbuilt()], {"max_attempts": 1})],
    ids=["environment", "no attempt left"],
)
async def test_no_patch_is_asked_for_where_none_could_help(decide, model, builds, more):
    assert (await decide(APPLIES, EXACT, builds=builds, **more)).outcome.failure and not model.jobs


async def test_a_model_is_asked_three_times_for_a_reply_that_can_be_read(decide, model):
    case = await decide(ELSEWHERE, script=lambda job, told: "Done!")
    assert (case.outcome.failure.reason_code, model.jobs) == ("file_missing", ["patch"] * 3)
    assert "rejected 3 times" in case.attempts[-1].advice.consultation.note


async def test_endless_look_ups_end_with_the_budget(decide, model, monkeypatch):
    monkeypatch.setenv("LIVESMITH_MODEL_CALLS", "3")
    again = action("look_up", lookups=[{"tool": "find", "name": "copy"}])
    case = await decide(ELSEWHERE, script=lambda job, told: again)
    assert (case.outcome.status, len(model.jobs)) == ("manual_required", 3)
    assert "used its 3 calls" in case.attempts[-1].advice.consultation.note


@pytest.mark.parametrize("order", [{}, {"category": "env_missing"}, {"status": "skipped"}], ids=str)
async def test_an_explanation_changes_no_outcome(decide, model, order):
    explanation = {
        "stage": "build",
        "category": "compile",
        "explanation": "It is odd.",
        "evidence": [{"signal": "Something odd"}],
        "recommended_action": "fix_environment",
    } | order
    case = await decide(
        APPLIES,
        builds=[unbuilt(b"Something odd happened.\n")],
        script=lambda job, told: explanation if job == "explain" else in_turn()(job, told),
    )
    assert (case.outcome.status, case.outcome.failure.category) == ("manual_required", "unknown")
    said = case.attempts[-1].advice.consultation.explanation
    assert ("It is odd." in said) == ("status" not in order) and model.jobs[-1] == "patch"


async def claimed(decide, bus, tmp_path, verdict):
    case = await decide(ELSEWHERE, CLAIM.replace("16", "17"), CLAIM)
    assert case.outcome.failure.reason_code == "not_affected_claimed"
    page = (await folder_of(decide, bus, tmp_path) / "not_affected.md").read_text()
    assert "from line 4:\n\n```text\nstatic int limit = 16;" in page and r"\<b\>" in page
    with pytest.raises(InputError, match="not that of"):
        await record_verdict(decide.last, CVE, "0" * 12, verdict, "I read it.", "ana", TESTER, bus)
    digest, html = re.search(r"--digest (\w+)", page)[1], await web_page(decide, bus, tmp_path)
    assert "&lt;b&gt;a limit" in html and "limit = 16;" in html and digest[:12] in html
    for is_repeated in (False, True):
        done = await record_verdict(decide.last, CVE, digest, verdict, "So.", "ana", TESTER, bus)
        assert bool(done.note) == is_repeated
    assert (
        f"ana {verdict}" in (await folder_of(decide, bus, tmp_path) / "not_affected.md").read_text()
    )
    return done.member.history.case


async def test_a_claim_is_a_skip_only_on_a_persons_word(decide, model, bus, tmp_path):
    skip = (await claimed(decide, bus, tmp_path, "approved")).outcome.skip
    assert skip.reason == "not_affected" and skip.summary.startswith("ana confirmed")
    assert "Quote 1 is not" in told(model)[1]


async def test_after_a_rejected_claim_a_retry_asks_for_a_patch(
    decide, model, bus, settings, tmp_path
):
    case = await claimed(decide, bus, tmp_path, "rejected")
    assert case.outcome.failure.reason_code == "review_rejected"
    model.script, (member,) = in_turn(CLAIM, EXACT), decide.last.members
    assert await decide.last.retry(member, CaseInputs(fixes=case.inputs.fixes), TESTER)
    await ledger.carried_on(bus, settings, decide.last)
    assert all("A person has rejected" in message for message in told(model))
    assert member.history.case.candidate and member.history.case.claim is None
