"""How a command reaches the log: through --nats-url, or through this home's embedded server."""

import asyncio
import contextlib
import getpass
import os
import signal
import socket
from collections.abc import AsyncIterator, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import typer

from livesmith import console
from livesmith.run_claims import RunClaims
from livesmith_cases.runs import Run
from livesmith_contracts import subjects
from livesmith_contracts.codes import Priority, ReasonCode
from livesmith_contracts.events import BY_HAND, Event
from livesmith_contracts.inputs import Manifest, TargetPin
from livesmith_contracts.report import CaseSummary, Summary
from livesmith_kernel.target import Targets
from livesmith_kernel.tools import Tools
from livesmith_reporter import latest_link
from livesmith_reporter.folder import rewrite_existing
from livesmith_reporter.ledger.losses import LossWatch
from livesmith_reporter.ledger.old_revocations import enforce_old_revocations
from livesmith_reporter.workdirs import Workdirs
from livesmith_runtime import embedded
from livesmith_runtime.bus import Bus, connect, tls_context
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.log import Author
from livesmith_runtime.settings import Settings

T = TypeVar("T")
DEFAULT_WORKDIR = Path("runs")
INTERRUPTED = 130
# More than all slots can use. With asyncio's six on two cores, long steps could hold every one.
_THREADS = 512


@dataclass(frozen=True)
class Session:
    settings: Settings
    bus: Bus
    author: Author
    reviewer: str | None = None

    @property
    def embedded(self) -> bool:
        return self.settings.nats_url is None

    @cached_property
    def claims(self) -> RunClaims:
        return RunClaims(self.settings.home)

    @cached_property
    def workdirs(self) -> Workdirs:
        return Workdirs.of(self.settings)

    async def claim(self, run_id: str) -> None:
        """In embedded mode, have this command do the run's steps. Call it before any is open."""
        if self.embedded:
            await self.claims.claim(run_id)

    @contextlib.asynccontextmanager
    async def admitting(self, target: TargetPin, priority: Priority) -> AsyncIterator[None]:
        """In embedded mode, refuses a run that this machine could not build."""
        if self.embedded:
            require_host(self.settings)
            if target not in Targets(self.settings.cache).pins():
                raise InputError(
                    f"The build of {target.release} that these fixes are for is not here.",
                    hint="Check LIVESMITH_CACHE, or make it again with `livesmith target prepare`.",
                )
        yield

    def pool(self, run: Run) -> str:
        return run.id if run.id in self.claims.own else subjects.SHARED_POOL

    async def find_run(self, name: str) -> Run:
        """By its id, by the path of its folder, or as `latest`."""
        run_id = latest_link.run_named(name)
        if (
            run_id is None
            and name == latest_link.LATEST
            and (run_id := await latest_link.latest_run(self.bus))
        ):
            latest_link.require_agreement(DEFAULT_WORKDIR, run_id)
        if run_id is None:
            raise InputError(
                f"{name} does not name a run.",
                hint="Give a run's id, its folder, or `latest`. `livesmith status` lists them.",
            )
        return await Run.load(self.bus, run_id)

    def workdir_for(self, run: Run, given: Path | None) -> Path:
        """Where to write this run's folder."""
        return self.workdirs.take(given or self.workdirs.of_run(run.id) or DEFAULT_WORKDIR)

    def known_workdirs(self) -> list[Path]:
        default = [] if self.workdirs.is_a_copy else [DEFAULT_WORKDIR.resolve()]
        return list(dict.fromkeys((*self.workdirs.own(), *default)))

    async def rewrite(self, run_ids: Iterable[str]) -> list[Path]:
        """Bring every folder of these runs that this home knows of up to date. None is made."""
        return await rewrite_existing(self.bus, run_ids, self.known_workdirs())


@contextlib.asynccontextmanager
async def open_session(
    settings: Settings, workdir: Path | None = None, *, serving: bool = False
) -> AsyncIterator[Session]:
    """Refuses a log that has lost messages. `workdir` is where the command is to write."""
    async with open_unguarded(settings, workdir) as session:
        bus, author = session.bus, session.author
        is_reporter = serving and workdir is not None
        watch = LossWatch(bus, session.workdirs, author, console.warn, announces=is_reporter)
        async with watch.guarding():
            if is_reporter or not serving:  # a cluster's workers may write only to cases
                await enforce_old_revocations(
                    bus, settings.home, session.known_workdirs(), author, console.warn
                )
            yield session


@contextlib.asynccontextmanager
async def open_unguarded(settings: Settings, workdir: Path | None) -> AsyncIterator[Session]:
    workdirs = Workdirs.of(settings)
    workdirs.look_around()
    if workdir:
        workdirs.take(workdir)
    async with contextlib.AsyncExitStack() as stack:
        if settings.nats_url:
            url, tls = settings.nats_url.get_secret_value(), tls_context(settings)
        else:
            if os.environ.get("LIVESMITH_SERVER"):
                said = "This command uses this machine's own log, and not LIVESMITH_SERVER's."
                console.say(said, "yellow")
            if not (nats_server := Tools(settings.cache).nats_server).exists():
                from livesmith_kernel.prepare import host  # it loads PyYAML

                await host.install_tools(settings, console.Bars(), "nats-server")
            server = embedded.attach(settings.home, nats_server, _build_validators)
            url, tls = await stack.enter_async_context(server), None
        bus = await stack.enter_async_context(
            connect(url, tls=tls, claims=RunClaims(settings.home))
        )
        session = Session(settings, bus, Author(BY_HAND, f"{_user()}@{socket.gethostname()}"))
        stack.push_async_callback(session.claims.aclose)
        yield session


def require_host(settings: Settings) -> None:
    """Refuse at the start what would otherwise fail every case, one by one."""
    from livesmith_kernel.prepare import host  # it loads PyYAML

    if missing := host.missing_packages() + host.missing_tools(settings):
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"This machine lacks {', '.join(missing)}.",
            hint="Run `livesmith doctor --fix`.",
        )


def _build_validators() -> None:
    """Those that reading a run needs. It takes about as long as a server does to start."""
    for model in (Event, Manifest, CaseSummary, Summary):
        model.model_rebuild()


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
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_THREADS))
        return await work

    try:
        return asyncio.run(until_signalled())
    except asyncio.CancelledError:
        raise typer.Exit(interrupted) from None
