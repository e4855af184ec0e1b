"""Brings memory to bear on the advisor's next plan."""

from collections.abc import Sequence
from dataclasses import replace

from livesmith_advisor.memory.lessons import added_words, is_in, tokens
from livesmith_advisor.memory.reader import Reader
from livesmith_advisor.memory.recall import Memory
from livesmith_advisor.memory.records import Place
from livesmith_advisor.planner import Situation, by_rule
from livesmith_contracts.advice import Substitution
from livesmith_contracts.analysis import ChangeUnit
from livesmith_contracts.case import can_rewrite
from livesmith_runtime.job import Job


async def reminded(situation: Situation, job: Job, reader: Reader) -> Situation:
    """Reads nothing unless the rules are about to plan a rewrite."""
    case, position = job.case, job.case.memory_position
    if not (job.log and position and can_rewrite(case) and by_rule(situation)):
        return situation
    with job.recorder.tool("recall_memory") as use:
        memory = Memory.of(
            await reader.lessons(job.log, job.blobs, position),
            case.submitted.target.release,
            confidential=case.submitted.settings.confidential,
        )
        cures = memory.cures(situation.failure, situation.strategies)
        patch = case.patch or case.original_patch
        words = added_words(await job.blobs.get(patch)) if patch else set()
        # A round takes the whole fix, so a substitution must hold wherever it would be used.
        rules = [
            rule
            for rule in memory.substitutions(words, _places(situation.concerned))
            if rule in memory.substitutions(words, _places(_users(rule, situation)))
        ]
        recalled = (
            *(f"memory: {cure.rewrite_action} worked for {cure.validated_by}" for cure in cures),
            *(f"memory: {rule.upstream} is {rule.target}. {rule.evidence}" for rule in rules),
        )
        use.summary = f"{len(recalled)} records apply, of the log up to message {position}"
    first = (cure.rewrite_action for cure in cures)
    return replace(
        situation,
        strategies=tuple(dict.fromkeys((*first, *situation.strategies))),
        substitutions=tuple(rules),
        recalled=recalled,
    )


def _users(rule: Substitution, situation: Situation) -> list[ChangeUnit]:
    return [
        unit
        for unit in situation.units
        if unit in situation.concerned
        or is_in(rule.upstream, {*unit.touched_symbols, *tokens("\n".join(unit.added_logic))})
    ]


def _places(units: Sequence[ChangeUnit]) -> list[Place]:
    return [Place(file=unit.file, function=unit.function) for unit in units]
