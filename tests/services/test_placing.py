"""Hunks written for one kernel, placed in another. All of the source here is made up."""

import re
from contextlib import suppress

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from livesmith_contracts.advice import RewritePlan, Strategy
from livesmith_kernel.c.patterns import laid_out
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokenize, tokens_of
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.patched_tree import PatchedTree, RejectedHunk
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.backport.placing.hunks import follow_file, place_hunks
from livesmith_patcher.propose.backport.placing.lines import c_lines, text_of
from livesmith_patcher.propose.backport.placing.steps import MAX_LINES
from livesmith_patcher.propose.context import RewriteContext
from tests.support.toy import COMPILED, FILES, make_toy_target

PATH = "net/ring.c"
RING = """\
#include <linux/gadget.h>
#include "local.h"

struct ring {
	int head;
	int size;
	int mask;
};

static const struct ring_ops ops = {
	.open = ring_open,
	.close = ring_close,
};

/*
 * Copies one frame in.
 */
static int ring_put(struct ring *ring, struct frame *frame, int len)
{
	int slot;
	int err;

	err = ring_prepare(ring, frame);
	if (err)
		return err;

	spin_lock(&ring->lock);
	slot = ring->head & ring->mask;
	if (slot > ring->size && !ring->wraps)
		slot = 0;
	ring_copy(ring, slot,
		frame->data, len);
	ring->head += len;
	spin_unlock(&ring->lock);

	ring_notify(ring, slot);
	ring_account(ring, len);
	return 0;
}

static void ring_reset(struct ring *ring)
{
	ring_drain(ring, true);
	ring->head = 0;
}
"""
LOCK, UNLOCK = "\tspin_lock(&ring->lock);\n", "\tspin_unlock(&ring->lock);\n"
COPY, NOTIFY = "\tring_copy(ring, slot,\n", "\tring_notify(ring, slot);\n"
ACCOUNT, RESET = "\tring_account(ring, len);\n", "static void ring_reset"
CHECK = (LOCK, f"\tif (len > ring->size)\n\t\treturn -EINVAL;\n\n{LOCK}")
LOCKED_CHECK = (COPY, f"\tif (len > ring->size) {{\n\t{UNLOCK}\t\treturn -EINVAL;\n\t}}\n{COPY}")
CLAMP = ("ring->head += len;", "ring->head += min(len, ring->size);")
OTHER_MASK = ("head & ring->mask", "head % ring->size")
OTHER_NOTIFY = ("ring_notify(ring, slot)", "ring_notify(ring, slot, 0)")
PLAN = RewritePlan(
    attempt_index=2,
    input_failure="",
    target_change_id=None,
    strategy=Strategy.PLACE_HUNKS,
    reason="",
    semantic_must_keep=("all",),
)


def changed(text, *edits):
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    return text


def tokens(text):
    return [token for token, _ in tokenize(text)]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return make_toy_target(tmp_path_factory.mktemp("bare"))


def placed(target, upstream, fixed, text, path=PATH):
    """Every hunk goes through the scorer, even one that would apply."""
    hunks = parse(unified_diff(path, upstream, fixed))[0].hunks
    rejects = tuple(RejectedHunk(path, hunk, "mismatch") for hunk in hunks)
    tree = PatchedTree(target, {path: text}, rejects)
    return place_hunks(RewriteContext(tree, PLAN)).tree.read(path)


def backport(folder, upstream, fixed, files, label=None):
    """The changed files, and the checker's verdict on them."""
    target = make_toy_target(folder, files=FILES | files, compiled=COMPILED | {"ring.ko": [*files]})
    patch = unified_diff(PATH, upstream, fixed)
    fix = PatchedTree.of(
        parse(re.sub(r"@@ \w.*", f"@@ {label}", patch) if label else patch), target
    )
    proposal = follow_file(RewriteContext(fix, PLAN))
    tree = proposal.tree
    return {path: tree.read(path) for path in tree.changed}, judge(fix, tree, proposal.declared)


def drifted(folder, fixes, *drift):
    return backport(folder, RING, changed(RING, *fixes), {PATH: changed(RING, *drift)})


