"""Giving a bundle to a ring, and pausing a ring, for a person or by a rule."""

from collections.abc import Sequence

from livesmith_cases.bundles.line import Line
from livesmith_cases.rings import Rings
from livesmith_contracts.codes import Status
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.rings import BundleReleased, RingPaused, RingRule, RingsDefined
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.log import Author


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
) -> bool:
    """False if the ring has that bundle or a later one already."""
    requests = (await Line.load(bus, target, line)).requests
    request = next((found for found in requests if found.bundle.number == number), None)
    outcome = request.case.outcome if request and request.case else None
    if not (request and outcome and outcome.status is Status.SUCCESS):
        raise InputError(
            f"bundle-{line}-{number} is not a verified bundle for {target.release}.",
            hint="Make one with `livesmith bundle`.",
        )
    fact = BundleReleased(
        ring=ring,
        target=target,
        line=line,
        number=number,
        bundle_run=request.run_id,
        cves=tuple(fix.cve_id for fix in request.bundle.fixes),
        reason=reason,
        promoted_from=promoted_from,
    )

    def decide(rings: Rings) -> BundleReleased | None:
        if stopped := rings.paused.get(ring) or rings.paused.get(promoted_from or ring):
            raise InputError(
                f"The ring {stopped.ring} is paused: {stopped.reason}",
                hint=f"Once that is settled, run `livesmith resume {stopped.ring}`.",
            )
        current = rings.current.get((ring, target.release))
        return None if current and current.number >= number else fact

    return await Rings().record(bus, author, decide)


async def pause(
    bus: Bus, author: Author, ring: str, reason: str, hosts: Sequence[str] = ()
) -> bool:
    """False if the ring is paused already."""
    fact = RingPaused(ring=ring, reason=reason, hosts=tuple(hosts))
    return await Rings().record(bus, author, lambda now: None if ring in now.paused else fact)
