"""Merges patches that each apply to the same source at exactly the lines that they state.

libgit2 and merge3 need the whole source, take only two sides, and refuse edits to adjacent lines.
"""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

from livesmith_kernel.c.definitions import Definition, whole_definitions
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.tokens import without_comments
from livesmith_kernel.patch import NO_NEWLINE, Hunk, parse

_CONTEXT = 3
_ENDS_A_STATEMENT = re.compile(r"(^|[;{}:,])\s*$")
_JUMP = re.compile(r"\s*(return|goto|break|continue)\b")
_CALLBACK = re.compile(r"^KPATCH_\w+_CALLBACK\((\w+)\)", re.M)
# C allows each of these once in a file. It allows the same macro or prototype again.
_ONCE = (Kind.FUNCTION, Kind.TYPE, Kind.VARIABLE, Kind.MACRO_CALL)


@dataclass(frozen=True)
class _Edit:
    patch: str
    start: int
    old: tuple[str, ...]
    new: tuple[str, ...]
    # The line of context above it, if the hunk has one.
    above: str = ""
    # Next to lines like its own, an edit that only adds or only removes has other starts that give
    # the same file.
    starts: range = range(0)
    # Its patch adds one of the old lines again elsewhere.
    moves: bool = False
    definitions: tuple[Definition, ...] = ()

    @property
    def end(self) -> int:
        return self.start + len(self.old)

    @property
    def growth(self) -> int:
        return len(self.new) - len(self.old)

    def at(self, start: int) -> tuple[str, ...]:
        """Its new lines, as they are if it begins at another of its starts."""
        turn = (start - self.start) % len(self.new) if self.new else 0
        return (*self.new[turn:], *self.new[:turn])

    def repeats(self, other: "_Edit") -> bool:
        is_here = other.start in self.starts and len(other.old) == len(self.old)
        return is_here and self.at(other.start) == other.new


@dataclass(frozen=True)
class Conflict:
    patches: tuple[str, str]
    file: str
    line: int
    # Completes "The two patches ...".
    why: str

    def __str__(self) -> str:
        return f"{' and '.join(self.patches)} {self.why}, at {self.file}:{self.line}"


class Conflicts(Exception):
    def __init__(self, found: Sequence[Conflict]) -> None:
        self.found = found


def merge(patches: Mapping[str, str]) -> str:
    """An edit or a definition that several make is made once. Raises Conflicts if two clash."""
    hunks: dict[str, list[Hunk]] = defaultdict(list)
    edits: dict[str, list[_Edit]] = defaultdict(list)
    created = set()
    for name, text in patches.items():
        for file in parse(text):
            hunks[file.path] += file.hunks
            edits[file.path] += _edits(name, file.path, file.hunks)
            if file.old_path is None:
                created.add(file.path)
    if conflicts := [conflict for path in edits for conflict in _conflicts(path, edits[path])]:
        raise Conflicts(conflicts)
    return "".join(
        f"--- {'/dev/null' if path in created else f'a/{path}'}\n+++ b/{path}\n"
        + "".join(_as_hunks(hunks[path], _each_once(edits[path])))
        for path in sorted(hunks)
    )


def _edits(name: str, path: str, hunks: Sequence[Hunk]) -> list[_Edit]:
    found = [edit for hunk in hunks for edit in _edits_of_a_hunk(name, path, hunk)]
    added = {line.strip() for edit in found for line in edit.new if re.search(r"\w", line)}
    return [
        replace(edit, moves=any(line.strip() in added - _stripped(edit.new) for line in edit.old))
        for edit in found
    ]


def _stripped(lines: Sequence[str]) -> set[str]:
    return {line.strip() for line in lines}


def _edits_of_a_hunk(name: str, path: str, hunk: Hunk) -> Iterator[_Edit]:
    # The context is kept out, or an edit could slide into it and so to the hunk's very edge.
    old, new = hunk.old[hunk.leading :], hunk.new[hunk.leading :]
    for _ in range(_CONTEXT):
        if old and new and old[-1] == new[-1]:
            old, new = old[:-1], new[:-1]
    opcodes = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
    changes = [(i + hunk.leading, old[i:j], new[k:m]) for t, i, j, k, m in opcodes if t != "equal"]
    for index, (at, removed, added) in enumerate(changes):
        # It cannot slide across another edit of its hunk.
        floor = changes[index - 1][0] + len(changes[index - 1][1]) if index else 0
        ceiling = changes[index + 1][0] if changes[index + 1 :] else len(hunk.old)
        sliding = () if removed and added else removed or added
        up = _repeating(hunk.old[floor:at][::-1], sliding[::-1])
        down = _repeating(hunk.old[at + len(removed) : ceiling], sliding)
        start = hunk.old_start + at
        starts = range(start - up, start + down + 1)
        edit = _Edit(name, start, removed, added, "".join(hunk.old[at - 1 : at]), starts)
        if path.endswith((".c", ".h")) and not removed:
            edit = _as_definitions(edit, hunk)
        yield edit


def _repeating(context: Sequence[str], lines: Sequence[str]) -> int:
    """How many lines of the context repeat these, over and over."""
    differing = (n for n, line in enumerate(context) if line != lines[n % len(lines)])
    return next(differing, len(context)) if lines else 0


