"""Fixes that apply and do not compile, adapted by the rules and judged by the checker."""

import pytest

from livesmith_contracts.advice import Precedent, Strategy, Substitution
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokens_of
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.adapt import adapt
from livesmith_patcher.analysis import analyze
from livesmith_patcher.propose.backport.compiling.errors import errors_of
from livesmith_patcher.propose.context import NotApplicable
from livesmith_patcher.propose.registry import ERROR_REWRITES, STRATEGIES
from livesmith_patcher.round import carry_out
from livesmith_patcher.triage import of_analysis
from livesmith_patcher.verdict import judge
from tests.support.toy import edit
from tests.support.widgets import CODE, SOURCE, added, adding, make_widgets, task_for


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return make_widgets(tmp_path_factory.mktemp("widgets"))


PROVEN = {
    "widget_check(w, 1, extack);": "widget_check(w, 1);",
    "widget_check(w, __func__, 3);": "widget_check(w, 3);",
    "widget_trace(w, __func__);": "widget_trace(w);",
    "widget_parse(w);": "widget_parse(w, extack);",
    'strscpy(w->w_name, "a , b");': 'strscpy(w->w_name, "a , b", sizeof(w->w_name) + '
    "__must_be_array(w->w_name));",
    "w = kzalloc_obj(*w);": "w = kzalloc(sizeof(*w), GFP_KERNEL);",
    "len = 2 * MAX_PAGE_ORDER;": "len = 2 * (MAX_ORDER - 1);",
    'log_it("%s", str_yes_no(len & 1));': 'log_it("%s", ((len & 1) ? "yes" : "no"));',
    "may_write(idmap);": "may_write(mnt_userns);",
    "may_write(&nop_mnt_idmap);": "may_write(&init_user_ns);",
    "drop(SKB_DROP_REASON_NEWER);": "drop(SKB_DROP_REASON_NOT_SPECIFIED);",
    "timer_delete_sync(w);": "del_timer_sync(w);",
    "kthread_stop_put(context);": "kthread_stop(context), put_task_struct(context);",
    "len = gcd(len, 8);": "#include <linux/gcd.h>\nlen = gcd(len, 8);",
    "widget_dump();": "#include <linux/debug.h>\nwidget_dump();",
    "widget_private();": '#include "private.h"\nwidget_private();',
    "len = widget_hidden(w)->secret;": "#include <linux/hidden.h>\nlen = widget_hidden(w)->secret;",
    "widget_late(w);": "static int widget_late(struct widget *other);\nwidget_late(w);",
    "#ifdef CONFIG_MITIGATION_RETPOLINE\nlen++;\n#endif": "#ifdef CONFIG_RETPOLINE\nlen++;\n#endif",
}
FOR_REVIEW = {
    "widget_parse(w, len, extack);": "widget_parse(w, extack);",
    "widget_scale(w);": "widget_scale(w, 4);",
    "widget_fill(w, len);": "widget_fill(len, w);",
    "sock_ready(sock);": "sock_ready(sock->sk);",
    "gadget->w_id = 0;": "w->w_id = 0;",
    "w->w_length = len;": "w->w_len = len;",
    "w->w_rx_cnt++;": "w->w_rx_count++;",
    "len += len == SKB_DROP_REASON_NEW;": "len += len == SKB_DROP_REASON_NOT_SPECIFIED;",
}
REFUSED = {
    "widget_wake(w);": "widget_wake() takes other arguments",
    "sock_ready(w);": "takes a struct sock *, and widget_take of net/widget.c passes a",
    "len = kthread_stop_put(context);": "does not declare kthread_stop_put",
    "widget_unlock_irq(w);": "does not declare widget_unlock_irq",
    "len = ROUND(len);": "does not declare ROUND",
    "w->w_tx_count++;": "struct widget has no field w_tx_count",
    'strscpy(w->w_label, "a");': "strscpy() takes other arguments",
    "goto out;": "has no label out",
    "len = w->w_port - w->w_label;": "does not compile",
    "#ifdef CONFIG_MITIGATION_RETHUNK\nlen++;\n#endif": "no option that is on",
}


