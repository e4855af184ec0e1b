"""The header index, against gcc on toy trees. It may suspect too many units, and never too few."""

import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_builder import header_candidates
from livesmith_kernel.apply import Application
from livesmith_kernel.c import includes, preprocessed
from livesmith_kernel.header_index import query, store
from livesmith_kernel.header_index.make import make
from tests.support.toy import make_toy_target

KERNEL = {
    "include/linux/kconfig.h": "#include <generated/autoconf.h>\n#define IS_ENABLED(x) x\n",
    "include/generated/autoconf.h": "#define CONFIG_ON 1\n",
    "include/linux/compiler_types.h": """\
#define ___PASTE(a, b) a##b
#define __PASTE(a, b) ___PASTE(a, b)
#define __used __attribute__((__used__))
#define __packed __attribute__((__packed__))
#define inline inline __attribute__((__unused__))
#define __always_inline inline __attribute__((__always_inline__))
""",
}
LEAF = "static inline int get_leaf(void) { return 1; }\n"
BUMP = ("return 1", "return 2")
BYSTANDER = "#include <h.h>\nint bystander(void) { return 0; }\n"


class Tree:
    def __init__(self, folder, files):
        sources = [path for path in files if path.startswith("unit/") and path[-1] in "cS"]
        self.target = make_toy_target(folder, files=KERNEL | files, compiled={"vmlinux": sources})
        self.sources = sources
        make(self.target, folder / "index")
        self.index = store.Index(folder / "index")

    def patch(self, old, new, path="include/h.h"):
        before = self.target.read(path)
        assert old in before
        return Application(before={path: before}, after={path: before.replace(old, new, 1)})

    def suspects(self, application):
        return {unit.source for unit in query.suspects(self.index, self.target, application)}

    def by_gcc(self, application, *options):
        """Each unit's output, before the patch and after it."""
        forced = [f"-include{path}" for path in includes.FORCED if path in KERNEL]
        command = ["gcc", "-w", "-nostdinc", "-Iinclude", "-D__KERNEL__", *forced, *options, "-o-"]
        outputs = {source: [] for source in self.sources}
        for texts in (application.after, application.before):
            for path, text in texts.items():
                (self.target.tree / path).write_text(text)
            for source in self.sources:
                argv = [*command, *["-D__ASSEMBLY__"] * source.endswith(".S"), source]
                done = subprocess.run(argv, cwd=self.target.tree, capture_output=True, text=True)
                outputs[source].insert(0, done.stdout if done.returncode == 0 else None)
        return outputs


def using(expression, before=""):
    return f"{before}\n#include <h.h>\nlong user(void) {{ return {expression}; }}\n"


