"""Upstream's version numbers."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

from livesmith_contracts.inputs import TargetPin
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

_NUMBER = re.compile(r"v?(2\.6|\d{1,3})\.(\d{1,3})(?:\.(\d{1,4}))?(?!\d)", re.ASCII)
# Linus moves to the next major number after about this many releases.
_RELEASES_IN_A_MAJOR = 20


class Version(NamedTuple):
    """6.6.17 is sublevel 17 of the series 6.6. Sublevel 0 is a release of mainline."""

    series: tuple[int, int]
    sublevel: int = 0

    @staticmethod
    @lru_cache(maxsize=2**13)
    def parse(text: str) -> "Version | None":
        if not (found := _NUMBER.match(text)):
            return None
        major = 2 if found[1] == "2.6" else int(found[1])
        return Version((major, int(found[2])), int(found[3] or 0))

    @property
    def is_mainline(self) -> bool:
        return self.sublevel == 0

    @property
    def base(self) -> str:
        return f"{'2.6' if self.series[0] == 2 else self.series[0]}.{self.series[1]}"

    @property
    def branch(self) -> str:
        return _names(self)[1]

    def distance(self, other: "Version") -> int:
        """About how many mainline releases lie between the two series."""
        (major, minor), (other_major, other_minor) = self.series, other.series
        return abs((major - other_major) * _RELEASES_IN_A_MAJOR + minor - other_minor)

    def __str__(self) -> str:
        return _names(self)[0]


@lru_cache(maxsize=2**13)
def _names(version: Version) -> tuple[str, str]:
    """Of the release, and of its branch."""
    base = version.base
    return (f"{base}.{version.sublevel}", f"{base}.y") if version.sublevel else (base, "mainline")


@dataclass(frozen=True)
class Kernel:
    """The upstream release that a target is based on."""

    version: Version
    # False where the release string hides the sublevel, as Debian's 6.1.0-47-amd64 does.
    exact: bool = True

    @classmethod
    def of_release(cls, release: str) -> Self:
        version = Version.parse(release)
        if version is None:
            raise InputError(
                f"{one_line(release, 80)!r} does not begin with a kernel version.",
                hint="Give what `uname -r` prints on the target, or a version such as 6.6.102.",
            )
        return cls(version, exact=not version.is_mainline or release == f"{version.base}.0")

    @classmethod
    def of_pin(cls, pin: TargetPin) -> Self:
        named = cls.of_release(pin.release)
        for version in map(Version.parse, pin.packages.values()):
            if not named.exact and version and version.series == named.version.series:
                return cls(version, exact=not version.is_mainline)
        return named

    @property
    def branch(self) -> str:
        return f"{self.version.base}.y"

    def has(self, release: Version) -> bool | None:
        """Whether what came with that release is in this one. None if the sublevel would tell."""
        if release.is_mainline:
            return release.series <= self.version.series
        if release.series != self.version.series:
            return False
        return release <= self.version if self.exact else None

    def __str__(self) -> str:
        return str(self.version) if self.exact else self.branch
