"""The one scorer: finds the chain of a file's lines that is most like the old side of a hunk."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_kernel.patch import Hunk
from livesmith_patcher.propose.backport.placing.likeness import ALIKE, likeness, sort, weight
from livesmith_patcher.propose.backport.placing.lines import Line
from livesmith_patcher.propose.backport.placing.steps import Step

# What a run of the target's own lines within the chain costs, and each line of it.
_GAP, _GAP_LINE = 0.25, 0.02
# How much more a line counts if the fix changes it, and less if it is in another function or
# is one that the fix itself has written.
_CHANGED, _ELSEWHERE = 2.5, 0.3
# Between twins, the one that is nearer to the hunk's own line number wins.
_NEARNESS = 1e-6
# How alike a line must be to be followed without its context.
_SURE = 0.75
_Gains = dict[int, dict[int, float]]


@dataclass(frozen=True)
class Match:
    places: dict[int, int]  # from the index of a step to that of the file's line
    # The share of the hunk's old code that is there, from 0 to 1.
    similarity: float
    # Whether some of it is in the very function, type or table that the hunk changes.
    is_at_home: bool


def best_match(hunk: Hunk, steps: Sequence[Step], lines: Sequence[Line]) -> Match:
    old = {n: step.old for n, step in enumerate(steps) if step.old}
    alike = _alike(old, lines)
    # Git may put a goto label on the @@ line, which then stands for the function's name.
    label = (hunk.label.partition(":")[0], ":")
    labelled = {line.owner for line in lines if line.tokens[:2] == label}
    owners = {line.owner for line in lines}

    def homes(n: int) -> set[str | None]:
        return labelled if old[n].owner is None else {old[n].owner} & owners

    def gain(n: int, at: int, shift: int | None) -> float:
        ours, theirs = old[n], lines[at]
        value = weight(ours) * alike[n][at] ** 2 * (_CHANGED if steps[n].changes_code else 1)
        if theirs.is_new or (ours.tokens and homes(n) and theirs.owner not in homes(n)):
            value *= _ELSEWHERE
        if ours.tokens and theirs.indent != ours.indent + (shift or 0) * bool(ours.indent):
            value *= 0.85 if ours.names or shift is None else 0.1
        return value - _NEARNESS * abs(at - hunk.old_start)

    def chain(shift: int | None) -> dict[int, int]:
        return _chain({n: {at: gain(n, at, shift) for at in alike[n]} for n in old})

    found = chain(None).items()
    shifts = Counter(lines[at].indent - old[n].indent for n, at in found if old[n].names)
    places = chain(max(shifts, key=lambda shift: (shifts[shift], -abs(shift)), default=0))
    places |= _moved(steps, lines, alike, places)
    changed = {step.line.owner for step in steps if step.changes_code}
    code = [n for n in old if old[n].tokens]
    code = [n for n in code if old[n].owner in changed] or code
    there = sum(weight(old[n]) * alike[n][places[n]] for n in code if n in places)
    similarity = there / (sum(weight(old[n]) for n in code) or 1)
    telling = (n for n in code if n in places and old[n].names and old[n].owner in changed)
    is_at_home = any(lines[places[n]].owner in homes(n) for n in telling)
    places |= _between_neighbours(old, lines, places)
    return Match(places, round(similarity, 2), is_at_home)


def _alike(old: dict[int, Line], lines: Sequence[Line]) -> _Gains:
    code = [n for n in old if old[n].tokens]
    found: _Gains = {}
    for n, ours in old.items():
        is_cut = n in code[:1] or bool(ours.statement and ours.statement.cut)
        near = (
            (at, likeness(ours, theirs, is_cut=is_cut))
            for at, theirs in enumerate(lines)
            if 3 * len(ours.names & theirs.names) >= (len(ours.names) or 1)
            or ours.key[:1] == theirs.key[:1]
        )
        found[n] = {at: value for at, value in near if value >= ALIKE}
    return found


def _chain(gains: _Gains) -> dict[int, int]:
    """Lines that only the hunk has cost nothing."""
    # By the line at which it ends, the best chain so far: its score, last step and the rest.
    ending: dict[int, tuple[float, tuple[tuple[int, int], ...]]] = {}
    for n, row in gains.items():
        far: tuple[float, tuple[tuple[int, int], ...]] = (-_GAP, ())
        longer = {}
        for at in sorted(ending.keys() | row.keys()):
            if at in row:
                options = [(0.0, ()), (far[0] - _GAP - _GAP_LINE * (at - 1), far[1])]
                score, pairs = max(*options, ending.get(at - 1, options[0]))
                longer[at] = (score + row[at], (*pairs, (n, at)))
            if at in ending and ending[at][0] + _GAP_LINE * at > far[0]:
                far = (ending[at][0] + _GAP_LINE * at, ending[at][1])
        ending |= {at: c for at, c in longer.items() if at not in ending or c[0] > ending[at][0]}
    return dict(max(ending.values(), default=(0, ()))[1])


def _moved(
    steps: Sequence[Step], lines: Sequence[Line], alike: _Gains, places: dict[int, int]
) -> dict[int, int]:
    """A statement that the fix changes may have moved in its function, away from its context."""
    found = {}
    for n in (n for n in alike if n not in places and steps[n].changes_code):
        ours, beside = steps[n].line, (k for k in (n - 1, n + 1) if k in places)
        if not ours.names or ours.is_head or any(steps[k].changes_code for k in beside):
            continue
        free = (at for at in alike[n] if at not in places.values() and alike[n][at] > _SURE)
        if len(there := [at for at in free if lines[at].owner == ours.owner]) == 1:
            found[n] = there[0]
    return found


def _between_neighbours(
    old: dict[int, Line], lines: Sequence[Line], places: dict[int, int]
) -> dict[int, int]:
    """However unlike, as many lines between the same two neighbours are the target's forms."""
    found: dict[int, int] = {}
    pending: list[int] = []
    above: int | None = None
    for n in (n for n in old if old[n].tokens):
        if n not in places:
            pending.append(n)
            continue
        own = [] if above is None else [a for a in range(above + 1, places[n]) if lines[a].tokens]
        shapes = [
            [(sort(line), line.balance, bool(line.declares), line.form) for line in side]
            for side in ([old[k] for k in pending], [lines[at] for at in own])
        ]
        if shapes[0] == shapes[1] and all(old[k].is_code and not old[k].declares for k in pending):
            found |= zip(pending, own, strict=True)
        pending, above = [], places[n]
    return found
