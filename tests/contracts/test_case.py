import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_contracts import events as ev
from livesmith_contracts.case import evolve, next_step
from livesmith_contracts.codes import Service
from livesmith_contracts.history import History, Stored
from livesmith_contracts.inputs import MAX_PLANS
from tests.support import facts
from tests.support.facts import (
    A_BUNDLE,
    APPROVED,
    EVERY_FACT,
    FLAGGED,
    PLANNED,
    REJECTED,
    REVOKED,
    REWRITTEN,
    TO_A_CANDIDATE,
    TO_THE_VM,
    UNBUILT,
    VERIFIED,
    add,
    event_after,
    history_of,
)

ROUND = [UNBUILT, PLANNED, REWRITTEN]
BUILT = TO_THE_VM[4]
# A random walk alone would seldom get this far.
STORIES = [
    TO_THE_VM,
    TO_A_CANDIDATE,
    [*TO_A_CANDIDATE[:7], *ROUND, BUILT, VERIFIED],
    [*TO_THE_VM[:4], *ROUND * 4, UNBUILT],
    [*TO_THE_VM, VERIFIED, REVOKED],
    [*TO_THE_VM[:4], facts.TO_JUDGE, VERIFIED],
    [*TO_THE_VM[:4], facts.PINNED, VERIFIED],
    A_BUNDLE,
]


def accepted(history):
    possible, event = [], event_after(history, VERIFIED)
    for fact in EVERY_FACT:
        try:
            evolve(history.case, event.model_copy(update={"data": fact}))
        except ev.UnreadableEvent:
            continue
        possible.append(fact)
    return possible


@st.composite
def histories(draw):
    story = draw(st.sampled_from(STORIES))
    history = history_of(*story[: len(story) - draw(st.integers(0, 4))])
    for _ in range(draw(st.integers(0, 12))):
        if possible := accepted(history):
            add(history, draw(st.sampled_from(possible)))
    return history


INVARIANTS = []


def invariant(check):
    INVARIANTS.append(check)
    return check


@settings(max_examples=250)
@given(histories())
def test_every_invariant_holds(history):
    """Making a history costs far more than checking one, so they share each."""
    for check in INVARIANTS:
        check(history)


@invariant
def a_case_has_either_one_open_step_or_an_outcome(history):
    assert history.damage is None
    assert (next_step(history.case) is None) == (history.case.outcome is not None)
    assert all(earlier.outcome for earlier in history.case.earlier)
    assert history.case.generation == len(history.case.earlier) + 1


@invariant
def no_step_has_two_outcomes_and_a_closed_one_takes_no_more(history):
    events = [ev.decode(stored.data) for stored in history.stored]
    asides = (ev.StepStarted, ev.StepDeferred, ev.CaseCancelled)
    closing = [event for event in events if event.step and not isinstance(event.data, asides)]
    assert set(Counter(event.step for event in closing).values()) <= {1}
    for event in closing:
        with pytest.raises(ev.UnreadableEvent):
            evolve(history.case, event)


@invariant
def only_a_verification_makes_a_success_and_only_its_withdrawal_follows(history):
    outcome = history.case.outcome
    if outcome and outcome.status == "success":
        made_by = [ev.decode(stored.data).data for stored in history.stored]
        made_by = [fact for fact in made_by if fact != FLAGGED][-1]
        assert made_by == (APPROVED if history.case.doubts else VERIFIED)
        assert history.case.attempts[-1].verify == VERIFIED and not history.case.module.pinned
        assert made_by == APPROVED or history.case.attempts[-1].build == BUILT
        assert [fact for fact in accepted(history) if fact != FLAGGED] == [REVOKED]
    elif history.last.data == VERIFIED:
        code = "module_pinned" if history.case.candidate.pinned else "review_required"
        assert outcome.failure.reason_code == code


@invariant
def rewriting_is_bounded_and_never_ends_in_a_skip(history):
    for case in (*history.case.earlier, history.case):
        assert len(case.attempts) <= 5
        assert all(len(attempt.rounds) <= MAX_PLANS for attempt in case.attempts)
        assert len(case.rewrites) == len(case.attempts[1:])
        if case.is_rewritten and case.outcome and case.outcome.skip:
            assert case.outcome.skip.reason == "cancelled"
    possible = accepted(history)
    assert len(history.case.attempts) < 5 or PLANNED not in possible
    candidate = history.case.candidate
    assert (APPROVED in possible) == (candidate is not None and not candidate.pinned)


@invariant
def only_a_success_is_revoked_and_that_generation_is_never_one_again(history):
    case = history.case
    assert (REVOKED in accepted(history)) == case.succeeded
    assert not any(earlier.succeeded for earlier in case.earlier)
    for each in (*case.earlier, case):
        if each.revocation:
            assert (each.outcome.failure.reason_code, each.candidate) == ("revoked", None)
    if case.revocation:
        following = {fact.type for fact in accepted(history)} - {"BundleFlagged"}
        assert following == (set() if case.inputs.bundle else {"CaseRetried"})


@invariant
def a_flag_is_for_a_bundle_once_and_keeps_an_open_one_from_success(history):
    before = history.case
    if FLAGGED in accepted(history):
        after = add(history, FLAGGED).case
        assert before.inputs.bundle and after.flags == (FLAGGED.revocation,)
        assert after.outcome == before.outcome or after.outcome.failure.reason_code == "revoked"
        assert after.succeeded == before.succeeded and FLAGGED not in accepted(history)
    else:
        assert not before.inputs.bundle or before.flags or (before.outcome and not before.succeeded)