# The header, the edit, and the unit that uses it. A unit that only includes it is cleared.
NARROW = {
    "a chain of inline functions": (
        f"{LEAF}static __always_inline int twig(void) {{ return get_leaf(); }}",
        BUMP,
        using("twig()"),
    ),
    "a name pasted to a prefix": (f"{LEAF}#define GET(x) get_##x()", BUMP, using("GET(leaf)")),
    "a name pasted from two arguments": (LEAF, BUMP, using("__PASTE(get_, leaf)()")),
    "nested pastes of macros": (
        f"{LEAF}#define VERB get\n#define JOIN(a, b) __PASTE(a, __PASTE(_, b))",
        BUMP,
        using("JOIN(VERB, leaf)()"),
    ),
    "a pasting macro passed to another": (
        f"{LEAF}#define GET(x) get_##x()\n#define EACH(f) f(leaf)",
        BUMP,
        using("EACH(GET)"),
    ),
    "a pasting macro passed on twice": (
        f"{LEAF}#define GET(x) get_##x()\n#define EACH(f) f(leaf)\n#define ALL(f) EACH(f)",
        BUMP,
        using("ALL(GET)"),
    ),
    "a pasting macro passed with its arguments": (
        f"{LEAF}#define JOIN(a, b) a##_##b()\n#define WITH(f, x) f(get, x)\n"
        "#define GET(x) WITH(JOIN, x)",
        BUMP,
        using("GET(leaf)"),
    ),
    "a pasting macro's name as a tag and as a member": (
        f"{LEAF}#define join(a, b) a##b\nstruct join *pointer;\nstruct s {{ int join; }} s;\n"
        "int far(int);\nint near(void) { return far(s.join); }",
        BUMP,
        using("join(get_, leaf)()"),
    ),
    "an alias of a pasting macro": (
        f"{LEAF}#define GET(x) get_##x()\n#define FETCH GET",
        BUMP,
        using("FETCH(leaf)"),
    ),
    "a pasting macro whose name is pasted": (
        f"{LEAF}#define GET_1(x) get_##x()\n#define GET(n, x) GET_##n(x)",
        BUMP,
        using("GET(1, leaf)"),
    ),
    "arguments that a macro's commas shift": (
        f"{LEAF}#define PAIR 0, leaf\n#define SECOND(a, b, ...) get_##b()\n"
        "#define GET(x) SECOND(x, other)",
        BUMP,
        using("GET(PAIR)"),
    ),
    "the last token of an argument": (
        f"{LEAF}#define CALL(x) x##_leaf()",
        BUMP,
        using("CALL(5 + get)"),
    ),
    "a paste in the unit's own macro": (LEAF, BUMP, using("M(leaf)", "#define M(x) get_##x()")),
    "a function that a macro call defines": (
        f"{LEAF}#define FLAG(n) static inline int Page##n(void) {{ return get_leaf(); }}\n"
        "FLAG(Dirty)\nFLAG(Locked)",
        BUMP,
        using("PageLocked()"),
    ),
    "a changed macro that defines functions": (
        "#define FLAG(n) static inline int Page##n(void) { return 1; }\nFLAG(Dirty)",
        BUMP,
        using("PageDirty()"),
    ),
    "a macro call that only one unit turns into code": (
        "#ifdef CREATE\n#define EVENT(n, body) int probe_##n(void) { body }\n#else\n"
        "#define EVENT(n, body) extern int probe_##n(void);\n#endif\nEVENT(sync, return 1;)",
        BUMP,
        using("0", "#define CREATE"),
    ),
    "a function that a macro renames": (
        f"#define get_leaf renamed\n{LEAF}",
        BUMP,
        using("renamed()"),
    ),
    "a line splice in a name": (LEAF, BUMP, using("get_\\\nleaf()")),
    "a comment's opening in a string": (LEAF, BUMP, using('sizeof("/*") + get_leaf() /**/')),
    "a name that an enum's list only pastes": (
        f"{LEAF}#define LIST(f) f(first) f(get_leaf)\n#define ID(x) ID_##x,\nenum {{ LIST(ID) }};",
        BUMP,
        using("get_leaf()"),
    ),
    "a shifted enumerator": ("enum { LOW, HIGH };", ("LOW,", "LOW, MID,"), using("HIGH")),
    "an enumerator within a struct": (
        "struct s { enum { LOW = 1 } e; };",
        ("= 1", "= 2"),
        using("LOW"),
    ),
    "a member reached through other types": (
        "struct inner { int a, b; };\ntypedef struct { struct inner *in; } __packed outer_t;\n"
        "extern outer_t *(*find)(void), other;",
        ("int a,", "int pad, a,"),
        using("find()->in->b"),
    ),
    "a constant in an array's size": (
        "#define N 1\nextern int table[N];",
        ("N 1", "N 2"),
        using("sizeof(table)"),
    ),
    "a prototype": ("int far(char);", ("char", "double"), using("far(1)")),
    "a new macro that hides a function": (
        "int far(int);",
        ("int);", "int);\n#define far(x) far(x + 1)"),
        using("far(1)"),
    ),
    "a new macro that a unit tests": (
        "int far(int);",
        ("int far", "#define FAST\nint far"),
        "#include <h.h>\n#ifdef FAST\nint user;\n#endif\n",
    ),
    "a macro that becomes a function": (
        "#define far(x) ({ (x) + 1; })",
        ("#define far(x) ({ (x) + 1; })", "static inline int far(int x) { return x; }"),
        using("far(1)"),
    ),
    "a function that becomes a macro": (
        LEAF,
        (LEAF, "#define get_leaf() ({ 2; })\n"),
        using("get_leaf()"),
    ),
    "a new #undef": (
        "#define FAST\nint far(int);",
        ("int far", "#undef FAST\nint far"),
        "#include <h.h>\n#ifdef FAST\nint user;\n#endif\n",
    ),
    "a changed condition": (
        f"#ifdef CONFIG_ON\n{LEAF}#else\n#define get_leaf() 7\n#endif",
        ("CONFIG_ON", "CONFIG_OFF"),
        using("get_leaf()"),
    ),
    "a moved definition": (
        "enum { N = 1 };\n#define N 2\nstatic inline int n(void) { return N; }\n",
        (
            "#define N 2\nstatic inline int n(void) { return N; }\n",
            "static inline int n(void) { return N; }\n#define N 2\n",
        ),
        using("n()"),
    ),
    "a branch that closes and opens a block": (
        f"{LEAF}static inline int f(int n) {{\nif (n) {{ n++;\n#ifdef CONFIG_ON\n"
        "} else { n = get_leaf();\n#endif\n}\nreturn n; }",
        BUMP,
        using("f(0)"),
    ),
    "a header that is also included within a function": (
        "extern int far(char);",
        ("char", "double"),
        "long user(void) {\n#include <h.h>\nreturn far(1); }\n",
    ),
    "a branch that a makefile's flag selects": (
        f"#ifdef FROM_FLAGS\n{LEAF}#endif",
        BUMP,
        using("get_leaf()"),
    ),
}
# Each includer changes, or may.
WIDE = {
    "static data": ("static __used int table[] = { 1 };", ("1", "2")),
    "a variable": ("struct s { char a[1]; } object;", ("1", "2")),
    "a pointer to a function": ("#define N 1\nint (*op[N])(void);", ("1", "2")),
    "a function": ("int everywhere(void) { return 1; }", BUMP),
    "a kept inline function": ("static inline __used int f(void) { return 1; }", BUMP),
    "an attribute on the line before": (
        "#define KEEP(x) __used\nKEEP(1)\nstatic inline int f(void) { return 1; }",
        BUMP,
    ),
    "an attribute under a condition": (
        "#ifdef CONFIG_ON\n__used\n#endif\nstatic inline int f(void) { return 1; }",
        BUMP,
    ),
    "a changed attribute macro": (
        f"#define MAYBE\nMAYBE {LEAF}",
        ("MAYBE\n", "MAYBE __used\n"),
    ),
    "a user that emits": (f"{LEAF}int everywhere(void) {{ return get_leaf(); }}", BUMP),
    "a macro call that defines data": ("#define VAR(n, v) int n = v\nVAR(x, 1);", ("1", "2")),
    "a constant that an enum's list keeps": (
        "enum { A = 1 };\nenum { B = A };\n#define LIST(f) f(x, A) f(y, B)\n"
        "#define ID(n, v) ID_##n = v,\nenum { LIST(ID) };\nint y = ID_y;",
        ("1", "2"),
    ),
    "assembly at file scope": ('asm(".byte 1");', ("1", "2")),
    "a macro that a condition tests": ("#define N 1\n#if N > 1\nint x;\n#endif", ("N 1", "N 2")),
    "a pragma": (
        "struct s { char a; int b; };\nstruct s x;",
        ("struct", "#pragma pack(1)\nstruct"),
    ),
    "a new include": ("int far(void);", ("int far", "#include <data.h>\nint far")),
    "branches that are not balanced": (
        "#if N\nint f(int a) {\n#else\nint f(void) {\n#endif\nreturn 1; }",
        BUMP,
    ),
    "macros that open and close a function": (
        "#define BEGIN int f(void) { int n;\n#define END return n; }\n"
        "BEGIN ; extern int z[1]; n = sizeof(z); END",
        ("[1]", "[2]"),
    ),
    "a macro that ends one function and starts another": (
        "#define NEXT\nstatic inline void f(void) { NEXT }",
        ("NEXT\n", "NEXT } void g(void) {\n"),
    ),
    "digraphs": ("static inline int f(void) { return 1; }", ("1; }", "1; %> int g(void) <% }")),
}


