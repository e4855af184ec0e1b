"""A fix set against a target's source. Pure, given the target's files."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from livesmith_contracts.analysis import (
    ChangeUnit,
    ContextMatch,
    HunkState,
    PatchedFile,
    PatchedFunction,
    PatchIR,
    RiskTag,
    TargetStatus,
)
from livesmith_contracts.evidence import Finding
from livesmith_contracts.resolution import Standing
from livesmith_kernel.apply import Application, apply
from livesmith_kernel.c.changes import C_SUFFIXES, Change, changes
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.tokens import is_name
from livesmith_kernel.patch import FilePatch, parse
from livesmith_kernel.target import Target
from livesmith_kernel.target_facts import survey_of
from livesmith_patcher import affected_functions, units
from livesmith_patcher.affected_functions import Edit
from livesmith_patcher.locate import Located, locate
from livesmith_patcher.relevance import Relevance, relevance
from livesmith_patcher.target_status import TargetMatch, fit
from livesmith_patcher.unknown_options import unknown_options

_SETTLED = (TargetStatus.NOT_COMPILED, TargetStatus.ALREADY_FIXED, TargetStatus.NOT_AFFECTED)


@dataclass(frozen=True)
class Analysis:
    ir: PatchIR
    units: tuple[ChangeUnit, ...]
    context: ContextMatch
    files: Mapping[str, Relevance]
    # The fix as far as this kernel is built from it, at the target's own line numbers.
    attempt: str
    # Options that the target lacks, and that would hide the fix's own lines from the compiler.
    masking: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Hints:
    """What the resolver knows. It lets the source's evidence count, and never stands in for it."""

    by_version: Standing = Standing.UNKNOWN
    introducing_patch: str | None = None


def analyze(
    patch: str,
    target: Target,
    summary: str = "",
    hints: Hints | None = None,
    *,
    list_affected: bool = True,
) -> Analysis:
    """Raises PatchError for a damaged patch.

    `list_affected` fills in `ir.affected_functions`, which is slow and on which no verdict rests.
    """
    hints, patches = hints or Hints(), parse(patch)
    files = relevance(patches, target)
    found = fit(patches, files, target, hints.by_version, hints.introducing_patch)
    located = locate(found.patches, target.read)
    applied = apply(found.patches, target.read)
    compiled = [path for path in applied.after if files[path].compiled]
    edits: list[Edit] = []
    for path in dict.fromkeys(entry.path for entry in found.patches):
        own = [entry for entry in located if entry.match.file == path]
        files[path], more = _edits(path, files[path], applied, own, target)
        edits += more
    edits = [_with_binary(edit, number, target) for number, edit in enumerate(edits, 1)]
    masking = _masking(found, applied, compiled, target)
    found = found if masking else _without_dead_code(found, edits, files)
    live = [edit for edit in edits if edit.unit.target_context.status not in _SETTLED]
    affected = affected_functions.affected_functions(live, applied, target) if list_affected else ()
    listed = tuple(_with_unknown_calls(edits, target))
    ir = PatchIR(
        files=tuple(_file(path, patches, file) for path, file in files.items()),
        functions=_functions(listed, target),
        risk_tags=tuple(sorted({tag for unit in listed for tag in unit.risk_tags})),
        target_status=found.status,
        semantic_summary=summary,
        affected_functions=affected,
    )
    context = ContextMatch(
        target_status=found.status,
        hunks=tuple(entry.match for entry in located),
        left_out=tuple(path for path, file in files.items() if not file.compiled),
        notes=found.notes,
    )
    needed = [entry for entry in found.patches if files[entry.path].compiled]
    attempt = apply(needed, target.read).diff()
    return Analysis(ir, listed, context, files, attempt, masking)


def _masking(
    found: TargetMatch, applied: Application, compiled: Sequence[str], target: Target
) -> tuple[Finding, ...]:
    if found.status is not TargetStatus.APPLIES:
        return ()
    texts = {path: applied.after[path] for path in compiled}
    for patch in (entry for entry in found.patches if "Kconfig" in entry.path):
        texts[patch.path] = "".join(line for hunk in patch.hunks for line in hunk.new)
    return tuple(unknown_options(target, texts))