@pytest.mark.parametrize(
    ("fix", "drift"),
    [
        (("slot > ring", "slot >= ring"), ("!ring->wraps", "!ring_wraps(ring)")),
        (CHECK, ("\tif (err)\n\t\treturn err;\n", "\tif (err < 0)\n\t\treturn err;\n")),
        (CHECK, (LOCK, f"\t/* The reader takes it too. */\n{LOCK}")),
        (CLAMP, ("data, len);", "data, len, 0);")),
        (("\tint err;\n", "\tint err;\n\tint spare;\n"), ("\tint slot;\n", "\tlong slot, n;\n")),
        ((ACCOUNT, ""), OTHER_NOTIFY),
        (("\treturn 0;\n}", "\treturn len;\n}"), (ACCOUNT, f"{ACCOUNT}\tring_trim(ring);\n")),
        ((RESET, f"static int one(void)\n{{\n\treturn 1;\n}}\n\n{RESET}"), ("true", "false")),
        (('#include "l', '#include <linux/sections.h>\n#include "l'), ("gadget.h", "unused.h")),
        (("\tint mask;\n", "\tint mask;\n\tint tail;\n"), ("int size;", "long size;")),
        (("_close,\n", "_close,\n\t.poll = ring_poll,\n"), ("= ring_open", "= ring_start")),
        (("slot > ring", "slot >= ring"), ("\t\tslot = 0;", "\t\tslot = ring->first;")),
    ],
)
def test_drift_gives_the_targets_text_with_the_fix_and_no_doubt(tmp_path, fix, drift):
    after, verdict = drifted(tmp_path, [fix], drift)
    assert after == {PATH: changed(RING, fix, drift)}
    assert verdict.answer == "proven", verdict


HEAD = "\tring->head += len;\n"
PREPARE = "\terr = ring_prepare(ring, frame);\n"


@pytest.mark.parametrize(
    ("fix", "drift"),
    [
        (("slot > ring", "slot >= ring"), [("!ring->wraps", "len > 1")]),
        (CHECK, [OTHER_MASK]),
        ((HEAD, f"{HEAD}\tring->last = len;\n"), [(UNLOCK, f"\tring_flush(ring);\n{UNLOCK}")]),
        (
            ("account(ring, len)", "account(ring, len + 1)"),
            [(ACCOUNT, ""), (PREPARE, ACCOUNT + PREPARE)],
        ),
        (CLAMP, [("ring_put", "__ring_put"), ("\tint slot;\n", "")]),
        (
            CHECK,
            [
                (LOCK, f"\tring_hold(ring);\n\n{LOCK}"),
                ("\n\tring_hold(ring);\n", "\tring_hold(ring);\n"),
            ],
        ),
    ],
    ids=[
        "both edit a line",
        "other context",
        "own line at the place",
        "moved line",
        "renamed function",
        "own call",
    ],
)
def test_a_guess_is_made_and_the_checker_doubts_it(tmp_path, fix, drift):
    after, verdict = drifted(tmp_path, [fix], *drift)
    assert tokens(after[PATH]) == tokens(changed(RING, *drift, fix))
    assert verdict.answer == "unproven", verdict


@pytest.mark.parametrize(
    ("fix", "drift", "kind"),
    [
        ((NOTIFY, f"{NOTIFY}\tring_mark(ring, slot);\n"), ("slot", "index"), "variable"),
        ((ACCOUNT, f"{ACCOUNT}\tring_notify(ring, 0);\n"), ("ring_notify", "ring_wake"), "helper"),
        ((UNLOCK, f"\tring_mark(ring->head);\n{UNLOCK}"), ("head", "top"), "field"),
    ],
)
def test_a_rename_that_the_context_shows_reaches_the_added_lines(tmp_path, fix, drift, kind):
    after, verdict = drifted(tmp_path, [fix], drift)
    assert after == {PATH: changed(RING, fix, drift)}
    assert {(s.kind, s.basis) for s in verdict.substitutions} == {(kind, "fix_context")}


