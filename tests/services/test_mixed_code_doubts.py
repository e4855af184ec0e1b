"""What a review page says of old code and old objects that meet the new."""

import pytest

from livesmith_builder.audit import locks, run_time
from livesmith_builder.audit.statements.account import Account
from livesmith_kernel.c.changes import changes
from livesmith_patcher.propose.state import transitions
from tests.support.toy_audit import subject_of

STOPS = "void stop(void)\n{\n\tflush_workqueue(queue);\n}\n\nvoid handler(void)\n{\n\tact();\n}\n"
DUMPS = """struct cursor { unsigned long at; void (*done)(struct cursor *); };
struct item { int id; };
void put(struct item *), resume(struct item *);
static void done(struct cursor *c) { put((struct item *)c->at); }
void start(struct cursor *c) { c->done = done; }
void dump(struct cursor *c, struct item *i)
{ resume((struct item *)c->at); c->at = (unsigned long)i; }
"""
COUNTS = """struct cursor { unsigned long at; void (*done)(struct cursor *); };
struct item { int id; };
void put(struct item *), resume(struct item *);
void start(struct cursor *c) { }
void dump(struct cursor *c, struct item *i) { if (c->at == i->id) resume(i); c->at = i->id; }
"""
GUARDED = """struct mutex { int owner; };
struct share { struct mutex own; int users, other; };
struct mutex all;
void mutex_lock(struct mutex *), mutex_unlock(struct mutex *);
void take(struct share *s)
{
	mutex_lock(&all);
	s->users++;
	mutex_unlock(&all);
}
void forgotten(struct share *s)
{
	++s->users;
}
void careful(struct share *s)
{
	mutex_lock(&s->own);
	s->users -= 2;
	mutex_unlock(&s->own);
}
int reading(struct share *s)
{
	s->other++;
	return s->users == 1;
}
"""


def test_a_wait_that_gives_way_to_a_check_elsewhere_is_named():
    hasty = STOPS.replace("\tflush_workqueue(queue);\n", "")
    [doubt] = transitions.dropped_waits(changes(STOPS, hasty.replace("act()", "if (live) act()")))
    assert "stop no longer calls flush_workqueue, and may count on what handler gains" in doubt
    assert not list(transitions.dropped_waits(changes(STOPS, hasty)))


def test_a_removed_callback_is_named_among_the_readers_of_a_changed_value(tmp_path):
    findings = Account(subject_of(tmp_path, DUMPS, COUNTS)).findings()
    said = "The fix removes done, but what old code set up still calls it"
    assert any(said in finding.summary for finding in findings)


def test_the_function_that_tasks_die_in_gets_a_caveat(tmp_path):
    text = """void exit_notify(void), do_task_dead(void);
    void leave(void) { exit_notify(); do_task_dead(); }
    void other(void) { exit_notify(); }"""
    new = text.replace("{ exit_notify();", "{ exit_notify(); exit_notify();")
    [finding] = run_time.check(subject_of(tmp_path, text, new))
    assert finding.summary.startswith("A dying task stays in leave")


def test_a_writer_that_does_not_follow_its_field_to_another_lock_is_named(tmp_path):
    moved = GUARDED.replace("(&all)", "(&s->own)")
    findings = locks.check(subject_of(tmp_path, GUARDED, moved))
    [left] = [finding for finding in findings if finding.code == "incomplete_fix"]
    assert (left.symbol, left.severity) == ("forgotten", "review")
    assert "moves struct share.users from under all to struct share.own" in left.summary


@pytest.mark.parametrize(("second", "held"), [("{own} {all}", 1), ("{all} s->other++; {own}", 0)])
def test_a_lock_that_only_some_calls_take_keeps_its_order_too(tmp_path, second, held):
    steps = {"all": "if (wide) mutex_lock(&all);", "own": "mutex_lock(&s->own);"}
    old, new = (
        f"{GUARDED}void enter(struct share *s, int wide) {{ {order.format(**steps)} }}\n"
        for order in ("{all} {own}", second)
    )
    findings = locks.check(subject_of(tmp_path, old, new))
    assert sum("in the opposite order" in finding.summary for finding in findings) == held


def test_a_field_that_stays_under_its_lock_leaves_no_writer_behind(tmp_path):
    both = GUARDED.replace("s->users++;", "mutex_lock(&s->own); s->users++; mutex_unlock(&s->own);")
    assert not list(locks.check(subject_of(tmp_path, GUARDED, both)))
