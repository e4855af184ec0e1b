"""All that the routes, the tools and the pages work with."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from fastapi import Depends, Request

from livesmith_cases import operations
from livesmith_cases.operations import Operation, Result
from livesmith_cases.runs import Run
from livesmith_contracts.api import Role
from livesmith_contracts.codes import Priority
from livesmith_contracts.inputs import TargetPin
from livesmith_reporter.api.access_control import Authenticator, caller
from livesmith_reporter.api.actions import Actions
from livesmith_reporter.api.intake import Intake, PinTarget
from livesmith_reporter.api.queries import Queries
from livesmith_reporter.api.quotas import Quotas
from livesmith_reporter.api.settings import ApiSettings
from livesmith_reporter.api.stream import Streams
from livesmith_reporter.api.tokens import Identity, Tokens
from livesmith_reporter.fleet.check_in import CheckIn
from livesmith_reporter.fleet.state import Fleet
from livesmith_reporter.status_projection import StatusProjection
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author
from livesmith_runtime.settings import Settings

# What the advisor knew in a run, as JSON for its archive.
LessonsOf = Callable[[Run], Awaitable[bytes]]


@dataclass(frozen=True)
class _TokenSession:
    """The context of an operation that a token asked for."""

    bus: Bus
    settings: Settings
    author: Author
    reviewer: str
    quotas: Quotas
    fleet: Fleet
    embedded = False

    async def claim(self, run_id: str) -> None:
        """The services take its steps."""

    async def find_run(self, name: str) -> Run:
        return await Run.load(self.bus, name)

    @contextlib.asynccontextmanager
    async def admitting(self, target: TargetPin, priority: Priority) -> AsyncIterator[None]:
        async with self.quotas.admission[priority]:
            await self.quotas.projection.catch_up()
            self.quotas.require_a_place(priority)
            await self.quotas.require_room(0)
            yield

    async def rewrite(self, run_ids: Iterable[str]) -> list[Path]:
        """The reporter keeps its own folders up to date, and the caller cannot see them."""
        return []


@dataclass(frozen=True)
class ApiContext:
    bus: Bus
    settings: Settings
    projection: StatusProjection
    authenticator: Authenticator
    queries: Queries
    intake: Intake
    actions: Actions
    streams: Streams
    quotas: Quotas
    lessons_of: LessonsOf
    fleet: Fleet
    check_in: CheckIn
    # Set while the log has lost messages, when all that the server offers is to recover.
    loss: InputError | None = None

    @classmethod
    def open(
        cls,
        bus: Bus,
        settings: Settings,
        limits: ApiSettings,
        pin_target: PinTarget,
        lessons_of: LessonsOf,
        workdir: Path | None = None,
    ) -> Self:
        embedded = settings.nats_url is None
        projection = StatusProjection(bus)
        queries = Queries(bus, projection)
        folders = filter(None, (workdir, settings.home if embedded else None))
        quotas = Quotas(bus, projection, limits, tuple(folders))
        authenticator = Authenticator(Tokens(limits, settings.home))
        intake, actions = Intake(queries, quotas, pin_target), Actions(queries, quotas)
        streams = Streams(queries, limits.api_max_streams)
        fleet = Fleet(bus, projection)
        check_in = CheckIn(fleet, quotas.require_room_for_hosts)
        return cls(
            bus,
            settings,
            projection,
            authenticator,
            queries,
            intake,
            actions,
            streams,
            quotas,
            lessons_of,
            fleet,
            check_in,
        )

    async def perform(
        self,
        operation: Operation[operations.Request, Result],
        asked: operations.Request,
        who: Identity,
    ) -> Result:
        who.require(operation.role)
        if getattr(asked, "files", None):
            who.require(Role.SUBMIT)
        session = _TokenSession(
            self.bus, self.settings, who.author, who.name, self.quotas, self.fleet
        )
        return await operation.perform(session, asked)


def context_of(request: Request) -> ApiContext:
    api_context: ApiContext = request.scope["state"]["api_context"]
    return api_context


async def _desk(request: Request) -> ApiContext:
    return context_of(request)


async def _caller(request: Request) -> Identity:
    return caller(request)


CurrentContext = Annotated[ApiContext, Depends(_desk)]
Caller = Annotated[Identity, Depends(_caller)]
