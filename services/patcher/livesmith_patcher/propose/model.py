"""Turns a model's reply into a patch: the hunks that it keeps, and its edits of the target.

Nothing that the model says reaches the checker, except that a file has moved, which is a doubt.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import count, pairwise
from typing import NamedTuple

from livesmith_contracts.advice import PlannedEdit, Replacement
from livesmith_contracts.analysis import HunkState
from livesmith_kernel.c.changes import changes
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.items import Kind, outline
from livesmith_kernel.c.line_search import places_of, squeezed
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import Hunk, split_lines
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import UnitKind
from livesmith_patcher.propose.context import Proposal, RewriteContext
from livesmith_runtime.text import first_few, one_line

# What runs on the builder, or is made there.
_OF_THE_BUILD = re.compile(r"(scripts|usr|include/config)/|(.*/)?(tools|generated)/")


class _Splice(NamedTuple):
    """Lines of the unpatched file, counted from 0, and what stands in their place."""

    start: int
    end: int
    lines: tuple[str, ...]


def model_patch(context: RewriteContext) -> Proposal:
    """`context.tree` must hold the original fix."""
    plan, target, kept = context.plan, context.target, _kept_hunks(context)
    splices: dict[str, list[_Splice]] = {}
    faults = []
    for number, edit in enumerate(plan.replacements, 1):
        try:
            _require_editable(edit.file, context.tree)
            splices.setdefault(edit.file, []).extend(_located(edit, target.read(edit.file)))
        except Refused as refusal:
            faults.append(f"Edit {number}: {refusal}")
    if faults:
        raise Refused(" ".join(faults))
    texts = dict(kept.texts)
    for path, own in splices.items():
        lines, fixed = (split_lines(tree.read(path) or "") for tree in (target, kept))
        texts[path] = _spliced(path, lines, [*_differences(lines, fixed, fixed), *own])
    tree = PatchedTree(target, texts)
    moved = {h.file: h.moved_to for h in plan.hunks if h.moved_to and h.moved_to in splices}
    return Proposal(
        tree,
        tuple(_edits(tree, kept)),
        Correspondence(moved_files={old: new for old, new in moved.items() if old != new}),
        reasons=(plan.reason, *(f"A risk: {risk}" for risk in plan.risks)),
    )


def _kept_hunks(context: RewriteContext) -> PatchedTree:
    wanted = {entry.hunk for entry in context.plan.hunks if entry.status == "kept"}
    numbers, patches = count(1), []
    number_of: dict[tuple[str, Hunk], int] = {}
    for patch in context.original:
        own = [(n, hunk) for hunk in patch.hunks if (n := next(numbers)) in wanted]
        number_of |= {(patch.path, hunk): n for n, hunk in own}
        if own and patch.path in context.tree.texts:
            patches.append(replace(patch, hunks=tuple(hunk for _, hunk in own)))
    tree = PatchedTree.of(patches, context.target)
    unfit = [r for r in tree.rejected if r.state is not HunkState.ALREADY_APPLIED]
    if unfit:
        listed = first_few([str(number_of[r.path, r.hunk]) for r in unfit], 8)
        raise Refused(
            f"These hunks are marked kept, and do not apply without the others: {listed}."
        )
    return tree


def _require_editable(path: str, fix: PatchedTree) -> None:
    """A header that the fix does not bring could hide one of the target's, so none is created."""
    if not path.endswith((".c", ".h")) or _OF_THE_BUILD.match(path):
        raise Refused(f"{path} is no C source or header of the kernel itself.")
    if fix.texts.get(path) is not None and not fix.target.has(path):
        return
    if path not in fix.target.compiled_files or not fix.target.has(path):
        raise Refused(f"The target compiles no file {path}, and the fix does not create it.")
    if not any(
        unit.kind in (UnitKind.PATCHABLE, UnitKind.LIB) for unit in fix.target.reach([path])
    ):
        raise Refused(f"{path} is no C source or header of the running kernel.")


def _located(edit: Replacement, text: str | None) -> list[_Splice]:
    old, new = split_lines(edit.old), split_lines(edit.new)
    if text is None and not old:
        return [_Splice(0, 0, tuple(new))]
    if text is None or not edit.old.strip():
        raise Refused("SEARCH must be empty for a new file, and only for a new file.")
    lines, where = split_lines(text), edit.file
    starts = places_of(old, lines)
    if edit.within:
        items = [
            item
            for item in outline(text)
            if edit.within in (item.name, item.name.rpartition(" ")[2])
        ]
        if not items:
            raise Refused(f"{edit.file} does not define {edit.within}.")
        where = f"{edit.within} of {edit.file}"
        starts = [
            at
            for at in starts
            if any(at < item.last_line and at + len(old) >= item.first_line for item in items)
        ]
    if not starts:
        raise Refused(f"Its SEARCH lines are not in the unpatched {where}. {_mismatch(old, lines)}")
    starts = [at for at in starts if lines[at : at + len(old)] == old] or starts
    if len(starts) > 1:
        listed = first_few([str(at + 1) for at in starts], 5)
        raise Refused(f"Its SEARCH lines stand {len(starts)} times in {where}, at lines {listed}.")
    at = starts[0]
    # Where the model has lost the spacing, the lines that it only repeats stay as they are.
    is_exact = lines[at : at + len(old)] == old
    before, after = (old, new) if is_exact else (squeezed(old), squeezed(new))
    return [_Splice(at + a, at + b, text) for a, b, text in _differences(before, after, new)]


def _mismatch(old: Sequence[str], lines: Sequence[str]) -> str:
    for size in range(1, len(old) + 1):
        if not places_of(old[:size], lines):
            after = " after the lines before it" if size > 1 else ""
            return f"The file lacks `{one_line(old[size - 1], 100)}`{after}."
    return "They are elsewhere in the file."


def _differences(old: Sequence[str], new: Sequence[str], written: Sequence[str]) -> list[_Splice]:
    opcodes = SequenceMatcher(None, old, new).get_opcodes()
    return [_Splice(a, b, tuple(written[c:d])) for tag, a, b, c, d in opcodes if tag != "equal"]


def _spliced(path: str, lines: Sequence[str], splices: Sequence[_Splice]) -> str:
    ordered = sorted(dict.fromkeys(splices), key=lambda splice: (splice.start, splice.end))
    for first, second in pairwise(ordered):
        if second.start < first.end:
            raise Refused(
                f"Two edits, or an edit and a kept hunk, change line {second.start + 1} of {path}."
            )
    result = list(lines)
    for splice in reversed(ordered):
        result[splice.start : splice.end] = splice.lines
    return "".join(result)


def _edits(tree: PatchedTree, kept: PatchedTree) -> Iterator[PlannedEdit]:
    for path in (path for path in tree.texts if tree.read(path) != kept.read(path)):
        for change in changes(kept.read(path), tree.read(path)):
            item = change.item
            yield PlannedEdit(
                file=path,
                function=item.name if item.kind is Kind.FUNCTION else None,
                description=f"The model edited {one_line(item.name, 100)}.",
            )
