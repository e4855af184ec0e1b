"""How a rewritten patch is meant to correspond to the fix, in its author's own account."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from livesmith_contracts.advice import Substitution


@dataclass(frozen=True)
class Correspondence:
    # The patch's way to write an expression of the fix, as an older call or a shadow variable.
    substitutions: tuple[Substitution, ...] = ()
    # For a file of the fix, the one that has its code in the target.
    moved_files: Mapping[str, str] = field(default_factory=dict)
    # Set by a workaround for kpatch that copies code: the file and name of each original.
    copied: tuple[tuple[str, str], ...] | None = None
    # Set by the workaround that keeps static local variables which the fix drops.
    keeps_static_locals: bool = False
    # Set by the workaround for IBT: the functions for whose address a wrapper's stands.
    wrapped: tuple[str, ...] = ()
    # Functions and macros that the fix calls or changes, whose work the patch does in another way.
    superseded: frozenset[str] = frozenset()
