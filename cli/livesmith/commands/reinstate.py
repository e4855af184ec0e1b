"""`livesmith reinstate`"""

from dataclasses import replace
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.review import MAX_REVIEWER, Reason, Reviewer, words
from livesmith.commands.revoke import CaseName
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server, refuse_options
from livesmith.session import execute, open_session
from livesmith_contracts.api import MAX_REASON
from livesmith_reporter.api.refusals import validated
from livesmith_reporter.ledger import revoking
from livesmith_reporter.ledger.revoking import Reinstated, ReinstateRequest
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line


def reinstate(
    run: options.RunName,
    case: CaseName,
    reason: Reason,
    kernel_version: Annotated[
        str | None, typer.Option(metavar="REL", help="Needed if the run has several targets.")
    ] = None,
    reviewer: Reviewer = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Let a patch that was revoked or rejected by mistake be tried again."""
    why = words(reason, "--reason", MAX_REASON)
    fields = {"cve": case, "reason": why, "kernel_version": kernel_version}
    who = None if reviewer is None else words(reviewer, "--reviewer", MAX_REVIEWER)

    async def work() -> Reinstated:
        async with open_session(load_settings(nats_url)) as session:
            asked = validated(ReinstateRequest, task_id=(await session.find_run(run)).id, **fields)
            return await revoking.reinstate.perform(replace(session, reviewer=who), asked)

    if remote := chosen_server(server, nats_url):
        refuse_options(reviewer=reviewer)
        entry = through.reinstate(remote, run, **fields)
    else:
        entry = execute(work())
    if as_json:
        console.print_json(entry.model_dump(mode="json"))
        return
    for lifted in entry.lifts:
        print(f"Lifted: {one_line(str(lifted), 4000)}")
    print("No case has changed. A retry, a new run or a new bundle may now use this patch.")