def tree_of(tmp_path, header, **units):
    files = {f"unit/{name}.c": text for name, text in units.items()}
    files |= {"unit/Makefile": "ccflags-y += -DFROM_FLAGS\n", "include/data.h": "int data;\n"}
    return Tree(tmp_path, {"include/h.h": f"{header}\n", **files})


def compiled_differently(tree, patch):
    outputs = tree.by_gcc(patch, "-O1", "-S", "-DFROM_FLAGS")
    assert all(None not in pair for pair in outputs.values())
    return {source for source, (old, new) in outputs.items() if old != new}


@pytest.mark.parametrize("hazard", NARROW)
def test_only_the_unit_that_uses_a_change_is_suspected(tmp_path, hazard):
    header, edit, user = NARROW[hazard]
    tree = tree_of(tmp_path, header, user=user, bystander=BYSTANDER)
    patch = tree.patch(*edit)
    assert tree.suspects(patch) == {"unit/user.c"}
    assert "unit/user.c" in compiled_differently(tree, patch)


@pytest.mark.parametrize("hazard", WIDE)
def test_what_emits_or_is_not_understood_makes_every_includer_a_suspect(tmp_path, hazard):
    header, edit = WIDE[hazard]
    tree = tree_of(tmp_path, header, bystander=BYSTANDER, stranger="int get_leaf;\n")
    patch = tree.patch(*edit)
    assert tree.suspects(patch) == compiled_differently(tree, patch) == {"unit/bystander.c"}


