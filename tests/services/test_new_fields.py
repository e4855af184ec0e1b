"""Each rewritten fix is compiled and run, on objects from before and after it was loaded."""

import pytest

from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.fields.placement import move_fields
from tests.support.miniature import SOURCE, restructured, run

SHADOWED = """\
struct thing {
	long id;
+	int left;
+	bool started;
+	struct list_head node;
+	struct thing *peer;
+#define QUOTA 2
+	struct mutex lock;
};

struct crate {
	long label;
	struct thing inner;
	struct thing spare;
	struct thing __rcu *next;
};

struct other {
	int left;
};

+static struct list_head all = { &all, &all };
+
struct thing *thing_new(long id)
{
	struct thing *t = kmalloc(sizeof(*t), GFP_KERNEL);

	t->id = id;
+	t->left = QUOTA;
+	INIT_LIST_HEAD(&t->node);
+	mutex_init(&t->lock);
	return t;
}

void thing_start(struct thing *t)
{
	might_sleep();
+	t->started = true;
+	list_add(&t->node, &all);
}

int thing_take(struct thing *t, struct other *o)
{
	might_sleep();
+	if (!t->left || o->left)
+		return 0;
+	t->left--;
	return 1;
}

int thing_swap(struct thing *a, struct thing *b)
{
+	mutex_lock(&a->lock);
+	mutex_lock(&b->lock);
+	a->peer = b;
+	b->peer = a;
+	mutex_unlock(&b->lock);
+	mutex_unlock(&a->lock);
+	if (b->started)
+		return 1;
	return 0;
}

void thing_copy(struct thing *to, struct thing *from)
{
	memcpy(to, from, sizeof(*to));
}

void thing_free(struct thing *t)
{
	kfree(t);
}

void crate_free(struct crate *c)
{
	kfree(c);
}
"""
ROOMY = """\
struct zeroed {
	char kind;
+	unsigned busy:1;
	long id;
	unsigned long ck_reserved1;
+	long count;
+	struct mutex lock;
+	struct rcu_head rcu;
+	int unused;
};

struct ops {
+	int (*check)(int len);
	int (*send)(int len);
};

+static int check(int len)
+{
+	return len > 9;
+}
+
static const struct ops plain = { .send = NULL };
static const struct ops checked = {
+	.check = check,
	.send = NULL,
};

int refuses(const struct ops *ops, int len)
{
+	if (ops->check)
+		return ops->check(len);
	return 0;
}

struct zeroed *make(void)
{
	struct zeroed *z = kzalloc(sizeof(struct zeroed), GFP_KERNEL);

+	mutex_init(&z->lock);
	return z;
}

+#define TOGGLE(z) ((z)->busy = !(z)->busy)
+
long use(struct zeroed *z)
{
+	mutex_lock(&z->lock);
+	z->count += TOGGLE(z) + 1;
+	mutex_unlock(&z->lock);
+	return z->count;
-	return 0;
}

+static void gone(struct rcu_head *head)
+{
+	kfree(container_of(head, struct zeroed, rcu));
+}
+
void drop(struct zeroed *z)
{
	might_sleep();
+	call_rcu(&z->rcu, gone);
-	kfree(z);
}
"""


def says(sentences, *parts):
    return any(all(part in sentence for part in parts) for sentence in sentences)


def leaves_types_alone(work):
    again = Candidate(work.tree)
    move_fields(again)
    types = [c for _, c in work.changes() if c.old and c.item.kind is Kind.TYPE]
    return not types and again.tree == work.tree and not again.edits


def test_a_shadow_variable_follows_its_object(tmp_path):
    work = restructured(tmp_path / "cache", SHADOWED)
    assert leaves_types_alone(work)
    run(
        work,
        tmp_path,
        """
        struct thing *old = kmalloc(8, 0), *new, *poor = kmalloc(8, 0);
        struct crate *crate = kmalloc(sizeof(*crate), 0);
        struct other o = { 0 };
        old->id = 40;
        load();
        new = thing_new(2);
        expect(thing_take(old, &o) + thing_take(old, &o) + thing_take(old, &o) == 2);
        expect(thing_take(new, &o) && thing_take(&crate->inner, &o));
        thing_start(old), thing_start(new);
        expect(all.next != &all && thing_swap(new, old) && blocks == 8);
        thing_free(new);
        expect(blocks == 6 && thing_new(3) == new && !thing_swap(old, new));
        expect(thing_take(&crate->spare, &o) && blocks == 9);
        crate_free(crate);

        starved = 1;
        expect(thing_take(poor, &o) + thing_take(poor, &o) + thing_take(poor, &o) == 2);
        expect(!thing_swap(old, poor) && blocks == 7);
        unload();
        expect(blocks == 3);
        """,
    )
    assert says(work.review, "started starts as zero", "`if (b->started)` in thing_swap")
    assert says(work.review, "thing_copy copies it with memcpy()")
    assert says(work.review, "Unloading frees node without unlinking it")
    assert says(work.reasons, "allocated only where the code may sleep")
    assert says(work.reasons, "is freed in crate_free, thing_free")


