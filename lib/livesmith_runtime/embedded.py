"""Attaches to the nats-server of a LIVESMITH_HOME, starting it if it is not running.

Three locks order this. Every command holds `clients.lock` shared. A supervisor process holds
`server.lock` for as long as its server lives, since two servers would open one store without
complaint. It stops the server when it can take `clients.lock` alone, and holds that while it
does, so a newcomer waits. `start.lock` lets one command at a time start a supervisor.

Every command also watches `server.lock`. If the server or its supervisor dies, the first to notice
starts another at the same address, to which all the clients then reconnect by themselves.
"""

import asyncio
import contextlib
import logging
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.interruption import interrupted_by

logger = logging.getLogger(__name__)

Supervisor = subprocess.Popen[bytes]
_START_SECONDS = 120
_STOP_SECONDS = 10
_WATCH_SECONDS = 0.5
_RESTARTS_A_MINUTE = 5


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
    def restart_file(self) -> Path:
        """Holds the URL too. Only a server that was stopped for want of clients removes it."""
        return self.folder / "server.restart"

    @property
    def server_log(self) -> Path:
        return self.folder / "server.log"


@contextlib.asynccontextmanager
async def attach(
    folder: Path, nats_server: Path, meanwhile: Callable[[], object] | None = None
) -> AsyncIterator[str]:
    """Yield the server's URL, which holds its token. Raises if the server cannot be kept up.

    `meanwhile` is called if a server has to be started, while that happens.
    """
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    home = Home(folder)
    supervisors: list[Supervisor] = []
    try:
        async with files.locked(home.clients_lock, shared=True):
            url = await _find_or_start(home, nats_server, supervisors, meanwhile)
            async with interrupted_by(_restart_when_dead(home, nats_server, url, supervisors)):
                yield url
    finally:
        await _await_shutdown(home)
        for supervisor in supervisors:
            with contextlib.suppress(subprocess.TimeoutExpired):
                supervisor.wait(1 if files.is_free(home.server_lock) else 0)


async def _restart_when_dead(
    home: Home, nats_server: Path, url: str, supervisors: list[Supervisor]
) -> None:
    restarts: list[float] = []
    while True:
        await asyncio.sleep(_WATCH_SECONDS)
        if files.is_free(home.server_lock):
            restarts = [at for at in restarts if at > time.monotonic() - 60] + [time.monotonic()]
            if len(restarts) > _RESTARTS_A_MINUTE:
                raise _lost(home, "keeps dying")
            logger.warning("the embedded nats-server has died; starting it again")
            await _find_or_start(home, nats_server, supervisors)
        with contextlib.suppress(FileNotFoundError):  # another command is starting it
            if home.url_file.read_text().strip() != url:
                raise _lost(home, "died, and another program has taken its port")


def _lost(home: Home, what: str) -> Fault:
    return Fault(
        ReasonCode.BUS_UNAVAILABLE,
        f"The embedded nats-server {what}.",
        hint=f"Its log is {home.server_log}. Runs carry on once it is up: start `livesmith serve` "
        "again, or use `livesmith run --resume RUN`.",
    )


def _start_supervisor(home: Home, nats_server: Path) -> Supervisor | None:
    lock = files.try_lock(home.server_lock)
    if lock is None:
        return None
    mode = "ab" if home.restart_file.exists() else "wb"  # the log says why the last one died
    with open(lock, "rb"), home.server_log.open(mode) as log:  # noqa: PTH123
        home.url_file.unlink(missing_ok=True)
        # Not process.spawn: the supervisor has to outlive this command if another one is attached.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "livesmith_runtime.nats_supervisor"]
            + [str(home.folder), str(nats_server), str(lock)],
            cwd="/",
            env=process.base_environment() | {"PYTHONPATH": ":".join(filter(None, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[lock],
            start_new_session=True,
        )


async def _find_or_start(
    home: Home,
    nats_server: Path,
    supervisors: list[Supervisor],
    meanwhile: Callable[[], object] | None = None,
) -> str:
    """A supervisor that it starts is added to `supervisors`."""
    supervisor = None
    with contextlib.suppress(TimeoutError):
        async with files.locked(home.folder / "start.lock"), asyncio.timeout(_START_SECONDS):
            while supervisor is None or supervisor.poll() is None:
                # Tried again each time: the lock's holder may only have been looking at it.
                if supervisor is None and (supervisor := _start_supervisor(home, nats_server)):
                    supervisors.append(supervisor)
                    if meanwhile:
                        meanwhile()
                with contextlib.suppress(FileNotFoundError):
                    return home.url_file.read_text().strip()
                await asyncio.sleep(0.01)
    raise _lost(home, "did not start")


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
