"""The slow tests run the same rules on the logs of real builds."""

import pytest

from livesmith_advisor.classify import FailedAttempt, classify
from livesmith_advisor.rules import library
from livesmith_contracts.evidence import Finding
from livesmith_patcher.analysis import analyze
from tests.support.toy import edit

SUMMARIES = "create-diff-object: unreconcilable difference\nERROR: kpatch build failed.\n"
MESSAGES = {
    "out_of_resources": "gcc: fatal error: Killed signal terminated program cc1",
    "missing_vmlinux": "ERROR: can't find vmlinux.",
    "compiler_mismatch": "ERROR: gcc/kernel version mismatch",
    "tool_missing": "/bin/sh: 1: bc: not found",
    "file_missing": "can't find file to patch at input line 3",
    "context_mismatch": "Hunk #1 FAILED at 530.",
    "api_mismatch": "net/core.c:9:2: error: too few arguments to function \u2018copy\u2019",
    "missing_api_or_include": "net/core.c:9:2: error: implicit declaration of function 'f'",
    "field_mismatch": "net/core.c:9:2: error: 'struct sock' has no member named 'x'",
    "type_mismatch": "net/core.c:9:2: error: incompatible type for argument 1 of 'f'",
    "compile_error": "net/core.c:9:2: error: expected ';' before '}' token",
    "undefined_symbol": 'ERROR: modpost: "helper" [$JOB/livepatch.ko] undefined!',
    "symbol_crc_change": "ERROR: Version disagreement for symbol ip_rcv",
    "unsupported_file": "ERROR: fix.patch: unsupported patch to lib/: lib/idr.c",
    "init_function": "dcache.o: changed section .init.text not selected for inclusion",
    "no_fentry": "tsc.o: function sched_clock has no fentry/mcount call, unable to patch",
    "jump_label": "a.o: Found a jump label at f()+0x1c, using key k, which is defined in a module.",
    "static_call": "Found a static call at f()+0x1c, using key k, which is defined in a module.",
    "static_local": "ERROR: a.o: reference to static local variable n in f was removed",
    "struct_or_data_change": "a.o: changed section .rodata.policy not selected for inclusion",
    "section_changed": "ERROR: a.o: symbol changed sections: f",
    "kpatch_crash": "ERROR: create-diff-object SIGSEGV",
    "no_changed_function": "ERROR: no functional changes found. Check build.log for more details.",
    "kernel_mismatch": "lp: disagrees about version of symbol get_device",
    "target_broken": "ERROR: kernel option 'CONFIG_DEBUG_INFO_SPLIT' not supported.",
    "partially_fixed": "Reversed (or previously applied) patch detected!  Skipping patch.",
    "transition_stalled": "patch transition has stalled!",
    "load_failed": "insmod: ERROR: could not insert module a.ko: Invalid module format",
}


def outcome_of(log="", finding=None, units=()):
    attempt = FailedAttempt("build", log, ("logs/build_1.log",), finding, units)
    return classify(attempt, library()).outcome


@pytest.mark.parametrize(("code", "message"), MESSAGES.items())
def test_a_message_is_classified_and_cited_by_its_line(code, message):
    failure = outcome_of(f"Building patched source\n{message}\n{SUMMARIES}").failure
    assert failure.reason_code == code
    assert (failure.signals[0].source, failure.signals[0].line_start) == ("logs/build_1.log", 2)
    assert failure.next_step


def test_every_rule_with_matchers_has_a_message_here():
    assert {rule.reason_code for rule in library().rules if rule.matchers} == set(MESSAGES)


def test_a_summary_alone_is_not_guessed_at():
    outcome = outcome_of(SUMMARIES)
    assert (outcome.status, outcome.failure.category) == ("manual_required", "unknown")


def test_the_environment_is_not_blamed_on_the_patch():
    outcome = outcome_of(f"{MESSAGES['compile_error']}\n{MESSAGES['out_of_resources']}")
    assert (outcome.status, outcome.failure.next_action) == ("failed", "fix_env")


def test_a_builder_whose_installation_is_damaged_is_not_blamed_on_the_patch():
    outcome = outcome_of(f"ModuleNotFoundError: No module named 'elftools'\n{SUMMARIES}")
    assert (outcome.status, outcome.failure.reason_code) == ("failed", "tool_missing")


def test_only_the_builders_own_finding_leads_to_a_skip():
    finding = Finding(code="no_changed_function", summary="same", objects_identical=True)
    assert outcome_of(finding=finding).skip.reason == "no_functional_change"
    assert (
        outcome_of(f"livesmith: same\n{MESSAGES['no_changed_function']}").status
        == "manual_required"
    )


def test_the_change_unit_at_fault_is_named(toy):
    patch = edit(toy, "net/part.c", "1", "2") + edit(toy, "net/core.c", "copy(g, len)", "copy(g)")
    log = f"net/core.c: In function 'gadget_read':\n{MESSAGES['api_mismatch']}"
    failure = outcome_of(log, units=analyze(patch, toy).units).failure
    assert (failure.affected_change.change_id, failure.location.symbol) == ("CU-002", "copy")
    assert failure.retryable
