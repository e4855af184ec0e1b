"""All that the routes, the tools and the pages work with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from fastapi import Depends, Request

from livesmith_reporter.api.actions import Actions
from livesmith_reporter.api.guard import Door, caller
from livesmith_reporter.api.intake import Intake, PinTarget
from livesmith_reporter.api.queries import Queries
from livesmith_reporter.api.quotas import Quotas
from livesmith_reporter.api.settings import ApiSettings
from livesmith_reporter.api.stream import Streams
from livesmith_reporter.api.tokens import Identity, Tokens
from livesmith_reporter.board import Board
from livesmith_runtime.bus import Bus
from livesmith_runtime.settings import Settings


@dataclass(frozen=True)
class Desk:
    bus: Bus
    board: Board
    door: Door
    queries: Queries
    intake: Intake
    actions: Actions
    streams: Streams

    @classmethod
    def open(
        cls,
        bus: Bus,
        settings: Settings,
        limits: ApiSettings,
        pin_target: PinTarget,
        workdir: Path | None = None,
    ) -> Self:
        embedded = settings.nats_url is None
        board = Board(bus)
        queries = Queries(bus, board)
        folders = filter(None, (workdir, settings.home if embedded else None))
        quotas = Quotas(bus, board, limits, tuple(folders))
        door = Door(Tokens(limits, settings.home))
        intake, actions = Intake(queries, quotas, pin_target), Actions(queries, quotas)
        streams = Streams(queries, limits.api_max_streams)
        return cls(bus, board, door, queries, intake, actions, streams)


def desk_of(request: Request) -> Desk:
    desk: Desk = request.scope["state"]["desk"]
    return desk


async def _desk(request: Request) -> Desk:
    return desk_of(request)


async def _caller(request: Request) -> Identity:
    return caller(request)


AtDesk = Annotated[Desk, Depends(_desk)]
Caller = Annotated[Identity, Depends(_caller)]
