import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from livesmith_kernel.binary import elf
from livesmith_kernel.c import includes
from livesmith_kernel.c.preprocessed import may_differ

HEADER = """\
struct inner { int a; int pad[1]; int b; };
struct outer { struct inner *in; };
typedef struct outer outer_t;
typedef int (*op_t)(struct inner *);
enum { LOW = 2, HIGH };
extern outer_t shared, *current;
extern op_t op;
int elsewhere(char);
static inline __attribute__((unused)) int leaf(int x) { return x + 3; }
static inline int twig(int x) { return leaf(x) * 2; }
static inline int brace(void) { return '}' + sizeof("{;") + 4; }
"""
CHANGES = [
    ("pad[1]", "pad[9]"),
    ("LOW = 2", "LOW = 7"),
    ("x + 3", "x + 8"),
    ("+ 4", "+ 5"),
    ("elsewhere(char)", "elsewhere(double)"),
]
USES = [
    "0",
    "twig(n)",
    "HIGH",
    "shared.in->b",
    "current->in->b",
    "elsewhere(n)",
    "brace()",
    "op(0)",
]


def unit(header, use):
    return f"{header}int f(int n) {{ return {use}; }}\n"


@settings(max_examples=40)
@given(st.sampled_from(CHANGES), st.sampled_from(USES))
def test_the_compiler_agrees_with_every_proof(tmp_path_factory, change, use):
    before, after = unit(HEADER, use), unit(HEADER.replace(*change), use)
    folder = tmp_path_factory.mktemp("proof")
    for name, text in (("old.o", before), ("new.o", after)):
        subprocess.run(
            ["gcc", "-O2", "-c", "-xc", "-", "-o", folder / name], input=text.encode(), check=True
        )
    assert may_differ(before, after) or elf.same_code(folder / "old.o", folder / "new.o")


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_what_a_unit_does_not_use_is_cleared(change):
    assert not may_differ(unit(HEADER, "n"), unit(HEADER.replace(*change), "n"))


@pytest.mark.parametrize(
    "emitting",
    [
        "int table[] = { 1 };",
        "static int f(void) { return 1; }",
        "static inline __attribute__((__used__)) int f(void) { return 1; }",
        "struct s { char a[1]; } object;",
        'asm(".byte 1");',
        'int g(void) __attribute__((alias("f1")));',
        "#pragma pack(1)\nstruct s { char a; int b; };",
        "int unbalanced(void) { { return 1; }",
    ],
)
def test_what_may_emit_or_is_not_understood_is_compiled(emitting):
    assert may_differ(HEADER + emitting, HEADER + emitting.replace("1", "2"))


def test_a_header_reaches_its_includers_and_no_others(toy):
    def reached(path):
        return [unit.source for unit in toy.reach([path])]

    assert reached("include/linux/gadget.h") == ["net/core.c", "net/driver.c"]
    assert reached("net/local.h") == ["net/core.c"]
    assert reached("net/part.c") == ["net/driver.c"]
    assert reached("include/linux/unused.h") == []


def test_a_name_that_include_flags_could_resolve_leads_to_every_match(tmp_path):
    files = {
        "a/x.c": '#if 0\n# include "dc/hw.h"\n#endif\n#define LIST "ops.h"\n#include "../c/up.h"\n',
        "a/ops.h": "",
        "b/dc/hw.h": "",
        "c/dc/hw.h": "",
        "c/hw.h": "",
        "c/up.h": "",
    }
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    assert includes.scan(tmp_path, ["a/x.c"])["a/x.c"] == [
        "a/ops.h",
        "b/dc/hw.h",
        "c/dc/hw.h",
        "c/up.h",
    ]


PIECES = [*"{}();=,*[]", " a ", "struct ", "enum ", "typedef ", "extern ", "static inline "]


@given(st.lists(st.sampled_from([*PIECES, "__attribute__((x))", "(){}", "();"])).map("".join))
def test_any_text_gets_an_answer_and_new_code_is_never_cleared(text):
    assert may_differ(f"{text};", f"{text};int added(void) {{ return 1; }}")
