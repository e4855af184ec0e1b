"""Tables, init code and pointers, on a toy driver."""

import random
import re

import pytest

from livesmith_contracts.audit import AuditCheck, AuditFinding
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.c.items import outline
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data import (
    tables,
)
from livesmith_patcher.propose.state.data.initializers import definition, differences
from livesmith_patcher.propose.state.strategy import TRANSFORMATIONS
from tests.support.miniature import declared
from tests.support.toy import make_toy_target

MODULE, BUILT_IN = "net/dial.c", "mm/dial.c"
DIAL = """\
#include <linux/dial.h>

#define STEP 4

static int limit = 16;
static int step = STEP;
static int turns;
static const int sizes[] = { 1, 2 };

static int dial_open(struct dial *d)
{
	d->end = dial_shut;
	turns++;
	step++;
	return sizes[d->n] + ARRAY_SIZE(sizes) + limit;
}

static void dial_shut(struct dial *d)
{
	stop(d);
}

static const struct dial_ops ops = {
	.open = dial_open,
	.name = "dial",
};

static const struct dial_ops spare = {
	.close = dial_shut,
};

static struct kind kind = {
	.family = 1,
	.hooks = 2,
	.ops = &ops,
	.spare = &spare,
};

int dial_probe(struct dial *d)
{
	memcpy(&d->own, d->kind->spare, sizeof(d->own));
	return 0;
}

static int __init dial_init(void)
{
	make_table(8);
	return register_kind(&kind);
}

static void __exit dial_exit(void)
{
	unregister_kind(&kind);
}
"""
FILES = {
    MODULE: DIAL,
    BUILT_IN: DIAL,
    "net/kinds.c": "int register_kind(struct kind *k)\n{\n\treturn file_under(k->family);\n}\n",
    "include/linux/dial.h": "void unregister_hook(struct hook *h);\n"
    "struct dial_ops {\n\tint (*tune)(struct dial *, const struct key **key, int);\n"
    "\tint (*peek)(struct dial *);\n\tint (*validate)(struct dial *);\n};\n",
}
PEEK = "static int dial_peek(struct dial *d)\n{\n\treturn ask(d);\n}\n\n"
FIRST = "static int dial_open("


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    compiled = {"vmlinux": [BUILT_IN, "net/kinds.c"], "net/dial.ko": [MODULE]}
    return make_toy_target(tmp_path_factory.mktemp("data"), files=FILES, compiled=compiled)


def one_round(tree, blocks=()):
    work = Candidate(tree, blocks)
    for transform in TRANSFORMATIONS[TRANSFORMATIONS.index(tables.switch_tables) :]:
        transform(work)
    return work


def transformed(target, *edits, path=MODULE, blocks=()):
    """The text and the doubts. The checker must pass it, and a second round leave it alone."""
    text = DIAL
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    tree = PatchedTree(target, {path: text})
    work = one_round(tree, blocks)
    assert not (judge(tree, work.tree, declared(work)).faults)
    again = one_round(work.tree)
    assert (again.edits, again.read(path)) == ([], work.read(path))
    return work.read(path), " ".join(work.review)


def on_top(text):
    return FIRST, text + FIRST


def in_order(text, *pieces):
    places = [text.index(piece) for piece in pieces]
    return places == sorted(places)


def test_a_new_slot_is_written_restored_and_waited_for(target):
    slot = ("\t.open = dial_open,\n", "\t.open = dial_open,\n\t.peek = dial_peek,\n")
    text, doubts = transformed(target, on_top(PEEK), slot)
    assert ".peek = dial_peek" not in text and "live->name" not in text
    assert "live->peek = dial_peek;" in text and "live->peek = saved->peek;" in text
    assert "atomic_inc_return(&livesmith_busy_dial_peek)" in text and "vmap(" in text
    assert in_order(text.partition("post_unpatch_all(")[2], "_switch_", "_drain_", "_hold_")
    assert "pinned" not in doubts and "keep the flaw" not in doubts


@pytest.mark.parametrize(
    ("statement", "is_folded"),
    [
        ("const struct dial_ops *o = &ops;", True),
        ("dial_shut(&ops);", True),
        ("d->ops = &ops;", False),
    ],
)
def test_a_switch_that_gcc_may_have_seen_through_is_doubted(target, statement, is_folded):
    user = f"static void dial_use(struct dial *d)\n{{\n\t{statement}\n}}\n\n"
    spare = "static const struct dial_ops spare"
    _, doubts = transformed(
        target, (".open = dial_open", ".open = dial_shut"), (spare, user + spare)
    )
    assert ("dial_use keeps the address of ops" in doubts) is is_folded


