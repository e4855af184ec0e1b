"""Where every case of every run stands: a projection that reads each event once.

Whoever asks brings it up to date first. So it needs no consumer in the background, and every
replica knows at once what another has written.
"""

import asyncio
import contextlib
import logging
import time

from pydantic import ValidationError

from livesmith_cases.runs import Run
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.history import Stored
from livesmith_contracts.inputs import Manifest
from livesmith_reporter.run_status import RunStatus
from livesmith_runtime.bus import BUS_ERRORS, Bus
from livesmith_runtime.errors import Fault

logger = logging.getLogger(__name__)

_IDLE_SECONDS = 30
_PING_SECONDS = 2
_WORTH_A_SCAN = 100  # messages
_MOST_UNFOLDED = 10_000  # cases


class StatusProjection:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.runs: dict[str, RunStatus] = {}  # oldest first
        self._read = self._folded = 0
        self._outdated: dict[tuple[RunStatus, int], None] = {}  # the longest untouched first
        self._lock = asyncio.Lock()
        self._asked_at = time.time()

    async def catch_up(self) -> None:
        """Take in all that the log holds now. If this is cut short, the next call carries on."""
        log = self._bus.log
        await self._check_the_line()
        wanted = await log.position()
        if self._folded == self._read >= wanted:
            return
        async with self._lock:
            if wanted - self._read >= _WORTH_A_SCAN:
                messages = log.scan(self._read, wanted, subjects.ALL_RUNS, subjects.ALL_CASES)
            else:
                messages = log.read(subjects.ALL_EVENTS, self._read)
            async with contextlib.aclosing(messages):  # type: ignore[type-var]
                while self._read < wanted and (stored := await anext(messages, None)):
                    await self._take(stored)
                    self._read = stored.sequence
                    await self._fold_down_to(_MOST_UNFOLDED)
            self._read = max(self._read, wanted)
            await self._fold_down_to(0)
            self._folded = self._read

    async def _check_the_line(self) -> None:
        """A function's instance is frozen between requests, and may thaw with a dead connection."""
        idle, self._asked_at = time.time() - self._asked_at, time.time()
        if idle > _IDLE_SECONDS:
            try:
                await self._bus.client.flush(_PING_SECONDS)
            except BUS_ERRORS:
                await self._bus.client.force_reconnect()

    async def _take(self, stored: Stored) -> None:
        if not subjects.is_of_a_run(stored.subject):
            return
        run_id = subjects.run_of(stored.subject)
        if tally := self.runs.get(run_id):
            if (index := tally.note(stored)) is not None:
                self._outdated.pop((tally, index), None)
                self._outdated[tally, index] = None
        elif stored.subject == subjects.run_subject(run_id):
            try:
                event = ev.decode(stored.data)
                if isinstance(event.data, ev.RunCreated) and event.run_id == run_id:
                    manifest = await self._bus.blobs.get_model(event.data.manifest, Manifest)
                    outline = Run(self._bus, stored, event, event.data, manifest)
                    self.runs[run_id] = RunStatus(self._bus, outline)
            except (ev.NewerEvent, ev.UnreadableEvent, Fault, ValidationError) as error:
                logger.warning("cannot read the run %s: %s", run_id, error)

    async def _fold_down_to(self, most: int) -> None:
        while len(self._outdated) > most:
            tally, index = next(iter(self._outdated))
            await tally.fold(index)
            del self._outdated[tally, index]
            await asyncio.sleep(0)
