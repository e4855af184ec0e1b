"""Where added rows go, given the rows around them that the target has too."""

from collections.abc import Sequence
from itertools import pairwise

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import Form
from livesmith_patcher.propose.backport.placing.likeness import is_lock, is_reference, weight
from livesmith_patcher.propose.backport.placing.order import (
    Order,
    order,
    top_level_order,
    variables,
)
from livesmith_patcher.propose.backport.placing.rows import JUMPS, TOP_LEVEL, Row, code
from livesmith_patcher.propose.backport.placing.script import Script, Stretch, is_whole
from livesmith_patcher.propose.backport.placing.site import Site, owner_of
from livesmith_patcher.propose.backport.placing.ties import cut_by_tie

# A cut is a place between two rows of the target's code, by the index of the second.


def cut_for(site: Site, stretch: Stretch, added: Sequence[Row]) -> int:
    script, at = site.script, stretch.at
    above, below = site.around(at)
    owner = owner_of(stretch, script)
    if owner == TOP_LEVEL and (not at or script.old[at - 1].ends_item):
        return _at_top_level(site, above, below, added)
    if owner and site.owners and all(row.declares for row in added) and not _is_tight(site, at):
        return _among_declarations(site, stretch, added)
    on_top, on_bottom = above == at - 1, below == at
    if added[-1].awaits_body:
        return _over_its_body(site, at, added)
    if not is_whole(added) and not (on_bottom if added[-1].balance > 0 else on_top):
        raise Refused(f"the target lacks the statement that `{added[0]}` opens or closes on")
    if above is None or below is None:
        return _beside_one(site, stretch, added)
    cuts = range(site.places[above] + 1, site.places[below] + 1)
    anchors = [i for i, tight in ((above, on_top), (below, on_bottom)) if tight] or [above, below]
    fitting = [cut for cut in cuts if _has_the_shape(site, at, cut, anchors, added)]
    if not fitting:
        raise Refused(f"the blocks around `{added[0]}` differ")
    _check_lost_rows(site, range(above + 1, below), added)
    if len(fitting) == 1:
        return fitting[0]
    if not is_whole(added):
        if on_top and at > 1 and script.old[at - 2].awaits_body and fitting[0] == cuts[0]:
            return cuts[0]  # the brace that closes a body which had none
        raise Refused(f"the target has statements of its own where `{added[0]}` opens or closes")
    if on_top and on_bottom:
        on_top, on_bottom = _ties(script, at, added)
    if on_top != on_bottom and (pinned := cuts[0] if on_top else cuts[-1]) in fitting:
        # The rows between are the target's form of those that the hunk has there.
        passed = site.source.code[fitting[0] : fitting[-1]]
        if order(added, passed) not in (Order.EITHER, Order.BEFORE if on_top else Order.AFTER):
            site.review.append(f"The statements beside `{added[0]}` are not those of the fix.")
        return pinned
    try:
        return choose(site, fitting, added, late=False)
    except Refused:
        if (tied := cut_by_tie(site, stretch, fitting, added)) is None:
            raise
        return tied


def _over_its_body(site: Site, at: int, added: Sequence[Row]) -> int:
    """An added `if` without a brace governs the next row, so that row alone gives its place."""
    cut = site.places.get(at)
    if cut is None or not _has_the_shape(site, at, cut, [at], added):
        raise Refused(f"the target does not have the statement that `{added[-1]}` is to govern")
    return cut


def _ties(script: Script, at: int, added: Sequence[Row]) -> tuple[bool, bool]:
    """Whether the added rows are one edit with the row above, and with the row below.

    So they are if the fix changes that row, or puts a lock or an unlock on either side of it.
    """

    def is_half(rows: Sequence[Row]) -> bool:
        return len(rows) == 1 and is_lock(rows[0].tokens[0])

    halves = {s.at for s in script.stretches if is_half(added) and is_half(code(s.new))}
    return at - 1 in script.touched or at - 1 in halves, at in script.touched or at + 1 in halves


def choose(
    site: Site, cuts: Sequence[int], added: Sequence[Row], *, late: bool, top: bool = False
) -> int:
    """Among places that differ only in which of the target's rows come first."""
    rows = site.source.code
    if not added[0].is_c:
        raise Refused(f"the target has lines of its own where `{added[0]}` goes")
    levels = {cut: rows[cut - 1].conditionals if cut else 0 for cut in cuts}
    cuts = [cut for cut in cuts if levels[cut] == min(levels.values())]
    first, last = 0, len(cuts) - 1
    for number, (start, end) in enumerate(pairwise(cuts)):
        needed = (top_level_order if top else order)(added, rows[start:end])
        if needed in (Order.AFTER, Order.UNKNOWN):
            first = number + 1
        if needed in (Order.BEFORE, Order.UNKNOWN):
            last = min(last, number)
        if first > last:
            raise Refused(
                f"nothing shows whether `{added[0]}` goes before or after `{rows[start]}`"
            )
    return cuts[last if late else first]


def _is_tight(site: Site, at: int) -> bool:
    return at - 1 in site.places and site.places.get(at) == site.places[at - 1] + 1


