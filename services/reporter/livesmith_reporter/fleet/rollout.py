"""Promotes bundles and pauses rings, by their hosts' health. Every reporter runs it.

The rings' events are one chain, so of replicas that decide the same thing, one records it.
"""

import asyncio
import logging
import time
from collections.abc import Sequence

from livesmith_cases import releasing
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_reporter.fleet.ring_health import Promotion, assess
from livesmith_reporter.fleet.state import Fleet
from livesmith_runtime.bus import BUS_ERRORS
from livesmith_runtime.errors import LivesmithError
from livesmith_runtime.log import Author
from livesmith_runtime.queues import listening

logger = logging.getLogger(__name__)

_POLL_SECONDS = 5  # a heartbeat rings no bell
_LEAST_REST_SECONDS = 0.25
# A pass goes over every host, so passes get this share of one core at most.
_CPU_SHARE = 0.005
_MOST_REST_SECONDS = 30
_RETRY_SECONDS = 300
# A longer time between two passes is an outage, in which hosts may not have been heard.
_OUTAGE_SECONDS = 300


class Rollout:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._author = Author.of_service(Service.REPORTER)
        self._listening_since = self._passed_at = 0.0
        self._refused_at: dict[tuple[str, str, int], float] = {}
        self._rest = _LEAST_REST_SECONDS

    async def serve(self) -> None:
        async with listening(self._fleet.bus.client, subjects.log_bell(ev.NO_RUN)) as bell:
            while True:
                try:
                    await self.step()
                except (*BUS_ERRORS, LivesmithError, ev.NewerEvent, ev.UnreadableEvent) as error:
                    logger.warning("the rollout is held up: %r", error)
                await asyncio.sleep(self._rest)
                await bell.wait(_POLL_SECONDS)

    async def step(self) -> None:
        fleet = self._fleet
        now, silence = await fleet.catch_up(), fleet.limits.silent_seconds
        if now - self._passed_at > _OUTAGE_SECONDS:
            self._listening_since = now
        self._passed_at, made = now, fleet.heartbeats.created
        has_listened = now - max(self._listening_since, made.timestamp() if made else 0) > silence

        began = time.thread_time()
        found = assess(fleet.hosts.values(), fleet.rings, fleet.fixes, now, silence)
        rest = (time.thread_time() - began) / _CPU_SHARE
        self._rest = min(max(rest, _LEAST_REST_SECONDS), _MOST_REST_SECONDS)

        for stop in found.stops:
            # Until then the ring is not paused, and nothing is promoted from it either.
            if stop.for_silence and not has_listened:
                continue
            if await releasing.pause(fleet.bus, self._author, stop.ring, stop.reason, stop.hosts):
                logger.warning("the ring %s is paused: %s", stop.ring, stop.reason)
        for choices in found.promotions:
            await self._promote_one(choices, now)

    async def _promote_one(self, choices: Sequence[Promotion], now: float) -> None:
        """The newest that `release` allows. It refuses what was revoked, withdrawn or reverted."""
        bus, head = self._fleet.bus, self._fleet.rings.head
        self._refused_at = {k: t for k, t in self._refused_at.items() if now - t < _RETRY_SECONDS}
        for each in choices:
            it, key = each.bundle, (each.bundle.bundle_run, each.to, head.sequence if head else 0)
            if key in self._refused_at:
                continue
            what = (it.target, it.line, it.number, each.to, each.reason, it.ring)
            try:
                await releasing.release(bus, self._author, *what, unattended=True)
            except (LivesmithError, ev.NewerEvent, ev.UnreadableEvent) as error:
                self._refused_at[key] = now
                logger.warning("%s is not promoted to %s: %s", it.bundle, each.to, error)
            else:
                logger.info("%s on %s is promoted to %s", it.bundle, it.target.release, each.to)
                return