def test_objects_that_a_new_validator_has_not_seen_are_said_to_keep_the_flaw(target):
    slot = ("\t.open = dial_open,\n", "\t.open = dial_open,\n\t.validate = dial_peek,\n")
    _, doubts = transformed(target, on_top(PEEK), slot)
    assert "ops.validate checks an object when that is made" in doubts


def test_a_slot_of_a_table_that_is_copied_pins_the_module(target):
    slot = ("\t.close = dial_shut,\n", "\t.close = dial_shut,\n\t.peek = dial_peek,\n")
    text, doubts = transformed(target, on_top(PEEK), slot)
    assert "dial_probe in net/dial.c seems to copy spare" in doubts
    assert "livesmith_pre_patch_pin_" in text and "livesmith_post_unpatch_pin_" not in text


@pytest.mark.parametrize(
    ("edit", "kept", "used"),
    [
        (("limit = 16", "limit = 8"), "limit = 16", "+ livesmith_fixed_limit;"),
        (("{ 1, 2 }", "{ 1, 3 }"), "sizes[] = { 1, 2 }", "return livesmith_fixed_sizes[d->n]"),
        (("{ 1, 2 }", "{ 1, 2, 3 }"), "sizes[] = { 1, 2 }", "ARRAY_SIZE(livesmith_fixed_sizes)"),
    ],
)
def test_what_may_be_compiled_in_is_copied_for_its_readers(target, edit, kept, used):
    text, _ = transformed(target, edit)
    assert f" {kept}" in text and used in text and "CALLBACK" not in text


@pytest.mark.parametrize(
    ("edit", "written"),
    [
        ((".hooks = 2", ".hooks = 6"), "if (live->hooks == 2)\n\t\tlive->hooks = 6;"),
        (("int turns;", "int turns = 5;"), "if (*live == 0)\n\t\t*live = 5;"),
        (("STEP 4", "STEP 2"), "if (*live == ((4)))\n\t\t*live = STEP;"),
    ],
)
def test_a_value_that_may_have_changed_since_boot_is_not_overwritten(target, edit, written):
    assert written in transformed(target, edit)[0]


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (("int turns;", "u64 turns;"), "would lose what it holds"),
        (on_top("static DEFINE_PER_CPU(int, spins);\n"), "per-CPU variable spins"),
        ((".family = 1", ".family = 2"), "which register_kind has used in registering"),
        (("make_table(8)", "make_table(16)"), r"changes or drops `make_table\(8\)`"),
        (("\tmake_table(8);\n", "\tmake_table(8);\n\tgrow(&kind);\n"), "cannot be done late"),
        (("\tmake_table(8);\n", "\tif (make_table(8))\n\t\treturn -EIO;\n"), "handling of failure"),
    ],
)
def test_what_cannot_be_done_late_is_refused(target, edit, why):
    with pytest.raises(Refused, match=why):
        transformed(target, edit)


@pytest.mark.parametrize("path", [MODULE, BUILT_IN])
def test_what_init_code_sets_up_is_set_up_and_undone_by_callbacks(target, path):
    added = """\
	int err;

	make_table(8);
	cache = KMEM_CACHE(note, SLAB_PANIC);
	err = register_hook(&hook);
	if (err < 0)
		return err;
"""
    new = "static struct kmem_cache *cache __read_mostly;\nstatic struct hook hook;\n\n"
    text, _ = transformed(target, on_top(new), ("\tmake_table(8);\n", added), path=path)
    assert DIAL[DIAL.index("static int __init") :] in text and "__read_mostly" not in text
    assert "cache = KMEM_CACHE(note, 0);\n\tif (!cache)\n\t\treturn -ENOMEM;" in text
    assert "err = register_hook(&hook);\n\tif (err < 0)\n\t\treturn err;" in text
    assert "kmem_cache_destroy(cache);" in text and "unregister_hook(&hook);" in text
    assert in_order(text.partition("post_unpatch_all(")[2], "_register_", "_setup_", "_hold_")


def test_init_code_that_gains_a_way_back_from_failure_is_no_fault(target):
    new = "static struct hook hook;\n\n"
    ending = """\
	if (register_hook(&hook))
		return -EIO;
	if (register_kind(&kind))
		goto undo;
	return 0;
undo:
	unregister_hook(&hook);
	return -EIO;
"""
    text, _ = transformed(target, on_top(new), ("\treturn register_kind(&kind);\n", ending))
    assert "livesmith_post_unpatch_register_hook_" in text


