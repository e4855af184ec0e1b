"""Giving a bundle to a ring, and pausing a ring, for a person or by a rule."""

from collections.abc import Sequence

from livesmith_cases.bundles.line import Line, Request
from livesmith_cases.bundles.selection import contents
from livesmith_cases.rings import Rings
from livesmith_cases.rulings import Rulings
from livesmith_cases.watch.changes import change_of
from livesmith_cases.watch.state import KernelWatch
from livesmith_contracts.events import BuildSucceeded, decode
from livesmith_contracts.inputs import BundledFix, TargetPin
from livesmith_contracts.rings import (
    BundleReleased,
    RingPaused,
    RingResumed,
    RingRule,
    RingsDefined,
)
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author
from livesmith_runtime.text import one_line

# Before this version of the events, a bundle had only an RPM, which livesmith-host cannot use.
_FIRST_WITH_PACKAGES = 4


async def define_rings(bus: Bus, author: Author, rules: Sequence[RingRule]) -> bool:
    fact = RingsDefined(rings=tuple(rules))
    return await Rings().record(bus, author, lambda now: None if now.rules == fact.rings else fact)


async def release(
    bus: Bus,
    author: Author,
    target: TargetPin,
    line: str,
    number: int,
    ring: str,
    reason: str,
    promoted_from: str | None = None,
    *,
    switch: bool = False,
    unattended: bool = False,
) -> bool:
    """False if the ring has that bundle or a later one already.

    With `switch`, the ring may leave another line, or another build of the same kernel release.
    With `unattended`, it gains no fix that upstream has reverted, unless a person admitted that.
    """
    requests = (await Line.load(bus, target, line)).requests
    request = next((found for found in requests if found.bundle.number == number), None)
    if request is None:
        raise InputError(
            f"There is no bundle-{line}-{number} for {target.release}.",
            hint="`livesmith bundles` lists them, and `livesmith bundle` makes one.",
        )
    await require_shippable(bus, target, request)
    fact = as_released(target, request, ring, reason).model_copy(
        update={"promoted_from": promoted_from}
    )

    reverted = await _reverted(bus, target, request) if unattended else []

    def decide(rings: Rings) -> BundleReleased | None:
        _require_open(rings, fact)
        _require_nothing_withdrawn(rings, target, request)
        current = rings.current.get((ring, target.release))
        if current and (current.target, current.line) != (target, line):
            _require_switch(current, fact, switch)
        if current and current.number >= number:
            return None
        held = (each for each in requests if current and each.run_id == current.bundle_run)
        had = contents([fix for each in held for fix in each.bundle.fixes])
        for fix in (fix for fix in reverted if had.get(fix.cve_id) != fix.patch):
            raise InputError(
                f"{fact.bundle} would bring {ring} the fix for {fix.cve_id}, which was reverted.",
                hint=f"Run `livesmith withdraw {fix.cve_id}`, or `livesmith admit` to keep it.",
            )
        return fact

    return await Rings().record(bus, author, decide)


async def _reverted(bus: Bus, target: TargetPin, request: Request) -> list[BundledFix]:
    watch = KernelWatch(target)
    await watch.refresh(bus)
    return [
        fix
        for fix in request.bundle.fixes
        if fix.cve_id not in watch.admitted
        if (change := change_of(fix, watch)) and change.change == "reverted"
    ]


def as_released(target: TargetPin, request: Request, ring: str, reason: str) -> BundleReleased:
    return BundleReleased(
        ring=ring,
        target=target,
        line=request.bundle.line,
        number=request.bundle.number,
        bundle_run=request.run_id,
        cves=tuple(fix.cve_id for fix in request.bundle.fixes),
        reason=reason,
    )


