import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_contracts.exercise import (
    AddedFunction,
    ChangedCode,
    ChangedLine,
    Code,
    Span,
    WorkloadRun,
)
from livesmith_verifier import coverage_summary, executed, line_evidence
from livesmith_verifier.observations import Observations

RAN, LATER, IDLE, UNWATCHED = (Span(section=".text.f", start=n, end=n + 1) for n in range(4))


class Seen:
    periods = ["the generic load", "tc-hfsc"]

    def first_ran(self, span):
        return {RAN: 1, LATER: 2, IDLE: False, UNWATCHED: None}[span]


def line(instructions=(), starts=(), **more):
    code = Code(instructions=instructions, statement_starts=starts)
    return ChangedLine(file="a.c", line=1, text="x", code=code, **more)


def evidence(*lines, **more):
    return line_evidence.of(ChangedCode(lines=lines), Seen(), **more)


@pytest.mark.parametrize(
    ("changed", "state", "under"),
    [
        (line(), "no_code", None),
        (line(starts=[RAN]), "no_code", None),
        (line([IDLE, LATER, RAN]), "ran", "the generic load"),
        (line([RAN], [LATER]), "ran", "tc-hfsc"),
        (line([RAN, IDLE], [IDLE]), "not_run", None),  # an instruction that gcc has hoisted
        (line([IDLE], [RAN]), "not_run", None),
        (line([IDLE, UNWATCHED]), "unknown", None),
        (line([RAN], [UNWATCHED]), "unknown", None),
        (line([UNWATCHED], [IDLE]), "not_run", None),
    ],
)
def test_a_line_ran_only_if_its_code_and_its_start_did(changed, state, under):
    (seen,) = evidence(changed).lines
    assert (seen.state, seen.under) == (state, under)


def test_a_run_that_was_cut_short_does_not_say_that_a_line_did_not_run():
    lines = evidence(line([RAN]), line([IDLE]), is_whole=False).lines
    assert [each.state for each in lines] == ["ran", "unknown"]


@pytest.mark.parametrize(
    ("condition", "branch", "outcome"),
    [
        (RAN, [LATER], "held"),
        (RAN, [IDLE], "never_held"),
        (RAN, [], "evaluated"),
        (RAN, [UNWATCHED], "evaluated"),
        (IDLE, [IDLE], "not_evaluated"),
        (UNWATCHED, [], None),
    ],
)
def test_a_check_that_was_evaluated_need_not_have_held(condition, branch, outcome):
    found = evidence(line([condition], branch=Code(instructions=branch)))
    assert found.lines[0].check == outcome
    assert line_evidence.may_have_refused(found) == (outcome in ("held", "evaluated"))


def test_generated_code_counts_as_not_run_unless_it_was_seen_to():
    added = [
        AddedFunction(name=name, generated=name != "own", code=Code(instructions=[span]))
        for name, span in {"ran": RAN, "idle": IDLE, "unknown": UNWATCHED, "own": IDLE}.items()
    ]
    changed = ChangedCode(added_functions=added)
    assert line_evidence.generated_not_run(changed, Seen()) == ("idle", "unknown")


@pytest.mark.parametrize(
    ("lines", "entered", "results", "exercised", "words"),
    [
        (
            [line([LATER]), line([IDLE]), line()],
            True,
            ["same"],
            "changed_lines",
            "1 of 2 changed lines ran under tc-hfsc, with no difference",
        ),
        ([line([RAN])], True, [], "changed_lines", "the changed line ran under the generic load"),
        (
            [line([LATER])],
            True,
            ["different"],
            "changed_lines",
            "the changed line ran under tc-hfsc, and tc-hfsc behaved differently",
        ),
        (
            [line([LATER])],
            True,
            ["set_aside"],
            "changed_lines",
            "the changed line ran under tc-hfsc",
        ),
        ([line([IDLE])], True, [], "function", "the new f ran, but its changed line did not"),
        (
            [line([UNWATCHED])],
            True,
            [],
            "function",
            "the new f ran, but no changed line was seen to",
        ),
        ([line([IDLE])], False, [], "none", "the new code never ran: nothing reaches it"),
    ],
)
def test_the_headline_says_what_ran_and_no_more(lines, entered, results, exercised, words):
    seen = Observations(level=3, cycles=3, ran={"f": entered})
    runs = [WorkloadRun(name="tc-hfsc", result=result) for result in results]
    summed = coverage_summary.exercise(seen, evidence(*lines), runs, "nothing reaches it")
    assert (summed.exercised, summed.headline) == (exercised, f"Redirected; {words}.")


def test_a_module_that_took_no_effect_is_not_called_redirected():
    summed = coverage_summary.exercise(Observations(), evidence(), [], "")
    assert (summed.exercised, "Redirected" in summed.headline) == ("none", False)


@given(st.lists(st.integers(0xFFFFFFFFA0000000, 0xFFFFFFFFFF000000)), st.booleans())
def test_qemus_log_gives_each_instruction_with_or_without_a_disassembler(addresses, disassembles):
    if disassembles:
        blocks = [f"IN: \n0x{at:x}:  e8 00 00 00 00  callq    0x{at + 9:x}\n\n" for at in addresses]
    else:
        blocks = [f"IN: \n0x{at:x}:  \nOBJD-T: 90c3\nOBJD-T: cc\n\n" for at in addresses]
    expected = [at + step for at in addresses for step in range(1 if disassembles else 3)]
    assert [*executed.addresses_in("----------------\n".join(blocks).encode())] == expected
