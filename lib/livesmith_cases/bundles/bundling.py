"""From chosen successes to a bundle's run in the log."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from livesmith_cases.bundles.line import Line, Request
from livesmith_cases.bundles.selection import MAX_FIXES
from livesmith_cases.rings import Rings
from livesmith_cases.rulings import Rulings
from livesmith_cases.runs import Run, create_run, new_run_id, run_ids
from livesmith_contracts.audit import Audit
from livesmith_contracts.base import LINE_PATTERN
from livesmith_contracts.case import Case
from livesmith_contracts.caveats import of_a_bundled_fix
from livesmith_contracts.codes import Priority, Status
from livesmith_contracts.events import AttemptPrepared, BuildSucceeded, BundleRequested
from livesmith_contracts.inputs import (
    Approval,
    Bundle,
    BundledFix,
    CaseInputs,
    ListEntry,
    Manifest,
    PreviousBundle,
    RunSettings,
    TargetPin,
)
from livesmith_contracts.resolution import Commit, CveMetadata, Resolution
from livesmith_contracts.rings import FixWithdrawn
from livesmith_kernel.merge import Conflicts, merge
from livesmith_kernel.patch import to_bytes, to_text
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.log import Author
from livesmith_runtime.text import one_line

_CVE = re.compile(r"CVE-\d{4}-\d{4,}", re.IGNORECASE)


class Session(Protocol):
    """The connection to the log of whoever asks for the bundle."""

    @property
    def bus(self) -> Bus: ...
    @property
    def author(self) -> Author: ...
    @property
    def embedded(self) -> bool: ...
    async def claim(self, run_id: str) -> None: ...
    async def find_run(self, name: str) -> Run: ...


@dataclass(frozen=True)
class BundleOrder:
    """What the operator asked for. `wanted` has CVE ids and runs."""

    wanted: Sequence[str]
    release: str | None = None
    line: str = "main"
    add: bool = False
    drop: Sequence[str] = ()
    signer: str | None = None
    priority: Priority = Priority.NORMAL
    allow_unsigned: bool = False


@dataclass(frozen=True)
class BundlePlan:
    target: TargetPin
    line: Line
    bundle: Bundle


async def plan(session: Session, order: BundleOrder) -> BundlePlan:
    if not re.fullmatch(LINE_PATTERN, order.line):
        raise InputError(
            f"{one_line(order.line, 60)!r} cannot name a line of bundles.",
            hint="Use up to 20 lower-case letters and digits, with a letter first.",
        )
    target, chosen = await _choose(session, order)
    line = await Line.load(session.bus, target, order.line)
    if unfinished := [request for request in line.requests if request.open]:
        run_id = unfinished[-1].run_id
        raise InputError(
            f"{unfinished[-1].bundle.name} has not ended, so what this one replaces is not known.",
            hint=f"Run `livesmith run --resume {run_id}`, or `livesmith cancel {run_id}`.",
        )
    rings = await Rings.load(session.bus)
    fixes = _against_the_line(order, chosen, line.current, partial(rings.withdrawal_of, target))
    number = next_number(target, line, rings)
    bundle = await compose(session.bus, target, order.line, number, fixes, line.current)
    must_be_signed = _must_be_signed(session, order, bundle.previous)
    signing = {"signer": order.signer, "must_be_signed": must_be_signed}
    return BundlePlan(target, line, bundle.model_copy(update=signing))


def next_number(target: TargetPin, line: Line, rings: Rings) -> int:
    """A package's version must grow, also where a ring leaves another line or build."""
    released = (r.number for r in rings.current.values() if r.target.release == target.release)
    return max(line.last_number, *released, 0) + 1


async def compose(
    bus: Bus,
    target: TargetPin,
    line: str,
    number: int,
    fixes: Sequence[BundledFix],
    replaced: Request | None,
) -> Bundle:
    """A bundle of exactly these fixes. It is to be signed if the one that it replaces was."""
    caveats = await _caveats_unless_barred(bus, target, fixes)
    previous = _as_previous(replaced) if replaced else None
    patch = _merged({fix.cve_id: to_text(await bus.blobs.get(fix.patch)) for fix in fixes})
    resolution = Resolution(
        metadata=CveMetadata(
            cve_id=f"bundle-{line}-{number}", title=f"A bundle of {len(fixes)} fixes"
        ),
        selected=tuple(
            Commit(source="bundle", title=fix.cve_id, reason=f"a success in run {fix.run_id}")
            for fix in fixes
        ),
        caveats=caveats,
    )
    kept = {fix.cve_id for fix in fixes}
    return Bundle(
        line=line,
        number=number,
        fixes=tuple(fixes),
        patch=await bus.blobs.put(to_bytes(patch)),
        resolution=await bus.blobs.put_model(resolution),
        previous=previous,
        dropped=tuple(sorted(set(previous.cves) - kept)) if previous else (),
        must_be_signed=bool(previous and previous.signed_by),
    )


