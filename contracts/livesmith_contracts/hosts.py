"""What a host says when it checks in."""

from typing import Annotated, Literal

from pydantic import AwareDatetime, ConfigDict, Field, StringConstraints

from livesmith_contracts.base import CaseName, Model, Release
from livesmith_contracts.rings import RingName

# Derived from the machine id, which itself must not leave the host.
HostId = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{32}$")]

HostState = Literal[
    "loaded",  # the installed bundle is in effect
    "none",  # no bundle is installed for the running kernel
    "transition",  # the kernel is still moving tasks to the new code
    "not_loaded",  # installed, and not loaded, such as after an operator unloaded it
    "crashed",  # the host went down after loading it, so it is not loaded again
    "stalled",  # the transition did not end, and was reversed
    "load_failed",  # the kernel refused it
    "foreign_livepatch",  # another vendor's livepatch is loaded, and is left alone
    "wrong_kernel",  # the running kernel has another build id
    "damaged",  # the module does not have the digest that its package gives
    "key_missing",  # the kernel enforces signatures, and lacks the module's key
]
# These say that something may be wrong with the bundle itself, so they stop a ring.
FAILED_STATES = ("crashed", "stalled", "load_failed")

# A bundle's number, and when the host reported it loaded, in seconds since the epoch.
Load = tuple[int, int]
MAX_LOADS, MAX_FAILURES = 16, 8


class HostReport(Model):
    """The output of `livesmith-host status --json`. It holds nothing that changes with time."""

    # As for any request: see `Asked`. Unknown fields pass, since a host may be of a later release.
    model_config = ConfigDict(frozen=True, defer_build=False)

    host_id: HostId
    hostname: str = Field(max_length=253)
    ring: RingName
    kernel: Release
    build_id: str = Field(pattern=r"^[0-9a-f]{0,128}$")
    # `state` is about the installed bundle. An older one may still be loaded.
    state: HostState
    detail: str = Field(default="", max_length=1000)
    installed_bundle: CaseName | None = None
    loaded_bundle: CaseName | None = None
    cves_in_effect: tuple[CaseName, ...] = Field(default=(), max_length=500)
    # Of the loaded bundle, with a function that BPF or a kprobe overrides. These are not in effect.
    cves_overridden: tuple[CaseName, ...] = Field(default=(), max_length=500)


class HostFailure(Model):
    ring: RingName
    kernel: Release
    bundle: CaseName
    state: HostState
    # Of the log's newest message when this was reported, to compare with a ring's resuming.
    position: int


class HostChanged(Model):
    """A check-in that differs from the host's last. One that does not differ is no event.

    The event's actor is the token that enrolled the host. All but `report` is the server's word.
    """

    type: Literal["HostChanged"] = "HostChanged"
    report: HostReport
    # Those since the host last ran without a bundle. Of a long row, only some are kept.
    loads: tuple[Load, ...] = Field(default=(), max_length=MAX_LOADS)
    failures: tuple[HostFailure, ...] = Field(default=(), max_length=MAX_FAILURES)
    # How many events the host has added since then, for the hourly limit.
    count: int = 1
    counted_from: AwareDatetime | None = None
    renamed_at: AwareDatetime | None = None
    # Until then, several machines are taken to share this id.
    cloned_until: AwareDatetime | None = None


class HostForgotten(Model):
    """The host is off the list, and any token may enroll its id again."""

    type: Literal["HostForgotten"] = "HostForgotten"
    reason: str = Field(pattern=r"\S")
