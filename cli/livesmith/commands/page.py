"""`livesmith page`"""

from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server
from livesmith.session import execute, open_session
from livesmith_runtime.settings import load_settings


def page(
    run: options.RunName,
    to: Annotated[Path, typer.Option(metavar="DIR", help="The pages go into DIR/RUN.")],
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Write a run's web pages as files that need no server."""
    from livesmith_reporter.web.export import export_pages  # no other command needs Jinja

    async def work() -> Path:
        async with open_session(load_settings(nats_url)) as session:
            found = await session.find_run(run)
            return await export_pages(session.bus, found, to / found.id)

    remote = chosen_server(server, nats_url)
    index = through.page(remote, run, to) if remote else execute(work())
    if as_json:
        console.print_json({"index": str(index)})
    else:
        print(index)
