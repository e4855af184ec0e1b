from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_contracts.exercise import CheckOutcome, LineEvidence, LineSeen, LineState
from livesmith_kernel.patch import unified_diff
from livesmith_reporter.marked_diff import Mark, lines_of, marked, with_gutter

# Some look like a diff's own lines once they have a sign before them.
SOURCE = st.builds(
    lambda lines, end: "\n".join(lines) + end,
    st.lists(st.sampled_from([*"abcdef", "", "++ b/y.c", "-- a/y.c", "@@ -1 +9 @@", "\f", "\\"])),
    st.sampled_from(["", "\n"]),
)


@settings(derandomize=True, max_examples=150)
@given(st.dictionaries(st.sampled_from(["x.c", "b/x.c", "y.c"]), st.tuples(SOURCE, SOURCE)))
def test_each_added_line_gets_the_mark_of_its_own_file_and_number(files):
    patch = "".join(unified_diff(name, *sides) for name, sides in files.items()).encode()
    texts, seen = {}, []
    for name, (_, after) in files.items():
        for number, text in enumerate(after.split("\n"), 1):
            texts[f"ran under {name}:{number}"] = text
            seen.append(
                LineSeen(file=name, line=number, text=text, state="ran", under=f"{name}:{number}")
            )
    rows = marked(patch, LineEvidence(lines=seen))
    assert sorted(mark.words for _, mark in rows if mark) == sorted(texts)
    rows = rows[: len(lines_of(patch))]
    assert all(line[1:] == texts[mark.words] for line, mark in rows if mark)
    headers = sum(before != after for before, after in files.values())
    assert sum(line.startswith("+") and not mark for line, mark in rows) == headers


def test_a_mark_stands_only_beside_the_very_line_that_was_watched():
    patch = unified_diff("x.c", "a\n", "a\nb\n/* c */\nd\n").encode()
    watched = [(1, "a", "not_run"), (2, "b", "no_code"), (4, "other", "ran")]
    lines = [LineSeen(file="x.c", line=n, text=text, state=state) for n, text, state in watched]
    assert with_gutter(patch, LineEvidence(lines=lines))[-5:] == [
        "did not run |  a",
        "no code     | +b",
        "            | +/* c */",
        "            | +d",
        "ran         |  x.c:4: other",
    ]
    assert with_gutter(patch, None)[-1] == "+d"


def test_each_state_and_outcome_reads_differently_and_only_a_check_rejects():
    line = {"file": "x.c", "line": 1, "text": "t", "under": "w"}
    words = {state: Mark.of(LineSeen(**line, state=state)).words for state in LineState}
    assert len(set(words.values())) == len(LineState)
    assert [state for state in words if "under w" in words[state]] == [LineState.RAN]
    for rejects in (True, False):
        said = {
            Mark.of(LineSeen(**line, state="ran", check=outcome, rejects=rejects)).check
            for outcome in CheckOutcome
        }
        assert len(said) == len(CheckOutcome)
        assert any("rejected" in each for each in said) == rejects
