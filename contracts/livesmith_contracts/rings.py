"""Rings of hosts, and the facts that say which bundle each ring is given."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from livesmith_contracts.base import Blob, CaseName, LineName, Model, RunId, Sha256
from livesmith_contracts.inputs import BundledFix, TargetPin

RING_PATTERN = r"^[a-z][a-z0-9-]{0,31}$"
RingName = Annotated[str, StringConstraints(pattern=RING_PATTERN)]
MAX_RINGS = 16


class RingRule(Model):
    """A ring, and what the ring before it must show before a bundle enters it by itself."""

    name: RingName
    # If false, only `livesmith promote` brings a bundle into this ring.
    automatic: bool = True
    healthy_hosts: int = Field(default=1, ge=1)
    soak_minutes: int = Field(default=24 * 60, ge=0)
    # How many of this ring's own hosts may crash or stall with one bundle without stopping it.
    tolerated_failures: int = Field(default=0, ge=0)


DEFAULT_RINGS = (RingRule(name="canary"), RingRule(name="production"))


class RingsDefined(Model):
    """The rings, in the order in which a bundle passes through them."""

    type: Literal["RingsDefined"] = "RingsDefined"
    rings: tuple[RingRule, ...] = Field(min_length=1, max_length=MAX_RINGS)


class BundleReleased(Model):
    """From now on, a ring's hosts that have this kernel are to run this bundle."""

    type: Literal["BundleReleased"] = "BundleReleased"
    ring: RingName
    target: TargetPin
    line: LineName
    number: int
    bundle_run: RunId
    # Empty once a kernel's last fix is withdrawn. That bundle has a number, and no module or run.
    cves: tuple[CaseName, ...]
    reason: str
    promoted_from: RingName | None = None
    # It is the ring's previous bundle less what was withdrawn, so no person chose it.
    is_replacement: bool = False

    @property
    def bundle(self) -> str:
        return f"bundle-{self.line}-{self.number}"


class RingPaused(Model):
    """Until it is resumed, the ring takes and offers no bundle, except to withdraw a fix."""

    type: Literal["RingPaused"] = "RingPaused"
    ring: RingName
    reason: str = Field(pattern=r"\S")
    # The ids of the hosts whose crash or stall stopped it. Empty where a person paused it.
    hosts: tuple[str, ...] = ()


class RingResumed(Model):
    type: Literal["RingResumed"] = "RingResumed"
    ring: RingName
    reason: str = Field(pattern=r"\S")


class FixWithdrawn(Model):
    """A fix is to leave the hosts that run this kernel, and its patch enters no later bundle."""

    type: Literal["FixWithdrawn"] = "FixWithdrawn"
    target: TargetPin
    cve_id: CaseName
    reason: str = Field(pattern=r"\S")
    # Every patch that a bundle has held for it. A mended one may ship. Without any, none may.
    patches_sha256: tuple[Sha256, ...] = ()

    def covers(self, target: TargetPin, fix: BundledFix) -> bool:
        return self.covers_patch(target, fix.cve_id, fix.patch)

    def covers_patch(self, target: TargetPin, cve_id: str, patch: Blob) -> bool:
        is_for_it = (self.target.fingerprint, self.cve_id) == (target.fingerprint, cve_id)
        return is_for_it and (not self.patches_sha256 or patch.sha256 in self.patches_sha256)


class WithdrawalUndone(Model):
    """The fix may enter bundles again. No ring gets it back until one is released there."""

    type: Literal["WithdrawalUndone"] = "WithdrawalUndone"
    target: TargetPin
    cve_id: CaseName
    reason: str = Field(pattern=r"\S")


RingFact = (
    RingsDefined | BundleReleased | RingPaused | RingResumed | FixWithdrawn | WithdrawalUndone
)
