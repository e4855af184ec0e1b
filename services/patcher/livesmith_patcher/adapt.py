"""Adapts a fix as far as the source alone can tell, whether or not the target compiles it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_contracts.advice import Rewrite, RewritePlan, Strategy
from livesmith_contracts.analysis import HunkState
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.types.diagnostics import unread_files
from livesmith_kernel.patch import FilePatch, parse
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target
from livesmith_patcher.check.judge import judge
from livesmith_patcher.propose.backport.compiling.errors import errors_of
from livesmith_patcher.propose.context import NotApplicable, RewriteContext
from livesmith_patcher.propose.registry import ERROR_REWRITES
from livesmith_patcher.round import Round, carry_out

_MAX_ROUNDS = 12
_NO_KERNEL_CODE = re.compile(r"Documentation/|tools/testing/|samples/|MAINTAINERS$")
_PLACING = (Strategy.PLACE_HUNKS, Strategy.FOLLOW_FILE)
_COMPILING = (*dict(ERROR_REWRITES), Strategy.COPY_PREREQUISITE)


@dataclass(frozen=True)
class Adaptation:
    # None where it was refused, and empty where the target has the fix.
    patch: str | None
    rewrites: tuple[Rewrite, ...] = ()
    refusal: str | None = None
    # Documentation, selftests and the like, in which a hunk does not fit and is dropped.
    left_out: tuple[str, ...] = ()
    # C files that libclang cannot read for this target, such as another architecture's.
    unread: tuple[str, ...] = ()

    @property
    def doubts(self) -> tuple[str, ...]:
        found = [doubt for made in self.rewrites for doubt in made.review]
        for path in self.unread if self.rewrites else ():
            found.append(f"Nothing has compiled {path}, so the target may lack a name in it.")
        return tuple(dict.fromkeys(found))


def adapt(patch: str, target: Target, *, prerequisites: Prerequisites | None = None) -> Adaptation:
    """Raises PatchError for a damaged patch. libclang stands in for the builds of a run."""
    original = parse(patch)
    tree = PatchedTree.of(original, target)
    if not tree.changed and all(m.state is HunkState.ALREADY_APPLIED for m in tree.rejected):
        doubt = next(iter(judge(tree, PatchedTree(target, {})).differences), None)
        return Adaptation(None, refusal=doubt) if doubt else Adaptation("")
    aside = [rejected for rejected in tree.rejected if _NO_KERNEL_CODE.match(rejected.path)]
    aside = aside if len(aside) < len(tree.rejected) or tree.changed else []
    tree, rounds = tree.edited({}, aside), list[Round]()
    try:
        while tree.rejected or errors_of(tree):
            if len(rounds) == _MAX_ROUNDS:
                raise Refused(f"It still does not fit after {_MAX_ROUNDS} rounds.")
            rounds.append(
                _first_that_works(tree, rounds, original, prerequisites or Prerequisites())
            )
            tree = rounds[-1].tree
        unread = tuple(unread_files(tree))
    except Refused as refusal:
        return Adaptation(None, tuple(entry.record for entry in rounds), str(refusal))
    return Adaptation(
        tree.diff(),
        tuple(entry.record for entry in rounds),
        left_out=tuple(dict.fromkeys(rejected.path for rejected in aside)),
        unread=unread,
    )


def _first_that_works(
    tree: PatchedTree,
    rounds: Sequence[Round],
    original: Sequence[FilePatch],
    prerequisites: Prerequisites,
) -> Round:
    refusals, symbol = [], None if tree.rejected else errors_of(tree)[0].symbol
    for strategy in _PLACING if tree.rejected else _COMPILING:
        plan = RewritePlan(
            attempt_index=len(rounds) + 2,
            input_failure="",
            target_change_id=None,
            strategy=strategy,
            symbol=symbol,
            reason="The source shows that the fix does not fit.",
            semantic_must_keep=("every statement of the fix, on its path",),
        )
        context = RewriteContext(tree, plan, original=original, prerequisites=prerequisites)
        try:
            return carry_out(context, [entry.patch for entry in rounds])
        except Refused as refusal:
            refusals.append(refusal)
    telling = [str(refusal) for refusal in refusals if not isinstance(refusal, NotApplicable)]
    raise Refused(" ".join(dict.fromkeys(telling))) if telling else refusals[0]
