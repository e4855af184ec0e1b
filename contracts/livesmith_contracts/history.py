"""An aggregate's stored events, checked against their digest chain and folded."""

from dataclasses import dataclass, field

from livesmith_contracts.base import digest
from livesmith_contracts.case import Case, evolve
from livesmith_contracts.events import CaseRef, Event, UnreadableEvent, decode


@dataclass(frozen=True)
class Stored:
    """A message of the log, with its position in the stream."""

    sequence: int
    subject: str
    data: bytes

    def following(self, head: "Stored | None") -> Event:
        """Its event, as the next of a chain that is no case's."""
        event = decode(self.data)
        if event.prev_digest != (digest(head.data) if head else None):
            raise UnreadableEvent(f"message {self.sequence} does not continue its chain")
        return event


@dataclass
class History:
    """One case as far as it has been read."""

    ref: CaseRef
    case: Case | None = None
    last: Event | None = None
    stored: list[Stored] = field(default_factory=list)
    # Why the fold stopped. What came before it is still in `case`.
    damage: str | None = None

    @property
    def sequence(self) -> int:
        return self.stored[-1].sequence if self.stored else 0

    @property
    def head_digest(self) -> str | None:
        return digest(self.stored[-1].data) if self.stored else None

    @property
    def ended(self) -> bool:
        return self.damage is not None or (self.case is not None and self.case.outcome is not None)

    def add(self, stored: Stored) -> None:
        """Fold in the next message. Raises NewerEvent, and changes nothing, for a newer one."""
        if self.damage is None:
            try:
                event = decode(stored.data)
                if event.prev_digest != self.head_digest or event.case != self.ref:
                    raise UnreadableEvent("an event does not continue this case's digest chain")
                self.case, self.last = evolve(self.case, event), event
            except UnreadableEvent as error:
                self.damage = f"{error} (message {stored.sequence} of the log)"
        self.stored.append(stored)
