"""The reporter's task that follows the log, and sends each channel what is new in it."""

import asyncio
import contextlib
import logging
from datetime import UTC, datetime, timedelta

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_contracts.notifications import (
    ChannelOpened,
    NotificationClaimed,
    NotificationFact,
    NotificationFailed,
    NotificationSent,
)
from livesmith_reporter.notifications.channels import Channel
from livesmith_reporter.notifications.delivery import SEND_SECONDS, deliver
from livesmith_reporter.notifications.message import URGENT, compose
from livesmith_reporter.notifications.notices import Notice, Notices
from livesmith_reporter.notifications.settings import NotifySettings
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author
from livesmith_runtime.process import stop_if_cancelled

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2
_LEASE_SECONDS = 3 * SEND_SECONDS
_LONGEST_RETRY_SECONDS = 3600


async def notifiers(bus: Bus, settings: NotifySettings) -> list["Notifier"]:
    """One for each channel, so that none waits for another. A URL that is of no use stops us."""
    for name, url in settings.channels.items():
        if problem := await deliver(url, None):
            raise InputError(
                f"LIVESMITH_NOTIFY_URLS: the channel {name} cannot be used: {problem}.",
                hint="Write it as Apprise does, such as jsons://HOST/PATH for a webhook.",
            )
    return [Notifier(bus, settings, name) for name in settings.channels]


class Notifier:
    def __init__(self, bus: Bus, settings: NotifySettings, name: str) -> None:
        self._bus, self._settings, self._url = bus, settings, settings.channels[name]
        self._author = Author.of_service(Service.REPORTER)
        self._channel, self._subject = Channel(name), subjects.channel_subject(name)
        self._notices = Notices(bus, settings)
        self._read = 0
        self._untold: dict[int, Notice] = {}  # by their place in the log
        # Kept while the bus is away, so that a message that went out does not go out again.
        self._unrecorded: NotificationSent | NotificationFailed | None = None

    async def serve(self) -> None:
        """A trouble that lasts is logged once, and stops nothing else in the reporter."""
        trouble = None
        while True:
            stop_if_cancelled()
            try:
                await self.step()
                trouble = None
            except Exception as error:
                if repr(error) != trouble:
                    logger.warning("cannot notify %s; trying again: %r", self._channel.name, error)
                trouble = repr(error)
            await asyncio.sleep(min(_POLL_SECONDS, self._settings.notify_seconds))

    async def step(self, now: datetime | None = None) -> None:
        """Read what is new, and send one message if one is due and no other reporter does."""
        channel = self._channel
        await self._refresh()
        await self._record_the_outcome()
        if channel.head is None:
            position = await self._bus.log.position()
            await self._record(ChannelOpened(channel=channel.name, position=position))
        await self._read_on()
        now = now or datetime.now(UTC)
        if not self._is_due(now):
            return
        for sequence, notice in list(self._untold.items()):
            if await self._notices.has_lapsed(notice):
                del self._untold[sequence]
        # The claim holds only if the channel is still as it was when this was found to be due.
        if self._is_due(now) and await self._record(NotificationClaimed(channel=channel.name)):
            await self._send()

    async def _send(self) -> None:
        name = self._channel.name
        message = compose(list(self._untold.values()), self._settings.notify_link)
        if problem := await deliver(self._url, message):
            logger.warning("cannot notify %s, and will try again: %s", name, problem)
            self._unrecorded = NotificationFailed(channel=name, title=message.title, reason=problem)
        else:
            logger.info("notified %s: %s", name, message.title)
            self._unrecorded = NotificationSent(
                channel=name, position=self._read, title=message.title
            )
        await self._record_the_outcome()

    def _is_due(self, now: datetime) -> bool:
        channel, settings = self._channel, self._settings
        is_urgent = any(notice.topic in URGENT for notice in self._untold.values())
        doubled = settings.notify_seconds * 2 ** min(channel.failures - 1, 30)
        waits = (
            (channel.claimed_at, _LEASE_SECONDS),
            (channel.failed_at, min(doubled, _LONGEST_RETRY_SECONDS)),
            (channel.sent_at, settings.notify_seconds),
            (channel.sent_at, 0 if is_urgent else settings.notify_digest_seconds),
        )
        return bool(self._untold) and all(
            since is None or now >= since + timedelta(seconds=seconds) for since, seconds in waits
        )

    async def _read_on(self) -> None:
        log, told = self._bus.log, self._channel.position
        self._untold = {at: notice for at, notice in self._untold.items() if at > told}
        self._read, end = max(self._read, told), await log.position()
        messages = log.between(self._read, end, *subjects.SHIPPING)
        async with contextlib.aclosing(messages):  # type: ignore[type-var]
            async for stored in messages:
                try:
                    if notice := await self._notices.of(stored):
                        self._untold[stored.sequence] = notice
                except ev.UnreadableEvent as error:
                    logger.warning("nobody is told of message %d: %s", stored.sequence, error)
                self._read = stored.sequence
        self._read = max(self._read, end)

    async def _refresh(self) -> None:
        after = self._channel.head.sequence if self._channel.head else 0
        async for stored in self._bus.log.read_many(self._subject, after):
            self._channel.add(stored)

    async def _record(self, fact: NotificationFact) -> bool:
        log, head = self._bus.log, self._channel.head
        written = await log.extend(self._subject, ev.NO_RUN, fact, self._author, head)
        await self._refresh()
        return written

    async def _record_the_outcome(self) -> None:
        while self._unrecorded:
            if await self._record(self._unrecorded):
                self._unrecorded = None
