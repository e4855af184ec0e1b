"""Walks up from a function to the occasion on which the kernel runs it most often."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from livesmith_builder.audit.reach.callers import Callers, Link, Named
from livesmith_builder.audit.reach.occasions import ANY_TIME, Occasion, Often

# Past this many searches of the kernel's source, it is not known whether a function will run.
MAX_SEARCHES = 150


@dataclass(frozen=True)
class Route:
    occasion: Occasion
    steps: tuple[str, ...]

    def by(self, link: Link) -> "Route":
        rarer = link.occasion.often < self.occasion.often
        return Route(link.occasion if rarer else self.occasion, (*self.steps, link.how))

    def __str__(self) -> str:
        return "; ".join(self.steps)


def most_often(callers: Callers, starts: Sequence[Named]) -> Route | None:
    """None if no way into it was found, or if one that was not followed may run more often."""
    order, searches = count(), 0
    best: Route | None = None
    seen = dict.fromkeys(starts, Often.ANY_TIME)
    pending: list[tuple[int, bool, int, Named, Route]] = []

    def add(function: Named, route: Route, *, far: bool) -> None:
        # The newest goes first, since a few steps straight up usually end in a system call.
        heapq.heappush(pending, (-route.occasion.often, far, -next(order), function, route))

    for start in starts:
        add(start, Route(ANY_TIME, ()), far=False)
    while pending and not (best and best.occasion.often >= -pending[0][0]):
        _, far, _, function, route = heapq.heappop(pending)
        if far and (searches := searches + 1) > MAX_SEARCHES:
            return None
        links = _far(callers, function) if far else callers.near(function)
        if not far and callers.is_visible_elsewhere(function) and not callers.marked(function):
            add(function, route, far=True)
        for link in links:
            longer = route.by(link)
            if link.caller is None:
                best = longer if not best or longer.occasion.often > best.occasion.often else best
                if longer.occasion.often == route.occasion.often:
                    break
            elif seen.get(link.caller, -1) < longer.occasion.often:
                seen[link.caller] = longer.occasion.often
                add(link.caller, longer, far=False)
    return best


def _far(callers: Callers, function: Named) -> Iterator[Link]:
    found = False
    for link in callers.far(function):
        found = True
        yield link
    if not found and callers.is_exported(function):
        yield Link(f"{function.name} is exported to modules outside the kernel's tree")
