"""What one call does differently after the patch: what it writes, goes by and refuses."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import cached_property
from itertools import product, zip_longest

from livesmith_builder.audit.resources import Family
from livesmith_builder.audit.statements.branches import Edge
from livesmith_builder.audit.statements.callees import is_message
from livesmith_builder.audit.statements.effects import Effect, effects_of
from livesmith_builder.audit.statements.nodes import Guard, Node
from livesmith_builder.audit.statements.slices import Frame
from livesmith_builder.audit.statements.state import CALLERS_MEMORY, RAW_DATA, owner_of
from livesmith_builder.audit.subject import Pair

_ARRAY = re.compile(r".*\[(\d+)\]")


class Manner(StrEnum):
    ADDED = auto()
    REMOVED = auto()
    ALTERED = auto()  # it has another value, or goes to another place
    GATED = auto()  # it is the same, under other conditions


@dataclass(eq=False)
class Change:
    """An effect that differs between the builds."""

    manner: Manner
    old: Effect | None
    new: Effect | None
    # The operations, of either build, that make the difference.
    causes: list[Node]

    @property
    def effect(self) -> Effect:
        effect = self.new or self.old
        assert effect is not None
        return effect

    @property
    def writes(self) -> frozenset[str]:
        return self.effect.writes

    @property
    def is_raw(self) -> bool:
        return not self.writes.isdisjoint((RAW_DATA, CALLERS_MEMORY))

    def __str__(self) -> str:
        return {
            Manner.ADDED: f"{self.effect} is new",
            Manner.REMOVED: f"{self.effect} is removed",
            Manner.ALTERED: f"{self.effect} has another value",
            Manner.GATED: f"{self.effect} runs under other conditions",
        }[self.manner]


@dataclass
class Use:
    """The operations on a piece of lasting state that only one of the builds has."""

    lost: list[Node]
    gained: list[Node]


class Side:
    """One call in one build."""

    def __init__(self, root: Frame | None) -> None:
        self.frames = root.frames if root else []
        self.effects = list(effects_of(root)) if root else []
        self.result = root.result() if root else Node("result")

    def calls(self, helper: str) -> int:
        return sum(frame.body.name == helper for frame in self.frames)

    @cached_property
    def guards(self) -> list[Guard]:
        """Each way on from a branch, but for those that fail the call."""
        return [
            frame.guard(edge)
            for frame in self.frames
            for number, block in frame.branches.blocks.items()
            for edge in (Edge(number, to) for to in block.successors)
            if len(set(block.successors)) > 1 and not frame.branches.fails(edge)
        ]

    @property
    def arrays(self) -> dict[tuple[str, str], int]:
        return {
            (frame.body.name, name): int(array[1])
            for frame in self.frames
            for name, declared in frame.body.function.code.types.items()
            if (array := _ARRAY.fullmatch(declared))
        }

    def computing(self, *, into_calls: bool) -> list[Node]:
        """The operations whose values go into its result, as opposed to choosing among them."""
        found, pending = {self.result: None}, [self.result]
        while pending:
            groups = pending.pop().operands
            fresh = [n for group in groups for n in group if n not in found and n.label != "if"]
            fresh = [node for node in fresh if into_calls or not node.label.endswith("()")]
            found |= dict.fromkeys(fresh)
            pending += fresh
        return [node for node in found if node.label not in ("result", "choice")]

    @cached_property
    def nodes(self) -> dict[Node, None]:
        """Every operation that bears on what the call does, outside its error paths."""
        calls = [
            frame.node(call.callee * (not frame.body.is_value(call.callee)), call, call.arguments)
            for frame in self.frames
            for call in frame.body.statements
            if call.callee and id(call) not in frame.opened and not is_message(call.callee)
            if not frame.on_error_path(call)
        ]
        followed = (node for frame in self.frames for node in frame.followed_pointers())
        effects = (e.value for e in self.effects if not e.on_error_path)
        roots = [*calls, *followed, *effects, *(guard.test for guard in self.guards), self.result]
        return {node: None for root in roots for node in root.slice}


class Difference:
    """Of a function that the kernel calls, with the changed helpers that it calls in turn."""

    def __init__(
        self, pair: Pair, name: str, old: Frame | None, new: Frame, *, is_called_unseen: bool
    ) -> None:
        self.pair, self.name = pair, name
        self.old, self.new = Side(old), Side(new)
        # Another unit may call it, or anything that has its address.
        self.is_called_unseen = is_called_unseen
        self.functions = {frame.body.name for frame in (*self.old.frames, *self.new.frames)}
        # Its changes and uses, without those of a helper that is judged as a call of its own.
        self.own: list[Change] = []
        self.own_uses: dict[str, Use] = {}

    def is_apart_from(self, other: "Difference") -> bool:
        """A caller and its callee are switched together."""
        return other.name not in self.functions and self.name not in other.functions

    def continues(self, other: "Difference") -> bool:
        """Whether it is new, and gets only what the other's new code hands it, as by call_rcu()."""
        users = (frame.body.function for frame in other.new.frames)
        return not self.old.frames and any(user.mentions(self.name) for user in users)

    def set_apart(self, calls: Iterable["Difference"], private: Collection[str]) -> None:
        """`private` are the structs that only new code has objects of."""
        helpers = [call for call in calls if call is not self and call.name in self.functions]
        judged = {id(c.effect.statement) for call in helpers for c in call.changes}
        # Where it calls a helper as often as before, what comes or goes in there is the helper's.
        as_often = {h.name for h in helpers if self.old.calls(h.name) == self.new.calls(h.name)}

        def is_a_helpers(change: Change) -> bool:
            inside = change.effect.frame.path[1:]
            if change.manner in (Manner.ADDED, Manner.REMOVED):
                return not as_often.isdisjoint(inside)
            return bool(inside) and id(change.effect.statement) in judged

        self.own = [
            change
            for change in self.lasting
            if not is_a_helpers(change)
            if not (change.writes and {*map(owner_of, change.writes)} <= {*private})
        ]
        uses = self._uses({helper.name for helper in helpers})
        self.own_uses = {key: use for key, use in uses.items() if owner_of(key) not in private}

    @cached_property
    def changes(self) -> list[Change]:
        kinds: dict[object, tuple[list[Effect], list[Effect]]] = defaultdict(lambda: ([], []))
        for index, side in enumerate((self.old, self.new)):
            for effect in side.effects:
                kinds[effect.action, effect.writes][index].append(effect)
        return [change for old, new in kinds.values() for change in _matched(old, new)]

    @cached_property
    def lasting(self) -> list[Change]:
        """The changes that other calls can notice."""
        return [change for change in self.changes if not self.is_undone(change)]

    def is_undone(self, change: Change) -> bool:
        """Whether it is a lock, or takes or gives back what the same call gives back or took."""
        effect, done = change.effect, change.effect.operation
        if done and done.resource.family is Family.LOCK:
            return True
        if change.manner is Manner.ALTERED:
            return False
        if effect.on_error_path:
            return True
        if not done:
            return False
        return any(
            other.operation.sign == -done.sign and other.operation.resource.is_like(done.resource)
            for other in (self.new if change.new else self.old).effects
            if other.operation and not other.on_error_path and not other.excludes(effect)
            if not _may_be_kept(*((effect, other) if done.sign > 0 else (other, effect)))
        )

    @cached_property
    def lost(self) -> list[Node]:
        return _only_in(self.old.nodes, self.new.nodes)

    @cached_property
    def gained(self) -> list[Node]:
        return _only_in(self.new.nodes, self.old.nodes)

    def _uses(self, helpers: Collection[str]) -> dict[str, Use]:
        found: dict[str, Use] = defaultdict(lambda: Use([], []))
        turned = list(self._turned_round())
        for node in (*self.lost, *(old for old, _ in turned)):
            for key in node.reading(helpers):
                found[key].lost.append(node)
        for node in (*self.gained, *(new for _, new in turned)):
            for key in node.reading(helpers):
                found[key].gained.append(node)
        return found

    def _turned_round(self) -> Iterator[tuple[Node, Node]]:
        """Tests that both builds make, where one acts on true and the other on false."""
        ways = [
            ([g.test for g in c.old.guards.values()], [g.test for g in c.new.guards.values()])
            for c in self.changes
            if c.old and c.new
        ]
        old, new = _arms(self.lost), _arms(self.gained)
        ways += [(old[value], new[value]) for value in old if value in new]
        for ours, theirs in ways:
            for one, other in product(_only_in(ours, theirs), _only_in(theirs, ours)):
                if [n.name() for n in one.operands[0]] == [n.name() for n in other.operands[0]]:
                    yield one, other

    @cached_property
    def new_guards(self) -> list[Guard]:
        return _guards_only_in(self.new.guards, self.old.guards)

    @cached_property
    def old_guards(self) -> list[Guard]:
        return _guards_only_in(self.old.guards, self.new.guards)

    @property
    def has_smaller_arrays(self) -> bool:
        """Whether a buffer on its stack shrinks."""
        old, new = self.old.arrays, self.new.arrays
        return any(new[name] < old[name] for name in old.keys() & new.keys())

    @property
    def returns_a_status(self) -> bool:
        """Whether it can fail, so that its result is only zero or an error to its callers."""
        return any(guard.is_check for guard in self.new.guards if _is_at_the_top(guard))

    @property
    def _acts_and_may_fail(self) -> bool:
        return self.returns_a_status and bool(self.new.effects)

    @property
    def refuses_more(self) -> bool:
        old, new = (sum(guard.is_check for guard in side.guards) for side in (self.old, self.new))
        return new > old or any(guard.is_check for guard in self.old_guards)

    @property
    def recomputes_its_result(self) -> bool:
        """As opposed to giving the same results, and some of them under other conditions."""
        old, new = (
            {node.name() for node in side.computing(into_calls=not self._acts_and_may_fail)}
            for side in (self.old, self.new)
        )
        return bool(old - new and new - old)

    @property
    def answers_otherwise(self) -> bool:
        """A function that acts, and then succeeds or fails, tells its callers nothing new."""
        return bool(self.result_causes) and (
            self.recomputes_its_result or not self._acts_and_may_fail
        )

    @cached_property
    def result_causes(self) -> list[Node]:
        """The operations that make it return something else, when it does not fail."""
        return _between(self.old.result, self.new.result) if self.old.frames else []


