"""Where a home's run folders are. The log holds no local path, so this is noted in the home.

A copy of a home has the original's notes, and a log that goes its own way from then on. So it sets
those workdirs apart, and never writes to them.
"""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from livesmith_contracts.base import digest
from livesmith_runtime.errors import InputError
from livesmith_runtime.files import write_atomically
from livesmith_runtime.settings import Settings


@dataclass(frozen=True)
class _Location:
    path: str
    # The folder's device and inode, which a rename keeps and a copy does not.
    identity: str | None

    @classmethod
    def of(cls, folder: Path) -> Self:
        status = folder.stat()
        return cls(str(folder), f"{status.st_dev}:{status.st_ino}")


def _read_path(file: Path) -> Path | None:
    return Path(os.fsdecode(file.read_bytes())) if file.is_file() else None


@dataclass(frozen=True)
class Workdirs:
    home: Path
    # The clients of one cluster all have the same log, so a copy of a client's home is no fork.
    embedded: bool

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls(settings.home, embedded=settings.nats_url is None)

    @property
    def _location(self) -> Path:
        return self.home / "location.json"

    @property
    def _inheritance(self) -> Path:
        """Each home that this one was copied from, with the workdirs that it had then."""
        return self.home / "inherited.json"

    def look_around(self) -> None:
        """Find out whether this home is a copy. Call it before its server starts."""
        if not self.embedded:
            return
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        before, inherited = self._last_location(), self._inherited()
        if self.is_new_here and before.path not in inherited:
            self._write(self._inheritance, inherited | {before.path: list(map(str, self._noted()))})
        if not self._location.exists():
            self._write(self._location, asdict(before))

    def _last_location(self) -> _Location:
        if self._location.exists():
            return _Location(**json.loads(self._location.read_bytes()))
        # A home of an earlier release has its location only in its server's settings.
        config = self.home / "server.conf"
        if config.exists():
            before = Path(json.loads(config.read_bytes())["jetstream"]["store_dir"])
            if os.access(before, os.F_OK):
                return _Location.of(before)
        return _Location.of(self.home)

    @property
    def is_new_here(self) -> bool:
        """It was copied or restored to this place, and `arrive` is yet to be called."""
        if not self.embedded:
            return False
        before, here = self._last_location(), _Location.of(self.home)
        return before.path != here.path and before.identity != here.identity

    def arrive(self) -> None:
        if self.embedded and self._last_location() != (here := _Location.of(self.home)):
            self._write(self._location, asdict(here))

    def _inherited(self) -> dict[str, list[str]]:
        found = json.loads(self._inheritance.read_bytes()) if self._inheritance.exists() else {}
        # A copy that is put where its original was has replaced it.
        return {home: workdirs for home, workdirs in found.items() if home != str(self.home)}

    def _noted(self) -> set[Path]:
        """Without those that came with a copy."""
        notes = map(_read_path, (self.home / "workdirs").glob("[!.]*"))
        inherited = {Path(each) for workdirs in self._inherited().values() for each in workdirs}
        return set(filter(None, notes)) - inherited

    @property
    def is_a_copy(self) -> bool:
        return bool(self._inherited())

    def foreign(self) -> dict[Path, Path]:
        """The workdirs of the homes that this one was copied from, each with its home."""
        found: dict[Path, Path] = {}
        for home, then in self._inherited().items():
            original = Workdirs(Path(home), embedded=True)
            since = original._noted() if os.access(home, os.R_OK | os.X_OK) else ()
            found |= dict.fromkeys((*map(Path, then), *since), original.home)
        return found

    def own(self) -> list[Path]:
        return sorted(self._noted() - self.foreign().keys())

    def of_run(self, run_id: str) -> Path | None:
        workdir = _read_path(self.home / "workdirs" / run_id)
        return None if workdir in self.foreign() else workdir

    def refuse_foreign(self, workdir: Path) -> None:
        if original := self.foreign().get(workdir.resolve()):
            raise InputError(
                f"The run folders in {workdir} belong to {original}, of which this home is a copy.",
                hint="Give --workdir another folder. If this home has replaced that one for good, "
                f"delete {self._inheritance}.",
            )

    def take(self, workdir: Path, run_id: str | None = None) -> Path:
        """Call it before writing there. With a run, this becomes that run's own workdir."""
        self.refuse_foreign(workdir)
        place = workdir.resolve()
        note = self.home / "workdirs" / (run_id or digest(bytes(place))[:32])
        if _read_path(note) != place:
            self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
            write_atomically(note, bytes(place))
        return workdir

    def _write(self, file: Path, content: object) -> None:
        write_atomically(file, json.dumps(content, indent=2).encode())
