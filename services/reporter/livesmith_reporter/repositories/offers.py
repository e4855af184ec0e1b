"""Which bundles each ring's repository has, as the log says."""

from dataclasses import dataclass
from datetime import datetime

from livesmith_cases.bundles.line import is_revoked
from livesmith_cases.rings import Rings
from livesmith_contracts.events import BuildSucceeded, CaseRef
from livesmith_contracts.inputs import InputFile
from livesmith_contracts.rings import BundleReleased
from livesmith_runtime.bus import Bus


@dataclass(frozen=True)
class Offer:
    release: BundleReleased
    time: datetime
    # A bundle without a module has none in the log.
    packages: tuple[InputFile, ...]
    # Why the index does not list it.
    held_back: str | None

    @property
    def is_kept(self) -> bool:
        """The bundle before the current one stays for a client that has just read the index."""
        return self.held_back in (None, "superseded")


async def offers_of(bus: Bus, rings: Rings, ring: str) -> list[Offer]:
    """For each kernel, the ring's current bundle and the one before it, oldest first."""
    newest: dict[str, list[tuple[int, BundleReleased]]] = {}
    for at, event in enumerate(rings.events):
        if isinstance(fact := event.data, BundleReleased) and fact.ring == ring:
            newest[fact.target.release] = [*newest.get(fact.target.release, [])[-1:], (at, fact)]
    return [await _offer(bus, rings, *each) for pair in newest.values() for each in pair]


async def _offer(bus: Bus, rings: Rings, at: int, release: BundleReleased) -> Offer:
    held_back, packages = None, tuple[InputFile, ...]()
    later = [event.data for event in rings.events[at:]]
    if release.cves:
        ref = CaseRef(
            run_id=release.bundle_run, target=release.target.fingerprint, name=release.bundle
        )
        history = await bus.log.load(ref)
        case = history.case
        build = case.attempts[-1].build if case and case.attempts else None
        if history.damage or not (case and isinstance(build, BuildSucceeded)):
            return Offer(release, rings.events[at].time, (), "damaged")  # it may have been revoked
        packages = build.packages
        if is_revoked(case):
            held_back = "revoked"
        elif any(
            fact.target == release.target and fact.cve_id in release.cves and fact in later
            for fact in rings.withdrawn
        ):
            held_back = "withdrawn"
        elif any(fact is rings.paused.get(release.ring) for fact in later):
            held_back = "paused"
    if not held_back and rings.current[release.ring, release.target.release] is not release:
        held_back = "superseded"
    return Offer(release, rings.events[at].time, packages, held_back)
