"""`livesmith recover`"""

from collections import Counter
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.review import words
from livesmith.session import execute, open_unguarded
from livesmith_contracts.api import MAX_REASON
from livesmith_reporter.ledger.losses import Loss, LossWatch, Recovery, told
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
) -> None:
    """Show what the log has lost. With --accept, put back its revocations and go on."""
    reason = None if accept is None else words(accept, "--accept", MAX_REASON)

    async def work() -> tuple[Loss, Recovery | None]:
        async with open_unguarded(load_settings(nats_url), workdir) as session:
            watch = LossWatch(session.bus, session.workdirs, session.author, console.warn)
            loss = await watch.survey(thorough=True)
            # Without a sign too: the loss may show only on a worker, which cannot accept it.
            return loss, await watch.recover(loss, reason) if reason else None

    loss, done = execute(work())
    if as_json:
        console.print_json(
            {
                "signs": loss.signs,
                "rulings": [entry.ruling.model_dump(mode="json") for entry in loss.rulings],
                "accepted": done is not None,
                "held": [each.ref.model_dump() for each in done.decided] if done else [],
                "set_aside": list(map(str, done.set_aside)) if done else [],
            }
        )
    else:
        for line in _lines(loss, done):
            print(one_line(line, 4000))
    raise typer.Exit(bool(loss.signs) and done is None)


def _lines(loss: Loss, done: Recovery | None) -> list[str]:
    if not loss.signs:
        accepted = ["A loss that only another machine has seen is now accepted."] if done else []
        return ["The log has all that this home and its run folders know of.", *accepted]
    lines = ["The log has lost messages.", *loss.signs]
    for folder in loss.folders:
        counts = Counter(event.data.type for event in folder.events)
        lines.append(f"Lost from {folder.path.name}: {', '.join(map(_counted, counts.items()))}")
    if done:
        return [*lines, *told(loss, done), _UNKNOWN]
    return [
        *lines,
        *(f"To put back: {entry.ruling}" for entry in loss.rulings),
        _UNKNOWN,
        "Nothing was changed. To go on without what is lost: livesmith recover --accept WHY",
    ]


def _counted(item: tuple[str, int]) -> str:
    return f"{item[1]} {item[0]}"
