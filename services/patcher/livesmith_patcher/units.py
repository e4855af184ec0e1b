"""Cuts a fix into change units: one for each function, type, variable or macro that it changes."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence

from livesmith_contracts.analysis import (
    ChangeUnit,
    HunkState,
    RiskTag,
    SemanticRole,
    TargetContext,
    TargetStatus,
)
from livesmith_kernel.apply import Application, function_in
from livesmith_kernel.changes import C_SUFFIXES, Change, changes
from livesmith_kernel.csource import KEYWORD, Item, Kind, is_name, outline
from livesmith_kernel.patch import FilePatch, split_lines
from livesmith_patcher import risks
from livesmith_patcher.relevance import Relevance
from livesmith_runtime.text import one_line

_MAX_LINES = 60
_HARMLESS = {RiskTag.NORMAL_FUNCTION_CHANGE, RiskTag.HEADER_CHANGE, RiskTag.SYMBOL_EXPORT}
_REWRITABLE = {
    SemanticRole.SECURITY_BOUNDARY_CHECK,
    SemanticRole.PERMISSION_CHECK,
    SemanticRole.OTHER,
}
STATUS_OF_HUNK = {
    HunkState.APPLIES: TargetStatus.APPLIES,
    HunkState.ALREADY_APPLIED: TargetStatus.ALREADY_FIXED,
    HunkState.MISMATCH: TargetStatus.NEED_BACKPORT,
    HunkState.AMBIGUOUS: TargetStatus.NEED_BACKPORT,
    HunkState.FILE_MISSING: TargetStatus.MISSING_CONTEXT,
}


def change_units(
    patches: Sequence[FilePatch], application: Application, files: Mapping[str, Relevance]
) -> tuple[ChangeUnit, ...]:
    units: list[ChangeUnit] = []
    for path, file in files.items():
        status = TargetStatus.APPLIES if file.compiled else TargetStatus.NOT_COMPILED
        before, after = application.before[path], application.after[path]
        if file.obstacle:
            units.append(_unit(path, "file", path, status, (RiskTag.UNSUPPORTED_FILE,)))
        elif path.endswith(C_SUFFIXES):
            found = changes(before, after)
            units += [_of_change(path, c, found, before, after, status) for c in found]
        units += _unplaced(path, patches, application)
    return tuple(
        unit.model_copy(update={"change_id": f"CU-{number:03}"})
        for number, unit in enumerate(units, 1)
    )


def _of_change(
    path: str,
    change: Change,
    all_changes: Sequence[Change],
    before: str | None,
    after: str | None,
    status: TargetStatus,
) -> ChangeUnit:
    item = change.item
    tags = risks.risk_tags(change, all_changes, outline(after or ""))
    if path.endswith(".h"):
        tags += (RiskTag.HEADER_CHANGE,)
    verb = "add" if change.old is None else "remove" if change.new is None else "modify"
    old, new = _lines(before, change.old), _lines(after, change.new)
    unit = _unit(path, item.kind, item.name, status, tags, old, new, exists=change.old is not None)
    checks = (SemanticRole.SECURITY_BOUNDARY_CHECK, SemanticRole.PERMISSION_CHECK)
    adds_check = verb == "modify" and unit.semantic_role in checks
    return unit.model_copy(
        update={"change_type": "add_check" if adds_check else f"{verb}_{item.kind}"}
    )


def _lines(text: str | None, item: Item | None) -> list[str]:
    return split_lines(text)[item.first_line - 1 : item.last_line] if text and item else []


def _unplaced(
    path: str, patches: Sequence[FilePatch], application: Application
) -> Iterator[ChangeUnit]:
    """A hunk that does not apply has only its @@ label to say where it belongs."""
    hunks = [hunk for patch in patches if patch.path == path for hunk in patch.hunks]
    matches = [match for match in application.matches if match.file == path]
    for hunk, match in zip(hunks, matches, strict=True):
        if match.state is not HunkState.APPLIES:
            named = function_in(hunk.label)
            name = named or f"hunk {match.hunk}"
            items = outline(application.before[path] or "") if path.endswith(C_SUFFIXES) else ()
            exists = any(item.kind is Kind.FUNCTION and item.name == name for item in items)
            kind = Kind.FUNCTION if named else "hunk"
            yield _unit(
                path, kind, name, STATUS_OF_HUNK[match.state], (), hunk.old, hunk.new, exists
            )


def _unit(
    path: str,
    kind: str,
    name: str,
    status: TargetStatus,
    tags: tuple[RiskTag, ...],
    old: Sequence[str] = (),
    new: Sequence[str] = (),
    exists: bool = False,
) -> ChangeUnit:
    rows = list(difflib.unified_diff(old, new, n=0))[2:]
    added, removed = (
        [one_line(row[1:]) for row in rows if row[0] == mark and row[1:].strip()] for mark in "+-"
    )
    code = re.sub(r'/\*.*?\*/|"[^"\n]*"', "", "\n".join(added + removed), flags=re.DOTALL)
    symbols = {w for w in re.findall(r"\w+", code) if is_name(w) and not KEYWORD.fullmatch(w)}
    role = risks.semantic_role(tags, added, removed)
    name = one_line(name, 120)
    return ChangeUnit(
        change_id="",
        file=path,
        kind=kind,
        name=name,
        function=name if kind == Kind.FUNCTION else None,
        change_type=f"modify_{kind}",
        semantic_role=role,
        added_logic=tuple(added[:_MAX_LINES]),
        removed_logic=tuple(removed[:_MAX_LINES]),
        touched_symbols=tuple(sorted(symbols)[:_MAX_LINES]),
        target_context=TargetContext(
            status=status, target_function_exists=exists and kind == Kind.FUNCTION
        ),
        risk_tags=tags,
        rewrite_allowed=role in _REWRITABLE and _HARMLESS.issuperset(tags),
    )
