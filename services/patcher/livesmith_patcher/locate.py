"""Which items of the target's source each hunk changes. An @@ label only ever breaks a tie."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from livesmith_contracts.analysis import HunkMatch, HunkState
from livesmith_kernel.apply import Reader, apply, function_in
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.patch import FilePatch, Hunk, split_lines

# With less of a hunk's lines than this, an item is not taken for its place.
_MIN_SIMILARITY = 0.5


@dataclass(frozen=True)
class Located:
    hunk: Hunk
    match: HunkMatch
    items: tuple[Item, ...]


def telling(lines: Sequence[str]) -> list[str]:
    """Without spacing, and without the lines that any function has: braces, comments, `else`."""
    plain = ("".join(line.split()) for line in lines if not re.match(r"\s*(/[*/]|\*[ /\n])", line))
    return [line for line in plain if len(re.sub(r"\W|else|break|return0?", "", line)) > 2]


def edits(hunk: Hunk) -> Iterator[tuple[int, int, int, int]]:
    """Each run of changed lines, as its start and end in the old side and in the new."""
    matcher = difflib.SequenceMatcher(None, hunk.old, hunk.new, autojunk=False)
    return (opcode[1:] for opcode in matcher.get_opcodes() if opcode[0] != "equal")


def locate(
    patches: Sequence[FilePatch], read: Reader, *, misfits_only: bool = False
) -> list[Located]:
    """In the order of the hunks. Each diff of a series is set against what those before it left."""
    texts: dict[str, str | None] = {}
    found: list[Located] = []
    for patch in patches:
        applied = apply([patch], lambda path: texts[path] if path in texts else read(path))
        before, after = applied.before[patch.path] or "", applied.after[patch.path] or ""
        texts.update(applied.after)
        earlier, shift = sum(entry.match.file == patch.path for entry in found), 0
        for hunk, match in zip(patch.hunks, applied.matches, strict=True):
            start, similarity = (match.found_line or 1) - 1, 1.0
            items: list[Item] = []
            if not patch.path.endswith(C_SUFFIXES):
                similarity = float(match.found_line is not None)
            elif match.state is HunkState.APPLIES:
                items = (
                    [] if misfits_only else _edited(hunk, (before, start), (after, start + shift))
                )
                shift += len(hunk.new) - len(hunk.old)
            elif match.state is HunkState.ALREADY_APPLIED:
                items = _edited(hunk, None, (before, start))
            else:
                items, similarity = _likeliest(hunk, before)
            update = {
                "hunk": earlier + match.hunk,
                "touches": tuple(dict.fromkeys(f"{item.kind} {item.name}" for item in items)),
                "similarity": round(similarity, 2),
            }
            found.append(Located(hunk, match.model_copy(update=update), tuple(items)))
    return found


def _edited(hunk: Hunk, old: tuple[str, int] | None, new: tuple[str, int]) -> list[Item]:
    """Each side is a text, with the line at which the hunk lies in it."""
    items: list[Item] = []
    for old_start, old_end, new_start, new_end in edits(hunk):
        if old and old_start < old_end:
            items += _within(old[0], old[1] + old_start, old[1] + old_end)
        items += _within(new[0], new[1] + new_start, new[1] + new_end)
    return items


def _within(text: str, start: int, end: int) -> list[Item]:
    """The items on these 0-based lines or, where there are no lines, around that place."""
    return [item for item in outline(text) if item.first_line <= end and start < item.last_line]


def _likeliest(hunk: Hunk, text: str) -> tuple[list[Item], float]:
    """For each part of the hunk with a change in it, the item that has most of its lines."""
    lines = split_lines(text)
    wanted = set(telling(hunk.old))
    present = [
        (n, key) for n, line in enumerate(lines, 1) if (key := "".join(line.split())) in wanted
    ]
    contents = {
        item: {key for n, key in present if item.first_line <= n <= item.last_line}
        for item in outline(text)
        if item.kind is not Kind.DIRECTIVE
    }
    found = [_best(part, label, contents) for part, label in _changed_parts(hunk)]
    return [item for item, _ in found if item], min((share for _, share in found), default=0.0)


def _changed_parts(hunk: Hunk) -> Iterator[tuple[Sequence[str], str | None]]:
    """Cut where a function or a type closes. Only the first part can lie under the label."""
    ends = [index + 1 for index, line in enumerate(hunk.old) if line.startswith("}")]
    for start, end in pairwise([0, *ends, len(hunk.old) + 1]):
        if any(first < end and start < max(last, first + 1) for first, last, _, _ in edits(hunk)):
            part = hunk.old[start:end]
            heads = (function_in(line) for line in part if line[0].isalpha())
            yield part, next(filter(None, heads), None if start else function_in(hunk.label))


def _best(
    part: Sequence[str], named: str | None, contents: Mapping[Item, set[str]]
) -> tuple[Item | None, float]:
    wanted = set(telling(part))
    merits = {
        item: (len(wanted & has) / len(wanted), item.name == named)
        for item, has in contents.items()
        if wanted & has
    }
    ranked = sorted(merits, key=merits.__getitem__, reverse=True)
    if ranked and merits[ranked[0]][0] >= _MIN_SIMILARITY:
        tied = len(ranked) > 1 and merits[ranked[0]] == merits[ranked[1]]
        return None if tied else ranked[0], merits[ranked[0]][0]
    return next(((item, merits[item][0]) for item in ranked if item.name == named), (None, 0.0))
