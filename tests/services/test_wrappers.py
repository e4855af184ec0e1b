"""The wrapper that stands in for a function without an ENDBR, and the checker's view of it."""

from dataclasses import replace

import pytest

from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.registry import STRATEGIES
from livesmith_patcher.round import carry_out
from tests.support.hazards import before
from tests.support.workarounds import CORE, DRIVER, HEADER, OTHER, function, tampered, task_for

TWO = "int dial_mix(int a, int b)"


def taking(path, anchor, text="run(dial_mix, dial_mix(1, 2), ops->dial_mix);"):
    return before(path, anchor, f"\t{text}\n")


IN_OTHER, IN_DRIVER = taking(OTHER, "\treturn n;"), taking(DRIVER, "\treturn dial_is_loud")


def task(folder, fix=(IN_OTHER,), head=TWO, more=None):
    more = {CORE: function(head, "return 0;")} | (more or {})
    block = AuditFinding(
        check=AuditCheck.BRANCH_TARGETS,
        severity="block",
        code=ReasonCode.MISSING_ENDBR,
        summary="",
        evidence=(),
        symbol="dial_mix",
    )
    return replace(task_for(folder, "wrap_function", list(fix), more), blocks=[block])


@pytest.mark.parametrize(
    ("head", "wrapper", "arguments"),
    [
        (TWO, "static int livesmith_endbr_dial_mix(int a, int b)", "a, b"),
        ("noinline void __cold dial_mix(void)", "static void livesmith_endbr_dial_mix(void)", ""),
        (
            "__be16 *dial_mix(u8 key[KEY_SIZE], int (*done)(int, void *p), long n __always_unused)"
            "\n__releases(lock)",
            "__be16",
            "key, done, n",
        ),
    ],
)
def test_only_the_address_becomes_the_wrappers(tmp_path, head, wrapper, arguments):
    done = carry_out(task(tmp_path, head=head))
    text = done.tree.read(OTHER)
    assert "run(livesmith_endbr_dial_mix, dial_mix(1, 2), ops->dial_mix);" in text
    assert text.count(wrapper) == 2 and f"return (dial_mix)({arguments});" in text
    assert done.record.proven and not done.record.review


@pytest.mark.parametrize(
    ("fix", "more", "doubt"),
    [
        ((IN_OTHER, IN_DRIVER), {}, "their addresses differ"),
        (
            (IN_OTHER,),
            {DRIVER: function("int knob_is(void *f)", "return f == dial_mix;")},
            "knob_is in net/knob.c still takes the address",
        ),
    ],
)
def test_two_addresses_of_one_function_are_for_review(tmp_path, fix, more, doubt):
    assert doubt in " ".join(carry_out(task(tmp_path, fix, more=more)).record.review)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"head": "int dial_mix(const char *format, ...)"}, "varying number"),
        ({"head": "noinstr int dial_mix(int a)"}, "is noinstr"),
        ({"head": "int dial_other(int a)"}, "no plain definition"),
        ({"fix": [taking(HEADER, "\treturn n < DIAL_MAX")]}, "A macro or a header may"),
    ],
)
def test_what_no_wrapper_can_stand_in_for_is_refused(tmp_path, change, reason):
    with pytest.raises(Refused, match=reason):
        carry_out(task(tmp_path, **change))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("(dial_mix)(a, b)", "(dial_mix)(b, a)"),
        ("(dial_mix)(a, b)", "(dial_mix)(a, 0)"),
        ("return (dial_mix)", "return (scale)"),
        ("return (dial_mix)", "a++; return (dial_mix)"),
        ("typeof(dial_mix)", "typeof(livesmith_endbr_dial_mix)"),
        ("static int livesmith", "static int __init livesmith"),
        ("ops->dial_mix", "ops->livesmith_endbr_dial_mix"),
        ("dial_mix(1, 2)", "dial_mix(2, 1)"),
    ],
)
def test_the_checker_rejects_a_wrapper_that_does_anything_else(tmp_path, old, new):
    context = task(tmp_path)
    proposal = tampered(STRATEGIES[context.plan.strategy](context), OTHER, old, new)
    assert judge(context.tree, proposal.tree, proposal.declared).answer == "wrong"
