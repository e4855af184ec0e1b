"""What `resolve` and `triage` ask of a server, and what its services then ask of each other."""

from typing import Self

from pydantic import ConfigDict, Field, model_validator

from livesmith_contracts.api import Asked, CveId, FilesByCve
from livesmith_contracts.base import Model, Release
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.resolution import Resolution
from livesmith_contracts.triage import SEVERITIES, VERDICTS, Triaged

MAX_RESOLVED = 20
MAX_TRIAGED = 256  # rows in one answer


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


class TriageRequest(Asked):
    kernel_versions: tuple[Release, ...] = Field(min_length=1, max_length=8, fail_fast=True)
    cves: tuple[CveId, ...] = Field(
        (),
        max_length=MAX_TRIAGED,
        fail_fast=True,
        description="By default, every CVE that the kernel's team has published.",
    )
    files: FilesByCve = {}
    severities: tuple[str, ...] = Field(
        (), max_length=20, fail_fast=True, description=f"Of {', '.join(SEVERITIES)}, and worse."
    )
    verdicts: tuple[str, ...] = Field(
        (), max_length=20, fail_fast=True, description=f"Of {', '.join(VERDICTS)}."
    )
    unfiltered: bool = Field(False, description="Give the CVEs that fail those filters too.")
    known_exploited: str = Field("", description="CVE ids, with spaces between.")
    offline: bool = Field(False, description="Ask no web source.")
    fetch_patches: bool = Field(
        False, description="Without `cves`, fetch the fixes of the severe that need attention."
    )
    candidates: bool = Field(False, description="Also give the commits that were not chosen.")
    start: CveId | None = Field(None, description="`next_start` of the answer before.")
    limit: int = Field(50, ge=1, le=MAX_TRIAGED, description="Rows, but one CVE's at least.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if not (set(self.severities) <= set(SEVERITIES) and set(self.verdicts) <= set(VERDICTS)):
            raise ValueError("a severity or a verdict is not one of those listed")
        if not self.files.keys() <= set(self.cves):
            raise ValueError("there are files for a CVE that `cves` does not have")
        if self.cves and self.start not in (None, *self.cves):
            raise ValueError("`start` is not among `cves`")
        return self


class TriageQuestion(Model):
    request: TriageRequest
    pins: tuple[TargetPin, ...]


class TriagePage(Model):
    targets: tuple[TargetPin, ...]
    by_cve: tuple[tuple[Triaged, ...], ...] = Field(description="A row for each target.")
    total: int = Field(description="The CVEs to assess, on all pages and before any filter.")
    next_start: str | None = Field(description="Set while CVEs are left, even after an empty page.")
    warning: str | None = Field(None, description="Set if the records could not be updated.")


class PredictionQuestion(Model):
    """The resolver's answer for one CVE, for a patcher to set against its target."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    resolution: Resolution
    patch: bytes | None
    # By digest: the patch that brought the bug, if there is one.
    blobs: dict[str, bytes]
