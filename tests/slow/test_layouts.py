"""Toy fixes are restructured, compiled and run. Each must do its job in the old layout."""

import pytest

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patched_tree import PatchedTree
from tests.support.layouts import HEADER, OTHER, SOURCE, fixed, kept, output, toy

pytestmark = pytest.mark.slow


def offsets(*members):
    return "".join(f"say(__builtin_offsetof(struct box, {name}));" for name in members)


def in_old_places(work, folder, *members):
    before = output(PatchedTree(work.target, {}), folder, offsets(*members))
    return output(work.tree, folder, offsets(*members)) == before


def raised(work, words):
    return any(words in sentence for sentence in work.review)


QUEUE = """static int runs;

static void step(struct box *b)
{
	runs += b->id;
}

static void handler(struct work_struct *w)
{
	step(container_of(w, struct box, work));
}

int box_init(struct box *b, char *name)
{
	b->id = 3;
	b->buffer = kmalloc(8);
	if (!b->buffer)
		return -1;
	b->name = name;
	INIT_WORK(&b->work, handler);
	mutex_init(&b->lock);
	return 0;
}

void box_kick(struct box *b)
{
	step(b);
}

void box_free(struct box *b)
{
	kfree(b->name);
	b->id = 0;
	kfree(b->buffer);
}
"""


def test_removed_members_are_still_set_up_with_the_old_functions_that_they_name(tmp_path):
    members = "\tstruct work_struct work;\n\tchar *buffer, *name;\n"
    target = toy(tmp_path, f"struct box {{\n{members}\tstruct mutex lock;\n\tint id;\n}};\n", QUEUE)
    work = kept(
        fixed(
            target,
            (members, "\tchar *title;\n"),
            ("struct mutex lock", "spinlock_t lock"),
            ("mutex_init(&b", "spin_lock_init(&b"),
            (QUEUE[QUEUE.index("static void handler") : QUEUE.index("int box_init")], ""),
            (QUEUE[QUEUE.index("\tb->buffer = ") : QUEUE.index("\tb->name")], ""),
            ("\tINIT_WORK(&b->work, handler);\n", ""),
            ("\tkfree(b->buffer);\n", ""),
            ("b->name", "b->title"),
            ("step(struct box *b)\n{\n\truns += b->id;", "step(int id)\n{\n\truns += 100 * id;"),
            ("step(b);", "step(b->id);"),
        )
    )
    main = """struct box b = {}; box_init(&b, kmalloc(1)); b.work.func(&b.work); box_kick(&b);
        say(runs); say(b.lock.owner); say(b.livesmith_lock.held); say(b.buffer && b.name);
        box_free(&b);"""
    assert output(work.tree, tmp_path, main) == [303, 7, 9, 1]
    assert in_old_places(work, tmp_path, "work", "name", "lock", "id")
    assert work.read(SOURCE).count("kfree(") == 2
    assert raised(work, "takes that for a new name") and raised(work, "does not keep out")
    assert raised(work, "The old handler, step stay unfixed")


def test_a_pointer_that_changes_owner_is_not_freed_twice(tmp_path):
    source = (
        "void box_init(struct box *b, char *p)\n{\n\tb->name = p;\n}\n\n"
        "void box_free(struct box *b)\n{\n\tkfree(b->name);\n}\n"
    )
    header = "struct lid { char *name; };\nstruct box {\n\tchar *name;\n\tint id;\n};\n"
    edits = ("\tchar *name;\n\tint id;", "\tint id;\n\tstruct lid lid;"), ("b->", "b->lid.")
    work = kept(fixed(toy(tmp_path, header, source), *edits))
    assert work.read(SOURCE).count("kfree(") == 1 and "b->name = p;" in work.read(SOURCE)
    assert raised(work, "what that links to or owns is not released")


BANKS = """#define kcalloc(n, size, flags) __builtin_calloc(n, size)
#define kzalloc(size, flags) (say(size), __builtin_calloc(1, size))

int box_init(struct box *b, int n)
{
	b->bank = kcalloc(n, sizeof(*b->bank), 0);
	if (!b->bank)
		return -1;
	b->bank[0] = n;
	return 0;
}

int box_first(struct box *b)
{
	return b->bank[0];
}

void box_free(struct box *b)
{
	b->id = 0;
	kfree(b->bank);
}
"""


