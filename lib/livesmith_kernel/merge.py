"""Merges patches that each apply to the same source at exactly the lines that they state.

libgit2 and merge3 need the whole source, take only two sides, and refuse edits to adjacent lines.
"""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from livesmith_kernel.patch import NO_NEWLINE, Hunk, parse

_CONTEXT = 3


@dataclass(frozen=True, order=True)
class _Edit:
    start: int
    end: int
    lines: tuple[str, ...]

    @property
    def is_line_for_line(self) -> bool:
        return len(self.lines) == self.end - self.start

    def conflicts_with(self, other: "_Edit") -> bool:
        """Where two edits only meet, their order is open if one of them adds a line.

        If one removes a line, the other may mean the same line, in a run of equal ones.
        """
        if self.is_line_for_line and other.is_line_for_line:
            return self != other and self.start < other.end and other.start < self.end
        return self != other and self.start <= other.end and other.start <= self.end


@dataclass(frozen=True)
class Conflict:
    patches: tuple[str, str]
    file: str
    line: int


class Conflicts(Exception):
    def __init__(self, found: Sequence[Conflict]) -> None:
        self.found = found


def merge(patches: Mapping[str, str]) -> str:
    """An edit that several make is made once. Raises Conflicts if they do not fit together."""
    hunks: dict[str, list[tuple[str, Hunk]]] = defaultdict(list)
    created = set()
    for name, text in patches.items():
        for file in parse(text):
            hunks[file.path] += [(name, hunk) for hunk in file.hunks]
            if file.old_path is None:
                created.add(file.path)
    conflicts = [conflict for path in hunks for conflict in _conflicts(path, hunks[path])]
    if conflicts:
        raise Conflicts(conflicts)
    return "".join(
        f"--- {'/dev/null' if path in created else f'a/{path}'}\n+++ b/{path}\n"
        + "".join(_merged([hunk for _, hunk in hunks[path]]))
        for path in sorted(hunks)
    )


def _edits(hunk: Hunk) -> Iterator[_Edit]:
    # The context is kept out, or an edit could slide into it and so to the hunk's very edge.
    old, new, start = (
        hunk.old[hunk.leading :],
        hunk.new[hunk.leading :],
        hunk.old_start + hunk.leading,
    )
    for _ in range(_CONTEXT):
        if old and new and old[-1] == new[-1]:
            old, new = old[:-1], new[:-1]
    for tag, i, j, k, m in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if tag != "equal":
            yield _Edit(start + i, start + j, new[k:m])


def _conflicts(path: str, hunks: Sequence[tuple[str, Hunk]]) -> list[Conflict]:
    edits = [(name, edit) for name, hunk in hunks for edit in _edits(hunk)]
    found: dict[tuple[str, str], Conflict] = {}
    for (one, a), (other, b) in combinations(edits, 2):
        if one != other and a.conflicts_with(b):
            found.setdefault((one, other), Conflict((one, other), path, max(a.start, b.start) + 1))
    return list(found.values())


def _merged(hunks: Sequence[Hunk]) -> Iterator[str]:
    groups: list[list[Hunk]] = []
    end = -1
    for hunk in sorted(hunks, key=lambda hunk: hunk.old_start):
        if hunk.old_start > end:
            groups.append([])
        groups[-1].append(hunk)
        end = max(end, hunk.old_start + len(hunk.old))
    shift = 0
    for group in groups:
        known = {h.old_start + i: line for h in group for i, line in enumerate(h.old)}
        at = start = group[0].old_start
        rows: list[str] = []
        for edit in sorted({edit for hunk in group for edit in _edits(hunk)}):
            rows += [f" {known[i]}" for i in range(at, edit.start)]
            rows += [f"-{known[i]}" for i in range(edit.start, edit.end)]
            rows += [f"+{line}" for line in edit.lines]
            at = edit.end
        rows += [f" {known[i]}" for i in range(at, start + len(known))]
        old, new = len(known), sum(row[0] != "-" for row in rows)
        ranges = f"-{start + bool(old)},{old} +{start + shift + bool(new)},{new}"
        yield f"@@ {ranges} @@ {group[0].label}".rstrip() + "\n"
        yield from (row if row.endswith("\n") else f"{row}\n{NO_NEWLINE}" for row in rows)
        shift += new - old
