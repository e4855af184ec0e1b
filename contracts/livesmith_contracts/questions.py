"""What `resolve` and `triage` ask of a server, and what its services then ask of each other."""

from pydantic import Field

from livesmith_contracts.api import Asked, CveId, FilesByCve
from livesmith_contracts.base import Model, Release
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.resolution import Resolution

MAX_RESOLVED = 20


class ResolveRequest(Asked):
    cves: tuple[CveId, ...] = Field(min_length=1, max_length=MAX_RESOLVED, fail_fast=True)
    kernel_version: Release = Field(description="A release or a version. It need not be prepared.")
    offline: bool = Field(False, description="Ask no web source.")
    files: FilesByCve = {}


class ResolveQuestion(Model):
    request: ResolveRequest
    # Of the release, if a worker has it. It knows the upstream release that Debian's names hide.
    pin: TargetPin | None


class Resolutions(Model):
    resolutions: tuple[Resolution, ...]
