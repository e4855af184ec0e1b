"""How a fix stands to the target's source as a whole: its `target_status`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from livesmith_contracts.analysis import HunkState, TargetStatus
from livesmith_contracts.resolution import Standing
from livesmith_kernel.apply import apply
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.patch import FilePatch
from livesmith_kernel.target import Target
from livesmith_patcher import fix_presence
from livesmith_patcher.check.expected import unfixed_twin
from livesmith_patcher.locate import locate
from livesmith_patcher.relevance import NEVER_COMPILED, Relevance, may_be_elsewhere


@dataclass(frozen=True)
class TargetMatch:
    status: TargetStatus
    # The fix, without those of its commits that the target has already.
    patches: Sequence[FilePatch]
    notes: tuple[str, ...] = ()


def fit(
    patches: Sequence[FilePatch],
    files: Mapping[str, Relevance],
    target: Target,
    by_version: Standing,
    introducing: str | None,
) -> TargetMatch:
    found = _fit(patches, files, target, by_version, introducing)
    if by_version in (Standing.FIXED, Standing.NOT_AFFECTED):
        return found
    # Only the source says that these are there, and their lines may be those of a similar block.
    is_fixed = found.status is TargetStatus.ALREADY_FIXED
    present = [
        p for p in patches if files[p.path].compiled and (is_fixed or p not in found.patches)
    ]
    if place := _unfixed_twin(present, target):
        note = f"The target's source has the fixed lines, but similar code in {place} lacks them."
        return TargetMatch(TargetStatus.PARTIALLY_FIXED, patches, (note,))
    return found


def _unfixed_twin(patches: Sequence[FilePatch], target: Target) -> str | None:
    for patch in (patch for patch in patches if patch.path.endswith(C_SUFFIXES)):
        text = target.read(patch.path) or ""
        if name := next(filter(None, (unfixed_twin(hunk, text) for hunk in patch.hunks)), None):
            return f"{name} of {patch.path}"
    return None


def _fit(
    patches: Sequence[FilePatch],
    files: Mapping[str, Relevance],
    target: Target,
    by_version: Standing,
    introducing: str | None,
) -> TargetMatch:
    sources = [patch for patch in patches if not NEVER_COMPILED.match(patch.path)]
    judged = sources or patches
    if not apply(judged, target.read).clean and fix_presence.is_applied(judged, target):
        return TargetMatch(TargetStatus.ALREADY_FIXED, patches)
    found = _by_hunks(patches, files, target, {p.path: target.read(p.path) for p in sources})
    doubtful = (TargetStatus.NEED_BACKPORT, TargetStatus.PARTIALLY_FIXED)
    compiled = [patch for patch in patches if files[patch.path].compiled]
    if found is TargetStatus.NOT_COMPILED:
        return TargetMatch(found, patches, tuple(file.note for file in files.values() if file.note))
    if found not in (*doubtful, TargetStatus.MISSING_CONTEXT):
        return TargetMatch(found, patches)
    if found in doubtful and (pending := fix_presence.commits_to_apply(compiled, target)):
        had = {patch.commit for patch in compiled} - {patch.commit for patch in pending}
        note = f"The target already has {len(had)} of the fix's commits, which are left out."
        return TargetMatch(
            TargetStatus.APPLIES, [p for p in patches if p.commit not in had], (note,)
        )
    may_have_it = found in doubtful and by_version is Standing.FIXED
    if may_have_it and fix_presence.is_there_amid_later_changes(
        locate(compiled, target.read), target
    ):
        note = "Its version has the fix, and each change is in its source, amid later ones."
        return TargetMatch(TargetStatus.ALREADY_FIXED, patches, (note,))
    may_be_clear = by_version is Standing.NOT_AFFECTED
    if may_be_clear and (evidence := fix_presence.lacks_the_bug(patches, introducing, target)):
        note = f"By its version this kernel never got the bug. {evidence}"
        return TargetMatch(TargetStatus.NOT_AFFECTED, patches, (note,))
    return TargetMatch(found, patches)


def _by_hunks(
    patches: Sequence[FilePatch],
    files: Mapping[str, Relevance],
    target: Target,
    texts: Mapping[str, str | None],
) -> TargetStatus:
    absent = {path for path, text in texts.items() if text is None}
    new = absent & {p.path for p in patches if not p.old_path or _only_adds(p)}
    # A source file that this tree lacks may have moved, and be compiled under another name.
    if any(may_be_elsewhere(path, target) for path in absent - new):
        return TargetStatus.MISSING_CONTEXT
    compiled = [patch for patch in patches if files[patch.path].compiled]
    if not compiled:
        return TargetStatus.MISSING_CONTEXT if set(files) <= new else TargetStatus.NOT_COMPILED
    needed = apply(compiled, target.read)
    if needed.clean:
        return TargetStatus.APPLIES
    if fix_presence.is_applied(compiled, target):
        return TargetStatus.ALREADY_FIXED
    if any(match.state is HunkState.ALREADY_APPLIED for match in needed.matches):
        return TargetStatus.PARTIALLY_FIXED
    return TargetStatus.NEED_BACKPORT


def _only_adds(patch: FilePatch) -> bool:
    """A new file, as `diff -N` writes one."""
    return bool(patch.hunks) and not any(hunk.old or hunk.old_start for hunk in patch.hunks)
