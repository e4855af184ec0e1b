"""`livesmith withdraw`"""

import time
from typing import Annotated

import typer

from livesmith import console
from livesmith.call import call
from livesmith.commands import options
from livesmith.commands.rings import Kernel, Why, conclude
from livesmith.foreground_run import run_to_end
from livesmith.remote.settings import chosen_server
from livesmith.session import execute, open_session
from livesmith_cases import withdrawal
from livesmith_cases.runs import Run
from livesmith_reporter.repositories import ring_actions
from livesmith_reporter.repositories.ring_actions import Given, RingsChanged
from livesmith_reporter.repositories.ring_status import RingList, list_rings
from livesmith_runtime.settings import load_settings

_POLL_SECONDS = 2


def withdraw(
    cves: Annotated[list[str], typer.Argument(metavar="CVE...", help="The fixes to take away.")],
    reason: Why,
    kernel_version: Kernel = None,
    undo: Annotated[
        bool, typer.Option("--undo", help="Let withdrawn fixes into later bundles again.")
    ] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Leave the new bundles to `livesmith serve`.")
    ] = False,
    nats_url: options.NatsUrl = None,
    server: options.Server = None,
    as_json: options.Json = False,
) -> None:
    """Take a fix off the hosts: give each ring that has it a bundle without it."""
    named = [cve for word in cves for cve in word.split(",") if cve]
    before = call(list_rings, server, nats_url)
    fields = {"cves": named, "reason": reason, "kernel_version": kernel_version, "undo": undo}
    done = call(ring_actions.withdraw, server, nats_url, **fields)
    if _is_under_way(done.replacements) and not no_wait:
        console.say("It is recorded. If this is interrupted, `livesmith serve` carries it on.")
        if chosen_server(server, nats_url):
            with console.still("waiting for the server to build the replacements"):
                while _is_under_way(call(list_rings, server, nats_url).replacements):
                    time.sleep(_POLL_SECONDS)
        else:
            done = execute(_carry_on(nats_url))
    after = call(list_rings, server, nats_url)
    released = tuple(given for given in _held(after) if given not in _held(before))
    done = done.model_copy(update={"released": released, "replacements": after.replacements})
    verb = "May be bundled again" if undo else "Withdrawn"
    twins = [each.cve_id for each in after.withdrawn if each not in before.withdrawn]
    names = dict.fromkeys((*map(str.upper, named), *twins))
    conclude(done, as_json, f"{verb}: {', '.join(names)}.")


def _held(listed: RingList) -> list[Given]:
    return [
        Given(ring=ring.name, kernel_version=each.kernel_version, bundle=each.bundle, is_new=True)
        for ring in listed.rings
        for each in ring.bundles
    ]


def _is_under_way(replacements: tuple[withdrawal.Replacement, ...]) -> bool:
    return any(each.state != "failed" for each in replacements)


async def _carry_on(nats_url: str | None) -> RingsChanged:
    async with open_session(load_settings(nats_url)) as session:
        while True:
            left = await withdrawal.advance(session.bus, session.author)
            done = await ring_actions.with_repository(session, RingsChanged(changed=True))
            building = [each.run_id for each in left if each.state == "building" and each.run_id]
            if not building:
                return done
            run = await Run.load(session.bus, building[0])
            async with session.admitting(run.members[0].target, run.created.settings.priority):
                await run_to_end(session, run, None)
