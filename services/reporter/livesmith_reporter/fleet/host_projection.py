"""What each host last reported. Whoever asks brings it up to date first."""

import asyncio
import contextlib
import functools
import logging
import sys
from array import array
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Self

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.history import Stored
from livesmith_contracts.hosts import HostChanged, HostFailure, HostForgotten, HostReport, Load
from livesmith_runtime.log import Log

logger = logging.getLogger(__name__)


@functools.lru_cache(maxsize=4096)
def _shared(report: HostReport) -> HostReport:
    return report


def _nameless(report: HostReport) -> HostReport:
    return report.model_copy(update={"host_id": "", "hostname": ""})


@dataclass(slots=True)
class Host:
    """Times are in seconds since the epoch."""

    id: str
    name: str
    # Without the id and the name, so that all the hosts in one state share one copy.
    report: HostReport
    actor: str
    sequence: int
    changed: float
    heard: float
    failures: tuple[HostFailure, ...]
    cloned_until: float
    _loads: "array[int]"
    refused: bool = False

    @classmethod
    def of(cls, change: HostChanged, actor: str, sequence: int, time: float) -> Self:
        report = change.report
        return cls(
            id=report.host_id,
            name=report.hostname,
            report=_shared(_nameless(report)),
            actor=sys.intern(actor),
            sequence=sequence,
            changed=time,
            heard=time,
            failures=change.failures,
            cloned_until=change.cloned_until.timestamp() if change.cloned_until else 0,
            _loads=array("q", (value for load in change.loads for value in load)),
        )

    @property
    def loads(self) -> Iterator[Load]:
        return zip(self._loads[::2], self._loads[1::2], strict=True)

    @property
    def loaded_at(self) -> float | None:
        """When it last reported that it had loaded a bundle, or was loading one."""
        if self.report.state == "transition":
            return self.changed
        return self._loads[-1] if self._loads and self.report.state == "loaded" else None

    def has_reported(self, report: HostReport) -> bool:
        return self.name == report.hostname and self.report == _nameless(report)

    def doubt(self, now: float) -> str | None:
        """Why its report may not be true of the machine, though it does check in."""
        if now < self.cloned_until:
            return "Several machines check in with this id. Give each its own /etc/machine-id."
        if self.refused:
            return "Its latest report was turned away, for its ring or a limit, so this is older."
        return None


class HostProjection:
    def __init__(self, log: Log) -> None:
        self._log = log
        self.hosts: dict[str, Host] = {}
        # By id, the newest message of each host that was forgotten, or whose newest is unreadable.
        self.forgotten: dict[str, int] = {}
        self.unreadable: dict[str, int] = {}
        self.position = 0
        self._lock = asyncio.Lock()

    def head_of(self, host_id: str) -> int:
        if host := self.hosts.get(host_id):
            return host.sequence
        return self.forgotten.get(host_id) or self.unreadable.get(host_id, 0)

    async def catch_up(self) -> None:
        """If this is cut short, the next call carries on."""
        log, every = self._log, subjects.ALL_HOSTS
        wanted = await log.position()
        if self.position >= wanted:
            return
        async with self._lock:
            if self.position == 0:
                await self._take_up_to(wanted, log.scan(0, wanted, every, only_newest=True))
                wanted = await log.position()  # a host that changed meanwhile was passed over
            if (behind := wanted - self.position) > 0:
                await self._take_up_to(wanted, log.read_many(every, self.position, expected=behind))

    async def _take_up_to(self, wanted: int, messages: AsyncIterator[Stored]) -> None:
        async with contextlib.aclosing(messages):  # type: ignore[type-var]
            async for stored in messages:
                self._take(stored)
                if stored.sequence >= wanted:
                    break
        self.position = wanted

    def _take(self, stored: Stored) -> None:
        host_id = stored.subject.rpartition(".")[2]
        if stored.sequence <= self.head_of(host_id):
            return
        old = self.hosts.pop(host_id, None)
        self.forgotten.pop(host_id, None)
        self.unreadable.pop(host_id, None)
        try:
            event = ev.decode(stored.data)
            match event.data:
                case HostChanged() as change if change.report.host_id == host_id:
                    host = Host.of(change, event.actor, stored.sequence, event.time.timestamp())
                    host.heard = max(host.heard, old.heard if old else 0)
                    self.hosts[host.id] = host
                case HostForgotten():
                    self.forgotten[host_id] = stored.sequence
                case _:
                    raise ev.UnreadableEvent("it is not about that host")
        except (ev.UnreadableEvent, ev.NewerEvent) as error:
            logger.warning("cannot read message %d, of a host: %s", stored.sequence, error)
            self.unreadable[host_id] = stored.sequence
