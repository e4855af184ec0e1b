"""The operations that withdraw a success, and that let its patch be tried again."""

from datetime import UTC, datetime

from pydantic import Field

from livesmith_cases import revocation
from livesmith_cases.operations import Context, PlainReason, operation
from livesmith_cases.rulings import Rulings
from livesmith_cases.runs import Member, Run
from livesmith_contracts.api import MIN_DIGEST, Asked, Role
from livesmith_contracts.base import CaseName, Model, Release, RunId
from livesmith_contracts.case import Case
from livesmith_contracts.decisions import Revocation, Ruling
from livesmith_contracts.events import CaseRef, CaseRevoked, RulingRegistered, UnreadableEvent
from livesmith_reporter.case_selection import named_members
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line


class RevokeRequest(Asked):
    task_id: RunId
    cve: CaseName = Field(description="The CVE, or the bundle's name.")
    reason: PlainReason
    digest: str | None = Field(
        None,
        pattern=f"^[0-9a-f]{{{MIN_DIGEST},64}}$",
        description="The module's SHA-256 or its first digits, if the task has several targets.",
    )


class Revoked(Model):
    revocation: Revocation
    # False if it was revoked already.
    is_new: bool
    # What falls with it: the bundles that hold it, the other cases with the same patch, and those
    # whose rewrites were learned from it.
    flagged_bundles: tuple[CaseRef, ...]
    same_patch: tuple[CaseRef, ...]
    taught: tuple[CaseRef, ...]
    # The run folders that were brought up to date.
    folders: tuple[str, ...]


class ReinstateRequest(Asked):
    task_id: RunId
    cve: CaseName
    reason: PlainReason
    kernel_version: Release | None = None


class Reinstated(Model):
    ruling: Ruling
    lifts: tuple[Ruling, ...]


@operation("/revocations", Role.APPROVE)
async def revoke(context: Context, asked: RevokeRequest) -> Revoked:
    """Withdraw a success, its patch in every run, and all that rests on it. Safe to repeat."""
    bus = context.bus
    member, module = _member(await context.find_run(asked.task_id), asked.cve, asked.digest or "")
    fact = CaseRevoked(module_sha256=module, reason=asked.reason, reviewer=context.reviewer)
    history = member.history
    is_new = await revocation.revoke(bus.log, history, fact, context.author)
    if not (history.case and (made := history.case.revocation)):
        raise InputError(
            f"{member.entry.name} has just been changed by somebody else.",
            hint=f"See `livesmith timeline {member.entry.name}`.",
        )
    others = []
    if history.case.barred_by in history.case.rulings:
        others = await revocation.publish(bus, history.case, context.author)
    folders = await context.rewrite(each.ref.run_id for each in (history, *others))
    fallen = [each.case for each in others if each.case]
    taught = [case.ref for case in fallen if case.barred_as == "precedent"]
    bundles = [case.ref for case in fallen if case.inputs.bundle]
    return Revoked(
        revocation=made,
        is_new=is_new,
        flagged_bundles=tuple(bundles),
        same_patch=tuple(case.ref for case in fallen if case.ref not in (*taught, *bundles)),
        taught=tuple(taught),
        folders=tuple(map(str, folders)),
    )


@operation("/reinstatements", Role.APPROVE)
async def reinstate(context: Context, asked: ReinstateRequest) -> Reinstated:
    """Let a patch that was revoked or rejected by mistake be tried again. No case changes."""
    run, actor = await context.find_run(asked.task_id), context.author.actor
    held, bars = await _barred(Rulings(context.bus), run, asked.cve, asked.kernel_version)
    assert held.patch is not None
    ruling = Ruling(
        kind="reinstated",
        cve_id=held.ref.name,
        run_id=run.id,
        module_sha256=bars[0].module_sha256,
        patch_sha256=held.patch.sha256,
        reviewer=context.reviewer or actor,
        actor=actor,
        time=datetime.now(UTC),
        reason=asked.reason,
    )
    entry = RulingRegistered(target=held.ref.target, ruling=ruling, lifts=tuple(bars))
    await revocation.register(context.bus.log, entry, context.author)
    return Reinstated(ruling=ruling, lifts=entry.lifts)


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
