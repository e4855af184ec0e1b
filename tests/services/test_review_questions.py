"""Doubts as questions, and patches as numbered lines."""

import ast
import re
from functools import cache
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith.main import app
from livesmith_contracts.advice import Strategy
from livesmith_kernel.patch import unified_diff
from livesmith_reporter.review import wording
from livesmith_reporter.review.hunks import differences, hunks_of
from livesmith_reporter.review.questions import merged
from livesmith_reporter.review.topics import UNKNOWN, Risk, classified, topics
from livesmith_reporter.web.commands import REMOTE
from livesmith_runtime.text import several_lines, shortened

ROOT = Path(__file__).parents[2]
# Of real candidates: their doubts, and the topics of their questions in order.
REAL = {
    block.split("\n")[0]: block.strip().split("\n")[1:]
    for block in (ROOT / "tests/data/doubts.txt").read_text().split("\n\n")
}
EVERY = [doubt for doubts in REAL.values() for doubt in doubts]


def asked(doubts):
    return merged(classified(doubt, "analysis") for doubt in doubts)


@pytest.mark.parametrize("heading", REAL)
def test_real_doubts_make_few_questions(heading):
    assert [question.topic.id for question in asked(REAL[heading])] == heading.split()[1:]


@given(st.lists(st.sampled_from(EVERY) | st.text(min_size=1), unique=True, max_size=12))
def test_no_doubt_is_lost_or_softened_and_the_worst_is_first(doubts):
    questions, rank = asked(doubts), list(Risk).index
    assert sorted(d.recorded for each in questions for d in each.doubts) == sorted(doubts)
    risks = [rank(each.topic.risk) for each in questions]
    assert risks == sorted(risks) and all(str(each).endswith("?") for each in questions)
    assert all(rank(q.topic.risk) <= rank(d.topic.risk) for q in questions for d in q.doubts)


def test_an_unknown_doubt_is_dangerous_and_a_mail_cannot_pass_for_a_mild_one():
    mild = "Unloading forgets p, so memory or a reference that it owns is never released."
    assert classified(mild, "analysis").topic.risk is Risk.SIDE_EFFECT
    assert classified(mild, "source").topic.risk is Risk.DANGEROUS
    unknown = classified(f"{mild} It also frees p twice.", "analysis")
    assert unknown.topic is UNKNOWN and unknown.said == unknown.recorded


@cache
def sentences_in_the_source():
    folders = ("services/patcher", "services/builder", "contracts")
    trees = (ast.parse(p.read_text()) for each in folders for p in (ROOT / each).rglob("*.py"))
    constants = (
        node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)
    )
    return "\n".join(node.value.lower() for node in constants if isinstance(node.value, str))


def test_each_pattern_has_words_that_some_check_still_says():
    def is_said(pattern):
        parts = [part.strip(" .,`").lower() for part in re.split(r"\w*\{\w+\}|\. |, ", pattern)]
        return any(
            part in sentences_in_the_source() for part in sorted(parts, key=len)[-2:] if part
        )

    patterns = [each.match for topic in topics() for each in topic.wordings]
    assert [pattern for pattern in patterns if not is_said(pattern)] == []
    assert set(wording.STRATEGIES) == set(Strategy)


LINES = st.lists(st.sampled_from(["a", "b", "", "-- a/x", "++ b/x", "@@ -1 +1 @@"]), max_size=20)


@given(LINES, LINES)
def test_each_line_has_its_number_in_the_source(old, new):
    patch = unified_diff("f.c", *("".join(f"{line}\n" for line in side) for side in (old, new)))
    hunks = hunks_of(patch.encode())
    for line in (line for hunk in hunks for line in hunk.lines):
        assert line.file == "f.c"
        assert line.old is None or old[line.old - 1] == line.text[1:]
        assert line.new is None or new[line.new - 1] == line.text[1:]
    assert bool(hunks) == (old != new) and not list(differences(hunks, hunks))


def test_a_flaw_in_a_rewrite_stands_alone_whatever_its_context():
    fix = hunks_of(unified_diff("f.c", "a\nz\n", "a\nif (n >= 4)\n\tout();\nz\n").encode())
    own = hunks_of(unified_diff("f.c", "q\nb\ny\n", "q\nb\nif (n > 4)\n  out();\ny\n").encode())
    [([theirs], [ours])] = differences(fix, own)
    assert (theirs.text, ours.text, ours.number) == ("+if (n >= 4)", "+if (n > 4)", 3)


def test_the_compilers_names_go_and_quoted_code_stays():
    said = "the target's f.part.0 and key.65 use get(_, p), in `a.part.1 = _` of struct s.cold"
    assert wording.plain(said) == (
        "this kernel's f and key use get(…, p), in `a.part.1 = _` of struct s.cold"
    )


@given(st.lists(st.sampled_from(["dev->name", " = ", "kfree(", "obj);", " "])), st.integers(20, 60))
def test_code_is_cut_between_words(parts, limit):
    code = " ".join(parts)
    cut = shortened(code, limit)
    assert len(cut) <= limit and code.startswith(cut.removesuffix("…"))
    assert set(re.findall(r"\w+", cut)) <= set(re.findall(r"\w+", code))


def test_a_reason_keeps_its_lines_and_nothing_that_a_terminal_acts_on():
    assert several_lines(" a\r\n\r\n  b \x1b[2J\r") == "a\n\n  b \ufffd[2J"


@pytest.mark.parametrize("name", REMOTE.split("|"))
def test_a_command_that_a_page_sends_to_its_server_can_go_there(name, capsys):
    app([name, "--help"], standalone_mode=False)
    assert "--server" in capsys.readouterr().out


def test_each_helper_that_generated_code_calls_by_name_is_linked_in_and_explained():
    def called(folder, pattern):
        texts = (path.read_text() for path in (ROOT / folder).rglob(pattern))
        return {name for text in texts for name in re.findall(r"(livesmith_[a-z_]+)\(", text)}

    helpers = called("services/patcher/livesmith_patcher/propose/state", "*.py")
    assert len(helpers) == 5 and helpers <= called("services/builder", "replacing.c")
    assert all(map(wording.purpose_of, helpers))
