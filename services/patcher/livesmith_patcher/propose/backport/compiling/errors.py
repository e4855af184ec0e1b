"""Takes a patch's compile errors in turn, and keeps the first rewrite that removes each."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from livesmith_contracts.advice import PlannedEdit, Substitution
from livesmith_kernel.c.edits import Editor
from livesmith_kernel.c.items import Item
from livesmith_kernel.c.patterns import laid_out, occurrences
from livesmith_kernel.c.scope import Scope
from livesmith_kernel.c.syntax_tree import Node, nodes_of
from livesmith_kernel.c.tokens import spans, tokens_of
from livesmith_kernel.c.types.diagnostics import Diagnostic, Problem, new_errors
from livesmith_kernel.c.types.written import written
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_patcher.propose.context import Proposal, RewriteContext
from livesmith_patcher.unknown_options import unknown_options

# Each trial is a parse of the file, which takes a second or two.
MAX_TRIALS, MAX_TRIALS_FOR_ONE = 40, 8
_SENTENCES = {
    Problem.UNDECLARED: "The target does not declare {symbol}, which the fix uses in {place}.",
    Problem.NO_MEMBER: "The target's {0} has no field {symbol}, which the fix uses in {place}.",
    Problem.NO_HEADER: "The target has no header {symbol}, which the fix includes in {path}.",
    Problem.NO_LABEL: "The target has no label {symbol} in {place}.",
    Problem.NO_OPTION: "The target has no option that is on and is known to be {symbol}.",
    Problem.ARGUMENT_COUNT: "The target's {symbol}() takes other arguments than in {place}.",
    Problem.ARGUMENT_TYPE: "The target's {symbol}() takes a {1}, and {place} passes a {0}.",
    Problem.OTHER: "The result does not compile at `{symbol}` in {place}.",
}


@dataclass(frozen=True)
class Edit:
    """The whole of the file that has the error, as a rewrite would have it."""

    text: str
    description: str
    substitution: Substitution | None = None


@dataclass(frozen=True)
class Mismatch:
    """One error, with what a rewrite may want to know about it."""

    context: RewriteContext
    tree: PatchedTree
    error: Diagnostic

    @cached_property
    def text(self) -> str:
        return self.tree.read(self.error.path) or ""

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.tree.target, self.error.path, self.text)

    @cached_property
    def item(self) -> Item | None:
        """The function, type or table that has the error."""
        return written(self.text).item(self.error.offset)

    @cached_property
    def statements(self) -> list[Node]:
        return nodes_of(Editor(self.text).of(self.item), is_code=True) if self.item else []

    def remembered(self, *kinds: str) -> Iterator[Substitution]:
        """Only what the advisor's memory supplied counts as such. A model's claim is a guess."""
        plan = self.context.plan
        for rule in plan.substitutions:
            if rule.kind in kinds and rule.function in (None, self.error.owner):
                claim = {"basis": "guess", "precedent": None}
                yield rule if plan.source == "rule" else rule.model_copy(update=claim)

    def substituting(self, rules: Iterable[Substitution]) -> Iterator[Edit]:
        """For each rule that is about the symbol, the file with it applied throughout the item."""
        if self.item is None:
            return
        word, code = self.error.symbol.split()[-1], Editor(self.text).of(self.item)
        for rule in (rule for rule in rules if word in tokens_of(rule.upstream)):
            edited, places = code, spans(code)
            for first, end, new in reversed(list(occurrences(rule, tokens_of(code)))):
                at = slice(places[first][0], places[end - 1][1])
                edited = edited[: at.start] + laid_out(new, code[at]) + edited[at.stop :]
            if edited != code:
                editor = Editor(self.text)
                editor.replace(self.item, edited)
                yield Edit(editor.text, f"Write `{rule.upstream}` as `{rule.target}`.", rule)


# Gives what might remove an error, the best founded first, and nothing for another kind of error.
Rewrite = Callable[[Mismatch], Iterable[Edit]]


def errors_of(tree: PatchedTree) -> list[Diagnostic]:
    options = [
        Diagnostic(Problem.NO_OPTION, str(finding.file), 0, "", str(finding.symbol))
        for finding in unknown_options(tree.target, tree.texts)
    ]
    return [*options, *new_errors(tree)]


def described(error: Diagnostic) -> str:
    place = f"{error.owner} of {error.path}" if error.owner else error.path
    sentence = _SENTENCES[error.problem]
    return sentence.format(*error.types, symbol=error.symbol, place=place, path=error.path)


def fix_errors(context: RewriteContext, start: Proposal, rewrites: Sequence[Rewrite]) -> Proposal:
    """An error that no rewrite removes stays, since the build has the last word."""
    result, errors, trials = start, errors_of(start.tree), 0
    given_up: set[tuple[str, str, str]] = set()
    while error := next((e for e in errors if e.subject not in given_up), None):
        mismatch = Mismatch(context, result.tree, error)
        edits = (edit for rewrite in rewrites for edit in rewrite(mismatch))
        for edit in islice(edits, min(MAX_TRIALS_FOR_ONE, MAX_TRIALS - trials)):
            tree, trials = result.tree.edited({error.path: edit.text}), trials + 1
            if _is_progress(error, edit, errors, after := errors_of(tree)):
                result, errors = _with(result, tree, error, edit), after
                break
        else:
            given_up.add(error.subject)
    return result


def _is_progress(
    error: Diagnostic, edit: Edit, before: Sequence[Diagnostic], after: Sequence[Diagnostic]
) -> bool:
    """One error can hide another, so a new one counts only if it is about what the edit wrote."""
    was, now = ([e.subject for e in errors] for errors in (before, after))
    if now.count(error.subject) >= was.count(error.subject):
        return False
    fresh = [e for e in after if e.subject not in was]
    if error.problem in (Problem.NO_HEADER, Problem.NO_OPTION):
        return not any(e.problem is error.problem for e in fresh)
    wrote = tokens_of(edit.substitution.target) if edit.substitution else ()
    is_guess = edit.substitution is not None and edit.substitution.basis == "guess"
    return not any(
        e.symbol in wrote or e.path != error.path or (is_guess and e.owner == error.owner)
        for e in fresh
    )


def _with(proposal: Proposal, tree: PatchedTree, error: Diagnostic, edit: Edit) -> Proposal:
    note = PlannedEdit(file=error.path, function=error.owner or None, description=edit.description)
    rules = (*proposal.declared.substitutions, *filter(None, [edit.substitution]))
    declared = replace(proposal.declared, substitutions=tuple(dict.fromkeys(rules)))
    return replace(proposal, tree=tree, edits=(*proposal.edits, note), declared=declared)
