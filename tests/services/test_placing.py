"""Hunks written for one kernel, placed in another. All of the source here is made up."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from livesmith_contracts.advice import RewritePlan, Strategy
from livesmith_kernel.apply import apply
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import tokenize
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.patched_tree import PatchedTree, RejectedHunk
from livesmith_patcher.adapt import adapt
from livesmith_patcher.propose.backport.placing.rows import c_rows, text_of
from livesmith_patcher.propose.backport.placing.script import MAX_ROWS
from livesmith_patcher.propose.backport.placing.strategy import place_hunks
from livesmith_patcher.propose.context import RewriteContext
from tests.support.toy import make_toy_target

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


def target_with(folder, files):
    target = make_toy_target(folder)
    for path, text in files.items():
        (target.tree / path).parent.mkdir(parents=True, exist_ok=True)
        (target.tree / path).write_text(text)
    return target


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return make_toy_target(tmp_path_factory.mktemp("bare"))


def placed(target, upstream, fixed, text, path=PATH):
    """Every hunk goes through the engine, even one that would apply."""
    hunks = parse(unified_diff(path, upstream, fixed))[0].hunks
    rejects = tuple(RejectedHunk(path, hunk, "mismatch") for hunk in hunks)
    return place_hunks(RewriteContext(PatchedTree(target, {path: text}, rejects), PLAN))


def adapted(folder, fix, files):
    target = target_with(folder, files)
    patch = unified_diff(PATH, RING, changed(RING, *fix))
    assert not apply(parse(patch), target.read).clean
    result = adapt(patch, target, placing_only=True)
    return result, result.patch and apply(parse(result.patch), target.read).after


@pytest.mark.parametrize(
    ("fix", "drift"),
    [
        (CHECK, OTHER_MASK),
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
    result, after = adapted(tmp_path, [fix], {PATH: changed(RING, drift)})
    assert after == {PATH: changed(RING, fix, drift)}, result.refusal
    assert result.rewrites[0].strategy is Strategy.PLACE_HUNKS
    assert not [doubt for doubt in result.doubts if "nearby" not in doubt]


def test_a_line_that_both_change_is_merged_by_tokens_for_review(tmp_path):
    fix, drift = ("slot > ring", "slot >= ring"), ("!ring->wraps", "!ring_wraps(ring)")
    result, after = adapted(tmp_path, [fix], {PATH: changed(RING, drift)})
    assert after == {PATH: changed(RING, fix, drift)}
    assert "ring_wraps(ring)" in result.doubts[0]


def test_an_operand_that_the_fix_replaces_is_replaced_throughout(bare):
    drift = ("!ring->wraps)", "ring->size > 1)")
    fixed = changed(RING, ("> ring->size", "> limit"))
    result = placed(bare, RING, fixed, changed(RING, drift))
    assert "if (slot > limit && limit > 1)" in result.tree.read(PATH) and result.review


@pytest.mark.parametrize(
    ("fix", "drift", "kind"),
    [
        ((NOTIFY, f"{NOTIFY}\tring_mark(ring, slot);\n"), ("slot", "index"), "variable"),
        ((ACCOUNT, f"{ACCOUNT}\tring_notify(ring, 0);\n"), ("ring_notify", "ring_wake"), "helper"),
        ((UNLOCK, f"\tring_mark(ring->head);\n{UNLOCK}"), ("head", "top"), "field"),
        (LOCKED_CHECK, ("lock(&", "lock_bh(&"), "helper"),
    ],
)
def test_a_rename_that_the_context_shows_reaches_the_added_lines(tmp_path, fix, drift, kind):
    fixes = [fix, CLAMP] if fix is LOCKED_CHECK else [fix]
    result, after = adapted(tmp_path, fixes, {PATH: changed(RING, drift)})
    assert after == {PATH: changed(RING, *fixes, drift)}, result.refusal
    assert {(s.kind, s.basis) for s in result.rewrites[0].substitutions} == {(kind, "fix_context")}
    assert kind != "field" or any("field `head`" in doubt for doubt in result.doubts)


def test_a_helper_that_the_target_has_too_is_not_renamed(tmp_path):
    target = target_with(tmp_path, {PATH: '#include "local.h"\n', "net/local.h": "ring_notify();"})
    fixed = changed(RING, (ACCOUNT, f"{ACCOUNT}\tring_notify(ring, 0);\n"))
    result = placed(target, RING, fixed, changed(RING, ("ring_notify", "ring_wake")))
    assert "\tring_notify(ring, 0);" in result.tree.read(PATH) and not result.substitutions


def test_added_lines_take_the_targets_depth(bare):
    def nested(text):
        block = text[text.index(LOCK) : text.rindex(UNLOCK) + len(UNLOCK)]
        deeper = "".join(f"\t{line}" for line in block.splitlines(keepends=True))
        return changed(text, (block, f"\tif (len) {{\n{deeper}\t}}\n"))

    fixed = changed(RING, LOCKED_CHECK)
    assert placed(bare, RING, fixed, nested(RING)).tree.read(PATH) == nested(fixed)


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ("\tlen = 4;\n", "\tlen = 4;\n\tslot = len;\n"),
        ("\terr = slot;\n", "\tslot = len;\n\terr = slot;\n"),
    ],
)
def test_an_insertion_goes_after_what_it_uses_and_before_what_uses_it(bare, own, expected):
    fixed = changed(RING, (ACCOUNT, f"\tslot = len;\n{ACCOUNT}"))
    result = placed(bare, RING, fixed, changed(RING, (ACCOUNT, own + ACCOUNT)))
    assert result.tree.read(PATH) == changed(RING, (ACCOUNT, expected + ACCOUNT))


def test_a_check_goes_before_the_targets_own_read_and_past_its_logging(bare):
    own = f'\tslot = ring->size;\n\tpr_debug("%d", err);\n\n{LOCK}'
    result = placed(bare, RING, changed(RING, CHECK), changed(RING, (LOCK, own)))
    assert tokens(result.tree.read(PATH)) == tokens(changed(RING, CHECK, (LOCK, own)))


def test_an_unlock_and_its_lock_stay_beside_what_they_enclose(bare):
    fix = (NOTIFY, f"\tmutex_unlock(&outer);\n{NOTIFY}\tmutex_lock(&outer);\n")
    own = (f"{UNLOCK}\n", f"{UNLOCK}\tring_stamp(ring);\n\n")
    result = placed(bare, RING, changed(RING, fix), changed(RING, own))
    assert result.tree.read(PATH) == changed(RING, own, fix) and result.review


def test_a_member_that_is_no_pointer_here_is_followed_for_review(tmp_path):
    fix = (COPY, f"\tring_mark(frame->data);\n{COPY}")
    result, after = adapted(tmp_path, [fix], {PATH: changed(RING, ("frame->", "frame."))})
    assert after == {PATH: changed(RING, fix, ("frame->", "frame."))}, result.refusal
    assert "`frame.data`" in result.doubts[0]


def test_a_hunk_is_not_placed_on_what_another_hunk_of_the_fix_wrote(tmp_path):
    wrapper = "static void ring_reset(struct ring *ring)\n{\n\t__ring_reset(ring);\n}\n\n"
    fix = [(RESET, "static void __ring_reset"), ("/*\n * Copies", f"{wrapper}/*\n * Copies")]
    drift = RING[: RING.index(RESET)] + f"{RESET}(void)\n{{\n\tforget();\n}}\n"
    assert adapted(tmp_path, fix, {PATH: drift})[0].patch is None


def test_a_statement_that_the_fix_moves_keeps_the_targets_form(bare):
    fix = (f"{UNLOCK}\n{NOTIFY}", f"{NOTIFY}{UNLOCK}\n")
    result = placed(bare, RING, changed(RING, fix), changed(RING, OTHER_NOTIFY))
    assert result.tree.read(PATH) == changed(RING, fix, OTHER_NOTIFY)


def test_a_hunk_that_moved_within_its_function_is_followed(tmp_path):
    fix = ("ring_prepare(ring, frame)", "ring_prepare(ring, frame->data)")
    block = RING[RING.index("\terr = ring_p") : RING.index("\n" + LOCK)]
    drift = [(block, ""), (NOTIFY, block + NOTIFY)]
    result, after = adapted(tmp_path, [fix], {PATH: changed(RING, *drift)})
    assert after == {PATH: changed(RING, *drift, fix)}, result.refusal


def test_a_line_that_moved_away_from_all_its_context_is_for_review(tmp_path):
    fix = ("ring_account(ring, len)", "ring_account(ring, len + 1)")
    drift = [(ACCOUNT, ""), ("\terr = ring_p", f"{ACCOUNT}\terr = ring_p")]
    result, after = adapted(tmp_path, [fix], {PATH: changed(RING, *drift)})
    assert after == {PATH: changed(RING, *drift, fix)}, result.refusal
    assert "elsewhere in ring_put" in result.doubts[0]


def test_a_block_is_not_taken_for_an_earlier_one_with_a_liker_message(tmp_path):
    def step(name, message, leave):
        return f"\terr = {name}(ring);\n\tif (err) {{\n\t\t{message};\n\t\t{leave};\n\t}}\n"

    def text(last, leave):
        first = step("ring_map", 'dev_err(dev, "map %d", err)', "return err")
        return changed(RING, (ACCOUNT, first + step("ring_start", last, leave) + ACCOUNT))

    upstream, ours = 'dev_err_probe(dev, "start %d", err)', 'pr_err("no start")'
    target = target_with(tmp_path, {PATH: text(ours, "goto out")})
    patch = unified_diff(PATH, text(upstream, "goto out"), text(upstream, "return err"))
    result = adapt(patch, target)
    assert result.patch, result.refusal
    assert apply(parse(result.patch), target.read).after == {PATH: text(ours, "return err")}


@pytest.mark.parametrize("caller", ["", "\nint ring_put(void)\n{\n\treturn __ring_put();\n}\n"])
def test_a_function_that_was_renamed_or_split_is_for_review(tmp_path, caller):
    text = changed(RING, ("ring_put", "__ring_put"), ("\tint slot;\n", "")) + caller
    result, after = adapted(tmp_path, [CLAMP], {PATH: text})
    assert after == {PATH: changed(text, CLAMP)}, result.refusal
    assert "has that code in __ring_put" in result.doubts[0]


def test_a_twin_of_a_function_that_is_still_there_is_not_patched(tmp_path):
    twin = changed(RING, ("ring_put", "ring_put6"), ("\tint slot;\n", ""))
    result, _ = adapted(tmp_path, [CLAMP], {PATH: f"{twin}\nint ring_put(void)\n{{\n\tgo();\n}}\n"})
    assert result.patch is None and "similarity" in result.refusal


@pytest.mark.parametrize(
    "files", [{"drivers/old/ring.c": RING}, {"net/queue.c": RING, PATH: "int ring_count;\n"}]
)
def test_a_moved_file_is_followed_for_review(tmp_path, files):
    result, after = adapted(tmp_path, [CHECK], files)
    home = next(iter(files))
    assert after == {home: changed(RING, CHECK)}, result.refusal
    assert result.rewrites[0].strategy is Strategy.FOLLOW_FILE and home in result.doubts[0]


def test_two_files_that_fit_are_refused(tmp_path):
    result, _ = adapted(tmp_path, [CHECK], {"drivers/a/ring.c": RING, "drivers/b/ring.c": RING})
    assert "fits both drivers/a/ring.c and drivers/b/ring.c" in result.refusal


def test_a_hunk_that_the_target_has_is_left_out(tmp_path):
    other = ("ring->head = 0;", "ring->head = 1;")
    result, after = adapted(tmp_path, [CHECK, other], {PATH: changed(RING, CHECK)})
    assert after == {PATH: changed(RING, CHECK, other)}, result.refusal


def test_half_of_a_hunk_that_the_target_has_is_not_added_twice(bare):
    fixed = changed(RING, LOCKED_CHECK, CLAMP)
    assert placed(bare, RING, fixed, changed(RING, LOCKED_CHECK)).tree.read(PATH) == fixed


TWICE = RING[RING.index(LOCK) : RING.index(ACCOUNT)]
FLUSH = (ACCOUNT, f"\tring_flush(ring, len);\n{ACCOUNT}")


@pytest.mark.parametrize(
    ("fix", "drift", "reason"),
    [
        (LOCKED_CHECK, (TWICE, TWICE * 2), "two places"),
        (CHECK, (LOCK, f"\tring_hold(ring);\n{LOCK}"), "before or after `ring_hold(ring);`"),
        (FLUSH, (ACCOUNT, f"\tkfree(frame);\n{ACCOUNT}"), "before or after `kfree(frame);`"),
        (FLUSH, (NOTIFY, f"\tring_flush(ring, len);\n{NOTIFY}"), "already, at another place"),
        (("slot > ring", "slot >= ring"), ("slot > ring", "slot == ring"), "both change"),
        (FLUSH, (ACCOUNT, f"\tring_info_free(ring);\n{ACCOUNT}"), "before or after `ring_info_"),
        (CLAMP, ("\tring->head += len;\n", ""), "nothing like"),
        ((ACCOUNT, f"\tif (len)\n\t{ACCOUNT}"), (ACCOUNT, ""), "is to govern"),
        (
            (NOTIFY, "\tif (ring_notify(ring, slot))\n\t\treturn -EIO;\n"),
            ("ring_notify(ring, slot)", "ring_notify(ring, slot + 1)"),
            "the fix keeps `slot)`",
        ),
        (CHECK, (LOCK, ""), "lacks `spin_lock(&ring->lock);`"),
        (LOCKED_CHECK, (TWICE, "\tring_store(ring, frame);\n"), "similarity"),
        (CHECK, (RING[RING.index("/*") : RING.index(RESET)], ""), "has no ring_put"),
        (
            (f"{UNLOCK}\n{NOTIFY}", f"\n{NOTIFY}{UNLOCK}"),
            (UNLOCK, f"{UNLOCK}\tmight_sleep();\n"),
            "might_sleep",
        ),
    ],
)
def test_what_cannot_be_known_is_refused(bare, fix, drift, reason):
    with pytest.raises(Refused) as refusal:
        placed(bare, RING, changed(RING, fix), changed(RING, drift))
    assert reason in str(refusal.value)


HEAD = "\tring->head += len;\n"
WRAP = "\t\tif (ring->laps > ring->limit)\n\t\t\tring_rewind(ring);\n\t\telse\n\t"


def reviewed(folder, upstream, fixed, text):
    """The target's text with the fix, and all doubts as one string."""
    target = target_with(folder, {PATH: text})
    result = adapt(unified_diff(PATH, upstream, fixed), target, placing_only=True)
    assert result.patch, result.refusal
    return apply(parse(result.patch), target.read).after[PATH], " ".join(result.doubts)