def _arms(nodes: Iterable[Node]) -> dict[int, list[Node]]:
    """For each value that these choices can have, the tests that choose it."""
    found: dict[int, list[Node]] = defaultdict(list)
    for value, selector in (arm for n in nodes if n.label == "choice" for arm in n.operands):
        found[value.name()] += [test for (test,) in selector.operands]
    return found


def _may_be_kept(taking: Effect, giving: Effect) -> bool:
    """As in `if (new) kfree(new);`, where the call sets `new` to NULL once it has handed it on."""
    return "alloc" in taking.action and any(
        not guard.is_check and any(node.label == "choice" for node in guard.test.slice)
        for signature, guard in giving.guards.items()
        if signature not in taking.guards
    )


def _is_at_the_top(guard: Guard) -> bool:
    return guard.test.frame is not None and guard.test.frame.caller is None


def _only_in(nodes: Iterable[Node], others: Iterable[Node]) -> list[Node]:
    known = {node.name() for node in others}
    return [node for node in nodes if node.name() not in known]


def _between(old: Node, new: Node) -> list[Node]:
    return _only_in(old.slice, new.slice) + _only_in(new.slice, old.slice)


def _guards_only_in(guards: Iterable[Guard], others: Iterable[Guard]) -> list[Guard]:
    known = {guard.test.signature for guard in others}
    return [guard for guard in guards if guard.test.signature not in known]


