"""One round: a plan carried out on the last attempt, and the result put to the checker."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from livesmith_contracts.advice import Rewrite
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import parse
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target
from livesmith_patcher.check.prerequisites import judge_with_prerequisites
from livesmith_patcher.propose.context import NotApplicable, RewriteContext
from livesmith_patcher.propose.registry import STRATEGIES
from livesmith_patcher.relevance import NEVER_COMPILED, may_be_elsewhere, relevance
from livesmith_runtime.text import one_line

_MAX_FAULTS, _MAX_DOUBTS = 3, 40


@dataclass(frozen=True)
class Round:
    tree: PatchedTree
    patch: str
    record: Rewrite


def compiled_part(patch: str, target: Target) -> PatchedTree:
    """As far as this kernel is built from it, or may be under another file's name."""
    patches = parse(patch)
    files = relevance(patches, target)

    def counts(path: str) -> bool:
        is_missing = not NEVER_COMPILED.match(path) and target.read(path) is None
        return files[path].compiled or (is_missing and may_be_elsewhere(path, target))

    return PatchedTree.of([entry for entry in patches if counts(entry.path)], target)


def carry_out(context: RewriteContext, earlier: Collection[str] = ()) -> Round:
    """Raises Refused. `earlier` are the patches that have been tried."""
    strategy = context.plan.strategy
    if strategy is None or strategy not in STRATEGIES:
        raise NotApplicable(f"This patcher has no strategy {strategy}.")
    proposal = STRATEGIES[strategy](context)
    verdict = judge_with_prerequisites(
        context.tree, proposal.tree, proposal.declared, context.prerequisites
    )
    if verdict.faults:
        raise Refused(" ".join(verdict.faults[:_MAX_FAULTS]))
    patch = proposal.tree.diff()
    if not patch:
        raise Refused("Nothing of the fix would be left.")
    if patch in earlier or patch == context.tree.diff():
        raise Refused("The result is a patch that has been tried already.")
    if PatchedTree.of(parse(patch), context.target).rejected:
        raise Refused("A hunk of the result would fit in several places.")
    record = Rewrite(
        strategy=strategy,
        edits=proposal.edits,
        substitutions=verdict.substitutions,
        proven=verdict.shown,
        review=sentences((*proposal.review, *verdict.differences)),
        reasons=proposal.reasons,
    )
    return Round(proposal.tree, patch, record)


def sentences(doubts: Sequence[str]) -> tuple[str, ...]:
    found = list(dict.fromkeys(one_line(doubt, 900) for doubt in doubts))
    if len(found) > _MAX_DOUBTS:
        found[_MAX_DOUBTS:] = [f"There are {len(found) - _MAX_DOUBTS} more: read the whole patch."]
    return tuple(found)
