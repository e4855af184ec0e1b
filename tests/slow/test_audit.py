"""The audit, on what real builds have made."""

import re

import pytest

from livesmith_builder.audit import run as audit_run
from livesmith_builder.build import Builder, BuildJob
from livesmith_kernel.binary import kpatch_tables
from livesmith_patcher.analysis import analyze
from livesmith_patcher.round import carry_out
from livesmith_patcher.verdict import judge
from livesmith_runtime.settings import Settings
from tests.support.hazards import (
    CHECK,
    FW,
    HAZARDS,
    OPTIONS,
    before,
    behind,
    looking_up,
    on_top,
    patch_of,
)
from tests.support.workarounds import task_on

pytestmark = pytest.mark.usefixtures("recorded")
SYMLINK = "fs/ext4/symlink.c"


async def build(target, edits, **settings):
    builder = Builder(Settings(result_cache=False, **settings))
    return await builder.build(BuildJob(target, patch_of(target, edits).encode(), "livepatch_test"))


@pytest.mark.parametrize("name", HAZARDS)
async def test_a_hazard_is_blocked_with_its_evidence(debian, name):
    hazard = HAZARDS[name]
    result = await build(debian, hazard.harmful)
    assert "\nSUCCESS\n" in result.log, "kpatch-build alone would have caught it"
    assert (result.module, result.audit.result) == (None, "blocked")
    first = result.audit.blocks[0]
    assert (result.finding.code, first.code) == (hazard.code, hazard.code), first
    assert any(hazard.evidence in line for line in first.evidence), first


@pytest.mark.parametrize("name", [name for name in HAZARDS if HAZARDS[name].harmless])
async def test_its_harmless_double_passes(debian, name):
    hazard = HAZARDS[name]
    result = await build(debian, hazard.harmless)
    assert result.module is not None, (result.finding, result.log[-900:])
    remarks = {finding.check for finding in result.audit.findings}
    assert remarks == {hazard.caveat} - {None}, result.audit.findings


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("if (*(u16 *)(u8)head->mask == 7)", "-Wint-to-pointer-cast"),
        ("if (WARN_ON_ONCE((u8 *)head->ht > head))", "distinct pointer types"),
        ("if (memcpy(&head->mask, &tp->prio, 8) == NULL)", "write beyond size of field"),
    ],
)
async def test_a_new_line_that_gcc_warns_about_is_for_review(debian, line, said):
    patch = patch_of(debian, [looking_up(f"{line}\n\t\treturn NULL;")]).encode()
    job = BuildJob(debian, patch, "livepatch_test", for_review=True)
    result = await Builder(Settings()).build(job)
    assert result.module is not None, result.log[-1500:]
    finding = next(f for f in result.audit.to_review if f.code == "incomplete_fix")
    assert line in finding.summary and said in finding.summary


async def test_a_hazard_is_seen_in_a_workarounds_copy_too(debian):
    renamed = (FW, "fw_hash(", "livesmith_fw_hash(", -1)
    result = await build(debian, [renamed, *HAZARDS["a hash function changes"].harmful])
    assert (result.module, result.finding.code) == (None, "live_state_change")


async def test_a_copy_from_lib_is_not_taken_for_new_state(debian):
    edit = before(
        "lib/dim/rdma_dim.c", "\tdim_update_sample_with_comps(", "\tif (!dim)\n\t\treturn;\n"
    )
    patch = carry_out(task_on(debian, "copy_lib_function", [edit])).patch.encode()
    result = await Builder(Settings()).build(BuildJob(debian, patch, "livepatch_test"))
    assert result.module is not None and "did not compare" in result.audit.findings[0].summary


async def test_each_hunk_is_accounted_for_and_each_function_traced(debian):
    result = await build(
        debian,
        [
            behind(FW, "#define HTSIZE 256\n", "#define RESERVED 77\n"),
            before(FW, "\thandle ^= (handle >> 16);", "\tWARN_ON_ONCE(handle == RESERVED);\n"),
            before(FW, "\t/* We don't allocate fw_head", "\t/* Nothing to do. */\n"),
            before(FW, "\t*last = true;\n", "#ifdef CONFIG_NO_SUCH_OPTION\n\tret = 1;\n#endif\n"),
        ],
    )
    hunks = [(hunk.state, hunk.reason) for hunk in result.audit.hunks]
    assert [state for state, _ in hunks] == ["in_module", "in_module", "no_effect", "no_effect"]
    assert "only comments" in hunks[2][1] and "under an #if that is off" in hunks[3][1]
    traces = {trace.name: trace for trace in result.audit.functions}
    assert {
        function.name for function in kpatch_tables.replaced_functions(result.module)
    } <= traces.keys()
    assert (traces["fw_get"].cause, traces["fw_get"].detail) == ("inlining", "it inlines fw_hash")
    assert set(traces["fw_get"].hunks) == {f"{FW}#1", f"{FW}#2"}