async def require_shippable(bus: Bus, target: TargetPin, request: Request) -> None:
    case, name = request.case, f"{request.bundle.name} for {target.release}"
    if not request.bundle.fixes:  # it has no module
        return
    if not (case and case.was_delivered):
        state = "has not ended" if request.open else "did not pass"
        raise InputError(
            f"{name} is not a verified bundle: it {state}.",
            hint=f"See `livesmith status {request.run_id}`.",
        )
    # The register is asked too, since a revocation may not have reached this case yet.
    bars = [applied.ruling for applied in await Rulings(bus).against(case)]
    if why := [*bars, *filter(None, [case.revocation, case.barred_by]), *case.flags]:
        raise InputError(
            f"{name} is revoked, or holds a fix that is. {one_line(str(why[0]), 600)}",
            hint="Make the next one with `livesmith bundle`, and release that.",
        )
    stored = (await bus.log.load(case.ref)).stored
    built = [
        event for each in stored if isinstance((event := decode(each.data)).data, BuildSucceeded)
    ]
    if built[-1].schema_version < _FIRST_WITH_PACKAGES:
        raise InputError(
            f"{name} was made by an earlier livesmith, and has no packages for a repository.",
            hint=f"Make it again with `livesmith bundle --add --line {request.bundle.line} "
            f"{request.bundle.fixes[0].cve_id}`, and release that one.",
        )


def _require_open(rings: Rings, fact: BundleReleased) -> None:
    for ring in filter(None, (fact.ring, fact.promoted_from)):
        rings.require(ring)
        if stopped := rings.paused.get(ring):
            raise InputError(
                f"The ring {ring} is paused: {one_line(stopped.reason, 600)}",
                hint=f"Once that is settled, run `livesmith resume {ring}`.",
            )
    had = (each.ring for _, each in rings.releases() if each.bundle_run == fact.bundle_run)
    if fact.promoted_from and fact.promoted_from not in had:
        raise InputError(
            f"The ring {fact.promoted_from} has never had {fact.bundle}.",
            hint="`livesmith rings` shows what each ring has.",
        )


def _require_nothing_withdrawn(rings: Rings, target: TargetPin, request: Request) -> None:
    for fix in request.bundle.fixes:
        if withdrawn := rings.withdrawal_of(target, fix):
            raise InputError(
                f"{request.bundle.name} holds {fix.cve_id}, which was withdrawn: "
                f"{one_line(withdrawn.reason, 600)}",
                hint="Release a later bundle. If the withdrawal was a mistake, run "
                f"`livesmith withdraw {fix.cve_id} --undo`.",
            )


def _require_switch(current: BundleReleased, fact: BundleReleased, switch: bool) -> None:
    """A kernel release has one package, whose version is the bundle's number."""
    other = "another build of that kernel" if current.target != fact.target else "another line"
    has = (
        f"The ring {fact.ring} has {current.bundle} for {fact.target.release}, which is of {other}"
    )
    if not switch:
        raise InputError(
            f"{has}, and {fact.bundle} would take its place on every host.",
            hint="If that is meant, give --switch to `livesmith publish` or `livesmith promote`.",
        )
    if current.number >= fact.number:
        raise InputError(
            f"{has}, and hosts would not take the lower version of {fact.bundle}.",
            hint="Make this line's next bundle with `livesmith bundle --add`. It gets a number "
            "above all that were released for this kernel.",
        )


async def pause(
    bus: Bus, author: Author, ring: str, reason: str, hosts: Sequence[str] = ()
) -> bool:
    """False if the ring is paused already."""

    def decide(rings: Rings) -> RingPaused | None:
        rings.require(ring)
        fact = RingPaused(ring=ring, reason=reason, hosts=tuple(hosts))
        return None if ring in rings.paused else fact

    return await Rings().record(bus, author, decide)


async def resume(bus: Bus, author: Author, ring: str, reason: str) -> bool:
    """False if the ring is not paused."""

    def decide(rings: Rings) -> RingResumed | None:
        rings.require(ring)
        return RingResumed(ring=ring, reason=reason) if ring in rings.paused else None

    return await Rings().record(bus, author, decide)
