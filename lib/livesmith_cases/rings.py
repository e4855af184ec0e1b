"""The rings as the log has them. All their events are one chain, so decisions never cross."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import BundledFix, TargetPin
from livesmith_contracts.rings import (
    DEFAULT_RINGS,
    BundleReleased,
    FixWithdrawn,
    RingFact,
    RingPaused,
    RingResumed,
    RingRule,
    RingsDefined,
    WithdrawalUndone,
)
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author


@dataclass
class Rings:
    rules: tuple[RingRule, ...] = DEFAULT_RINGS
    # By ring and kernel release.
    current: dict[tuple[str, str], BundleReleased] = field(default_factory=dict)
    paused: dict[str, RingPaused] = field(default_factory=dict)
    withdrawn: list[FixWithdrawn] = field(default_factory=list)
    # By ring and kernel release: what was withdrawn from its current bundle.
    to_replace: dict[tuple[str, str], list[FixWithdrawn]] = field(default_factory=dict)
    events: list[ev.Event] = field(default_factory=list)
    head: Stored | None = None

    @classmethod
    async def load(cls, bus: Bus) -> Self:
        rings = cls()
        await rings.refresh(bus)
        return rings

    @property
    def names(self) -> list[str]:
        return [rule.name for rule in self.rules]

    @property
    def in_use(self) -> list[str]:
        """Hosts may still follow a ring that has a bundle and is no longer defined."""
        return list(dict.fromkeys((*self.names, *(ring for ring, _ in self.current))))

    def require(self, ring: str) -> None:
        if ring not in self.names:
            raise InputError(
                f"There is no ring {ring}. The rings are {', '.join(self.names)}.",
                hint="Name one of them, or add it to the policy file of `livesmith watch`.",
            )

    def withdrawal_of(self, target: TargetPin, fix: BundledFix) -> FixWithdrawn | None:
        return next((each for each in reversed(self.withdrawn) if each.covers(target, fix)), None)

    def event_of(self, fact: RingFact) -> ev.Event:
        return next(event for event in reversed(self.events) if event.data is fact)

    def releases(self) -> list[tuple[ev.Event, BundleReleased]]:
        """Oldest first."""
        return [(each, each.data) for each in self.events if isinstance(each.data, BundleReleased)]

    async def refresh(self, bus: Bus) -> None:
        after = self.head.sequence if self.head else 0
        async for stored in bus.log.read_many(subjects.RINGS, after):
            self.add(stored)

    def add(self, stored: Stored) -> None:
        event = stored.following(self.head)
        match fact := event.data:
            case RingsDefined():
                self.rules = fact.rings
            case BundleReleased():
                self.current[fact.ring, fact.target.release] = fact
                self.to_replace.pop((fact.ring, fact.target.release), None)
            case RingPaused():
                self.paused[fact.ring] = fact
            case RingResumed():
                self.paused.pop(fact.ring, None)
            case FixWithdrawn():
                self.withdrawn.append(fact)
                for place, held in self.current.items():
                    if held.target == fact.target and fact.cve_id in held.cves:
                        self.to_replace.setdefault(place, []).append(fact)
            case WithdrawalUndone():
                self._undo(fact)
            case _:
                raise ev.UnreadableEvent(f"message {stored.sequence} is not about a ring")
        self.events.append(event)
        self.head = stored

    def _undo(self, fact: WithdrawalUndone) -> None:
        def others(facts: list[FixWithdrawn]) -> list[FixWithdrawn]:
            return [it for it in facts if (it.target, it.cve_id) != (fact.target, fact.cve_id)]

        self.withdrawn = others(self.withdrawn)
        self.to_replace = {at: left for at, old in self.to_replace.items() if (left := others(old))}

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
