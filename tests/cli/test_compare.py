"""`livesmith compare`"""

import json

import pytest

from livesmith_runtime.errors import InputError
from tests.support.toy import TOY, edit, make_toy_target

CHECK = "\tif (len > limit)\n\t\treturn -EINVAL;\n"
USE = "\tcopy(g, len);\n"


@pytest.fixture
def compare(local_command, tmp_path):
    target = make_toy_target(tmp_path / "cache")
    fix = edit(target, "net/core.c", USE, CHECK + USE).replace("finish(g)", "finish(g, 0)")
    (tmp_path / "fix.patch").write_text(fix)

    def run(written, *options, status, files=("fix.patch", "mine.patch")):
        (tmp_path / "mine.patch").write_text(edit(target, "net/core.c", USE, written))
        return local_command(
            "compare", *files, "--kernel-version", TOY, *options, status=status
        ).out

    return run


def test_each_answer_is_printed_with_its_reasons(compare):
    assert compare(CHECK + USE, status=0).startswith("Proven")
    assert "- In gadget_read(), the check `if (len > limit)` comes after" in compare(
        USE + CHECK, status=1
    )
    found = json.loads(compare(CHECK.replace("EINVAL", "EIO") + USE, "--json", status=1))
    assert (found["answer"], found["faults"], len(found["differences"])) == ("unproven", [], 1)


def test_files_in_the_wrong_order_are_refused_with_a_next_step(compare):
    with pytest.raises(InputError, match=r"hunk of fix\.patch .* does not apply") as error:
        compare(CHECK + USE, status=2, files=("mine.patch", "fix.patch"))
    assert "Give the fix first" in error.value.hint
