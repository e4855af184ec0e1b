"""Fixes that look like refused ones and are safe, each beside its nearest unsafe neighbour."""

import pytest

from livesmith_kernel.c.refusal import Refused
from tests.support import layouts
from tests.support.miniature import SOURCE, restructured, run

THING = """\
struct thing {{
	long id, mode;
+	{field};
}};

static spinlock_t lock;

struct thing *thing_new(void)
{{
	struct thing *t = kmalloc(sizeof(*t), GFP_KERNEL);

	return t;
}}

"""
FREE = "void thing_free(struct thing *t)\n{\n\tkfree(t);\n}\n\n"
DESTROYED = """\
#define mutex_destroy(m) ((void)(m))

void thing_open(struct thing *t)
{
+	mutex_init(&t->guard);
}

void thing_use(struct thing *t)
{
+	mutex_lock(&t->guard);
+	mutex_unlock(&t->guard);
}

void thing_close(struct thing *t)
{
	spin_lock(&lock);
+	mutex_destroy(&t->guard);
	spin_unlock(&lock);
}
"""
CALLEES = """\
static void inner(struct thing *t)
{{
	{}
}}

static void outer(struct thing *t)
{{
	inner(t);
}}

long use(struct thing *t)
{{
	{}
+	t->count++;
+	return t->count;
-	return 0;
}}
"""
SAVED = """\
void save(struct thing *t)
{{
	might_sleep();
+	t->saved = t->mode;
}}

void restore(struct thing *t)
{{
-	{};
+	t->mode = t->saved;
}}
"""


def test_destroying_a_mutex_needs_no_memory_and_frees_its_shadow_variable(tmp_path):
    work = restructured(tmp_path / "cache", THING.format(field="struct mutex guard") + DESTROYED)
    opening = work.function(SOURCE, "thing_open")
    assert opening.tokens[len(opening.head) :] == ("{", "}")
    run(
        work,
        tmp_path,
        """
        struct thing *used = thing_new(), *idle = thing_new();
        load();
        thing_use(used);
        expect(blocks == 4);
        thing_close(used), thing_close(idle);
        expect(blocks == 3);
        """,
    )


def counting(folder, inner, call):
    return restructured(
        folder, THING.format(field="long count") + FREE + CALLEES.format(inner, call)
    )


def test_code_may_sleep_after_a_callee_that_always_does(tmp_path):
    work = counting(tmp_path / "cache", "might_sleep();", "outer(t);")
    main = "struct thing *t = thing_new(); load(); starved = 1; use(t); expect(use(t) == 2);"
    run(work, tmp_path, main)


@pytest.mark.parametrize(
    ("inner", "call"),
    [
        ("if (t->id)\n\t\treturn;\n\tmight_sleep();", "outer(t);"),
        ("might_sleep();\n\tspin_lock(&lock);", "outer(t);"),
        ("spin_unlock(&lock);\n\tmight_sleep();\n\tspin_lock(&lock);", "outer(t);"),
        ("might_sleep();", "if (t->id)\n\t\touter(t);"),
        ("might_sleep();", "t->id ? outer(t) : (void)0;"),
    ],
)
def test_a_callee_that_may_not_sleep_or_that_locks_shows_nothing(tmp_path, inner, call):
    with pytest.raises(Refused, match="nothing shows that it may sleep"):
        counting(tmp_path, inner, call)


def saving(folder, old):
    return restructured(folder, THING.format(field="long saved") + FREE + SAVED.format(old))


def test_a_field_may_stand_where_the_target_has_a_zero(tmp_path):
    run(
        saving(tmp_path / "cache", "t->mode = 0"),
        tmp_path,
        """
        struct thing *t = thing_new();
        load();
        restore(t);
        expect(t->mode == 0);
        t->mode = 5, save(t), t->mode = 6, restore(t);
        expect(t->mode == 5);
        """,
    )


@pytest.mark.parametrize("old", ["t->mode = 1", "t->id = 0", "if (t->id) t->mode = 0"])
def test_a_field_that_replaces_anything_else_is_refused(tmp_path, old):
    with pytest.raises(Refused, match="would rely on it"):
        saving(tmp_path, old)


def test_bools_that_the_fix_packs_into_bits_stay_bools(tmp_path):
    header = "struct box {\n\tbool more, init;\n};\n"
    target = layouts.toy(tmp_path, header, "void set(struct box *b)\n{\n\tb->init = 8;\n}\n")
    work = layouts.kept(layouts.fixed(target, ("bool more, init", "u32 more:1, init:1")))
    main = "static struct box b; set(&b); say(b.more); say(b.init); say(sizeof(b));"
    assert layouts.output(work.tree, tmp_path, main) == [0, 1, 2]
    for other in ("int more:1, init:1", "u32 more:2, init:1"):
        with pytest.raises(Refused, match="live objects hold a bool there"):
            layouts.kept(layouts.fixed(target, ("bool more, init", other)))
