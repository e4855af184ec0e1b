"""What makes it wrong to add rows, although there is a place for them."""

from collections.abc import Collection, Sequence

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.patterns import token_edits
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_kernel.c.tokens import Tokens
from livesmith_patcher.propose.backport.placing.likeness import is_lock, weight
from livesmith_patcher.propose.backport.placing.order import Order, order
from livesmith_patcher.propose.backport.placing.rows import TOP_LEVEL, Row
from livesmith_patcher.propose.backport.placing.script import is_whole
from livesmith_patcher.propose.backport.placing.site import Site

# Within this many rows of its place, a statement like the added one may be the same fix.
_NEAR = 8


def has_already(site: Site, at: int, added: Sequence[Row], leaving: Collection[Tokens]) -> bool:
    """Whether the target has these rows at their place. Nearby is neither yes nor no."""
    rows, first, keys = site.source.code, added[0], [row.key for row in added]
    if not is_whole(added) or all(key in leaving for key in keys):
        return False
    low, high = (None if i is None else site.places[i] for i in site.around(at))
    for j, row in enumerate(rows):
        found = range(j, j + len(keys))
        if row.key != first.key or [r.key for r in rows[j : found.stop]] != keys:
            continue
        if site.taken.intersection(found):
            continue
        is_item = first.is_c and not first.indent and (first.declares or row.owner == TOP_LEVEL)
        is_local = row.owner in site.owners and row.indent == first.indent == 1
        if (is_item and not row.conditionals) or (is_local and all(r.declares for r in added)):
            return True
        distance = min((abs(j - k) for k in (low, high) if k is not None), default=_NEAR + 1)
        between = (low is None or low < j) and (high is None or j < high)
        if between and (None not in (low, high) or distance <= len(keys)):
            return True
        level = row.indent == first.indent + site.shift(at)
        near = distance <= _NEAR and level and _in_one_block(rows, j, low or high or 0)
        if near and first.is_c and sum(map(weight, added)) >= 1:
            raise Refused(f"the target has `{first}` already, at another place")
    return False


def _in_one_block(rows: Sequence[Row], j: int, k: int) -> bool:
    return all(row.indent >= rows[j].indent for row in rows[min(j, k) + 1 : max(j, k)])


def check_locks(added: Sequence[Row], rules: Sequence[Substitution]) -> None:
    """Half of a pair in the target's way, and half in the fix's, would be neither."""
    taken = [rule for rule in rules if "(" in rule.upstream]
    locks = {rule.upstream.partition("(")[2] for rule in taken}
    forms = {rule.target.partition("(")[0] for rule in taken}
    for row in added:
        name, _, lock = str(row).removesuffix(";").partition("(")
        if is_lock(name) and lock in locks and name not in forms:
            raise Refused(f"the target takes the lock of `{row}` in another way")


def check_carried(removed: Tokens, theirs: Row, added: Sequence[Row]) -> None:
    """The added rows may repeat the very part of a removed one that the target has otherwise."""
    for start, end, _ in token_edits(removed, theirs.tokens):
        part = removed[max(start - 1, 0) : end + 1]
        if len(part) > 1 and any(" ".join(part) in " ".join(row.tokens) for row in added):
            raise Refused(f"the fix keeps `{spelled(part)}`, where the target has `{theirs}`")


def check_move(site: Site, added: Sequence[Row], cut: int) -> None:
    """A statement that the fix moves would also pass those that only the target has."""
    keys, rows = {row.key for row in added}, site.source.code
    for i in site.places.keys() - site.script.kept.keys():
        row = site.script.old[i]
        passed = set(range(*sorted((site.places[i], cut)))) - site.taken
        own = [rows[j] for j in sorted(passed) if not rows[j].declares]
        if row.key not in keys or weight(row) < 1 or not own:
            continue
        if is_lock(row.tokens[0]):
            raise Refused(f"`{row}` would move past the target's `{own[0]}`")
        if order([row], own) is not Order.EITHER:
            site.review.append(f"`{row}` moves past the target's `{own[0]}`.")
