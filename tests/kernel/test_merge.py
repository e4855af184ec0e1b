import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.apply import apply
from livesmith_kernel.merge import Conflicts, merge
from livesmith_kernel.patch import parse, unified_diff

LINES = [f"line {number}\n" for number in range(40)]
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
    "other",
    [
        {5: ["theirs\n"]},
        {4: ["x\n"], 5: ["y\n"]},
        {5: ["x\n", LINES[5]]},
        {6: ["x\n", "theirs\n"]},
        {6: []},
    ],
)
def test_edits_that_overlap_or_add_or_remove_where_they_meet_are_named(other):
    with pytest.raises(Conflicts) as conflicts:
        merge({"a": patch({5: ["ours\n"]}), "b": patch(other), "c": patch({30: []})})
    (conflict,) = conflicts.value.found
    assert (conflict.patches, conflict.file) == (("a", "b"), "net/a.c")


def test_a_new_file_and_a_missing_final_newline_survive():
    created = unified_diff("net/a.c", None, "one\ntwo")
    assert result_of(merge({"a": created, "b": created}), None) == "one\ntwo"
