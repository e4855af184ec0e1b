"""Finds quoted lines in a file, however they are spaced."""

from collections.abc import Sequence


def squeezed(lines: Sequence[str]) -> list[str]:
    return [" ".join(line.split()) for line in lines]


def places_of(quoted: Sequence[str], lines: Sequence[str]) -> list[int]:
    """The index of each line at which they begin."""
    wanted, given = squeezed(quoted), squeezed(lines)
    return [at for at in range(len(given)) if wanted and given[at : at + len(wanted)] == wanted]
