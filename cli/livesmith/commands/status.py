"""`livesmith status`"""

from collections.abc import Sequence
from typing import Annotated

import typer

from livesmith import console, run_views
from livesmith.commands import options
from livesmith.gc_freeze import lasting
from livesmith.remote.settings import chosen_server
from livesmith.session import Session, execute, open_session
from livesmith_cases.runs import Run, run_ids
from livesmith_contracts.events import NewerEvent, UnreadableEvent
from livesmith_contracts.report import Summary
from livesmith_reporter.summary import progress_by_folder, summarize, tally
from livesmith_runtime.errors import Fault
from livesmith_runtime.live_workers import roll_call
from livesmith_runtime.settings import load_settings

_RUNS_LISTED = 20


def status(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN]", help="Without it, the latest runs are listed.")
    ] = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Show where each case of a run stands, and what no worker can take."""

    async def work() -> None:
        async with open_session(load_settings(nats_url)) as session:
            await (_show_run(session, run, as_json) if run else _list_runs(session, as_json))

    if (remote := chosen_server(server, nats_url)) is None:
        execute(work())
        return
    from livesmith.remote import commands as through  # it loads httpx

    if run:
        _print_run(*through.status(remote, run), "livesmith serve NAME", as_json)
    else:
        _print_runs(through.latest_runs(remote, _RUNS_LISTED), as_json)


async def _show_run(session: Session, name: str, as_json: bool) -> None:
    with lasting():
        run = await session.find_run(name)
    present = [] if run.finished else await roll_call(session.bus.client)
    waiting, progress = run_views.unserved(run, present), progress_by_folder(run, present)
    command = f"livesmith run --resume {run.id}" if session.embedded else "livesmith serve NAME"
    _print_run(summarize(run), waiting, progress, command, as_json)


def _print_run(
    summary: Summary, waiting: dict[str, str], progress: dict[str, str], command: str, as_json: bool
) -> None:
    if as_json:
        console.print_json(
            summary.model_dump(mode="json") | {"unserved": waiting, "progress": progress}
        )
        return
    run_views.print_summary(summary, waiting=waiting | progress)
    if waiting:
        print(f"Some work has no worker. Start one with: {command}")


async def _list_runs(session: Session, as_json: bool) -> None:
    runs = []
    for run_id in (await run_ids(session.bus))[-_RUNS_LISTED:]:
        try:
            runs.append(summarize(await Run.load(session.bus, run_id)))
        except (NewerEvent, UnreadableEvent, Fault) as error:
            console.say(f"Cannot read the run {run_id}: {error}", "yellow")
    _print_runs(runs, as_json)


def _print_runs(runs: Sequence[Summary], as_json: bool) -> None:
    if as_json:
        console.print_json([run.model_dump(mode="json", exclude={"cases"}) for run in runs])
    elif runs:
        rows = ((run.run_id, ", ".join(run.kernel_versions), tally(run)) for run in runs)
        console.print_table(("Run", "Kernel", "Cases"), rows)
    else:
        print("There are no runs yet. Start one with `livesmith run` or `livesmith demo`.")
