"""`livesmith recover`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith.commands.review import words
from livesmith.remote.settings import chosen_server, refuse_options
from livesmith.session import execute, open_unguarded
from livesmith_cases.operations import Operation
from livesmith_contracts.api import MAX_REASON
from livesmith_reporter.api.refusals import validated
from livesmith_reporter.ledger.losses import told
from livesmith_reporter.ledger.recovering import Losses, accept_losses, get_losses
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line

_UNKNOWN = (
    "A revocation that only another machine knows of comes back when livesmith next runs there. "
    "One that no home and no run folder knows of is gone: revoke that success again."
)


def recover(
    accept: Annotated[
        str | None,
        typer.Option(metavar="WHY", help="Go on without what is lost. This goes into the log."),
    ] = None,
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Show what the log has lost. With --accept, put back its revocations and go on."""
    operation: Operation[Any, Losses] = get_losses if accept is None else accept_losses
    fields = {} if accept is None else {"reason": words(accept, "--accept", MAX_REASON)}

    async def work() -> Losses:
        async with open_unguarded(load_settings(nats_url), workdir) as session:
            return await operation.perform(session, validated(operation.request, **fields))

    if chosen_server(server, nats_url):
        refuse_options(workdir=workdir)
        losses = call(operation, server, nats_url, **fields)
    else:
        losses = execute(work())
    if as_json:
        console.print_json(losses.model_dump(mode="json"))
    else:
        for line in _lines(losses):
            print(one_line(line, 4000))
    raise typer.Exit(bool(losses.signs) and not losses.accepted)


def _lines(losses: Losses) -> list[str]:
    if not losses.signs:
        accepted = ["A loss that only another machine has seen is now accepted."] * losses.accepted
        return ["The log has all that this home and its run folders know of.", *accepted]
    lines = ["The log has lost messages.", *losses.signs]
    for folder, counts in losses.lost_events.items():
        counted = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        lines.append(f"Lost from {Path(folder).name}: {counted}")
    if losses.accepted:
        return [*lines, *told(losses.rulings, losses.held, losses.set_aside), _UNKNOWN]
    return [
        *lines,
        *(f"To put back: {ruling}" for ruling in losses.rulings),
        _UNKNOWN,
        "Nothing was changed. To go on without what is lost: livesmith recover --accept WHY",
    ]
