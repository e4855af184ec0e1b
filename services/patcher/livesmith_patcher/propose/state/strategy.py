"""Runs every transformation over a fix, so that one attempt deals with all that they can see."""

from collections.abc import Callable

from livesmith_kernel.c.correspondence import Correspondence
from livesmith_kernel.c.refusal import Refused
from livesmith_patcher.propose.context import NotApplicable, Proposal, RewriteContext
from livesmith_patcher.propose.state import callbacks, dropped_waits
from livesmith_patcher.propose.state.data import (
    drains,
    forwarding,
    init_code,
    new_globals,
    pinning,
    slot_types,
    strings,
    tables,
    uncopying,
)
from livesmith_patcher.propose.state.fields.moving import move_fields
from livesmith_patcher.propose.state.interfaces.keep import keep_interfaces
from livesmith_patcher.propose.state.layouts.keep import keep_layouts
from livesmith_patcher.propose.state.work import Work

_RESTRUCTURED = "The fix was restructured for a running kernel. Judge whether that means the same."
# Each leaves alone what is not its kind, and raises Refused for what is and cannot be done.
TRANSFORMATIONS: tuple[Callable[[Work], None], ...] = (
    # The kernel's trace events and exports stay as they are.
    keep_interfaces,
    # Types get their old layout back, and then differ only by the fields that they gain.
    keep_layouts,
    # Those fields move out of the types.
    move_fields,
    # Data and initialisation.
    uncopying.take_back_copies,
    slot_types.fit_slots,
    tables.switch_tables,
    init_code.replay_init_code,
    new_globals.settle_globals,
    # Pointers into the module, and then the callbacks that all of the above have asked for.
    forwarding.of_stored_functions,
    drains.drain_pointers,
    strings.copy_kept_strings,
    pinning.pin_what_is_left,
    callbacks.dispatch,
)


def restructure(context: RewriteContext) -> Proposal:
    if context.tree.rejected:
        raise Refused("A part of the fix does not apply yet.")
    work = Work(context.tree, context.blocks, context.log)
    for transform in TRANSFORMATIONS:
        transform(work)
    if not work.edits:
        raise NotApplicable("No transformation has anything to do with this fix.")
    work.review += dropped_waits.dropped([change for _, change in work.changes()])
    return Proposal(
        work.tree,
        tuple(dict.fromkeys(work.edits)),
        Correspondence(superseded=frozenset(work.superseded)),
        review=tuple(work.review) or (_RESTRUCTURED,),
        reasons=tuple(work.proven),
    )
