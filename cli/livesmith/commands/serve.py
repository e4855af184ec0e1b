"""`livesmith serve`"""

import logging
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console, services
from livesmith.commands import options
from livesmith.drive import require_host
from livesmith.session import DEFAULT_WORKDIR, execute, open_session
from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_kernel.target import installed
from livesmith_reporter.service import ReporterService
from livesmith_runtime.embedded import Home
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.worker import Worker


def serve(
    service: Annotated[Service, typer.Argument(help="The service to run.")],
    workdir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the reporter writes run folders.")
    ] = DEFAULT_WORKDIR,
    nats_url: options.NatsUrl = None,
) -> None:
    """Run one service until it is stopped."""
    settings = load_settings(nats_url)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("livesmith_runtime", "livesmith_reporter"):
        logging.getLogger(package).setLevel(logging.INFO)
    if service in subjects.NEEDS_TARGET and not installed(settings.cache):
        raise InputError(
            f"The {service} needs a target, and none is prepared.",
            hint="Run `livesmith target prepare RELEASE`, or point LIVESMITH_CACHE at one.",
        )
    if service in (Service.BUILDER, Service.VERIFIER):
        require_host(settings)

    async def work() -> None:
        async with open_session(settings) as session:
            if session.embedded:
                url_file = Home(settings.home).url_file
                console.say(f"To submit to this service, set LIVESMITH_NATS_URL=$(cat {url_file})")
            if service is Service.REPORTER:
                await ReporterService(session.bus, settings, workdir).serve()
            else:
                handler = services.handler(service, settings)
                await Worker(session.bus, handler, settings, subjects.SHARED_POOL).serve()

    execute(work(), interrupted=0)
