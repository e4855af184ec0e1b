"""The ways around kpatch's limits, and the checker's own check of them, on text alone."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_kernel.c.edits import respelled
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokenize
from livesmith_patcher.analysis import analyze
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.context import NotApplicable
from livesmith_patcher.propose.registry import STRATEGIES
from livesmith_patcher.round import carry_out
from livesmith_patcher.triage import of_analysis
from tests.support import mutation
from tests.support.hazards import before, behind
from tests.support.workarounds import (
    CORE,
    DRIVER,
    ENTRY,
    FILES,
    FIXES,
    HEADER,
    LIB,
    OTHER,
    checking,
    exporting,
    function,
    tampered,
    task_for,
)

HOIST, CONFINE, FROM_LIB = "hoist", "confine_header", "copy_lib_function"
TABLE, EXPORT, KEY, KEEP = "copy_table", "localise_export", "plain_key", "keep_static_local"
BELL = (
    "((typeof(&STATIC_CALL_TRAMP(knob_bell)))"
    "(READ_ONCE(STATIC_CALL_KEY(knob_bell).func) ?: (void *)__static_call_return0))"
)
RENAMED = [(CORE, "turns", "count", -1)]


@pytest.mark.parametrize(
    ("strategy", "shown"),
    [
        (
            HOIST,
            {
                CORE: "\nint livesmith_dial_wait(int ticks)\n{\n\treturn livesmith_spin(ticks);",
                DRIVER: "knob->dial_wait = livesmith_dial_wait(n);",
            },
        ),
        (
            CONFINE,
            {
                CORE: "livesmith_dial_fits(n) ? dial_step(n) : scale(n);\n}\n\n"
                "static int __init dial_setup(void)\n{\n\treturn dial_fits(3);",
                DRIVER: "return livesmith_dial_fits(a) && livesmith_dial_fits(b);",
            },
        ),
        (FROM_LIB, {CORE: '#include "../lib/scale.h"\n\n#define livesmith_FACTOR 3\n'}),
        (TABLE, {CORE: "livesmith_steps[] = { 1, 2, 3 };\nstatic int dial_step"}),
        (EXPORT, {CORE: "\nint livesmith_dial_step(int n)\n{", DRIVER: "livesmith_dial_step(n));"}),
        (
            KEY,
            {
                DRIVER: f"(void){BELL}(n);\n"
                "\tif (static_branch_likely(&other))\n\t\treturn 0;\n"
                "\treturn livesmith_dial_is_loud();"
            },
        ),
        (KEEP, {CORE: '({ static int turns; asm volatile("" : : "r"(&turns)); if ('}),
    ],
)
def test_each_workaround_changes_only_the_files_that_need_it(tmp_path, strategy, shown):
    done = carry_out(task_for(tmp_path, strategy))
    assert set(done.tree.changed) == shown.keys()
    for path, text in shown.items():
        assert text in done.tree.read(path)
    assert bool(done.record.review) == (strategy == HOIST)


@pytest.mark.parametrize("strategy", [HOIST, CONFINE, FROM_LIB])
def test_a_copy_of_a_function_moves_no_line(tmp_path, strategy):
    tree = carry_out(task_for(tmp_path, strategy)).tree
    for path in tree.changed:
        braces = [line for token, line in tokenize(FILES[path]) if token == "}"]
        now = [line for token, line in tokenize(tree.read(path)) if token == "}"]
        assert now[: len(braces)] == braces


@pytest.mark.parametrize("strategy", FIXES)
def test_a_strategy_stands_aside_for_another_kind_of_failure(tmp_path, strategy):
    context = task_for(tmp_path, strategy, [checking(OTHER, "lever_pull(int n)")])
    with pytest.raises(NotApplicable):
        carry_out(replace(context, log="error: something else"))


def test_a_macro_is_confined_with_the_inline_functions_that_use_it(tmp_path):
    done = carry_out(task_for(tmp_path, CONFINE, [(HEADER, "MAX 16", "MAX 8")]))
    assert HEADER not in done.tree.changed
    assert "#define livesmith_DIAL_MAX 8\n" in done.tree.read(DRIVER)
    assert "n < livesmith_DIAL_MAX;" in done.tree.read(DRIVER)
    assert "ran at boot in dial_setup" in done.record.review[0]


def test_a_new_helper_only_loses_its_export(tmp_path):
    fix = [
        before(CORE, "int dial_turn", "int dial_new(void)\n{\n}\nEXPORT_SYMBOL_GPL(dial_new);\n"),
        (OTHER, "return n;", "return dial_new();"),
    ]
    context = task_for(tmp_path, EXPORT, fix)
    done = carry_out(context)
    assert done.patch.count("\n+") == context.tree.diff().count("\n+") - 1
    assert "EXPORT" not in done.patch and not done.record.review


def test_a_renamed_static_local_keeps_its_value(tmp_path):
    done = carry_out(task_for(tmp_path, KEEP, [*RENAMED, (CORE, ": scale(n)", ": 0")]))
    assert "count" not in done.patch and not done.record.review


def test_namesakes_are_no_users(tmp_path):
    more = {
        OTHER: function("static int scale(int n)", "return 0;")
        + function("void *lever(void)", "return scale;"),
        HEADER: "#include <linux/scale.h>\n",
        DRIVER: function("int knob_size(int scale)", "return scale;"),
    }
    assert carry_out(task_for(tmp_path, FROM_LIB, more=more)).tree.changed == [CORE]


def test_a_fix_in_lib_is_triaged_as_one_that_needs_a_rewrite(tmp_path):
    context = task_for(tmp_path, FROM_LIB)
    found = of_analysis(analyze(context.tree.diff(), context.target))
    assert (found.verdict, found.reason_code) == ("needs_rewrite", "unsupported_file")
    assert of_analysis(analyze(carry_out(context).patch, context.target)).verdict == "patchable"


@pytest.mark.parametrize(
    ("strategy", "fix", "more", "doubt"),
    [
        (FROM_LIB, None, {LIB: "EXPORT_SYMBOL(scale);\n"}, "from outside the tree"),
        (FROM_LIB, [(LIB, "n * FACTOR", "n ^ FACTOR")], {}, "does more than add a check"),
        (CONFINE, None, {DRIVER: function("int __init up(void)", "dial_fits(1);")}, "module runs"),
        (
            CONFINE,
            None,
            {DRIVER: function("void __exit off(void)", "dial_fits(1);")},
            "module runs",
        ),
        (CONFINE, [(HEADER, "n < DIAL", "n <= DIAL")], {}, "ran at boot"),
        (CONFINE, [before(HEADER, "\treturn n <", "\tspin_lock(&l);\n")], {}, "about locking"),
        (
            CONFINE,
            None,
            {
                CORE: function("notrace int a(void)", "dial_fits(1);")
                + function("int b(void)", "a();")
            },
            "keeps the old a, whose callers",
        ),
        (TABLE, [(CORE, "1, 2, 4", '1, 2, "four"')], {}, "addresses of strings"),
        (KEEP, [*RENAMED, (CORE, "count++", "count--")], {}, "starts from the value of turns"),
    ],
)
def test_what_stays_in_doubt_is_said_for_review(tmp_path, strategy, fix, more, doubt):
    review = carry_out(task_for(tmp_path, strategy, fix, more)).record.review
    assert any(doubt in sentence for sentence in review), review


CLIMB = "".join(function(f"notrace int up{n}(void)", f"up{n - 1}();") for n in range(1, 6))


@pytest.mark.parametrize(
    ("strategy", "fix", "more", "reason"),
    [
        (HOIST, None, {DRIVER: "struct ops o = { .wait = dial_wait };\n"}, "is no function"),
        (HOIST, None, {CORE: function("void f(void)", "later(spin);")}, "takes the address"),
        (HOIST, None, {ENTRY: "\tcall dial_wait\n"}, "assembly code in"),
        (HOIST, None, {OTHER: function("void f(void)", 'asm("call dial_wait");')}, "Assembly"),
        (HOIST, None, {OTHER: function("int __weak dial_wait(int t)", ";")}, "another definition"),
        (HOIST, None, {CORE: function("notrace int up0(void)", "spin(1);") + CLIMB}, "at most 5"),
        (
            HOIST,
            None,
            {CORE: function("noinstr void f(void)", "spin(1);") + function("void g(void)", "f();")},
            "is noinstr",
        ),
        (
            HOIST,
            None,
            {OTHER: "#define DIAL(x) dial_##x(1)\n" + function("void f(void)", "DIAL(wait);")},
            "may paste the name",
        ),
        (HOIST, [behind(CORE, "spin(int ticks)\n{\n", "\tstatic int n;\n")], {}, "static variable"),
        (CONFINE, [(HEADER, "MAX 16", "MAX 8")], {CORE: "int slots[DIAL_MAX];\n"}, "no function"),
        (
            CONFINE,
            [(HEADER, "MAX 16", "MAX 8")],
            {CORE: "#if DIAL_MAX > 9\n#endif\n"},
            "no function",
        ),
        (CONFINE, None, {DRIVER: "#undef DIAL_MAX\n#define DIAL_MAX 2\n"}, "mean something else"),
        (FROM_LIB, [(LIB, "times(n);", "times(n + seed);")], {LIB: "static int seed;\n"}, "seed"),
        (
            FROM_LIB,
            [*FIXES[FROM_LIB], (LIB, "(up)", "(down)")],
            {LIB: "MODULE_ALIAS(up);\n"},
            "loses",
        ),
        (TABLE, None, {CORE: function("const int *f(void)", "return steps;")}, "hands out"),
        (TABLE, None, {CORE: function("void f(struct d *d)", "d->p = &steps[1];")}, "hands out"),
        (
            TABLE,
            [(CORE, ".now = ", ".later = ")],
            {CORE: "const struct ops o = { .now = up };\n" + function("void f(void)", "use(&o);")},
            "hands out",
        ),
        (TABLE, None, {CORE: "const int *all = steps;\n"}, "is no function"),
        (
            EXPORT,
            [exporting(OTHER, "}\n", "lever_pull"), (DRIVER, "knob->n);", "lever_pull(n));")],
            {},
            "knob can be loaded without",
        ),
        (KEY, None, {HEADER: "#define dial_is_loud() 0\n#undef dial_is_loud\n"}, "same name"),
        (KEEP, [(CORE, "static int turns", "static long turns")], {}, "would be lost"),
        (KEEP, [*FIXES[KEEP], before(CORE, "static const", "static int turns;\n")], {}, "be lost"),
    ],
)
def test_what_would_leave_old_code_or_change_a_meaning_is_refused(
    tmp_path, strategy, fix, more, reason
):
    with pytest.raises(Refused, match=reason) as refusal:
        carry_out(task_for(tmp_path, strategy, fix, more))
    assert not isinstance(refusal.value, NotApplicable)


WRONG = {
    HOIST: [
        (CORE, "if (broken)", "if (!broken)"),
        (CORE, "-EINVAL", "-ENOMEM"),
        (CORE, "return livesmith_spin(ticks)", "return spin(ticks)"),
        (CORE, "return ticks - 1", "return ticks - 2"),
        (CORE, "return spin(ticks)", "return livesmith_spin(ticks)"),
        (CORE, "\nint livesmith_dial_wait(int ticks)\n{\n\treturn livesmith_spin(ticks);\n}", ""),
        (CORE, "int __sched dial_wait(int ticks)\n{\n\treturn spin(ticks);\n}", ""),
        (CORE, "turns++;", ""),
        (CORE, '".sched.text"', '".data"'),
        (DRIVER, "= livesmith_dial_wait(n)", "= dial_wait(n)"),
        (DRIVER, "= livesmith_dial_wait(n)", "= livesmith_dial_wait(n + 1)"),
        (DRIVER, "= livesmith_dial_wait(n)", "= livesmith_spin(n)"),
        (DRIVER, "(int ticks);", "(long ticks);"),
        (OTHER, "return n", "return 0"),
        (ENTRY, "ret", "nop"),
    ],
    CONFINE: [
        (CORE, "return livesmith_dial_fits(n) ?", "return dial_fits(n) ?"),
        (DRIVER, "&& livesmith_dial_fits(b)", "&& dial_fits(b)"),
        (DRIVER, "return livesmith_dial_pair_fits(n", "return dial_pair_fits(n"),
        (DRIVER, "\tif (broken)\n\t\treturn -EINVAL;\n", ""),
        (DRIVER, "int knob_ring", "#define broken 0\nint knob_ring"),
        (DRIVER, "int knob_ring", "#include <linux/other.h>\nint knob_ring"),
        (HEADER, "MAX 16", "MAX 17"),
    ],
    FROM_LIB: [
        (CORE, "FACTOR 3", "FACTOR 4"),
        (CORE, "n * livesmith_FACTOR", "n * FACTOR"),
        (CORE, "return livesmith_times(n)", "return times(n)"),
        (CORE, ": livesmith_scale(n)", ": scale(n)"),
        (LIB, "#define", "/* A remark. */\n#define"),
    ],
    TABLE: [
        (CORE, "1, 2, 3", "1, 2, 5"),
        (CORE, "const int livesmith_steps", "int livesmith_steps"),
        (CORE, "return livesmith_steps[n]", "return steps[n]"),
    ],
    EXPORT: [
        (CORE, "static int dial_step", "int dial_step"),
        (
            CORE,
            "livesmith_dial_step(int n)\n{\n\treturn steps[n]",
            "livesmith_dial_step(int n)\n{\n\treturn 0",
        ),
        (DRIVER, "livesmith_dial_step(n));", "knob->n);"),
    ],
    KEY: [
        (DRIVER, "static_key_enabled(&loud)", "!static_key_enabled(&loud)"),
        (DRIVER, "static_key_enabled(&loud)", "static_key_enabled(&other)"),
        (DRIVER, "KEY(knob_bell)", "KEY(other_bell)"),
        (DRIVER, BELL, "KPATCH_STATIC_CALL(knob_bell)"),  # which calls a NULL target
        (DRIVER, BELL, "RELOC_HIDE(&STATIC_CALL_TRAMP(knob_bell), 0)"),  # which traps with IBT
        (DRIVER, "\tif (broken)\n\t\treturn -EINVAL;\n", ""),
    ],
    KEEP: [
        (CORE, "; 0; }", "; turns++; }"),
        (CORE, "RELOC_HIDE(0L", "RELOC_HIDE(1L"),
        (CORE, 'volatile(""', 'volatile("cli"'),
        (CORE, "static int turns;", "static int turns = 1;"),
        (CORE, ": scale(n)", ": spin(n)"),
        (CORE, "ticks - 1", "ticks"),
    ],
}


@pytest.mark.parametrize("strategy", WRONG)
def test_the_checker_finds_every_tampered_workaround_wrong(tmp_path, strategy):
    context = task_for(tmp_path, strategy)
    right = STRATEGIES[context.plan.strategy](context)
    assert not judge(context.tree, right.tree, right.declared).faults
    wrong = [(edit, tampered(right, *edit)) for edit in WRONG[strategy]]
    for left_out in right.declared.copied or ():
        claims = tuple(claim for claim in right.declared.copied if claim != left_out)
        wrong.append((left_out, replace(right, declared=replace(right.declared, copied=claims))))
    assert [what for what, p in wrong if not judge(context.tree, p.tree, p.declared).faults] == []


@pytest.mark.parametrize("strategy", WRONG)
def test_no_mutant_of_a_workaround_is_proven(tmp_path, strategy):
    context = task_for(tmp_path, strategy)
    right = STRATEGIES[context.plan.strategy](context)
    spoilt = [
        right.tree.edited({path: text})
        for path in right.tree.changed
        for _, text in mutation.mutants(context.target.read(path), right.tree.read(path))
    ]
    proven = [t for t in spoilt if judge(context.tree, t, right.declared).answer == "proven"]
    assert spoilt or strategy == KEEP
    assert [tree.diff() for tree in proven] == []


def test_the_checker_finds_a_user_that_a_proposal_never_saw(tmp_path):
    proposal = STRATEGIES["confine_header"](task_for(tmp_path / "a", CONFINE))
    more = {OTHER: "#include <linux/dial.h>\n" + function("int f(void)", "dial_pair_fits(1, 2);")}
    context = task_for(tmp_path / "b", CONFINE, more=more)
    [fault] = judge(
        context.tree, context.tree.edited(proposal.tree.texts), proposal.declared
    ).faults
    assert "f in net/lever.c would go on using the old dial_pair_fits" in fault


PIECES = ["f", "ff", "f1", "(", ".", "->", " ", "\n", '"f"', "'f'", "/* f */", "// f\n", "struct "]


@settings(max_examples=100)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map(" ".join))
def test_renaming_touches_only_that_name_and_no_member_string_or_comment(text):
    tokens = [token for token, _ in tokenize(text)]
    expected = [
        "g" if token == "f" and last not in (".", "->", "struct") else token
        for last, token in zip(["", *tokens], tokens, strict=False)
    ]
    renamed = respelled(text, {"f": "g"})
    assert [token for token, _ in tokenize(renamed)] == expected
    assert renamed.count("/* f */") == text.count("/* f */")
