"""Carries out a hunk's script at its site."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.patterns import substituted
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import Form
from livesmith_kernel.c.tokens import Tokens
from livesmith_patcher.propose.backport.placing import hazards, insertion, merging, older, operands
from livesmith_patcher.propose.backport.placing.likeness import likeness, weight
from livesmith_patcher.propose.backport.placing.rows import Row, code, text_of
from livesmith_patcher.propose.backport.placing.script import Stretch, is_whole
from livesmith_patcher.propose.backport.placing.site import Site

# A row as alike as this, elsewhere in the function, may be the one that the fix removes.
_MAY_BE_THE_SAME = 0.8


class Editor:
    def __init__(
        self, site: Site, rules: Sequence[Substitution], leaving: Collection[Tokens]
    ) -> None:
        """`leaving` is what any hunk removes, which is no sign that the target has the fix."""
        self._site, self._source, self._rules, self._leaving = site, site.source, rules, leaving
        self.used: list[Substitution] = []
        # Both by position among all of the target's rows.
        self._texts = [row.text for row in site.source.rows] + [""]
        self._inserted: dict[int, str] = defaultdict(str)

    def run(self) -> str:
        script = self._site.script
        if doubtful := [i for i in script.touched if i in self._site.doubtful]:
            raise Refused(f"the target has `{script.old[doubtful[0]]}` in two places")
        for index, new in script.kept.items():
            if new.text != script.old[index].text:
                self._change(index, new)
        for stretch in script.stretches:
            self._rewrite(stretch)
        return "".join(self._inserted[n] + text for n, text in enumerate(self._texts))

    def _renamed(self, row: Row) -> Row:
        tokens = row.tokens
        for rule in self._rules if row.is_c and not row.is_directive else ():
            if (renamed := substituted([rule], tokens)) != tokens:
                tokens = renamed
                self.used.append(rule)
        return replace(row, tokens=tokens, text=merging.laid_out(tokens, [row]))

    def _as_added(self, row: Row) -> Row:
        """A statement that the fix only moves keeps the form that the target gives it."""
        site, renamed = self._site, self._renamed(row)
        for i in sorted(site.places.keys() - site.script.kept.keys()):
            old, theirs = site.script.old[i], site.at(i)
            differs = theirs.key != renamed.key and theirs.declares == old.declares
            if old.key == row.key and differs and theirs.balance == old.balance:
                text = merging.shifted(theirs.text, row.indent - theirs.indent)
                return replace(row, tokens=theirs.tokens, spans=(), text=text)
        return renamed

    def _change(self, index: int, new: Row) -> None:
        site, old = self._site, self._site.script.old[index]
        if index not in site.places:
            if new.key != old.key and not older.is_a_later_use(site, old, new):
                raise Refused(f"the target has nothing like `{old}`, which the fix changes")
            return
        theirs = site.at(index)
        if theirs.key == old.key and theirs.in_macro == old.in_macro and not old.cuts_comment:
            text = merging.shifted(self._renamed(new).text, theirs.indent - old.indent)
        else:
            text = theirs.text if new.key == old.key else self._merged(old, new, theirs)
            text = merging.shifted(text, new.indent - old.indent)
        self._texts[self._source.position[site.places[index]]] = text

    def _merged(self, old: Row, new: Row, theirs: Row) -> str:
        base, fixed = self._renamed(old), self._renamed(new).tokens
        tokens = merging.changed(base.tokens, fixed, theirs.tokens)
        if tokens is None and (found := operands.rivals(base.tokens, fixed, theirs.tokens)):
            as_written = operands.rivals(old.tokens, new.tokens, theirs.tokens) or found
            tokens = fixed
            self._site.review.extend(operands.doubts(self._source, theirs, *as_written))
        if tokens is None or any(row.has_directive for row in (old, new, theirs)):
            raise Refused(f"the fix and the target both change `{old}` at the same place")
        if not (likeness(base, theirs) == 1 or old.declares or tokens == theirs.tokens):
            self._site.review.append(f"The fix changes `{old}`, where the target has `{theirs}`.")
        return merging.laid_out(tokens, [theirs, new])

    def _rewrite(self, stretch: Stretch) -> None:
        site, added = self._site, [self._as_added(row) for row in code(stretch.new)]
        if cut_off := next((row for row in (*code(stretch.old), *added) if row.cut), None):
            raise Refused(f"it shows only a part of `{cut_off}`")
        hazards.check_locks(added, self._rules)
        lacking = [site.script.old[i] for i in stretch.removed if i not in site.places]
        is_older = older.has_an_older_form(site, stretch)
        if added and not is_older and not all(row.declares for row in lacking):
            raise Refused(f"the target lacks what the fix replaces with `{added[0]}`")
        for row in lacking:
            self._confirm_absent(row, is_older)
        if is_older:
            site.review.append(older.doubt(site, stretch))
        removed = [site.places[i] for i in stretch.removed if self._goes_whole(i)]
        if removed:
            self._replace(stretch, removed, added)
        elif added and not hazards.has_already(site, stretch.at, added, self._leaving):
            cut = insertion.cut_for(site, stretch, added)
            hazards.check_move(site, added, cut)
            self._insert(stretch, cut)
        elif not added and not stretch.removed:
            self._reword(stretch)

    def _confirm_absent(self, old: Row, is_older: bool) -> None:
        site = self._site
        own = [j for o in site.owners for j in self._source.items[o] if j not in site.taken]
        alike = (likeness(old, self._source.code[j]) > _MAY_BE_THE_SAME for j in own)
        if is_older:
            is_unsure = weight(old) >= 1 and any(alike)
        else:
            is_unsure = bool(old.balance) or old.awaits_body or any(alike)
        if is_unsure or not site.owners:
            raise Refused(f"the target does not have `{old}` where the fix removes it")
        if not old.declares and not is_older:
            site.review.append(f"The fix removes `{old}`, which the target does not have.")

    def _goes_whole(self, index: int) -> bool:
        """Of an assignment that the target has as an initial value, the declaration stays."""
        site, old = self._site, self._site.script.old[index]
        if index not in site.places:
            return False
        theirs = site.at(index)
        if theirs.declares and old.tokens[1:2] == ("=",) and "=" in theirs.tokens:
            bare = merging.laid_out((*theirs.tokens[: theirs.tokens.index("=")], ";"), [theirs])
            self._texts[self._source.position[site.places[index]]] = bare
            return False
        if (expected := self._renamed(old).tokens) != theirs.tokens:
            hazards.check_carried(expected, theirs, list(map(self._as_added, site.script.added)))
            site.review.append(f"The fix removes `{old}`, where the target has `{theirs}`.")
        return True

    def _replace(self, stretch: Stretch, removed: Sequence[int], added: Sequence[Row]) -> None:
        """Blank lines and comments at either end go only where the target has them too."""
        source, spared = self._source, self._spared(stretch, removed)
        first, last = source.position[removed[0]], source.position[removed[-1]] + 1
        lead, trail = _filler(stretch.old), _filler(stretch.old[::-1])
        above = _shared(lead[::-1], source.rows[:first][::-1])
        below = _shared(trail[::-1], source.rows[last:])
        new = stretch.new[_shared(lead[: len(lead) - above], stretch.new) :]
        new = new[: len(new) - _shared(trail[: len(trail) - below], new[::-1])]
        staying = {n for j in spared for n in (*source.filler_above(j), source.position[j])}
        for position in set(range(first - above, last + below)) - staying:
            self._texts[position] = ""
        if spared and added:
            cuts = [j for j in removed if j - 1 not in removed]
            first = source.position[insertion.choose(self._site, cuts, added, late=False)]
        self._add(first, new, stretch.at)

    def _spared(self, stretch: Stretch, removed: Sequence[int]) -> list[int]:
        """The target's own rows amid the removed ones. An item that goes takes its own along."""
        rows = self._source.code
        own = [j for j in range(removed[0], removed[-1]) if j not in removed]
        gone = [rows[j] for j in removed]
        is_item = is_whole(gone) and gone[0].form is Form.OPENING and not gone[0].indent
        if own and is_item and all(rows[j].owner == gone[0].owner for j in own):
            self._site.review.append(f"The fix removes {gone[0].owner}, which differs here.")
            return []
        if older.has_an_older_form(self._site, stretch):
            own = [j for j in own if j not in older.in_their_place(self._site, stretch)]
        for j in own:
            if not is_whole([rows[k] for k in removed if k < j]):
                raise Refused(f"the target has `{rows[j]}` inside what the fix removes")
        return own

    def _insert(self, stretch: Stretch, cut: int) -> None:
        """Blank lines and comments that the hunk has as context stay the target's."""
        old = [row for row in stretch.old if not row.tokens]
        head = _shared(old, stretch.new)
        tail = _shared(old[head:][::-1], stretch.new[head:][::-1])
        filler = self._source.filler_above(cut)
        there = self._source.rows[filler.start : filler.stop]
        if [row.key for row in there] == [row.key for row in old]:
            for position in filler[head : len(filler) - tail]:
                self._texts[position] = ""
        above = _shared(old[:head], there)
        leans_down = not old and cut - 1 not in self._site.taken and not text_of(there).strip()
        above = len(there) if (above < head and not tail) or leans_down else above
        self._add(filler.start + above, stretch.new[head : len(stretch.new) - tail], stretch.at)

    def _add(self, position: int, rows: Sequence[Row], at: int) -> None:
        is_item = any(row.form is Form.OPENING and not row.indent for row in rows)
        text = text_of([self._as_added(row) for row in rows if row.tokens or not row.cuts_comment])
        self._inserted[position] += merging.shifted(text, 0 if is_item else self._site.shift(at))

    def _reword(self, stretch: Stretch) -> None:
        """Comments and blank lines change only where the target has them as the fix expects."""
        places, at = self._site.places, stretch.at
        if at - 1 not in places and at not in places:
            return
        filler = self._source.filler_above(places[at - 1] + 1 if at - 1 in places else places[at])
        old, new = text_of(stretch.old), text_of(stretch.new)
        there = "".join(self._texts[filler.start : filler.stop])
        at_edge = at in (0, len(self._site.script.old))
        if there == old or (at_edge and old and there.count(old) == 1):
            self._texts[filler.start : filler.stop] = [""] * len(filler)
            self._inserted[filler.start] += there.replace(old, new, 1)


def _filler(rows: Sequence[Row]) -> Sequence[Row]:
    return rows[: next((n for n, row in enumerate(rows) if row.tokens), len(rows))]


def _shared(one: Sequence[Row], other: Sequence[Row]) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((n for n, (a, b) in pairs if a.key != b.key), min(len(one), len(other)))
