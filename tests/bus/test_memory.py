import json

import pytest

from livesmith_advisor.memory.reader import CHECKPOINT, Reader
from livesmith_advisor.memory.recall import Memory
from livesmith_advisor.memory.records import Place
from livesmith_advisor.service import AdvisorService
from livesmith_contracts import subjects
from livesmith_contracts.advice import RewritePlan, Substitution
from livesmith_contracts.case import next_step
from livesmith_contracts.events import SCHEMA_VERSION, CaseCancelled, CaseRevoked
from livesmith_contracts.evidence import Environment
from livesmith_contracts.inputs import CaseInputs
from livesmith_runtime.job import Job, Recorder
from tests.support.runs import TESTER
from tests.support.stories import (
    CVE,
    FILE,
    FUNCTION,
    GUESS,
    Story,
    candidate,
    failure,
    fix,
    rewrite,
)
from tests.support.toy import TOY

KNOWN = GUESS.model_copy(update={"basis": "api_history"})
HERE = [Place(file=FILE, function=FUNCTION)]
UNDECLARED = (
    b"net/core.c: In function 'gadget_read':\nnet/core.c:13:14: error: implicit declaration of "
    b"function 'fits_new' [-Werror=implicit-function-declaration]\n"
)


async def lessons(bus, reader=None, log=None):
    return await (reader or Reader()).lessons(log or bus.log, bus.blobs, await bus.log.position())


async def offered(bus, reader=None, places=HERE):
    memory = Memory.of(await lessons(bus, reader), TOY)
    return [rule.target for rule in memory.substitutions({"fits_new"}, places)]


async def next_plan(story, settings, log=UNDECLARED):
    """What the real advisor makes of a build that fails."""
    await story.prepared()
    await story.unbuilt(log=log)
    step, bus = next_step(story.case), story.bus
    job = Job(story.case, step, bus.blobs, Recorder(step), bus.log)
    return await bus.blobs.get_model((await AdvisorService(settings).handle(job)).plan, RewritePlan)


class Counting:
    def __init__(self, log):
        self.read, self._scan, self.scanned = log.read, log.scan, 0

    async def scan(self, after, until, *only):
        async for stored in self._scan(after, until, *only):
            self.scanned += 1
            yield stored


async def test_an_approved_guess_is_offered_to_later_runs_on_that_release_as_a_guess(bus, settings):
    teacher = await candidate(bus)
    earlier = await Story.begin(bus)
    await teacher.reviewed("approved")
    (rule,) = (await next_plan(await Story.begin(bus), settings)).substitutions
    assert (rule.upstream, rule.target, rule.basis) == ("fits_new", "fits", "guess")
    assert (rule.precedent.run_id, rule.precedent.approved_by) == (teacher.run.id, "tester")
    assert f"{CVE} in run {teacher.run.id}, approved by tester" in rule.evidence
    assert (await next_plan(earlier, settings)).substitutions == ()
    assert (await next_plan(await Story.begin(bus, "6.2.0-toy"), settings)).substitutions == ()

    await earlier.record(CaseCancelled())
    await earlier.run.retry(earlier.member, CaseInputs(), TESTER)
    assert (await next_plan(await earlier.analysed(), settings)).substitutions == (rule,)


async def test_a_rejection_outweighs_every_approval_from_then_on(bus):
    reader, first = Reader(), await candidate(bus)
    assert await lessons(bus, reader) == []
    await first.reviewed("approved")
    assert await offered(bus, reader) == ["fits"]
    respelled = GUESS.model_copy(update={"upstream": "fits_new($1)", "target": "fits( $1 )"})
    await (await candidate(bus, substitution=respelled)).reviewed("rejected")
    await (await candidate(bus)).reviewed("approved")
    assert Memory.of(await lessons(bus, reader), TOY).rewrites == ()


@pytest.mark.slow
async def test_revoking_a_success_that_rested_on_memory_forgets_what_it_rested_on(bus):
    await (await candidate(bus)).reviewed("approved")
    recalled = GUESS.model_copy(update={"basis": "memory"})
    pupil = await (await Story.begin(bus)).rewritten(rewrite(recalled))
    assert await offered(bus) == ["fits"]
    await pupil.record(CaseRevoked(module_sha256=pupil.case.module.blob.sha256, reason="It broke."))
    assert await offered(bus) == []


@pytest.mark.slow
async def test_a_strategy_that_worked_goes_first_if_the_log_allows_it(bus, settings):
    for strategy in ("adapt_api", "add_include"):
        await (await Story.begin(bus)).rewritten(rewrite(strategy=strategy))
    assert (await next_plan(await Story.begin(bus), settings)).strategy == "add_include"
    other = UNDECLARED.replace(b"fits_new", b"other")
    assert (await next_plan(await Story.begin(bus), settings, other)).strategy == "rename_helper"
    (pattern,) = Memory.of(await lessons(bus), TOY).failures
    assert (pattern.confidence, pattern.log_patterns) == ("confirmed_by_build", ("implicit",))


