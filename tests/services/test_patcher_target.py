"""What the patcher learns from a target's configuration and binaries, and what it skips on."""

import pytest

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.resolution import CveMetadata, Obstacle, Resolution, Standing
from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse, unified_diff
from livesmith_kernel.word_index import raw_bytes
from livesmith_patcher.analysis import Hints, analyze
from livesmith_patcher.triage import of_analysis, predict_outcome
from livesmith_runtime.errors import Fault
from tests.support.compiled_toy import MAIN, make_compiled_toy, split_and_join
from tests.support.cves import CVE, format_patch, sha
from tests.support.toy import CORE, edit

M, C = "net/main.c", "net/core.c"
FIXED, CLEAR = Hints(Standing.FIXED), Hints(Standing.NOT_AFFECTED)


@pytest.fixture(scope="module", params=["DWARF 5", "DWARF 4", "from an RPM"])
def built(request, tmp_path_factory):
    flags = ("-gdwarf-4", "-gz") if request.param == "DWARF 4" else ()
    target = make_compiled_toy(tmp_path_factory.mktemp("cache"), *flags)
    if request.param == "from an RPM":
        split_and_join(target.debug_modules / "net/my-module.ko")
    return target


def verdict(patch, target, hints=None):
    found = of_analysis(analyze(patch, target, hints=hints))
    return found.reason_code or found.verdict


@pytest.mark.parametrize(
    ("change", "functions"),
    [
        ((M, "+ 1", "+ 11"), {"first"}),
        ((M, "len > LIMIT", "len >= LIMIT"), {"first", "second"}),
        ((M, "LIMIT 16", "LIMIT 8"), {"first", "second"}),
        (("include/linux/shared.h", "+ 8", "+ 9"), {"second", "serve"}),
        (
            (M, "\treturn clamp_len(len) + 1", "\tlen++;\n\treturn clamp_len(len)"),
            {"first"},
        ),
    ],
)
def test_the_functions_to_replace_follow_inlining_and_macros_and_not_moved_lines(
    built, change, functions
):
    affected = analyze(edit(built, *change), built).ir.affected_functions
    assert {function.name for function in affected} == functions
    assert all(function.hookable for function in affected)
    assert all((f.object == "my_module") == (f.name == "serve") for f in affected)


@pytest.mark.parametrize(
    ("change", "tags", "callers", "expected"),
    [
        (("+ 1", "+ 11"), set(), (), "patchable"),
        (("len > LIMIT", "len >= LIMIT"), {"inlined"}, ("first", "second"), "patchable"),
        (("+ 2", "+ 12"), {"no_fentry"}, (), "no_fentry"),
        (("+ 3", "+ 13"), {"inlined", "inlined_into_init"}, ("start",), "patchable"),
        (("+ 1", "+ newer_helper(len)"), {"api_mismatch"}, (), "missing_api_or_include"),
    ],
)
def test_the_risks_that_only_the_target_can_show(built, change, tags, callers, expected):
    patch = edit(built, M, *change)
    (function,) = analyze(patch, built).ir.functions
    assert set(function.risk_tags) == {"normal_function_change", *tags}
    assert (function.inlined_into, verdict(patch, built)) == (callers, expected)


@pytest.mark.parametrize("damage", [b"", b"\x7fELF\2\1" + bytes(20), None], ids=range(3))
def test_a_binary_that_cannot_be_read_is_a_fault_and_never_an_empty_answer(toy, damage):
    module = toy.debug_modules / "net/my-driver.ko"
    module.unlink() if damage is None else module.write_bytes(damage)
    with pytest.raises(Fault, match=f"^net/my-driver.ko of the target {toy.release}") as raised:
        analyze(edit(toy, "net/part.c", "1", "2"), toy)
    assert raised.value.code == "target_broken" and str(toy.folder) not in str(raised.value)
    assert verdict(edit(toy, C, "reset(id)", "reset(+id)"), toy) == "patchable"


@pytest.mark.parametrize(
    ("change", "folder", "summary"),
    [
        (("+ 1", "+ newer_helper(len)"), "net/", "lacks: newer_helper."),
        (("+ 1", "+ sink(len)"), "net/", "applies exactly"),
        (("+ 1", "+ 11"), "", "Hunk 1 of main.c is for a file that the target does not have"),
    ],
    ids=["an unknown call", "a known call", "a diff made in a folder"],
)
def test_triage_says_what_inspect_says(built, change, folder, summary):
    patch = edit(built, M, *change).replace("/net/", f"/{folder}")
    triaged = predict_outcome(Resolution(metadata=CveMetadata(cve_id=CVE)), patch, {}, built)
    assert triaged == of_analysis(analyze(patch, built)) and summary in triaged.summary