def _matched(old: list[Effect], new: list[Effect]) -> Iterator[Change]:
    """Sets each effect beside the one most like it in the other build."""
    likenesses: tuple[Callable[[Effect, Effect], bool], ...] = (
        lambda a, b: a.value.signature == b.value.signature and a.guards.keys() == b.guards.keys(),
        lambda a, b: a.value.signature == b.value.signature and not _gates(a, b),
        lambda a, b: a.value.signature == b.value.signature,
        lambda a, b: _is_alike(a, b) and not _gates(a, b),
        _is_alike,
        lambda a, b: not _gates(a, b),
    )
    for same in likenesses:
        for before in list(old):
            if after := next((each for each in new if same(before, each)), None):
                old.remove(before)
                new.remove(after)
                yield from _change(before, after)
    for left, right in zip_longest(old, new):
        yield from _change(left, right)


def _is_alike(old: Effect, new: Effect) -> bool:
    return (old.direction, old.clears) == (new.direction, new.clears)


def _change(old: Effect | None, new: Effect | None) -> Iterator[Change]:
    if not (old and new):
        yield Change(Manner.ADDED if new else Manner.REMOVED, old, new, [])
    elif causes := _between(old.value, new.value):
        yield Change(Manner.ALTERED, old, new, causes)
    elif gates := _gates(old, new):
        yield Change(Manner.GATED, old, new, [guard.test for guard in gates])


def _gates(old: Effect, new: Effect) -> Collection[Guard]:
    """The conditions that only one of them runs under. A check that fails the call is none."""
    return [
        guard
        for own, other in ((old, new), (new, old))
        for signature, guard in own.guards.items()
        if signature not in other.guards and not guard.is_check
    ]
