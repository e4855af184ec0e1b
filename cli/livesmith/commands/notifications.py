"""`livesmith notifications`"""

from datetime import datetime
from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith.session import execute
from livesmith_reporter.notifications.channels import ChannelStatus, get_notifications
from livesmith_reporter.notifications.delivery import deliver
from livesmith_reporter.notifications.message import Message
from livesmith_reporter.notifications.settings import NotifySettings
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

_SET_IT = "Set LIVESMITH_NOTIFY_URLS for `livesmith serve`, as docs/notifications.md describes."


def notifications(
    test: Annotated[
        bool,
        typer.Option(
            "--test", help="Send a message from here to each channel of LIVESMITH_NOTIFY_URLS."
        ),
    ] = False,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Show whether notifications arrive, or send one to try the channels."""
    if test:
        if server or nats_url:
            raise InputError(
                "--test sends from this machine, with its own LIVESMITH_NOTIFY_URLS.",
                hint="Run it where the reporter runs, without --server and --nats-url.",
            )
        problems = _try_each()
        if as_json:
            console.print_json(problems)
        else:
            for name, problem in problems.items():
                print(f"{name}: {problem or 'sent'}")
        raise typer.Exit(any(problems.values()))
    found = call(get_notifications, server, nats_url)
    if as_json:
        console.print_json(found.model_dump(mode="json"))
    elif found.channels:
        headers = ("Channel", "Sent", "Last (UTC)", "State")
        console.print_table(headers, map(_row, found.channels))
    else:
        console.say(f"No reporter has had a channel yet. {_SET_IT}")
    raise typer.Exit(any(channel.failures for channel in found.channels))


def _try_each() -> dict[str, str | None]:
    if not (channels := NotifySettings.load().channels):
        raise InputError("There is no channel to try.", hint=_SET_IT)
    message = Message("livesmith: a test", "Notifications from livesmith arrive here.")

    async def work() -> dict[str, str | None]:
        return {name: await deliver(url, message) for name, url in channels.items()}

    return execute(work())


def _time(time: datetime | None) -> str:
    return f"{time:%Y-%m-%d %H:%M}" if time else ""


def _row(channel: ChannelStatus) -> tuple[str, ...]:
    state = channel.last_title or "nothing to tell yet"
    if channel.failures:
        state = (
            f"FAILING: {channel.problem}. Tries: {channel.failures}, the last at "
            f"{_time(channel.failed_at)}."
        )
    return channel.name, str(channel.sent), _time(channel.sent_at), one_line(state, 400)
