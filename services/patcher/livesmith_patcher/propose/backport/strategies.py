"""Makes a strategy of a way to place hunks, or of some of the rewrites for compile errors."""

from collections.abc import Callable, Sequence

from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.backport.compiling.errors import (
    Rewrite,
    described,
    errors_of,
    fix_errors,
)
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext

Proposer = Callable[[RewriteContext], Proposal]


def and_then(first: Proposer, rewrites: Sequence[Rewrite]) -> Proposer:
    """The errors that are left are fixed in the same round, which saves a build and an attempt."""
    return lambda context: fix_errors(context, first(context), rewrites)


def fixing(rewrites: Sequence[Rewrite]) -> Proposer:
    def propose(context: RewriteContext) -> Proposal:
        if context.tree.rejected or not (errors := errors_of(context.tree)):
            raise NotApplicable("libclang finds no error that the fix brings.")
        proposal = fix_errors(context, Proposal(context.tree, ()), rewrites)
        if not proposal.edits:
            raise Refused(f"{described(errors[0])} The fix may rely on an earlier commit.")
        return proposal

    return propose
