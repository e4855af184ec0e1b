"""What a fix moves from one function to another, which may not change over at the same moment."""

from collections import Counter
from collections.abc import Iterator, Sequence

from livesmith_kernel.c import primitives
from livesmith_kernel.c.changes import Change
from livesmith_kernel.c.items import Item, Kind
from livesmith_kernel.c.primitives import Resource, waits
from livesmith_kernel.c.refusal import Refused
from livesmith_kernel.c.tokens import KEYWORD, calls
from livesmith_patcher.propose.state.candidate import Candidate, function_in
from livesmith_patcher.propose.state.data.initializers import Slot
from livesmith_runtime.text import first_few


def demand_independent_slots(
    candidate: Candidate, path: str, table: str, slots: Sequence[Slot]
) -> None:
    """A callback switches a slot before any function is replaced, and back after all are restored.

    So a task runs the old functions with the fix's slot, and those must not share a duty.
    """
    changes = candidate.changes()
    old = {c.old.name: c.old for _, c in changes if c.old and c.old.kind is Kind.FUNCTION}
    new = {c.new.name: c.new for _, c in changes if c.new and c.new.kind is Kind.FUNCTION}
    only_old = {name: item for name, item in old.items() if name not in new}
    only_new = {name: item for name, item in new.items() if name not in old}
    for slot in slots:
        was = function_in(candidate.originals(path), "".join(slot.old[-1:]))
        now = new.get(name := "".join(slot.new[-1:])) or candidate.function(path, name)
        switched = _actions(now, only_new)
        switched.subtract(_actions(was, only_old))
        for name in sorted(old.keys() & new.keys() - {*slot.old, *slot.new}):
            replaced = _actions(new[name], only_new)
            replaced.subtract(_actions(old[name], only_old))
            if duty := _shared_duty(switched, replaced):
                raise Refused(
                    f"The fix changes how {name} and {table}{slot.path} share the work of "
                    f"{duty}(). A callback switches the slot at another moment than {name} is "
                    "replaced, so a request in between would have that done twice, or not at all."
                )


def _actions(function: Item | None, helpers: dict[str, Item]) -> Counter[str]:
    """The calls with an effect that it makes, itself or through these helpers."""
    found: Counter[str] = Counter()
    reached = [function] if function else []
    for item in reached:
        for name, _ in calls(item.tokens[len(item.head) :]):
            if name in helpers:
                reached += [helpers[name]] * (helpers[name] not in reached)
            elif not (KEYWORD.fullmatch(name) or primitives.only_asks(name)):
                found[name] += not primitives.only_logs(name)
    return found


def _shared_duty(first: Counter[str], second: Counter[str]) -> str | None:
    """A call that one gains and the other loses, or a get of one that the other comes to put."""
    if moved := [name for name in first if first[name] * second[name] < 0]:
        return moved[0]
    held = [
        {
            name: count if found.takes else -count
            for name, count in side.items()
            if count
            and (found := primitives.operation(name))
            and found.resource is not Resource.LOCK
        }
        for side in (first, second)
    ]
    return min(held[0]) if sum(held[0].values()) * sum(held[1].values()) < 0 else None


def dropped_waits(changes: Sequence[Change]) -> Iterator[str]:
    """A fix may drop a wait because other code comes to check instead, which old code does not."""
    functions = [change for change in changes if change.item.kind is Kind.FUNCTION]
    for change in functions:
        if not (change.old and change.new):
            continue
        lost = _waits(change.old) - _waits(change.new)
        others = [
            other.item.name
            for other in functions
            if other is not change and other.new and _safeguards(other.new) > _safeguards(other.old)
        ]
        if lost and others:
            yield (
                f"{change.item.name} no longer calls {first_few(sorted(lost), 3)}, and may count "
                f"on what {first_few(others, 4)} gains. During a transition, and just after "
                "unloading, what it did not wait for can run as old code, with neither safeguard."
            )


def _waits(item: Item | None) -> Counter[str]:
    return Counter(filter(waits, item.tokens if item else ()))


def _safeguards(item: Item | None) -> int:
    return _waits(item).total() + (item.tokens.count("if") if item else 0)