def _as_definitions(edit: _Edit, hunk: Hunk) -> _Edit:
    """A diff often shows a new function as starting with the `}` of the one above."""
    inside = (start for start in edit.starts if 0 < start - hunk.old_start < len(hunk.old))
    for start in (edit.start, *inside):
        if found := whole_definitions(edit.at(start)):
            above = "".join(hunk.old[: start - hunk.old_start][-1:])
            edit = replace(edit, start=start, new=edit.at(start), above=above)
            return replace(edit, definitions=tuple(found))
    return edit


def _conflicts(path: str, edits: Sequence[_Edit]) -> list[Conflict]:
    found: dict[tuple[str, str], Conflict] = {}
    for one, other in combinations(edits, 2):
        if one.patch != other.patch and (why := _clash(*sorted((one, other), key=_place))):
            names = (one.patch, other.patch)
            found.setdefault(names, Conflict(names, path, max(one.start, other.start) + 1, why))
    return list(found.values())


def _place(edit: _Edit) -> tuple[int, int]:
    return edit.start, edit.end


def _clash(a: _Edit, b: _Edit) -> str | None:
    """`a` is not below `b`."""
    if a.repeats(b):
        return None
    if a.definitions and b.definitions and a.above + b.above:  # or both make the file
        return _clash_of_definitions(a, b)
    if not (a.old or b.old):
        is_open = a.starts[-1] >= b.starts[0]
        return "add lines at the same place, in no known order" if is_open else None
    if a.old and b.old and a.starts[-1] + len(a.old) > b.starts[0]:
        return "change the same lines"
    if a.end > b.start:
        return "change the same lines"
    if a.end < b.start or a.growth == b.growth == 0:
        return None
    return _clash_where_they_meet(a, b)


def _clash_where_they_meet(a: _Edit, b: _Edit) -> str | None:
    """The lines that each replaces give their order. It is open between lines that both add."""
    if a.growth > 0 and b.growth > 0:
        return "add lines at the same place, in no known order"
    if a.old and a.old[-1:] == b.old[:1]:
        return "may mean the same line, of two that are equal"
    if a.moves or b.moves:
        return "meet at a line that one of them moves"
    was, last = (a.old or (a.above,))[-1], (a.new or (a.above,))[-1]
    if not all(_ENDS_A_STATEMENT.search(without_comments(line)) for line in (was, last)):
        return "meet inside a statement"
    if a.old and b.growth > 0 and _JUMP.match(last) and not _JUMP.match(was):
        return "meet where one of them jumps over what the other adds"
    return None


def _clash_of_definitions(a: _Edit, b: _Edit) -> str | None:
    """Their order matters only where a macro of one changes what the other says."""
    ours, theirs = _by_name(a), _by_name(b)
    for name in sorted(ours.keys() & theirs.keys()):
        if ours[name] != theirs[name]:
            return f"define {name} differently"
    for one, other in ((a, b), (b, a)):
        macros = {name for each in one.definitions for name in each.names(Kind.MACRO)}
        words = set(re.findall(r"\w+", without_comments("".join(other.new))))
        if used := sorted(macros & words - _by_name(other).keys()):
            return f"both use {used[0]}, and only one makes it a macro"
    return None


def _by_name(edit: _Edit) -> dict[str, tuple[str, ...]]:
    return {
        name: each.tokens
        for each in edit.definitions
        if not _is_a_callback(each, edit)
        for name in each.names(Kind.MACRO, *_ONCE)
    }


def _is_a_callback(definition: Definition, edit: _Edit) -> bool:
    """The patcher makes one of all the callbacks of a kind, and must find each fix's own."""
    callbacks = set(_CALLBACK.findall("".join(edit.new)))
    names = definition.names(Kind.FUNCTION)
    return bool(names & callbacks or _CALLBACK.search("".join(definition.lines)))


def _each_once(edits: Sequence[_Edit]) -> list[_Edit]:
    """In the file's order. Of equal definitions the first stays, which is above all their uses."""
    kept: list[_Edit] = []
    defined_by: dict[tuple[str, ...], str] = {}
    for edit in sorted(edits, key=_place):
        if not any(other.patch != edit.patch and other.repeats(edit) for other in kept):
            kept.append(edit)
    for index, edit in enumerate(kept):
        lines = [
            line
            for each in edit.definitions
            if not each.names(*_ONCE)
            or _is_a_callback(each, edit)
            or defined_by.setdefault(each.tokens, edit.patch) == edit.patch
            for line in each.lines
        ]
        kept[index] = replace(edit, new=tuple(lines)) if edit.definitions else edit
    return [edit for edit in kept if edit.old or edit.new]


def _as_hunks(hunks: Sequence[Hunk], edits: Sequence[_Edit]) -> Iterator[str]:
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
        for edit in (edit for edit in edits if start <= edit.start <= start + len(known)):
            rows += [f" {known[i]}" for i in range(at, edit.start)]
            rows += [f"-{line}" for line in edit.old]
            rows += [f"+{line}" for line in edit.new]
            at = edit.end
        if not rows:
            continue
        rows += [f" {known[i]}" for i in range(at, start + len(known))]
        old, new = len(known), sum(row[0] != "-" for row in rows)
        ranges = f"-{start + bool(old)},{old} +{start + shift + bool(new)},{new}"
        yield f"@@ {ranges} @@ {group[0].label}".rstrip() + "\n"
        yield from (row if row.endswith("\n") else f"{row}\n{NO_NEWLINE}" for row in rows)
        shift += new - old
