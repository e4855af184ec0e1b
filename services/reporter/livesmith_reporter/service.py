"""The reporter as a service: it follows every run in the log."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path

from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_contracts.events import NewerEvent
from livesmith_reporter.folder_writer import FolderWriter
from livesmith_reporter.latest_link import advance_link
from livesmith_reporter.run_status import RunStatus
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.bus import BUS_ERRORS, Bus
from livesmith_runtime.live_workers import Presence, announcing
from livesmith_runtime.log import Author
from livesmith_runtime.process import stop_if_cancelled
from livesmith_runtime.queues import listening
from livesmith_runtime.settings import Settings

logger = logging.getLogger(__name__)

_GATHER_SECONDS = 0.05  # so that a busy log is read in batches
_POLL_SECONDS = 0.2


class ReporterService:
    def __init__(
        self,
        bus: Bus,
        settings: Settings,
        workdir: Path,
        projection: StatusProjection | None = None,
    ) -> None:
        self._author = Author.of_service(Service.REPORTER)
        self._bus = bus
        self._settings = settings
        self._workdir = workdir
        self._projection = projection or StatusProjection(bus)
        self._since = datetime.now(UTC)
        self._following: set[str] = set()
        self._linked: RunStatus | None = None
        # How far each run is written. A finished run is forgotten, and is read again if it wakes.
        self._written: dict[str, int] = {}
        # After a start, every run that there ever was is written. They take turns.
        self._finished_runs = asyncio.Semaphore(2)

    async def serve(self) -> None:
        presence = Presence(service=Service.REPORTER, pool=subjects.SHARED_POOL)
        async with (
            announcing(self._bus.client, presence),
            listening(self._bus.client, subjects.log_bell("*")) as bell,
            asyncio.TaskGroup() as followers,
        ):
            logger.info("reporter is ready")
            while True:
                with _outlasting_the_bus():
                    await self._projection.catch_up()
                    await self._link_the_latest()
                for tally in reversed(self._projection.runs.values()):
                    behind = tally.position > self._written.get(tally.id, 0)
                    if behind and tally.id not in self._following:
                        self._following.add(tally.id)
                        followers.create_task(self._write(tally))
                await asyncio.sleep(_GATHER_SECONDS)
                await bell.wait(1)

    async def _link_the_latest(self) -> None:
        tally = next((t for t in reversed(self._projection.runs.values()) if not t.is_bundle), None)
        if tally and tally is not self._linked:
            home, sequence = self._settings.home, tally.outline.stored.sequence
            try:
                await advance_link(self._bus, home, self._workdir, tally.id, sequence)
            except BUS_ERRORS:
                raise
            except OSError as error:
                logger.warning("cannot link %s as the latest run: %r", tally.id, error)
            self._linked = tally

    async def _write(self, tally: RunStatus) -> None:
        """One run's trouble never stops another's."""
        try:
            async with contextlib.AsyncExitStack() as turn:
                if tally.finished:
                    await turn.enter_async_context(self._finished_runs)
                writer = FolderWriter(self._bus, tally, self._workdir, self._since)
                await self._follow(tally, writer, turn)
            self._written[tally.id] = writer.position
            logger.info("%s is written", tally.id)
        except NewerEvent as error:
            logger.warning("%s is left to a newer reporter: %s", tally.id, error)
            return
        except Exception as error:
            logger.warning("cannot write %s; trying again: %r", tally.id, error)
            await asyncio.sleep(self._settings.sweep_seconds)
        self._following.remove(tally.id)

    async def _follow(
        self, tally: RunStatus, writer: FolderWriter, turn: contextlib.AsyncExitStack
    ) -> None:
        sweep_at = 0.0
        while True:
            stop_if_cancelled()
            if not tally.finished:
                await turn.aclose()
            if (started := time.monotonic()) >= sweep_at:
                with _outlasting_the_bus():
                    await tally.sweep(self._author)
                    # Its cost grows with the run, so sweeping gets a fifth of the time at most.
                    took = time.monotonic() - started
                    sweep_at = started + took + max(self._settings.sweep_seconds, 4 * took)
            with _outlasting_the_bus():
                if await writer.write_some():
                    return
                if writer.is_behind:
                    continue
            await asyncio.sleep(_POLL_SECONDS)


@contextlib.contextmanager
def _outlasting_the_bus() -> Iterator[None]:
    try:
        yield
    except BUS_ERRORS as error:
        logger.warning("the bus failed: %r", error)
