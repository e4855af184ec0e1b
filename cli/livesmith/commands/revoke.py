"""`livesmith revoke`"""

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
from livesmith.session import execute, open_session
from livesmith_cases import revocation as revoking
from livesmith_cases.runs import Member, Run
from livesmith_contracts.api import MAX_REASON
from livesmith_contracts.base import Model
from livesmith_contracts.decisions import Revocation
from livesmith_contracts.events import CaseRef, CaseRevoked, UnreadableEvent
from livesmith_reporter.case_selection import named_members
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line

CaseName = Annotated[str, typer.Argument(metavar="CVE", help="The CVE, or the bundle's name.")]


class Revoked(Model):
    revocation: Revocation
    # What falls with it: the bundles that hold it, the other cases with the same patch, and those
    # whose rewrites were learned from it.
    flagged_bundles: tuple[CaseRef, ...]
    same_patch: tuple[CaseRef, ...]
    taught: tuple[CaseRef, ...]
    # The run folders that were brought up to date.
    folders: tuple[str, ...]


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
) -> None:
    """Withdraw a success, its patch in every run, and all that rests on it."""
    prefix = "" if digest is None else digest_prefix(digest)
    why = words(reason, "--reason", MAX_REASON)
    who = None if reviewer is None else words(reviewer, "--reviewer", MAX_REVIEWER)

    async def work() -> Revoked:
        async with open_session(load_settings(nats_url), workdir) as session:
            log, found = session.bus.log, await session.find_run(run)
            member, module = _member(found, case, prefix)
            if "/" in run and Path(run).is_dir():
                session.workdirs.take(Path(run).resolve().parent)
            fact, history = (
                CaseRevoked(module_sha256=module, reason=why, reviewer=who),
                member.history,
            )
            is_new = await revoking.revoke(log, history, fact, session.author)
            if not (history.case and (made := history.case.revocation)):
                raise InputError(
                    f"{member.entry.name} has just been changed by somebody else.",
                    hint=f"See `livesmith timeline {member.entry.name}`.",
                )
            if not is_new:
                console.say(f"It was revoked already. {made}", "yellow")
            bus, others = session.bus, []
            if history.case.barred_by in history.case.rulings:
                others = await revoking.publish(bus, history.case, session.author)
            runs = [each.ref.run_id for each in (history, *others)]
            folders = await session.rewrite(runs)
            fallen = [each.case for each in others if each.case]
            taught = [c.ref for c in fallen if c.barred_as == "precedent"]
            bundles = [c.ref for c in fallen if c.inputs.bundle]
            return Revoked(
                revocation=made,
                flagged_bundles=tuple(bundles),
                same_patch=tuple(c.ref for c in fallen if c.ref not in (*taught, *bundles)),
                taught=tuple(taught),
                folders=tuple(map(str, folders)),
            )

    done = execute(work())
    if as_json:
        console.print_json(done.model_dump(mode="json"))
    else:
        _show(done)


def _member(run: Run, name: str, prefix: str) -> tuple[Member, str]:
    """With its module's digest. A revoked one counts, so that the command can be repeated."""
    found = []
    for member in named_members(run, [name]):
        if member.history.damage:
            raise UnreadableEvent(member.history.damage)
        case = member.history.case
        if case and case.module and (case.succeeded or case.revocation):
            found.append((member, case.module.blob.sha256))
    chosen = [(member, module) for member, module in found if module.startswith(prefix)]
    if len(chosen) == 1:
        return chosen[0]
    if not found:
        raise InputError(
            f"{one_line(name)} is no success in the run {run.id}, so there is nothing to revoke.",
            hint=f"See `livesmith status {run.id}`. A candidate is turned down with `reject`.",
        )
    modules = ", ".join(f"{module[:12]} for {member.target.release}" for member, module in found)
    raise InputError(
        "Several modules fit." if chosen else "No module of this case has that digest.",
        hint=f"Name one with --digest: {modules}.",
    )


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
    print("Hosts that have loaded the module still run it.")