@pytest.mark.parametrize(
    "edit",
    [
        ("static", "/* A comment. */\n\nstatic"),
        ("return 5", "return 6"),
        ("static", "int added(int);\n#define ADDED 1\nstatic"),
        ("static", "#include <inner.h>\nstatic"),
    ],
)
def test_a_change_that_no_unit_can_see_has_no_suspects(tmp_path, edit):
    files = {
        "include/inner.h": "#ifndef INNER\n#define INNER\nint data;\n#endif\n",
        "include/outer.h": "#ifndef OUTER\n#define OUTER\n#include <inner.h>\n#endif\n",
        "include/h.h": f"#include <outer.h>\n{LEAF}#ifdef CONFIG_OFF\n"
        "int off(void) { return 5; }\n#endif\n",
        "unit/user.c": using("get_leaf()"),
    }
    tree = Tree(tmp_path, files)
    assert tree.suspects(tree.patch(*edit)) == set()


@pytest.mark.parametrize(
    "outer",
    [
        "#ifdef SOMETIMES\n#include <inner.h>\n#endif\n",
        "#include <inner.h>\n#undef INNER\n",
        "#include <h.h>\n#include <inner.h>\n",
    ],
)
def test_a_new_include_counts_unless_its_header_has_certainly_been_read(tmp_path, outer):
    files = {
        "include/inner.h": "#ifndef INNER\n#define INNER\nint data;\n#endif\n",
        "include/outer.h": f"#ifndef OUTER\n#define OUTER\n{outer}#endif\n",
        "include/h.h": f"#ifndef H\n#define H\n#include <outer.h>\n{LEAF}#endif\n",
        "unit/user.c": "#include <outer.h>\n#include <h.h>\n",
    }
    tree = Tree(tmp_path, files)
    assert tree.suspects(tree.patch("static", "#include <inner.h>\nstatic")) == {"unit/user.c"}


def test_assembly_and_included_c_files_are_followed(tmp_path):
    files = {
        "include/h.h": f"#define SIZE 8\n#ifdef __ASSEMBLY__\n.long 3\n#else\n{LEAF}#endif\n",
        "unit/entry.S": "#include <h.h>\n\tmov $SIZE, %eax # don't\n",
        "unit/outer.c": '#include <h.h>\n#include "../part.c"\n',
        "part.c": "int part(void) { return get_leaf(); }\n",
    }
    tree = Tree(tmp_path, files)
    assert tree.suspects(tree.patch("SIZE 8", "SIZE 9")) == {"unit/entry.S"}
    assert tree.suspects(tree.patch(".long 3", ".long 4")) == {"unit/entry.S"}
    assert tree.suspects(tree.patch(*BUMP)) == {"unit/outer.c"}
    assert tree.suspects(tree.patch("int part", "long part", "part.c")) == {"unit/outer.c"}


def test_a_header_that_the_build_generates_may_spell_what_its_generator_does(tmp_path):
    files = {
        "include/h.h": "#define FLAG 1\n#define OTHER 1\n",
        "unit/user.c": '#include <h.h>\n#include "table.h"\n',
        "unit/Makefile": "$(obj)/table.h: $(srctree)/tools/table.awk\n",
        "tools/table.awk": 'END { print "int flag = FLAG;" }\n',
    }
    tree = Tree(tmp_path, files)
    assert tree.suspects(tree.patch("FLAG 1", "FLAG 2")) == {"unit/user.c"}
    assert tree.suspects(tree.patch("OTHER 1", "OTHER 2")) == set()