def test_a_statement_stays_beside_the_one_that_it_is_tied_to(tmp_path):
    upstream, fix = changed(RING, (LOCK, ""), (UNLOCK, "")), (HEAD, f"{HEAD}\tring->last = len;\n")
    after, doubts = reviewed(tmp_path, upstream, changed(upstream, fix), RING)
    assert after == changed(RING, fix)
    assert "right after `ring->head += len;`" in doubts and "own `spin_unlock(" in doubts


def test_an_exit_is_not_tied_into_the_targets_own_lock(bare):
    upstream = changed(RING, (LOCK, ""), (UNLOCK, ""))
    fixed = changed(upstream, (HEAD, f"{HEAD}\tif (ring->head < len)\n\t\treturn -EIO;\n"))
    with pytest.raises(Refused, match="before or after `spin_unlock"):
        placed(bare, upstream, fixed, RING)


def test_a_block_goes_though_the_target_has_only_a_part_of_it(tmp_path):
    def text(inner):
        block = (
            f"\tif (ring->lazy) {{\n\t\t++ring->laps;\n{inner}\t\tring_turn(ring, slot);\n\t}}\n"
        )
        return changed(RING, (HEAD, HEAD + block))

    after, doubts = reviewed(tmp_path, text(WRAP), RING, text(""))
    assert after == RING
    assert "has `if (ring->lazy) {" in doubts and "lacks `if (ring->laps > ring->limit)" in doubts


