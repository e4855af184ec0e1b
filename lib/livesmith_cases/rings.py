"""The rings as the log has them. All their events are one chain, so decisions never cross."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import digest
from livesmith_contracts.history import Stored
from livesmith_contracts.rings import (
    DEFAULT_RINGS,
    BundleReleased,
    FixWithdrawn,
    RingFact,
    RingPaused,
    RingResumed,
    RingRule,
    RingsDefined,
)
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Author


@dataclass
class Rings:
    rules: tuple[RingRule, ...] = DEFAULT_RINGS
    # By ring and kernel release.
    current: dict[tuple[str, str], BundleReleased] = field(default_factory=dict)
    paused: dict[str, RingPaused] = field(default_factory=dict)
    withdrawn: list[FixWithdrawn] = field(default_factory=list)
    events: list[ev.Event] = field(default_factory=list)
    head: Stored | None = None

    @classmethod
    async def load(cls, bus: Bus) -> Self:
        rings = cls()
        await rings.refresh(bus)
        return rings

    async def refresh(self, bus: Bus) -> None:
        after = self.head.sequence if self.head else 0
        async for stored in bus.log.read_many(subjects.RINGS, after):
            self.add(stored)

    def add(self, stored: Stored) -> None:
        event = ev.decode(stored.data)
        if event.prev_digest != (digest(self.head.data) if self.head else None):
            raise ev.UnreadableEvent(f"message {stored.sequence} does not continue its chain")
        match fact := event.data:
            case RingsDefined():
                self.rules = fact.rings
            case BundleReleased():
                self.current[fact.ring, fact.target.release] = fact
            case RingPaused():
                self.paused[fact.ring] = fact
            case RingResumed():
                self.paused.pop(fact.ring, None)
            case FixWithdrawn():
                self.withdrawn.append(fact)
            case _:
                raise ev.UnreadableEvent(f"message {stored.sequence} is not about a ring")
        self.events.append(event)
        self.head = stored

    async def record(
        self, bus: Bus, author: Author, decide: Callable[[Self], RingFact | None]
    ) -> bool:
        """Append what `decide` makes of the rings as they now are. False if it declines."""
        await self.refresh(bus)
        while (fact := decide(self)) is not None:
            written = await bus.log.extend(subjects.RINGS, ev.NO_RUN, fact, author, self.head)
            await self.refresh(bus)
            if written:
                return True
        return False