@pytest.mark.parametrize(
    "flaw",
    [
        {"service": "advisor"},
        {"data": REVOKED.model_copy(update={"module_sha256": "0" * 64})},
        {"data": REVOKED.model_copy(update={"reason": " "})},
        {
            "data": ev.BundleFlagged(
                revocation=FLAGGED.revocation.model_copy(update={"patch_sha256": "0" * 64})
            )
        },
    ],
)
def test_a_revocation_is_a_persons_and_names_the_very_module_or_patch(flaw):
    history = history_of(*A_BUNDLE)
    history.add(Stored(99, "s", ev.encode(event_after(history, REVOKED).model_copy(update=flaw))))
    assert history.damage and history.case.succeeded


def test_a_doubt_outlasts_a_later_rewrite_that_has_none():
    history = history_of(*STORIES[2])
    assert (history.damage, history.case.outcome.status) == (None, "manual_required")
    assert add(history, APPROVED).case.outcome.status == "success"
    assert (history.case.generation, history.case.review.reviewer) == (2, "tester")


def test_no_setting_gives_a_sixth_attempt_and_refusals_run_out():
    generous = facts.SUBMITTED.settings.model_copy(update={"max_attempts": 9})
    submitted = facts.SUBMITTED.model_copy(update={"settings": generous})
    refusals = [PLANNED, ev.RewriteRefused(reason="r")] * MAX_PLANS
    for story in ([submitted, *STORIES[3][1:]], [*TO_THE_VM[:4], UNBUILT, *refusals]):
        history = history_of(*story)
        assert history.damage is None and next_step(history.case).name == "advise"
        assert PLANNED not in accepted(history)


@pytest.mark.parametrize(
    "flaw",
    [
        *({"service": service} for service in Service),
        {"step": ev.Step(generation=1, name="verify", attempt=2)},
        {"data": APPROVED.model_copy(update={"module_sha256": "0" * 64})},
        {"data": APPROVED.model_copy(update={"reason": " "})},
    ],
)
def test_a_review_is_a_persons_and_names_the_module_and_a_reason(flaw):
    history = history_of(*TO_A_CANDIDATE)
    event = event_after(history, APPROVED).model_copy(update=flaw)
    history.add(Stored(99, "s", ev.encode(event)))
    assert history.damage and history.case.outcome.status == "manual_required"


def test_only_a_retry_follows_a_rejection():
    history = history_of(*TO_A_CANDIDATE, REJECTED)
    assert history.case.outcome.failure.reason_code == "review_rejected"
    assert [fact.type for fact in accepted(history)] == ["CaseRetried"]
    case = add(history, EVERY_FACT[-1]).case
    assert (case.generation, case.review, case.doubts) == (3, None, ())


@invariant
def folding_the_stored_bytes_gives_the_same_case(history):
    again = History(history.ref)
    for stored in history.stored:
        again.add(stored)
    assert again.case == history.case


def test_a_success_passes_through_every_stage():
    started = ev.StepStarted(delivery=1)
    history = history_of(*TO_THE_VM[:4], started, TO_THE_VM[4], started, VERIFIED)
    assert " ".join(transition.stage for transition in history.case.transitions) == (
        "TaskCreated CveResolved PatchFetched PatchAnalyzed TargetChecked PatchApplied "
        "BuildRunning BuildSucceeded LoadTesting Verified"
    )


@pytest.mark.parametrize(
    "flaw",
    [
        {"result": "failed"},
        {"level": 2},
        {"module_sha256": "0" * 64},
        {"objects_patched": {"vmlinux": False}},
        {"objects_patched": {}},
    ],
)
def test_a_success_without_its_evidence_is_refused(flaw):
    unproven = VERIFIED.model_copy(update={"verification": facts.PASSED.model_copy(update=flaw)})
    history = add(history_of(*TO_THE_VM), unproven)
    assert history.damage
    assert history.case.outcome is None


def test_a_retry_starts_from_the_first_attempt():
    history = history_of(*TO_THE_VM, ev.CaseCancelled(), EVERY_FACT[-1], *TO_THE_VM[1:3])
    assert next_step(history.case) == ev.Step(generation=2, name="apply", attempt=1)


def test_an_altered_event_breaks_the_digest_chain():
    first, second = history_of(*TO_THE_VM[:2]).stored
    history = History(facts.REF)
    history.add(Stored(1, "s", first.data.replace(b"tester", b"forger")))
    history.add(second)
    assert "digest chain" in history.damage


@pytest.mark.parametrize(("old", "new"), [(b"tester", rb"\ud800"), (b":00Z", b":00")])
def test_an_event_with_broken_text_or_no_time_zone_is_unreadable(old, new):
    with pytest.raises(ev.UnreadableEvent):
        ev.decode(history_of(facts.SUBMITTED).stored[0].data.replace(old, new))


def test_a_newer_event_is_left_alone():
    history = history_of(facts.SUBMITTED)
    with pytest.raises(ev.NewerEvent):
        history.add(Stored(2, "s", json.dumps({"schema_version": ev.SCHEMA_VERSION + 1}).encode()))
    assert (history.sequence, history.damage) == (1, None)


@given(st.binary(max_size=40) | st.sampled_from([b"[]", b"{}", b'{"schema_version": 1}', b"null"]))
def test_what_is_not_an_event_is_unreadable(stored):
    with pytest.raises(ev.UnreadableEvent):
        ev.decode(stored)
