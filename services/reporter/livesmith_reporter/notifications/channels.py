"""Each channel as the log has it: how far it has been told, and whether sending fails."""

from dataclasses import dataclass
from datetime import datetime

from livesmith_cases.operations import Context, operation
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.api import Asked, Role
from livesmith_contracts.base import Model
from livesmith_contracts.history import Stored
from livesmith_contracts.notifications import (
    ChannelOpened,
    NotificationClaimed,
    NotificationFailed,
    NotificationSent,
)


@dataclass
class Channel:
    name: str
    position: int = 0
    claimed_at: datetime | None = None
    sent_at: datetime | None = None
    sent: int = 0
    last_title: str | None = None
    # Since the last message that was sent.
    failures: int = 0
    failed_at: datetime | None = None
    problem: str | None = None
    head: Stored | None = None

    def add(self, stored: Stored) -> None:
        event = stored.following(self.head)
        match fact := event.data:
            case ChannelOpened():
                self.position = fact.position
            case NotificationClaimed():
                self.claimed_at = event.time
            case NotificationSent():
                self.position = max(self.position, fact.position)
                self.sent, self.sent_at, self.last_title = self.sent + 1, event.time, fact.title
                self.claimed_at, self.failures, self.failed_at, self.problem = None, 0, None, None
            case NotificationFailed():
                self.claimed_at, self.failures = None, self.failures + 1
                self.failed_at, self.problem = event.time, fact.reason
            case _:
                raise ev.UnreadableEvent(f"message {stored.sequence} is not about a channel")
        self.head = stored


class ChannelsRequest(Asked):
    pass


class ChannelStatus(Model):
    name: str
    sent: int
    sent_at: datetime | None
    last_title: str | None
    failures: int
    failed_at: datetime | None
    problem: str | None


class Channels(Model):
    channels: tuple[ChannelStatus, ...]


@operation("/notifications", Role.READ, reads=True)
async def get_notifications(context: Context, asked: ChannelsRequest) -> Channels:
    """Each channel that notifications have gone to: its last message, and why sending fails."""
    found: dict[str, Channel] = {}
    async for stored in context.bus.log.read_many(subjects.ALL_CHANNELS):
        name = stored.subject.rpartition(".")[2]
        found.setdefault(name, Channel(name)).add(stored)
    return Channels(
        channels=tuple(
            ChannelStatus.model_validate(found[name], from_attributes=True)
            for name in sorted(found)
        )
    )
