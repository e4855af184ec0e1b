"""`livesmith serve`"""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Coroutine
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from livesmith import console, services, watching
from livesmith.commands import options
from livesmith.session import (
    DEFAULT_WORKDIR,
    Session,
    execute,
    open_session,
    open_unguarded,
    require_host,
)
from livesmith.submit import pin_target
from livesmith_cases.worker import Worker
from livesmith_contracts import subjects
from livesmith_contracts.codes import Service
from livesmith_kernel.target import installed
from livesmith_reporter.api import public_address
from livesmith_reporter.api.owner_token import OwnerToken
from livesmith_reporter.api.settings import DEFAULT_LISTEN, DEFAULT_PORT, ApiSettings
from livesmith_reporter.api.tls import Certificate, certificate_of
from livesmith_reporter.api.tokens import ADD_ONE, Tokens
from livesmith_reporter.ledger.losses import LossWatch
from livesmith_reporter.service import ReporterService
from livesmith_runtime import process
from livesmith_runtime.bus import unavailable
from livesmith_runtime.embedded import Home
from livesmith_runtime.errors import InputError
from livesmith_runtime.interruption import interrupted_by
from livesmith_runtime.observe import logs
from livesmith_runtime.questions import Answering
from livesmith_runtime.settings import Settings, load_settings

Work = list[Coroutine[Any, Any, None]]


class Served(StrEnum):
    RESOLVER = auto()
    PATCHER = auto()
    BUILDER = auto()
    VERIFIER = auto()
    ADVISOR = auto()
    REPORTER = auto()
    API = auto()
    ALL = auto()


@dataclass(frozen=True)
class _Endpoint:
    listen: str | None
    certificate: Certificate | None
    # These two are for hosts: the name of --https, and the certificate if we made it.
    name: str | None = None
    to_pin: Path | None = None


def serve(
    service: Annotated[
        Served,
        typer.Argument(
            help="One service; `all` six; or `api`, which is the reporter's HTTP, MCP and page "
            "with nothing in the background."
        ),
    ],
    workdir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the reporter writes run folders.")
    ] = DEFAULT_WORKDIR,
    nats_url: options.NatsUrl = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help=f"For HTTP and MCP. Default: {DEFAULT_LISTEN}"),
    ] = None,
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Also watch the CVE records, by this policy."),
    ] = None,
    wait_for_recovery: Annotated[
        bool,
        typer.Option(
            "--wait-for-recovery",
            help="If the log has lost messages, do not exit: answer only `recover --server`, "
            "until the loss is accepted.",
        ),
    ] = False,
    https: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Serve hosts over HTTPS under this name, on every address unless --listen gives "
            "one. Without --tls-certificate, make a certificate, which `enroll` gives to hosts.",
        ),
    ] = None,
    tls_certificate: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Serve HTTPS with this PEM certificate and its chain."),
    ] = None,
    tls_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's private key.")
    ] = None,
) -> None:
    """Run one service, or all of them, until it is stopped."""
    settings = load_settings(nats_url)
    logs.configure(settings.log_format)
    workers = [worker for worker in services.WORKERS if service in (worker.value, Served.ALL)]
    listens = service in (Served.REPORTER, Served.API, Served.ALL)
    folders = workdir if service in (Served.REPORTER, Served.ALL) else None
    if policy and Service.RESOLVER not in workers:
        raise InputError(f"The {service} does not watch.", hint="--policy is for the resolver.")
    rules = watching.checked_policy(policy, settings) if policy else None
    if (listen or https or tls_certificate or tls_key or wait_for_recovery) and not listens:
        hint = "Only the reporter takes --listen, --wait-for-recovery and the options for TLS."
        raise InputError(f"The {service} has no API.", hint=hint)
    endpoint = _endpoint(settings, listen, https, tls_certificate, tls_key) if listens else None
    for worker in workers:
        if worker in subjects.NEEDS_TARGET and not installed(settings.cache):
            raise InputError(
                f"The {worker} needs a target, and none is prepared.",
                hint="Run `livesmith target prepare RELEASE`, or point LIVESMITH_CACHE at one.",
            )
    if {Service.BUILDER, Service.VERIFIER} & set(workers):
        require_host(settings)

    async def work() -> None:
        if endpoint and wait_for_recovery:
            await _until_recovered(settings, endpoint, folders)
        async with open_session(settings, folders, serving=True) as session:
            if session.embedded and service is not Served.ALL:
                url_file = Home(settings.home).url_file
                console.say(f"To submit to this service, set LIVESMITH_NATS_URL=$(cat {url_file})")
            handlers = [services.handler(worker, settings) for worker in workers]
            crew = [Worker(session.bus, h, settings, subjects.SHARED_POOL) for h in handlers]
            reporting = await _reporter(session, endpoint, folders) if endpoint else []
            await process.together(
                _while_connected(session),
                *_watched(session, crew),
                *reporting,
                *([watching.service(session, rules).serve()] if rules else []),
                *(worker.serve() for worker in crew),
                *(
                    h.answer_questions(session.bus.client)
                    for h in handlers
                    if isinstance(h, Answering)
                ),
            )

    execute(work(), interrupted=0)


async def _until_recovered(settings: Settings, endpoint: _Endpoint, workdir: Path | None) -> None:
    async with open_unguarded(settings, workdir) as session:
        bus, author = session.bus, session.author
        watch = LossWatch(bus, session.workdirs, author, console.warn, announces=bool(workdir))
        if (loss := await watch.refusal_for(await watch.survey())) is None:
            return
        console.error(str(loss), loss.hint)
        work = [_while_connected(session), *await _reporter(session, endpoint, None, loss)]
        if settings.probe_address:  # or no request would be sent here
            from livesmith_cases.probes import Probes

            work.append(Probes(bus, []).serve(settings.probe_address))
        async with interrupted_by(process.together(*work)):
            await watch.until_accepted()