@pytest.mark.slow
async def test_a_risky_rewrite_teaches_nothing_unapproved_even_if_it_had_no_doubt(bus):
    for strategy in ("hoist", "follow_file", "follow_field", "model_patch"):
        await (await Story.begin(bus)).rewritten(rewrite(KNOWN, strategy=strategy))
    for role in ("locking_order", "refcount_lifetime"):
        await (await Story.begin(bus, role=role)).rewritten(rewrite(KNOWN))
    await (await Story.begin(bus)).rewritten(rewrite(GUESS))
    memory = Memory.of(await lessons(bus), TOY)
    assert (memory.rewrites, memory.failures, len(memory.environments)) == ((), (), 1)
    await (await Story.begin(bus)).rewritten(rewrite(KNOWN))
    assert await offered(bus) == ["fits"]


@pytest.mark.slow
async def test_only_what_the_module_holds_is_learned_and_disagreement_silences_it(bus):
    async def verified_with(*helpers):
        story = await (await Story.begin(bus)).prepared()
        for helper in helpers:
            await story.unbuilt()
            await story.planned(why=failure())
            await story.prepared(rewrite(KNOWN.model_copy(update={"target": helper})), fix(helper))
        await story.verified()

    await verified_with("wrong", "fits")
    assert await offered(bus) == ["fits"]
    await verified_with("suits")
    assert await offered(bus) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("upstream", "target"), [("fits_new($1, $2)", "fits($1)"), ("fits_new($1)", "fits($1, len)")]
)
async def test_more_than_a_rename_holds_only_where_it_was_verified(bus, upstream, target):
    rule = Substitution(kind="helper", upstream=upstream, target=target, basis="guess")
    await (await candidate(bus, substitution=rule)).reviewed("approved")
    elsewhere = [Place(file=FILE, function="gadget_peek")]
    assert await offered(bus) == [target]
    assert await offered(bus, places=elsewhere) == await offered(bus, places=HERE + elsewhere) == []


@pytest.mark.slow
async def test_a_confidential_case_is_named_in_no_ordinary_run(bus, settings):
    await (await candidate(bus, confidential=True)).reviewed("approved")
    assert (await next_plan(await Story.begin(bus), settings)).substitutions == ()
    assert (await next_plan(await Story.begin(bus, confidential=True), settings)).substitutions


@pytest.mark.slow
async def test_a_case_that_needs_no_rewrite_reads_no_memory(bus, settings):
    plan = await next_plan(await Story.begin(bus), settings, b"nothing that a rule knows")
    assert plan.decision == "manual_required" and not (settings.home / CHECKPOINT).exists()


@pytest.mark.slow
async def test_an_event_that_cannot_be_read_costs_only_its_own_case(bus):
    async def append(story, data):
        await bus.client.jetstream().publish(subjects.case_subject(story.case.ref), data)

    newer = b'{"schema_version":%d,"data":{"type":"Verified"}}' % (SCHEMA_VERSION + 1)
    other = await candidate(bus)
    for data in (newer, b'"type":"CaseReviewed"', other.member.history.stored[-1].data):
        await append(other, data)
    teacher = await (await candidate(bus)).reviewed("approved")
    position, reader = await bus.log.position(), Reader()
    assert await offered(bus, reader) == ["fits"]
    await append(teacher, newer)
    assert await offered(bus, reader) == await offered(bus) == []
    assert Memory.of(await Reader().lessons(bus.log, bus.blobs, position), TOY).rewrites


@pytest.mark.slow
async def test_reading_bit_by_bit_gives_the_same_and_reads_each_message_once(bus, tmp_path):
    for system in ("one", "one", "two"):
        await (await (await Story.begin(bus)).prepared()).verified(Environment(os=system))
    await (await candidate(bus)).reviewed("approved")
    await (await candidate(bus)).reviewed("rejected")
    whole, end, log = await lessons(bus), await bus.log.position(), Counting(bus.log)
    assert [e.build.os for e in Memory.of(whole, TOY).environments] == ["one", "two", "Linux"]
    for position in (*range(end + 1), end // 2):
        found = await Reader(tmp_path).lessons(log, bus.blobs, position)
        assert found == [lesson for lesson in whole if lesson.position <= position]
    assert log.scanned == len([stored async for stored in bus.log.read(subjects.ALL_CASES)])

    kept = json.loads((tmp_path / CHECKPOINT).read_text()) | {"lessons": []}
    for spoilt in (kept | {"message_digest": "of another log"}, kept | {"made_by": "0"}, "junk"):
        (tmp_path / CHECKPOINT).write_text(json.dumps(spoilt))
        assert await lessons(bus, Reader(tmp_path)) == whole