async def request(session: Session, planned: BundlePlan, priority: Priority) -> Run:
    """The number is taken first, so that no two bundles ever share a name."""
    bus, bundle, run_id = session.bus, planned.bundle, new_run_id()
    await session.claim(run_id)
    fact = BundleRequested(target=planned.target, bundle=bundle)
    if not await bus.log.extend_line(run_id, fact, session.author, planned.line.head):
        raise InputError(
            f"Somebody else has just asked for {bundle.name}.",
            hint="See `livesmith status`, and ask again once it has ended.",
        )
    return await start(bus, session.author, planned.target, bundle, priority, run_id)


async def start(
    bus: Bus, author: Author, target: TargetPin, bundle: Bundle, priority: Priority, run_id: str
) -> Run:
    """Create the run of a bundle that has its number."""
    entry = ListEntry(name=bundle.name, line=1, inputs=CaseInputs(bundle=bundle))
    return await create_run(
        bus,
        RunSettings(targets=(target,), offline=True, priority=priority),
        Manifest(entries=(entry,)),
        "".join(f"{fix.cve_id}\n" for fix in bundle.fixes).encode(),
        author,
        run_id,
    )


async def start_if_missing(
    bus: Bus, author: Author, target: TargetPin, bundle: Bundle, run_id: str
) -> None:
    """For one that replicas may race to start. It is urgent, or it would wait behind a backlog."""
    try:
        await start(bus, author, target, bundle, Priority.URGENT, run_id)
    except Fault:
        if run_id not in await run_ids(bus):
            raise


async def _caveats_unless_barred(
    bus: Bus, target: TargetPin, fixes: Sequence[BundledFix]
) -> tuple[str, ...]:
    """What each fix's own report warns of, which is no less true of it in a bundle."""
    found: list[str] = []
    for fix in fixes:
        rulings, named = Rulings(bus), (target.fingerprint, fix.cve_id, fix.run_id, fix.patch)
        if bars := await rulings.against_fix(*named):
            raise InputError(
                f"A bundle takes no patch that was {bars[0].kind}, or that rests on one. "
                f"{one_line(str(bars[0]), 600)}",
                hint=f"Take {fix.cve_id} to a success with a mended fix, or leave it out with "
                f"--drop {fix.cve_id}.",
            )
        case = await rulings.origin(*named)
        if case is None:
            raise InputError(
                f"The success of {fix.cve_id} in run {fix.run_id} cannot be read from the log.",
                hint=f"Take {fix.cve_id} to a success in a new run, and name it.",
            )
        build = case.attempts[-1].build
        assert isinstance(build, BuildSucceeded) and case.resolution
        audit = await bus.blobs.get_model(build.audit, Audit) if build.audit else None
        resolution = await bus.blobs.get_model(case.resolution, Resolution)
        found += of_a_bundled_fix(case, audit, resolution)
    return tuple(found)


def _must_be_signed(session: Session, order: BundleOrder, previous: PreviousBundle | None) -> bool:
    """In a cluster only a builder knows whether it has a key, so there the builder refuses."""
    if not (previous and previous.signed_by) or order.allow_unsigned:
        return False
    if session.embedded and order.signer is None:
        raise InputError(
            f"The bundle that this one replaces was signed by {previous.signed_by}, and no key is "
            "given. Hosts that enforce signatures would refuse it.",
            hint="Give the key with --sign-key, or do without by --allow-unsigned.",
        )
    return True


