from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.apply import apply
from livesmith_kernel.merge import Conflicts, merge
from livesmith_kernel.patch import parse, unified_diff

LINES = [f"\tline{number}();\n" for number in range(40)]
SOURCE = "".join(LINES)


def edited(edits):
    return "".join("".join(edits.get(number, [line])) for number, line in enumerate(LINES))


def patch(edits):
    return unified_diff("net/a.c", SOURCE, edited(edits))


def result_of(text, source=SOURCE):
    application = apply(parse(text), lambda path: source)
    assert application.clean
    return application.after["net/a.c"]


@given(
    st.dictionaries(
        st.integers(0, 19), st.tuples(st.sampled_from("abc"), st.integers(0, 3)), min_size=1
    )
)
def test_edits_that_do_not_meet_are_all_made(plan):
    edits = {
        2 * place: (owner, [f"new {place}.{n}\n" for n in range(count)])
        for place, (owner, count) in plan.items()
    }
    patches = {
        name: patch({at: lines for at, (owner, lines) in edits.items() if owner == name})
        for name in {owner for owner, _ in edits.values()}
    }
    assert result_of(merge(patches)) == edited({at: lines for at, (_, lines) in edits.items()})


def test_an_edit_that_two_fixes_share_is_made_once():
    shared = {5: ["check\n", LINES[5]]}
    merged = merge({"a": patch(shared), "b": patch(shared | {8: []})})
    assert result_of(merged) == edited(shared | {8: []})


@given(st.dictionaries(st.integers(3, 12), st.sampled_from("abc"), min_size=1))
def test_adjacent_lines_that_are_each_replaced_by_one_are_merged(owners):
    edits = {at: [f"new {at}\n"] for at in owners}
    patches = {
        name: patch({at: edits[at] for at in owners if owners[at] == name})
        for name in set(owners.values())
    }
    assert result_of(merge(patches)) == edited(edits)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({5: ["ours;\n"]}, {5: ["check;\n", LINES[5]]}),
        ({5: ["ours;\n"]}, {6: ["check;\n", LINES[6]]}),
        ({5: ["ours;\n"]}, {6: ["x;\n", "theirs;\n"]}),
        ({5: ["x;\n", "ours;\n"]}, {6: []}),
        ({5: []}, {6: []}),
    ],
)
def test_edits_that_meet_in_an_order_which_the_source_gives_are_merged(ours, theirs):
    both = ours | theirs | ({5: ["check;\n", "ours;\n"]} if 5 in theirs else {})
    for patches in permutations([patch(ours), patch(theirs)]):
        assert result_of(merge(dict(zip("ab", patches, strict=True)))) == edited(both)


@pytest.mark.parametrize(
    ("ours", "theirs", "why"),
    [
        ({5: ["ours;\n"]}, {5: ["theirs;\n"]}, "same lines"),
        ({5: ["ours;\n"]}, {4: ["x;\n"], 5: ["y;\n"]}, "same lines"),
        ({5: [], 6: []}, {6: ["\tx;\n", LINES[6]]}, "same lines"),
        ({5: ["\tx;\n", LINES[5]]}, {5: ["\ty;\n", LINES[5]]}, "no known order"),
        ({5: ["ours;\n", "x;\n"]}, {6: ["y;\n", "theirs;\n"]}, "no known order"),
        ({5: ["\tif (x)\n"]}, {6: ["\ty;\n", LINES[6]]}, "inside a statement"),
        ({5: ["\tif (x)\n", LINES[5]]}, {5: []}, "inside a statement"),
        ({5: ["\treturn f();\n"]}, {6: ["\tunlock();\n", LINES[6]]}, "jumps over"),
        ({1: [LINES[5], LINES[1]], 5: []}, {5: ["\tcheck();\n", LINES[5]]}, "moves"),
    ],
)
def test_edits_that_overlap_or_whose_order_matters_are_named(ours, theirs, why):
    with pytest.raises(Conflicts) as conflicts:
        merge({"a": patch(ours), "b": patch(theirs), "c": patch({30: []})})
    (conflict,) = conflicts.value.found
    assert (conflict.patches, conflict.file) == (("a", "b"), "net/a.c")
    assert why in conflict.why


