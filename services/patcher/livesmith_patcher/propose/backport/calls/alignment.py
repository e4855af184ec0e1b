"""Which argument of a call is meant for which parameter of the target's function."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations

from livesmith_patcher.propose.backport.calls.declarations import Tokens, Type, agrees
from livesmith_patcher.propose.backport.calls.roles import (
    is_diagnostic,
    last_name,
    takes_diagnostic,
)

MAX_ARGUMENTS = 8
_SURE = 3  # the score from which a pair may stand out of order

Parameter = tuple[str, Type | None]
Argument = tuple[Tokens, Type | None]


@dataclass(frozen=True)
class Alignment:
    # For each parameter, the index of its argument, or None where the call has none.
    sources: tuple[int | None, ...]
    score: int
    # Whether it is reordered, and more than one argument has only its place to go by.
    loose: bool


def best(given: Sequence[Argument], wanted: Sequence[Parameter]) -> list[Alignment]:
    """All that tie. A call either gains or loses arguments, never both."""
    if max(len(given), len(wanted)) > MAX_ARGUMENTS:
        return []
    scores = [[_score(argument, parameter) for parameter in wanted] for argument in given]
    found = []
    for pairs in _pairings(len(given), len(wanted)):
        each = [scores[a][p] for a, p in pairs]
        known = [score for score in each if score is not None]
        if len(known) < len(each):
            continue
        order = [a for a, _ in pairs]
        weak = [a for a, score in zip(order, known, strict=True) if score < _SURE]
        if weak == sorted(weak):
            moved, source = order != sorted(order), {p: a for a, p in pairs}
            sources = tuple(map(source.get, range(len(wanted))))
            found.append(Alignment(sources, 2 * sum(known) - moved, moved and len(weak) > 1))
    top = max((alignment.score for alignment in found), default=0)
    return [alignment for alignment in found if alignment.score == top]


def _pairings(given: int, wanted: int) -> Iterator[list[tuple[int, int]]]:
    """Each as (argument, parameter), in the parameters' order."""
    for chosen in permutations(range(max(given, wanted)), min(given, wanted)):
        if given >= wanted:
            yield [(a, p) for p, a in enumerate(chosen)]
        else:
            yield sorted(enumerate(chosen), key=lambda pair: pair[1])


def _score(argument: Argument, parameter: Parameter) -> int | None:
    """None where it cannot be. A pointer to another struct may yet be converted."""
    (tokens, given), (name, wanted) = argument, parameter
    fits = agrees(given, wanted)
    if fits is False:
        assert given is not None and wanted is not None
        return -2 if given.is_record and wanted.is_record and wanted.depth == 1 else None
    if is_diagnostic(tokens, given):
        return 2 * _SURE if takes_diagnostic(name, wanted) else -3
    same_struct = bool(given and given == wanted and given.is_record)
    return (_SURE if same_struct else int(bool(fits))) + _SURE * (
        last_name(tokens) == name.strip("_")
    )
