"""`livesmith watched` and `livesmith admit`"""

from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith_cases.watch.operations import (
    NEEDS_A_PERSON,
    State,
    WatchStatus,
    admit_fixes,
    get_watch,
)

_Kernel = Annotated[str | None, typer.Option(metavar="REL", help="Only on this kernel.")]
_SHOWN = 30
_NEXT_STEPS = {
    State.WAITING: "`livesmith admit CVE --reason WHY` lets a waiting fix into the next bundle.",
    State.CANDIDATE: "`livesmith approve RUN CVE` puts a candidate into the next bundle.",
}


def watched(
    cves: Annotated[
        list[str] | None,
        typer.Argument(metavar="[CVE...]", help="Show these, wherever they stand."),
    ] = None,
    kernel_version: _Kernel = None,
    every_cve: Annotated[bool, typer.Option("--all", help="Show every CVE.")] = False,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Show where each watched CVE stands, and which need a person."""
    fields = {"cves": cves or (), "kernel_version": kernel_version, "every_cve": every_cve}
    status = call(get_watch, server, nats_url, **fields)
    show(status, as_json=as_json, in_full=bool(cves or every_cve))
    known = {answer.cve_id for kernel in status.kernels for answer in kernel.answers}
    if unknown := sorted({cve.upper() for cve in cves or ()} - known):
        console.warn(f"The watch has seen no record of {', '.join(unknown)}.")
        raise typer.Exit(1)


def needs_a_person(status: WatchStatus) -> bool:
    return any(
        kernel.blocked or kernel.counts.keys() & set(NEEDS_A_PERSON) for kernel in status.kernels
    )


def show(status: WatchStatus, *, as_json: bool, in_full: bool = False) -> None:
    if as_json:
        console.print_json(status.model_dump(mode="json"))
        return
    if not status.kernels:
        print("The watch has taken no record yet. `livesmith watch --policy FILE` starts it.")
    for kernel in status.kernels:
        counts = ", ".join(f"{count} {state}" for state, count in kernel.counts.items())
        print(f"{kernel.kernel_version}: {sum(kernel.counts.values())} CVEs: {counts}")
        for reason in kernel.blocked:
            console.out.print(f"Blocked: {reason}", style="red", soft_wrap=True)
        shown = kernel.answers if in_full else kernel.answers[:_SHOWN]
        if shown:
            rows = (
                (it.cve_id, it.state, str(it.score or ""), it.run_id or "", it.detail)
                for it in shown
            )
            console.print_table(("CVE", "state", "score", "run", "why"), rows)
        if more := len(kernel.answers) - len(shown):
            print(f"{more} more need a person. `livesmith watched --all` lists them.")
    for state, step in _NEXT_STEPS.items():
        if any(answer.state is state for kernel in status.kernels for answer in kernel.answers):
            console.say(step)


def admit(
    cves: Annotated[
        list[str], typer.Argument(metavar="CVE...", help="The newest success of each.")
    ],
    reason: Annotated[str, typer.Option(metavar="WHY", help="It is kept in the log.")],
    kernel_version: _Kernel = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="ID", help="Take the success of this run.")
    ] = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Let a success that waits into the watch's next bundle."""
    ids = [word for item in cves for word in item.split(",") if word]
    fields = {"cves": ids, "kernel_version": kernel_version, "reason": reason, "task_id": run}
    done = call(admit_fixes, server, nats_url, **fields)
    if as_json:
        console.print_json(done.model_dump(mode="json"))
        return
    for fact in done.admitted:
        release = fact.target.release
        print(f"{fact.cve_id} of run {fact.case_run} is admitted to the next bundle for {release}.")
