"""How a command reaches the log: through --nats-url, or through this home's embedded server."""

import asyncio
import contextlib
import gc
import getpass
import os
import signal
import socket
from collections.abc import AsyncIterator, Coroutine
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import typer

from livesmith import console
from livesmith_contracts import subjects
from livesmith_contracts.events import BY_HAND
from livesmith_kernel.prepare import host
from livesmith_kernel.tools import Tools
from livesmith_runtime import embedded, files, latest
from livesmith_runtime.bus import Bus, connect, tls_context
from livesmith_runtime.claims import RunClaims
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author
from livesmith_runtime.runs import Run
from livesmith_runtime.settings import Settings

T = TypeVar("T")
DEFAULT_WORKDIR = Path("runs")
INTERRUPTED = 130


@dataclass(frozen=True)
class Session:
    settings: Settings
    bus: Bus
    author: Author

    @property
    def embedded(self) -> bool:
        return self.settings.nats_url is None

    @cached_property
    def claims(self) -> RunClaims:
        return RunClaims(self.settings.home)

    async def claim(self, run_id: str) -> None:
        """In embedded mode, have this command do the run's steps. Call it before any is open."""
        if self.embedded:
            await self.claims.claim(run_id)

    def pool(self, run: Run) -> str:
        return run.id if run.id in self.claims.own else subjects.SHARED_POOL

    async def find_run(self, name: str) -> Run:
        """By its id, by the path of its folder, or as `latest`."""
        run_id = latest.run_named(name)
        if (
            run_id is None
            and name == latest.LATEST
            and (run_id := await latest.latest_run(self.bus))
        ):
            latest.require_agreement(DEFAULT_WORKDIR, run_id)
        if run_id is None:
            raise InputError(
                f"{name} does not name a run.",
                hint="Give a run's id, its folder, or `latest`. `livesmith status` lists them.",
            )
        return await Run.load(self.bus, run_id)

    def remember_workdir(self, run: Run, workdir: Path) -> None:
        """Noted on this machine only, since the log holds no local path."""
        files.write_atomically(self._note(run), bytes(workdir.resolve()))

    def known_workdir(self, run: Run) -> Path | None:
        note = self._note(run)
        return Path(os.fsdecode(note.read_bytes())) if note.exists() else None

    def _note(self, run: Run) -> Path:
        self.settings.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        return self.settings.home / "workdirs" / run.id


@contextlib.asynccontextmanager
async def open_session(settings: Settings) -> AsyncIterator[Session]:
    async with contextlib.AsyncExitStack() as stack:
        if settings.nats_url:
            url, tls = settings.nats_url.get_secret_value(), tls_context(settings)
        else:
            if os.environ.get("LIVESMITH_SERVER"):
                said = "This command uses this machine's own log, and not LIVESMITH_SERVER's."
                console.say(said, "yellow")
            await host.install_tools(settings, console.Bars(), "nats-server")
            server = embedded.attach(settings.home, Tools(settings.cache).nats_server)
            url, tls = await stack.enter_async_context(server), None
        bus = await stack.enter_async_context(
            connect(url, tls=tls, claims=RunClaims(settings.home))
        )
        session = Session(settings, bus, Author(BY_HAND, f"{_user()}@{socket.gethostname()}"))
        stack.push_async_callback(session.claims.aclose)
        yield session


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())


def execute(work: Coroutine[Any, Any, T], interrupted: int = INTERRUPTED) -> T:
    """Run a command. Ctrl-C, TERM and HUP all unwind it, so that it cleans up."""

    async def until_signalled() -> T:
        task = asyncio.current_task()
        assert task is not None
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        return await work

    # Folding a log makes many objects and no cycles. By default, a fifth of its time is collecting.
    gc.set_threshold(20_000)
    try:
        return asyncio.run(until_signalled())
    except asyncio.CancelledError:
        raise typer.Exit(interrupted) from None
