"""`livesmith approve` and `reject`"""

import re
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server, refuse_options
from livesmith.session import execute, open_session
from livesmith_contracts import layout
from livesmith_contracts.api import MAX_REASON, MIN_DIGEST, ReviewRequest, Verdict
from livesmith_contracts.report import CaseSummary
from livesmith_reporter.folder import RunFolder
from livesmith_reporter.verdicts import record_verdict
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line, several_lines

MAX_REVIEWER = 200
Cve = Annotated[str, typer.Argument(metavar="CVE", help="The case whose candidate you read.")]
Digest = Annotated[
    str,
    typer.Option(
        metavar="SHA256",
        help=f"The module's digest from {layout.REVIEW_PAGE}, or its first {MIN_DIGEST} digits.",
    ),
]
Reason = Annotated[str, typer.Option(metavar="WHY", help="It goes into the log and the report.")]
Reviewer = Annotated[
    str | None, typer.Option(metavar="NAME", help="Your name. Your account is recorded anyway.")
]


def approve(
    run: options.RunName,
    cve: Cve,
    digest: Digest,
    reason: Reason,
    reviewer: Reviewer = None,
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Make a candidate that you have read a success, or confirm a claim of "not affected"."""
    _review("approved", run, cve, digest, reason, reviewer, workdir, nats_url, as_json, server)


def reject(
    run: options.RunName,
    cve: Cve,
    digest: Digest,
    reason: Reason,
    reviewer: Reviewer = None,
    workdir: options.Workdir = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Turn a candidate or a claim down. `livesmith retry --fixes` then takes your own patch."""
    _review("rejected", run, cve, digest, reason, reviewer, workdir, nats_url, as_json, server)


def _review(
    verdict: Verdict,
    run: str,
    cve: str,
    digest: str,
    reason: str,
    reviewer: str | None,
    workdir: Path | None,
    nats_url: str | None,
    as_json: bool,
    server: str | None,
) -> None:
    prefix, why = digest_prefix(digest), _bounded(several_lines(reason), "--reason", MAX_REASON)
    who = None if reviewer is None else words(reviewer, "--reviewer", MAX_REVIEWER)

    async def work() -> tuple[CaseSummary, Path]:
        async with open_session(load_settings(nats_url), workdir) as session:
            found = await session.find_run(run)
            into = session.workdir_for(found, workdir)
            member, note, others = await record_verdict(
                found, cve, prefix, verdict, why, who, session.author, session.bus
            )
            await found.catch_up()
            await session.rewrite([found.id, *(each.ref.run_id for each in others)])
            for each in others:
                console.say(f"The verdict also holds for {each.ref.name} in run {each.ref.run_id}.")
            folder = RunFolder(found, session.bus.blobs, into)
            row = (await folder.write_all()).cases[found.members.index(member)]
            if note:
                console.say(note, "yellow")
            return row, folder.path

    if remote := chosen_server(server, nats_url):
        refuse_options(reviewer=reviewer)
        asked = ReviewRequest(verdict=verdict, digest=prefix, reason=why)
        row, folder = through.review(remote, run, cve, asked, workdir)
    else:
        row, folder = execute(work())
    if as_json:
        console.print_json(row.model_dump(mode="json"))
        return
    print(f"{row.folder}: {row.status}. {one_line(row.summary or '', 4000)}")
    print(f"The module is {folder / row.artifact}" if row.artifact else row.next_step)


def digest_prefix(digest: str) -> str:
    prefix = digest.strip().lower().removeprefix("sha256:")
    if not re.fullmatch(f"[0-9a-f]{{{MIN_DIGEST},64}}", prefix):
        raise InputError(
            f"--digest takes from {MIN_DIGEST} to 64 hexadecimal digits.",
            hint=f'Copy it from "Your verdict" in the case\'s {layout.REVIEW_PAGE}.',
        )
    return prefix


def words(given: str, option: str, limit: int) -> str:
    return one_line(_bounded(given, option, limit), limit)


def _bounded(given: str, option: str, limit: int) -> str:
    if not given.strip() or len(given) > limit:
        raise InputError(
            f"{option} is empty, or longer than {limit} characters.",
            hint="Write what a later reader of the report needs to know.",
        )
    return given
