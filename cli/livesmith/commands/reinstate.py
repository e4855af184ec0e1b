"""`livesmith reinstate`"""

from datetime import UTC, datetime
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.review import MAX_REVIEWER, Reason, Reviewer, words
from livesmith.commands.revoke import CaseName
from livesmith.session import execute, open_session
from livesmith_cases import revocation
from livesmith_cases.rulings import Rulings
from livesmith_cases.runs import Run
from livesmith_contracts.api import MAX_REASON
from livesmith_contracts.case import Case
from livesmith_contracts.decisions import Ruling
from livesmith_contracts.events import RulingRegistered
from livesmith_reporter.case_selection import named_members
from livesmith_runtime.errors import InputError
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
) -> None:
    """Let a patch that was revoked or rejected by mistake be tried again."""
    why = words(reason, "--reason", MAX_REASON)
    who = None if reviewer is None else words(reviewer, "--reviewer", MAX_REVIEWER)

    async def work() -> RulingRegistered:
        async with open_session(load_settings(nats_url)) as session:
            found, actor = await session.find_run(run), session.author.actor
            held, bars = await _barred(Rulings(session.bus), found, case, kernel_version)
            assert held.patch is not None
            ruling = Ruling(
                kind="reinstated",
                cve_id=held.ref.name,
                run_id=found.id,
                module_sha256=bars[0].module_sha256,
                patch_sha256=held.patch.sha256,
                reviewer=who or actor,
                actor=actor,
                time=datetime.now(UTC),
                reason=why,
            )
            entry = RulingRegistered(target=held.ref.target, ruling=ruling, lifts=tuple(bars))
            await revocation.register(session.bus.log, entry, session.author)
            return entry

    entry = execute(work())
    if as_json:
        console.print_json(entry.model_dump(mode="json", include={"ruling", "lifts"}))
        return
    for lifted in entry.lifts:
        print(f"Lifted: {one_line(str(lifted), 4000)}")
    print("No case has changed. A retry, a new run or a new bundle may now use this patch.")


async def _barred(
    rulings: Rulings, run: Run, name: str, release: str | None
) -> tuple[Case, list[Ruling]]:
    found = []
    for member in named_members(run, [name]):
        case = member.history.case
        if case and case.patch and release in (None, member.target.release):
            bars = await rulings.barring(case.ref.target, case.ref.name, case.patch)
            found += [(case, bars)] * bool(bars)
    if not found:
        raise InputError(
            f"No revocation or rejection is in force against the patch of {one_line(name)}.",
            hint="If it fell with another case, name that one. `livesmith status "
            f"{run.id}` says which.",
        )
    if len(found) > 1:
        releases = ", ".join(case.submitted.target.release for case, _ in found)
        raise InputError(f"It is barred on {releases}.", hint="Name one with --kernel-version.")
    return found[0]
