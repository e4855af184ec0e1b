"""`livesmith cancel`, `retry` and `replay`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.run import conclude, show
from livesmith.foreground_run import claim_unless_served, require_targets, run_to_end
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server, refuse_options
from livesmith.session import DEFAULT_WORKDIR, execute, open_session
from livesmith.submit import gathering
from livesmith_cases.runs import Run
from livesmith_contracts.history import Stored
from livesmith_contracts.report import Summary
from livesmith_reporter.case_selection import named_members, to_retry
from livesmith_reporter.folder import RunFolder
from livesmith_reporter.ledger import past_runs
from livesmith_reporter.ledger.archive import Archive
from livesmith_reporter.summary import summarize
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.settings import load_settings

Cves = Annotated[list[str] | None, typer.Argument(metavar="[CVE]...", help="Only these cases.")]


def cancel(
    run: options.RunName,
    cves: Cves = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """End a run's open cases. Their builds and VMs are stopped."""

    async def work() -> Summary:
        async with open_session(load_settings(nats_url)) as session:
            found = await session.find_run(run)
            cancelled = await found.cancel(named_members(found, cves), session.author)
            console.say(f"Cases cancelled: {len(cancelled)}.")
            await found.catch_up()
            if workdir := session.workdirs.of_run(found.id):
                return await RunFolder(found, session.bus.blobs, workdir).write_all()
            return summarize(found)

    remote = chosen_server(server, nats_url)
    show(through.cancel(remote, run, cves or ()) if remote else execute(work()), None, as_json)


def retry(
    run: options.RunName,
    cves: Cves = None,
    fixes: options.Fixes = None,
    records: options.Records = None,
    checks: options.Checks = None,
    stable_git: options.StableGit = None,
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Start the failed, manual and cancelled cases of a run again, perhaps with new files."""
    sources = Sources(fixes, records, checks, stable_git)

    async def work() -> tuple[Summary, Path]:
        async with open_session(load_settings(nats_url), workdir) as session:
            found = await session.find_run(run)
            into, chosen = session.workdir_for(found, workdir), to_retry(found, cves)
            require_targets(session, found)
            await claim_unless_served(session, found)
            memory_position = await session.bus.log.position()
            async with gathering(session, sources, found.created.settings) as gather:
                for member, case in chosen:
                    inputs = await gather(member.entry.name, [member.target], case.inputs)
                    await found.retry(member, inputs, session.author, memory_position)
            return await run_to_end(session, found, into)

    if remote := chosen_server(server, nats_url):
        conclude(*through.retry(remote, run, cves or (), sources, workdir), as_json=as_json)
    conclude(*execute(work()), as_json=as_json)


def replay(
    run: Annotated[
        str, typer.Argument(metavar="RUN", help="A run's id, its folder, `latest`, or an archive.")
    ],
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    as_of: Annotated[
        str | None,
        typer.Option(metavar="EVENT", help="Stop after this event: its number, or its id."),
    ] = None,
    server: options.Server = None,
) -> None:
    """Write a run's folder again from the log or an archive alone, as DIR/RUN."""

    async def written(found: Run, blobs: Blobs, into: Path) -> tuple[Summary, Path]:
        folder = RunFolder(found, blobs, into)
        return await folder.write_all(), folder.path

    async def earlier(messages: Sequence[Stored], blobs: Blobs) -> tuple[Summary, Path]:
        found, into = (
            await past_runs.run_of(past_runs.up_to(messages, as_of), blobs),
            workdir or DEFAULT_WORKDIR,
        )
        past_runs.require_room(found, into / found.id)
        console.say(
            f"This is the run as of event {found.sequence}. It shows nothing later, not even that "
            "a module was revoked.",
            "yellow",
        )
        return await written(found, blobs, into)

    async def work() -> tuple[Summary, Path]:
        if Archive.is_at(Path(run)):
            archive = await past_runs.sound_archive(Path(run))
            return await earlier(archive.messages, archive.blobs)
        # A folder of the past is not noted, so that no later ruling brings it up to date.
        async with open_session(load_settings(nats_url), None if as_of else workdir) as session:
            found, blobs = await session.find_run(run), session.bus.blobs
            if as_of is not None:
                session.workdirs.refuse_foreign(workdir or DEFAULT_WORKDIR)
                return await earlier(found.messages, blobs)
            return await written(found, blobs, session.workdir_for(found, workdir))

    if not Archive.is_at(Path(run)) and (remote := chosen_server(server, nats_url)):
        refuse_options(as_of=as_of)
        show(*through.replay(remote, run, workdir), as_json)
    else:
        show(*execute(work()), as_json)
