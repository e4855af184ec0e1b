"""The one guard. It compares a proposal with the last attempt, which has passed it or is the fix.

It refuses what is no longer the fix. What it can neither prove nor refute becomes a doubt, and any
doubt makes the result a candidate for a person to review.
"""

import re
from collections.abc import Iterator, Sequence

from livesmith_contracts.advice import Rewrite, Strategy, Substitution
from livesmith_contracts.analysis import HunkState
from livesmith_kernel.changes import C_SUFFIXES
from livesmith_kernel.statements import Statement
from livesmith_patcher.rewrite.guard import absent, candidate
from livesmith_patcher.rewrite.guard.account import unfixed_twin
from livesmith_patcher.rewrite.guard.boundary import beyond_the_boundary
from livesmith_patcher.rewrite.guard.compare import Version, compare, tally
from livesmith_patcher.rewrite.guard.copies import folded
from livesmith_patcher.rewrite.guard.lines import confirm_same_lines
from livesmith_patcher.rewrite.guard.source import Source
from livesmith_patcher.rewrite.nested import rehomed
from livesmith_patcher.rewrite.task import Draft, Misfit, Refused, Rewritten, Task
from livesmith_runtime.text import one_line

_MAX_DOUBTS = 40


def check(task: Task, rewritten: Rewritten, strategy: Strategy) -> Rewrite:
    if strategy in (Strategy.RESTRUCTURE, Strategy.MODEL_CANDIDATE):
        facts, open_points = candidate.judge(task, rewritten)
        return Rewrite(
            strategy=strategy,
            edits=rewritten.edits,
            proven=tuple(dict.fromkeys(facts)),
            review=_sentences(open_points),
        )
    undone = folded(task, rewritten)
    draft = Draft(task.target, undone.texts, rewritten.draft.misfits)
    doubts = [
        *rewritten.review,
        *undone.doubts,
        *beyond_the_boundary(task, rewritten, draft),
    ]
    rules: list[Substitution] = []
    followed: list[Statement] = []
    doubts += left_out(_placed(task, draft), task.draft)
    later = {m: name for m in rewritten.later if (name := absent.later_function(m, draft))}
    doubts += [absent.doubt(misfit, name) for misfit, name in later.items()]
    there = [m for m in _placed(task, draft) if m not in later]
    for index, misfit in enumerate(there):
        if nested := rehomed(misfit, task.draft.read(misfit.path) or ""):
            there[index] = nested[0]
            doubts.append(nested[1])
    for file in _versions(task, rewritten, draft, there):
        if file.path.endswith(C_SUFFIXES):
            compared = compare(file, task.target, rewritten.substitutions, _mistyped(task))
            rules += compared.substitutions
            doubts += compared.doubts
            followed += compared.followed
        else:
            confirm_same_lines(file.path, file.before, file.after, file.placed)
    proven = [
        "Every name that the rewrite brings in is in the target, and nothing else in its files "
        "changes.",
        *undone.proven,
    ]
    if followed:
        proven.insert(0, f"Each statement of the fix is there, on its path ({tally(followed)}).")
    return Rewrite(
        strategy=strategy,
        edits=rewritten.edits,
        substitutions=tuple(dict.fromkeys(rules)),
        proven=tuple(proven),
        review=_sentences(doubts),
    )


def _mistyped(task: Task) -> set[str]:
    """The functions of whose arguments the compiler complained, or would."""
    found = set(re.findall(r"argument \d+ of .(\w+)", task.log))
    if task.plan.strategy is Strategy.ADAPT_API and task.plan.symbol:
        found.add(task.plan.symbol)
    return found


def _versions(
    task: Task, rewritten: Rewritten, draft: Draft, there: Sequence[Misfit]
) -> Iterator[Version]:
    placed: dict[str, list[Misfit]] = {}
    for misfit in there:
        placed.setdefault(rewritten.moved.get(misfit.path, misfit.path), []).append(misfit)
    allowed = {*task.draft.changed, *placed}
    for path in dict.fromkeys((*allowed, *task.draft.texts, *draft.texts)):
        before, after = task.draft.read(path), draft.read(path)
        misfits = placed.get(path, ())
        hunks = [m.hunk for m in misfits if m.state is not HunkState.ALREADY_APPLIED]
        if before == after and not hunks:
            continue
        if path not in allowed:
            raise Refused(f"The rewrite changes {path}, which the fix does not touch.")
        if before is None or after is None:
            raise Refused(f"The rewrite adds or deletes {path}, or the target has no such file.")
        fix = [
            h for p in task.original if rewritten.moved.get(p.path, p.path) == path for h in p.hunks
        ]
        yield Version(path, before, after, hunks, fix)


def left_out(misfits: Sequence[Misfit], draft: Draft) -> Iterator[str]:
    """The lines of a hunk's result may be those of a twin, which needed no fix."""
    for misfit in misfits:
        if misfit.state is not HunkState.ALREADY_APPLIED or not misfit.path.endswith(C_SUFFIXES):
            continue
        if line := unfixed_twin(misfit.hunk, Source(draft.read(misfit.path) or "")):
            yield (
                f"A hunk is left out as {misfit.path} has its result, but it may be meant for the "
                f"like code at line {line}."
            )


def _placed(task: Task, draft: Draft) -> list[Misfit]:
    if any(misfit not in task.draft.misfits for misfit in draft.misfits):
        raise Refused("The rewrite alters a hunk that it does not place.")
    placed = [misfit for misfit in task.draft.misfits if misfit not in draft.misfits]
    if any(misfit not in task.misfits for misfit in placed):
        raise Refused("The rewrite places a hunk of another change unit than its plan names.")
    return placed


def _sentences(doubts: Sequence[str]) -> tuple[str, ...]:
    found = list(dict.fromkeys(one_line(re.sub("^the ", "The ", doubt), 900) for doubt in doubts))
    if len(found) > _MAX_DOUBTS:
        found[_MAX_DOUBTS:] = [f"There are {len(found) - _MAX_DOUBTS} more: read the whole patch."]
    return tuple(found)
