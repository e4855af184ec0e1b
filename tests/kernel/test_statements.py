import pytest
from hypothesis import given
from hypothesis import strategies as st

from livesmith_kernel.c.scope import Scope, parameters
from livesmith_kernel.c.statements import declarators, is_declaration, owner, statements


def under(text):
    found = statements(text)
    return [(str(s), [str(found[h]) if h >= 0 else "?" for h in s.path]) for s in found]


def test_each_statement_knows_the_conditions_above_it():
    text = """\
int f(int a)
{
	if (a)
		for_each_cpu(c, mask)
			if (c) one(); else two();
	else if (b) {
		do three(); while (0);
	}
out:
	return -EINVAL;
}
"""
    head, loop = "int f(int a)", "for_each_cpu(c, mask)"
    assert dict(under(text)) == {
        head: [],
        "if (a)": [head],
        loop: [head, "if (a)"],
        "if (c)": [head, "if (a)", loop],
        "one()": [head, "if (a)", loop, "if (c)"],
        "two()": [head, "if (a)", loop, "else"],
        "else": [head],
        "if (b)": [head, "else"],
        "do": [head, "else", "if (b)"],
        "three()": [head, "else", "if (b)", "do"],
        "while (0)": [head, "else", "if (b)"],
        "out": [head],
        "return -EINVAL": [head],
    }
    assert owner(statements(text), 4) == "f"


def test_a_hunk_may_begin_and_end_anywhere():
    text = "\t * the end of a comment; if (x)\n\t */\n\t\ta,\n\t\tb);\n\t}\n\tif (c &&\n"
    assert under(text) == [("a, b)", ["?"]), ("if (c &&", [])]
    assert [(s.first_line, s.cut) for s in statements(text)] == [(3, True), (6, True)]


def test_a_macro_is_read_as_code_and_ends_with_its_last_line():
    text = "#define SAY(f, ...) \\\n\tprint(f, \\\n\t##__VA_ARGS__)\n\nint g(void)\n{\n\tx();\n}\n"
    found = statements(text)
    assert [(s.tokens[0], s.first_line) for s in found] == [
        ("#define SAY( f , ... )", 1),
        ("print", 2),
        ("int", 5),
        ("x", 7),
    ]


def test_declarations_are_told_from_other_statements():
    text = "int a = 1; struct s *p; u8 b[4]; a = 1; *p = 2; f(a); return a; a++; goto out;"
    assert [is_declaration(s) for s in statements(text)] == [True] * 3 + [False] * 6


CALL = st.integers(0, 99).map(lambda n: ("call", n))
TREES = st.recursive(
    CALL,
    lambda inner: st.tuples(st.sampled_from(["if (c)", "while (c)"]), st.lists(inner, min_size=1)),
    max_leaves=8,
)


def written(tree, depth, braces, depths):
    if tree[0] == "call":
        depths.append(depth)
        return f"f{tree[1]}();\n"
    body = "".join(written(child, depth + 1, braces, depths) for child in tree[1])
    return f"{tree[0]} {{\n{body}}}\n" if braces or len(tree[1]) > 1 else f"{tree[0]}\n{body}"


@given(st.lists(TREES, max_size=3), st.booleans())
def test_needless_braces_change_nothing(trees, braces):
    depths = []
    found = statements("".join(written(tree, 0, braces, depths) for tree in trees))
    assert [len(s.path) for s in found if s.form == "simple"] == depths


PIECES = [*"{}();,:\n", "if", "else", "do", "case", " a ", "\\\n", "\n#if A\n", "\n#else\n", "/*"]


@given(st.lists(st.sampled_from(PIECES), max_size=30).map(" ".join))
def test_any_text_gives_statements_whose_governors_come_before_them(text):
    for index, statement in enumerate(statements(text)):
        assert statement.tokens
        assert all(head < index for head in (*statement.path, *statement.conditionals))


def test_a_file_sees_its_headers_and_what_their_macros_paste(toy):
    header = toy.tree / "net/local.h"
    header.write_text(
        "/* not_code */\n#define FLAG(n) static int Has##n(void);\nFLAG(Dirty)\n"
        "int send(struct gadget *g, int len);\n"
    )
    scope = Scope(toy, "net/core.c")
    names = ["MODE_A", "HasDirty", "HasClean", "not_code", "unused"]
    assert [name for name in names if scope.knows(name)] == ["MODE_A", "HasDirty"]
    [(path, item)] = scope.definitions("send")
    assert (path, len(parameters(item))) == ("net/local.h", 2)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("u8 *a = f(x, y), b[2];", {"a": ("u8 *", "f ( x , y )"), "b": ("u8 [ 2 ]", "")}),
        ("struct s s, *__p;", {"s": ("struct s", ""), "__p": ("struct s *", "")}),
        ("char *p __free(kfree) = NULL;", {"p": ("char * __free ( kfree )", "NULL")}),
        ("static int (*call)(int n);", {"call": ("static int ( * ) ( int n )", "")}),
        ("static int helper(void);", {"helper": ("static int ( void )", "")}),
        ("DEFINE_WAIT(wait);", {"wait": ("DEFINE_WAIT ( )", "")}),
        ("a = b * c;", {}),
    ],
)
def test_each_declared_name_has_its_type_and_value(code, expected):
    found = declarators(statements(code)[0])
    assert {name: (" ".join(d.type), " ".join(d.value)) for name, d in found.items()} == expected