def test_a_change_counts_only_in_an_if_branch_that_is_compiled(built):
    assert verdict(edit(built, M, "+ 6", "+ 16"), built) == "not_compiled"
    assert "switched_off" in of_analysis(analyze(edit(built, M, "+ 6", "+ 16"), built)).summary
    assert verdict(edit(built, M, "+ 7", "+ 17"), built) == "patchable"
    assert verdict(edit(built, M, "CONFIG_OFF", "CONFIG_ON"), built) == "patchable"
    both = unified_diff(M, MAIN, MAIN.replace("int size", "long size").replace("+ 1", "+ 11"))
    assert verdict(both, built) == "patchable"


def test_a_wrong_label_does_not_mislead(toy):
    patch = edit(toy, C, "\treset(id);", "\tcheck(id);\n\treset(id);")
    patch = patch.replace("static int gadget_peek(struct gadget *g, int len)", "int other(void)")
    deep = edit(toy, C, "\treturn 0;", "\treturn 1;").split("@@")
    mislabelled = f"{deep[0]}@@{deep[1]}@@ int gadget_read(void)\n{deep[2].partition(chr(10))[2]}"
    for text in (patch, mislabelled, mislabelled.replace(" \treset(id);", " \treset(id, 0);")):
        analysis = analyze(text, toy)
        assert analysis.context.hunks[0].touches == ("function sys_gadget_reset",)
        assert [unit.function for unit in analysis.units] == ["sys_gadget_reset"]
    assert analysis.context.target_status == "need_backport"
    assert 0 < analysis.units[0].target_context.context_similarity < 1


def test_each_hunk_names_the_types_macros_and_data_that_it_touches(toy):
    patch = edit(toy, "include/linux/gadget.h", "int size", "long size")
    patch += edit(toy, "net/local.h", "3", "4") + edit(toy, C, "= 16", "= 8")
    touched = [hunk.touches for hunk in analyze(patch, toy).context.hunks]
    assert touched == [("type struct gadget",), ("macro RETRIES",), ("variable limit",)]


def test_the_commits_of_a_series_that_the_target_has_are_left_out(toy):
    had = unified_diff(C, CORE.replace("reset(id)", "reset(0)"), CORE)
    lacked = edit(toy, C, "reset(id)", "reset(+id)")
    analysis = analyze(format_patch(sha("a"), had) + format_patch(sha("b"), lacked), toy)
    assert analysis.context.target_status == "applies"
    assert apply(parse(analysis.attempt), toy.read).after == {C: CORE.replace("(id)", "(+id)")}


def test_deleted_and_renamed_files(toy):
    rename = (
        "diff --git a/{0} b/{1}\nsimilarity index 100%\nrename from {0}\nrename to {1}\n".format
    )
    assert verdict(rename("net/part.c", "net/piece.c"), toy) == "unsupported_file"
    assert (
        verdict(unified_diff("net/part.c", toy.read("net/part.c"), None), toy) == "unsupported_file"
    )
    present = unified_diff(C, CORE.replace("reset(id)", "reset(0)"), CORE)
    assert verdict(present + unified_diff("net/gone.c", "x\n", None), toy) == "already_fixed"
    assert verdict(present + rename("net/old.c", "net/part.c"), toy) == "already_fixed"
    assert verdict(unified_diff("fs/part.c", "x\n", None), toy) == "file_missing"


def drifted_fix(old, new):
    """A fix from a time when the function had other lines, some way from the change."""
    then = CORE.replace("int err = 0;", "int err;", 1)
    return unified_diff(C, then.replace(*old, 1), then.replace(*new, 1))


SAME = ("", "")


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        (drifted_fix(("\tcopy(g, len);\n", ""), SAME), "already_fixed"),
        (drifted_fix(("copy(g, len)", "copy(g)"), SAME), "already_fixed"),
        (drifted_fix(("\tcopy", "\textra(g);\n\tcopy"), SAME), "already_fixed"),
        (drifted_fix(SAME, ("\tcopy", "\tcheck(len);\n\tcopy")), "context_mismatch"),
        (drifted_fix(SAME, ("\tcopy", "\tfinish(g);\n\tcopy")), "context_mismatch"),
        (drifted_fix(SAME, ("\tcopy(g, len);\n", "")), "context_mismatch"),
        (drifted_fix(SAME, ("\tcopy", "\treturn 0;\n\tcopy")), "context_mismatch"),
    ],
    ids=range(7),
)
def test_amid_later_changes_a_fix_counts_as_there_only_if_the_version_agrees(toy, patch, expected):
    assert verdict(patch, toy, FIXED) == expected
    assert verdict(patch, toy) == "context_mismatch"