@pytest.mark.parametrize("lines", [*PROVEN, *FOR_REVIEW])
def test_the_fix_comes_out_in_the_targets_terms(target, lines):
    result = adapt(adding(lines), target)
    assert result.refusal is None
    assert added(result.patch) == (PROVEN | FOR_REVIEW)[lines]
    assert bool(result.doubts) == (lines in FOR_REVIEW), result.doubts


@pytest.mark.parametrize("lines", REFUSED)
def test_what_cannot_be_shown_is_refused_with_a_reason(target, lines):
    result = adapt(adding(lines), target)
    assert result.patch is None
    assert REFUSED[lines] in result.refusal


@pytest.mark.parametrize("strategy", dict(ERROR_REWRITES))
def test_a_strategy_keeps_out_of_a_fix_that_fits(target, strategy):
    with pytest.raises(NotApplicable):
        STRATEGIES[strategy](task_for(target, adding("widget_check(w, 1);"), strategy))


def test_each_kind_of_error_is_found(target):
    lines = "widget_check(w);\nport_ready(w);\nnewer(w);\nw->w_newer = 1;\n#if CONFIG_NEWER\n#endif"
    found = errors_of(PatchedTree.of(parse(adding(lines)), target))
    assert [(error.problem, error.symbol) for error in found] == [
        ("no_option", "CONFIG_NEWER"),
        ("argument_count", "widget_check"),
        ("argument_type", "port_ready"),
        ("undeclared", "newer"),
        ("no_member", "w_newer"),
    ]


def test_an_error_that_the_target_has_without_the_fix_does_not_count(target):
    patch = edit(target, "net/user.c", "\treturn ", "\tbit_weight(2);\n\treturn ")
    assert errors_of(PatchedTree.of(parse(patch), target)) == []


def test_what_the_fix_declares_in_a_header_is_known(target):
    header = edit(
        target, "include/linux/widget.h", "struct hidden;", "struct hidden;\nint fresh();"
    )
    assert errors_of(PatchedTree.of(parse(header + adding("fresh();")), target)) == []


def test_one_round_fixes_every_kind_of_error_in_every_function(target):
    patch = adding("widget_parse(w);\nlen = gcd(len, 2);", "timer_delete_sync(gizmo);")
    done = carry_out(task_for(target, patch, Strategy.ADAPT_API))
    assert added(done.patch).split("\n") == [
        "#include <linux/gcd.h>",
        "widget_parse(w, extack);",
        "len = gcd(len, 2);",
        "del_timer_sync(gizmo);",
    ]


def test_the_round_that_places_a_hunk_adapts_its_calls_too(target):
    upstream = CODE.replace("\t\t2);", "\t\t3);")
    fixed = upstream.replace("\t/* here */", "\ttimer_delete_sync(w);\n\t/* here */")
    result = adapt(unified_diff(SOURCE, upstream, fixed), target)
    assert [made.strategy for made in result.rewrites] == [Strategy.PLACE_HUNKS]
    assert added(result.patch) == "del_timer_sync(w);"


def test_a_backport_in_a_file_that_nothing_compiles_is_doubted(tmp_path):
    target, path = make_widgets(tmp_path), "arch/arm64/widget.c"
    (target.tree / path).parent.mkdir()
    (target.tree / path).write_text(CODE)
    upstream = CODE.replace("/* here */", "/* at this place */")
    fixed = upstream.replace("\t/* at", "\tnewer(w);\n\t/* at")
    assert "Nothing has compiled" in adapt(unified_diff(path, upstream, fixed), target).doubts[-1]


