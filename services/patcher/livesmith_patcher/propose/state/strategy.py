"""Runs every transformation over a fix, so that one attempt deals with all that they can see."""

from collections.abc import Callable

from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext
from livesmith_patcher.propose.state import callbacks, transitions
from livesmith_patcher.propose.state.candidate import Candidate
from livesmith_patcher.propose.state.data import (
    drains,
    init_code,
    kept_strings,
    new_globals,
    pinning,
    tables,
)
from livesmith_patcher.propose.state.fields.placement import move_fields
from livesmith_patcher.propose.state.interfaces import events, exports, linkage
from livesmith_patcher.propose.state.layouts import old_layout

_RESTRUCTURED = "The fix was restructured for a running kernel. Judge whether that means the same."
# Each leaves alone what is not its kind, and raises Refused for what is and cannot be done.
TRANSFORMATIONS: tuple[Callable[[Candidate], None], ...] = (
    # The kernel's trace events and exports stay as they are.
    events.silence_events,
    linkage.keep_linkage,
    exports.keep_exports,
    # Types get their old layout back, and then differ only by the fields that they gain.
    old_layout.keep_layouts,
    # Those fields move out of the types.
    move_fields,
    # Data and initialisation.
    tables.switch_tables,
    init_code.replay_init_code,
    new_globals.settle_globals,
    # Pointers into the module, and then the callbacks that all of the above have asked for.
    drains.drain_pointers,
    kept_strings.copy_kept_strings,
    pinning.pin_what_is_left,
    callbacks.dispatch,
)


def restructure(context: RewriteContext) -> Proposal:
    if context.tree.rejected:
        raise Refused("A part of the fix does not apply yet.")
    candidate = Candidate(context.tree, context.blocks)
    for transform in TRANSFORMATIONS:
        transform(candidate)
    if not candidate.edits:
        raise NotApplicable("No transformation has anything to do with this fix.")
    old_layout.leave_unchanged_files(candidate)
    candidate.review += transitions.dropped_waits([change for _, change in candidate.changes()])
    return Proposal(
        candidate.tree,
        tuple(dict.fromkeys(candidate.edits)),
        Correspondence(tuple(candidate.mappings), superseded=frozenset(candidate.superseded)),
        review=tuple(candidate.review) or (_RESTRUCTURED,),
        reasons=tuple(candidate.reasons),
    )