def _endpoint(
    settings: Settings, listen: str | None, name: str | None, chain: Path | None, key: Path | None
) -> _Endpoint:
    limits = ApiSettings.load()
    listen = listen or limits.api_listen
    given = certificate_of(chain or limits.api_tls_certificate, key or limits.api_tls_key)
    if name is None:
        return _Endpoint(listen, given)
    name = public_address.checked_name(name)
    listen = listen or f"{'[::]' if ':' in name else '0.0.0.0'}:{DEFAULT_PORT}"
    if given:
        return _Endpoint(listen, given, name)
    if settings.nats_url:
        raise InputError(
            "In a cluster the certificate must be given, since every replica needs the same one.",
            hint="Give --tls-certificate and --tls-key.",
        )
    from livesmith_reporter.api import own_certificate

    chain, key = execute(own_certificate.files_for(settings.home, name))
    return _Endpoint(listen, Certificate(chain, key), name, chain)


async def _while_connected(session: Session) -> None:
    """A server that can only answer 503 exits, so that whatever supervises it starts it again."""
    while not session.bus.client.is_closed:
        await asyncio.sleep(1)
    raise unavailable("it has closed the connection")


def _watched(session: Session, crew: list[Worker]) -> Work:
    """Sets up the drain on SIGTERM, and gives the probes to serve."""
    settings, loop, main = session.settings, asyncio.get_running_loop(), asyncio.current_task()
    probes = None
    if settings.probe_address:
        from livesmith_cases.probes import Probes

        probes = Probes(session.bus, crew)
    stopping = asyncio.Event()

    async def drain() -> None:
        assert main is not None
        await stopping.wait()
        loop.add_signal_handler(signal.SIGTERM, main.cancel)  # a second one does not wait
        if probes:
            probes.draining = True
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(settings.drain_seconds):
                await asyncio.gather(*(worker.drain() for worker in crew))
        main.cancel()

    work: Work = [probes.serve(settings.probe_address)] if probes and settings.probe_address else []
    if settings.drain_seconds:
        loop.add_signal_handler(signal.SIGTERM, stopping.set)
        work.append(drain())
    return work


async def _reporter(
    session: Session, endpoint: _Endpoint, workdir: Path | None, loss: InputError | None = None
) -> Work:
    """Without a workdir, it only answers requests."""
    # The web frameworks take longer to load than most commands take to run.
    from livesmith_advisor.memory.archived import as_archived
    from livesmith_advisor.memory.reader import Reader
    from livesmith_reporter.api import server
    from livesmith_reporter.api.context import ApiContext
    from livesmith_reporter.fleet.rollout import Rollout
    from livesmith_reporter.notifications.service import notifiers
    from livesmith_reporter.notifications.settings import NotifySettings
    from livesmith_reporter.repositories.service import RepositoryService

    bus, settings, limits = session.bus, session.settings, ApiSettings.load()
    notifying = await notifiers(bus, NotifySettings.load()) if workdir else []
    owner = OwnerToken(settings.home)
    await owner.make_if_first(limits)
    api_context = ApiContext.open(
        bus,
        settings,
        limits,
        lambda name, served: pin_target(name, settings, served),
        partial(as_archived, bus, Reader(settings.home)),
        workdir,
    )
    api_context = replace(api_context, loss=loss)
    listener, certificate = server.bind(endpoint.listen), endpoint.certificate
    work: Work = [
        _announce(
            owner,
            api_context.authenticator.tokens,
            server.url_of(listener, https=certificate is not None),
            server.address_of(listener),
        ),
        server.serve_http(
            api_context, limits, listener, certificate.context if certificate else None
        ),
    ]
    if certificate:
        work.append(certificate.keep_renewed())
    if endpoint.name:
        work.append(_serve_hosts(settings.home, endpoint, server.address_of(listener)[1]))
    if workdir:
        work.append(ReporterService(bus, settings, workdir, api_context.projection).serve())
        work += (notifier.serve() for notifier in notifying)
        work.append(Rollout(api_context.fleet).serve())
        work.append(RepositoryService(bus, settings).serve())
    return work


async def _serve_hosts(home: Path, endpoint: _Endpoint, port: int) -> None:
    name, to_pin = str(endpoint.name), endpoint.to_pin
    url = f"https://[{name}]:{port}" if ":" in name else f"https://{name}:{port}"
    console.say(f"Hosts reach it as {url}, and `livesmith enroll` sets one up.")
    if to_pin:
        console.say(f"Its certificate is its own. Browsers and commands have to trust {to_pin}")
    certificate = to_pin.read_text() if to_pin else None
    await public_address.keep(home, public_address.PublicAddress(url=url, certificate=certificate))


async def _announce(owner: OwnerToken, tokens: Tokens, url: str, address: tuple[str, int]) -> None:
    """Says where the server is and how to get in. Only a terminal is shown the token."""
    serving = f"Serving the page, /v1 and /mcp at {url}"
    if not (token := owner.read()) or tokens.identify(token) is None:
        console.say(serving)
        if not tokens.entries():
            console.say(f"There are no tokens, so nobody is let in. {ADD_ONE}", "yellow")
        return
    link = f"{url}/login?token={token}"
    async with owner.listening(*address):
        shown = link if sys.stderr.isatty() else owner.page_leading_to(link)
        console.say(serving)
        console.say(f"To sign in, open {shown}")
        console.say("`livesmith token show` prints the token for other programs.")
        await asyncio.Event().wait()
