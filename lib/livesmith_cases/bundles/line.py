"""A line of bundles as the log has it. Each bundle is to replace the one before it."""

from dataclasses import dataclass
from typing import Self

from livesmith_cases.runs import run_ids
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.case import Case
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import Bundle, TargetPin
from livesmith_runtime.bus import Bus


@dataclass(frozen=True)
class Request:
    run_id: str
    bundle: Bundle
    case: Case | None
    # Its run exists and has not ended. A crash may have left a number without any run.
    open: bool
    event: ev.Event

    @property
    def has_passed(self) -> bool:
        """It may have been revoked since. One without fixes has nothing to build."""
        return not self.bundle.fixes or bool(self.case and self.case.was_delivered)

    @property
    def is_revoked(self) -> bool:
        return self.case is not None and is_revoked(self.case)


def is_revoked(case: Case) -> bool:
    """The bundle itself, or a fix in it. Release 0.1.0 only flagged such a bundle."""
    return case.was_delivered and (not case.succeeded or bool(case.flags))


@dataclass(frozen=True)
class Line:
    requests: tuple[Request, ...]
    head: Stored | None

    @classmethod
    async def load(cls, bus: Bus, target: TargetPin, name: str) -> Self:
        requests, head = [], None
        runs = set(await run_ids(bus))
        async for stored in bus.log.read(subjects.line_subject(target.fingerprint, name)):
            event = stored.following(head)
            if not isinstance(event.data, ev.BundleRequested):
                raise ev.UnreadableEvent(f"message {stored.sequence} does not continue its line")
            bundle, head = event.data.bundle, stored
            ref = ev.CaseRef(run_id=event.run_id, target=target.fingerprint, name=bundle.name)
            history = await bus.log.load(ref)
            if history.damage:
                raise ev.UnreadableEvent(history.damage)
            is_open = event.run_id in runs and not history.ended
            requests.append(Request(event.run_id, bundle, history.case, is_open, event))
        return cls(tuple(requests), head)

    @property
    def current(self) -> Request | None:
        """The newest bundle that was a success. Hosts may have it even if it was revoked.

        One that only takes a fix out of an older bundle, for a ring that lags, does not count.
        """
        current = None
        for request in (r for r in self.requests if r.case and r.case.was_delivered):
            previous, newest = request.bundle.previous, current and current.case
            continues = previous and newest and previous.module == newest.module
            current = request if continues or not request.bundle.withdrawal else current
        return current

    @property
    def last_number(self) -> int:
        return self.requests[-1].bundle.number if self.requests else 0


async def all_requested(bus: Bus) -> list[tuple[ev.Event, ev.BundleRequested]]:
    """Of every line, oldest first."""
    events = [ev.decode(stored.data) async for stored in bus.log.read_many(subjects.ALL_LINES)]
    return [(each, each.data) for each in events if isinstance(each.data, ev.BundleRequested)]
