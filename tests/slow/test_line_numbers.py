"""Real builds, in which `#line` keeps the numbers of the lines that a patch moves."""

import re

from livesmith_builder.build import Builder, BuildJob
from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse
from livesmith_runtime.settings import Settings
from tests.support.hazards import before, patch_of

SYMLINK = "fs/ext4/symlink.c"
CHECK = "\tif (!dentry)\n\t\treturn ERR_PTR(-ECHILD);"


async def build(target, *edits):
    """Also gives the lines of the patched file."""
    patch = patch_of(target, edits)
    job = BuildJob(target, patch.encode(), "livepatch_test", for_review=True)
    lines = apply(parse(patch), target.read).after[SYMLINK].split("\n")
    return await Builder(Settings(result_cache=False)).build(job), lines


async def test_an_error_names_and_quotes_the_line_of_the_patched_file(debian):
    added = "\tno_such_variable = 1;"
    result, lines = await build(debian, before(SYMLINK, CHECK, f"\tcond_resched();\n{added}\n"))
    number = lines.index(added) + 1
    assert re.findall(rf"^{SYMLINK}:(\d+:\d+): error", result.log, re.M) == [f"{number}:9"]
    assert re.search(rf"^ +{number} \| +no_such_variable = 1;$", result.log, re.M)
    assert result.module is None and result.return_code != 0


async def test_misleading_indentation_is_still_for_review(debian):
    added = "\tif (!inode)\n\t\tcond_resched();\n\t\tschedule();\n"
    result, lines = await build(debian, before(SYMLINK, CHECK, added))
    (finding,) = result.audit.to_review
    assert "-Wmisleading-indentation" in finding.summary
    assert finding.evidence[0].startswith(f"{SYMLINK}:{lines.index(added.splitlines()[0]) + 1}: ")
    assert [trace.name for trace in result.audit.functions] == ["ext4_encrypted_get_link"]


async def test_a_module_of_line_numbers_that_could_not_be_kept_is_no_fix(debian):
    raw_string = '#ifdef CONFIG_NO_SUCH_OPTION\n\treturn R"(a)";\n#endif\n'
    result, _ = await build(debian, before(SYMLINK, CHECK, raw_string))
    assert "\nSUCCESS\n" in result.log
    assert result.module is None and result.finding.objects_identical
    causes = {trace.name: (trace.cause, trace.hunks) for trace in result.audit.functions}
    assert causes["ext4_get_link"] == ("line_numbers", (f"{SYMLINK}#1",))
