"""A table's slot becomes NULL only if no reader can be between its test and its use."""

import pytest

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data.tables import switch_tables
from tests.support.toy import make_toy_target

pytestmark = pytest.mark.slow
DRIVER, CORE = "net/driver.c", "net/core.c"
HEADER = """\
#define NULL ((void *)0)
#define CALL(d, op) (d->ops->op ? wait_for(d) + d->ops->op(1) : 0)
struct ops {
	int (*open)(int);
	int (*peek)(int);
	int depth;
};
struct dev {
	const struct ops *ops;
	int uses;
};
int look(int), wait_for(struct dev *d), add(const struct ops *ops);
"""
WITHOUT = """\
#include <linux/dev.h>

static const struct ops ops = {
	.open = look,
};

int probe(void)
{
	return add(&ops);
}
"""
WITH = WITHOUT.replace("look,\n", "look,\n\t.peek = look,\n")
TEST = "if (!d->ops->peek)\n\t\treturn 0;\n\t"


def switched(folder, body, old=WITHOUT, new=WITH):
    core = f"#include <linux/dev.h>\n\nint use(struct dev *d)\n{{\n\t{body}\n}}\n"
    files = {DRIVER: old, CORE: core, "include/linux/dev.h": HEADER}
    target = make_toy_target(folder, files=files, compiled={"vmlinux": [DRIVER, CORE]})
    work = Candidate(PatchedTree(target, {DRIVER: new}))
    switch_tables(work)
    return work


@pytest.mark.parametrize(
    "body",
    [
        TEST + "return d->ops->peek(1);",
        "return d->ops->peek ? d->ops->peek(1) : 0;",
        "int (*peek)(int);\n\n\tpeek = d->ops->peek;\n\twait_for(d);\n\treturn peek ? peek(1) : 0;",
    ],
)
def test_a_slot_that_is_read_once_is_switched(tmp_path, body):
    work = switched(tmp_path, body)
    assert "live->peek = saved->peek;" in work.read(DRIVER)
    assert any("ops.peek would become NULL on unloading" in said for said in work.reasons)


@pytest.mark.parametrize(
    "body",
    [
        TEST + "wait_for(d);\n\treturn d->ops->peek(1);",
        TEST + "return d->ops->peek(wait_for(d));",
        TEST + "d->uses++;\n\treturn d->ops->peek(1);",
        TEST + "while (d->uses)\n\t\td->ops->peek(1);\n\treturn 0;",
        TEST + "d->ops->peek(1);\n\treturn d->ops->peek(2);",
        "return CALL(d, peek);",
        "return d->uses ? d->ops->peek(1) : 0;",
    ],
)
@pytest.mark.parametrize(
    ("when", "old", "new"),
    [("unloading", WITHOUT, WITH), ("loading", WITH, WITHOUT)],
    ids=["added", "removed"],
)
def test_a_slot_that_is_read_again_is_refused(tmp_path, body, when, old, new):
    with pytest.raises(Refused, match=f"ops.peek would become NULL on {when}, and use in {CORE}"):
        switched(tmp_path, body, old, new)


def test_a_number_may_become_zero(tmp_path):
    deep = WITHOUT.replace("look,\n", "look,\n\t.depth = 4,\n")
    assert "live->depth = 4;" in switched(tmp_path, "return d->ops->depth;", new=deep).read(DRIVER)
