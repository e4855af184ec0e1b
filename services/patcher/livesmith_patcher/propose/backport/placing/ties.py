"""Which neighbour added rows belong with, where the target has its own between the two."""

from collections.abc import Sequence

from livesmith_kernel.c.statements import Form
from livesmith_patcher.propose.backport.placing.likeness import holds
from livesmith_patcher.propose.backport.placing.order import variables
from livesmith_patcher.propose.backport.placing.rows import JUMPS, Row
from livesmith_patcher.propose.backport.placing.script import Stretch
from livesmith_patcher.propose.backport.placing.site import Site


def cut_by_tie(
    site: Site, stretch: Stretch, cuts: Sequence[int], added: Sequence[Row]
) -> int | None:
    """Right beside the neighbour that they are tied to, so under the same locks. For review."""
    at, rows = stretch.at, site.source.code
    own = rows[cuts[0] : cuts[-1]]
    if not added[0].is_c or (tied := _tied(site, stretch, added)) not in site.places:
        return None
    on_top = tied < at
    cut = site.places[tied] + on_top
    if cut not in cuts or any(row.is_directive for row in own) or _clash(added, own, on_top):
        return None
    if any(row.form is Form.LABEL for row in own):
        return None
    near, far = ("after", "before") if on_top else ("before", "after")
    site.review.append(
        f"`{added[0]}` is put right {near} `{site.at(tied)}`, as in the fix, and so {far} the "
        f"target's own `{own[0 if on_top else -1]}`, which the fix does not have there."
    )
    return cut


def _tied(site: Site, stretch: Stretch, added: Sequence[Row]) -> int:
    """The one neighbour with a variable in common, or the one such in their paragraph. Or -1."""
    old, at = site.script.old, stretch.at
    used = {name for row in added for name in variables(row.tokens)}
    edges = {at - 1: stretch.new[0], at: stretch.new[-1]}
    related = [i for i in edges if 0 <= i < len(old) and used & variables(old[i].tokens)]
    close = [i for i in related if edges[i].text.strip()]
    found = close or ([] if _exits(added) else related)
    return found[0] if len(found) == 1 else -1


def _clash(added: Sequence[Row], own: Sequence[Row], on_top: bool) -> bool:
    """What is held must not depend on the guess, nor a value be used before it is there."""
    if (holds(own) and (_exits(added) or holds(added))) or (holds(added) and _exits(own)):
        return True
    first, second = (added, own) if on_top else (own, added)
    declared = {name for row in second for name in row.declared}
    assigned = {row.tokens[0] for row in second if row.tokens[1:2] == ("=",)}
    return any((declared | assigned) & variables(row.tokens) for row in first)


def _exits(rows: Sequence[Row]) -> bool:
    return any(token in JUMPS for row in rows for token in row.tokens)
