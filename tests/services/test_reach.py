"""Whether changed code runs again, and whether tasks leave it, on small programs."""

import pytest

from livesmith_builder.audit.originals import with_original_names
from livesmith_builder.audit.reach import already_ran, sleepers
from livesmith_builder.audit.statements.account import Account
from tests.support.toy_audit import marked_subject

HEAD = """\
#define __init __attribute__((section(".init.text")))
#define noinline __attribute__((noinline))
#define TASK_INTERRUPTIBLE 1
#define TASK_UNINTERRUPTIBLE 2
#define TASK_STOPPED 4
struct device { int mode, id; };
typedef int operation(struct device *);
struct driver { operation *probe, *open, *read; };
extern struct device one;
extern int system_state;
void set_state(int), schedule(void), work(void), kthread_create(int (*)(void *));
void cpuhp_setup_state(int (*)(struct device *));
"""
TUNE = """
noinline int tune(struct device *d) {
-	d->mode = 1;
+	d->mode = 2;
	return 0;
}
"""
CALLS = "static int up(struct device *d) { return tune(d); }\n"
ELSEWHERE = "int tune(struct device *);\nint relay(struct device *d) { return tune(d); }\n"


def reach(folder, marked, others=None):
    subject = marked_subject(folder, HEAD + marked, others)
    findings = list(already_ran.check(subject, Account(subject).calls))
    return [(f.severity, f.summary) for f in findings]


@pytest.mark.parametrize(
    ("callers", "severity", "said"),
    [
        ("void __init boot(void) { tune(&one); }", "block", "the kernel boots"),
        (CALLS + "struct driver it = { .probe = up };", "review", "a device or CPU is set up"),
        (CALLS + "void __init boot(void) { cpuhp_setup_state(up); }", "review", "CPUs that are"),
        (CALLS + "struct driver it = { .open = up };", "caveat", "the objects that exist"),
        (
            "int done;\nlong sys_x(void) { if (!done) { done = 1; tune(&one); } return 0; }",
            "review",
            "has not run yet",
        ),
        ("long sys_x(void) { if (system_state < 3) tune(&one); return 0; }", "review", "not run"),
        (
            "static int loop(void *p) { tune(&one); for (;;) work(); }\n"
            "long sys_x(void) { kthread_create(loop); return 0; }",
            "review",
            "a kernel thread starts",
        ),
        ("", "review", "No way was found"),
    ],
)
def test_code_that_has_run_is_told_by_its_route(tmp_path, callers, severity, said):
    [finding] = reach(tmp_path, f"{TUNE}{callers}\n")
    assert finding[0] == severity and said in finding[1], finding


@pytest.mark.parametrize(
    "callers",
    [
        CALLS + "struct driver it = { .probe = up, .read = up };",
        "void __init boot(void) { tune(&one); }\nlong sys_x(void) { return tune(&one); }",
        "int busy;\nlong sys_x(void) { if (!busy) { busy = 1; tune(&one); busy = 0; } return 0; }",
    ],
)
def test_one_route_that_stays_open_is_enough(tmp_path, callers):
    assert not reach(tmp_path, f"{TUNE}{callers}\n")


@pytest.mark.parametrize(
    ("top", "held"),
    [("void __init boot(void)", ["block"]), ("long sys_x(void)", [])],
)
def test_a_route_is_followed_through_other_files(tmp_path, top, held):
    others = {"relay.c": ELSEWHERE, "top.c": f"{top}\n{{\n\trelay(&one);\n}}\n"}
    assert [severity for severity, _ in reach(tmp_path, TUNE, others)] == held


def test_a_workarounds_copy_has_the_callers_of_its_original(tmp_path):
    text = """
-noinline int tune(struct device *d) { d->mode = 1; return 0; }
+int livesmith_tune(struct device *d) { d->mode = 2; return 0; }
"""
    others = {"top.c": "long sys_x(void)\n{\n\treturn tune(&one);\n}\n"}
    subject = with_original_names(marked_subject(tmp_path, HEAD + text, others))
    assert [name for _, name in subject.edits()] == ["tune"]
    assert not list(already_ran.check(subject, Account(subject).calls))


def test_a_changed_statement_may_run_once_in_a_function_that_runs_often(tmp_path):
    text = """int done;
long sys_x(void) {
	if (!done) {
		done = 1;
-		one.mode = 1;
+		one.mode = 2;
	}
	return one.id;
}
"""
    [(severity, summary)] = reach(tmp_path, text)
    assert severity == "review" and summary.startswith("The changed code of sys_x runs only")


def test_set_up_behind_a_flag_that_the_fix_brings_is_yet_to_run(tmp_path):
    text = """
+static int done;
long sys_x(void) {
+	if (!done) {
+		done = 1;
+		one.mode = 2;
+	}
	return one.id;
}
"""
    assert not reach(tmp_path, text)


WAITS = """
static noinline void rest(void) {{
+	one.id = 0;
	set_state({state});
	schedule();
}}
{callers}
"""
THREAD = """static int loop(void *p) { while (one.mode) { rest(); work(); } return 0; }
void start(void) { kthread_create(loop); }"""
SYSTEM_CALL = "long sys_x(void) { rest(); return 0; }"


@pytest.mark.parametrize(
    ("state", "callers", "found"),
    [
        ("TASK_INTERRUPTIBLE", THREAD, ["block"]),
        ("TASK_UNINTERRUPTIBLE", THREAD, []),
        ("TASK_INTERRUPTIBLE", SYSTEM_CALL, ["caveat"]),
        ("TASK_STOPPED", SYSTEM_CALL, ["review"]),
    ],
)
def test_a_sleep_is_judged_by_who_sleeps_and_what_wakes_them(tmp_path, state, callers, found):
    subject = marked_subject(tmp_path, HEAD + WAITS.format(state=state, callers=callers))
    assert [finding.severity for finding in sleepers.check(subject)] == found


@pytest.mark.parametrize(("body", "held"), [("while (one.mode) work();", 1), ("work();", 0)])
def test_a_threads_function_is_held_if_it_loops(tmp_path, body, held):
    text = f"static int run(void *p) {{\n+one.id = 0;\n{body}\nreturn 0; }}\n"
    subject = marked_subject(tmp_path, HEAD + text + "void go(void) { kthread_create(run); }\n")
    assert [finding.code for finding in sleepers.check(subject)] == ["thread_loop"] * held