def test_an_operand_is_replaced_though_the_target_has_another_there(tmp_path):
    upstream, fixed = (changed(RING, ("!ring->wraps", new)) for new in ("frame->last", "!len"))
    after, doubts = reviewed(tmp_path, upstream, fixed, RING)
    assert after == fixed
    assert "replaces `frame->last` with `!len`. The target has `!ring->wraps`" in doubts


def test_those_who_still_set_a_replaced_operand_are_named(tmp_path):
    base = RING + "\nstatic void ring_loop(struct ring *ring)\n{\n\tring->wraps = true;\n}\n"
    upstream, fixed = (changed(base, ("!ring->wraps", new)) for new in ("frame->last", "!len"))
    _, doubts = reviewed(tmp_path, upstream, fixed, base)
    assert "ring_put no longer looks at wraps there, which ring_loop may still set" in doubts


@pytest.mark.parametrize("theirs", ["!ring->wraps && ring->live", "spin_trylock(&ring->gate)"])
def test_an_operand_does_not_replace_two_or_a_lock(bare, theirs):
    texts = (changed(RING, ("!ring->wraps", new)) for new in ("frame->last", "!len", theirs))
    with pytest.raises(Refused, match="both change"):
        placed(bare, *texts)


def test_the_targets_own_form_of_a_removed_block_goes_with_it(tmp_path):
    def text(inner):
        block = f"\tif (ring->lazy) {{\n\t\t++ring->laps;\n\t\t{inner}\n\t}}\n"
        return changed(RING, (HEAD, HEAD + block))

    upstream = text("ring_turn(ring, slot);")
    after, doubts = reviewed(tmp_path, upstream, RING, text("frame->turns = 1;"))
    assert after == RING
    assert "own `frame->turns = 1` goes" in doubts and "lacks `ring_turn(ring, slot);`" in doubts
    with pytest.raises(Refused, match="inside what the fix removes"):
        placed(make_toy_target(tmp_path / "other"), upstream, RING, text("kfree(frame);"))


