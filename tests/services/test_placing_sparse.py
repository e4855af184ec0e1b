"""Hunks that a comment or two neighbours alone can place. All of the source here is made up."""

import re

import pytest

from livesmith_kernel.apply import apply
from livesmith_kernel.patch import parse, unified_diff
from livesmith_patcher.adapt import adapt
from tests.support.toy import COMPILED, FILES, make_toy_target

PATH = "net/core.c"
POLL = """\
static int {name}(struct queue *queue)
{{
again:
	if (queue_is_empty(queue))
		return 0;
	queue_sync(queue);
	queue_count(queue);

{comment}	queue->tail = wrap_index(queue->tail, queue->size);

	queue_prefetch(queue);
	queue_deliver(queue);
	goto again;
}}

"""
COMMENT = "\t/* On to the next slot */\n"
STEP = ("queue->tail = wrap_index(queue->tail, queue->size);", "queue_advance(queue);")
OLDER_NAME = ("queue_prefetch", "queue_warm")
TAKE = """\
static struct job *job_take(struct pool *pool)
{
	struct job *job = pool_first(pool);

	job_unlink(job);
	pool_note(pool, job->serial, job->owner);
	job_detach(job, pool);
	job_publish(job);
	pool_rebalance(pool, pool->spare, pool->limit);
	pool_trace(pool, pool->depth, pool->width);
	pool_settle(pool, pool->timer, pool->delay);
	return job;
}
"""
DETACH, PUBLISH = "\tjob_detach(job, pool);\n", "\tjob_publish(job);\n"
MARK = (PUBLISH, f"\tjob->taken = true;\n{PUBLISH}")
SPARSE = f"""\
static struct job *job_take(struct pool *pool)
{{
	struct job *job = pool_first(pool);

	if (job->done) {{
		job_publish(job);
		job_detach(job, pool);
		return NULL;
	}}
	job_unlink(job);
{DETACH}{PUBLISH}	return job;
}}
"""


def adapted(folder, upstream, fixed, text):
    target = make_toy_target(folder, files=FILES | {PATH: text}, compiled=COMPILED)
    patch = unified_diff(PATH, upstream, fixed)
    # Git puts a goto label on the @@ line, and then nothing names the function.
    patch = re.sub(r"@@ static int poll.*", "@@ again:", patch)
    assert not apply(parse(patch), target.read).clean
    result = adapt(patch, target, placing_only=True)
    return result, result.patch and apply(parse(result.patch), target.read).after[PATH]


def polls(*comments):
    return "".join(POLL.format(name=f"poll{n}", comment=c) for n, c in enumerate(comments))


def twins(folder, upstream, text, count=-1):
    return adapted(folder, upstream, upstream.replace(*STEP, count), text.replace(*OLDER_NAME))


@pytest.mark.parametrize("comments", [(COMMENT, ""), ("", COMMENT)])
def test_twins_that_both_change_are_told_apart_by_a_comment(tmp_path, comments):
    result, after = twins(tmp_path, polls(*comments), polls(*comments))
    assert after == polls(*comments).replace(*STEP).replace(*OLDER_NAME), result.refusal
    assert any("On to the next slot" in doubt for doubt in result.doubts)


def test_a_twin_that_the_fix_leaves_alone_stays(tmp_path):
    result, after = twins(tmp_path, polls(COMMENT, ""), polls("", COMMENT), count=1)
    first, second = polls("", COMMENT).replace(*OLDER_NAME).split(COMMENT)
    assert after == first + COMMENT + second.replace(*STEP), result.refusal
    assert any("made in poll1" in doubt for doubt in result.doubts)


@pytest.mark.parametrize("comments", [("", ""), (COMMENT, COMMENT), (COMMENT, "", "")])
def test_twins_that_no_comment_tells_apart_are_refused(tmp_path, comments):
    result, _ = twins(tmp_path, polls(COMMENT, ""), polls(*comments))
    assert result.patch is None
    assert "two places" in result.refusal


def test_a_twin_is_refused_if_the_changed_place_still_fits(tmp_path):
    upstream = polls(COMMENT, "")
    fixed = upstream.replace("queue->size", "queue->size - 1")
    result, _ = adapted(tmp_path, upstream, fixed, upstream.replace(*OLDER_NAME))
    assert "two places" in result.refusal


def test_added_lines_go_between_two_neighbours_that_adjoin_once(tmp_path):
    result, after = adapted(tmp_path, TAKE, TAKE.replace(*MARK), SPARSE)
    assert after == SPARSE.replace(DETACH + PUBLISH, DETACH + MARK[1]), result.refusal
    assert any("follow each other nowhere else" in doubt for doubt in result.doubts)


@pytest.mark.parametrize(
    "text",
    [
        SPARSE.replace(DETACH + PUBLISH, f"{DETACH}\tjob_wake(job);\n{PUBLISH}"),
        SPARSE + SPARSE.replace("job_take", "job_steal"),
    ],
)
def test_neighbours_that_are_apart_or_adjoin_twice_place_nothing(tmp_path, text):
    assert adapted(tmp_path, TAKE, TAKE.replace(*MARK), text)[0].patch is None
