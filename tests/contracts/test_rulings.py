"""The state machine, with rulings that were given in other runs."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st

from livesmith_contracts import events as ev
from livesmith_contracts.case import evolve, next_step
from tests.support.facts import (
    A_BUNDLE,
    BARS,
    EVERY_FACT,
    PINNED,
    TO_A_CANDIDATE,
    TO_JUDGE,
    TO_THE_VM,
    VERIFIED,
    add,
    event_after,
    history_of,
    ruled,
)

DIFFERED = VERIFIED.model_copy(
    update={"verification": VERIFIED.verification.model_copy(update={"review": ("v",)})}
)
APPROVALS = [
    ruled("approved", doubts=("d",)),
    ruled("approved", doubts=("d", "w")),
    ruled("approved", doubts=("d", "w"), module_sha256="0" * 64),
    ruled("approved", doubts=("d", "v"), reviewer="cy"),
]
RULINGS = [*BARS, *APPROVALS, ruled("reinstated"), ruled("revoked", "bundled")]
RULINGS += [ruled("revoked", ground) for ground in ("same_fix", "same_cve")]
STORIES = [
    [*TO_THE_VM, VERIFIED],
    TO_A_CANDIDATE,
    [*TO_THE_VM[:4], TO_JUDGE, VERIFIED],
    [*TO_THE_VM[:4], PINNED, VERIFIED],
    A_BUNDLE,
    [*TO_THE_VM, DIFFERED],
    [*TO_A_CANDIDATE[:-1], DIFFERED],
]


def offer(history, fact):
    """Append it if the state machine takes it."""
    changes = {"step": None} if isinstance(fact, ev.RulingApplied) else {}
    with contextlib.suppress(ev.UnreadableEvent):
        evolve(history.case, event_after(history, fact, **changes))
        add(history, fact, **changes)
    return history.case


@st.composite
def histories(draw):
    first, *story = draw(st.sampled_from(STORIES))
    history, rulings = history_of(first), st.sampled_from(RULINGS)
    start = len(story) - draw(st.integers(0, 2))
    for number, fact in enumerate(story, 1):
        offer(history, fact)
        for ruling in draw(st.lists(rulings, max_size=2)) if number >= start else ():
            offer(history, ruling)
    for fact in draw(st.lists(rulings | st.sampled_from(EVERY_FACT), max_size=6)):
        offer(history, fact)
    return history


@given(histories(), st.sampled_from(BARS))
def test_a_bar_leaves_no_module_and_an_approval_covers_only_what_was_judged(history, bar):
    case = history.case
    assert history.damage is None and (next_step(case) is None) == (case.outcome is not None)
    assert not any(earlier.succeeded for earlier in case.earlier)
    if case.barred_by:
        assert case.outcome.status == "manual_required" and case.candidate is None
    if case.succeeded:
        assert case.attempts[-1].verify in (VERIFIED, DIFFERED) and not case.module.pinned
    if case.succeeded and case.doubts:
        facts = [ev.decode(stored.data).data for stored in history.stored]
        given = [*case.rulings, *(f.ruling for f in facts if isinstance(f, ev.RulingApplied))]
        assert any(
            (ruling.kind, ruling.module_sha256) == ("approved", case.module.blob.sha256)
            and set(case.doubts) <= set(ruling.doubts)
            for ruling in given
        )
    offer(history, bar)
    for fact in (*APPROVALS, ruled("reinstated"), VERIFIED, *EVERY_FACT[:-1]):
        assert not offer(history, fact).succeeded and history.case.candidate is None


def test_a_doubt_from_the_vm_needs_an_approval_that_was_shown_it():
    history = history_of(*TO_A_CANDIDATE[:-1])
    offer(history, APPROVALS[0])
    case = offer(history, DIFFERED)
    assert case.candidate and case.review is None and case.noted == (APPROVALS[0].ruling,)
    assert "Not all of that was put to" in case.outcome.failure.summary
    assert offer(history, APPROVALS[1]).candidate
    assert offer(history, APPROVALS[3]).succeeded


def test_of_several_earlier_approvals_the_one_that_was_shown_the_difference_counts():
    history = history_of(*TO_A_CANDIDATE[:-1])
    for approval in (APPROVALS[0], APPROVALS[3], APPROVALS[3]):
        offer(history, approval)
    assert len(history.case.pending) == 2
    assert offer(history, DIFFERED).succeeded and history.case.review.reviewer == "cy"


def test_a_bundle_is_no_success_with_a_difference_that_nobody_accepted():
    assert history_of(*A_BUNDLE[:-1], DIFFERED).case.candidate


def test_an_approval_waits_for_this_cases_own_verification():
    history = history_of(*TO_A_CANDIDATE[:-1])
    assert offer(history, APPROVALS[0]).outcome is None
    assert offer(history, VERIFIED).succeeded and history.case.review.reviewer == "bo"
