"""Decides in which function of a file a hunk belongs, and whether it is like enough there."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import Form
from livesmith_patcher.propose.backport.placing.align import Alignment, Source, align
from livesmith_patcher.propose.backport.placing.likeness import likeness, weight
from livesmith_patcher.propose.backport.placing.order import variables
from livesmith_patcher.propose.backport.placing.rows import TOP_LEVEL, Row, code
from livesmith_patcher.propose.backport.placing.script import Script, Stretch

MIN_SIMILARITY = 0.65
# Outside the function that the fix names, little but likeness speaks for a place.
MIN_SIMILARITY_ELSEWHERE = 0.85
# For a hunk that one neighbour places, and how alike that neighbour must be.
_MIN_SIMILARITY_ANCHORED, _FIRM = 0.35, 0.8
_MIN_EVIDENCE_ELSEWHERE = 3.0
# A second place with this share of the best one's score fits too.
_RIVAL = 0.85
# The function that the @@ line names is context too, and counts as a short statement.
_LABEL_WEIGHT = 1.0


class NotHere(Refused):
    """The file does not have the code at all, so another may."""


class TwoPlaces(Refused):
    """The hunk fits twice, at least until another hunk has changed one of the places."""


@dataclass(frozen=True)
class Site:
    script: Script
    source: Source
    places: dict[int, int]
    doubtful: frozenset[int]
    # The target's functions, types and tables that the hunk changes.
    owners: tuple[str, ...]
    similarity: float
    review: list[str] = field(default_factory=list)
    # Whether only a comment tells it from a second place.
    has_twin: bool = False

    def at(self, index: int) -> Row:
        return self.source.code[self.places[index]]

    def around(self, at: int) -> tuple[int | None, int | None]:
        """The nearest old rows above and below this place that the target has."""
        above = max((i for i in self.places if i < at), default=None)
        return above, min((i for i in self.places if i >= at), default=None)

    def shift(self, at: int) -> int:
        """How much deeper the target is indented there."""
        old = self.script.old
        near = [i for i in self.places if old[i].indent and old[i].line]
        i = min(near, key=lambda i: abs(i - at + 0.25), default=None)
        return 0 if i is None else self.at(i).indent - old[i].indent

    @cached_property
    def taken(self) -> set[int]:
        return set(self.places.values())

    @property
    def pairs(self) -> list[tuple[Row, Row]]:
        return [(self.script.old[i], self.at(i)) for i in sorted(self.places)]


def find(script: Script, source: Source, *, by_neighbour: bool = False) -> Site:
    named = _changed_owners(script) - {None, TOP_LEVEL}
    absent = sorted(str(name) for name in named if name not in source.items)
    if not absent:
        allowed = _allowed(script, source)
        site = _site(script, source, align(script, source, allowed))
        is_like = site.similarity >= MIN_SIMILARITY or _needs_no_context(site)
        if not (is_like and site.places.keys() >= set(script.touched)):
            moved = _site(script, source, align(script, source, allowed, favour=20))
            if _only_moved(moved):
                where = ", ".join(moved.owners)
                moved.review.append(f"The changed lines stand elsewhere in {where}.")
                return _with_unknown_function(moved)
        if is_like:
            return _with_unknown_function(site)
    if len(named) == 1 and (other := _in_another_function(script, source, str(*named))):
        return other
    if absent:
        raise NotHere(f"the file has no {absent[0]}")
    if by_neighbour and named and (anchors := _anchors(site)):
        site.review.append(
            f"Only {site.similarity:.0%} of the fix's context is in {', '.join(site.owners)}. "
            f"The added lines are placed by {', '.join(f'`{row}`' for row in anchors)}."
        )
        return site
    if by_neighbour and (pairs := _pairs_around(site)):
        site.review.append(
            f"Only {site.similarity:.0%} of the fix's context is in {', '.join(site.owners)}. The "
            f"added lines go between {', '.join(f'`{a}` and `{b}`' for a, b in pairs)}, which "
            "follow each other nowhere else in the file."
        )
        return _with_unknown_function(site)
    refusal = Refused if named else NotHere
    raise refusal(f"its similarity is {site.similarity:.2f}, and {MIN_SIMILARITY} is needed")


def owner_of(stretch: Stretch, script: Script) -> str | None:
    """What the place lies in, before the fix."""
    if stretch.at:
        above = script.old[stretch.at - 1]
        return TOP_LEVEL if above.ends_item else above.owner
    below = script.old[0] if script.old else None
    return below.owner if below and not re.match(r"\w.*[^:\n]$", below.text) else TOP_LEVEL


def _changed_owners(script: Script) -> set[str | None]:
    adding = [stretch for stretch in script.stretches if code(stretch.new) and not stretch.removed]
    return {script.old[i].owner for i in script.touched} | {owner_of(s, script) for s in adding}


def _allowed(script: Script, source: Source, anywhere: str | None = None) -> list[Sequence[int]]:
    """A row stays in its function. Where the @@ line has only a goto label, in one with that."""
    everything = range(len(source.code))
    labelled = [j for name in _with_label(script, source) for j in source.items[name]]

    def of(row: Row) -> Sequence[int]:
        is_cut_head = row.cut and row.line and not row.indent
        if row.is_directive or is_cut_head or (anywhere and row.owner == anywhere):
            return everything
        return (labelled or everything) if row.owner is None else source.items.get(row.owner, ())

    return [of(row) for row in script.old]


def _with_label(script: Script, source: Source) -> set[str | None]:
    label = (script.label.partition(":")[0], ":")
    return {row.owner for row in source.code if row.tokens[:2] == label}


def _site(script: Script, source: Source, found: Alignment) -> Site:
    changed = _changed_owners(script)
    inside = [i for i, row in enumerate(script.old) if row.owner in changed] or range(
        len(script.old)
    )
    touched = script.touched
    # A declaration that only one side has says nothing about the statements around it.
    counted = [i for i in inside if i in found.places or i in touched or not script.old[i].declares]
    total = sum(weight(script.old[i]) for i in counted)
    alike = sum(
        weight(script.old[i]) * likeness(script.old[i], source.code[found.places[i]])
        for i in counted
        if i in found.places
    )
    if script.old and script.old[0].owner in changed & source.items.keys() - {None, TOP_LEVEL}:
        total, alike = total + _LABEL_WEIGHT, alike + _LABEL_WEIGHT
    places = {source.code[found.places[i]].owner for i in inside if i in found.places}
    owners = tuple(sorted(name for name in places | changed if name and name in source.items))
    if TOP_LEVEL in changed and len(changed) == 1:
        owners = ()
    similarity = round(alike / total, 2) if total else 0.0
    site = Site(script, source, found.places, found.doubtful, owners, similarity)
    if found.score and found.rival >= _RIVAL * found.score and not _needs_no_context(site):
        if (comment := _telling_comment(site)) is None:
            raise TwoPlaces("two places fit it about as well")
        site.review.append(
            f"Two places fit the change to `{script.old[touched[0]]}`. It is made in "
            f"{', '.join(owners)}, as only there the fix's comment `{comment}` stands above it."
        )
        return replace(site, has_twin=True)
    return site


def _telling_comment(site: Site) -> str | None:
    """One that stands right above a row that the fix changes, and nowhere else in the file."""
    script, source = site.script, site.source
    if not site.places.keys() >= set(script.touched):
        return None
    for i in script.touched:
        if comment := script.comments.get(i):
            there = [j for j, other in source.comments.items() if other.key == comment.key]
            if there == [site.places[i]]:
                return " ".join(comment.text.split())
    return None


def _needs_no_context(site: Site) -> bool:
    """A declaration needs only its function, and a new item only a neighbour."""
    script = site.script
    changed = [script.old[i] for i in script.touched if i in site.places]
    if len(changed) < len(script.touched) or not all(r.declares and r.owner for r in changed):
        return False
    return all(
        (owner := owner_of(stretch, script)) == TOP_LEVEL
        or (owner is not None and all(row.declares for row in code(stretch.new)))
        for stretch in script.stretches
    )


def _only_moved(site: Site) -> bool:
    """Every row that the fix changes is in its function once, as it was, amid other rows."""
    script = site.script
    rows = [script.old[i] for i in script.touched]
    if not all(i in site.places for i in script.touched) or sum(map(weight, rows)) < 1:
        return False
    return all(
        row.owner
        and row.form is not Form.OPENING
        and row.key == site.at(i).key
        and (weight(row) < 1 or sum(r.key == row.key for r in site.source.body(row.owner)) == 1)
        for i, row in zip(script.touched, rows, strict=True)
    )


def _anchors(site: Site) -> list[Row]:
    """Of a hunk that only adds: for each place, a neighbour that its function has exactly once."""
    script, found = site.script, []
    if script.touched or site.similarity < _MIN_SIMILARITY_ANCHORED:
        return []
    for stretch in (stretch for stretch in script.stretches if code(stretch.new)):
        used = {name for row in code(stretch.new) for name in variables(row.tokens)}
        beside = [
            (script.old[i], site.at(i)) for i in (stretch.at - 1, stretch.at) if i in site.places
        ]
        firm = [
            theirs
            for row, theirs in beside
            if row.owner and weight(row) > 1 and used & variables(row.tokens)
            if [r for r in site.source.body(row.owner) if likeness(row, r) >= _FIRM] == [theirs]
        ]
        if not firm:
            return []
        _check_sides(site, stretch, firm[0])
        found.append(firm[0])
    return found


def _pairs_around(site: Site) -> list[tuple[Row, Row]]:
    """Of a hunk that only adds: for each place, both neighbours, if only there they adjoin."""
    script, found = site.script, []
    if script.touched or site.similarity < _MIN_SIMILARITY_ANCHORED:
        return []
    for stretch in (stretch for stretch in script.stretches if code(stretch.new)):
        at = stretch.at
        if at - 1 not in site.places or at not in site.places:
            return []
        used = {name for row in code(stretch.new) for name in variables(row.tokens)}
        ours = script.old[at - 1 : at + 1]
        if not all(weight(row) >= 1 and used & variables(row.tokens) for row in ours):
            return []
        pairs = enumerate(pairwise(site.source.code))
        there = [j for j, (a, b) in pairs if (a.key, b.key) == (ours[0].key, ours[1].key)]
        if there != [site.places[at - 1]] or there != [site.places[at] - 1]:
            return []
        _check_sides(site, stretch, site.at(at))
        found.append((site.at(at - 1), site.at(at)))
    return found


def _check_sides(site: Site, stretch: Stretch, anchor: Row) -> None:
    """A commit that the target lacks may have moved the neighbour away from the other context."""
    body = site.source.body(anchor.owner)
    place = next(n for n, row in enumerate(body) if row is anchor)
    for index, row in enumerate(site.script.old):
        there = [n for n, theirs in enumerate(body) if theirs.key == row.key]
        is_telling = row.owner == anchor.owner and (weight(row) > 1 or row.form is Form.LABEL)
        if is_telling and len(there) == 1 and there[0] != place:
            follows = index >= stretch.at
            if follows != (there[0] > place):
                ours, theirs = ("before", "after") if follows else ("after", "before")
                raise Refused(
                    f"it adds lines beside `{anchor}` and {ours} `{row}`, and the target has the "
                    f"first {theirs} the second"
                )


def _with_unknown_function(site: Site) -> Site:
    script, source = site.script, site.source
    if None in _changed_owners(script) and script.old[0].is_c:
        if len(site.owners) > 1:
            raise Refused(f"its lines are spread over {' and '.join(site.owners[:2])}")
        if not _with_label(script, source) & set(site.owners) and site.owners:
            site.review.append(f"The hunk names no function, and was placed in {site.owners[0]}.")
    return site


def _in_another_function(script: Script, source: Source, name: str) -> Site | None:
    """A function that was renamed, or split. A mere twin of one that is still there is neither."""
    found = align(script, source, _allowed(script, source, anywhere=name))
    rows = [i for i, row in enumerate(script.old) if row.owner == name]
    owners = {source.code[found.places[i]].owner for i in rows if i in found.places}
    evidence = sum(weight(script.old[i]) for i in rows if i in found.places)
    if len(owners) != 1 or evidence < _MIN_EVIDENCE_ELSEWHERE or owners & {name, TOP_LEVEL}:
        return None
    other = str(*owners)
    calls = [(name, other), (other, name)]
    related = any(b in row.tokens for a, b in calls for row in source.body(a))
    if name in source.items and not related:
        return None
    site = _site(script, source, found)
    if site.similarity < MIN_SIMILARITY_ELSEWHERE:
        return None
    note = f"The fix changes {name}, and the target has that code in {other}."
    return replace(site, owners=(other,), review=[note, *site.review])