def test_a_source_that_cannot_be_read_is_not_searched_as_an_empty_one(toy):
    assert raw_bytes(toy, "net/absent.c") == b""
    (toy.tree / "net/loop.c").symlink_to("loop.c")
    with pytest.raises(OSError, match="symbolic links"):
        raw_bytes(toy, "net/loop.c")


def sockets(second):
    """One function with two similar blocks, of which the first always had its check."""
    block = "\tlock(sk);\n\tmark(sk);\n\tnote(sk);\n{}\tcopy(sk, len);\n\tdone(sk);\n\t{}(sk);\n"
    parts = ("\tbind(sk);\n", block.format(CHECK, "unlock"), block.format(*second))
    body = ("\tpause();\n" * 8).join(parts)
    return f"int send(struct sock *sk, int len)\n{{\n{body}\treturn 0;\n}}\n"


CHECK = "\tlen = min(len, MAX);\n"
SECOND_BLOCK = unified_diff("net/part.c", sockets(("", "unlock")), sockets((CHECK, "unlock")))


@pytest.mark.parametrize("hints", [Hints(), Hints(Standing.AFFECTED)], ids=["no record", "record"])
@pytest.mark.parametrize("in_a_series", [False, True])
@pytest.mark.parametrize("check", ["", CHECK], ids=["unfixed", "fixed"])
def test_a_similar_block_does_not_stand_for_the_fix(toy, hints, in_a_series, check):
    (toy.tree / "net/part.c").write_text(sockets((check, "vendor_unlock")))
    patch = format_patch(sha("one"), diff=SECOND_BLOCK)
    patch += format_patch(sha("two"), diff=edit(toy, C, "reset(id)", "reset(+id)")) * in_a_series
    found = of_analysis(analyze(patch, toy, hints=hints))
    if check:
        assert found.verdict == ("patchable" if in_a_series else "already_fixed")
    else:
        assert found.reason_code == "partially_fixed"
        assert "similar code in send of net/part.c" in found.summary


def test_a_version_alone_skips_nothing(toy):
    patch = edit(toy, C, "reset(id)", "reset(+id)")
    assert verdict(patch, toy, FIXED) == verdict(patch, toy, CLEAR) == "patchable"


BUGGY = CORE.replace("\treset(id);", "\ttable[id] = lookup(id);\n\treset(id);")
BRINGS_BUG = unified_diff(C, CORE, BUGGY)
FIXES_BUG = unified_diff(C, BUGGY, BUGGY.replace("table[id]", "table[id & MASK]"))


def test_not_affected_takes_both_the_version_and_the_source(toy):
    with_bug = Hints(Standing.NOT_AFFECTED, BRINGS_BUG)
    assert verdict(FIXES_BUG, toy, with_bug) == "not_affected"
    assert verdict(FIXES_BUG, toy, Hints(Standing.AFFECTED, BRINGS_BUG)) == "context_mismatch"
    assert verdict(FIXES_BUG, toy, CLEAR) == "context_mismatch"
    (toy.tree / C).write_text(BUGGY.replace("\treset(id);", "\tvendor_reset(id);"))
    assert verdict(FIXES_BUG, toy, with_bug) == "context_mismatch"


def test_a_fix_of_code_that_came_later_is_not_affected_unless_a_neighbour_has_it(toy):
    later = "int fresh(int n)\n{\n" + "".join(f"\tstage({n});\n" for n in range(9)) + "}\n"
    patch = unified_diff("net/fresh.c", later, later.replace("stage(6)", "stage(-6)"))
    assert (verdict(patch, toy, CLEAR), verdict(patch, toy)) == ("not_affected", "file_missing")
    (toy.tree / "net/part.c").write_text(later)
    assert verdict(patch, toy, CLEAR) == "file_missing"


@pytest.mark.parametrize(
    ("files", "title", "expected"),
    [
        (["drivers/radio/tuner.c", "Documentation/radio.rst"], "", "not_compiled"),
        (["drivers/radio/new/tuner2.c"], "", "not_compiled"),
        (["net/moved.c"], "net: fix other_thing()", "not_compiled"),
        (["net/moved.c"], "net: fix clamp_len()", "unknown"),
        (["drivers/radio/main.c"], "", "unknown"),
        (["drivers/radio/tuner.c", M], "", "unknown"),
        (["net/absent.c"], "", "unknown"),
        (["../../vmlinux"], "", "unknown"),
        ([], "", "unknown"),
    ],
)
def test_without_a_patch_the_records_files_may_still_settle_it(built, files, title, expected):
    resolution = Resolution(
        metadata=CveMetadata(cve_id=CVE, title=title, program_files=files),
        obstacle=Obstacle(code=ReasonCode.PATCH_FETCH_FAILED, summary="No patch."),
    )
    assert predict_outcome(resolution, None, {}, built).verdict == expected
