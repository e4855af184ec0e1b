"""The audit and the build log speak of the patched file's lines, whatever numbers gcc had."""

import random
import re
import subprocess

import pytest

from livesmith_builder.audit import hunks
from livesmith_builder.audit.statements.account import Account
from livesmith_builder.gcc_messages import may_mislead, with_assembler_lines, with_messages
from livesmith_kernel.apply import Application
from livesmith_kernel.c.line_numbers import line_map
from tests.support.toy_audit import marked_subject, sides, subject_of

HEAD = "\n" * 20 + "void report(const char *, int);\n#define FAIL() report(__func__, __LINE__)\n"
PROGRAM = f"""{HEAD}struct item {{ int size; }};
static inline void store(struct item *item, int size, int checked)
{{
+	if (checked && size > 9)
+		return;
	item->size = size;
	FAIL();
}}
int fixed(struct item *item, int size)
{{
+	if (size < 0) {{
+		FAIL();
+		return -22;
+	}}
	store(item, size, 1);
	FAIL();
	return 0;
}}
void unchecked(struct item *item)
{{
	store(item, 3, 0);
}}
void below(void)
{{
	FAIL();
}}
"""


def causes(subject):
    return {trace.name: trace.cause for trace in hunks.account(subject).functions}


def test_only_the_fix_is_replaced_and_the_audit_says_the_same_of_it(tmp_path_factory):
    kept, moved = (
        subject_of(tmp_path_factory.mktemp("toy"), *sides(PROGRAM), keep_numbers=keep)
        for keep in (True, False)
    )
    assert causes(kept) == {"fixed": "edited"}
    assert causes(moved) == {"fixed": "edited", "unchecked": "inlining", "below": "line_numbers"}
    for name, function in kept.pairs[0].new.functions.items():
        plain = moved.pairs[0].new.functions[name]
        assert function.span == plain.span
        assert [s.where for s in function.statements] == [s.where for s in plain.statements]
    assert Account(kept).statements == Account(moved).statements != []


def test_a_constant_that_changes_as_its_line_moves_is_no_line_number(tmp_path):
    marked = (
        f"{HEAD}-#define LIMIT 25\n+#define LIMIT 26\n+\nint f(void)\n{{\n\treturn LIMIT;\n}}\n"
    )
    assert causes(marked_subject(tmp_path, marked)) == {"f": "definition"}


def test_a_number_that_could_not_be_kept_is_traced_as_one(tmp_path):
    marked = f"{HEAD}void f(void)\n{{\n-\tFAIL(); FAIL();\n+\tFAIL();\n+\tFAIL();\n}}\n"
    subject = marked_subject(tmp_path, marked)
    assert causes(subject) == {"f": "line_numbers"}


def test_a_line_number_in_a_clone_is_not_put_down_to_the_compiler(tmp_path_factory):
    marked = f"""{HEAD}+
static __attribute__((noinline)) void tell(int line) {{ report("", line); }}
void f(void) {{ tell(__LINE__); }}
"""
    kept, moved = (
        causes(subject_of(tmp_path_factory.mktemp("toy"), *sides(marked), keep_numbers=keep))
        for keep in (True, False)
    )
    assert (kept, moved) == ({}, {"tell.constprop.0": "line_numbers"})


def said_by_gcc(folder, text):
    (folder / "a.h").write_text(text)
    (folder / "a.c").write_text('#include "a.h"\n')
    command = ["gcc", "-fsyntax-only", "-Wall", "-Werror=int-conversion", "a.c"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False).stderr


@pytest.mark.parametrize("added", ["\tchar *p = ID(7);\n\n\n\treturn *p;\n", "\tputs(0);\n"])
def test_gccs_messages_are_replaced_whole(tmp_path, added):
    before = "#define ID(x) x\nint f(void)\n{\n\treturn 0;\n}\nstatic int unused;\n"
    after = before.replace("{\n", "{\n" + added)
    lines = line_map(Application([], {"a.h": before}, {"a.h": after}))
    numbered, plain = (said_by_gcc(tmp_path, text) for text in (lines.files["a.h"].text, after))
    log = "  CC      a.o\n{}make: *** [scripts/Makefile.build:250: a.o] Error 1\n"
    assert numbered != plain
    assert with_messages(log.format(numbered), plain) == log.format(plain)
    assert with_assembler_lines("./a.h:7: Error: no\n", lines) == "./a.h:4: Error: no\n"


def statement(chance, tabs, depth):
    """Indented as the kernel does, but for a rare slip."""
    indent = "\t" * (tabs + (chance.random() < 0.08))
    guard = chance.choice(["if (g())", "while (g())", "for (; g();)", "each(g())", "", "", ""])
    if not guard or not depth:
        return indent + chance.choice(["g();", "x = x ? g() : 1;", "g(1,\n\t\t\t\t  2);"]) + "\n"
    if chance.random() < 0.4:
        body = "".join(statement(chance, tabs + 1, depth - 1) for _ in range(2))
        text = f"{indent}{guard} {{\n{body}{indent}}}\n"
    else:
        text = f"{indent}{guard}\n{statement(chance, tabs + 1, depth - 1)}"
    if guard.startswith("if") and chance.random() < 0.3 and text.count("\n") == 2:
        text += f"{indent}else\n{statement(chance, tabs + 1, 0)}"
    return text


def test_no_misleading_indentation_goes_unasked(tmp_path):
    chance = random.Random(1)
    bodies = ("".join(statement(chance, 1, 3) for _ in range(3)) for _ in range(400))
    functions = [f"void f{n}(int x)\n{{\n{body}}}\n" for n, body in enumerate(bodies)]
    said = said_by_gcc(tmp_path, "int g();\n#define each(a) for (; a;)\n" + "".join(functions))
    pieces = re.split(r"In function .f(\d+).", said)
    warned = {int(n) for n, text in zip(pieces[1::2], pieces[2::2], strict=True) if "-Wmis" in text}
    doubted = {n for n, function in enumerate(functions) if may_mislead(None, function)}
    assert len(warned) > 10 and warned <= doubted and len(doubted) < len(functions) / 3


def test_a_macros_body_is_looked_at_too():
    macro = "#define M(x) do { \\\n\tif (x) \\\n\t\tg(); \\\n\tg(); \\\n} while (0)\n"
    assert not may_mislead(None, macro)
    assert may_mislead(None, macro.replace("\n\tg()", "\n\t\tg()"))
