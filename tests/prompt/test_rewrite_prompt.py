"""The patch job's messages, and how a reply becomes a plan."""

import contextlib
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_advisor.model import patch_messages as messages
from livesmith_advisor.model.grounding import Rejected
from livesmith_advisor.model.patch_reply import PatchReader
from livesmith_advisor.planner import Situation
from livesmith_contracts.advice import Briefing, Excerpt, HunkFit, Replacement
from tests.support.model import CHECK, USE, action, block, dossier, patch_reply, stubborn_fix

CASE = dossier()
HEAD = "From: Ana <ana@example.invalid>\nSubject: bound it\n\nWhy.\nSigned-off-by: Ana\n---\n"
FIX = HEAD + stubborn_fix() + stubborn_fix("\tunbuilt();\n", "sound/usb.c")
FITS = (HunkFit(state="mismatch", is_needed=True), HunkFit(state="mismatch", is_needed=False))
HUNKS = messages.hunks_of(FIX, Briefing(units=(), hunks=FITS))
READER = PatchReader(Situation(CASE.failure, (), CASE.briefing.units, 1, 5), HUNKS)
EDIT = block(USE, CHECK + USE)
GOOD = patch_reply(EDIT)
QUOTES = [{"file": "net/core.c", "text": "x"}]


@pytest.mark.parametrize(
    "text",
    [
        GOOD,
        GOOD.replace("\n", "\r\n"),
        GOOD + "\nI hope that this helps.",
        GOOD.replace("```json\n", "").replace("```", ""),
        patch_reply(f"```c\n{EDIT}```\n"),
        patch_reply() + EDIT,
        action("give_up", reason="A first thought.") + GOOD,
    ],
    ids=["plain", "crlf", "talk after", "no fence", "fenced edit", "edit last", "two objects"],
)
def test_a_reply_becomes_a_plan_for_the_patcher(text):
    plan = READER.read(text)
    assert (plan.source, plan.strategy, plan.decision) == ("llm", "model_patch", "rewrite")
    edit = Replacement(file="net/core.c", within="gadget_read", old=USE, new=CHECK + USE)
    assert (plan.attempt_index, plan.replacements) == (2, (edit,))
    assert [(h.hunk, h.file, h.status) for h in plan.hunks] == [(1, "net/core.c", "adapted")]
    assert "the exit `return -EINVAL;` in gadget_read" in plan.semantic_must_keep


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (EDIT, "does not end with a JSON object"),
        (GOOD[:-20], "not one JSON object"),
        (action("success"), "action does not fit"),
        (patch_reply(EDIT, substitutions=[]), "schema lacks: substitutions"),
        (patch_reply(EDIT, reason=None), "gives no reason"),
        (patch_reply(EDIT, statuses=()), "exactly once hunk 1"),
        (patch_reply(EDIT, statuses=["adapted"] * 3), "has no hunk 3"),
        (patch_reply(EDIT, statuses=["kept"]), "cannot be kept"),
        (patch_reply(), "no SEARCH and REPLACE block"),
        (patch_reply(block(USE, USE, "")), "needs a path"),
        (patch_reply(EDIT.replace("=======\n", "")), "Edit 1 needs one"),
        (patch_reply(EDIT.replace(">>>>>>> REPLACE\n", ""), EDIT), "Edit 1 needs one"),
        (patch_reply(EDIT.partition("\n")[2]), "that no `<<<<<<< SEARCH path` line opens"),
        (patch_reply(block(USE, "/* \u202e */\n")), "control character"),
        (patch_reply(*[EDIT] * 101), "more than 100 edits"),
        (patch_reply(block(USE, "x" * 70_000)), "longer than"),
        (EDIT + action("give_up", reason="r"), "does not take"),
        (action("look_up"), "no lookups"),
        (action("look_up", lookups=[{"tool": "config"}] * 9), "at most 8"),
        (action("look_up", lookups=[{"tool": "run"}]), "tool does not fit"),
        (action("look_up", lookups=[{"tool": "read", "path": "a\0.c"}]), "path does not fit"),
        (action("submit"), "no new dry run"),
        (action("not_affected", reason="r"), "no quotes"),
    ],
    ids=lambda value: value[:30],
)
def test_a_malformed_reply_is_rejected_with_its_cause(text, reason):
    with pytest.raises(Rejected, match=reason):
        READER.read(text)


def test_a_dry_run_is_submitted_once_without_being_repeated():
    draft = READER.read(patch_reply(EDIT, name="dry_run"))
    plan = replace(READER, earlier=[draft]).read(action("submit"))
    assert (draft.decision, plan) == ("dry_run", READER.read(GOOD))
    with pytest.raises(Rejected, match="no new dry run"):
        replace(READER, earlier=[draft, plan]).read(action("submit"))


def test_a_claim_that_a_person_rejected_is_not_taken_again():
    text = action("not_affected", reason="r", quotes=QUOTES)
    assert READER.read(text).decision == "not_affected"
    with pytest.raises(Rejected, match="A person has rejected"):
        replace(READER, may_claim=False).read(text)


def test_the_task_has_the_whole_fix_and_the_source_at_fault_first():
    size = messages.MAX_SOURCE_CHARACTERS
    huge = Excerpt(file="net/core.c", name="huge", first_line=1, text="x" * size)
    excerpts = (huge, *CASE.briefing.excerpts)
    task = "\n".join(messages.the_task(CASE, FIX, HUNKS, excerpts, CASE.briefing.units))
    assert "Subject: bound it\n\nWhy." in task and "Ana" not in task
    assert "Hunk 1, net/core.c: DOES NOT APPLY" in task and "+\tif (len > limit)" in task
    assert "Hunk 2" not in task and "unbuilt();" in task.partition("does not compile")[2]
    assert excerpts[1].text in task and "xxx" not in task and "huge" in task


@given(st.text("`\nx", max_size=12))
def test_no_text_closes_its_fence(text):
    fence, _, rest = messages.fenced(text).partition("\n")
    assert rest.endswith(f"\n{fence}") and fence not in text


@given(st.lists(st.sampled_from([*GOOD.splitlines(keepends=True), "{", "```"]), max_size=16))
def test_any_jumble_is_rejected_or_has_only_lines_that_it_was_given(lines):
    with contextlib.suppress(Rejected):
        plan = READER.read("".join(lines))
        assert plan.replacements and all(e.new in "".join(lines) for e in plan.replacements)
