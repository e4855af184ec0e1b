"""Cuts a fix into change units: one for each function, type, variable or macro that it changes."""

import difflib
import re
from collections.abc import Iterator, Sequence

from livesmith_contracts.analysis import (
    ChangeUnit,
    HunkState,
    RiskTag,
    SemanticRole,
    TargetContext,
    TargetStatus,
)
from livesmith_kernel.c.changes import Change
from livesmith_kernel.c.items import Item, Kind, outline
from livesmith_kernel.c.tokens import KEYWORD, is_name
from livesmith_kernel.patch import split_lines
from livesmith_patcher import risks
from livesmith_patcher.locate import Located
from livesmith_runtime.text import one_line

_MAX_LINES = 60
_HARMLESS = {RiskTag.NORMAL_FUNCTION_CHANGE, RiskTag.HEADER_CHANGE, RiskTag.SYMBOL_EXPORT}
_CHECKS = (SemanticRole.SECURITY_BOUNDARY_CHECK, SemanticRole.PERMISSION_CHECK)
_REWRITABLE = {*_CHECKS, SemanticRole.OTHER}
# A rank, not a measured probability: roles read from the syntax come above those read from names.
_CONFIDENCE = {
    SemanticRole.STRUCT_ABI_CHANGE: 0.95,
    SemanticRole.INIT_PATH_CHANGE: 0.95,
    SemanticRole.DATA_CHANGE: 0.95,
    SemanticRole.LOGGING_ONLY: 0.9,
    SemanticRole.PERMISSION_CHECK: 0.8,
    SemanticRole.LOCKING_ORDER: 0.8,
    SemanticRole.REFCOUNT_LIFETIME: 0.8,
    SemanticRole.SECURITY_BOUNDARY_CHECK: 0.75,
    SemanticRole.OTHER: 0.5,
}
STATUS_OF_HUNK = {
    HunkState.APPLIES: TargetStatus.APPLIES,
    HunkState.ALREADY_APPLIED: TargetStatus.ALREADY_FIXED,
    HunkState.MISMATCH: TargetStatus.NEED_BACKPORT,
    HunkState.AMBIGUOUS: TargetStatus.NEED_BACKPORT,
    HunkState.FILE_MISSING: TargetStatus.MISSING_CONTEXT,
}


def of_file(path: str) -> ChangeUnit:
    """A file that no livepatch can carry a change to."""
    context = TargetContext(status=TargetStatus.APPLIES, target_function_exists=False)
    return _unit(path, "file", path, context, (RiskTag.UNSUPPORTED_FILE,))


def of_change(
    path: str,
    change: Change,
    all_changes: Sequence[Change],
    before: str | None,
    after: str | None,
    status: TargetStatus,
) -> ChangeUnit:
    item, old, new = change.item, change.old, change.new
    tags = risks.risk_tags(change, all_changes, outline(after or ""))
    is_function = item.kind is Kind.FUNCTION
    if is_function and re.search(rf"EXPORT_\w+\({re.escape(item.name)}\b", before or ""):
        tags += (RiskTag.SYMBOL_EXPORT,)
    if path.endswith(".h"):
        tags += (RiskTag.HEADER_CHANGE,)
    context = TargetContext(
        status=status,
        target_function_exists=is_function and old is not None,
        signature_changed=bool(is_function and old and new and old.head != new.head),
    )
    unit = _unit(path, item.kind, item.name, context, tags, _lines(before, old), _lines(after, new))
    verb = "add" if old is None else "remove" if new is None else "modify"
    adds_check = verb == "modify" and unit.semantic_role in _CHECKS
    return unit.model_copy(
        update={"change_type": "add_check" if adds_check else f"{verb}_{item.kind}"}
    )


def _lines(text: str | None, item: Item | None) -> list[str]:
    return split_lines(text)[item.first_line - 1 : item.last_line] if text and item else []


def of_unapplied(entry: Located, text: str | None, compiled: bool) -> Iterator[ChangeUnit]:
    """A hunk that is there already, or that does not fit, is described from its own lines."""
    match, hunk = entry.match, entry.hunk
    for item in dict.fromkeys(entry.items) or (None,):
        kind, name = (item.kind, item.name) if item else ("hunk", f"hunk {match.hunk}")
        context = TargetContext(
            status=STATUS_OF_HUNK[match.state] if compiled else TargetStatus.NOT_COMPILED,
            target_function_exists=kind is Kind.FUNCTION,
            context_similarity=match.similarity,
        )
        tags = _tags_in_place(item, text) if item else ()
        unit = _unit(match.file, kind, name, context, tags, hunk.old, hunk.new)
        yield unit if item else unit.model_copy(update={"rewrite_allowed": False})


def _tags_in_place(item: Item, text: str | None) -> tuple[RiskTag, ...]:
    """What any change to this function would mean. Of a type, only the fix's own text can tell."""
    if item.kind is not Kind.FUNCTION:
        return ()
    return risks.risk_tags(Change(item, item), (), outline(text or ""))


def _unit(
    path: str,
    kind: str,
    name: str,
    context: TargetContext,
    tags: tuple[RiskTag, ...],
    old: Sequence[str] = (),
    new: Sequence[str] = (),
) -> ChangeUnit:
    rows = list(difflib.unified_diff(old, new, n=0))[2:]
    added, removed = (
        [one_line(row[1:]) for row in rows if row[0] == mark and row[1:].strip()] for mark in "+-"
    )
    code = re.sub(r'/\*.*?\*/|"[^"\n]*"', "", "\n".join(added + removed), flags=re.DOTALL)
    symbols = {w for w in re.findall(r"\w+", code) if is_name(w) and not KEYWORD.fullmatch(w)}
    role = risks.semantic_role(tags, added, removed)
    name = one_line(name, 120)
    in_doubt = context.status is TargetStatus.NEED_BACKPORT and kind != Kind.FUNCTION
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
        target_context=context,
        risk_tags=tags,
        rewrite_allowed=role in _REWRITABLE and _HARMLESS.issuperset(tags) and not in_doubt,
        confidence=round(_CONFIDENCE[role] * context.context_similarity, 2),
    )
