"""How far each channel has been told of the log. A channel's URL is a secret, and is not here."""

from typing import Annotated, Literal

from pydantic import StringConstraints

from livesmith_contracts.base import Model

CHANNEL_PATTERN = r"^[a-z][a-z0-9-]{0,31}$"
ChannelName = Annotated[str, StringConstraints(pattern=CHANNEL_PATTERN)]


class ChannelOpened(Model):
    """The channel is told of what follows this message of the log, and of nothing before it."""

    type: Literal["ChannelOpened"] = "ChannelOpened"
    channel: ChannelName
    position: int


class NotificationClaimed(Model):
    """One reporter is about to send a message, so the others leave the channel alone."""

    type: Literal["NotificationClaimed"] = "NotificationClaimed"
    channel: ChannelName


class NotificationSent(Model):
    type: Literal["NotificationSent"] = "NotificationSent"
    channel: ChannelName
    # The last message of the log that it covers.
    position: int
    title: str


class NotificationFailed(Model):
    """What it was to tell is part of the next try."""

    type: Literal["NotificationFailed"] = "NotificationFailed"
    channel: ChannelName
    title: str
    reason: str


NotificationFact = ChannelOpened | NotificationClaimed | NotificationSent | NotificationFailed
