"""Each folder of tests/fixtures, from its patch to its change units, its failure and its plan.

target_context.txt is net/part.c of the toy target, and build.log is how attempt 1 ended.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from livesmith_advisor import planner
from livesmith_advisor.classify import FailedAttempt, classify, rule_of
from livesmith_advisor.rules import library
from livesmith_contracts.advice import Strategy
from livesmith_contracts.codes import StepName
from livesmith_contracts.events import CaseHeld
from livesmith_contracts.evidence import Finding
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.analysis import analyze
from livesmith_patcher.propose.context import RewriteContext
from livesmith_patcher.round import carry_out, compiled_part
from livesmith_patcher.verdict import judge

FIXTURES = sorted((Path(__file__).parents[1] / "fixtures").glob("cu_*"))


def read(path):
    return path.read_text() if path.exists() else ""


def assert_has(model, expected):
    assert model.model_dump(mode="json", include=set(expected)) == expected


def decided(situation, patch, log, target):
    """The first plan that the patcher carries out, and what comes of it."""
    while plan := planner.by_rule(situation):
        try:
            done = carry_out(RewriteContext(compiled_part(patch, target), plan, log))
        except Refused:
            situation = replace(situation, refused=[*situation.refused, plan.strategy])
            continue
        return {
            "decision": plan.decision,
            "strategy": plan.strategy,
            "target_change_id": plan.target_change_id,
            "must_keep": list(plan.semantic_must_keep[:-1]),
            "result": "candidate" if done.record.review else "proven",
        }
    return {"decision": planner.no_rewrite(situation, "").decision}


@pytest.mark.parametrize("folder", FIXTURES, ids=lambda folder: folder.name)
def test_a_fixture_gives_what_it_expects(folder, toy):
    (toy.tree / "net/part.c").write_text(read(folder / "target_context.txt"))
    (toy.tree / "include/linux/unused.h").write_text("int unused_room(void);\n")
    patch, log = read(folder / "original.patch"), read(folder / "build.log")
    units, failure, plan = (
        json.loads(read(folder / f"expected_{name}.json") or "null")
        for name in ("change_units", "failure", "rewrite_plan")
    )
    analysis = analyze(patch, toy)
    for unit, expected in zip(analysis.units, units["units"], strict=True):
        assert_has(unit, expected)

    verdict = judge(analysis)
    if isinstance(verdict, CaseHeld):
        found, strategies = verdict.failure, list(Strategy)  # none may be tried, even if offered
    elif isinstance(verdict, Finding) or log:
        stage, finding = (StepName.BUILD, None) if log else (StepName.APPLY, verdict)
        attempt = FailedAttempt(stage, log, ("build.log",), finding, analysis.units)
        found = classify(attempt, library()).outcome.failure
        strategies = rule_of(attempt, library()).strategies
    else:
        assert (failure, plan) == (None, {"decision": verdict.chosen})
        return
    assert_has(found, failure)
    situation = planner.Situation(found, strategies, analysis.units, 1, 5)
    assert decided(situation, patch, log, toy) == plan
