"""What this machine has seen of a log, kept outside the log so that a loss from it shows."""

import asyncio
import os
from datetime import UTC, datetime
from pathlib import Path

from pydantic import AwareDatetime, ValidationError

from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Model, digest
from livesmith_runtime import files
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Log

# A node that has just become the leader may still be applying the last messages.
_REPLICA_TRIES = 5


class Seen(Model):
    log_id: str | None = None
    # The log's newest message, and when it was that.
    sequence: int = 0
    message_sha256: str | None = None
    time: AwareDatetime | None = None
    # A copy of the registers of all kernels.
    rulings: tuple[ev.RulingRegistered, ...] = ()
    # By workdir: when its run folders were last found to know nothing that the log lacks.
    compared: dict[str, float] = {}


class LastSeenRecord:
    def __init__(self, log: Log, home: Path, *, embedded: bool) -> None:
        self._log, self._folder, self._embedded = log, home / "seen", embedded
        self.seen = Seen()

    def _file(self, log_id: str | None) -> Path:
        """A home has one log of its own, and may be a client of any number of others."""
        return self._folder / f"{'embedded' if self._embedded else log_id}.json"

    async def load(self) -> None:
        self.seen = self._read(self._file(await self._log.identity()))

    def _read(self, file: Path) -> Seen:
        try:
            return Seen.model_validate_json(file.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return Seen()
        except ValidationError:
            raise InputError(
                f"{file} is damaged, so it cannot show whether the log is whole.",
                hint="Delete it, then run `livesmith recover` to compare the run folders instead.",
            ) from None

    async def is_borne_out(self) -> bool:
        """Whether the log still has the newest message that was seen of it."""
        seen = self.seen  # another task may advance it while this one waits for the log
        for _ in range(_REPLICA_TRIES):
            stored = await self._log.at(seen.sequence) if seen.sequence else None
            if (digest(stored.data) if stored else None) == seen.message_sha256:
                return True
            if not await self._log.is_replicated():
                break
            await asyncio.sleep(1)
        return False

    async def advance(self) -> bool:
        """Take in what is new. False, with nothing changed, if the log has lost what was seen."""
        position = await self._log.position()
        head = await self._log.at(position) if position > self.seen.sequence else None
        if not await self.is_borne_out():
            return False
        if head:
            later = self._log.read_many(subjects.ALL_RULINGS, self.seen.sequence)
            facts = [ev.decode(stored.data).data async for stored in later]
            new = (fact for fact in facts if isinstance(fact, ev.RulingRegistered))
            self.seen = Seen(
                log_id=self.seen.log_id or await self._log.identity(),
                sequence=head.sequence,
                message_sha256=digest(head.data),
                time=datetime.now(UTC),
                rulings=tuple(dict.fromkeys((*self.seen.rulings, *new))),
                compared=self.seen.compared,
            )
        return True

    async def save(self, *, after_a_loss: bool = False) -> None:
        """Another command of this home may have seen further, and then its word stands."""
        if not self.seen.sequence:
            return
        file = self._file(self.seen.log_id)
        self._folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        async with files.locked(self._folder / "lock"):
            stored = self._read(file)
            if stored != self.seen and (after_a_loss or stored.sequence <= self.seen.sequence):
                with files.replacing(file, 0o600) as output:
                    output.write(self.seen.to_json())
                    output.flush()
                    os.fsync(output.fileno())
