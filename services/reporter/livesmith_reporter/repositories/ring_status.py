"""What each ring has, and who gave it that."""

from datetime import datetime
from typing import Self

from livesmith_cases import withdrawal
from livesmith_cases.operations import Context, operation
from livesmith_cases.rings import Rings
from livesmith_contracts.api import Asked, Role
from livesmith_contracts.base import Model
from livesmith_contracts.events import Event
from livesmith_contracts.rings import FixWithdrawn, RingRule
from livesmith_reporter.repositories.offers import offers_of


class Act(Model):
    actor: str
    time: datetime
    reason: str

    @classmethod
    def of(cls, event: Event) -> Self:
        return cls(actor=event.actor, time=event.time, reason=getattr(event.data, "reason", ""))


class RingBundle(Model):
    kernel_version: str
    bundle: str
    run_id: str
    cves: tuple[str, ...]
    released: Act
    # Why the ring's repository does not offer it: `paused`, `revoked`, `withdrawn`, or
    # `damaged` if its events cannot be read.
    held_back: str | None


class RingStatus(Model):
    name: str
    # None for a ring that has a bundle, and is no longer defined.
    rule: RingRule | None
    paused: Act | None
    bundles: tuple[RingBundle, ...]


class WithdrawnFix(Model):
    cve_id: str
    kernel_version: str
    withdrawn: Act


class RingList(Model):
    rings: tuple[RingStatus, ...]
    withdrawn: tuple[WithdrawnFix, ...]
    replacements: tuple[withdrawal.Replacement, ...]


class RingsRequest(Asked):
    pass


def withdrawn_fixes(rings: Rings, facts: list[FixWithdrawn]) -> tuple[WithdrawnFix, ...]:
    """A withdrawal that was repeated is given once, as it was first made."""
    first = {(fact.target.fingerprint, fact.cve_id): fact for fact in reversed(facts)}
    return tuple(
        WithdrawnFix(
            cve_id=fact.cve_id,
            kernel_version=fact.target.release,
            withdrawn=Act.of(rings.event_of(fact)),
        )
        for fact in reversed(first.values())
    )


@operation("/rings", Role.READ, reads=True)
async def list_rings(context: Context, asked: RingsRequest) -> RingList:
    """The rings in their order, with each one's bundles, and the fixes that are withdrawn."""
    rings, found = await Rings.load(context.bus), []
    for name in rings.in_use:
        newest = {o.release.target.release: o for o in await offers_of(context.bus, rings, name)}
        bundles = tuple(
            RingBundle(
                kernel_version=kernel,
                bundle=offer.release.bundle,
                run_id=offer.release.bundle_run,
                cves=offer.release.cves,
                released=Act.of(rings.event_of(offer.release)),
                held_back=offer.held_back,
            )
            for kernel, offer in sorted(newest.items())
        )
        rule = next((rule for rule in rings.rules if rule.name == name), None)
        paused = Act.of(rings.event_of(rings.paused[name])) if name in rings.paused else None
        found.append(RingStatus(name=name, rule=rule, paused=paused, bundles=bundles))
    return RingList(
        rings=tuple(found),
        withdrawn=withdrawn_fixes(rings, rings.withdrawn),
        replacements=tuple(await withdrawal.pending(context.bus, rings)),
    )
