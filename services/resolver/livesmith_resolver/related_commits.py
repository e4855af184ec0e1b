"""The commits of a branch that belong with a fix: what it needs, mends it, or took it back."""

import bisect
from dataclasses import dataclass

from livesmith_contracts.analysis import HunkState
from livesmith_contracts.resolution import CommitRole
from livesmith_kernel.apply import apply
from livesmith_kernel.patch import FilePatch, PatchError, parse
from livesmith_resolver.clone import Branch, Clone, Entry
from livesmith_resolver.statement import overlap
from livesmith_resolver.versions import Kernel

MAX_RELATIVES = 20
_MAX_FOUND_BY_TEXT = 5


@dataclass(frozen=True)
class Relative:
    entry: Entry
    role: CommitRole
    reason: str


def revert_of(branch: Branch, entry: Entry) -> Entry | None:
    """The later commit that took this one back, unless that was taken back in its turn."""
    for other in branch.citing(entry):
        undoes = other.position > entry.position and overlap(other.message.reverts, entry.ids)
        if undoes and not revert_of(branch, other):
            return other
    return None


def second_try(branch: Branch, entry: Entry) -> Entry | None:
    """The same fix, applied again after this one was reverted."""
    again = branch.known_as(entry.message.upstream or entry.id)
    again += branch.mentioning(entry.message.title)
    later = (e for e in again if e.position > entry.position and not revert_of(branch, e))
    return next(later, None)


def follow_ups(branch: Branch, fixes: list[Entry]) -> list[Relative]:
    found: dict[Entry, Relative] = {}
    pending = list(fixes)
    while pending and len(found) <= MAX_RELATIVES:
        mended = pending.pop()
        for entry in branch.citing(mended):
            said = entry.message
            mends = overlap(said.fixes, mended.ids) and not overlap(said.reverts, mended.ids)
            if mends and entry not in (*fixes, *found) and not revert_of(branch, entry):
                reason = f"Its Fixes: tag names {mended.id[:12]}."
                found[entry] = Relative(entry, CommitRole.FOLLOW_UP, reason)
                pending.append(entry)
    return list(found.values())


def prerequisites(
    clone: Clone, branch: Branch, series: list[Entry], kernel: Kernel
) -> list[Relative]:
    """Earlier commits that the kernel's release lacks, and that the series builds on."""
    found: dict[Entry, Relative] = {}
    pending = list(series)
    while pending and len(found) <= MAX_RELATIVES:
        needy = pending.pop()
        for entry in branch.citing(needy):
            lacking = not (entry.release and kernel.has(entry.release))
            marked = overlap(entry.message.needed_by, needy.ids) and entry.position < needy.position
            fresh = entry not in (*series, *found)
            if marked and lacking and fresh and not revert_of(branch, entry):
                reason = f"Its Stable-dep-of: tag names {needy.id[:12]}."
                found[entry] = Relative(entry, CommitRole.PREREQUISITE, reason)
                pending.append(entry)
    return [*found.values(), *_found_by_text(clone, branch, [*series, *found], kernel)]


def _found_by_text(
    clone: Clone, branch: Branch, series: list[Entry], kernel: Kernel
) -> list[Relative]:
    """Add the commit that made a hunk's place, until all apply. None at all, if they never do."""
    base = branch.releases.get(kernel.version) if kernel.exact else None
    if base is None:
        return []
    later = [e for e in branch.entries if not (e.release and kernel.has(e.release))]
    series = [entry for entry in series if not (entry.release and kernel.has(entry.release))]
    found: list[Relative] = []
    while len(found) <= _MAX_FOUND_BY_TEXT:
        chosen = sorted([*series, *(r.entry for r in found)], key=lambda entry: entry.position)
        try:
            misfit = _first_misfit(clone, base, chosen)
        except PatchError:
            break
        if misfit is None:
            return found
        needy, hunk = misfit
        maker = _maker(clone, base, [e for e in later if e.position < needy.position], hunk)
        if maker is None or maker in chosen:
            break
        reason = f"Without it, {needy.id[:12]} does not apply to {hunk.path} of {kernel}."
        found.append(Relative(maker, CommitRole.PREREQUISITE, reason))
    return []


def _first_misfit(clone: Clone, base: str, series: list[Entry]) -> tuple[Entry, FilePatch] | None:
    """The first commit that does not apply, with a patch of just the hunk at fault."""
    files: dict[str, str | None] = {}

    def read(path: str) -> str | None:
        return files[path] if path in files else clone.read(base, path)

    for entry in series:
        for patch in parse(clone.patch(entry.id) or ""):
            applied = apply([patch], read)
            for hunk, match in zip(patch.hunks, applied.matches, strict=True):
                if match.state is not HunkState.APPLIES:
                    return entry, FilePatch(patch.old_path, patch.new_path, (hunk,))
            files.update(applied.after)
    return None


def _maker(clone: Clone, base: str, earlier: list[Entry], hunk: FilePatch) -> Entry | None:
    """The commit that gave the file the lines that this hunk expects, found by bisection."""

    def fits(commit: str) -> bool:
        return apply([hunk], lambda path: clone.read(commit, path)).clean

    if not earlier or fits(base) or not fits(earlier[-1].id):
        return None
    return earlier[bisect.bisect_left(earlier, True, key=lambda entry: fits(entry.id))]