def test_a_new_exit_unlocks_as_the_target_does(tmp_path):
    fixes, drift = [LOCKED_CHECK, CLAMP], ("lock(&", "lock_bh(&")
    assert drifted(tmp_path, fixes, drift)[0] == {PATH: changed(RING, *fixes, drift)}


def test_a_block_that_the_target_has_closed_already_is_not_closed_twice(bare):
    def text(*body):
        inner = "".join(f"\t\t{line};\n" for line in body)
        return changed(RING, ("(err)\n\t\treturn err;\n", f"(err) {{\n{inner}\t}}\n"))

    result = placed(bare, RING, text("undo(frame)", "return err"), text("note()", "return err"))
    assert result in (
        text("note()", "undo(frame)", "return err"),
        text("undo(frame)", "note()", "return err"),
    )


def test_an_argument_that_the_context_lacks_is_dropped_from_the_added_call(tmp_path):
    upstream = changed(RING, ("notify(ring, slot)", "notify(ring, slot, frame)"))
    fixed = changed(upstream, (ACCOUNT, f"{ACCOUNT}\tring_notify(ring, 0, frame);\n"))
    after, verdict = backport(tmp_path, upstream, fixed, {PATH: RING})
    assert after == {PATH: changed(RING, (ACCOUNT, f"{ACCOUNT}\tring_notify(ring, 0);\n"))}
    assert verdict.answer == "proven", verdict


def test_a_helper_that_the_target_has_too_is_not_renamed(tmp_path):
    fix, drift = (ACCOUNT, f"{ACCOUNT}\tring_notify(ring, 0);\n"), ("ring_notify", "ring_wake")
    files = {PATH: changed(RING, drift), "net/local.h": "void ring_notify();\n"}
    after, _ = backport(tmp_path, RING, changed(RING, fix), files)
    assert after == {PATH: changed(RING, drift, fix)}


def test_added_lines_take_the_targets_depth(bare):
    def nested(text):
        block = text[text.index(LOCK) : text.rindex(UNLOCK) + len(UNLOCK)]
        deeper = "".join(f"\t{line}" for line in block.splitlines(keepends=True))
        return changed(text, (block, f"\tif (len) {{\n{deeper}\t}}\n"))

    fixed = changed(RING, LOCKED_CHECK)
    assert placed(bare, RING, fixed, nested(RING)) == nested(fixed)


def test_a_body_that_gains_a_statement_gains_braces(bare):
    def text(inner):
        return changed(
            RING, ("wraps)\n\t\tslot = 0;\n", f"wraps) {{\n{inner}\t\tslot = 0;\n\t}}\n")
        )

    later, added = "\t\tstats_wrap(port);\n", "\t\tring->laps++;\n"
    assert placed(bare, text(later), text(later + added), RING) == text(added)


def test_an_unlock_and_its_lock_stay_beside_what_they_enclose(bare):
    fix = (NOTIFY, f"\tmutex_unlock(&outer);\n{NOTIFY}\tmutex_lock(&outer);\n")
    own = (f"{UNLOCK}\n", f"{UNLOCK}\tring_stamp(ring);\n\n")
    assert placed(bare, RING, changed(RING, fix), changed(RING, own)) == changed(RING, own, fix)


def test_a_statement_that_the_fix_moves_keeps_the_targets_form(bare):
    fix = (f"{UNLOCK}\n{NOTIFY}", f"{NOTIFY}{UNLOCK}\n")
    result = placed(bare, RING, changed(RING, fix), changed(RING, OTHER_NOTIFY))
    assert result == changed(RING, fix, OTHER_NOTIFY)


def test_a_moved_block_is_removed_from_its_old_place_and_not_from_its_new(tmp_path):
    block = f"{PREPARE}\tif (err)\n\t\treturn err;\n"
    fix = [(block, ""), ("\treturn 0;\n", f"{block}\treturn 0;\n")]
    after, _ = drifted(
        tmp_path, fix, ("prepare(ring, frame)", "prepare(ring)"), ("int err", "long err")
    )
    assert after[PATH].count("ring_prepare") == 1
    assert after[PATH].index("ring_prepare") > after[PATH].index(ACCOUNT)


