"""Makes the change of one hunk at the lines that were found for it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.patterns import merged, substituted
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import Form, spelled
from livesmith_patcher.propose.backport.placing.braces import with_braces
from livesmith_patcher.propose.backport.placing.insertion import insertion_point
from livesmith_patcher.propose.backport.placing.lines import TOP_LEVEL, Line, is_whole
from livesmith_patcher.propose.backport.placing.steps import Step, runs


class Splice:
    def __init__(
        self,
        steps: Sequence[Step],
        lines: Sequence[Line],
        places: Mapping[int, int],
        renames: Sequence[Substitution],
    ) -> None:
        self._steps, self._lines, self._places, self._renames = steps, lines, places, renames
        # Both by the index of the target's line. None removes it.
        self._replaced: dict[int, Line | None] = {}
        self._inserted: dict[int, list[Line]] = defaultdict(list)

    def result(self) -> list[Line]:
        for n, at in self._places.items():
            old, new = self._steps[n]
            if old and (new is None or new.text != old.text):
                self._replaced[at] = new and self._edited(old, new, self._lines[at])
        self._remove_older_forms()
        for run in (run for run in runs(self._steps) if self._steps[run.start].new):
            self._insert(run)
        lines: list[Line] = []
        for at, line in enumerate((*self._lines, None)):
            lines += filter(None, (*self._inserted.get(at, ()), self._replaced.get(at, line)))
        beside = {line for at in self._replaced for line in self._lines[max(at - 1, 0) : at + 2]}
        lines = with_braces(lines, set(lines) - set(self._lines) | beside)
        expected = sum(
            b.balance - a.balance for a, b in ((o or _NONE, n or _NONE) for o, n in self._steps)
        )
        if sum(line.balance for line in lines) - sum(line.balance for line in self._lines) not in (
            0,
            expected,
        ):
            raise Refused("the target's blocks are not those that it opens and closes")
        return lines

    def _renamed(self, line: Line) -> Line:
        return line.with_tokens(substituted(self._renames, line.tokens)) if line.statement else line

    def _edited(self, old: Line, new: Line, theirs: Line) -> Line:
        """Where the fix and the target change the same tokens, the fix has its way."""
        base, fixed = self._renamed(old), self._renamed(new)
        if theirs.key in (old.key, base.key) and old.text.endswith("\\\n") == theirs.text.endswith(
            "\\\n"
        ):
            result = fixed.shifted(theirs.indent - old.indent)
        else:
            tokens = merged(old.tokens, new.tokens, theirs.tokens)
            tokens = tokens and substituted(self._renames, tokens)
            tokens = tokens or merged(base.tokens, fixed.tokens, theirs.tokens) or fixed.tokens
            result = theirs.with_tokens(tokens, fixed).shifted(new.indent - old.indent)
        return replace(result, owner=theirs.owner)

    def _remove_older_forms(self) -> None:
        """The target's own lines go too, where they stand for removed ones or are in their block."""
        steps, places = self._steps, self._places
        found = [n for n in sorted(places) if steps[n].line.tokens]
        for above, below in pairwise(found):
            own = range(places[above] + 1, places[below])
            lacking = [step for step in steps[above + 1 : below] if step.old and step.old.tokens]
            lines = [self._lines[at] for at in own if at not in places.values()]
            stands_for = lacking and all(not s.new and not s.line.declares for s in lacking)
            stands_for = stands_for and len(lines) <= 2 * len(lacking) + 2
            run = next((run for run in runs(steps) if above in run and below in run), None)
            is_inside = run and not is_whole([steps[n].line for n in range(run.start, below)])
            is_inside = is_inside and is_whole([steps[n].line for n in run or ()])
            if is_inside or (stands_for and is_whole(lines)):
                code = [at for at in own if self._lines[at] in lines]
                self._replaced |= dict.fromkeys(
                    at for at in code if is_inside or self._lines[at].tokens
                )

    def _insert(self, run: range) -> None:
        steps, shift = self._steps, self._shift(run)
        added = [self._as_the_target_has(steps[n].line) for n in run]
        added = [line for line in added if not self._is_declared(line)]
        code = [line for line in added if line.tokens]
        at = insertion_point(steps, run, self._lines, self._places, shift)
        if at is None and code:
            raise Refused(f"the target has none of the lines around `{spelled(code[0].tokens)}`")
        if at is None or self._is_there(code, at) or self._is_in_a_later_block(run):
            return
        near = self._lines[min(at, len(self._lines) - 1)].owner
        is_item = any(line.is_code and not line.indent and line.statement for line in added)
        for line in added:
            self._inserted[at].append(line if is_item else replace(line.shifted(shift), owner=near))

    def _shift(self, run: range) -> int:
        """How much deeper the target is indented there."""
        code = [
            n
            for n in self._places
            if n and self._steps[n].line.is_code and self._steps[n].line.indent
        ]
        n = min(code, key=lambda n: min(abs(n - run.start), abs(n - run[-1])), default=None)
        return 0 if n is None else self._lines[self._places[n]].indent - self._steps[n].line.indent

    def _as_the_target_has(self, line: Line) -> Line:
        """A statement that the fix only moves keeps the target's form."""
        for n, at in self._places.items():
            (old, new), theirs = self._steps[n], self._lines[at]
            is_moved = old and not new and line.names and old.key == line.key
            if is_moved and theirs.balance == line.balance and theirs.form is line.form:
                return replace(theirs.shifted(line.indent - theirs.indent))
        return self._renamed(line)

    def _is_declared(self, line: Line) -> bool:
        """Whether it is an #include or a variable that the target has already."""
        is_include = line.key[0].startswith("#include") and line.owner in (None, TOP_LEVEL)
        is_local = line.declares and line.indent == 1
        return bool(is_include or is_local) and any(
            other.key == line.key
            and at not in self._replaced
            and (is_include or (other.owner, other.indent) == (line.owner, 1))
            for at, other in enumerate(self._lines)
        )

    def _is_there(self, code: Sequence[Line], at: int) -> bool:
        """Whether the target has these very lines at their place, and the fix's kernel had not."""
        taken = set(self._places.values())
        start = max((k + 1 for k in taken if k < at and self._lines[k].tokens), default=at)
        end = min((k for k in taken if k >= at and self._lines[k].tokens), default=at)
        own, keys = (
            [line.key for line in side if line.tokens] for side in (self._lines[start:end], code)
        )
        is_telling = is_whole(code) and any(line.names for line in code)
        return is_telling and any(own[k : k + len(keys)] == keys for k in range(len(own)))

    def _is_in_a_later_block(self, run: range) -> bool:
        """Whether it is under a condition that the target lacks, with all of its other lines."""
        steps = self._steps
        first = next((steps[n].line for n in run if steps[n].line.is_code), None)
        above = [n for n in range(run.start) if steps[n].line.is_code][::-1]
        head = next((n for n in above if first and steps[n].line.indent < first.indent), None)
        if head is None or not (steps[head].old and steps[head].line.form is Form.BRANCH):
            return False
        below = (n for n in range(run.stop, len(steps)) if steps[n].line.is_code)
        end = next(
            (n for n in below if steps[n].line.indent <= steps[head].line.indent), len(steps)
        )
        return not any(n in self._places and steps[n].line.tokens for n in range(head, end))


_NONE = Line("", ())
