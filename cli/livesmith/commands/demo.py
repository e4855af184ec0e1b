"""`livesmith demo`"""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.run import show, start
from livesmith.commands.target import prepare_release
from livesmith.demo.fixes import CHECKS, Demo, cut_fixes, load_demo, unpack_fixed
from livesmith.session import DEFAULT_WORKDIR, execute
from livesmith.submit import Submission
from livesmith_contracts.report import Summary
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import parse_list
from livesmith_runtime.settings import Settings, load_settings


def demo(
    workdir: Annotated[
        Path, typer.Option(metavar="DIR", help="Where the run's folder goes.")
    ] = DEFAULT_WORKDIR,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
) -> None:
    """Set everything up, and take six real CVEs through an ordinary run."""
    settings, bars, plan = load_settings(nats_url), console.Bars(), load_demo()
    console.say(f"The demo patches Debian's kernel {plan.release}, with files in {settings.cache}.")
    if "workloads" not in settings.model_fields_set:
        settings = settings.model_copy(update={"workloads": plan.workloads})
    target = prepare_release(
        plan.release,
        settings,
        bars,
        lambda progress, _: unpack_fixed(plan, settings, progress),
        lambda _, installed: _fetch_tools(settings, installed),
    )
    fixes = execute(cut_fixes(plan, target, settings, bars))
    list_file = "".join(f"{cve_id}\n" for cve_id in plan.cases).encode()
    sources = Sources(fixes=fixes, checks=CHECKS)
    submission = Submission(
        parse_list(list_file), list_file, [plan.release], sources, workdir, offline=True
    )
    summary, folder = execute(start(settings, submission))
    show(summary, folder, as_json)
    surprises = unexpected(plan, summary)
    for surprise in surprises:
        console.say(surprise, "red")
    if not surprises:
        console.say("Every outcome is the expected one.", "green")
    raise typer.Exit(bool(surprises))


async def _fetch_tools(settings: Settings, installed: asyncio.Event) -> None:
    from livesmith_verifier.workloads import disks, library

    await installed.wait()
    if (workloads := library.load(settings)) and disks.can_be_made():
        await disks.tools(workloads, settings)


def unexpected(plan: Demo, summary: Summary) -> list[str]:
    return [
        f"{case.cve_id}: {field} is {getattr(case, field)}, and should be {expected}."
        for case in summary.cases
        for field, expected in plan.cases[case.cve_id].expect.items()
        if getattr(case, field) != expected
    ]