def test_one_firm_neighbour_places_an_addition_whose_other_context_came_later(tmp_path):
    later = "".join(f"\tstats_{word}(port->{word}, queue, now);\n" for word in "abc")
    upstream = changed(RING, (ACCOUNT, ACCOUNT + later))
    fix = (ACCOUNT, f"{ACCOUNT}\tring->last = len;\n")
    after, doubts = reviewed(tmp_path, upstream, changed(upstream, fix), RING)
    assert after == changed(RING, fix)
    assert "placed by `ring_account(ring, len);`" in doubts


def test_a_neighbour_that_has_moved_past_the_other_context_places_nothing(tmp_path):
    later = "".join(f"\tstats_{word}(port->{word}, queue, now);\n" for word in "ab")
    notify = "\tring_notify(ring, slot);\n"
    text = changed(RING, (notify, f"told:\n{notify}\tring_wake(ring);\n\tring_kick(ring);\n"))
    upstream = changed(text, ("told:\n", ""), (ACCOUNT, f"{ACCOUNT}told:\n{later}"))
    fixed = changed(upstream, (ACCOUNT, f"{ACCOUNT}\tring->last = len;\n"))
    patch = unified_diff(PATH, upstream, fixed)
    result = adapt(patch, target_with(tmp_path, {PATH: text}), placing_only=True)
    assert result.patch is None
    assert "`told :`, and the target has the first after the second" in result.refusal


