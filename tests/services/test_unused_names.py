"""A header's hunks that do not fit, and that serve only code which the target does not compile."""

import pytest

from livesmith_kernel.patch import unified_diff
from livesmith_patcher.analysis import analyze
from tests.support.toy import edit

HEADER = "include/linux/gadget.h"
LIST = '#define REASONS \\\n\tEM(why_get, "GET") \\\n{}\tE_(why_put, "PUT")\n'
ENTRY = '\tEM(why_rate, "RATE") \\\n'
INLINE = "static inline int later(int n)\n{{\n{}\treturn n;\n}}\n"


def fix(toy, template, added, use="why_rate"):
    header = unified_diff(HEADER, template.format(""), template.format(added))
    return edit(toy, "sound/usb.c", "return 1;", f"return note({use});") + header


@pytest.mark.parametrize(
    ("template", "added"),
    [
        (LIST, ENTRY),
        ("enum why {{\n\twhy_get,\n{}\twhy_put,\n}};\n", "\twhy_rate,\n"),
        ("void later(void);\n{}void sooner(void);\n", "int why_rate(struct gadget *g);\n"),
        ("void later(void);\n{}void sooner(void);\n", "#define why_rate 7\n"),
    ],
)
def test_names_for_a_file_that_is_not_compiled_are_no_obstacle(toy, template, added):
    context = analyze(fix(toy, template, added), toy).context
    assert context.target_status == "not_compiled"
    assert "only adds why_rate, for sound/usb.c" in context.notes[0]
    compiled = edit(toy, "net/core.c", "reset(id)", "reset(+id)")
    analysis = analyze(fix(toy, template, added) + compiled, toy)
    assert (analysis.context.target_status, analysis.attempt) == ("applies", compiled)


@pytest.mark.parametrize(
    ("template", "added", "use"),
    [
        (LIST, ENTRY, "why_get"),  # nothing shows whom the entry is for
        (LIST.replace("why_get", "MODE_A"), ENTRY, "why_rate"),  # the target may have the list
        (LIST, ENTRY.replace("why_rate", "MODE_B"), "MODE_B"),
        (INLINE, "\tif (why_rate(n))\n\t\treturn 0;\n", "why_rate"),
        (INLINE, "\treturn why_rate(n);\n", "why_rate"),
    ],
)
def test_anything_that_compiled_code_could_notice_is_still_a_mismatch(toy, template, added, use):
    assert analyze(fix(toy, template, added, use), toy).context.target_status == "need_backport"


def test_a_name_that_the_compiled_part_of_the_fix_uses_is_needed(toy):
    patch = fix(toy, LIST, ENTRY) + edit(toy, "net/core.c", "reset(id)", "reset(why_rate)")
    assert analyze(patch, toy).context.target_status == "need_backport"
