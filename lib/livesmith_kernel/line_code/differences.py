"""The lines that differ between two versions of a file."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

# Beyond this many pairs of lines, an exact comparison would take seconds.
_EXACT_UP_TO = 250_000


class Difference(NamedTuple):
    """Indexes of lines, from 0."""

    old: range
    new: range


def differences(old: Sequence[str], new: Sequence[str]) -> list[Difference]:
    """An insertion that could stand in several places is put in the last, as git does."""
    found = list(_between(old, new, range(len(old)), range(len(new)), roughly=True))
    for index in reversed(range(len(found))):
        was, now = found[index]
        limit = found[index + 1].new.start if index + 1 < len(found) else len(new)
        while not was and now.stop < limit and new[now.start] == new[now.stop]:
            was, now = (range(side.start + 1, side.stop + 1) for side in (was, now))
        found[index] = Difference(was, now)
    return found


def _between(
    old: Sequence[str], new: Sequence[str], was: range, now: range, *, roughly: bool
) -> Iterator[Difference]:
    while was and now and old[was[0]] == new[now[0]]:
        was, now = was[1:], now[1:]
    while was and now and old[was[-1]] == new[now[-1]]:
        was, now = was[:-1], now[:-1]
    # A rough comparison overlooks common lines, such as `}`, between two changed ones.
    rough = len(was) * len(now) > _EXACT_UP_TO
    sides = old[was.start : was.stop], new[now.start : now.stop]
    for kind, i, old_end, j, new_end in SequenceMatcher(None, *sides, rough).get_opcodes():
        if kind != "equal" and rough and roughly:
            yield from _between(old, new, was[i:old_end], now[j:new_end], roughly=False)
        elif kind != "equal":
            yield Difference(was[i:old_end], now[j:new_end])
