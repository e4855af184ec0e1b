"""A small tree with each thing that kpatch cannot replace, and the fixes that run into them."""

from dataclasses import replace

from livesmith_contracts.advice import RewritePlan, Strategy
from livesmith_patcher.propose.context import RewriteContext
from livesmith_patcher.round import compiled_part
from tests.support.hazards import behind, patch_of
from tests.support.toy import make_toy_target

HEADER, CORE, DRIVER, OTHER = "include/linux/dial.h", "net/dial.c", "net/knob.c", "net/lever.c"
LIB, ENTRY = "lib/scale.c", "arch/x86/entry.S"
FILES = {
    HEADER: """\
#define DIAL_MAX 16

int dial_wait(int ticks);
int scale(int n);

static inline int dial_fits(int n)
{
	return n < DIAL_MAX;
}

static inline int dial_pair_fits(int a, int b)
{
	return dial_fits(a) && dial_fits(b);
}

static inline int dial_is_loud(void)
{
	return static_branch_unlikely(&loud);
}
""",
    CORE: """\
#include <linux/dial.h>

static const int steps[] = { 1, 2, 4 };

static notrace int spin(int ticks)
{
	return ticks - 1;
}

int __sched dial_wait(int ticks)
{
	return spin(ticks);
}

static int dial_step(int n)
{
	return steps[n];
}

int dial_turn(int n)
{
	static int turns;

	turns++;
	return dial_fits(n) ? dial_step(n) : scale(n);
}

static int __init dial_setup(void)
{
	return dial_fits(3);
}
""",
    DRIVER: """\
#include <linux/dial.h>

int knob_set(struct knob *knob, int n)
{
	knob->dial_wait = dial_wait(n);
	return dial_pair_fits(n, knob->n);
}

int knob_ring(int n)
{
	static_call_cond(knob_bell)(n);
	if (static_branch_likely(&other))
		return 0;
	return dial_is_loud();
}
""",
    OTHER: "int lever_pull(int n)\n{\n\treturn n;\n}\n",
    LIB: """\
#include <linux/dial.h>
#include "scale.h"

#define FACTOR 3

static int times(int n)
{
	return n * FACTOR;
}

int scale(int n)
{
	return times(n);
}
""",
    "lib/scale.h": "int rounded(int n);\n",
    ENTRY: "\tret\n",
}
COMPILED = {"vmlinux": [CORE, LIB, ENTRY], "net/knob.ko": [DRIVER], "net/lever.ko": [OTHER]}


def function(head, body):
    return f"\n{head}\n{{\n\t{body}\n}}\n"


def checking(path, head):
    return behind(path, f" {head}\n{{\n", "\tif (broken)\n\t\treturn -EINVAL;\n")


def exporting(path, ending, name):
    return behind(path, ending, f"EXPORT_SYMBOL({name});\n")


KEYS = (
    "knob.o: Found a jump label at knob_ring()+0x5, using key loud, which is defined in a module.\n"
    "knob.o: Found a static call at knob_ring.cold()+0x9, using key __SCK__knob_bell, which is\n"
)
LOST = "ERROR: dial.o: reference to static local variable turns.0 in dial_turn was removed\n"
FIXES = {
    "hoist": [checking(CORE, "spin(int ticks)")],
    "confine_header": [checking(HEADER, "dial_fits(int n)")],
    "copy_lib_function": [checking(LIB, "scale(int n)")],
    "copy_table": [(CORE, "1, 2, 4", "1, 2, 3")],
    "localise_export": [
        (CORE, "static int dial_step", "int dial_step"),
        exporting(CORE, "steps[n];\n}\n", "dial_step"),
        behind(HEADER, "int scale(int n);\n", "int dial_step(int n);\n"),
        (DRIVER, "knob->n);", "dial_step(n));"),
    ],
    "plain_key": [checking(DRIVER, "knob_ring(int n)")],
    "keep_static_local": [(CORE, "\tstatic int turns;\n\n\tturns++;\n", "")],
}


def task_for(folder, strategy, fix=None, more=None):
    """`more` is appended to files of the target, or is a header of its own."""
    more = more or {}
    files = {path: FILES.get(path, "") + more.get(path, "") for path in {*FILES, *more}}
    target = make_toy_target(folder, files=files, compiled=COMPILED)
    return task_on(target, strategy, fix or FIXES[strategy])


def task_on(target, strategy, fix):
    plan = RewritePlan(
        attempt_index=2,
        input_failure="failure.json",
        target_change_id=None,
        strategy=Strategy(strategy),
        reason="",
        semantic_must_keep=("all",),
    )
    return RewriteContext(compiled_part(patch_of(target, fix), target), plan, log=KEYS + LOST)


def tampered(rewritten, path, old, new):
    text = rewritten.tree.read(path)
    assert old in text, text
    return replace(rewritten, tree=rewritten.tree.edited({path: text.replace(old, new, 1)}))
