"""Which variable an instruction refers to, in a section that several share."""

import subprocess

import pytest

from livesmith_kernel.binary.symbols import Symbols


def compiled(folder, kind, names, statement):
    shared = '__attribute__((used, section(".data.once")))'
    lines = [f"static volatile {kind} {name} {shared};" for name in names]
    (folder / "once.c").write_text("\n".join([*lines, f"long use(long n) {{ {statement} }}\n"]))
    flags = ["-O2", "-fno-pie", "-fno-toplevel-reorder", "-ffunction-sections"]
    subprocess.run(["gcc", *flags, "-c", "once.c"], cwd=folder, check=True)
    return Symbols((folder / "once.o").read_bytes())


def assembly(instruction):
    return f'asm volatile("{instruction} %0" : "+m"(done), "+r"(n)); return n;'


@pytest.mark.parametrize(
    ("kind", "statement"),
    [
        ("char", "done = 1; return n;"),
        ("short", "done = 300; return n;"),
        ("int", "done = 70000; return n;"),
        ("long", "done = 70000; return n;"),
        ("char", "return done;"),
        ("char", assembly("cmpb $0,")),
        ("char", assembly("testb $1,")),
        ("char", assembly("notb")),
        ("char", assembly("xaddb %b1,")),
        ("short", assembly("cmpw $300,")),
        ("int", assembly("cmpl $1,")),
        ("int", assembly("btsl $3,")),
    ],
)
def test_a_function_is_the_same_whichever_neighbours_its_variable_has(tmp_path, kind, statement):
    contents = []
    for names in (["done", "after"], ["before", "done", "after"]):
        symbols = compiled(tmp_path, kind, names, statement)
        function = symbols.by_name["use"]
        assert {reference.name for reference in symbols.references(function)} == {"done"}
        contents.append(symbols.content(function))
    assert contents[0] == contents[1]
