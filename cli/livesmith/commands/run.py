"""`livesmith run`"""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from livesmith import console, run_views
from livesmith.commands import options
from livesmith.foreground_run import require_targets, run_to_end
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server, refuse_options
from livesmith.session import DEFAULT_WORKDIR, Session, execute, open_session, require_host
from livesmith.submit import Submission, pin_target, submit
from livesmith_cases.runs import new_run_id
from livesmith_contracts.codes import Priority
from livesmith_contracts.report import Summary
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import of_the_kernel, read_list, report_in
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings, load_settings


def run(
    cves: options.Cves = None,
    kernel_version: options.Kernels = None,
    workdir: options.Workdir = None,
    fixes: options.Fixes = None,
    records: options.Records = None,
    checks: options.Checks = None,
    stable_git: options.StableGit = None,
    offline: options.Offline = False,
    confidential: options.Confidential = False,
    priority: Annotated[
        Priority, typer.Option(help="An urgent run's steps are taken first.")
    ] = Priority.NORMAL,
    resume: Annotated[
        str | None, typer.Option(metavar="RUN", help="Carry on with a run that was interrupted.")
    ] = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Build and verify a livepatch for each CVE of a list."""
    settings, remote = load_settings(nats_url), chosen_server(server, nats_url)
    if resume and not (cves or kernel_version or fixes or records or checks or stable_git):
        if remote:
            refuse_options(offline=offline, confidential=confidential)
            conclude(*through.resume(remote, resume, workdir), as_json=as_json)
        conclude(
            *execute(_resume(settings, resume, workdir, offline, confidential)), as_json=as_json
        )
    if resume or cves is None:
        raise InputError(
            "Give either --cves FILE to start a run, or --resume RUN alone to carry one on.",
            hint="To give an existing run other fixes or checks, use `livesmith retry`.",
        )
    manifest, list_file = read_list(cves)
    manifest, notes = of_the_kernel(manifest, report_in(list_file))
    for note in notes:
        console.warn(note)
    if not manifest.entries:
        raise InputError(
            "The scanner's report has no finding in the kernel.", hint="There is nothing to build."
        )
    submission = Submission(
        manifest,
        list_file,
        kernel_version or [DEFAULT_RELEASE],
        Sources(fixes, records, checks, stable_git),
        workdir or DEFAULT_WORKDIR,
        offline,
        priority,
        confidential,
    )
    if remote:
        conclude(*through.start(remote, submission), as_json=as_json)
    conclude(*execute(start(settings, submission)), as_json=as_json)


@contextlib.asynccontextmanager
async def _opened(settings: Settings, workdir: Path | None) -> AsyncIterator[Session]:
    async with contextlib.AsyncExitStack() as stack:
        with console.still("opening the log, and comparing it with the run folders"):
            session = await stack.enter_async_context(open_session(settings, workdir))
        yield session


async def start(settings: Settings, submission: Submission) -> tuple[Summary, Path]:
    if settings.nats_url is None:
        for release in submission.releases:
            pin_target(release, settings)
        require_host(settings)
    async with _opened(settings, submission.workdir) as session:
        await session.claim(run_id := new_run_id())
        return await run_to_end(
            session, await submit(session, submission, run_id), submission.workdir
        )


async def _resume(
    settings: Settings, name: str, workdir: Path | None, offline: bool, confidential: bool
) -> tuple[Summary, Path]:
    async with _opened(settings, workdir) as session:
        with console.still("reading the run"):
            found = await session.find_run(name)
        begun = found.created.settings
        if offline > begun.offline or confidential > begun.confidential:
            raise InputError(
                f"The run {found.id} was started without that option, and keeps its settings.",
                hint="Cancel it, and start another with --offline or --confidential.",
            )
        if not found.finished:
            require_targets(session, found)
        return await run_to_end(session, found, workdir)


def show(summary: Summary, folder: Path | None, as_json: bool) -> None:
    if as_json:
        console.print_json(summary.model_dump(mode="json"))
    else:
        run_views.print_summary(summary, folder)
        if len(summary.kernel_versions) > 1:
            _print_by_kernel(summary)


def _print_by_kernel(summary: Summary) -> None:
    cells: dict[str, dict[str, str]] = {}
    for case in summary.cases:
        state = case.skip_reason or case.status or "open"
        cells.setdefault(case.cve_id, {})[case.kernel_version] = state
    releases = summary.kernel_versions
    print()
    console.print_table(
        ("CVE", *releases), ((cve, *(row[r] for r in releases)) for cve, row in cells.items())
    )


def conclude(summary: Summary, folder: Path, *, as_json: bool) -> NoReturn:
    show(summary, folder, as_json)
    raise typer.Exit(run_views.exit_status(summary))
