"""Places every rejected hunk: in its own file, in another, or nowhere if its code came later."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from livesmith_contracts.advice import PlannedEdit, Substitution
from livesmith_contracts.analysis import HunkState
from livesmith_kernel.c.changes import C_SUFFIXES, changes
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.items import Kind
from livesmith_kernel.c.name_search import spelling
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.patched_tree import PatchedTree, RejectedHunk
from livesmith_patcher.propose.backport.placing.lines import (
    Line,
    c_lines,
    marked_new,
    plain_lines,
    text_of,
)
from livesmith_patcher.propose.backport.placing.renames import needed, renames
from livesmith_patcher.propose.backport.placing.scoring import Match, best_match
from livesmith_patcher.propose.backport.placing.splicing import Splice
from livesmith_patcher.propose.backport.placing.steps import Step, steps_of
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext
from livesmith_patcher.relevance import namesakes

# Outside the function that a hunk names, nothing but likeness speaks for a place.
MIN_SIMILARITY_ELSEWHERE = 0.5
MAX_OTHER_FILES = 20


def place_hunks(context: RewriteContext) -> Proposal:
    if any(context.tree.read(rejected.path) is None for rejected in context.tree.rejected):
        raise NotApplicable("A hunk is for a file that the target lacks.")
    return follow_file(context)


def follow_file(context: RewriteContext) -> Proposal:
    if not context.tree.rejected:
        raise NotApplicable("Every hunk applies.")
    placing = _Placing(context.tree)
    for path in dict.fromkeys(rejected.path for rejected in context.tree.rejected):
        placing.place_file(path, [r for r in context.tree.rejected if r.path == path])
    tree = placing.tree.edited({}, context.tree.rejected)
    if placing.left_out and not _changes_code(tree):
        raise _refusal(placing.left_out[0], "the target does not have the code that it changes")
    declared = Correspondence(tuple(dict.fromkeys(placing.substitutions)), placing.moved_files)
    return Proposal(tree, tuple(dict.fromkeys(placing.edits)), declared)


@dataclass
class _Placing:
    tree: PatchedTree
    edits: list[PlannedEdit] = field(default_factory=list)
    substitutions: list[Substitution] = field(default_factory=list)
    moved_files: dict[str, str] = field(default_factory=dict)
    left_out: list[RejectedHunk] = field(default_factory=list)

    def place_file(self, path: str, hunks: Sequence[RejectedHunk]) -> None:
        for rejected in (r for r in hunks if r.state is HunkState.ALREADY_APPLIED):
            self._note(path, None, f"Leave out the {_called(rejected)}, which the target has.")
        strays = self._place(path, [r for r in hunks if r.state is not HunkState.ALREADY_APPLIED])
        if strays and (other := self._other_file(path, strays)):
            self.moved_files[path] = other
            strays = self._place(other, strays)
        owners = {line.owner for line in (self._lines(path) if strays else ())}
        for rejected in strays:
            added = {s.line.owner for s in _steps(rejected) if s.changes_code and not s.old}
            if added & owners:
                raise _refusal(rejected, "the target has none of the code around its new lines")
            self._note(path, None, f"Leave out the {_called(rejected)}, whose code is not here.")
        self.left_out += strays

    def _lines(self, path: str) -> list[Line]:
        text, pristine = self.tree.read(path) or "", self.tree.target.read(path)
        lines = c_lines(text) if path.endswith(C_SUFFIXES) else plain_lines(text)
        return lines if pristine in (None, text) else marked_new(lines, pristine or "")

    def _note(self, path: str, function: str | None, description: str) -> None:
        self.edits.append(PlannedEdit(file=path, function=function, description=description))

    def _place(self, path: str, hunks: Sequence[RejectedHunk]) -> list[RejectedHunk]:
        """In turn, as a later commit may edit an earlier one's lines. Gives those not found."""
        lines = pristine = self._lines(path)
        steps = [_steps(rejected) for rejected in hunks]
        matches = [_found(r, own, lines) for r, own in zip(hunks, steps, strict=True)]
        pairs = [
            (own[n].line, lines[at])
            for own, match in zip(steps, matches, strict=True)
            for n, at in (match.places.items() if match else ())
        ]
        written = [line for own in steps for step in own for line in step if line]
        added = [step.new for own in steps for step in own if step.new and step.changes_code]
        knows = Scope(self.tree.target, path).knows
        rules = list(needed(renames(pairs, lines, written), added, knows))
        self.substitutions += rules
        strays = []
        for rejected, own, match in zip(hunks, steps, matches, strict=True):
            if not (match := match if lines is pristine else _found(rejected, own, lines)):
                strays.append(rejected)
                continue
            owners = dict.fromkeys(lines[at].owner for at in match.places.values())
            here = [rule for rule in rules if rule.function in (None, *owners)]
            try:
                before, lines = set(lines), Splice(own, lines, match.places, here).result()
            except Refused as reason:
                raise _refusal(rejected, reason) from None
            note = f"Place the {_called(rejected)}, at a similarity of {match.similarity:.2f}."
            for owner in dict.fromkeys(x.owner for x in before ^ set(lines) if x.tokens):
                self._note(path, owner or None, note)
            self.tree = self.tree.edited({path: text_of(lines)})
        return strays

    def _other_file(self, path: str, hunks: Sequence[RejectedHunk]) -> str | None:
        """Among its namesakes, and the compiled files that name a function of the hunks."""
        target, suffix = self.tree.target, posixpath.splitext(path)[1]
        steps = [_steps(rejected) for rejected in hunks]
        functions = {s.line.owner for own in steps for s in own if s.changes_code and s.line.owner}
        files = {file for name in functions for file in spelling(target, name.split()[-1], None)}
        files |= set(namesakes(path, target) if self.tree.read(path) is None else ())
        others = sorted(file for file in files - {path} if file.endswith(suffix))
        others.sort(key=lambda file: -len(posixpath.commonpath([file, path])))
        scores = {file: sum(self._fits(file, hunks)) for file in others[:MAX_OTHER_FILES]}
        best = [file for file, score in scores.items() if score == max(scores.values()) > 0]
        if len(best) > 1:
            raise _refusal(hunks[0], f"it fits both {best[0]} and {best[1]}")
        return next(iter(best), None)

    def _fits(self, path: str, hunks: Sequence[RejectedHunk]) -> Iterator[float]:
        lines = self._lines(path)
        for rejected in hunks:
            match = _found(rejected, _steps(rejected), lines)
            if match and match.similarity >= MIN_SIMILARITY_ELSEWHERE:
                yield match.similarity