def test_a_file_that_libclang_cannot_read_to_its_end_is_named(tmp_path):
    target = make_widgets(tmp_path)
    (target.tree / "include/linux/base.h").write_text("#include <generated/absent.h>\n")
    assert adapt(adding("newer(w);"), target).unread == (SOURCE,)


def test_a_call_keeps_its_layout(target):
    result = adapt(adding("widget_move(w, /* one */ 1,\n\t    7,\n\t    extack);"), target)
    assert "+\twidget_move(w, /* one */ 1,\n+\t\t    7);\n" in result.patch


def recalled(kind, upstream, target):
    precedent = Precedent(cve_id="CVE-2026-0001", run_id="20260101-000000-abcdef")
    rule = {"kind": kind, "upstream": upstream, "target": target}
    return (Substitution(**rule, basis="memory", precedent=precedent),)


def test_memory_settles_what_the_source_does_not(target):
    rules = recalled("arguments", "widget_wake($1)", "widget_wake($1, absent)") + recalled(
        "arguments", "widget_wake($1)", "widget_wake($1, MAX_ORDER)"
    )
    context = task_for(target, adding("widget_wake(w);"), Strategy.ADAPT_API, remembered=rules)
    done = carry_out(context)
    assert (added(done.patch), done.record.review) == ("widget_wake(w, MAX_ORDER);", ())


def test_a_models_claim_of_memory_is_a_guess(target):
    rules = recalled("helper", "widget_resize", "widget_scale")
    patch = adding("widget_resize(w, 2);")
    context = task_for(target, patch, Strategy.RENAME_HELPER, remembered=rules, source="llm")
    assert [rule.basis for rule in carry_out(context).record.substitutions] == ["guess"]


def test_memory_cannot_turn_a_put_into_a_get(target):
    rules = recalled("helper", "widget_put", "widget_hold")
    with pytest.raises(Refused, match="reverses what the fix does"):
        carry_out(
            task_for(target, adding("widget_put(w);"), Strategy.RENAME_HELPER, remembered=rules)
        )


@pytest.mark.parametrize(
    ("header", "call", "includes"),
    [
        ("linux/unaligned.h", "get_unaligned(w);", "#include <asm/unaligned.h>\n"),
        ("linux/split_off.h", "gcd(1, 2);", "#include <linux/gcd.h>\n"),
        ("linux/split_off.h", "len++;", ""),
    ],
)
def test_a_header_that_the_target_lacks_gives_way(target, header, call, includes):
    result = adapt(adding(call, top=f"#include <{header}>\n"), target)
    assert (added(result.patch), result.doubts) == (includes + call, ())


@pytest.mark.parametrize(
    "lines",
    [
        "#ifdef CONFIG_NEWER\nlen++;\n#endif",
        "len--;\n#if IS_ENABLED(CONFIG_NEWER)\nlen++;\n#endif",
        "if (IS_ENABLED(CONFIG_NEWER))\nreturn -EINVAL;",
    ],
)
def test_an_unknown_option_leads_to_neither_a_skip_nor_a_build(target, lines):
    analysis = analyze(adding(lines), target)
    verdict = judge(analysis)
    assert (verdict.code, verdict.symbol) == (ReasonCode.UNKNOWN_OPTION, "CONFIG_NEWER")
    assert of_analysis(analysis).verdict == "needs_rewrite"


@pytest.mark.parametrize("option", ["CONFIG_RETHUNK", "CONFIG_WIDGET_ELSEWHERE"])
def test_an_option_that_the_target_has_and_leaves_off_still_gives_a_skip(target, option):
    verdict = judge(analyze(adding(f"#ifdef {option}\nlen++;\n#endif"), target))
    assert verdict.skip.reason == "not_compiled"


def test_no_entry_of_the_history_invents_an_argument():
    for entry in (*history().helpers, *history().arguments):
        old, new = (
            {token for token in tokens_of(side) if token[0] == "$"}
            for side in (entry.upstream, entry.target)
        )
        assert new <= old and entry.upstream != entry.target, entry
