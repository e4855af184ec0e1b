"""The checker on single patches. test_checker_mutants.py puts it through hundreds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.conditions import normal
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.tokens import tokens_of
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.check.judge import judge
from tests.support.toy import edit

PATH = "net/part.c"
HEADER = "#define EINVAL 22\nvoid dget(int *d), dput(int *d), up(int *s), down(int *s);\n"
HEADER += "int fill(struct box *b, int len);\nvoid grab_lock(int *l), grab_unlock(int *l);\n"
TARGET = """\
#include "local.h"

static int store(struct box *b, int len)
{
	int err;

	trace(b);
	grab_lock(&b->lock);
	b->count++;
	err = fill(b, len);
	b->used = len;
	grab_unlock(&b->lock);
	return err;
}

static int other(struct box *b)
{
	return b->count;
}

static int size(struct box *b)
{
	return b->size;
}
"""
UPSTREAM = TARGET.replace("b->used = len;", "b->used = len;\n\tb->stamp = 1;").replace(
    "trace(b);", "trace(b, len);"
)
CHECK = "\tif (len > b->size) {\n\t\tgrab_unlock(&b->lock);\n\t\treturn -EINVAL;\n\t}\n"
USE = "\terr = fill(b, len);\n"
FIXED = TARGET.replace(USE, CHECK + USE)


@pytest.fixture
def verdict(toy):
    def run(result, *, target=TARGET, upstream=UPSTREAM, added=CHECK, rules=(), also=None):
        (toy.tree / PATH).write_text(target)
        (toy.tree / "net/local.h").write_text(HEADER)
        fix = PatchedTree.of(
            parse(unified_diff(PATH, upstream, upstream.replace(USE, added + USE))), toy
        )
        assert fix.rejected
        return judge(fix, PatchedTree(toy, {PATH: result, **(also or {})}), Correspondence(rules))

    return run


@pytest.mark.parametrize(
    "result",
    [
        FIXED,
        FIXED.replace("\tif (len >", "\t/* too long */\n\tif (len\n\t    >"),
        FIXED.replace("len > b->size", "unlikely(!(b->size >= len))"),
        FIXED.replace('"local.h"\n', '"local.h"\n#include <linux/gadget.h>\n'),
    ],
)
def test_the_fix_between_its_own_neighbours_is_proven(verdict, result):
    found = verdict(result)
    assert (found.answer, found.differences) == ("proven", ()) and found.shown


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        (CHECK, "", "loses `if (len > b->size)`"),
        ("len > b->size", "len <= b->size", "is the opposite"),
        ("len > b->size", "0", "is the opposite"),
        ("\t\tgrab_unlock(&b->lock);\n", "", "loses `grab_unlock"),
        ("\t\treturn -EINVAL;\n", "", "loses `return -EINVAL"),
        ("\t\tgrab_unlock(", "\t\tgrab_lock(", "is the opposite"),
        (CHECK + USE, USE + CHECK, "comes after the use"),
        (CHECK, f"\tif (0)\n{CHECK}", "never runs"),
    ],
)
def test_a_patch_that_loses_or_inverts_the_fix_is_wrong(verdict, old, new, why):
    assert old in FIXED
    found = verdict(FIXED.replace(old, new, 1))
    assert why in " ".join(found.faults) and not found.shown


@pytest.mark.parametrize(
    ("old", "new", "why"),
    [
        ("-EINVAL", "-ENOMEM", "`return -ENOMEM` in place of `return -EINVAL`"),
        ("len > b->size", "len > box_size(b)", "in place of `if (len > b->size)`"),
        ("\t\treturn -EINVAL;\n\t}\n", "\t}\n\treturn -EINVAL;\n", "under other conditions"),
        ("\t}\n" + USE, USE + "\t}\n", "under other conditions"),
        (CHECK, f"#if 0\n{CHECK}#endif\n", "adds `#if 0`"),
        (CHECK, f"{CHECK}\tlen *= 2;\n", "adds `len *= 2"),
        (CHECK, f"\t{{\n\tint len = 0;\n{CHECK}\t}}\n", "`int len`"),
        ("\tb->count++;\n", "", "drops `b->count++`"),
        ("return b->count;", "return 0;", "other()"),
        ('"local.h"\n', '"local.h"\n#define EINVAL 0\n', "adds EINVAL"),
        ('"local.h"\n', '"local.h"\n#include "core.c"\n', "adds #include"),
        ('#include "local.h"\n', "", "removes #include"),
        ("static int store", "#ifdef NEVER\nstatic int store", "store()"),
    ],
)
def test_any_other_difference_is_stated(verdict, old, new, why):
    assert old in FIXED
    found = verdict(FIXED.replace(old, new, 1))
    assert why in " ".join(found.differences) and found.answer != "proven"


def test_a_change_to_another_file_is_stated(verdict):
    assert "text_length" in verdict(FIXED, also={"lib/text.c": ""}).differences[0]


@pytest.mark.parametrize(("ours", "theirs"), [("dput", "dget"), ("up", "down")])
@pytest.mark.parametrize("is_declared", [False, True])
def test_a_get_for_a_put_is_wrong_whatever_is_declared(verdict, ours, theirs, is_declared):
    rule = Substitution(kind="helper", upstream=ours, target=theirs, basis="api_history")
    result = TARGET.replace(USE, f"\t{theirs}(b->held);\n{USE}")
    found = verdict(result, added=f"\t{ours}(b->held);\n", rules=(rule,) * is_declared)
    assert found.answer == "wrong"


def test_two_places_that_fit_alike_are_not_proven(verdict):
    block = TARGET[TARGET.index("\ttrace(b);") : TARGET.index("\treturn err;")]
    twice = TARGET.replace(block, block + block)
    found = verdict(twice.replace(USE, CHECK + USE, 1), target=twice)
    assert "fits two places" in " ".join(found.differences) and not found.faults


@pytest.mark.parametrize("is_first", [False, True])
def test_beside_a_statement_of_the_targets_own_neither_order_is_proven(verdict, is_first):
    own = "\tnotify(b);\n"
    result = TARGET.replace(USE, (CHECK + own if is_first else own + CHECK) + USE)
    found = verdict(result, target=TARGET.replace(USE, own + USE))
    assert found.answer == "unproven" and "`notify(b)`" in found.differences[-1]


@pytest.mark.parametrize("is_first", [False, True])
def test_beside_an_independent_statement_either_order_is_proven(verdict, is_first):
    own, added = "\tb->seen = 1;\n", "\tb->limit = len;\n"
    result = TARGET.replace(USE, (added + own if is_first else own + added) + USE)
    assert verdict(result, target=TARGET.replace(USE, own + USE), added=added).answer == "proven"


def test_a_lock_that_the_target_does_not_take_leaves_a_doubt(verdict):
    target = TARGET.replace("\tgrab_lock(&b->lock);\n", "")
    found = verdict(target.replace(USE, CHECK + USE), target=target)
    assert any("expects `grab_lock(&b->lock)`" in doubt for doubt in found.differences)


@pytest.mark.parametrize(
    ("upstream", "target"),
    [("EINVAL", "ENOMEM"), ("len", "err"), ("b->size", "0")],
)
@pytest.mark.parametrize("basis", ["api_history", "fix_context", "declaration", "memory"])
def test_a_proposers_word_for_a_substitution_proves_nothing(verdict, upstream, target, basis):
    rule = Substitution(kind="helper", upstream=upstream, target=target, basis=basis)
    found = verdict(TARGET.replace(USE, CHECK.replace(upstream, target) + USE), rules=(rule,))
    assert f"writes `{upstream}` as `{target}`" in found.differences[0]


def test_a_known_change_of_the_api_is_proven_without_being_declared(verdict):
    result = TARGET.replace(USE, f"\tdel_timer(&b->timer);\n{USE}")
    target = TARGET + "int del_timer(int *timer);\n"
    added = "\ttimer_delete(&b->timer);\n"
    found = verdict(result + "int del_timer(int *timer);\n", target=target, added=added)
    assert found.answer == "proven" and found.substitutions[0].basis == "api_history"


@pytest.fixture
def shadowed(toy):
    """A fix that adds a field and a check of it, and a patch with a shadow variable for that."""
    check = "\tif (g->dead)\n\t\treturn -ENODEV;\n"
    fix = edit(toy, "include/linux/gadget.h", "\tint id;\n", "\tint id;\n\tbool dead;\n")
    fix += edit(toy, "net/core.c", "\tprepare(g);\n", f"{check}\tprepare(g);\n")
    tree = PatchedTree.of(parse(fix), toy)
    rule = Substitution(kind="equivalent", upstream="g->dead", target="is_dead(g)", basis="guess")

    def run(old="", new=""):
        text = tree.read("net/core.c").replace("g->dead", "is_dead(g)").replace(old, new, 1)
        return judge(tree, PatchedTree(toy, {"net/core.c": text}), Correspondence((rule,)))

    return run


def test_a_fix_is_followed_through_a_shadow_variable_and_is_not_proven(shadowed):
    found = shadowed()
    assert found.answer == "unproven" and len(found.differences) == 2
    assert "writes `g->dead` as `is_dead(g)`" in found.differences[0]
    assert "lacks `bool dead`" in found.differences[1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("is_dead", "!is_dead"),
        ("\tif (is_dead(g))\n\t\treturn -ENODEV;\n", ""),
        ("return -ENODEV", ""),
    ],
)
def test_a_check_that_is_lost_on_its_way_to_a_shadow_variable_is_wrong(shadowed, old, new):
    assert shadowed(old, new).answer == "wrong"


@pytest.mark.parametrize(
    ("a", "b", "same"),
    [
        ("!p || n > g->max", "unlikely((p == NULL) || (g->max < n))", True),
        ("a->b != NULL && x", "a->b && x", True),
        ("a > b", "a < b", False),
        ("a > b", "b <= a", False),
        ("!(a || b > c)", "!a && b <= c", True),
        ("!a & b", "!(a & b)", False),
        ("!a == b", "a != b", False),
        ("a || b", "b || a", False),
        ("(a || b) && c", "a || b && c", False),
        ("a + b == NULL", "!a + b", False),
        ("(p = f()) || q", "p = f() || q", False),
        ("a & 1 > b", "b < a & 1", False),
    ],
)
def test_only_exact_equivalents_are_the_same_check(a, b, same):
    assert (normal(tokens_of(a)) == normal(tokens_of(b))) is same


def _joined(parts):
    operators = st.sampled_from(["&&", "||", "==", "!=", "<", ">", "<=", ">="])
    return st.one_of(
        st.builds("({})".format, parts),
        st.builds("!({})".format, parts),
        st.builds("({}) {} ({})".format, parts, operators, parts),
    )


def _value(tokens, a, b):
    text = " ".join({"&&": "and", "||": "or", "!": "no"}.get(token, token) for token in tokens)
    return bool(eval(text, {"a": a, "b": b, "no": lambda value: not value}))


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from(["a", "b", "0", "1"]), _joined, max_leaves=6), st.booleans())
def test_a_condition_is_true_just_when_its_normal_form_is(text, negated):
    form = normal(tokens_of(text), negated=negated)
    for a, b in ((0, 0), (0, 1), (1, 0), (1, 1)):
        assert _value(form, a, b) == (_value(tokens_of(text), a, b) != negated)


def both(toy, before, fixed, patched, upstream=lambda text: text):
    (toy.tree / PATH).write_text(before)
    fix = PatchedTree.of(parse(unified_diff(PATH, upstream(before), upstream(fixed))), toy)
    assert judge(fix, PatchedTree(toy, {PATH: fixed})).answer == "proven"
    return judge(fix, PatchedTree(toy, {PATH: patched})).answer


def test_the_braces_of_a_table_count(toy):
    table = "static const struct pair pairs[] = {{\n\t{{ 1,\n{}}};\n".format
    assert both(toy, table("\t},\n"), table("\t2 },\n"), table("\t},\n\t{ 2 },\n")) == "unproven"


def test_a_new_macro_must_stand_above_its_users_and_be_compiled(toy):
    macro, anchor = "#define fill(b, len) safe_fill(b, len)\n", '"local.h"\n'
    fixed = TARGET.replace(anchor, anchor + macro)
    for patched in (TARGET + macro, fixed.replace(macro, f"#ifdef NEVER\n{macro}#endif\n")):
        answer = both(toy, TARGET, fixed, patched, lambda text: text.replace("local.h", "near.h"))
        assert answer == "unproven"


@pytest.mark.parametrize("call", ["get_user(len, b->from)", "CHECK(b)"])
def test_nothing_changes_places_with_what_may_be_a_macro_that_writes_or_returns(toy, call):
    before, added = TARGET.replace(USE, f"\t{call};\n"), "\terr = len;\n"
    fixed, patched = (
        before.replace(f"\t{call};\n", s) for s in (f"{added}\t{call};\n", f"\t{call};\n{added}")
    )
    assert both(toy, before, fixed, patched) == "unproven"


def test_another_member_in_the_context_is_no_rename_if_the_target_has_both(verdict):
    upstream = UPSTREAM.replace("b->count++", "b->size++")
    found = verdict(FIXED.replace("len > b->size", "len > b->count"), upstream=upstream)
    assert found.answer == "unproven"


def test_nesting_past_the_limit_is_not_proven(toy):
    deep = TARGET.replace(USE, "\tif (len)\n" * 300 + USE)
    (toy.tree / PATH).write_text(TARGET)
    found = judge(
        PatchedTree(toy, {PATH: deep}), PatchedTree(toy, {PATH: deep.replace("err = ", "")})
    )
    assert found.differences == ("store() is nested too deeply for the checker.",)


def test_a_block_is_not_proven_beside_any_error_path_that_ends_like_its_context(toy):
    step = "\terr = {}(b);\n\tif (err) {{\n\t\tcomplain(b);\n\t\treturn err;\n\t}}\n\n".format
    function = "int probe(struct box *b)\n{{\n\tint err;\n\n{}\treturn 0;\n}}\n".format
    rest = "".join(f"\tset_up(b, {n});\n" for n in range(30))
    (toy.tree / PATH).write_text(function(step("irq") + rest))
    upstream = step("irq") + rest + step("power")
    fix = unified_diff(PATH, function(upstream), function(upstream + step("announce")))
    early = PatchedTree(toy, {PATH: function(step("irq") + step("announce") + rest)})
    assert judge(PatchedTree.of(parse(fix), toy), early).answer == "unproven"


@pytest.mark.parametrize(
    ("old", "new"), [("trace(b);", "trace(b, len);"), ("static int other", "int other")]
)
def test_keeping_a_signature_that_the_fix_changes_is_not_wrong(toy, old, new):
    assert both(toy, TARGET, FIXED.replace(old, new), FIXED) == "unproven"