def _edits(
    path: str, file: Relevance, applied: Application, located: Sequence[Located], target: Target
) -> tuple[Relevance, list[Edit]]:
    before, after = applied.before[path], applied.after[path]
    unapplied = [
        Edit(unit, frozenset())
        for entry in located
        if entry.match.state is not HunkState.APPLIES
        for unit in units.of_unapplied(entry, before, file.compiled)
    ]
    edits: list[Edit] = []
    if path.endswith(C_SUFFIXES):
        texts = survey_of(target).compiled_texts(path, before, after) if file.compiled else None
        if texts:
            edits += _of_changes(path, texts[0], texts[1], TargetStatus.APPLIES)
        if texts is None or _left_out(before, texts[0]) != _left_out(after, texts[1]):
            named = {(edit.unit.kind, edit.unit.name) for edit in edits}
            rest = _of_changes(path, before, after, TargetStatus.NOT_COMPILED)
            edits += [edit for edit in rest if (edit.unit.kind, edit.unit.name) not in named]
    if not file.obstacle:
        return file, edits + unapplied
    states = {edit.unit.target_context.status for edit in edits + unapplied}
    if states == {TargetStatus.NOT_COMPILED} and not file.is_replaced:
        return Relevance(compiled=False), edits
    live = (e.unit for e in edits + unapplied if e.unit.target_context.status not in _SETTLED)
    if file.is_lib and any(
        unit.kind in (Kind.FUNCTION, Kind.MACRO, Kind.VARIABLE) for unit in live
    ):
        return file, edits + unapplied
    return file, [Edit(units.of_file(path), frozenset()), *unapplied]


def _left_out(text: str | None, compiled: str | None) -> list[str]:
    pairs = zip((text or "").split("\n"), (compiled or "").split("\n"), strict=True)
    return [line for line, kept in pairs if line != kept]


def _of_changes(
    path: str, before: str | None, after: str | None, status: TargetStatus
) -> list[Edit]:
    found = changes(before, after)
    return [
        Edit(units.of_change(path, change, found, before, after, status), _names(change))
        for change in found
    ]


def _names(change: Change) -> frozenset[str]:
    """The names through which a change reaches functions that the fix does not touch."""
    old, item = change.old, change.item
    if old is None or item.kind not in (Kind.MACRO, Kind.VARIABLE, Kind.TYPE):
        return frozenset()
    if old.tokens[0] != "enum":
        return frozenset(filter(is_name, item.name.split()[-1:]))
    pairs = zip(old.tokens, item.tokens, strict=False)
    same = next((index for index, (a, b) in enumerate(pairs) if a != b), len(old.tokens))
    return frozenset(filter(is_name, old.tokens[same:]))


def _with_binary(edit: Edit, number: int, target: Target) -> Edit:
    unit = edit.unit
    tags = unit.risk_tags + affected_functions.binary_tags(
        unit.name, affected_functions.copies_of(unit, target)
    )
    update = {"change_id": f"CU-{number:03}", "risk_tags": tags}
    return replace(edit, unit=unit.model_copy(update=update))


def _without_dead_code(
    found: TargetMatch, edits: Sequence[Edit], files: Mapping[str, Relevance]
) -> TargetMatch:
    """A fix whose every change to code is in a file or an #if branch that is not compiled."""
    dead = [e.unit for e in edits if e.unit.target_context.status is TargetStatus.NOT_COMPILED]
    if found.status is not TargetStatus.APPLIES or len(dead) < len(edits):
        return found
    names = [f"{unit.name} in {unit.file}" for unit in dead if files[unit.file].compiled]
    names += [p for p, file in files.items() if not file.compiled and p.endswith(C_SUFFIXES)]
    if not names:
        return found
    listed = ", ".join(names[:8])
    note = f"This kernel's configuration leaves out the code that the fix changes: {listed}."
    return replace(found, status=TargetStatus.NOT_COMPILED, notes=(*found.notes, note))


def _with_unknown_calls(edits: Sequence[Edit], target: Target) -> Iterator[ChangeUnit]:
    declared = {word for e in edits if not e.unit.function for word in e.unit.touched_symbols}
    declared |= {edit.unit.name for edit in edits}
    live = [edit.unit for edit in edits if edit.unit.target_context.status not in _SETTLED]
    unknown = affected_functions.unknown_calls(live, declared, target)
    for unit in (edit.unit for edit in edits):
        if missing := unknown.get(unit.change_id):
            context = unit.target_context.model_copy(update={"missing_symbols": missing})
            tags = (*unit.risk_tags, RiskTag.API_MISMATCH)
            yield unit.model_copy(update={"target_context": context, "risk_tags": tags})
        else:
            yield unit


def _functions(listed: Sequence[ChangeUnit], target: Target) -> tuple[PatchedFunction, ...]:
    found = {}
    for unit in listed:
        if unit.function:
            copies = (
                affected_functions.copies_of(unit, target)
                if RiskTag.INLINED in unit.risk_tags
                else ()
            )
            found[unit.file, unit.function] = PatchedFunction(
                name=unit.function,
                file=unit.file,
                risk_tags=unit.risk_tags,
                confidence=unit.target_context.context_similarity,
                inlined_into=tuple(sorted({copy.name for copy in copies} - {unit.function})),
            )
    return tuple(found.values())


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
