"""What every proposer is given, and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from livesmith_contracts.advice import PlannedEdit, RewritePlan
from livesmith_contracts.audit import AuditFinding
from livesmith_contracts.prerequisites import Prerequisites
from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.patch import FilePatch
from livesmith_kernel.patched_tree import PatchedTree
from livesmith_kernel.target import Target


class NotApplicable(Refused):
    """The proposer has nothing to do with this failure, so its reason is not worth reporting."""


@dataclass(frozen=True)
class RewriteContext:
    tree: PatchedTree  # the last attempt
    plan: RewritePlan
    # Of the build that failed. A patch can put any text in it.
    log: str = ""
    # The fix as its author wrote it, with the context that a placed hunk no longer has.
    original: Sequence[FilePatch] = ()
    # What the audit had against the last attempt.
    blocks: Sequence[AuditFinding] = ()
    # What the resolver recorded of the kernel that the fix came from.
    prerequisites: Prerequisites = field(default_factory=Prerequisites)

    @property
    def target(self) -> Target:
        return self.tree.target


@dataclass(frozen=True)
class Proposal:
    tree: PatchedTree  # with no rejected hunk left
    edits: tuple[PlannedEdit, ...]
    # The checker reads the proposal through this, and believes none of it.
    declared: Correspondence = field(default_factory=Correspondence)
    # What a person must judge, beyond the differences that the checker finds. Each is a sentence.
    review: tuple[str, ...] = ()
    # What the proposer says in its own favour. It is shown as its word, and decides nothing.
    reasons: tuple[str, ...] = ()
