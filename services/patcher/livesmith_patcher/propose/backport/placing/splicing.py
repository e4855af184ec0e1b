"""Makes the change of one hunk at the lines that were found for it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from livesmith_contracts.advice import Substitution
from livesmith_kernel.c.patterns import merged, substituted
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.statements import spelled
from livesmith_patcher.propose.backport.placing.braces import with_braces
from livesmith_patcher.propose.backport.placing.insertion import insertion_point
from livesmith_patcher.propose.backport.placing.lines import Line, is_whole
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
        if not self._steps:
            return list(self._lines)
        for n, at in self._places.items():
            old, new = self._steps[n]
            if old and (new is None or new.text != old.text):
                self._replaced[at] = new and self._edited(old, new, self._lines[at])
        self._replaced |= dict.fromkeys(self._inside_removed_blocks())
        for run in (run for run in runs(self._steps) if self._steps[run.start].new):
            self._insert(run)
        lines: list[Line] = []
        for at, line in enumerate((*self._lines, None)):
            lines += filter(None, (*self._inserted.get(at, ()), self._replaced.get(at, line)))
        beside = {line for at in self._replaced for line in self._lines[max(at - 1, 0) : at + 2]}
        lines = with_braces(lines, set(lines) - set(self._lines) | beside)
        was, now = ([line for line in side if line] for side in zip(*self._steps, strict=True))
        if _balance(lines) - _balance(self._lines) not in (0, _balance(now) - _balance(was)):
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
        return replace(result, owner=theirs.owner, is_new=old.tokens != new.tokens)

    def _inside_removed_blocks(self) -> Iterator[int]:
        """The target's own lines go too, if they are in a block that goes."""
        steps, places = self._steps, self._places
        for run in runs(steps):
            removed = [steps[n].line for n in run]
            for above, below in pairwise(n for n in run if n in places):
                if is_whole(removed) and not is_whole(removed[: below - run.start]):
                    yield from range(places[above] + 1, places[below])

    def _insert(self, run: range) -> None:
        steps, shift = self._steps, self._shift(run)
        added = [self._as_the_target_has(steps[n].line) for n in run]
        code = [line for line in added if line.tokens]
        at = insertion_point(steps, run, self._lines, self._places, shift)
        if at is None and code:
            raise Refused(f"the target has none of the lines around `{spelled(code[0].tokens)}`")
        if at is None or self._is_there(code, at):
            return
        near = self._lines[min(at, len(self._lines) - 1)].owner
        is_item = any(line.is_code and not line.indent and line.statement for line in added)
        for line in added:
            placed = line if is_item else replace(line.shifted(shift), owner=near)
            self._inserted[at].append(replace(placed, is_new=True))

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


def _balance(lines: Sequence[Line]) -> int:
    return sum(line.balance for line in lines)