def test_a_pointer_that_becomes_an_array_still_finds_what_older_objects_hold(tmp_path):
    target = toy(tmp_path, "struct box {\n\tint *bank;\n\tint id;\n};\n", BANKS)
    edits = (
        ("int *bank;", "int bank[8];"),
        ("\tb->bank = kcalloc(n, sizeof(*b->bank), 0);\n\tif (!b->bank)", "\tif (n > 8)"),
        ("\tkfree(b->bank);\n", ""),
    )
    work = kept(fixed(target, *edits))
    main = """int five = 5; struct box old = { &five }, b = {}; say(box_first(&old));
        say(box_init(&b, 2)); say(box_first(&b)); box_free(&b); say(box_init(&b, 9));"""
    assert output(work.tree, tmp_path, main) == [5, 32, 0, 2, 32, -1]
    assert "kfree(b->bank);" in work.read(SOURCE)
    assert raised(work, "has the size that old code gave it")

    sized = kept(fixed(target, *edits, ("return b->bank[0];", "return sizeof(b->bank);")))
    assert "sizeof(b->livesmith_bank)" in sized.read(SOURCE)


COUNTS = """long count(struct box *b, int n)
{
	b->len = 65530;
	b->len += n;
	say(b->len++);
	WRITE_ONCE(b->len, READ_ONCE(b->len) * 2);
	b->sign = -2;
	say(b->sign / 2 > 0);
	b->small = n + 501;
	say(b->small);
	for (n = 0; n < sizeof(b->slot) / sizeof(b->slot[0]); n++)
		b->slot[n] = n + 1;
	say(b->slot[b->slot[SLOTS - 2]]);
	b->more = n & 1;
	return b->len + sizeof(b->len);
}
"""


def test_retyped_moved_and_grown_members_compute_what_the_fix_does(tmp_path):
    header = (
        "#define SLOTS 2\nstruct box {\n\tu16 len;\n\tint sign, small;\n\tbool more;\n"
        "\tint slot[SLOTS];\n\tchar *p;\n\tu8 rest[];\n};\n"
    )
    fix = fixed(
        toy(tmp_path, header, COUNTS),
        ("SLOTS 2", "SLOTS 5"),
        ("\tchar *p;\n", ""),
        ("\tu16 len;", "\tchar __rcu *p;\n\tu64 len;"),
        ("int sign, small;\n\tbool more;", "u32 sign;\n\tu8 small, more:1, busy:1;"),
    )
    work, main = kept(fix), "static struct box b; say(count(&b, 10));"
    assert output(work.tree, tmp_path, main) == output(fix, tmp_path, main)
    old_view = "say(b.len); say(b.slot[1]); b.busy = 1;"
    assert output(work.tree, tmp_path, main + old_view)[-2:] == [65541 * 2 % 65536, 2]
    assert in_old_places(work, tmp_path, "len", "sign", "small", "more", "slot", "p")
    assert raised(work, "The fix moves p") and raised(work, "cut short on unloading")


def test_bits_that_the_fix_parts_are_all_written_atomically(tmp_path):
    header = "struct box {\n\tint id;\n\tu32 a:1, b:1, level:9;\n};\n"
    source = "void set(struct box *x, int v)\n{\n\tx->a = x->b = v;\n\tx->level += 300;\n}\n"
    other = "void clear(struct box *x)\n{\n\t(*x).b = 0;\n}\n"
    target = toy(tmp_path, header, source, other)
    fix = fixed(target, ("u32 a:1, b:1, level", "bool a, b;\n\tu32 level"))
    work = kept(fix)
    main = """void clear(struct box *); static struct box x; set(&x, 2); set(&x, 2); say(x.b);
        clear(&x); say(x.a); say(x.b); say(x.level); say(x.id);"""
    assert output(work.tree, tmp_path, main) == output(fix, tmp_path, main) == [1, 1, 0, 88, 0]
    assert HEADER not in work.tree.changed
    assert " = " not in work.read(SOURCE) + work.read(OTHER)
    with pytest.raises(Refused, match="needs the address of b"):
        kept(fix.edited({OTHER: fix.read(OTHER).replace("(*x).b = 0", "memset(&x->b, 0, 1)")}))


