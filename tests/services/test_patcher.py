import pytest

from livesmith_contracts.decisions import Decision
from livesmith_contracts.evidence import Finding
from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.word_index import raw_bytes
from livesmith_patcher import affected_functions
from livesmith_patcher.analysis import analyze
from livesmith_patcher.verdict import judge
from tests.support.toy import CORE, edit, new_link

C, H = "net/core.c", "include/linux/gadget.h"
CHECK = (C, "\treset(id);", "\tif (id < 0)\n\t\treturn -EINVAL;\n\treset(id);")
BEFORE_PEEK = "static int gadget_peek"


def verdict_on(patch, toy):
    verdict = judge(analyze(patch, toy))
    if isinstance(verdict, Decision):
        return "build"
    if isinstance(verdict, Finding):
        return verdict.code
    return verdict.skip.reason if verdict.type == "CaseSkipped" else verdict.failure.reason_code


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (CHECK, "build"),
        (("net/part.c", "1", "2"), "build"),
        (("net/local.h", "3", "4"), "build"),
        ((H, "\tint id;\n", "\tint id;\n\tbool dead;\n"), "struct_abi_change"),
        ((H, "int size", "long size"), "struct_abi_change"),
        ((H, "\tint id;\n\tint size;", "\tint size;\n\tint id;"), "struct_abi_change"),
        ((H, "\tMODE_B,", "\tMODE_NEW,\n\tMODE_B,"), "struct_abi_change"),
        ((H, "\tMODE_B,", "\tMODE_B,\n\tMODE_NEW,"), "build"),
        ((H, "enum mode", "struct fresh {\n\tint a;\n};\nenum mode"), "build"),
        ((H, "int id;", "int id; /* unique */"), "no_functional_change"),
        ((C, "make_table(0)", "make_table(2)"), "init_function"),
        ((C, "late_initcall", "core_initcall"), "init_function"),
        ((C, "limit = 16", "limit = 8"), "build"),
        ((C, BEFORE_PEEK, f"static DEFINE_SPINLOCK(l);\n{BEFORE_PEEK}"), "build"),
        ((C, "\treset(id);", "\tstatic int calls;\n\treset(calls++);"), "build"),
        ((C, BEFORE_PEEK, f"static const int sizes[] = {{ 1 }};\n{BEFORE_PEEK}"), "build"),
        (
            (C, "gadget_read(struct gadget *g, int len", "gadget_read(struct gadget *g, long len"),
            "symbol_crc_change",
        ),
        (
            (C, "gadget_peek(struct gadget *g, int len", "gadget_peek(struct gadget *g, long len"),
            "build",
        ),
        (
            (C, "SYSCALL", "static void cb(void) { }\nvoid g(void) { call_rcu(h, cb); }\nSYSCALL"),
            "build",
        ),
        ((C, "SYSCALL", "static void cb(void) { }\nvoid g(void) { cb(); }\nSYSCALL"), "build"),
        ((C, "start(0)", "start(1)"), "init_function"),
        (("net/mktable.c", "1", "2"), "unsupported_file"),
        (("net/opcodes.txt", "1", "2"), "unsupported_file"),
        (("include/linux/sections.h", "1", "2"), "unsupported_file"),
        (("lib/text.c", "1", "2"), "unsupported_file"),
        (("arch/x86/entry.S", "nop", "lfence"), "unsupported_file"),
        (("arch/x86/boot/main.c", "1", "2"), "unsupported_file"),
        (("net/Makefile", "core.o", "core.o $(shell id)"), "unsupported_file"),
        (("sound/usb.c", "1", "2"), "not_compiled"),
        (("sound/Makefile", "usb.o", "usb.o x.o"), "not_compiled"),
        (("include/linux/unused.h", "int a", "long a"), "not_compiled"),
        (("arch/arm64/entry.S", "nop", "isb"), "not_compiled"),
    ],
)
def test_the_verdict_on_each_kind_of_change(toy, change, expected):
    assert verdict_on(edit(toy, *change), toy) == expected


def test_one_unsafe_change_holds_the_whole_fix(toy):
    held = judge(analyze(edit(toy, *CHECK) + edit(toy, H, "int size", "long size"), toy))
    assert (held.failure.affected_change.change_id, held.failure.location.symbol) == (
        "CU-002",
        "struct gadget",
    )