def test_fields_that_need_no_shadow_variable_get_none(tmp_path):
    work = restructured(tmp_path / "cache", ROOMY)
    assert leaves_types_alone(work)
    run(
        work,
        tmp_path,
        """
        struct zeroed *old = kzalloc(sizeof(*old), 0), *new;
        old->kind = 7, old->id = -1;
        load();
        new = make();
        expect(use(old) == 2 && use(old) == 3 && use(new) == 2);
        expect(old->kind == 7 && old->id == -1 && old->ck_reserved1 == 3);
        expect(refuses(&checked, 10) && !refuses(&checked, 9) && !refuses(&plain, 10));
        starved = 1;
        drop(old), drop(new);
        expect(blocks == 7);
        unload();
        expect(!blocks && !refuses(&checked, 10));
        """,
    )
    assert says(work.reasons, "busy at offset 1, count at offset 16", "make allocates it")
    assert says(work.reasons, "uses the new unused")
    assert says(work.review, "If the patch is loaded again", "count")
    assert says(work.review, "the old use runs beside")


FLAGGED = """\
struct t {
	char kind;
+	bool seen;
	long id;
};

int use(struct t *t)
{
	might_sleep();
+	t->seen = !t->seen;
	return 0;
}

void *make(struct t *from)
{
	struct t *t = kzalloc(sizeof(*t), GFP_KERNEL);

	return t;
}

"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "other",
    [
        "void f(struct t *t)\n{\n\tt = kmalloc(16, GFP_KERNEL);\n}\n",
        "void f(struct t *t, void *out)\n{\n\tmemcpy(out, t, sizeof(*t));\n}\n",
        "void f(struct t *t, struct t *u)\n{\n\t*t = *u;\n}\n",
        "union u {\n\tstruct t t;\n\tchar raw[16];\n};\n",
        "struct u {\n\tstruct t t;\n};\n\n"
        "void *f(void)\n{\n\treturn kmalloc(sizeof(struct u), 0);\n}\n",
        "unsigned long private_size = sizeof(struct t);\n",
    ],
)
def test_padding_is_not_used_where_it_may_hold_something(tmp_path, other):
    text = restructured(tmp_path, FLAGGED + other).read(SOURCE)
    assert "livesmith_shadow_" in text and "livesmith_padding_" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("other", "why"),
    [
        (
            "void f(void)\n{\n\tstruct t mine;\n\n\tuse(&mine);\n}\n",
            "f has a struct t on its stack",
        ),
        ("struct t first = {\n+\t.seen = true,\n};\n", "sets it in another way"),
    ],
)
def test_an_object_that_no_allocator_makes_is_refused(tmp_path, other, why):
    with pytest.raises(Refused, match=why):
        restructured(tmp_path, FLAGGED + other)


@pytest.mark.slow
def test_a_field_whose_offset_matters_is_refused(tmp_path):
    assert "livesmith_padding_t_seen(t)" in restructured(tmp_path / "a", FLAGGED).read(SOURCE)
    measuring = "+long where(void)\n+{\n+\treturn offsetof(struct t, seen);\n+}\n"
    with pytest.raises(Refused, match="needs the place of the new seen within struct t"):
        restructured(tmp_path / "b", FLAGGED + measuring)


@pytest.mark.slow
def test_setting_a_spinlock_up_is_not_taking_it(tmp_path):
    marked = """\
struct t {
	long id;
+	spinlock_t lock;
};

void use(struct t *t)
{
+	spin_lock(&t->lock);
+	spin_unlock(&t->lock);
}

void set_up(struct t *t)
{
+	spin_lock_init(&t->lock);
	use(t);
}
"""
    work = restructured(tmp_path, marked)
    assert "spin_lock(&livesmith_lock_" in work.read(SOURCE) and not says(work.review, "deadlock")