def test_a_blank_line_does_not_give_two_new_statements_an_order():
    hunk = "--- a/a.c\n+++ b/a.c\n@@ -1,3 +1,5 @@\n \tf();\n{} \tg();\n"
    with pytest.raises(Conflicts):
        merge({"a": hunk.format("+\n+\tuse(p);\n \n"), "b": hunk.format(" \n+\tfree(p);\n+\n")})


def test_the_same_line_of_a_run_of_equal_ones_is_removed_once():
    hunk = "--- a/net/a.c\n+++ b/net/a.c\n@@ -1,5 +1,4 @@\n f;\n{} g;\n"
    patches = {"a": hunk.format("-x;\n x;\n x;\n"), "b": hunk.format(" x;\n x;\n-x;\n")}
    assert result_of(merge(patches), "f;\nx;\nx;\nx;\ng;\n") == "f;\nx;\nx;\ng;\n"


def function(name, value=0):
    return f"static int {name}(void)\n{{\n\tstep({name});\n\treturn {value};\n}}\n\n"


FUNCTIONS = [function(f"old{number}") for number in range(4)]
FILE = "".join(FUNCTIONS)


def adding(place, text):
    return unified_diff("net/a.c", FILE, "".join((*FUNCTIONS[:place], text, *FUNCTIONS[place:])))


@given(
    st.lists(
        st.tuples(st.integers(1, 4), st.lists(st.sampled_from("pqrs"), min_size=1, unique=True)),
        min_size=2,
        max_size=3,
    )
)
def test_a_helper_that_several_fixes_copy_is_there_once_and_above_each_use(fixes):
    patches = {
        str(index): adding(place, f"/* From commit {index}. */\n" + "".join(map(function, names)))
        for index, (place, names) in enumerate(fixes)
    }
    merged = result_of(merge(patches), FILE) + function("old4")
    for place, names in fixes:
        for name in names:
            assert merged.count(f" {name}(") == merged.count(function(name).strip()) == 1
            assert merged.index(f" {name}(") < merged.index(f" old{place}(")
    assert all(old.strip() in merged for old in FUNCTIONS)


@pytest.mark.parametrize(
    ("ours", "theirs", "place", "why"),
    [
        (function("p"), function("p", 1), 3, "define p differently"),
        ("#define MOST 1\n", "#define MOST 2\n", 3, "define MOST differently"),
        ("static int n;\n", "static int n = 1;\n", 3, "define n differently"),
        ("#define step() other()\n", function("p"), 1, "only one makes it a macro"),
        ("#undef step\n", function("p"), 1, "no known order"),
        ("#ifdef X\n", function("p"), 1, "no known order"),
        ("out:\n\tp();\n", "fail:\n\tq();\n", 1, "no known order"),
    ],
)
def test_definitions_that_differ_or_change_each_other_are_named(ours, theirs, place, why):
    with pytest.raises(Conflicts) as conflicts:
        merge({"a": adding(1, ours), "b": adding(place, theirs)})
    assert why in conflicts.value.found[0].why


def test_a_macro_of_several_lines_stays_whole_when_the_helper_below_it_goes():
    macro = "#define TWICE(x) \\\n\t((x) * 2)\n"
    merged = merge({"a": adding(1, function("p")), "b": adding(3, macro + function("p"))})
    assert macro in result_of(merged, FILE) and result_of(merged, FILE).count(" p(") == 1


def test_two_fixes_cannot_make_the_same_file_differently():
    with pytest.raises(Conflicts):
        merge({name: unified_diff("net/a.c", None, function(name)) for name in "pq"})


def test_a_new_file_and_a_missing_final_newline_survive():
    created = unified_diff("net/a.c", None, "one\ntwo")
    assert result_of(merge({"a": created, "b": created}), None) == "one\ntwo"
