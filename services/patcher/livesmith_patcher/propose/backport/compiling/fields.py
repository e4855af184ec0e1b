"""A field that the target's struct has under another name."""

from collections.abc import Iterator

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.api_history import history
from livesmith_kernel.c.types.diagnostics import Problem
from livesmith_kernel.c.types.program import Program
from livesmith_patcher.propose.backport.compiling.errors import Edit, Mismatch

_MIN_ABBREVIATION = 3


def other_field(mismatch: Mismatch) -> Iterator[Edit]:
    error = mismatch.error
    if error.problem is not Problem.NO_MEMBER:
        return
    known = [entry.rule("field") for entry in history().fields if entry.type in error.types]
    yield from mismatch.substituting([*known, *mismatch.remembered("field")])
    record = Program(mismatch.tree).record(error.path, error.types[0])
    alike = [m.name for m in (record.members if record else ()) if _is_alike(error.symbol, m.name)]
    if len(alike) == 1:
        guess = Substitution(
            kind="field",
            upstream=error.symbol,
            target=alike[0],
            basis="guess",
            evidence=f"their names in {error.types[0]}",
            function=error.owner,
        )
        yield from mismatch.substituting([guess])


def _is_alike(name: str, other: str) -> bool:
    """The same words, but for abbreviations."""
    ours, theirs = (word.strip("_").split("_") for word in (name, other))
    return len(ours) == len(theirs) and all(map(_abbreviates, ours, theirs))


def _abbreviates(one: str, other: str) -> bool:
    """As len does length, and cnt does count. A number or a plural makes another field."""
    short, long = sorted((one, other), key=len)
    if short == long or long in (f"{short}s", f"{short}ed") or not long.isalpha():
        return short == long
    letters = iter(long)
    skeleton = all(letter in letters for letter in short) and short[:1] == long[:1]
    return len(short) >= _MIN_ABBREVIATION and skeleton
