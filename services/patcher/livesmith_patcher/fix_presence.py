"""Whether the target's source has a fix already, or never had its bug.

A wrong answer here leaves a machine exposed. So a version number alone settles nothing, and
anything short of an exact match counts only where the version says the same.
"""

import itertools
import posixpath
import re
from collections.abc import Iterator, Sequence

from livesmith_contracts.analysis import HunkState
from livesmith_kernel.apply import Reader, apply, function_in, reverse
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.patch import FilePatch, Hunk, PatchError, parse, split_lines
from livesmith_kernel.target import Target
from livesmith_patcher.locate import Located, edits, telling
from livesmith_patcher.relevance import NEVER_COMPILED, namesakes

# How many lines of context, before and after, still pin a change to its place.
_ANCHORS = ((1, 1), (2, 0), (0, 2))
# Lines such as `return -EINVAL;` are in any file, so a few may be found without the code.
_MAX_SHARE_FOUND = 0.2


def is_applied(patches: Sequence[FilePatch], target: Target, read: Reader | None = None) -> bool:
    """Undone from last to first, since a later patch may have changed an earlier one's lines."""
    undone = apply(reverse(patches), read or target.read)
    gone = [p.old_path for p in patches if p.old_path and p.old_path != p.new_path]
    return (
        bool(undone.matches)
        and undone.clean
        and not any(patch.opaque for patch in patches)
        and all(
            undone.before[p.new_path] is not None for p in patches if p.new_path and not p.hunks
        )
        # A file that is not where the fix deletes it may be somewhere else.
        and not any(namesakes(p.path, target) for p in patches if p.new_path is None)
        and not any(map(target.read, set(gone) - {patch.new_path for patch in patches}))
    )


def commits_to_apply(patches: Sequence[FilePatch], target: Target) -> list[FilePatch] | None:
    """A series without the commits that the target has, if all the others then apply."""
    undone: dict[str, str | None] = {}

    def read(path: str) -> str | None:
        return undone[path] if path in undone else target.read(path)

    pending: list[FilePatch] = []
    commits = [list(group) for _, group in itertools.groupby(patches, lambda patch: patch.commit)]
    for commit in reversed(commits):
        if is_applied(commit, target, read) and not apply(commit, read).clean:
            undone.update(apply(reverse(commit), read).after)
        else:
            pending[:0] = commit
    applied = apply(pending, target.read)
    undone = applied.after
    whole = pending and applied.clean and apply(reverse(patches), read).clean
    return pending if whole else None


def is_there_amid_later_changes(located: Sequence[Located], target: Target) -> bool:
    """Whether each change is in its own function beside its old neighbours, and no old line is."""

    def holds(entry: Located) -> bool:
        if entry.match.state is not HunkState.MISMATCH:
            return entry.match.state is HunkState.ALREADY_APPLIED
        lines = split_lines(target.read(entry.match.file) or "")
        if not entry.items:
            return False
        item, label = entry.items[0], function_in(entry.hunk.label)
        if label not in (None, item.name) and not any(item.name in text for text in entry.hunk.old):
            return False
        return _has_edits(entry.hunk, telling(lines[item.first_line - 1 : item.last_line]))

    return bool(located) and all(map(holds, located))


def _has_edits(hunk: Hunk, body: list[str]) -> bool:
    def has(lines: list[str]) -> bool:
        return any(body[start : start + len(lines)] == lines for start in range(len(body)))

    verdicts = []
    for old_start, old_end, new_start, new_end in edits(hunk):
        old, new = telling(hunk.old[old_start:old_end]), telling(hunk.new[new_start:new_end])
        if old == new:
            if _code(hunk.old[old_start:old_end]) != _code(hunk.new[new_start:new_end]):
                return False  # a brace or a `break` alone, which cannot be told from any other
            continue
        above, below = telling(hunk.new[:new_start]), telling(hunk.new[new_end:])
        places = [
            (above[len(above) - before :], below[:after])
            for before, after in _ANCHORS
            if len(above) >= before and len(below) >= after and (new or before == after)
        ]
        unfixed = any(has(a + old + b) for a, b in places if old or (a and b))
        verdicts.append(not unfixed and any(has(a + new + b) for a, b in places))
    return bool(verdicts) and all(verdicts)


def _code(lines: Sequence[str]) -> str:
    code = (line for line in lines if not re.match(r"\s*(/[*/]|\*[ /\n])", line))
    return "".join("".join(code).split())


def lacks_the_bug(
    patches: Sequence[FilePatch], introducing: str | None, target: Target
) -> str | None:
    """The evidence that the vulnerable code is not in the target, or None."""
    fix = _of_sources(patches)
    try:
        bug = _of_sources(parse(introducing)) if introducing else []
    except PatchError:
        bug = []
    around = "".join(_neighbourhood({patch.path for patch in (*fix, *bug)}, target))
    lines = set(telling(split_lines(around)))

    def absent(wanted: set[str]) -> bool:
        return bool(wanted) and len(wanted & lines) <= _MAX_SHARE_FOUND * len(wanted)

    if bug:
        hunks = [hunk for patch in bug for hunk in patch.hunks]
        had = {line for hunk in hunks for line in telling(hunk.old)}
        brought = {line for hunk in hunks for line in telling(hunk.new)} - had
        changes_old_files = any(patch.old_path for patch in bug)
        if changes_old_files and apply(bug, target.read).clean:
            return "The source is as it was before the commit that brought the bug."
        if absent(brought):
            return "The source lacks the lines of the commit that brought the bug."
        return None
    hunks = [hunk for patch in fix if patch.old_path for hunk in patch.hunks]
    functions = {function_in(hunk.label) for hunk in hunks} - {None}
    if any(re.search(rf"\b{name}\b", around) for name in functions):
        return None
    if hunks and all(absent(set(telling(hunk.old))) or not telling(hunk.old) for hunk in hunks):
        found = absent({line for hunk in hunks for line in telling(hunk.old)})
        return "The source lacks the functions and lines that the fix changes." if found else None
    return None


def _of_sources(patches: Sequence[FilePatch]) -> list[FilePatch]:
    return [patch for patch in patches if not NEVER_COMPILED.match(patch.path)]


def _neighbourhood(paths: set[str], target: Target) -> Iterator[str]:
    """These files and, for one that the target lacks, those in which its code may be instead."""
    files = set(paths)
    for path in paths:
        if target.read(path) is None and path.endswith(C_SUFFIXES):
            folder = posixpath.dirname(path)
            while folder and not (target.tree / folder).is_dir():
                folder = posixpath.dirname(folder)
            files.update(namesakes(path, target))
            files.update(f for f in target.compiled_files if posixpath.dirname(f) == folder)
    return (target.read(file) or "" for file in sorted(files))