def test_a_line_that_the_target_lacks_in_a_removed_block_is_not_taken_from_elsewhere(bare):
    def text(inner):
        return changed(
            RING, (HEAD, f"{HEAD}\tif (ring->lazy) {{\n\t\t++ring->laps;\n{inner}\t}}\n")
        )

    assert placed(bare, text(f"\t{PREPARE}"), RING, text("")) == RING
    assert placed(bare, text(""), RING, text("\t\tframe->turns = 1;\n")) == RING


@pytest.mark.parametrize(
    "files", [{"drivers/old/ring.c": RING}, {"net/queue.c": RING, PATH: "int ring_count;\n"}]
)
def test_a_moved_file_is_followed_for_review(tmp_path, files):
    after, verdict = backport(tmp_path, RING, changed(RING, CHECK), files)
    home = next(iter(files))
    assert after == {home: changed(RING, CHECK)}
    assert home in verdict.differences[0]


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"drivers/a/ring.c": RING, "drivers/b/ring.c": RING}, "fits both drivers/a/ring.c and"),
        ({PATH: "int ring_put(void)\n{\n\tgo();\n}\n"}, "none of the code around its new lines"),
        ({PATH: "int ring_count;\n"}, "does not have the code that it changes"),
    ],
)
def test_a_hunk_for_which_there_is_no_guess_is_refused(tmp_path, files, reason):
    with pytest.raises(Refused, match=reason):
        backport(tmp_path, RING, changed(RING, LOCKED_CHECK), files)


def test_a_hunk_that_the_target_has_is_left_out(tmp_path):
    other = ("ring->head = 0;", "ring->head = 1;")
    assert drifted(tmp_path, [CHECK, other], CHECK)[0] == {PATH: changed(RING, CHECK, other)}


def test_half_of_a_hunk_that_the_target_has_is_not_added_twice(bare):
    fixed = changed(RING, LOCKED_CHECK, CLAMP)
    assert placed(bare, RING, fixed, changed(RING, LOCKED_CHECK)) == fixed


def test_a_hunk_for_a_function_that_came_later_is_left_out_for_review(tmp_path):
    peek = "\nstatic int ring_peek(struct ring *ring)\n{\n\tring->peeks += ring->stride;\n}\n"
    fixed = changed(RING + peek, CHECK, ("+= ring->stride", "+= 2 * ring->stride"))
    after, verdict = backport(tmp_path, RING + peek, fixed, {PATH: RING})
    assert after == {PATH: changed(RING, CHECK)}
    assert "ring_peek" in verdict.differences[0]


POLL = """\
static int poll{n}(struct queue *queue)
{{
again:
\tif (queue_is_empty(queue))
\t\treturn 0;
\tqueue_sync(queue);
\tqueue_count(queue);

\tqueue->tail = wrap_index(queue->tail, queue->size);

\tqueue_prefetch(queue);
\tqueue_deliver(queue);
\tgoto again;
}}

"""


def test_twins_that_no_label_tells_apart_are_both_changed_in_one_round(tmp_path):
    upstream = POLL.format(n=0) + POLL.format(n=1)
    fix, drift = ("queue->size", "queue->size - 1"), ("queue_prefetch", "queue_warm")
    files = {PATH: changed(upstream, drift)}
    after, _ = backport(tmp_path, upstream, changed(upstream, fix), files, label="again:")
    assert after == {PATH: changed(upstream, fix, drift)}


def test_a_hunk_of_too_many_lines_is_refused(bare):
    fixed = changed(RING, (LOCK, "\tstep();\n" * MAX_LINES + LOCK))
    with pytest.raises(Refused, match=f"more than {MAX_LINES} lines"):
        placed(bare, RING, fixed, RING)


def test_a_file_that_is_not_c_is_placed_by_its_lines(bare):
    text = "".join(f"obj-$(CONFIG_{name}) += {name}.o\n" for name in "abcdefgh")
    fix, drift = ("d.o\n", "d.o\nobj-y += new.o\n"), ("b.o", "b.o extra.o")
    result = placed(bare, text, changed(text, fix), changed(text, drift), "net/Makefile")
    assert result == changed(text, fix, drift)