def _steps(rejected: RejectedHunk) -> list[Step]:
    try:
        return steps_of(rejected.hunk, is_c=rejected.path.endswith(C_SUFFIXES))
    except Refused as reason:
        raise _refusal(rejected, reason) from None


def _found(rejected: RejectedHunk, steps: Sequence[Step], lines: Sequence[Line]) -> Match | None:
    match = best_match(rejected.hunk, steps, lines)
    edits = [step for step in steps if step.changes_code]
    # A new function, macro or #include needs no more than a neighbour.
    is_new_item = bool(edits) and not edits[0].line.indent and not any(s.old for s in edits)
    has_neighbour = is_new_item and any(lines[at].tokens for at in match.places.values())
    is_like = match.similarity >= MIN_SIMILARITY_ELSEWHERE
    return match if match.is_at_home or has_neighbour or is_like else None


def _changes_code(tree: PatchedTree) -> bool:
    return any(
        change.old and change.item.kind in (Kind.FUNCTION, Kind.MACRO, Kind.VARIABLE)
        for path in tree.changed
        if path.endswith(C_SUFFIXES)
        for change in changes(tree.target.read(path), tree.read(path))
    )


def _called(rejected: RejectedHunk) -> str:
    return f"hunk at line {rejected.hunk.old_start + 1}"


def _refusal(rejected: RejectedHunk, reason: object) -> Refused:
    return Refused(f"The {_called(rejected)} of {rejected.path} cannot be placed: {reason}.")
