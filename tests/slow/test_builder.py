"""Real builds of small patches that get past the patcher, and the advisor on their real logs."""

import pytest

from livesmith_advisor.classify import FailedAttempt, classify
from livesmith_advisor.rules import library
from livesmith_builder.build import Builder, BuildJob
from livesmith_kernel.binary import elf, kpatch_tables
from livesmith_runtime.settings import Settings
from tests.support.toy import edit

OPTIONS = "net/ipv4/ip_options.c"
LAST_LINES = "\tkfree(*optp);\n\t*optp = opt;\n"


async def build(target, patch, store=None, **settings):
    builder = Builder(Settings(**{"result_cache": False} | settings), store)
    return await builder.build(BuildJob(target, patch.encode(), "livepatch_test"))


def outcome_of(result):
    assert result.module is None
    return classify(FailedAttempt("build", result.log, ("log",), result.finding), library()).outcome


@pytest.mark.parametrize(
    ("change", "code", "where"),
    [
        ((OPTIONS, "kfree(*optp);", "kfree(*optp, 1);"), "api_mismatch", "ip_options_get"),
        (
            (OPTIONS, "kfree(*optp);", "kfree_newer(*optp);"),
            "missing_api_or_include",
            "kfree_newer",
        ),
        ((OPTIONS, "kfree(*optp);", "kfree(opt->newer);"), "field_mismatch", "newer"),
        (
            (OPTIONS, "kfree(*optp);", "{ void absent(void); absent(); }"),
            "undefined_symbol",
            "absent",
        ),
        (("fs/dcache.c", "HASH_EARLY | HASH_ZERO", "HASH_EARLY"), "init_function", "dcache.o"),
        (
            (
                "arch/x86/kernel/tsc.c",
                "return (jiffies_64 - INITIAL_JIFFIES)",
                "return (jiffies_64 + 1)",
            ),
            "no_fentry",
            "native_sched_clock",
        ),
        (
            (
                "net/sched/cls_fw.c",
                "[TCA_FW_MASK]\t\t= { .type = NLA_U32",
                "[TCA_FW_MASK] = { .type = NLA_U16",
            ),
            "struct_or_data_change",
            "fw_policy",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_real_failure_is_classified(debian, change, code, where):
    result = await build(debian, edit(debian, *change))
    failure = outcome_of(result).failure
    assert failure.reason_code == code, result.log
    assert where in failure.location.model_dump().values()


async def test_a_layout_that_a_macro_changes_is_caught_in_the_objects(debian):
    result = await build(debian, edit(debian, "net/sched/cls_fw.c", "HTSIZE 256", "HTSIZE 128"))
    assert "SUCCESS" in result.log
    assert outcome_of(result).failure.reason_code == "struct_abi_change"
    assert result.finding.symbol == "struct fw_head"


async def test_a_change_under_an_ifdef_that_is_off_is_skipped(debian):
    off = f"#ifdef CONFIG_NO_SUCH_OPTION\n\treturn -EPERM;\n#endif\n{LAST_LINES}"
    result = await build(debian, edit(debian, OPTIONS, LAST_LINES, off))
    assert outcome_of(result).skip.reason == "no_functional_change"


async def test_a_header_change_builds_the_objects_that_use_it_and_no_others(debian):
    header = "include/net/raw.h"
    result = await build(
        debian, edit(debian, header, "bound_dev_if, dif, sdif);", "bound_dev_if, sdif, 0);")
    )
    assert result.objects == ("net/ipv4/raw.o", "net/ipv6/raw.o")
    assert len(debian.reach([header])) > 10
    assert {"raw_v4_match", "raw_v6_match"} <= {
        f.name for f in kpatch_tables.replaced_functions(result.module)
    }


async def test_a_header_change_that_reaches_lib_is_not_delivered_in_part(debian):
    result = await build(
        debian,
        edit(
            debian,
            "include/linux/glob.h",
            "bool __pure glob_match",
            "#define glob_match(p, s) glob_match(s, p)\nbool __pure (glob_match)",
        ),
    )
    assert outcome_of(result).failure.reason_code == "unsupported_file"
    assert result.finding.file == "lib/glob.c"


async def test_a_module_is_the_same_from_any_folder_and_then_from_the_cache(debian, tmp_path):
    patch = edit(
        debian, OPTIONS, LAST_LINES, f"\tif (optlen > 38)\n\t\tpr_info(__FILE__);\n{LAST_LINES}"
    )
    usual = await build(debian, patch)
    elsewhere = await build(debian, patch, tmp_path, result_cache=True, build_jobs=1)
    again = await build(debian, patch, tmp_path, result_cache=True)
    assert usual.module is not None
    assert usual.module == elsewhere.module == again.module
    assert (elsewhere.from_cache, again.from_cache) == (False, True)


async def test_a_replaced_function_never_runs_on_in_the_old_one(debian, demo_fixes):
    result = await build(debian, (demo_fixes / "CVE-2026-64114.patch").read_text())
    assert "also carrying raw_sendmsg.cold" in result.log
    code = elf.ObjectFile(result.module).function_code()
    assert "raw_sendmsg.cold" in {symbol for _, _, symbol, _ in code[".text.raw_sendmsg"][1]}
    assert "raw_sendmsg" in {symbol for _, _, symbol, _ in code[".text.unlikely.raw_sendmsg"][1]}