def test_a_member_that_is_laid_over_another_shares_its_storage(tmp_path):
    source = "long get(struct box *b)\n{\n\treturn b->key;\n}\n"
    target = toy(tmp_path, "struct box {\n\tlong key;\n\tint id;\n};\n", source)
    union = "union {\n\t\tlong key;\n\t\tu8 bytes[8];\n\t};"
    work = kept(fixed(target, ("long key;", union), ("b->key", "b->bytes[1]")))
    assert output(work.tree, tmp_path, "struct box b = { 0x500 }; say(get(&b));") == [5]
    assert HEADER not in work.tree.changed


CONSTANTS = """enum state {
	IDLE,
	BUSY,
	GONE,
	STATE_MAX
};
enum { LIMIT = 4 };
#define BOX_F_A BIT(0)
#define BOX_F_B BIT(1)
#define BOX_F_C BIT(2)
struct box {
	int seen[STATE_MAX];
	int id;
};
"""


def test_enumerators_and_flags_keep_their_values(tmp_path):
    source = "int late(struct box *b, int s)\n{\n\treturn b->seen[s]++ + (s > BUSY) + LIMIT;\n}\n"
    work = kept(
        fixed(
            toy(tmp_path, CONSTANTS, source),
            ("\tBUSY,", "\tWAKING,\n\tBUSY,"),
            ("LIMIT = 4", "LIMIT = 40"),
            ("BOX_F_C BIT(2)", "BOX_F_C BIT(3)"),
            ("BOX_F_B BIT(1)", "BOX_F_NEW BIT(1)\n#define BOX_F_B BIT(2)"),
            ("(s > BUSY)", "(s > BUSY && s != WAKING && BOX_F_NEW)"),
        )
    )
    names = "BUSY GONE WAKING STATE_MAX BOX_F_B BOX_F_C BOX_F_NEW late(&b,3) late(&b,3) b.id"
    main = "static struct box b;" + "".join(f"say({name});" for name in names.split())
    assert output(work.tree, tmp_path, main) == [1, 2, 3, 4, 2, 4, 8, 40, 41, 0]
    assert in_old_places(work, tmp_path, "id")
    assert raised(work, "late compare these values by size") and raised(work, "give LIMIT other")


WALK = """struct walk {
	u8 depth;
};

static int down(void *given)
{
	struct walk *w = given;

	return w->depth + 1;
}

int start(void)
{
	struct walk w = { .depth = 255 };

	return down(&w);
}
"""


@pytest.mark.parametrize(
    ("more", "is_apart"),
    [
        ("", True),
        ("struct walk last;\n", False),
        ("void *make(void)\n{\n\tstruct walk *w = kmalloc(sizeof(*w));\n\treturn w;\n}\n", False),
    ],
)
def test_only_a_type_that_stays_on_the_stack_takes_its_new_layout(tmp_path, more, is_apart):
    work = kept(fixed(toy(tmp_path, "", WALK + more), ("u8 depth;", "u8 kind;\n\tu8 depth;")))
    assert ("struct livesmith_walk" in work.read(SOURCE)) is is_apart
    assert output(work.tree, tmp_path, "say(start());") == [256]


FUNCTIONS = """static int helper(int n)
{
	return n + 1;
}

int inner(void)
{
	return helper(1);
}

int peek(const int *p)
{
	return *p;
}
EXPORT_SYMBOL(peek);

int scale(int n)
{
	return n * inner();
}
EXPORT_SYMBOL(scale);
"""


def test_functions_that_others_know_keep_their_type_and_linkage(tmp_path):
    header = "int inner(void);\nint peek(const int *p);\nint scale(int n);\n"
    target = toy(tmp_path, header, FUNCTIONS, "int far(int n)\n{\n\treturn scale(n);\n}\n")
    work = kept(
        fixed(
            target,
            ("int inner(void);", "int helper(int n);"),
            ("static int helper", "int helper"),
            ("int inner(void)\n", "static int inner(void)\n"),
            ("const int *p", "int *p"),
            ("return *p;", "return ++*p;"),
            ("scale(int n)", "scale(int n, int most)"),
            ("return n * inner();", "return n > most ? most : n * inner();"),
            ("return scale(n);", "return scale(n, 5) + helper(peek(&n));"),
        )
    )
    assert output(work.tree, tmp_path, "int far(int); say(far(9)); say(scale(9));") == [16, 18]
    assert set(header.splitlines()) <= set(work.read(HEADER).splitlines())
    assert "static int helper" in work.read(SOURCE) and "static int inner" not in work.read(SOURCE)
    assert raised(work, "calls the old scale") and raised(work, "peek may now write")
