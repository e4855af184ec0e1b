"""The checker follows a fix through the accessors that `restructure` declares."""

import pytest

from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.context import RewriteContext
from livesmith_patcher.propose.state.strategy import restructure
from tests.support.miniature import SOURCE, fix_of
from tests.support.mutation import mutants

FIX = """\
#define EXPORT_SYMBOL(f) extern typeof(f) f

struct thing {
	char kind;
+	bool dead;
	long id;
};

struct crate {
	long label;
	struct thing inner;
};

static spinlock_t lock;

struct thing *thing_new(void)
{
	struct thing *t = ALLOCATE(sizeof(*t), GFP_KERNEL);

	return t;
}

void thing_kill(struct thing *t)
{
	might_sleep();
	spin_lock(&lock);
+	t->dead = true;
	t->id = 0;
	spin_unlock(&lock);
}

-int thing_use(struct thing *t)
+int thing_use(struct thing *t, int n)
{
+	if (t->dead || n > 9)
+		return -ENOMEM;
	t->id++;
	return 0;
}
EXPORT_SYMBOL(thing_use);

int crate_use(struct crate *c)
{
+	if (c->inner.dead)
+		return -ENOMEM;
	c->label++;
	return 0;
}

void thing_free(struct thing *t)
{
	kfree(t);
}
"""


@pytest.fixture(scope="module", params=[("kzalloc", "padding"), ("kmalloc", "shadow")])
def rewrite(request, tmp_path_factory):
    allocator, place = request.param
    fix = fix_of(tmp_path_factory.mktemp(place), FIX.replace("ALLOCATE", allocator))
    proposal = restructure(RewriteContext(fix, None))
    assert f"livesmith_{place}_thing_dead" in proposal.tree.read(SOURCE)
    return fix, proposal


def test_a_mapping_is_one_difference_and_its_statements_are_none(rewrite):
    fix, proposal = rewrite
    verdict = judge(fix, proposal.tree, proposal.declared)
    assert not (verdict.faults or verdict.shown or verdict.substitutions)
    assert sum("the field `dead`" in said for said in verdict.differences) == 1
    assert not [said for said in verdict.differences if "()" in said or "in net/" in said]


def test_a_rewrite_that_drops_or_inverts_a_check_is_wrong(rewrite):
    fix, proposal = rewrite
    text = proposal.tree.read(SOURCE)
    lines = text.splitlines(keepends=True)
    checks = [at for at, line in enumerate(lines) if line.startswith("\tif") and "dead" in line]
    without = "".join(line for at, line in enumerate(lines) if not {at, at - 1} & {*checks})
    kinds = ("condition inverted", "condition never true", "statement dropped")
    spoiled = [mutant for kind, mutant in mutants(without, text) if kind in kinds]
    spoiled += ["".join(lines[:at] + lines[at + 2 :]) for at in checks]
    assert len(spoiled) == 8
    for mutant in spoiled:
        assert judge(fix, proposal.tree.edited({SOURCE: mutant}), proposal.declared).faults, mutant