async def _choose(session: Session, order: BundleOrder) -> tuple[TargetPin, dict[str, BundledFix]]:
    """A run stands for all its successes, and an id alone for that CVE's newest."""
    words = [word for item in order.wanted for word in item.split(",") if word]
    ids = {word.upper() for word in words if _CVE.fullmatch(word)}
    named = [await session.find_run(word) for word in words if not _CVE.fullmatch(word)]
    runs = named or [await Run.load(session.bus, name) for name in await run_ids(session.bus)]
    cases = [
        case
        for run in sorted(runs, key=lambda run: run.stored.sequence)
        for member in run.members
        if (case := member.history.case) and member.history.damage is None
        if order.release in (None, member.target.release) and case.inputs.bundle is None
        if not ids or case.ref.name in ids
    ]
    successes = [case for case in cases if case.outcome and case.outcome.status is Status.SUCCESS]
    targets = {case.submitted.target.fingerprint: case.submitted.target for case in successes}
    if len({target.release for target in targets.values()}) > 1:
        raise InputError(
            f"These are successes on {', '.join(sorted(t.release for t in targets.values()))}.",
            hint="A bundle is for one kernel. Name it with --kernel-version.",
        )
    target = successes[-1].submitted.target if successes else None
    chosen = {
        case.ref.name: bundled_fix(case) for case in successes if case.submitted.target == target
    }
    if lacking := sorted(ids - chosen.keys()):
        states = {c.ref.name: str(c.outcome.status) if c.outcome else "open" for c in cases}
        states |= {c.ref.name: "revoked" for c in cases if c.revocation}
        raise InputError(
            "Only a success can be bundled, and there is none on this kernel for "
            + ", ".join(f"{cve} ({states.get(cve, 'never run')})" for cve in lacking)
            + ".",
            hint="Take each to a success with `livesmith run` first, or leave it out.",
        )
    if target is None:
        raise InputError(
            "There is no success to bundle.",
            hint="Name CVEs, or runs that have some. `livesmith status` lists the runs.",
        )
    return target, chosen


def bundled_fix(case: Case) -> BundledFix:
    prepared, build = case.attempts[-1].prepared, case.attempts[-1].build
    assert isinstance(prepared, AttemptPrepared) and isinstance(build, BuildSucceeded)
    return BundledFix(
        cve_id=case.ref.name,
        run_id=case.ref.run_id,
        patch=prepared.patch,
        check=case.inputs.check,
        accepted=(*build.review, *case.vm_doubts),
        exercised=case.exercise.exercised if case.exercise else None,
        headline=case.exercise.headline if case.exercise else None,
        functions=tuple(function.name for function in build.module.functions),
        resolution=case.resolution,
        rewritten=case.is_rewritten,
        approval=Approval(**case.review.model_dump()) if case.review else None,
    )


def _against_the_line(
    order: BundleOrder,
    chosen: dict[str, BundledFix],
    current: Request | None,
    withdrawal_of: Callable[[BundledFix], FixWithdrawn | None],
) -> tuple[BundledFix, ...]:
    """The bundle's fixes. An earlier one that was withdrawn goes without being named."""
    earlier = {fix.cve_id: fix for fix in current.bundle.fixes} if current else {}
    drop = {cve.upper() for item in order.drop for cve in item.split(",") if cve}
    if unknown := sorted(drop - earlier.keys() - chosen.keys()):
        raise InputError(
            f"--drop names {one_line(', '.join(unknown))}, which this line does not have.",
            hint="Check the id, and --line.",
        )
    earlier = {cve: fix for cve, fix in earlier.items() if not withdrawal_of(fix)}
    fixes = {c: f for c, f in ((earlier if order.add else {}) | chosen).items() if c not in drop}
    for withdrawn in filter(None, map(withdrawal_of, fixes.values())):
        raise InputError(
            f"This patch for {withdrawn.cve_id} was withdrawn: {one_line(withdrawn.reason, 600)}",
            hint=f"Leave it out with --drop {withdrawn.cve_id}, take it to a success with a mended "
            f"fix, or run `livesmith withdraw {withdrawn.cve_id} --undo`.",
        )
    if current and (lost := sorted(earlier.keys() - fixes.keys() - drop)):
        raise InputError(
            f"Loading this bundle would take away the fix for {', '.join(lost)}, which "
            f"{current.bundle.name} has.",
            hint="Keep its fixes with --add, or let one go with --drop CVE.",
        )
    if not 0 < len(fixes) <= MAX_FIXES:
        raise InputError(
            f"The bundle would hold {len(fixes)} fixes.", hint=f"Choose from 1 to {MAX_FIXES}."
        )
    return tuple(fixes[cve] for cve in sorted(fixes))


def _merged(patches: dict[str, str]) -> str:
    try:
        return merge(patches)
    except Conflicts as conflicts:
        raise InputError(
            f"These fixes do not go together: {'; '.join(map(str, conflicts.found))}.",
            hint="Leave one out. Or run both CVEs again with one patch that has both fixes, which "
            "a bundle then takes once.",
        ) from None


def _as_previous(current: Request) -> PreviousBundle:
    assert current.case is not None
    build = current.case.attempts[-1].build
    assert isinstance(build, BuildSucceeded)
    cves = tuple(fix.cve_id for fix in current.bundle.fixes)
    return PreviousBundle(module=build.module, cves=cves, signed_by=build.signed_by)
