"""Where added lines go, if the target has other lines than the fix's around that place."""

from collections.abc import Mapping, Sequence

from livesmith_kernel.c import effects
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.syntax_tree import EXITS
from livesmith_patcher.propose.backport.placing.lines import TOP_LEVEL, Line, is_whole
from livesmith_patcher.propose.backport.placing.steps import Step

# How far past the hunk's last line that was found a place is looked for.
_REACH = 12


def insertion_point(
    steps: Sequence[Step], run: range, lines: Sequence[Line], places: Mapping[int, int], shift: int
) -> int | None:
    """The index of the line that the run goes above. None if nothing around it was found."""
    added = [steps[n].line for n in run if steps[n].line.tokens]
    before = [n for n in range(run.start) if steps[n].old and steps[n].line.tokens][::-1]
    after = [n for n in range(run.stop, len(steps)) if steps[n].old and steps[n].line.tokens]
    above, below = (next((n for n in side if n in places), None) for side in (before, after))
    if above is None and below is None:
        return None
    low = max(places[below or 0] - _REACH, 0) if above is None else places[above] + 1
    high = min(low + _REACH, len(lines)) if below is None else places[below]
    if high < low:  # one of the two has moved
        low, high = high, low
    pulls = [
        0 if n is None else _pull(steps, run, n, side.index(n), is_above=side is before)
        for n, side in ((above, before), (below, after))
    ]

    def merit(at: int) -> float:
        passed = [
            [line for line in part if line.tokens] for part in (lines[low:at], lines[at:high])
        ]
        value = sum(pull / (1 + 2 * len(own)) for pull, own in zip(pulls, passed, strict=True))
        for n, theirs in ((run.start - 1, at - 1), (run.stop, at)):
            is_there = 0 <= n < len(steps) and 0 <= theirs < len(lines)
            value += 0.05 * (is_there and steps[n].line.key == lines[theirs].key)
        if added and added[0].statement:
            value -= 4 * _objections(added, lines, at, shift)
        return value

    return max(range(low, high + 1), key=merit)


def _pull(steps: Sequence[Step], run: range, n: int, lacking: int, *, is_above: bool) -> float:
    """How strongly the run belongs right beside a neighbour. The target lacks those between."""
    added, neighbour = [steps[k].line for k in run], steps[n]
    code = [line for line in added if line.tokens]
    between = steps[n + 1 : run.start + 1] if is_above else steps[run.stop - 1 : n]
    opens = bool(code) and (code[-1].awaits_body or sum(line.balance for line in code) > 0)
    is_half = opens != is_above and (opens or not is_whole(code))
    tokens = tuple(token for line in code for token in line.tokens)
    pull = 1 + 0.5 * all(step.line.text.strip() for step in between)
    pull += 0.4 * bool(effects.mentions(tokens) & effects.mentions(neighbour.line.tokens))
    pull += 6 * (neighbour.new is None) + neighbour.changes_code + 8 * is_half
    return pull / (1 + 3 * lacking)


def _objections(added: Sequence[Line], lines: Sequence[Line], at: int, shift: int) -> int:
    """In how many ways the place does not suit the added lines by the shape of the code."""
    above = [line for line in lines[max(at - 60, 0) : at] if line.tokens]
    code = [line for line in above if line.is_code]
    below = next((line for line in lines[at : at + 60] if line.tokens), None)
    first = next((line for line in added if line.is_code), added[0])
    if not code or not is_whole(added) or first.tokens[0] in ("else", "case", "default"):
        return 0
    if first.owner == TOP_LEVEL or (first.is_code and not first.indent):
        return above[-1].owner != TOP_LEVEL and not above[-1].text.startswith("}")
    last, level = code[-1], first.indent + shift
    found = int(below is not None and below.tokens[0] in ("else", "{"))
    found += first.is_code and level not in _levels(code)
    is_dead = above[-1].tokens[0] in EXITS and last.indent == level
    found += is_dead and added[0].form is not Form.LABEL
    if all(line.declares for line in added):
        return found + (not last.declares and last.balance <= 0)
    return found + bool(first.is_code and below and below.declares and not added[-1].declares)


def _levels(code: Sequence[Line]) -> range:
    """The depths at which a statement can follow these lines."""
    last = code[-1]
    if last.is_head or last.balance > 0 or last.form is Form.LABEL:
        return range(last.indent + 1, last.indent + 2)
    at = len(code) - 1
    while at and code[at - 1].awaits_body:
        at -= 1
    return range(code[at].indent, last.indent + 1)
