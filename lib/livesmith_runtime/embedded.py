"""Attaches to the nats-server of a LIVESMITH_HOME, starting it if it is not running.

Three locks order this. Every command holds `clients.lock` shared. A keeper process holds
`server.lock` for as long as its server lives, since two servers would open one store without
complaint. It stops the server when it can take `clients.lock` alone, and holds that while it
does, so a newcomer waits. `start.lock` lets one command at a time start a keeper.
"""

import asyncio
import contextlib
import subprocess
import sys
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault

Keeper = subprocess.Popen[bytes]
_START_SECONDS = 120
_STOP_SECONDS = 10


@dataclass(frozen=True)
class Home:
    folder: Path

    @property
    def clients_lock(self) -> Path:
        return self.folder / "clients.lock"

    @property
    def server_lock(self) -> Path:
        return self.folder / "server.lock"

    @property
    def url_file(self) -> Path:
        return self.folder / "server.url"

    @property
    def server_log(self) -> Path:
        return self.folder / "server.log"


@contextlib.asynccontextmanager
async def attach(folder: Path, nats_server: Path) -> AsyncIterator[str]:
    """Yield the server's URL, which holds its token."""
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    home = Home(folder)
    keeper = None
    try:
        async with files.locked(home.clients_lock, shared=True):
            async with files.locked(folder / "start.lock"):
                keeper, url = await _find_or_start(home, nats_server)
            yield url
    finally:
        await _await_shutdown(home)
        if keeper is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                keeper.wait(1 if files.is_free(home.server_lock) else 0)


def _start_keeper(home: Home, nats_server: Path) -> Keeper | None:
    lock = files.try_lock(home.server_lock)
    if lock is None:
        return None
    with open(lock, "rb"), home.server_log.open("wb") as log:  # noqa: PTH123
        home.url_file.unlink(missing_ok=True)
        # Not process.spawn: the keeper has to outlive this command if another one is attached.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "livesmith_runtime.keeper"]
            + [str(home.folder), str(nats_server), str(lock)],
            cwd="/",
            env=process.base_environment() | {"PYTHONPATH": ":".join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )


async def _find_or_start(home: Home, nats_server: Path) -> tuple[Keeper | None, str]:
    keeper = None
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_START_SECONDS):
            while keeper is None or keeper.poll() is None:
                # Tried again each time: the lock's holder may only have been looking at it.
                keeper = keeper or _start_keeper(home, nats_server)
                with contextlib.suppress(FileNotFoundError):
                    return keeper, home.url_file.read_text().strip()
                await asyncio.sleep(0.02)
    raise Fault(
        ReasonCode.BUS_UNAVAILABLE,
        "The embedded nats-server did not start.",
        hint=f"Its log is {home.server_log}.",
    )


async def _await_shutdown(home: Home) -> None:
    """If we were the last client, return only once the server is gone."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_STOP_SECONDS):
            shared_twice = 0
            while not files.is_free(home.server_lock) and shared_twice < 2:
                lock = home.clients_lock
                others = not files.is_free(lock) and files.is_free(lock, shared=True)
                shared_twice = shared_twice + 1 if others else 0
                await asyncio.sleep(0.02)