def test_a_list_that_is_included_in_an_enum_reaches_its_includers(tmp_path):
    files = {
        "include/list.h": "ITEM(a)\nITEM(b)\n",
        "include/h.h": "#define ITEM(x) ID_##x,\nenum {\n#include <list.h>\n};\n",
        "unit/user.c": using("ID_b"),
    }
    tree = Tree(tmp_path, files)
    assert tree.suspects(tree.patch("ITEM(a)\n", "", "include/list.h")) == {"unit/user.c"}


# Ways to define the Nth name from the value V, and to use it.
FORMS = [
    ("#define v_N (V)", "v_N"),
    ("enum { v_N = sizeof(V) + 1 };", "__PASTE(v_, N)"),
    ("static inline int v_N(void) { return V; }", "CALL(N)"),
    ("GETTER(N, V)", "APPLY(CALL, N)"),
    ("struct v_N { char a[sizeof(V) + 1]; };", "sizeof(struct v_N)"),
    ("typedef char v_N[sizeof(V) + 1];", "sizeof(NAME(N))"),
    ("#ifdef SWITCH\n#define v_N 1\n#else\nstatic inline int w_N(void) { return V; }\n"
     "#define v_N w_N()\n#endif", "v_N"),
]  # fmt: skip
HELPERS = """\
#define NAME(n) __PASTE(v, _##n)
#define CALL(n) v_##n()
#define APPLY(f, ...) f(__VA_ARGS__)
#define GETTER(n, v) static inline int v_##n(void) { return v; }
"""


@st.composite
def programs(draw):
    lines, uses = [HELPERS], []
    for number in range(draw(st.integers(2, 7))):
        form = draw(st.sampled_from(FORMS))
        definition, use = (text.replace("_N", f"_{number}") for text in form)
        value = f"{draw(st.sampled_from(['0', *uses]))} + 9{number}9"
        lines.append(definition.replace("V", value))
        uses.append(use.replace("N)", f"{number})"))
    units = {
        f"u{at}": using(draw(st.sampled_from(uses)), draw(st.sampled_from(["", "#define SWITCH"])))
        for at in range(3)
    }
    return "\n".join(lines), units, draw(st.integers(0, len(uses) - 1))


@settings(max_examples=25)
@given(programs())
def test_no_unit_is_cleared_that_the_preprocessor_would_not_clear(tmp_path_factory, program):
    header, units, number = program
    tree = tree_of(tmp_path_factory.mktemp("tree"), header, **units)
    patch = tree.patch(f"9{number}9", "1L")
    outputs = tree.by_gcc(patch, "-E", "-P")
    assert {s for s, pair in outputs.items() if preprocessed.may_differ(*pair)} <= tree.suspects(
        patch
    )


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return tree_of(tmp_path_factory.mktemp("plain"), LEAF, user=using("get_leaf()"))


PIECES = [
    *"{}()[];,*=#\"'\\\n",
    *("\n#if A\n", "\n#else\n", "\n#endif\n", "\n#define M(a) ", "\n#define a ", "##", "/*"),
    *(" a ", " M(", "struct ", "enum ", "typedef ", "static inline ", "__packed ", "typeof"),
]


@given(st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_gets_an_answer_and_a_changed_function_is_never_cleared(plain, text):
    patch = plain.patch("return 1; }", f"return 2; }}\n{text}")
    assert plain.suspects(patch) == {"unit/user.c"}


async def test_the_index_is_made_on_first_need_and_again_when_damaged(plain, tmp_path):
    async def suspects():
        found = await header_candidates.suspects(plain.target, plain.patch(*BUMP), tmp_path)
        return [unit.source for unit in found]

    assert not header_candidates.is_indexed(plain.target, tmp_path)
    assert await suspects() == ["unit/user.c"]
    (file,) = tmp_path.rglob("index.sqlite")
    file.write_bytes(file.read_bytes().replace(b"get_leaf", b"get_loaf"))
    assert await suspects() == ["unit/user.c"]
