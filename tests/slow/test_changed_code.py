"""Where the changed lines of a real build are, checked against the calls in its module."""

import io
import re

from elftools.elf.elffile import ELFFile

from livesmith_builder.build import Builder, BuildJob
from livesmith_contracts.exercise import Code
from livesmith_runtime.settings import Settings
from tests.support.hazards import before, patch_of

CHECK, COMPLAINT, PAUSE = "if (len == 7) {", 'pr_err("seven\\n");', "msleep(1);"
EDITS = [
    # The body of a system call is inlined into its entry points, and the complaint is cold.
    before(
        "kernel/sys.c",
        "\tif (len < 0 || len > __NEW_UTS_LEN)\n",
        f"\t{CHECK}\n\t\t{COMPLAINT}\n\t\treturn -EPERM;\n\t}}\n",
    ),
    before(
        "drivers/md/persistent-data/dm-btree-internal.h",
        "\treturn le64_to_cpu(values_le[index]);\n",
        f"\tif (index == 77)\n\t\t{PAUSE}\n",
    ),
    before(
        "drivers/md/persistent-data/dm-btree-internal.h",
        '#include "dm-btree.h"\n',
        "#include <linux/delay.h>\n",
    ),
]


def calls_of(module, name, spans):
    """Whether each call of this function in the module lies in one of these spans."""
    elf = ELFFile(io.BytesIO(module))
    symbols = [symbol.name for symbol in elf.get_section_by_name(".symtab").iter_symbols()]
    calls = [
        (elf.get_section(table["sh_info"]).name, relocation["r_offset"])
        for table in elf.iter_sections("SHT_RELA")
        if ".text" in table.name
        for relocation in table.iter_relocations()
        if re.fullmatch(rf"(\.klp\.sym\.\w+\.)?{name}(,\d+)?", symbols[relocation["r_info_sym"]])
    ]
    return [any(s.section == home and s.start <= at < s.end for s in spans) for home, at in calls]


async def test_lines_of_a_header_and_of_a_cold_part_are_found_and_cached(debian):
    job = BuildJob(debian, patch_of(debian, EDITS).encode(), "lp_lines", for_review=True)
    builder = Builder(Settings(result_cache=True))
    built = await builder.build(job)
    assert built.module and len(built.objects) > 2, built.log
    assert "can be watched" not in built.log
    lines = {line.text.strip(): line for line in built.changed_code.lines}
    check, complaint, pause = lines[CHECK], lines[COMPLAINT], lines[PAUSE]
    assert lines["}"].code == Code() and check.rejects

    pauses = calls_of(built.module, "msleep", pause.code.instructions)
    assert len(pauses) > 1 and all(pauses) and pause.file.endswith(".h")
    assert any(calls_of(built.module, "_printk", complaint.code.instructions))
    assert not any(calls_of(built.module, "_printk", check.code.instructions))
    assert all(".unlikely." in span.section for span in complaint.code.statement_starts)
    assert not any(".unlikely." in span.section for span in check.code.statement_starts)
    assert set(check.branch.instructions) == set(complaint.code.statement_starts)

    again = await builder.build(job)
    assert again.from_cache and again.changed_code == built.changed_code
