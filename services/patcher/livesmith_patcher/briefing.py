"""What the advisor is told of an attempt, so that it needs no copy of the target."""

from collections.abc import Iterator, Sequence
from itertools import count

from livesmith_contracts.advice import Briefing, Excerpt, HunkFit
from livesmith_contracts.analysis import ChangeUnit
from livesmith_kernel.apply import apply
from livesmith_kernel.c.items import outline
from livesmith_kernel.patch import parse, split_lines, to_bytes
from livesmith_kernel.target import Target
from livesmith_patcher.round import compiled_part

_MAX_EXCERPTS, _MAX_LINES = 40, 600


def briefing(
    units: Sequence[ChangeUnit], first: Sequence[ChangeUnit], target: Target, fix: str | None = None
) -> Briefing:
    """`first` are the original fix's units, whose ids hold in every attempt. `fix` is its text."""
    ids = {(unit.file, unit.name): unit.change_id for unit in reversed(first)}
    numbers = count(len(first) + 1)
    for unit in units:
        if (unit.file, unit.name) not in ids:
            ids[unit.file, unit.name] = f"CU-{next(numbers):03}"
    named = list(dict.fromkeys((unit.file, unit.name) for unit in units))[:_MAX_EXCERPTS]
    return Briefing(
        units=tuple(u.model_copy(update={"change_id": ids[u.file, u.name]}) for u in units),
        excerpts=tuple(
            excerpt for path, name in named for excerpt in _excerpts(path, name, target)
        ),
        hunks=_hunks(fix, target) if fix else (),
    )


def _hunks(fix: str, target: Target) -> tuple[HunkFit, ...]:
    needed = compiled_part(fix, target).texts
    matches = apply(parse(fix), target.read).matches
    return tuple(HunkFit(state=match.state, is_needed=match.file in needed) for match in matches)


def _excerpts(path: str, name: str, target: Target) -> Iterator[Excerpt]:
    text = target.read(path) or ""
    for item in outline(text):
        if item.name == name and item.last_line - item.first_line < _MAX_LINES:
            lines = "".join(split_lines(text)[item.first_line - 1 : item.last_line])
            readable = to_bytes(lines).decode(errors="replace")
            yield Excerpt(file=path, name=name, first_line=item.first_line, text=readable)
