"""What the operations on hosts take and give."""

from datetime import datetime
from enum import StrEnum, auto
from typing import Annotated, Literal

from pydantic import FailFast, Field, StringConstraints

from livesmith_contracts.api import MAX_PAGE, Asked, CveId, Reason
from livesmith_contracts.base import CaseName, Model, Release
from livesmith_contracts.hosts import HostState
from livesmith_contracts.rings import RingName

HostName = Annotated[str, StringConstraints(min_length=1, max_length=253)]
# What a host reported, unless it is silent or its report is in doubt.
StateFilter = Literal[HostState, "silent", "doubtful"]


class Coverage(StrEnum):
    """Of one CVE on one host, with the worst first."""

    EXPOSED = auto()
    NEEDS_REBOOT = auto()
    SILENT = auto()
    UNKNOWN = auto()
    SAFE_BY_VERSION = auto()
    NOT_AFFECTED = auto()
    PROTECTED = auto()


COVERED = (Coverage.SAFE_BY_VERSION, Coverage.NOT_AFFECTED, Coverage.PROTECTED)


class CheckedIn(Model):
    changed: bool = Field(description="False for a heartbeat, which is no event.")


class HostsRequest(Asked):
    cve: CveId | None = None
    coverage: Coverage | None = Field(None, description="Only these. It takes `cve`.")
    kernel_version: Release | None = None
    ring: RingName | None = None
    bundle: CaseName | None = Field(None, description="The one that is loaded.")
    state: StateFilter | None = None
    name: HostName | None = Field(None, description="A part of a host's name, or its id's start.")
    needs_reboot: bool = Field(False, description="Only those with a CVE beyond livepatching.")
    offset: int = Field(0, ge=0, le=10**9)
    limit: int = Field(50, ge=0, le=MAX_PAGE)


class HostRow(Model):
    host_id: str
    hostname: str
    ring: str
    kernel: str
    state: str = Field(description="`silent`, `doubtful`, or else the reported state.")
    reported_state: HostState
    detail: str
    installed_bundle: str | None
    loaded_bundle: str | None
    cves_overridden: tuple[str, ...]
    needs_reboot: bool
    enrolled_by: str
    changed_at: datetime
    heard_at: datetime
    coverage: Coverage | None
    why: str | None


class HostGroup(Model):
    kernel: str
    ring: str
    bundle: str | None = Field(description="The one that these hosts have loaded.")
    ring_bundle: str | None = Field(description="The one that their ring is given.")
    hosts: int
    states: dict[str, int]
    coverage: dict[Coverage, int]
    needs_reboot: int


class RebootNeed(Model):
    kernel: str
    hosts: int
    cve_count: int
    cves: tuple[str, ...] = Field(description="Up to 20 of those that no livepatch can fix.")


class HostList(Model):
    cve: str | None
    total: int
    states: dict[str, int]
    coverage: dict[Coverage, int]
    groups: tuple[HostGroup, ...]
    groups_left_out: int
    reboots: tuple[RebootNeed, ...]
    rollout: tuple[str, ...] = Field(description="What the rings are waiting for.")
    unreadable: int = Field(description="Hosts left out, since their last event cannot be read.")
    hosts: tuple[HostRow, ...]
    next_offset: int | None


class ForgetRequest(Asked):
    hosts: Annotated[tuple[HostName, ...], FailFast()] = Field(
        (), max_length=200, description="Names, or 8 or more digits of ids."
    )
    silent_days: float | None = Field(None, ge=1, le=36_500)
    reason: Reason = "It was retired."


class Forgotten(Model):
    hosts: dict[str, str] = Field(description="Their names, by id.")


class Milestone(Model):
    time: datetime
    kernel: str | None
    actor: str
    type: str
    summary: str


class RingReach(Model):
    kernel: str
    ring: str
    hosts: int
    coverage: dict[Coverage, int]


class Delivery(Model):
    """A CVE's way from its record to the hosts, and how far it has come."""

    milestones: tuple[Milestone, ...] = ()
    rings: tuple[RingReach, ...] = ()
