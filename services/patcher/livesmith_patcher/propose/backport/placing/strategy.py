"""Places the hunks of one round: in their own file if it has their code, or else in another."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from livesmith_contracts.advice import PlannedEdit, Substitution
from livesmith_contracts.analysis import HunkState
from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.tokens import Tokens
from livesmith_kernel.patched_tree import RejectedHunk
from livesmith_patcher.propose.backport.nested import rehomed
from livesmith_patcher.propose.backport.placing import files, renames
from livesmith_patcher.propose.backport.placing.absent import later_function
from livesmith_patcher.propose.backport.placing.align import Source
from livesmith_patcher.propose.backport.placing.editing import Editor
from livesmith_patcher.propose.backport.placing.rows import c_rows, plain_rows
from livesmith_patcher.propose.backport.placing.script import Script
from livesmith_patcher.propose.backport.placing.site import (
    MIN_SIMILARITY_ELSEWHERE,
    NotHere,
    Site,
    TwoPlaces,
    find,
)
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext


@dataclass
class _Placed:
    path: str
    text: str
    edits: list[PlannedEdit] = field(default_factory=list)
    substitutions: list[Substitution] = field(default_factory=list)
    review: list[str] = field(default_factory=list)
    # Those whose code the file does not have.
    strays: list[tuple[RejectedHunk, NotHere]] = field(default_factory=list)
    # Those that fit twice until this round has changed one of the places.
    waiting: list[RejectedHunk] = field(default_factory=list)


def place_hunks(context: RewriteContext) -> Proposal:
    if not context.tree.rejected or any(
        context.tree.read(rejected.path) is None for rejected in context.tree.rejected
    ):
        raise NotApplicable("No hunk rejects, or one is for a file that the target lacks.")
    return _rewritten(context, may_move=False)


def follow_file(context: RewriteContext) -> Proposal:
    rewritten = _rewritten(context, may_move=True)
    if not rewritten.declared.moved_files:
        raise NotApplicable("No hunk's code is in another file.")
    return rewritten


def _rewritten(context: RewriteContext, *, may_move: bool) -> Proposal:
    tree, moved, done = context.tree, {}, []
    for path in dict.fromkeys(rejected.path for rejected in context.tree.rejected):
        rejects = [rejected for rejected in context.tree.rejected if rejected.path == path]
        strays = [(rejected, NotHere("the target has no such file")) for rejected in rejects]
        if (text := tree.read(path)) is not None:
            done.append(_place(context, path, text, rejects))
            strays, tree = done[-1].strays, tree.edited({path: done[-1].text})
        for stray in list(strays):
            if (name := later_function(stray[0], tree)) and _is_nowhere(stray[0], context):
                note = "Leave out a hunk for a function that the target does not have."
                done[-1].edits.append(PlannedEdit(file=path, function=name, description=note))
                strays.remove(stray)
        if strays and not may_move:
            raise _refusal(*strays[0])
        if strays:
            done.append(_follow(RewriteContext(tree, context.plan), strays))
            moved[path], tree = done[-1].path, tree.edited({done[-1].path: done[-1].text})
    waiting = [rejected for placed in done for rejected in placed.waiting]
    tree = tree.edited({}, [hunk for hunk in context.tree.rejected if hunk not in waiting])
    edits = [edit for placed in done for edit in placed.edits]
    rules = [rule for placed in done for rule in placed.substitutions]
    if waiting:
        rest = _rewritten(RewriteContext(tree, context.plan), may_move=may_move)
        tree, edits = rest.tree, [*edits, *rest.edits]
    declared = Correspondence(tuple(dict.fromkeys(rules)), moved)
    return Proposal(tree, tuple(dict.fromkeys(edits)), declared)


def _is_nowhere(rejected: RejectedHunk, context: RewriteContext) -> bool:
    return not files.candidates(rejected.path, [rejected.hunk], [_script(rejected)], context.target)


def _follow(context: RewriteContext, strays: Sequence[tuple[RejectedHunk, NotHere]]) -> _Placed:
    rejects = [rejected for rejected, _ in strays]
    path, hunks = rejects[0].path, [rejected.hunk for rejected in rejects]
    found, refusals = [], []
    try:
        others = files.candidates(path, hunks, list(map(_script, rejects)), context.target)
    except Refused as reason:
        raise _refusal(rejects[0], reason) from None
    for other in others:
        try:
            found.append(_place(context, other, context.tree.read(other) or "", rejects))
        except Refused as refusal:
            refusals.append(refusal)
    found = [placed for placed in found if not placed.strays and not placed.waiting]
    if len(found) > 1:
        raise _refusal(rejects[0], f"it fits both {found[0].path} and {found[1].path}")
    if not found:
        raise refusals[0] if refusals else _refusal(*strays[0])
    return found[0]


def _refusal(rejected: RejectedHunk, reason: object) -> Refused:
    where = f"line {rejected.hunk.old_start + 1} of {rejected.path}"
    return Refused(f"The hunk at {where} cannot be placed: {reason}.")


def _script(rejected: RejectedHunk) -> Script:
    return Script.of(rejected.hunk, is_c=rejected.path.endswith(C_SUFFIXES))


def _source(path: str, text: str) -> Source:
    return Source(c_rows(text) if path.endswith(C_SUFFIXES) else plain_rows(text))


def _refuse_own_lines(site: Site, pristine: str) -> None:
    """A later commit may change an earlier one's lines. But then their context is there too."""
    for row in (site.at(i) for i in site.script.touched if i in site.places):
        if site.similarity < MIN_SIMILARITY_ELSEWHERE and row.text not in pristine:
            raise Refused(f"the only row like `{row}` is one that the fix itself adds")


