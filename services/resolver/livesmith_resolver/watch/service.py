"""The watch's loop. The log is its only state, so it may be killed, and may run many times over."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from livesmith_cases import releasing
from livesmith_cases.bundles.line import Line
from livesmith_cases.rings import Rings
from livesmith_cases.runs import Run
from livesmith_cases.watch.cases import WatchedCases
from livesmith_cases.watch.state import KernelWatch, Overtaken, Watches
from livesmith_contracts import subjects
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.watch import WATCH, WatchBlocked, WatchUnblocked
from livesmith_resolver.record_mirror import open_mirror
from livesmith_resolver.settings import load_resolver_settings
from livesmith_resolver.versions import Kernel
from livesmith_resolver.watch.intake import take_records
from livesmith_resolver.watch.policy import Policy
from livesmith_resolver.watch.readings import RecordReader, Snapshot
from livesmith_resolver.watch.retries import NEVER, Retries, retry_what_is_due
from livesmith_resolver.watch.shipping import Shipping
from livesmith_runtime import process
from livesmith_runtime.bus import BUS_ERRORS, Bus
from livesmith_runtime.errors import Fault, InputError, LivesmithError
from livesmith_runtime.log import Author
from livesmith_runtime.queues import listening
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line, without_folders

logger = logging.getLogger(__name__)

_STALE = timedelta(hours=24)
_READS = 5  # of a folder that keeps changing
_GATHER_SECONDS = 0.3  # so that a busy log is read in batches
_POLL_SECONDS = 5
_AFTER_TROUBLE = timedelta(seconds=30)


class WatchService:
    def __init__(
        self,
        bus: Bus,
        settings: Settings,
        policy: Policy,
        find_target: Callable[[str], Awaitable[TargetPin]],
        *,
        offline: bool = False,
    ) -> None:
        self._bus, self._settings, self._policy = bus, settings, policy
        self._find_target, self._offline = find_target, offline
        self._resolver_settings = load_resolver_settings()
        self._author = Author.of_service(WATCH)
        self._reader, self._cases, self._rings = RecordReader(), WatchedCases(bus), Rings()
        self._watches: Watches | None = None
        self._kernels: dict[str, KernelWatch] = {}
        self._position = 0
        self._bundles: dict[str, str] = {}  # by release, the run of the bundle that is being built
        self._swept: dict[str, float] = {}
        self._ship_at = NEVER
        # Told of each open run whenever its steps are queued.
        self.on_open_run: Callable[[str], None] = lambda run_id: None

    async def serve(self) -> None:
        """Until it is cancelled. No trouble of one pass ends it."""
        look_at, every = datetime.now(UTC), timedelta(minutes=self._policy.every_minutes)
        pause = min(every, _AFTER_TROUBLE)
        async with listening(self._bus.client, subjects.log_bell("*")) as bell:
            while True:
                if (now := datetime.now(UTC)) >= look_at:
                    # Each look fetches the records, so a trouble that lasts gets fewer.
                    look_at, pause = now + pause, min(every, pause * 2)
                    with _outlasting():
                        await self.look()
                        look_at, pause = now + every, min(every, _AFTER_TROUBLE)
                with _outlasting():
                    await self.advance()
                await asyncio.sleep(_GATHER_SECONDS)
                rest = min(look_at, self._ship_at) - datetime.now(UTC)
                await bell.wait(min(max(rest.total_seconds(), 0), _POLL_SECONDS))

    async def once(self) -> None:
        """Looks at the records once, and returns when all that follows from them is done."""
        started, trouble = datetime.now(UTC), None
        try:
            await self.look()
        except LivesmithError as error:  # what was approved since the last time still ships
            trouble = error
        async with listening(self._bus.client, subjects.log_bell("*")) as bell:
            while await self.advance(retry_until=started):
                await asyncio.sleep(_GATHER_SECONDS)
                await bell.wait(min(self._settings.sweep_seconds, _POLL_SECONDS))
        if trouble:
            raise trouble

    async def look(self) -> None:
        """Takes what is new in the records. One kernel's trouble holds no other up."""
        troubles: list[LivesmithError] = []
        if self._watches is None:
            if self._policy.rings:
                await releasing.define_rings(self._bus, self._author, self._policy.ring_rules)
            self._position = await self._bus.log.position()
            self._watches = await Watches.load(self._bus)
        for release in self._policy.kernels:
            try:
                watch = await self._watch_of(release, self._watches)
            except InputError as error:
                troubles.append(error)
                continue
            if self._kernels.get(release) is not watch:
                self._kernels[release], self._ship_at = watch, datetime.now(UTC)
        while self._kernels:
            with contextlib.suppress(Overtaken):
                await self._take_records()
                break
        for trouble in troubles:
            raise trouble

    async def _watch_of(self, release: str, watches: Watches) -> KernelWatch:
        try:
            return watches.of(await self._find_target(release))
        except InputError:
            # The builders may have been scaled down to none.
            if known := watches.by_release().get(release):
                return known
            raise

    async def _take_records(self) -> None:
        kernels = list(self._kernels.values())
        for watch in kernels:
            await watch.refresh(self._bus)
        try:
            async with self._records() as (folder, commit, staleness):
                snapshot = await self._read(folder, commit)
                for watch in kernels:
                    if snapshot.time and watch.records_time and snapshot.time < watch.records_time:
                        logger.warning("these records are older than those that the log has taken")
                        continue
                    await take_records(
                        self._bus, self._author, watch, snapshot, self._policy, self._offline
                    )
                    await self._report_on_records(watch, staleness)
        except (Overtaken, *BUS_ERRORS):
            raise
        except Exception as error:
            said = f"{error} {error.hint}" if isinstance(error, LivesmithError) else str(error)
            for watch in kernels:
                await self._report_on_records(watch, without_folders(said))
            raise

    @contextlib.asynccontextmanager
    async def _records(self) -> AsyncIterator[tuple[Path, str | None, str | None]]:
        """The folder, its commit if it is our own copy, and a warning if it is long out of date."""
        if self._policy.records:
            yield self._policy.records, None, None
            return
        cache, settings = self._settings.cache, self._resolver_settings
        async with open_mirror(cache, settings, offline=self._offline) as mirror:
            if warning := mirror.warning(now := datetime.now(UTC)):
                logger.warning("%s", warning)
            is_stale = now - mirror.fetched_at > _STALE
            yield mirror.folder, mirror.commit, warning if is_stale else None

    async def _read(self, folder: Path, commit: str | None) -> Snapshot:
        kernels = sorted({Kernel.of_pin(w.target) for w in self._kernels.values()}, key=str)
        for pause in range(_READS):
            await asyncio.sleep(pause)
            if snapshot := await process.in_thread(self._reader.read, folder, kernels, commit):
                return snapshot
        raise Fault(
            ReasonCode.PATCH_FETCH_FAILED,
            "The records kept changing while they were read.",
            hint="If no git command is at work in them, remove their .git/index.lock.",
        )

    async def _report_on_records(self, watch: KernelWatch, trouble: str | None) -> None:
        if trouble and "records" not in watch.blocked:
            fact = WatchBlocked(target=watch.target, what="records", reason=one_line(trouble, 2000))
            await watch.append(self._bus, self._author, fact)
        elif not trouble and "records" in watch.blocked:
            unblocked = WatchUnblocked(target=watch.target, what="records")
            await watch.append(self._bus, self._author, unblocked)

    async def advance(self, retry_until: datetime | None = None) -> bool:
        """Does what the log calls for. False once that is nothing, and no run is open."""
        if self._watches is None:
            return False
        await self._follow_the_log()
        if self._ship_at <= datetime.now(UTC):
            await self._ship(retry_until)
        busy = await self._sweep()
        await self._follow_the_log()
        return busy or self._ship_at <= datetime.now(UTC)

    async def _follow_the_log(self) -> None:
        end = await self._bus.log.position()
        async for stored in self._bus.log.between(self._position, end, *subjects.SHIPPING):
            matters = True
            if subjects.is_of_a_run(stored.subject):
                matters = self._cases.take(stored) or ".bundle-" in stored.subject
            self._position = stored.sequence
            if matters:
                self._ship_at = min(self._ship_at, datetime.now(UTC))
        self._position = max(self._position, end)

    async def _ship(self, retry_until: datetime | None) -> None:
        self._ship_at, times, troubles = datetime.now(UTC) + _AFTER_TROUBLE, [NEVER], []
        for watch in self._kernels.values():
            try:
                times.append(await self._ship_for(watch, retry_until))
            except Overtaken:
                times.append(datetime.now(UTC))
            except Exception as error:  # such as a damaged event of this kernel's
                troubles.append(error)
                times.append(self._ship_at)
        self._ship_at = min(times)
        for trouble in troubles:
            raise trouble

    async def _ship_for(self, watch: KernelWatch, retry_until: datetime | None) -> datetime:
        """Gives the time for the next look. A single pass tries nothing twice."""
        bus, author, policy, cases = self._bus, self._author, self._policy, self._cases
        await watch.refresh(bus)
        await cases.load(watch, author)
        now = retry_until or datetime.now(UTC)
        sources = self._resolver_settings
        can_fetch = bool(sources.stable_git) or not (self._offline or sources.offline)
        retries = Retries(policy.retry_minutes, can_fetch)
        retry_at = await retry_what_is_due(bus, author, watch, cases, retries, now)
        await self._rings.refresh(bus)  # first, so that the line has each bundle that they name
        line = await Line.load(bus, watch.target, policy.ship.line)
        shipping = Shipping(bus, author, policy, watch, cases, self._rings, line, retry_until)
        await shipping.advance()
        self._bundles.pop(watch.target.release, None)
        if shipping.building:
            self._bundles[watch.target.release] = shipping.building
        return min(shipping.again_at, NEVER if retry_until else retry_at)

    async def _sweep(self) -> bool:
        """Queues the steps of the open runs, and says whether there are any."""
        runs = {run.id: run for run in self._cases.runs.values() if not run.finished}
        open_ids = [*self._bundles.values(), *runs]
        self._swept = {run_id: self._swept.get(run_id, 0) for run_id in open_ids}
        for run_id in (run_id for run_id in open_ids if self._swept[run_id] <= time.monotonic()):
            self.on_open_run(run_id)
            run = runs.get(run_id) or await Run.load(self._bus, run_id)
            await run.sweep(subjects.SHARED_POOL, self._author)
            self._swept[run_id] = time.monotonic() + self._settings.sweep_seconds
        return bool(open_ids)


@contextlib.contextmanager
def _outlasting() -> Iterator[None]:
    try:
        yield
    except LivesmithError as error:
        logger.warning("the watch goes on after an error: %s %s", error, error.hint)
    except (*BUS_ERRORS, OSError) as error:
        logger.warning("the watch goes on after an error: %r", error)
    except Exception:  # such as a damaged event, which must not end the services beside it
        logger.exception("the watch goes on after an error")