async def test_a_function_below_a_hunk_keeps_its_line_numbers_and_is_not_replaced(debian):
    hunk = before(SYMLINK, "\tif (!dentry)\n\t\treturn ERR_PTR(-ECHILD);", "\tcond_resched();\n")
    moved = await build(debian, [hunk])
    causes = {trace.name: (trace.cause, trace.hunks) for trace in moved.audit.functions}
    assert causes == {"ext4_encrypted_get_link": ("edited", (f"{SYMLINK}#1",))}
    assert [function.name for function in kpatch_tables.replaced_functions(moved.module)] == [
        *causes
    ]


async def test_a_patch_that_only_moves_lines_is_no_fix(debian):
    off = "#ifdef CONFIG_NO_SUCH_OPTION\n\treturn NULL;\n#endif\n"
    result = await build(
        debian, [before(SYMLINK, "\tif (!dentry)\n\t\treturn ERR_PTR(-ECHILD);", off)]
    )
    assert "no functional changes found" in result.log
    assert result.module is None and result.finding.objects_identical


async def test_a_modules_tracepoint_that_goes_silent_is_a_caveat(debian):
    path = "net/l2tp/l2tp_core.c"
    result = await build(
        debian, [before(path, "\ttrace_delete_session(session);", "\tcond_resched();\n")]
    )
    (finding,) = result.audit.findings
    assert (finding.severity, result.module is not None) == ("caveat", True)
    assert "delete_session" in finding.summary


async def test_kpatchs_macro_for_a_syscall_changes_no_data(debian):
    path, plain = "kernel/groups.c", "SYSCALL_DEFINE2(getgroups"
    result = await build(
        debian,
        [
            before(path, plain, '#include "kpatch-syscall.h"\nKPATCH_'),
            (path, "if (gidsetsize < 0)", "if (gidsetsize < 0 || gidsetsize > 1 << 20)"),
        ],
    )
    assert (result.audit.findings, result.module is not None) == ((), True)


async def test_an_audit_that_cannot_run_blocks(debian, monkeypatch):
    def broken(subject):
        raise KeyError("unforeseen")

    monkeypatch.setattr(audit_run.locks, "check", broken)
    result = await build(debian, [CHECK])
    assert (result.module, result.finding.code) == (None, "audit_failed")
    assert "locks" not in result.audit.checks and "pointers" in result.audit.checks


async def test_a_header_that_only_gains_a_name_is_not_followed_into_every_includer(debian):
    header = "include/linux/skbuff.h"
    result = await build(
        debian,
        [
            before(header, "#define SKB_DATAREF_SHIFT", "#define SKB_OPTIONS_LIMIT 38\n"),
            before(OPTIONS, "\tkfree(*optp);\n", "\tWARN_ON_ONCE(optlen > SKB_OPTIONS_LIMIT);\n"),
        ],
    )
    assert len(debian.reach([header])) > 1000
    assert ", and 1 go to kpatch-build" in result.log and result.module is not None


async def test_a_build_is_stopped_at_its_memory_limit(debian):
    doubling = "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(30))
    edits = [on_top(f"#define M0 1,\n{doubling}static const int many[] = {{ M30 }};"), CHECK]
    result = await build(debian, edits, build_megabytes=700)
    assert result.module is None
    assert "out of memory" in result.log or "memory exhausted" in result.log


async def test_a_hunk_goes_only_where_its_function_and_every_line_match(debian):
    in_dump = patch_of(debian, [before(FW, "\tnla_nest_end(skb, nest);", "\tcond_resched();\n")])
    moved = re.sub(r"@@ -\d+(,\d+) \+\d+", r"@@ -9\1 +9", in_dump)
    attempt = analyze(moved, debian).attempt.encode()
    result = await Builder(Settings()).build(BuildJob(debian, attempt, "livepatch_test"))
    assert [hunk.functions[0] for hunk in result.audit.hunks] == ["fw_dump"]
    # GNU patch, as kpatch-build runs it, would take both.
    for wrong in (
        moved.replace("&f->exts) < 0", "&f->exts)", 1),
        moved.replace("fw_dump", "fw_get"),
    ):
        assert judge(analyze(wrong, debian)).code == "context_mismatch"
