"""`livesmith revoke`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.review import (
    MAX_REVIEWER,
    Reason,
    Reviewer,
    digest_prefix,
    words,
)
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server, refuse_options
from livesmith.session import execute, open_session
from livesmith_contracts.api import MAX_REASON
from livesmith_reporter.api.refusals import validated
from livesmith_reporter.ledger import revoking
from livesmith_reporter.ledger.revoking import Revoked, RevokeRequest
from livesmith_reporter.repositories.ring_actions import RingsChanged, with_repository
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line

CaseName = Annotated[str, typer.Argument(metavar="CVE", help="The CVE, or the bundle's name.")]


def revoke(
    run: options.RunName,
    case: CaseName,
    reason: Reason,
    digest: Annotated[
        str | None,
        typer.Option(metavar="SHA256", help="The module's digest, if there are several targets."),
    ] = None,
    reviewer: Reviewer = None,
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Withdraw a success, its patch in every run, and all that rests on it."""
    prefix = None if digest is None else digest_prefix(digest)
    fields = {"cve": case, "reason": words(reason, "--reason", MAX_REASON), "digest": prefix}
    who = None if reviewer is None else words(reviewer, "--reviewer", MAX_REVIEWER)

    async def work() -> Revoked:
        async with open_session(load_settings(nats_url), workdir) as session:
            asked = validated(RevokeRequest, task_id=(await session.find_run(run)).id, **fields)
            if "/" in run and Path(run).is_dir():
                session.workdirs.take(Path(run).resolve().parent)
            revoked = await revoking.revoke.perform(replace(session, reviewer=who), asked)
            for problem in (await with_repository(session, RingsChanged(changed=True))).problems:
                console.error(problem.error, problem.hint)
            return revoked

    if remote := chosen_server(server, nats_url):
        refuse_options(reviewer=reviewer)
        done = through.revoke(remote, run, workdir, **fields)
    else:
        done = execute(work())
    if not done.is_new:
        console.say(f"It was revoked already. {done.revocation}", "yellow")
    if as_json:
        console.print_json(done.model_dump(mode="json"))
    else:
        _show(done)


def _show(done: Revoked) -> None:
    print(one_line(str(done.revocation), 4000))
    for said, refs in (
        ("Withdrawn, since it holds this fix", done.flagged_bundles),
        ("Withdrawn, since it has the same patch", done.same_patch),
        ("Withdrawn, since it rests on what this case taught", done.taught),
    ):
        for ref in refs:
            print(f"{said}: {ref.name} in run {ref.run_id}")
    for folder in done.folders:
        print(f"Brought up to date: {folder}")
    print("Any other copy of these runs' folders is as it was, until `livesmith replay` writes it.")
    print("Hosts that have loaded the module still run it. `livesmith withdraw` takes it away.")
