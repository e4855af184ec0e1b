"""`livesmith watch`"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Annotated

import typer

from livesmith import services, watching
from livesmith.commands import options, watched
from livesmith.session import DEFAULT_WORKDIR, Session, execute, open_session, require_host
from livesmith.submit import require_writable
from livesmith_cases.runs import Run
from livesmith_cases.watch import operations
from livesmith_cases.worker import Worker
from livesmith_contracts import subjects
from livesmith_reporter.follow import Follower
from livesmith_reporter.notifications.service import notifiers
from livesmith_reporter.notifications.settings import NotifySettings
from livesmith_reporter.repositories import writer
from livesmith_reporter.repositories.service import RepositoryService
from livesmith_resolver.watch.policy import Policy
from livesmith_resolver.watch.service import WatchService
from livesmith_runtime import process
from livesmith_runtime.bus import BUS_ERRORS, unavailable
from livesmith_runtime.errors import LivesmithError
from livesmith_runtime.observe import logs
from livesmith_runtime.settings import Settings, load_settings

logger = logging.getLogger(__name__)


def watch(
    policy: Annotated[
        Path, typer.Option(metavar="FILE", help="The kernels, and what to take and to ship.")
    ],
    once: Annotated[
        bool, typer.Option("--once", help="Make one pass, see its work through, and exit.")
    ] = False,
    records: options.Records = None,
    fixes: options.Fixes = None,
    checks: options.Checks = None,
    offline: options.Offline = False,
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
) -> None:
    """Take each new CVE to a fix, a bundle and the first ring, by a policy."""
    settings = load_settings(nats_url)
    logs.configure(settings.log_format)
    rules = watching.checked_policy(policy, settings, records=records, fixes=fixes, checks=checks)
    if settings.nats_url is None:  # in a cluster, the reporter has the run folders
        require_host(settings)
        workdir = workdir or DEFAULT_WORKDIR
    if workdir:
        require_writable(workdir)
    work = _watch(settings, rules, workdir, once=once, offline=offline)
    status = execute(work) if once else execute(work, interrupted=0)
    watched.show(status, as_json=as_json)
    raise typer.Exit(int(watched.needs_a_person(status)))


async def _watch(
    settings: Settings, policy: Policy, workdir: Path | None, *, once: bool, offline: bool
) -> operations.WatchStatus:
    async with open_session(settings, workdir) as session:
        service = watching.service(session, policy, offline=offline)

        async def until_done() -> None:
            async with _writing_folders(session, workdir) as service.on_open_run:
                if session.embedded:
                    await (_once_alone if once else _serve_alone)(session, service)
                else:
                    await (service.once() if once else service.serve())

        async def while_connected() -> None:
            while not session.bus.client.is_closed:
                await asyncio.sleep(1)
            raise unavailable("it has closed the connection")

        handlers = services.for_one_run(settings) if session.embedded else []
        crew = (Worker(session.bus, each, settings, subjects.SHARED_POOL) for each in handlers)
        work = (until_done(), while_connected(), *(worker.serve() for worker in crew))
        tasks = [asyncio.create_task(each) for each in work]
        try:
            for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        status = await operations.status(session.bus, operations.WatchQuery())
        own = tuple(it for it in status.kernels if it.kernel_version in policy.kernels)
        return operations.WatchStatus(kernels=own)


async def _serve_alone(session: Session, service: WatchService) -> None:
    """Without a reporter, it writes the repositories and tells people itself."""
    telling = await notifiers(session.bus, NotifySettings.load())
    await process.together(
        service.serve(),
        RepositoryService(session.bus, session.settings).serve(),
        *(notifier.serve() for notifier in telling),
    )


async def _once_alone(session: Session, service: WatchService) -> None:
    telling = await notifiers(session.bus, NotifySettings.load())
    for notifier in telling:  # a new channel is told only of what comes after this
        await notifier.step()
    trouble = None
    try:
        await service.once()
    except LivesmithError as error:
        trouble = error
    for notifier in telling:
        await notifier.step()
    await writer.update_if_kept_here(session.bus, session.settings)
    if trouble:
        raise trouble


@contextlib.asynccontextmanager
async def _writing_folders(
    session: Session, workdir: Path | None
) -> AsyncIterator[Callable[[str], None]]:
    """Gives a function that has a run's folder written, up to the run's end."""
    follower = Follower(session.bus, session.settings, subjects.SHARED_POOL, session.author)
    writing: dict[str, asyncio.Task[None]] = {}

    async def write(run_id: str, workdir: Path) -> None:
        try:
            session.workdirs.take(workdir, run_id)
            await follower.follow(await Run.load(session.bus, run_id), workdir)
        except (LivesmithError, OSError, *BUS_ERRORS) as error:
            logger.warning("cannot write %s, which `livesmith replay` can: %s", run_id, error)
        finally:
            del writing[run_id]

    def follow(run_id: str) -> None:
        if workdir and run_id not in writing:
            writing[run_id] = asyncio.create_task(write(run_id, workdir))

    try:
        yield follow
        await asyncio.gather(*writing.values())
    finally:
        for task in writing.values():
            task.cancel()
        await asyncio.gather(*writing.values(), return_exceptions=True)
