"""`livesmith bench-watch`"""

import os
from datetime import datetime
from pathlib import Path
from typing import Annotated

import pygit2
import typer

from livesmith import console, watching
from livesmith.session import execute, require_host
from livesmith_benchmarks.history.days import Day, read_days
from livesmith_benchmarks.history.replay import Process, Replay
from livesmith_benchmarks.history.tally import Tally
from livesmith_kernel.tools import Tools
from livesmith_resolver.clone import GIT_ERRORS
from livesmith_runtime import embedded, process
from livesmith_runtime.bus import connect
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings, load_settings


def bench_watch(
    records_git: Annotated[Path, typer.Argument(help="A clone of vulns.git, with its history.")],
    policy: Annotated[Path, typer.Option(metavar="FILE", help="For one kernel, without records.")],
    since: Annotated[datetime, typer.Option(formats=["%Y-%m-%d"], help="The first day.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new folder for all that it makes.")],
    days: Annotated[int, typer.Option(min=1, max=366)] = 31,
    revision: Annotated[str, typer.Option(metavar="REV", help="The branch to replay.")] = "HEAD",
    kill_share: Annotated[float, typer.Option(min=0, max=1, help="Of the days.")] = 0.5,
    seed: int = 1,
) -> None:
    """Replay the records' history through the watch, kill it at random, and count its answers."""
    settings = load_settings().model_copy(update={"nats_url": None})
    rules = watching.checked_policy(policy, settings)
    if rules.records or len(rules.kernels) > 1:
        raise InputError("The policy names records, or several kernels.", hint="Take those out.")
    if out.exists():
        raise InputError(f"{out} exists.", hint="Give --out a folder that does not.")
    require_host(settings)
    try:
        source = pygit2.Repository(str(records_git))
        history = read_days(source, revision, since.date(), days)
    except GIT_ERRORS as error:
        raise InputError(
            f"{records_git} cannot be read at {revision}: {error}.", hint="Give a git clone."
        ) from None
    work = _replay(settings, source, history, policy.resolve(), out.resolve(), kill_share, seed)
    counted = execute(work)
    console.print_json(counted.model_dump(mode="json"))
    raise typer.Exit(bool(counted.faults))


async def _replay(
    settings: Settings,
    source: pygit2.Repository,
    days: list[Day],
    policy: Path,
    out: Path,
    kill_share: float,
    seed: int,
) -> Tally:
    """On a log and a repository of its own, and without telling anybody."""
    nats_server, repository = Tools(settings.cache).nats_server, out / "repository"
    async with embedded.attach(out / "home", nats_server) as url, connect(url) as bus:
        own = {"NATS_URL": url, "HOME": out / "home", "REPOSITORY": repository, "NOTIFY_URLS": ""}
        own |= {"REPOSITORY_KEY": "", "VULNS_BRANCH": "master", "SERVER": "", "PROBE_ADDRESS": ""}
        environment = {**os.environ, **{f"LIVESMITH_{k}": str(v) for k, v in own.items()}}
        # In the log's own home, where the reporter makes itself a signing key.
        at_home = environment | {"LIVESMITH_NATS_URL": ""}
        services = Process(out / "serve", at_home, ("serve", "all", "--listen", "127.0.0.1:0"))
        services.start()
        assert services.running is not None
        try:
            replay = Replay(
                bus, environment, out, policy, repository, kill_share, seed, console.say
            )
            return await replay.run(source, days)
        finally:
            services.running.terminate()
            await process.in_thread(services.running.wait)
