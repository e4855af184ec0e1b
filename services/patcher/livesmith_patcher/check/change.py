"""What a fragment of a hunk does, statement by statement."""

from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple, Self

from livesmith_kernel.c.effects import values
from livesmith_kernel.c.syntax_tree import Node, nodes_of
from livesmith_patcher.check.alignment import align, common
from livesmith_patcher.check.fragments import Part


class Step(NamedTuple):
    """A statement that the fix adds has no `old`, and one that it removes no `new`."""

    old: Node | None
    new: Node | None

    @property
    def is_context(self) -> bool:
        return bool(self.old and self.new and self.old.key == self.new.key)


@dataclass(frozen=True)
class Change:
    old: list[Node]
    new: list[Node]
    has_end: bool  # whether it shows the end of the definition
    label: str

    @classmethod
    def of(cls, old: Part, new: Part, *, is_code: bool) -> Self:
        sides = [nodes_of(part.text, is_code=is_code) for part in (old, new)]
        for side in (side for side in sides if side and not old.has_start):
            # Nothing shows that the first line is not the end of a statement which began above.
            side[0].cut |= side[0].indent % 8 > 0 or any(
                n.indent < side[0].indent for n in side[1:2]
            )
        return cls(sides[0], sides[1], old.has_end, old.label)

    @cached_property
    def steps(self) -> list[Step]:
        """In the order of both sides. Where statements are replaced, the old ones come first."""
        steps: list[Step] = []
        i = j = 0
        # An added block may end as the context above it does, and a diff could pair the wrong two.
        pairs = zip(self.old, self.new, strict=False)
        kept = dict(takewhile(lambda pair: pair[0].key == pair[1].key, pairs))
        kept |= common(self.old[len(kept) :], self.new[len(kept) :])
        for a, b in (*kept.items(), (None, None)):
            end_i = self.old.index(a) if a else len(self.old)
            end_j = self.new.index(b) if b else len(self.new)
            gone, come = self.old[i:end_i], self.new[j:end_j]
            steps += self._replaced(gone, come)
            steps += [Step(a, b)] if a else []
            i, j = end_i + 1, end_j + 1
        return steps

    def _replaced(self, gone: list[Node], come: list[Node]) -> list[Step]:
        """A statement that is much like one which it replaces is an edit of that one."""
        old_keys, new_keys = ({node.key for node in side} for side in (self.old, self.new))
        unmoved = [node for node in gone if node.key not in new_keys]
        edits = align(unmoved, [node for node in come if node.key not in old_keys]).places
        steps: list[Step] = []
        for a, b in (*edits.items(), (None, None)):
            i, j = gone.index(a) if a else len(gone), come.index(b) if b else len(come)
            steps += [*(Step(o, None) for o in gone[:i]), *(Step(None, n) for n in come[:j])]
            steps += [Step(a, b)] if a else []
            gone, come = gone[i + 1 :], come[j + 1 :]
        return steps

    @cached_property
    def written(self) -> list[Node]:
        """The new statements that the fix adds or edits."""
        return [step.new for step in self.steps if step.new and not step.is_context]

    @cached_property
    def values(self) -> set[str]:
        """The variables and members that what it writes depends on."""
        found: set[str] = set()
        for old, new in self.steps:
            if new and not new.declares:
                found |= values(new.tokens) - (values(old.tokens) if old else set())
        return found

    @cached_property
    def pins(self) -> list[Node]:
        """The old statements that say where it is: those that it changes or adds beside."""
        steps, found = self.steps, []
        for index, step in enumerate(steps):
            beside = any(other.old is None for other in steps[max(index - 1, 0) : index + 2])
            if step.old and (beside or not step.is_context):
                found.append(step.old)
        return found
