"""A fix set against a target's source. Pure, given the target's files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from livesmith_contracts.analysis import (
    ChangeUnit,
    ContextMatch,
    HunkState,
    PatchedFile,
    PatchedFunction,
    PatchIR,
    TargetStatus,
)
from livesmith_kernel.apply import Application, apply, reverse
from livesmith_kernel.patch import FilePatch, parse
from livesmith_kernel.target import Target
from livesmith_patcher.relevance import NEVER_COMPILED, Relevance, relevance
from livesmith_patcher.units import change_units


@dataclass(frozen=True)
class Analysis:
    ir: PatchIR
    units: tuple[ChangeUnit, ...]
    context: ContextMatch
    files: Mapping[str, Relevance]
    # The fix as far as this kernel is built from it, at the target's own line numbers.
    attempt: str


def analyze(patch: str, target: Target, summary: str = "") -> Analysis:
    """Raises PatchError for a damaged patch."""
    patches = parse(patch)
    files = relevance(patches, target)
    whole = apply(patches, target.read)
    compiled = [entry for entry in patches if files[entry.path].compiled]
    needed = apply(compiled, target.read)
    status = _status(compiled, whole, needed, target)
    units = change_units(patches, whole, files)
    functions = {
        (unit.file, unit.function): PatchedFunction(
            name=unit.function, file=unit.file, risk_tags=unit.risk_tags
        )
        for unit in units
        if unit.function
    }
    ir = PatchIR(
        files=tuple(_file(path, patches, file) for path, file in files.items()),
        functions=tuple(functions.values()),
        risk_tags=tuple(sorted({tag for unit in units for tag in unit.risk_tags})),
        target_status=status,
        semantic_summary=summary,
    )
    context = ContextMatch(
        target_status=status,
        hunks=tuple(whole.matches),
        left_out=tuple(path for path, file in files.items() if not file.compiled),
    )
    return Analysis(ir, units, context, files, needed.diff())


def _status(
    compiled: Sequence[FilePatch], whole: Application, needed: Application, target: Target
) -> TargetStatus:
    # A source file that this tree lacks may have moved, and be compiled under another name.
    if any(
        match.state is HunkState.FILE_MISSING and not NEVER_COMPILED.match(match.file)
        for match in whole.matches
    ):
        return TargetStatus.MISSING_CONTEXT
    if not compiled:
        known = (text is not None or NEVER_COMPILED.match(p) for p, text in whole.before.items())
        return TargetStatus.NOT_COMPILED if any(known) else TargetStatus.MISSING_CONTEXT
    if needed.clean:
        return TargetStatus.APPLIES
    # Undone from last to first, since a later patch may have changed an earlier one's lines.
    if apply(reverse(compiled), target.read).clean:
        return TargetStatus.ALREADY_FIXED
    if any(match.state is HunkState.ALREADY_APPLIED for match in needed.matches):
        return TargetStatus.PARTIALLY_FIXED
    return TargetStatus.NEED_BACKPORT


def _file(path: str, patches: Sequence[FilePatch], file: Relevance) -> PatchedFile:
    own = [patch for patch in patches if patch.path == path]
    status: Literal["modified", "added", "deleted", "renamed"] = "modified"
    if own[0].old_path is None:
        status = "added"
    elif own[-1].new_path != path:
        status = "renamed" if own[-1].new_path else "deleted"
    return PatchedFile(
        path=path,
        status=status,
        hunk_count=sum(len(patch.hunks) for patch in own),
        compiled=file.compiled,
        objects=file.objects,
    )
