import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.items import outline
from livesmith_kernel.c.tokens import tokenize
from tests.support.toy import CORE

PIECES = st.sampled_from(
    [*"{}();=,*[]\"'\n\\", " a ", "struct ", "enum ", "typedef ", "extern ", "/*", "*/", "//"]
    + ["\n#if X\n", "\n#else\n", "\n#endif\n", "\n#define ", "__printf(1) ", "F", "F(", "\n#"]
)


@pytest.mark.parametrize(
    ("source", "kind", "name"),
    [
        ("static int __init f(void) { return '}'; }", "function", "f"),
        ("static __printf(1, 2) void f(char *s, ...)\n__acquires(l)\n{ }", "function", "f"),
        ("struct s *f(struct t *a) { if (a) { } }", "function", "f"),
        ("SYSCALL_DEFINE2(open, int, a, int, b)\n{\n}", "function", "sys_open"),
        ("BPF_CALL_1(bpf_get, int, a)\n{\n}", "function", "bpf_get"),
        ("struct s { int a; struct { int b; } c; } __packed;", "type", "struct s"),
        ("struct __aligned(8) s { int (*op)(void); };", "type", "struct s"),
        ("enum { FIRST, SECOND };", "type", "enum {FIRST}"),
        ("typedef struct { int a; } thing_t;", "type", "thing_t"),
        ("typedef int (*handler_t)(int a);", "type", "handler_t"),
        ("static const struct ops my_ops = { .a = f(1), };", "variable", "my_ops"),
        ("int table[SIZE] __read_mostly;", "variable", "table"),
        ("static bool __x;", "variable", "__x"),
        ("static struct s *__read_mostly __x __maybe_unused = NULL;", "variable", "__x"),
        ("static const __u32 __x[2];", "variable", "__x"),
        ("static int (*hook)(int);", "variable", "hook"),
        ("static struct { int a; } state;", "variable", "state"),
        ("extern int count;", "declaration", "count"),
        ("int f(int a);", "declaration", "f"),
        ("struct s;", "declaration", "s"),
        ("static DEFINE_MUTEX(lock);", "macro_call", "DEFINE_MUTEX(lock)"),
        ("#define F(x) \\\n\tdo { x; /* }\n */ } while (0)\n", "macro", "F"),
    ],
)
def test_what_an_item_is(source, kind, name):
    assert [(item.kind, item.name) for item in outline(source)] == [(kind, name)]


def test_braces_that_balance_only_within_each_branch():
    source = "int f(void)\n{\n#if A\n\tif (a) {\n#else\n\tif (b) {\n#endif\n\t}\n}\nint g(void) { }"
    assert [(i.name, i.first_line, i.last_line) for i in outline(source)] == [
        ("f", 1, 9),
        ("g", 10, 10),
    ]


def test_a_macro_call_without_a_semicolon_does_not_swallow_the_next_item():
    assert [item.name for item in outline("BTF_ID(func, a)\nint g(void)\n{\n}")] == [
        "BTF_ID(func, a)",
        "g",
    ]


@given(st.lists(PIECES, max_size=40).map("".join))
def test_every_token_is_in_exactly_one_item(text):
    assert [t for item in outline(text) for t in item.tokens] == [t for t, _ in tokenize(text)]


@given(st.lists(PIECES, max_size=25).map("".join), st.lists(PIECES, max_size=25).map("".join))
def test_no_change_is_found_only_if_the_tokens_are_the_same(before, after):
    same = [t for t, _ in tokenize(before)] == [t for t, _ in tokenize(after)]
    assert (changes(before, after) == []) == same


def test_comments_and_spacing_are_no_change():
    assert changes(CORE, CORE.replace("Both of", "Each of").replace("(g, len)", "(g,\n len)")) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("#define F(x) 1\n", "#define F (x) 1\n"),
        ("int f(void) { a - -b; }", "int f(void) { a --b; }"),
        ('char *s = "a b";', 'char *s = "a  b";'),
        ('char *s = "/* a */";', 'char *s = "/* b */";'),
        ("#if A\nint a;\n#endif\nint b;\n", "#if A\nint a;\nint b;\n#endif\n"),
    ],
)
def test_what_only_looks_like_spacing_or_a_comment_is_a_change(before, after):
    assert len(changes(before, after)) == 1