def _has_the_shape(
    site: Site, at: int, cut: int, anchors: Sequence[int], added: Sequence[Row]
) -> bool:
    """The same block as in the fix, and as much a body, an `else` or dead code as there."""
    old, rows = site.script.old, site.source.code
    if not 0 < cut <= len(rows):
        return not added[0].is_c or not at
    depth = old[at - 1].depth if at else 0

    def drift(i: int) -> int:
        """Seen from the side of the anchor that faces the place."""
        ours, theirs = old[i], site.at(i)
        return theirs.depth - ours.depth - (theirs.balance - ours.balance) * (i >= at)

    if any(rows[cut - 1].depth != depth + drift(i) for i in anchors):
        return False
    if at in site.places and _is_else(old[at]) != (cut < len(rows) and _is_else(rows[cut])):
        return False
    if at not in site.places and cut < len(rows) and _is_else(rows[cut]):
        return False
    opens = at >= len(old) or not old[at].declares
    if opens and cut < len(rows) and rows[cut].declares and _is_code(added[-1]):
        return False
    ours, theirs = old[at - 1] if at else None, rows[cut - 1]
    if theirs.awaits_body != bool(ours and ours.awaits_body):
        return False
    if (
        (theirs.in_macro and not theirs.ends_item) != added[0].in_macro
        and ours
        and not ours.ends_item
    ):
        return False
    indent = next((row.indent for row in added if row.form is not Form.LABEL), 1)
    shift = site.at(anchors[0]).indent - old[anchors[0]].indent
    return ours is None or _ends_the_path(ours, indent) == _ends_the_path(theirs, indent + shift)


def _is_code(row: Row) -> bool:
    return not (row.declares or row.is_directive or row.balance > 0)


def _is_else(row: Row) -> bool:
    return row.tokens[0] == "else"


def _ends_the_path(row: Row, indent: int) -> bool:
    return row.tokens[0] in JUMPS and row.indent <= indent


def _check_lost_rows(site: Site, lost: range, added: Sequence[Row]) -> None:
    """Rows beside the place that only the fix's kernel has may be what the added ones rely on."""
    used = {name for row in added for name in variables(row.tokens)}
    for row in (site.script.old[i] for i in lost if i not in site.doubtful):
        if is_lock(row.tokens[0]) or is_reference(row.tokens[0]):
            raise Refused(f"the target lacks `{row}`, beside which the fix adds code")
        if row.form is Form.LABEL or row.is_directive:
            site.review.append(f"The target lacks `{row}`, beside which the fix adds code.")
        elif "=" in row.tokens and row.tokens[0] in used and row.tokens[1] == "=":
            site.review.append(f"The target lacks `{row}`, and the fix uses that variable.")


def _beside_one(site: Site, stretch: Stretch, added: Sequence[Row]) -> int:
    """The hunk's context is in the target on one side only."""
    old, at = site.script.old, stretch.at
    anchor, other = (at - 1, at) if at - 1 in site.places else (at, at - 1)
    if anchor not in site.places:
        raise Refused(f"the target has neither of the statements beside `{added[0]}`")
    cut = site.places[anchor] + (anchor < at)
    if not _has_the_shape(site, at, cut, [anchor], added):
        raise Refused(f"the blocks around `{added[0]}` differ")
    if 0 <= other < len(old):
        lost, body = old[other], site.source.body(site.at(anchor).owner)
        if weight(lost) > 1 and any(row.key == lost.key for row in body):
            raise Refused(f"`{added[0]}` belongs beside two statements that the target has apart")
        _check_lost_rows(site, range(other, other + 1), added)
        if not lost.declares:
            site.review.append(f"The target lacks `{lost}`, beside which the fix adds code.")
    return cut


def _among_declarations(site: Site, stretch: Stretch, added: Sequence[Row]) -> int:
    """Those that open its block, or the members of its type."""
    rows, old, at = site.source.code, site.script.old, stretch.at
    near = [i for i in (at - 1, at) if i in site.places and (old[i].declares or old[i].balance > 0)]
    near = [i for i in near if i < at or old[i].declares]
    if near:
        start = wanted = site.places[near[0]] + (near[0] < at)
    elif added[0].indent == 1 and len(site.owners) == 1:
        openings = [j for j in site.source.items[site.owners[0]] if rows[j].text.startswith("{")]
        if len(openings) != 1:
            raise Refused(f"the target has neither of the rows beside `{added[0]}`")
        start = wanted = openings[0] + 1
    else:
        raise Refused(f"the target has neither of the statements beside `{added[0]}`")
    end = start
    while end < len(rows) and rows[end].declares:
        end += 1
    while start and rows[start - 1].declares:
        start -= 1
    cuts = range(start, end + 1)
    first, last = (choose(site, cuts, added, late=late) for late in (False, True))
    return min(max(wanted, first), last)


def _at_top_level(site: Site, above: int | None, below: int | None, added: Sequence[Row]) -> int:
    rows = site.source.code
    if above is None and below is None:
        raise Refused(f"the target has none of the items around `{added[0]}`")
    low = 0 if above is None else site.places[above] + 1
    high = len(rows) if below is None else site.places[below]
    cuts = [cut for cut in range(low, high + 1) if not cut or rows[cut - 1].ends_item]
    if low == high and (cuts or not is_whole(added)):
        return low
    if not cuts or not is_whole(added):
        raise Refused(f"the items around `{added[0]}` differ")
    if above is None or below is None:
        return cuts[-1 if above is None else 0]
    return choose(site, cuts, added, late=False, top=True)
