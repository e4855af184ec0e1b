"""What a host says when it checks in."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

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


class HostReport(Model):
    """The output of `livesmith-host status --json`. It holds nothing that changes with time."""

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


class HostChanged(Model):
    """A check-in that differs from the host's last. One that does not differ is no event."""

    type: Literal["HostChanged"] = "HostChanged"
    report: HostReport