def _change(script: Script) -> tuple[list[Tokens], list[Tokens]]:
    return [script.old[i].key for i in script.touched], [row.key for row in script.added]


def _place(
    context: RewriteContext, path: str, text: str, rejects: Sequence[RejectedHunk]
) -> _Placed:
    """One after the other, since a later commit may change what an earlier one wrote."""
    placed, scope = _Placed(path, text), Scope(context.target, path)
    pristine = context.target.read(path) or text
    sites: list[Site] = []
    twice: list[RejectedHunk] = []
    for rejected in rejects:
        try:
            sites.append(find(_script(rejected), _source(path, text), by_neighbour=True))
        except TwoPlaces:
            twice.append(rejected)
        except Refused:
            continue
    settled = [_change(site.script) for site in sites if site.has_twin]
    leaving = {site.script.old[i].key for site in sites for i in site.script.touched}
    for rejected in rejects:
        if rejected.state is HunkState.ALREADY_APPLIED:
            note = "Leave out a hunk that the target has already."
            placed.edits.append(PlannedEdit(file=path, function=None, description=note))
            continue
        if rejected in twice and _change(_script(rejected)) in settled:
            placed.waiting.append(rejected)
            continue
        fitted = nested[0] if (nested := rehomed(rejected, text)) else rejected
        try:
            site = find(_script(fitted), _source(path, placed.text), by_neighbour=True)
            _refuse_own_lines(site, pristine)
            rules = [r for o in site.owners for r in renames.learn([*sites, site], o, scope.knows)]
            editor = Editor(site, rules, leaving)
            placed.text = editor.run()
        except NotHere as reason:
            placed.strays.append((rejected, reason))
            continue
        except Refused as reason:
            raise _refusal(rejected, reason) from None
        line = rejected.hunk.old_start + 1
        note = f"Place the hunk from line {line}, at a similarity of {site.similarity:.2f}."
        placed.edits += [
            PlannedEdit(file=path, function=owner, description=note)
            for owner in site.owners or [None]
        ]
        placed.substitutions += editor.used
        placed.review += [*site.review, *renames.doubts(editor.used)]
    return placed