PIECES = ["/*", "*/", "//", "{", "}", "(", ")", ";", ",", "\n", "\\\n", "\t", " ", '"', "#if A"]
PIECES += ["#define M", "#endif", "if", "else", "out:", "int a", "f", "=", "struct s"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join))
def test_lines_keep_every_character(text):
    assert text_of(c_lines(text)) == text


WORDS = [
    *[
        "struct",
        "int",
        "a",
        "b",
        "*",
        "&",
        "-",
        "+",
        "++",
        "(",
        ")",
        "[",
        "]",
        "{",
        "}",
        ",",
        ";",
        "=",
        ":",
        "->",
        ".",
        "1",
    ],
    '"x , ( y"',
]
TOKENS = st.lists(st.sampled_from(WORDS), max_size=12).map(tuple)


@given(TOKENS, TOKENS)
def test_any_tokens_can_be_laid_out_like_any_others(wanted, others):
    assert tokens_of(laid_out(wanted, " ".join(others))) == wanted


SHAPES = [
    "\tstep{n}(dev{n}, size{n});\n",
    "\tvalue{n} = read{n}(dev{n},\n\t\t\tport{n});\n",
    "\tif (bad{n}(dev{n}))\n\t\treturn -E{n};\n",
    "\tif (odd{n}) {{\n\t\tundo{n}(dev{n});\n\t\tgoto out{n};\n\t}}\n",
    "\n\t/*\n\t * Note {n}.\n\t */\n\tnoted{n}(dev{n});\n",
    "#ifdef CONFIG_{n}\n\textra{n}(dev{n});\n#endif\n",
]
# For each statement: its shape, and whether the fix adds it, removes it or leaves it.
BODIES = st.lists(st.tuples(st.sampled_from(SHAPES), st.sampled_from("   +-")), max_size=10)


def function(body, marks, drifted=()):
    rows = [shape.format(n=n) for n, (shape, mark) in enumerate(body) if mark in marks]
    rows = [
        changed(row, ("dev", "0, dev")) if any(f"dev{n}" in row for n in drifted) else row
        for row in rows
    ]
    return f"int probe(void)\n{{\n\tbegin(all);\n{''.join(rows)}\treturn finish(all);\n}}\n"


@settings(max_examples=30)
@given(BODIES.filter(lambda body: any(mark != " " for _, mark in body)))
def test_without_drift_the_result_is_the_fixed_text(bare, body):
    before, fixed = function(body, " -"), function(body, " +")
    assert placed(bare, before, fixed, before) == fixed


@settings(max_examples=30)
@given(BODIES.filter(lambda body: any(m != " " for _, m in body)), st.sets(st.integers(0, 9)))
def test_with_drift_the_result_is_right_or_refused(bare, body, drifted):
    drifted = [n for n in drifted if n < len(body) and body[n][1] == " "]
    before, fixed = function(body, " -"), function(body, " +")
    try:
        result = placed(bare, before, fixed, function(body, " -", drifted))
    except Refused:
        assert drifted
        return
    assert tokens(result) == tokens(function(body, " +", drifted))


LINES = RING.splitlines(keepends=True)
ODD_LINES = ["#endif\n", "#define M(a) \\\n", "out:\n", "\t} else {\n", "\telse\n", "\t;\n"]
SPLICES = st.lists(
    st.tuples(
        st.integers(0, len(LINES)),
        st.integers(0, 2),
        st.lists(st.sampled_from(LINES + ODD_LINES), max_size=2),
    ),
    max_size=3,
)


def spliced(lines, splices):
    lines = list(lines)
    for at, count, new in splices:
        lines[at : at + count] = new
    return lines


@settings(max_examples=60)
@given(SPLICES, SPLICES, SPLICES)
def test_damaged_source_is_placed_or_refused(bare, damage, fix, drift):
    lines = spliced(LINES, damage)
    before, fixed, text = ("".join(spliced(lines, splices)) for splices in ((), fix, drift))
    assume(before != fixed)
    with suppress(Refused):
        result = placed(bare, before, fixed, text)
        assert set(tokens(result)) <= {*tokens(text), *tokens(fixed), "{", "}"}