def test_an_edit_to_a_use_that_came_later_is_left_out(tmp_path):
    upstream = changed(RING, (HEAD, f"{HEAD}\tpeak = frame->data;\n"))
    swap = ("frame->data", "frame_data(frame)")
    after, doubts = reviewed(tmp_path, upstream, changed(upstream, swap), RING)
    assert after == changed(RING, swap)
    assert "`peak = frame->data;` into `peak = frame_data(frame);`. That is left out" in doubts


PEEK = "\nstatic int ring_peek(struct ring *ring)\n{\n\tring->peeks += ring->stride;\n}\n"
WIDER = ("+= ring->stride", "+= 2 * ring->stride")


def test_a_hunk_for_a_function_that_came_later_is_left_out(tmp_path):
    after, doubts = reviewed(tmp_path, RING + PEEK, changed(RING + PEEK, CHECK, WIDER), RING)
    assert after == changed(RING, CHECK)
    assert "change to ring_peek (`ring->peeks += 2 * ring->stride;`) is left out" in doubts


@pytest.mark.parametrize(
    ("fix", "text"),
    [
        ([WIDER], RING),
        (
            [CHECK, WIDER],
            changed(RING, ("\tring_drain", "\tring->peeks += ring->step + 1;\n\tdrain")),
        ),
    ],
    ids=["nothing else is fixed", "the code is in another function"],
)
def test_a_hunk_for_a_missing_function_is_otherwise_refused(tmp_path, fix, text):
    patch = unified_diff(PATH, RING + PEEK, changed(RING + PEEK, *fix))
    result = adapt(patch, target_with(tmp_path, {PATH: text}), placing_only=True)
    assert result.patch is None and "has no ring_peek" in result.refusal


