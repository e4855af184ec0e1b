"""Finds out that the log has lost messages, and stops all work until an operator accepts that.

Three things can show a loss: a gap in the log's own numbers, this home's note of what it has seen,
and the run folders. Once one operator has accepted it, each machine puts back the revocations and
rejections that it knows of.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from livesmith_cases import revocation
from livesmith_cases.rulings import registered
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.decisions import Ruling
from livesmith_contracts.history import History
from livesmith_reporter.folder import rewrite_existing
from livesmith_reporter.ledger.last_seen import LastSeenRecord, Seen
from livesmith_reporter.ledger.lost_events import FolderAhead, ahead_of, run_folders
from livesmith_reporter.workdirs import Workdirs
from livesmith_runtime.bus import BUS_ERRORS, Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.interruption import interrupted_by
from livesmith_runtime.log import Author
from livesmith_runtime.process import stop_if_cancelled
from livesmith_runtime.text import one_line

_WATCH_SECONDS = 2
_SIGNS_SHOWN = 3
_CLOCK_SLACK_SECONDS = 60  # between this machine and a file server


@dataclass(frozen=True)
class Loss:
    # What shows it, in sentences. Empty if nothing does.
    signs: tuple[str, ...]
    # An operator accepted a loss after all that is missing here had happened.
    is_accepted: bool
    gaps: int
    folders: tuple[FolderAhead, ...]
    # Those that this machine knows of, and the log does not.
    rulings: tuple[ev.RulingRegistered, ...]


@dataclass(frozen=True)
class Recovery:
    decided: list[History]
    set_aside: list[Path]


class LossWatch:
    def __init__(
        self,
        bus: Bus,
        workdirs: Workdirs,
        author: Author,
        warn: Callable[[str], None],
        *,
        announces: bool = False,
    ) -> None:
        """One that `announces` a loss stops the processes that cannot see it for themselves."""
        self._bus, self._workdirs, self._author = bus, workdirs, author
        self._warn, self._announces = warn, announces
        self._witness = LastSeenRecord(bus.log, workdirs.home, embedded=workdirs.embedded)
        self._compared: dict[str, float] = {}
        self._has_warned = False

    async def survey(self, *, thorough: bool = False) -> Loss:
        """It changes nothing."""
        log = self._bus.log
        await self._witness.load()
        seen, state = self._witness.seen, await log.state()
        accepted = [None, *(e for e in await self._losses() if e.data.type == "LossAccepted")][-1]
        known = accepted.data.gaps if accepted and isinstance(accepted.data, ev.LossAccepted) else 0
        gaps, signs, times = state.last_seq - state.messages, [], []
        if notice := await self._notice():
            signs.append(notice)
        if gaps > known:
            signs.append(f"Of its {state.last_seq} messages, it lacks {gaps}.")
        if seen.time and not await self._witness.is_borne_out():
            when = f"{seen.time:%Y-%m-%d %H:%M} UTC"
            signs.append(f"Its message {seen.sequence}, which it had on {when}, is gone.")
            times.append(seen.time)
        folders = await self._folders_ahead(thorough=thorough or bool(signs))
        for folder in folders:
            signs.append(f"It lacks {len(folder.events)} of the events in {folder.path}.")
            times += (event.time for event in folder.events)
        kept = {entry.ruling for entry in await registered(log)} if signs else set()
        found = [entry for folder in folders for entry in folder.rulings]
        # Of two entries for one ruling, the later stands, so the fuller comes last.
        found = [*sorted(found, key=lambda entry: bool(entry.edits_sha256)), *seen.rulings]
        missing = {entry.ruling: entry for entry in found if signs and entry.ruling not in kept}
        is_known = gaps <= known and not notice
        is_accepted = bool(accepted and is_known and all(t < accepted.time for t in times))
        return Loss(tuple(signs), is_accepted, gaps, tuple(folders), tuple(missing.values()))

    async def _folders_ahead(self, *, thorough: bool) -> list[FolderAhead]:
        log, seen, workdirs = self._bus.log, self._witness.seen, self._workdirs
        # A backup that is restored beside the damaged home looks like a copy of it.
        places = [*workdirs.own(), *(workdirs.foreign() if workdirs.is_new_here else ())]
        log_ids, found = {await log.identity(), seen.log_id}, []
        for place in places:
            self._compared[ascii(str(place))] = time.time() - _CLOCK_SLACK_SECONDS
            since = 0 if thorough else seen.compared.get(ascii(str(place)), 0)
            for folder in run_folders(place, since):
                if ahead := await ahead_of(log, folder, log_ids, thorough=thorough):
                    found.append(ahead)
        return found

    async def recover(self, loss: Loss, reason: str | None) -> Recovery:
        """With a reason, this is the operator's acceptance. Safe to repeat if it is cut short."""
        bus, log = self._bus, self._bus.log
        # All of them, since what is lost may be only a ruling's effect on some other case.
        entries = [*await registered(log), *loss.rulings]
        decided = await revocation.enforce(bus, entries, self._author)
        if reason is not None:
            await self._record(ev.LossAccepted(reason=reason, gaps=loss.gaps))
        own, set_aside = self._workdirs.own(), []
        for folder in (each.path for each in loss.folders if each.path.parent in own):
            name = f"{folder.name}.before-{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"
            with contextlib.suppress(FileNotFoundError):  # another command has just moved it
                set_aside.append(folder.rename(folder.with_name(name)))
            if await log.last(subjects.run_subject(folder.name)):
                folder.mkdir(exist_ok=True)
        runs = [each.path.name for each in loss.folders] + [each.ref.run_id for each in decided]
        await rewrite_existing(bus, runs, own)
        self._witness.seen = Seen()
        await self._witness.advance()
        await self._witness.save(after_a_loss=True)
        self._workdirs.arrive()
        return Recovery(decided, set_aside)

    @contextlib.asynccontextmanager
    async def guarding(self) -> AsyncIterator[None]:
        """Refuses a log with a loss, and stops what runs inside if the log loses anything then."""
        loss = await self.survey()
        if refusal := await self.refusal_for(loss):
            raise refusal
        if loss.signs:
            self._warn("An operator has accepted that the log lost messages.")
            done, rulings = await self.recover(loss, None), (each.ruling for each in loss.rulings)
            for line in told(rulings, (each.ref for each in done.decided), done.set_aside):
                self._warn(line)
        self._workdirs.arrive()
        self._witness.seen = self._witness.seen.model_copy(update={"compared": self._compared})
        async with interrupted_by(self._watch()):
            try:
                yield
            finally:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._note(), _WATCH_SECONDS * 5)

    async def refusal_for(self, loss: Loss) -> InputError | None:
        if loss.signs and not loss.is_accepted:
            return await self._refusal(" ".join(loss.signs[:_SIGNS_SHOWN]))
        return None

    async def until_accepted(self) -> None:
        """Returns once an operator accepts a loss, on any machine."""
        surveyed = None
        while True:
            if (recorded := len(await self._losses())) != surveyed:
                loss, surveyed = await self.survey(), recorded
                if loss.is_accepted or not loss.signs:
                    return
            await asyncio.sleep(_WATCH_SECONDS)

    async def _refusal(self, signs: str) -> InputError:
        if self._announces and not await self._notice():
            await self._record(ev.LossNoticed(signs=signs))
        return InputError(
            "The log has lost messages, so a module that was revoked may look like a success. "
            + one_line(signs, 2000),
            hint="Put back a complete copy of the store if there is one. Otherwise, `livesmith "
            "recover` shows what is missing, and how to go on without it.",
        )

    async def _record(self, fact: ev.LossNoticed | ev.LossAccepted) -> None:
        log, subject = self._bus.log, subjects.LOSSES
        while not await log.extend(subject, ev.NO_RUN, fact, self._author, await log.last(subject)):
            pass

    async def _losses(self) -> list[ev.Event]:
        return [ev.decode(stored.data) async for stored in self._bus.log.read(subjects.LOSSES)]

    async def _notice(self) -> str | None:
        """What the reporter found, unless an operator has accepted it since."""
        last = [None, *await self._losses()][-1]
        if last and isinstance(last.data, ev.LossNoticed):
            return f"{last.actor} found: {last.data.signs}"
        return None

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            await self._note()
            stop_if_cancelled()

    async def _note(self) -> None:
        if not self._bus.client.is_connected:
            return
        # Whoever uses the bus reports that it is away, or that an event is from a later release.
        with contextlib.suppress(*BUS_ERRORS, ev.NewerEvent):
            if not await self._witness.advance():
                raise await self._refusal(f"Its message {self._witness.seen.sequence} is gone.")
            if notice := await self._notice():
                raise await self._refusal(notice)
        try:
            await self._witness.save()
        except OSError as error:
            if not self._has_warned:
                self._warn(f"Cannot note how long the log is: {error}")
            self._has_warned = True


def told(
    rulings: Iterable[Ruling], held: Iterable[ev.CaseRef], set_aside: Iterable[Path | str]
) -> list[str]:
    return [
        *(f"Put back: {ruling}" for ruling in rulings),
        *(f"Held: {ref.name} in run {ref.run_id}" for ref in held),
        *(f"Set aside, as it has events that the log lacks: {path}" for path in set_aside),
    ]
