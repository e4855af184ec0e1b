"""Adapts a fix as far as the source alone can tell, whether or not the target compiles it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from livesmith_contracts.advice import Rewrite, RewritePlan, Strategy
from livesmith_contracts.analysis import HunkState
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import FilePatch, parse
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.backport.calls.foresee import foreseen
from livesmith_patcher.propose.context import NotApplicable, RewriteContext
from livesmith_patcher.round import Round, carry_out

_MAX_ROUNDS = 12
_NO_KERNEL_CODE = re.compile(r"Documentation/|tools/testing/|samples/|MAINTAINERS$")
_MENDED_BY = {
    ReasonCode.API_MISMATCH: (Strategy.ADAPT_API,),
    ReasonCode.TYPE_MISMATCH: (Strategy.RENAME_HELPER, Strategy.ADAPT_API),
    ReasonCode.MISSING_API_OR_INCLUDE: (
        Strategy.RENAME_HELPER,
        Strategy.ADD_INCLUDE,
        Strategy.COPY_PREREQUISITE,
    ),
    ReasonCode.FIELD_MISMATCH: (Strategy.FOLLOW_FIELD,),
    ReasonCode.UNKNOWN_OPTION: (Strategy.ADAPT_CONDITIONAL,),
}


@dataclass(frozen=True)
class Adaptation:
    # None where it was refused, and empty where the target has the fix.
    patch: str | None
    rewrites: tuple[Rewrite, ...] = ()
    refusal: str | None = None
    # Documentation, selftests and the like, in which a hunk does not fit and is dropped.
    left_out: tuple[str, ...] = ()

    @property
    def doubts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(doubt for made in self.rewrites for doubt in made.review))


def adapt(
    patch: str,
    target: Target,
    *,
    placing_only: bool = False,
    prerequisites: Prerequisites | None = None,
) -> Adaptation:
    """Raises PatchError for a damaged patch. Each round takes every unit that needs it."""
    original = parse(patch)
    tree = PatchedTree.of(original, target)
    if not tree.changed and all(m.state is HunkState.ALREADY_APPLIED for m in tree.rejected):
        doubt = next(iter(judge(tree, PatchedTree(target, {})).differences), None)
        return Adaptation(None, refusal=doubt) if doubt else Adaptation("")
    aside = [rejected for rejected in tree.rejected if _NO_KERNEL_CODE.match(rejected.path)]
    aside = aside if len(aside) < len(tree.rejected) or tree.changed else []
    tree, rounds = tree.edited({}, aside), list[Round]()
    while (tree.rejected or not placing_only) and (options := list(_options(tree))):
        try:
            if len(rounds) == _MAX_ROUNDS:
                raise Refused(f"It still does not fit after {_MAX_ROUNDS} rounds.")
            rounds.append(
                _first_that_works(tree, options, rounds, original, prerequisites or Prerequisites())
            )
        except Refused as refusal:
            return Adaptation(None, tuple(entry.record for entry in rounds), str(refusal))
        tree = rounds[-1].tree
    dropped = tuple(dict.fromkeys(rejected.path for rejected in aside))
    return Adaptation(tree.diff(), tuple(entry.record for entry in rounds), left_out=dropped)


def _options(tree: PatchedTree) -> Iterator[tuple[Strategy, str | None]]:
    """The strategies for the first thing that is wrong, each with the symbol at fault."""
    if tree.rejected:
        yield from ((Strategy.PLACE_HUNKS, None), (Strategy.FOLLOW_FILE, None))
    elif found := foreseen(tree):
        yield from ((strategy, found[0].symbol) for strategy in _MENDED_BY[found[0].code])


def _first_that_works(
    tree: PatchedTree,
    options: Sequence[tuple[Strategy, str | None]],
    rounds: Sequence[Round],
    original: Sequence[FilePatch],
    prerequisites: Prerequisites,
) -> Round:
    refusals = []
    for strategy, symbol in options:
        plan = RewritePlan(
            attempt_index=len(rounds) + 2,
            input_failure="",
            target_change_id=None,
            strategy=strategy,
            symbol=symbol,
            reason="The source shows that the fix does not fit.",
            semantic_must_keep=("every statement of the fix, on its path",),
        )
        try:
            return carry_out(
                RewriteContext(tree, plan, original=original, prerequisites=prerequisites),
                [entry.patch for entry in rounds],
            )
        except Refused as refusal:
            refusals.append(refusal)
    telling = [str(refusal) for refusal in refusals if not isinstance(refusal, NotApplicable)]
    raise Refused(" ".join(dict.fromkeys(telling))) if telling else refusals[0]