def test_a_module_whose_exit_function_is_unfixed_is_kept_loaded(target):
    edit = ("\tunregister_kind(&kind);\n", "\tunregister_kind(&kind);\n\trcu_barrier();\n")
    text, doubts = transformed(target, edit)
    assert "__module_get(obj->mod);" in text and "cannot be removed" in doubts
    assert transformed(target, edit, path=BUILT_IN)[0] == DIAL


def test_an_rcu_callback_is_waited_for(target):
    callback = "static void gone(struct rcu_head *h)\n{\n\tdrop(h);\n}\n\n"
    text, _ = transformed(target, on_top(callback), ("stop(d);", "call_rcu(&d->rcu, gone);"))
    assert "rcu_barrier();" in text


@pytest.mark.parametrize(
    ("in_slot", "edit", "is_shared"),
    [
        ("stop(d);", ("\tstop(d);\n", ""), True),
        ("dial_put(d);", ("\tturns++;", "\tdial_get(d);"), True),
        ("dial_get(d); dial_put(d);", ("\tturns++;", "\tline_get(d);"), False),
        ("stop(d);", ("\tturns++;", "\tturns += 2;"), False),
    ],
)
def test_a_slot_that_shares_a_duty_with_a_replaced_function_is_refused(
    target, in_slot, edit, is_shared
):
    slot = ("\t.open = dial_open,\n", "\t.open = dial_open,\n\t.peek = dial_peek,\n")
    edits = edit, on_top(PEEK.replace("return ask(d);", in_slot)), slot
    if is_shared:
        with pytest.raises(Refused, match=r"and ops\.peek share the work of"):
            transformed(target, *edits)
    else:
        assert "live->peek = dial_peek;" in transformed(target, *edits)[0]


def kept(symbol, summary="", *evidence):
    return AuditFinding(
        check=AuditCheck.POINTERS,
        severity="block",
        code=ReasonCode.POINTER_INTO_MODULE,
        summary=summary,
        evidence=evidence,
        file=MODULE,
        symbol=symbol,
    )


@pytest.mark.parametrize(
    ("statement", "copied"),
    [
        ('d->state = "shut";', "d->state = COPY;"),
        ('d->states[1] = d->n ? "shut" : "open";', 'd->states[1] = d->n ? COPY : "open";'),
        ('request_irq(f(d), "shut", d); pr_info("shut");', '(f(d), COPY, d); pr_info("shut");'),
        ('char own[] = "shut"; d->state = "shut";', 'char own[] = "shut"; d->state = COPY;'),
        ('d->state = "shut" SUFFIX;', None),
        ('static char *own = "shut"; d->state = own;', None),
    ],
)
def test_a_string_that_is_kept_is_copied_where_a_variable_can_stand(target, statement, copied):
    block = kept(
        "dial_shut",
        'The string "shut" is inside the module and is stored in struct dial.state',
        f"{MODULE}:20, in dial_shut: it is passed to request_irq",
    )
    text, doubts = transformed(target, ("stop(d);", statement), blocks=[block])
    assert ("_pin_" in text) == (copied is None)
    if copied:
        text = re.sub(r"livesmith_string_\w+", "COPY", text)
        assert copied in text and 'COPY = kstrdup("shut", GFP_KERNEL);' in text
        assert "leaks about 5 bytes" in doubts and "unpatch" not in text


def test_a_pointer_that_the_audit_still_finds_pins_the_module(target):
    edits = on_top(PEEK), ("stop(d);", "d->peek = dial_peek;")
    assert "CALLBACK" not in transformed(target, *edits)[0]
    text, doubts = transformed(target, *edits, blocks=[kept("dial_peek")])
    assert "livesmith_pre_patch_pin_" in text and "address of dial_peek" in doubts


@pytest.mark.parametrize("seed", range(20))
def test_writing_the_differing_slots_turns_the_old_table_into_the_new(seed):
    chance = random.Random(seed)

    def table():
        cells = {(row, m): str(chance.randint(1, 3)) for row in "ABC" for m in "xyz"}
        cells = dict(chance.sample(sorted(cells.items()), chance.randint(0, 9)))
        rows = {
            row: ", ".join(f".{m} = {value}" for (r, m), value in cells.items() if r == row)
            for row, _ in cells
        }
        listed = "".join(f"[{row}] = {{ {members} }},\n" for row, members in rows.items())
        item = outline(f"static const struct s t[N] = {{\n{listed}}};\n")[0]
        return {f"[{row}].{m}": (v,) for (row, m), v in cells.items()}, definition(item, "t")

    (live, old), (wanted, new) = table(), table()
    for slot in differences(old, new):
        assert live.get(slot.path, ()) == slot.old != slot.new
        live[slot.path] = slot.new
    assert {path: value for path, value in live.items() if value} == wanted
