"""The resolver, patcher and advisor on a real bus, as far as the first attempt that would build."""

import asyncio

import pytest

from livesmith_advisor.service import AdvisorService
from livesmith_cases.runs import Run, create_run
from livesmith_cases.worker import Worker
from livesmith_contracts.advice import RewritePlan
from livesmith_contracts.case import next_step
from livesmith_contracts.events import BuildFailed
from livesmith_contracts.evidence import Finding
from livesmith_contracts.inputs import CaseInputs, InputFile, ListEntry, Manifest, RunSettings
from livesmith_contracts.subjects import SHARED_POOL
from livesmith_kernel.patch import unified_diff
from livesmith_patcher.service import PatcherService
from livesmith_resolver.service import ResolverService
from livesmith_runtime.log import Draft
from tests.support.facts import WHERE
from tests.support.runs import TESTER, finished, running

PATH = "net/part.c"


def functions(count, first="begin", check=""):
    body = "\t{0}(b{1});\n\tload{1}(b, n);\n\tsort{1}(b, n);\n{2}\tcopy{1}(b, n);\n\tseal{1}(b);\n"
    return "".join(
        f"int part{n}(struct box *b, int n)\n{{\n{body.format(first, n, check)}\tlog{n}(b);\n}}\n\n"
        for n in range(count)
    )


@pytest.fixture
def until_a_build(bus, toy, settings):
    async def run(target, before, after, head="", **options):
        (toy.tree / PATH).write_text(target)
        blob = await bus.blobs.put((head + unified_diff(PATH, before, after)).encode())
        inputs = CaseInputs(fixes=(InputFile(name="CVE-2026-0001.patch", blob=blob),))
        manifest = Manifest(entries=(ListEntry(name="CVE-2026-0001", line=1, inputs=inputs),))
        chosen = RunSettings(targets=(toy.pin,), offline=True, **options)
        found = await create_run(bus, chosen, manifest, b"", TESTER)
        await found.sweep(SHARED_POOL, TESTER)
        handlers = (ResolverService(settings), PatcherService(settings), AdvisorService(settings))
        history = found.members[0].history
        async with running(*(Worker(bus, h, settings, SHARED_POOL).serve() for h in handlers)):
            async with asyncio.timeout(60):
                while (step := next_step(history.case)) and step.name != "build":
                    await asyncio.sleep(0.02)
                    await found.catch_up()
        return history.case

    return run


def drifted(count):
    check = "\tif (n < 0)\n\t\treturn -EINVAL;\n"
    return functions(count), functions(count, "start"), functions(count, "start", check)


async def plans(bus, case):
    rounds = [entry for attempt in case.attempts for entry in attempt.rounds]
    return [await bus.blobs.get_model(entry.planned.plan, RewritePlan) for entry in rounds]


@pytest.mark.parametrize(("count", "at_fault"), [(1, "CU-001"), (5, None)])
async def test_a_round_takes_the_whole_fix_and_says_what_it_keeps(
    bus, until_a_build, count, at_fault
):
    case = await until_a_build(*drifted(count))
    assert [a.prepared.type for a in case.attempts] == ["ApplyFailed", "AttemptPrepared"]
    (plan,) = await plans(bus, case)
    assert (plan.attempt_index, plan.target_change_id) == (2, at_fault)
    assert f"the exit `return -EINVAL;` in part{count - 1}" in plan.semantic_must_keep
    assert (await bus.blobs.get(case.patch)).count(b"+\tif (n < 0)") == count
    assert case.doubts == ()


PART = "Subject: [PATCH 2/3] part: check\n\n"


async def test_a_doubt_about_the_fix_itself_goes_with_the_case_and_bars_a_skip(until_a_build):
    _, before, after = drifted(1)
    (doubt,) = (await until_a_build(before, before, after, PART)).doubts
    assert "one part of a series" in doubt
    held = (await until_a_build(after, before, after, PART)).outcome.failure
    assert held.reason_code == "low_confidence" and doubt in held.summary
    assert (await until_a_build(after, before, after)).outcome.skip.reason == "already_fixed"


@pytest.mark.parametrize(("head", "status"), [("", "skipped"), (PART, "manual_required")])
async def test_a_doubted_fix_without_effect_is_not_skipped(
    bus, settings, until_a_build, head, status
):
    _, before, after = drifted(1)
    history = await bus.log.load((await until_a_build(before, before, after, head)).ref)
    same = Finding(code="no_changed_function", summary="same", objects_identical=True)
    failed = BuildFailed(log=await bus.blobs.put(b""), finding=same, environment=WHERE)
    await bus.log.append(history, TESTER, lambda case: Draft(failed, next_step(case)))
    run = await Run.load(bus, history.ref.run_id)
    await run.sweep(SHARED_POOL, TESTER)
    async with running(Worker(bus, AdvisorService(settings), settings, SHARED_POOL).serve()):
        assert (await finished(run))[0].status == status


async def test_a_case_with_no_attempt_left_has_failed(until_a_build):
    case = await until_a_build(*drifted(1), max_attempts=1)
    assert case.outcome.status == "failed"
    assert "attempts are spent" in case.outcome.failure.summary


async def test_a_refused_plan_spends_no_attempt_and_its_reason_ends_the_case(bus, until_a_build):
    _, before, after = drifted(1)
    case = await until_a_build("int part0(void)\n{\n\treturn 1;\n}\n", before, after)
    [attempt] = case.attempts
    assert all(entry.refused for entry in attempt.rounds)
    assert case.outcome.status == "manual_required"
    assert attempt.rounds[0].refused.reason in case.outcome.failure.summary
    last = await bus.blobs.get_model(attempt.advice.plan, RewritePlan)
    assert last.decision == "manual_required"
