"""Code that the fix removes or edits, and that the target has only in part."""

from itertools import accumulate

from livesmith_kernel.c.patterns import swap_in, swapped
from livesmith_kernel.c.statements import Form, spelled
from livesmith_patcher.propose.backport.placing.likeness import holds, weight
from livesmith_patcher.propose.backport.placing.rows import JUMPS, Row
from livesmith_patcher.propose.backport.placing.script import Stretch, is_whole
from livesmith_patcher.propose.backport.placing.site import Site

_MAX_QUOTED = 6


def has_an_older_form(site: Site, stretch: Stretch) -> bool:
    """What the target lacks governs nothing that stays, and leaves nothing else in its place."""
    old = site.script.old
    lacking = [i for i in stretch.removed if i not in site.places]
    if all(old[i].declares for i in lacking) or not old[lacking[0]].is_c:
        return False
    if not any(weight(old[i]) > 0.5 for i in stretch.removed if i in site.places):
        return False
    if sum(old[i].balance for i in lacking) or old[stretch.removed[-1]].awaits_body:
        return False
    for i in lacking:
        above, below = site.around(i)
        if above is None or below is None or not _may_differ(old[i]):
            return False
        own = site.source.code[site.places[above] + 1 : site.places[below]]
        if own and not (_is_in_a_removed_block(site, stretch, i) and is_whole(own)):
            return False
        if not all(_may_differ(row) and row.form is not Form.LABEL for row in own):
            return False
    return True


def _may_differ(row: Row) -> bool:
    return not (row.is_directive or holds([row]))


def _is_in_a_removed_block(site: Site, stretch: Stretch, index: int) -> bool:
    rows = [(i, site.script.old[i]) for i in stretch.removed if i in site.places]
    above = list(accumulate(row.balance for i, row in rows if i < index))
    below = list(accumulate(row.balance for i, row in rows if i > index))
    return bool(above and below) and above[-1] > min(0, *above) and min(below) < 0


def in_their_place(site: Site, stretch: Stretch) -> list[int]:
    """The target's rows that stand where the removed ones that it lacks would."""
    gaps = (site.around(i) for i in stretch.removed if i not in site.places)
    spans = {(site.places[a], site.places[b]) for a, b in gaps if a is not None and b is not None}
    return [j for low, high in sorted(spans) for j in range(low + 1, high)]


def is_a_later_use(site: Site, old: Row, new: Row) -> bool:
    """The fix swaps an operand in a statement, and the function has no use of it left to swap."""
    swap = swap_in(old.tokens, new.tokens)
    if not swap or old.form is not Form.SIMPLE or old.tokens[0] in JUMPS or holds([old, new]):
        return False
    changed = {site.places.get(i) for i in site.script.touched}
    rows = [site.source.code[j] for j in site.source.items.get(old.owner, ()) if j not in changed]
    if not old.owner or not rows or any(swapped(r.tokens, *swap) != r.tokens for r in rows):
        return False
    site.review.append(
        f"The fix turns `{old}` into `{new}`. That is left out, as the target's {old.owner} has "
        f"no such statement, and no other use of `{spelled(swap[0])}`."
    )
    return True


def doubt(site: Site, stretch: Stretch) -> str:
    there = [site.places[i] for i in stretch.removed if i in site.places]
    present = [site.source.code[j] for j in sorted([*there, *in_their_place(site, stretch)])]
    lacking = [site.script.old[i] for i in stretch.removed if i not in site.places]
    return (
        f"The target has an older form of what the fix removes: it has {_quoted(present)}, which "
        f"goes, and lacks {_quoted(lacking)}. Judge whether the fix relies on the commit that "
        "brought that."
    )


def _quoted(rows: list[Row]) -> str:
    return f"`{' '.join(map(str, rows[:_MAX_QUOTED]))}{' ...' * (len(rows) > _MAX_QUOTED)}`"