def test_the_attempt_leaves_out_what_is_not_compiled_even_if_that_does_not_apply(toy):
    foreign = unified_diff("sound/usb.c", "other\n", "text\n") + edit(
        toy, "arch/arm64/entry.S", "nop", "isb"
    )
    analysis = analyze(foreign + edit(toy, *CHECK), toy)
    assert analysis.attempt == edit(toy, *CHECK)
    assert analysis.context.left_out == ("sound/usb.c", "arch/arm64/entry.S")


def test_a_header_that_the_fix_brings_in_is_not_left_out(toy):
    patch = edit(toy, C, '#include "local.h"', '#include "local.h"\n#include "new.h"')
    patch += unified_diff("net/new.h", None, "#define NEW 1\n")
    assert apply(parse(analyze(patch, toy).attempt), toy.read).changed == [C, "net/new.h"]


def test_a_file_that_the_target_lacks_is_never_taken_for_not_compiled(toy):
    moved = unified_diff("net/renamed.c", "a\n", "b\n")
    assert verdict_on(moved, toy) == "file_missing"
    assert verdict_on(moved + edit(toy, *CHECK), toy) == "file_missing"


def test_a_fix_is_skipped_only_if_all_of_it_is_there(toy):
    present = unified_diff(C, CORE.replace("reset(id)", "reset(0)"), CORE)
    assert verdict_on(present, toy) == "already_fixed"
    assert verdict_on(present + edit(toy, "net/part.c", "1", "2"), toy) == "partially_fixed"
    assert verdict_on(present.replace("return 0", "return 1"), toy) == "context_mismatch"


def test_a_series_that_is_all_there_is_skipped(toy):
    first, second = CORE.replace("reset(id)", "reset(0)"), CORE.replace("reset(id)", "reset(1)")
    assert (
        verdict_on(unified_diff(C, first, second) + unified_diff(C, second, CORE), toy)
        == "already_fixed"
    )


@pytest.mark.parametrize(
    ("new", "role", "rewritable"),
    [
        (CHECK[2], "security_boundary_check", True),
        (
            "\tif (!capable(CAP_SYS_ADMIN))\n\t\treturn -EPERM;\n\treset(id);",
            "permission_check",
            True,
        ),
        ("\treset(id);\n\tsock_put(sk);", "refcount_lifetime", False),
        ("\tmutex_lock(&gadget_lock);\n\treset(id);", "locking_order", False),
        ('\tpr_info("reset");\n\treset(id);', "logging_only", False),
    ],
)
def test_change_units_name_the_function_from_the_source(toy, new, role, rewritable):
    (unit,) = analyze(edit(toy, C, "\treset(id);", new), toy).units
    assert (unit.change_id, unit.function) == ("CU-001", "sys_gadget_reset")
    assert (unit.semantic_role, unit.rewrite_allowed) == (role, rewritable)
    assert set(unit.risk_tags) - {"api_mismatch"} == {"normal_function_change"}


def test_the_ir_says_which_objects_a_file_goes_into(toy):
    (file,) = analyze(edit(toy, H, "int size", "long size"), toy).ir.files
    assert file.objects == ("my_driver", "vmlinux")


@pytest.mark.parametrize("count", [1, 50])
def test_the_tree_is_read_once_for_all_unknown_calls(toy, monkeypatch, count):
    read = []
    monkeypatch.setattr(
        affected_functions, "raw_bytes", lambda t, path: read.append(path) or raw_bytes(t, path)
    )
    added = "".join(
        f"int f{n}(void)\n{{\n\tabsent_{n}_(); only_here();\n}}\n" for n in range(count)
    )
    header = toy.tree / H
    header.write_text(f"{header.read_text()}\nvoid really_only_here(void);\n")
    units = analyze(unified_diff(C, CORE, CORE + added), toy).units
    assert [unit.target_context.missing_symbols for unit in units] == [
        (f"absent_{n}_",) for n in range(count)
    ]
    assert sorted(read) == sorted(toy.compiled_files)


def test_a_new_header_that_is_a_link_is_not_taken_for_text(toy):
    including = edit(toy, C, '#include "local.h"', '#include "local.h"\n#include "linked.h"')
    assert verdict_on(new_link("net/linked.h", "/srv/key") + including, toy) == "unsupported_file"
