"""What there is to verify."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from livesmith_contracts.evidence import Module
from livesmith_contracts.exercise import ChangedCode
from livesmith_kernel.target import Target

CheckSource = tuple[str, bytes]  # its language and its source


@dataclass(frozen=True)
class Previous:
    """The bundle that a new one must be able to replace."""

    module: Module
    binary: bytes
    cves: tuple[str, ...]


@dataclass(frozen=True)
class VerifyJob:
    target: Target
    module: Module
    binary: bytes
    attempt: int = 1
    check: CheckSource | None = None
    # For a bundle: every CVE in it, with its check if it has one.
    fixes: Mapping[str, CheckSource | None] = field(default_factory=dict)
    previous: Previous | None = None
    changed: ChangedCode = field(default_factory=ChangedCode)
    # Nobody reviews a bundle, so it may show only differences that were approved in its fixes.
    accepted: Collection[str] | None = None

    @property
    def checks(self) -> dict[str, CheckSource | None]:
        """By fix. The module's own check, which is no one CVE's, has an empty name."""
        own = {"": self.check} if self.check or not self.fixes else {}
        return own | dict(self.fixes)
