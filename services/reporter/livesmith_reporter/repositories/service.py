"""The reporter's task that carries withdrawals on, and keeps the repositories in step."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from livesmith_cases import withdrawal
from livesmith_cases.rings import Rings
from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_contracts.events import NO_RUN
from livesmith_reporter.repositories import writer
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Author
from livesmith_runtime.queues import listening
from livesmith_runtime.settings import Settings

logger = logging.getLogger(__name__)

# Hosts' check-ins ring the same bell as the rings do.
_GATHER_SECONDS = 0.5
_WHILE_WITHDRAWING_SECONDS = 2


class RepositoryService:
    def __init__(self, bus: Bus, settings: Settings) -> None:
        self._bus, self._settings = bus, settings
        self._author = Author.of_service(Service.REPORTER)
        self._rings = Rings()
        self._troubles: dict[str, str] = {}

    async def serve(self) -> None:
        """A revocation, a deleted file and an ageing signature are noticed at each sweep."""
        seen, swept = -1, 0.0
        async with listening(self._bus.client, subjects.log_bell(NO_RUN)) as bell:
            while True:
                await self._try("read the rings", lambda: self._rings.refresh(self._bus))
                period = self._settings.sweep_seconds
                if self._rings.to_replace:
                    period = min(period, _WHILE_WITHDRAWING_SECONDS)
                if len(self._rings.events) > seen or time.monotonic() - swept >= period:
                    seen = len(self._rings.events)
                    await self._try("carry a withdrawal on", self._withdraw)
                    await self._try("write the repositories", self._write)
                    swept = time.monotonic()
                await asyncio.sleep(_GATHER_SECONDS)
                await bell.wait(period)

    async def _withdraw(self) -> None:
        if self._rings.withdrawn:
            await withdrawal.advance(self._bus, self._author, self._rings)

    async def _write(self) -> None:
        repository = await writer.update_if_kept_here(self._bus, self._settings, self._rings)
        if repository is None and self._rings.current:  # it will say what a cluster lacks
            repository = await writer.update(self._bus, self._settings, self._rings)
        if repository and repository.written:
            logger.info("wrote the repositories of %s", ", ".join(repository.written))

    async def _try(self, what: str, work: Callable[[], Awaitable[None]]) -> None:
        """A trouble that lasts is logged once, and stops nothing else in the reporter."""
        try:
            await work()
        except Exception as error:
            said = f"{str(error) or repr(error)} {getattr(error, 'hint', '')}"
            if self._troubles.get(what) != said:
                logger.warning("cannot %s; trying again: %s", what, said)
            self._troubles[what] = said
        else:
            self._troubles.pop(what, None)
