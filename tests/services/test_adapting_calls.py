"""Fixes that apply and do not compile, adapted by the rules and passed by the guard."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_contracts.advice import Strategy, Substitution
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokens_of
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.adapt import adapt
from livesmith_patcher.analysis import analyze
from livesmith_patcher.propose.backport.calls.declarations import Type, declared, members
from livesmith_patcher.propose.backport.calls.editing import written
from livesmith_patcher.propose.backport.calls.foresee import foreseen
from livesmith_patcher.propose.context import NotApplicable
from livesmith_patcher.propose.registry import STRATEGIES
from livesmith_patcher.round import carry_out
from livesmith_patcher.triage import of_analysis
from livesmith_patcher.verdict import judge
from tests.support.toy import edit
from tests.support.widgets import CODE, SOURCE, added, adding, make_widgets, task_for

MINE = (
    Strategy.ADAPT_API,
    Strategy.RENAME_HELPER,
    Strategy.ADD_INCLUDE,
    Strategy.ADAPT_CONDITIONAL,
    Strategy.FOLLOW_FIELD,
)


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    return make_widgets(tmp_path_factory.mktemp("widgets"))


def old_side(was, line):
    """A hunk of the original fix, with a context line that the target spells otherwise."""
    upstream = CODE.replace(was, line)
    assert upstream != CODE
    return unified_diff(SOURCE, upstream, upstream.replace(line, f"{line}\n\tdrop(1);"))


PROVEN = {
    "widget_check(w, 1, extack);": "widget_check(w, 1);",
    "widget_check(w, __func__, len + 1);": "widget_check(w, len + 1);",
    "widget_trace(w, __func__);": "widget_trace(w);",
    "widget_check(w, widget_check(w, 1, extack), extack);": "widget_check(w, widget_check(w, 1));",
    "widget_parse(w);": "widget_parse(w, extack);",
    "widget_scale(w);": "widget_scale(w, 4);",
    "widget_bind(w);": "widget_bind(w->w_port, w);",
    "widget_fill(w, len);": "widget_fill(len, w);",
    "sock_ready(sock);": "sock_ready(sock->sk);",
    "port_ready(w);": "port_ready(w->w_port);",
    'strscpy(w->w_name, "a , b");': 'strscpy(w->w_name, "a , b", sizeof(w->w_name));',
    "w = kzalloc_obj(*w);": "w = kzalloc(sizeof(*w), GFP_KERNEL);",
    "len = 2 * MAX_PAGE_ORDER;": "len = 2 * (MAX_ORDER - 1);",
    'log_it("%s", str_yes_no(len & 1));': 'log_it("%s", ((len & 1) ? "yes" : "no"));',
    "may_write(idmap);": "may_write(mnt_userns);",
    "may_write(&nop_mnt_idmap);": "may_write(&init_user_ns);",
    "drop(SKB_DROP_REASON_NEWER);": "drop(SKB_DROP_REASON_NOT_SPECIFIED);",
    "len = gcd(len, 8);": "#include <linux/gcd.h>\nlen = gcd(len, 8);",
    "len = bit_weight(len);": "#include <linux/bits.h>\nlen = bit_weight(len);",
    "widget_private();": '#include "private.h"\nwidget_private();',
    "len = widget_hidden(w)->secret;": "#include <linux/hidden.h>\nlen = widget_hidden(w)->secret;",
    "widget_late(w);": "static int widget_late(struct widget *other);\nwidget_late(w);",
    "#ifdef CONFIG_MITIGATION_RETPOLINE\nlen++;\n#endif": "#ifdef CONFIG_RETPOLINE\nlen++;\n#endif",
    "len += IS_ENABLED(CONFIG_MITIGATION_RETPOLINE);": "len += IS_ENABLED(CONFIG_RETPOLINE);",
}
FOR_REVIEW = {
    "widget_check(w, len, NULL);": "widget_check(w, len);",
    "queue_ready(w);": "queue_ready(&w->w_queue);",
    "widget_send(w);": "widget_send(w, true);",
    "timer_delete_sync(w);": "del_timer_sync(w);",
    "kthread_stop_put(context);": "kthread_stop(context), put_task_struct(context);",
    "gadget->w_id = 0;": "w->w_id = 0;",
    "w->w_length = len;": "w->w_len = len;",
    "w->rx_cnt++;": "w->w_rx_count++;",
    "#ifdef CONFIG_NET_WIDGET_STATS\nlen++;\n#endif": "#ifdef CONFIG_WIDGET_STATS\nlen++;\n#endif",
}
REFUSED = {
    "widget_parse(w, len, extack);": "`len`, which may carry a length or a limit",
    "widget_check(w, len, &w->w_queue.depth);": "may carry a length or a limit",
    "widget_trace(w, mnt_userns);": "may carry a permission",
    "bool held = true;\nwidget_parse(w, held, extack);": "may carry a lock",
    "int refcnt = 1;\nwidget_parse(w, refcnt, extack);": "may carry a lifetime",
    "widget_parse(w, port_ready(NULL), extack);": "may carry an effect",
    "widget_parse(w, 0, extack);": "nothing shows that the fix can do without it",
    "widget_wake(w);": "takes why (int), and nothing shows",
    "sock_ready(w);": "takes sk (struct sock *), and nothing shows",
    "widget_fill(len, len);": "Nothing shows how the fix's arguments fit",
    'strscpy(w->w_label, "a");': "not known to be an array",
    "len = in_range(len++, 1, 2);": "would evaluate an argument",
    "len = kthread_stop_put(context);": "could include declares kthread_stop_put",
    "if (len == SKB_DROP_REASON_NEWER)\nlen++;": "could include declares SKB_DROP",
    "widget_unlock_irq(w);": "could include declares widget_unlock_irq",
    "len = ROUND(len);": "Several headers declare ROUND",
    "len = index;": "could include declares index",
    "w->w_generation++;": "struct widget has no field w_generation",
    "w->w_tx_count++;": "has no field w_tx_count",
    "w->w_min_len = 1;": "has no field w_min_len",
    "w->w_length = w->w_len;": "has no field w_length",
    "#ifdef CONFIG_MITIGATION_RETHUNK\nlen++;\n#endif": "CONFIG_RETHUNK, which is off",
    "#ifdef CONFIG_WIDGET_STATS_FULL\nlen++;\n#endif": "no option that is known to be",
}
FITTING = (
    "int (*call)(int) = NULL;\ncall(1);",
    "for (int i = 0; i < len; i++)\nw->w_cookie += w->w_depth + i;",
    'again:\nlog_it("%s", __func__, len);\ngoto again;',
    "len = WIDGET_STAT(sent);",
    'asm("nop" : [result] "+r"(len));',
    "__u16 word = widget_mode;\nw->w_hash = word;",
    "SOME_REASON(why);\ndrop(why);",
    "struct port *a = w->w_port, b = {.index = 1};\nport_ready(a);\nport_ready(&b);",
    "port_ready((struct port *)w);\nport_ready(0);\nwidget_send(w, w->w_port);",
    "#ifdef CONFIG_WIDGET_DEBUG\nnot_compiled(w);\n#endif",
    "#if defined(CONFIG_WIDGET_ELSEWHERE) && defined(CONFIG_NEWER)\nlen++;\n#endif",
    '/* CONFIG_NEWER */ log_it("CONFIG_NEWER");',
)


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


@pytest.mark.parametrize("lines", FITTING)
def test_what_compiles_raises_no_alarm(target, lines):
    assert foreseen(PatchedTree.of(parse(adding(lines)), target)) == []


@pytest.mark.parametrize("strategy", MINE)
def test_a_strategy_keeps_out_of_a_fix_that_fits(target, strategy):
    with pytest.raises(NotApplicable):
        STRATEGIES[strategy](task_for(target, adding("widget_check(w, 1);"), strategy))


def test_each_kind_of_mismatch_is_foreseen(target):
    lines = "widget_check(w);\nport_ready(w);\nnewer(w);\nw->w_newer = IS_ENABLED(CONFIG_NEWER);"
    found = foreseen(PatchedTree.of(parse(adding(lines, top="#include <linux/newer.h>\n")), target))
    assert {finding.file for finding in found} == {SOURCE}
    assert [(finding.code, finding.symbol) for finding in found] == [
        ("unknown_option", "CONFIG_NEWER"),
        ("missing_api_or_include", "linux/newer.h"),
        ("api_mismatch", "widget_check"),
        ("type_mismatch", "port_ready"),
        ("missing_api_or_include", "newer"),
        ("field_mismatch", "w_newer"),
    ]


def test_what_the_fix_declares_in_a_header_is_known(target):
    header = edit(target, "include/linux/widget.h", "int why);", "int why, int how);\nint fresh();")
    assert (
        foreseen(PatchedTree.of(parse(header + adding("widget_wake(w, 1, fresh());")), target))
        == []
    )


def test_a_round_mends_its_own_unit_and_no_other(target):
    patch = adding("widget_scale(w);\nwidget_parse(w);", "widget_parse(gizmo);")
    unit = next(unit for unit in analyze(patch, target).units if unit.name == "widget_take")
    done = carry_out(task_for(target, patch, Strategy.ADAPT_API, unit=unit))
    assert (
        added(done.patch) == "widget_scale(w, 4);\nwidget_parse(w, extack);\nwidget_parse(gizmo);"
    )
    assert added(adapt(done.patch, target).patch).endswith("widget_parse(gizmo, NULL);")


def test_a_call_keeps_its_layout(target):
    result = adapt(adding("widget_move(w, /* one */ 1,\n\t    7,\n\t    extack);"), target)
    assert "+\twidget_move(w, /* one */ 1,\n+\t\t    7);\n" in result.patch


def test_a_line_of_the_target_is_never_changed(target):
    patch = edit(target, SOURCE, "\t\t2);\n", "\t\t2,\n\t\t3);\n")
    rule = Substitution(
        kind="arguments",
        upstream="widget_move($1, $2, $3, $4)",
        target="widget_move($1, $4, $3 + $2)",
        basis="memory",
    )
    with pytest.raises(Refused, match="a line that the fix does not add"):
        carry_out(task_for(target, patch, Strategy.ADAPT_API, remembered=(rule,)))


@pytest.mark.parametrize(
    ("strategy", "targets", "upstream", "lines", "expected"),
    [
        (
            Strategy.ADAPT_API,
            "widget_check(w, len);",
            "widget_check(w, context, len);",
            "widget_check(w, context, 9);",
            "widget_check(w, 9);",
        ),
        (
            Strategy.RENAME_HELPER,
            "widget_scale(gizmo, 4);",
            "widget_resize(gizmo, 4);",
            "widget_resize(w, len);",
            "widget_scale(w, len);",
        ),
        (
            Strategy.RENAME_HELPER,
            "widget_check(w, len);",
            "widget_check(w, size);",
            "widget_scale(w, size);",
            "widget_scale(w, len);",
        ),
    ],
)
def test_the_fixs_own_context_is_evidence(target, strategy, targets, upstream, lines, expected):
    original = old_side(targets, upstream)
    done = carry_out(task_for(target, adding(lines), strategy, original=original))
    assert added(done.patch) == expected
    assert [rule.basis for rule in done.record.substitutions] == ["fix_context"]
    assert not done.record.review


def test_context_does_not_excuse_dropping_a_length(target):
    original = old_side("widget_check(w, len);", "widget_check(w, len, w->w_max_len);")
    patch = adding("widget_check(w, 9, w->w_max_len);")
    with pytest.raises(Refused, match="may carry a length"):
        carry_out(task_for(target, patch, Strategy.ADAPT_API, original=original))


def test_a_line_that_is_alike_elsewhere_is_no_evidence(target):
    upstream = "int f(void)\n{\n\tdrop(1);\n\twidget_resize(gizmo, 4);\n\tdrop(2);\n}\n"
    original = unified_diff(SOURCE, upstream, upstream.replace("drop(2)", "drop(3)"))
    context = task_for(
        target, adding("widget_resize(w, 1);"), Strategy.RENAME_HELPER, original=original
    )
    with pytest.raises(NotApplicable):
        carry_out(context)


def test_a_number_that_the_context_adds_to_one_call_is_not_lent_to_another(target):
    original = old_side("widget_wake(gizmo, 1);", "widget_wake(gizmo);")

    def adapted(call):
        patch = adding(None, call)
        return added(
            carry_out(task_for(target, patch, Strategy.ADAPT_API, original=original)).patch
        )

    assert adapted("if (widget_wake(gizmo))\nreturn 1;").startswith("if (widget_wake(gizmo, 1))")
    with pytest.raises(Refused, match="takes why"):
        adapted("widget_wake(NULL);")


def recalled(kind, upstream, target):
    return (Substitution(kind=kind, upstream=upstream, target=target, basis="memory"),)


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


@pytest.mark.parametrize(
    ("strategy", "lines", "rule", "reason"),
    [
        (
            Strategy.RENAME_HELPER,
            "widget_unlock_irq(w);",
            ("helper", "widget_unlock_irq", "widget_unlock"),
            "a lock or a reference",
        ),
        (
            Strategy.RENAME_HELPER,
            "widget_put(w);",
            ("helper", "widget_put", "widget_hold"),
            "a lock or a reference",
        ),
        (
            Strategy.ADAPT_API,
            "widget_trace(w, len);",
            ("arguments", "widget_trace($1, $2)", "widget_trace($1)"),
            "may carry a length",
        ),
    ],
)
def test_memory_is_held_to_the_same_limits(target, strategy, lines, rule, reason):
    with pytest.raises(Refused, match=reason):
        carry_out(task_for(target, adding(lines), strategy, remembered=recalled(*rule)))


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


def test_an_include_goes_outside_any_condition(target):
    """The source alone takes the header for included, and the compiler knows better."""
    log = f"{SOURCE}:9:2: error: implicit declaration of function 'widget_dump'"
    done = carry_out(task_for(target, adding("widget_dump();"), Strategy.ADD_INCLUDE, log=log))
    assert done.tree.read(SOURCE).startswith(
        "#include <linux/widget.h>\n#include <linux/debug.h>\n#ifdef"
    )


def test_a_struct_that_a_new_prototype_names_is_declared(target):
    path = "net/private.h"
    patch = edit(target, path, "void);\n", "void);\nint widget_show(struct hidden *h);\n")
    log = f"{path}:2:24: warning: 'struct hidden' declared inside parameter list"
    done = carry_out(task_for(target, patch, Strategy.ADD_INCLUDE, log=log))
    assert added(done.patch) == "struct hidden;\nint widget_show(struct hidden *h);"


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


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("const struct a __rcu *x = f(1, 2), y[2]", {"x": ("struct a", 1), "y": ("struct a", 1)}),
        ("unsigned long long n : 3", {"n": ("int", 0)}),
        ("struct a *p __free(kfree) = NULL", {"p": ("struct a", 1)}),
        ("void (*call)(int a, int b)", {"call": None}),
        ("struct rcu_head h", {"h": ("struct callback_head", 0)}),
        ("struct a *", {"": ("struct a", 1)}),
    ],
)
def test_declarations_are_read(code, expected):
    assert dict(declared(tokens_of(code))) == {n: t and Type(*t) for n, t in expected.items()}


WORDS = "struct int a b __free const * & - + ++ ( ) [ ] { } , ; = : -> . 1 struct_group"
TOKENS = st.lists(st.sampled_from([*WORDS.split(), '"x , ( y"']), max_size=12).map(tuple)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(TOKENS)
def test_any_tokens_can_be_read_and_written_back(tokens):
    assert tokens_of(written(tokens)) == tokens
    assert all(name in (*tokens, "") for name in (*dict(declared(tokens)), *members(tokens)))


def test_what_the_context_takes_from_one_argument_is_not_lent_to_another(target):
    original = old_side("widget_bind(gizmo->w_port, gizmo);", "widget_bind(gizmo);")
    patch = adding(None, "struct widget *peer = NULL;\nwidget_bind(peer);")
    done = carry_out(task_for(target, patch, Strategy.ADAPT_API, original=original))
    assert added(done.patch).endswith("widget_bind(peer->w_port, peer);")


def test_a_remembered_name_may_be_another_files_static_function(tmp_path):
    target = make_widgets(tmp_path)
    rules = recalled("helper", "widget_early", "widget_late")
    patch = edit(
        target, SOURCE, "\treturn port_ready(", "\twidget_early(NULL);\n\treturn port_ready("
    )
    (target.tree / "net/user.c").write_text("static int widget_late(int n)\n{\n\treturn n;\n}\n")
    done = carry_out(task_for(target, patch, Strategy.RENAME_HELPER, remembered=rules))
    assert "net/user.c has its own" in " ".join(done.record.review)
