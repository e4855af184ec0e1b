"""Generated code allocates only where it can wait for memory, or there is no candidate."""

import pytest

from livesmith_kernel.c.refusal import Refused
from tests.support.miniature import SOURCE, restructured, run

pytestmark = pytest.mark.slow
THING = """\
struct thing {
	long id;
+	long count;
+	struct rcu_head rcu;
};

static spinlock_t lock;
static struct mutex mutex;

struct thing *thing_new(void)
{
	struct thing *t = kmalloc(sizeof(*t), GFP_KERNEL);

	return t;
}

void thing_free(struct thing *t)
{
	kfree(t);
}

long thing_count(struct thing *t)
{
+	return t->count;
-	return 0;
}

"""
COUNT, DEFER = "+t->count++;", "+kfree_rcu(t, rcu);"
KFREE_RCU = "#define kfree_rcu(p, m) call_rcu(&(p)->m, 0)\n\n"
LOCK, UNLOCK, SLEEP = "spin_lock(&lock);", "spin_unlock(&lock);", "might_sleep();"


def function(*lines, name="use"):
    body = "".join(f"+\t{line[1:]}\n" if line[0] == "+" else f"\t{line}\n" for line in lines)
    return f"{'static ' * (name != 'use')}void {name}(struct thing *t)\n{{\n{body}}}\n\n"


def called(*lines, by):
    return function(*lines, name="inner") + function(*by)


WAITING = {
    "after a call that sleeps": function(SLEEP, COUNT),
    "before one": function(COUNT, SLEEP),
    "under a mutex": function("mutex_lock(&mutex);", COUNT, "mutex_unlock(&mutex);"),
    "in its only caller": called(COUNT, by=(SLEEP, "inner(t);")),
    "before a spinlock is taken": function(SLEEP, LOCK, COUNT, UNLOCK),
}
UNKNOWN = {
    "with no sign of its context": lambda use: function(use),
    "under a spinlock alone": lambda use: function(LOCK, use, UNLOCK),
    "under its caller's spinlock": lambda use: called(use, by=(SLEEP, LOCK, "inner(t);", UNLOCK)),
    "where sleeping is conditional": lambda use: function("if (t->id)", "\t" + SLEEP, use),
    "where a jump passes the sleep": lambda use: function(
        "if (t->id)", "\tgoto on;", SLEEP, "on:", "t->id = 0;", use
    ),
    "where an exit precedes the sleep": lambda use: function(use, "if (t->id)", "\treturn;", SLEEP),
    "with one caller that may not sleep": lambda use: (
        called(use, by=(SLEEP, "inner(t);")) + function("inner(t);", name="interrupt")
    ),
    "in a function that a table names": lambda use: (
        called(use, by=(SLEEP, "inner(t);")) + "void (*handler)(struct thing *) = inner;\n"
    ),
    "on an object that is found under the lock": lambda use: function(
        SLEEP, LOCK, "t = (struct thing *)t->id;", use, UNLOCK
    ),
}


@pytest.mark.parametrize("where", WAITING)
def test_no_store_is_lost_when_memory_is_short(tmp_path, where):
    work = restructured(tmp_path / "cache", THING + WAITING[where])
    assert "GFP_ATOMIC" not in "".join(work.tree.texts.values())
    run(
        work,
        tmp_path,
        """
        struct thing *a = thing_new(), *b = thing_new();
        load();
        starved = 1;
        use(a), use(b), use(a);
        expect(thing_count(a) == 2 && thing_count(b) == 1);
        unload();
        expect(blocks == 2);
        """,
    )


@pytest.mark.parametrize("where", UNKNOWN)
@pytest.mark.parametrize(("use", "harm"), [(COUNT, "would be lost"), (DEFER, "never be freed")])
def test_an_allocation_that_could_fail_is_refused(tmp_path, where, use, harm):
    with pytest.raises(Refused, match=f"nothing shows that it may sleep.*{harm}"):
        restructured(tmp_path, KFREE_RCU + THING + UNKNOWN[where](use))


def test_a_variable_that_a_new_object_could_inherit_is_refused(tmp_path):
    hidden = THING.replace("kfree(t);", "").replace("kmalloc(sizeof(*t), GFP_KERNEL)", "NULL")
    with pytest.raises(Refused, match="a new object could inherit count"):
        restructured(tmp_path, hidden + function(SLEEP, COUNT))


def test_reading_needs_no_memory_in_any_context(tmp_path):
    text = restructured(tmp_path, THING + function(SLEEP, COUNT)).read(SOURCE)
    assert "_peek(t)->count;" in text.partition("long thing_count")[2].partition("}")[0]


def test_only_the_last_livepatch_with_the_fix_frees_its_variables(tmp_path):
    run(
        restructured(tmp_path / "cache", THING + function(SLEEP, COUNT)),
        tmp_path,
        """
        struct thing *t = thing_new();
        load();
        use(t);
        load();
        unload();
        expect(thing_count(t) == 1);
        unload();
        expect(blocks == 1);
        """,
    )