def test_a_member_goes_into_the_struct_that_the_target_has_nested(tmp_path):
    members = "\tint kind;\n\tbool fast;\n\tlong cookie;\n"
    claim = "\tring->owner->kind = len;\n\tring->owner->fast = true;\n"
    upstream = changed(
        RING,
        ("struct ring {", f"struct ring_owner {{\n{members}}};\n\nstruct ring {{"),
        ("\tint mask;\n", "\tint mask;\n\tstruct ring_owner *owner;\n"),
        (HEAD, HEAD + claim),
    )
    store = ("fast = true;\n", "fast = true;\n\tring->owner->slot = slot;\n")
    fixed = changed(upstream, ("long cookie;\n", "long cookie;\n\tint slot;\n"), store)
    nested = "\tstruct {\n\t\tbool fast;\n\t\tint kind;\n\t} owner;\n"
    text = changed(RING, ("\tint mask;\n", f"\tint mask;\n{nested}"), (HEAD, HEAD + claim))
    dots = ("owner->", "owner.")
    after, doubts = reviewed(tmp_path, upstream, fixed, changed(text, dots))
    assert after == changed(text, ("\t} owner", "\t\tint slot;\n\t} owner"), store, dots)
    assert "slot to struct ring_owner" in doubts and "member `owner` of struct ring," in doubts


def test_a_hunk_of_too_many_statements_is_refused(bare):
    fixed = changed(RING, (LOCK, "\tstep();\n" * MAX_ROWS + LOCK))
    with pytest.raises(Refused, match=f"more than {MAX_ROWS} statements"):
        placed(bare, RING, fixed, RING)


def test_a_file_that_is_not_c_is_placed_by_its_lines(bare):
    text = "".join(f"obj-$(CONFIG_{name}) += {name}.o\n" for name in "abcdefgh")
    fix, drift = ("d.o\n", "d.o\nobj-y += new.o\n"), ("b.o", "b.o extra.o")
    result = placed(bare, text, changed(text, fix), changed(text, drift), "net/Makefile")
    assert result.tree.read("net/Makefile") == changed(text, fix, drift)


PIECES = ["/*", "*/", "//", "{", "}", "(", ")", ";", ",", "\n", "\\\n", "\t", " ", '"', "#if A"]
PIECES += ["#define M", "#endif", "if", "else", "out:", "int a", "f", "=", "struct s"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), st.sampled_from([None, "f("]))
def test_rows_keep_every_character(text, label):
    rows = c_rows(text, label)
    assert text_of(rows) == text
    assert all(
        row.text[a] == t[0] for row in rows for t, (a, _) in zip(row.tokens, row.spans, strict=True)
    )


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
    assert placed(bare, before, fixed, before).tree.read(PATH) == fixed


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
    assert tokens(result.tree.read(PATH)) == tokens(function(body, " +", drifted))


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


@settings(max_examples=30)
@given(SPLICES, SPLICES, SPLICES)
def test_damaged_source_is_placed_or_refused(bare, damage, fix, drift):
    lines = spliced(LINES, damage)
    before, fixed, text = ("".join(spliced(lines, splices)) for splices in ((), fix, drift))
    assume(before != fixed)
    try:
        result = placed(bare, before, fixed, text)
    except Refused as refusal:
        assert "cannot be placed" in str(refusal)  # noqa: PT017
    else:
        assert not result.tree.rejected and result.edits
