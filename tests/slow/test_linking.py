"""What a module needs beyond the functions that kpatch takes: namespaces, modules and names."""

from livesmith_kernel.binary import elf, kpatch_tables
from livesmith_runtime.settings import Settings
from livesmith_verifier.verify import VerifyJob, verify
from tests.slow.test_builder import build
from tests.support.hazards import FW, before, looking_up, on_top, patch_of
from tests.support.livepatches import described

COUNTERS = "drivers/infiniband/core/uverbs_std_types_counters.c"


async def test_a_module_imports_the_namespaces_of_its_symbols(debian):
    check = before("fs/efivarfs/vars.c", "\t*size = 0;\n", "\tif (!size)\n\t\treturn -EINVAL;\n")
    result = await build(debian, patch_of(debian, [check]))
    assert result.module is not None, result.log
    info = elf.modinfo(result.module)
    assert (info["import_ns"], info["depends"]) == ("EFIVAR", "")


async def test_a_module_that_the_fix_newly_uses_is_a_dependency_and_is_loaded_first(debian):
    edits = [
        on_top("#include <linux/crc-itu-t.h>"),
        looking_up("if (crc_itu_t(0, (u8 *)&handle, 4) == 77)\n\t\treturn NULL;"),
    ]
    result = await build(debian, patch_of(debian, edits))
    assert result.module is not None, result.log
    module = described(result.module)
    assert (result.objects, module.dependencies) == ((FW[:-1] + "o",), ("crc_itu_t",))
    verified = await verify(VerifyJob(debian, module, result.module), Settings())
    assert verified.finding is None, verified.log
    assert "crc_itu_t" in verified.verification.preloaded_modules


async def test_data_that_is_named_by_its_line_may_move(debian):
    check = before(COUNTERS, "\tif (atomic_read(", "\tif (!counters)\n\t\treturn -EINVAL;\n")
    result = await build(debian, patch_of(debian, [check]))
    assert result.module is not None, result.log
    assert "#line keeps" in result.log and "not selected" not in result.log
    assert [f.name for f in kpatch_tables.replaced_functions(result.module)] == [
        "uverbs_free_counters"
    ]


async def test_data_that_changes_as_it_moves_is_still_refused(debian):
    edits = [
        before(COUNTERS, "\tif (atomic_read(", "\tif (!counters)\n\t\treturn -EINVAL;\n"),
        (COUNTERS, "UVERBS_ACCESS_READ", "UVERBS_ACCESS_WRITE"),
    ]
    result = await build(debian, patch_of(debian, edits))
    assert result.module is None
    assert "#line keeps" in result.log and "not selected" in result.log
