"""`livesmith timeline`"""

from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith.commands.hosts import tally
from livesmith_contracts.fleet import Delivery
from livesmith_reporter.ledger.find_timelines import get_timeline, request_fields
from livesmith_reporter.timeline import BuiltModule, CaseStory, Moment
from livesmith_runtime.text import one_line


def timeline(
    what: Annotated[
        str,
        typer.Argument(
            metavar="CVE_OR_MODULE",
            help="A CVE id or a bundle's name; or a module's name, SHA-256, file or RPM.",
        ),
    ],
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Tell the story of a CVE across runs, or of a module that you found on a host."""
    told = call(get_timeline, server, nats_url, **request_fields(what))
    if as_json:
        console.print_json(told.model_dump(mode="json"))
    else:
        for case in told.cases:
            _show(case)
        _show_delivery(told.delivery)
        for warning in told.warnings:
            print(f"Warning: {one_line(warning, 4000)}")
    raise typer.Exit(bool(told.warnings))


def _show(case: CaseStory) -> None:
    status = "damaged" if case.damage else case.status or "in progress"
    reason = "holds a revoked fix" if case.revoked_fixes and not case.reason else case.reason
    ending = f"{status} ({reason})" if reason else status
    print(f"{case.name} on {case.kernel_version}, run {case.run_id}: {ending}\n")
    headers = ("Event", "Time (UTC)", "Service", "Waited", "Took", "What", "Detail")
    console.print_table(headers, map(_row, case.moments))
    worked = ", ".join(f"{who} {_span(took)}" for who, took in case.seconds_by_service.items())
    notes = [
        *([f"Work: {worked}. Trace {case.trace_id}."] if worked else []),
        *(f"Module {m.name}, {m.sha256}: {_standing(m)}" for m in case.modules),
        *(f"Holds {fix.cve_id}, from run {fix.run_id}." for fix in case.fixes),
        *(f"Holds a revoked fix. {flag}" for flag in case.revoked_fixes),
        *([f"The story stops here: {case.damage}."] if case.damage else []),
    ]
    print("".join(f"\n{one_line(note, 4000)}" for note in notes) + "\n")


def _show_delivery(delivery: Delivery) -> None:
    if delivery.milestones:
        print("From the record to the hosts\n")
        rows = (
            (f"{m.time:%Y-%m-%d %H:%M:%S}", m.kernel or "", m.type, one_line(m.summary, 600))
            for m in delivery.milestones
        )
        console.print_table(("Time (UTC)", "Kernel", "What", "Detail"), rows)
        print()
    for each in delivery.rings:
        print(f"Hosts now on {each.kernel} in {each.ring}: {tally(each.coverage)}.")


def _row(moment: Moment) -> tuple[str, ...]:
    detail = moment.summary
    if (decision := moment.decision) is not None:
        why = "" if decision.reason in detail else f" {decision.reason}"
        detail = f"{detail.removesuffix('.')}. Chose: {decision.chosen}.{why}"
    attempt = f" {moment.attempt}" if (moment.attempt or 0) > 1 else ""
    return (
        str(moment.sequence),
        f"{moment.time:%Y-%m-%d %H:%M:%S}",
        one_line(moment.service, 20),
        _span(moment.waited_seconds),
        _span(moment.took_seconds),
        moment.type + attempt,
        one_line(detail, 600),
    )


def _span(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{seconds:.1f} s" if seconds < 600 else f"{seconds / 60:.0f} min"


def _standing(module: BuiltModule) -> str:
    return "revoked" if module.revocation else "delivered" if module.delivered else "not delivered"
