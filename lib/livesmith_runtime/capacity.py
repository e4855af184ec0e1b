"""The cores and memory that this process may use, and how many builds and VMs fit in them."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

# Builds and VMs each get this much of the memory. The rest is for long steps and the page cache.
_MEMORY_SHARE = 0.4
_BUILD_MEGABYTES = 1024
# One Python process runs all the audits, or all the SSH sessions, and cannot feed more.
_MOST_BUILDS, _MOST_VMS = 32, 64


@dataclass(frozen=True)
class Capacity:
    cores: int
    megabytes: int

    def build_slots(self) -> int:
        """A build compiles in two trees at once. One more build fills its serial parts."""
        return self._fitting(min(self.cores // 2 + 1, _MOST_BUILDS), _BUILD_MEGABYTES)

    def jobs_in_a_build(self) -> int:
        """Several builds may each have many units to compile, so none gets all of a large host."""
        return min(self.cores, max(8, self.cores // 4))

    def vm_slots(self, megabytes_each: int) -> int:
        """A VM waits for timers most of the time. Over two a core could starve each other."""
        return self._fitting(min(2 * self.cores, _MOST_VMS), megabytes_each)

    def _fitting(self, wanted: int, megabytes_each: int) -> int:
        return max(1, min(wanted, int(self.megabytes * _MEMORY_SHARE) // megabytes_each))


@cache
def usable() -> Capacity:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return within_cgroups(Capacity(len(os.sched_getaffinity(0)), memory // 2**20), Path("/"))


def within_cgroups(host: Capacity, root: Path) -> Capacity:
    """The tightest limits of our cgroups and of those above them, in version 1 or 2."""
    cores, megabytes = host.cores, host.megabytes
    for folder in _cgroups(root):
        match _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                cores = min(cores, math.ceil(quota / period))
        for limit in _numbers(folder, "memory.max", "memory.limit_in_bytes"):
            megabytes = min(megabytes, limit // 2**20)
    return Capacity(cores, megabytes)


def _cgroups(root: Path) -> Iterator[Path]:
    """A container may see the host's name for its cgroup, and have that mounted at the top."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _numbers(folder: Path, *names: str) -> list[int]:
    """No limit is written as `max` or as -1."""
    words = (word for name in names for word in _text(folder / name).split())
    return [int(word) for word in words if word.isdecimal() and int(word)]


def _text(file: Path) -> str:
    with contextlib.suppress(OSError):  # each version and controller has only some of the files
        return file.read_text(errors="surrogateescape")
    return ""
