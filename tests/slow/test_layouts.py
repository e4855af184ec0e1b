"""Toy fixes are restructured, compiled and run. Each must do its job in the old layout."""

import pytest

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.interfaces.exports import keep_exports
from livesmith_patcher.propose.state.interfaces.linkage import keep_linkage
from tests.support.layouts import HEADER, OTHER, SOURCE, fixed, kept, output, toy

pytestmark = pytest.mark.slow


def offsets(*members):
    return "".join(f"say(__builtin_offsetof(struct box, {name}));" for name in members)


def in_old_places(work, folder, *members):
    before = output(PatchedTree(work.target, {}), folder, offsets(*members))
    return output(work.tree, folder, offsets(*members)) == before


def raised(work, words):
    return any(words in sentence for sentence in work.review)


BOX = """enum state { IDLE, BUSY, STATE_MAX };
#define SLOTS 2
#define BOX_F_A BIT(0)
#define BOX_F_B BIT(1)
struct box {
	int seen[SLOTS];
	u16 len;
	int made;
	char *name;
	struct mutex lock;
	union { int size; int parent; };
};
"""
USES = """void box_init(struct box *b, char *name)
{
	b->made++;
	b->name = name;
	b->len = 3;
}

int box_first(struct box *b)
{
	return b->name[0] + b->len;
}
"""


def test_removed_moved_and_annotated_members_keep_their_places(tmp_path):
    edits = (
        ("\tint made;\n", ""),
        ("\tb->made++;\n", ""),
        ("\tu16 len;\n", ""),
        ("\tchar *name;\n", "\tchar __rcu *name;\n\tu16 len;\n"),
    )
    work = kept(fixed(toy(tmp_path, BOX, USES), *edits))
    main = 'static struct box b; box_init(&b, "a"); say(box_first(&b));'
    assert output(work.tree, tmp_path, main) == [100]
    assert in_old_places(work, tmp_path, "len", "made", "name", "lock")
    assert raised(work, "reorders struct box") and raised(work, "no longer keeps up made")


@pytest.mark.parametrize(
    ("edits", "why"),
    [
        ([("u16 len", "u32 len")], "makes len of struct box a u32"),
        ([("char *name;", "long *name;")], "makes name of struct box a long"),
        ([("struct mutex lock", "spinlock_t lock")], "makes lock of struct box a spinlock_t"),
        ([("seen[SLOTS]", "seen[9]")], "makes seen of struct box a int"),
        ([("SLOTS 2", "SLOTS 5")], "changes SLOTS, and with it the size of struct box"),
        ([("union { int", "struct { int")], "whether size and parent of struct box share"),
        ([("IDLE, ", "IDLE, WAKING, ")], "renumbers BUSY"),
        ([("B BIT(1)", "NEW BIT(1)\n#define BOX_F_B BIT(2)")], "renumbers BOX_F_B"),
        ([("name;", "title;"), ("b->name", "b->title")], "box_first would use it in objects where"),
    ],
)
def test_what_live_objects_cannot_hold_is_refused(tmp_path, edits, why):
    with pytest.raises(Refused, match=why):
        kept(fixed(toy(tmp_path, BOX, USES), *edits))


def test_bits_that_the_fix_parts_are_all_written_atomically(tmp_path):
    header = "struct box {\n\tint id;\n\tu32 a:1, b:1, level:9;\n};\n"
    source = (
        "void set(struct box *x, int v)\n{\n\tx->a = x->b = v;\n\tx->level = x->level + 300;\n}\n"
    )
    other = "void clear(struct box *x)\n{\n\t(*x).b = 0;\n}\n"
    target = toy(tmp_path, header, source, other)
    fix = fixed(target, ("u32 a:1, b:1, level", "bool a, b;\n\tu32 level"))
    work = kept(fix)
    main = """void clear(struct box *); static struct box x; set(&x, 2); set(&x, 2); say(x.b);
        clear(&x); say(x.a); say(x.b); say(x.level); say(x.id);"""
    assert output(work.tree, tmp_path, main) == output(fix, tmp_path, main) == [1, 1, 0, 88, 0]
    assert HEADER not in work.tree.changed
    assert " = " not in work.read(SOURCE) + work.read(OTHER)
    with pytest.raises(Refused, match="cannot be made atomic"):
        kept(fix.edited({OTHER: fix.read(OTHER).replace("(*x).b = 0", "memset(&x->b, 0, 1)")}))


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
    work = Candidate(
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
    keep_linkage(work)
    keep_exports(work)
    assert output(work.tree, tmp_path, "int far(int); say(far(9)); say(scale(9));") == [16, 18]
    assert set(header.splitlines()) <= set(work.read(HEADER).splitlines())
    assert "static int helper" in work.read(SOURCE) and "static int inner" not in work.read(SOURCE)
    assert raised(work, "calls the old scale") and raised(work, "calls the old peek")
