"""What one record says about a CVE, in the same terms for every kind of record."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from livesmith_contracts.resolution import Commit, CveMetadata
from livesmith_resolver.versions import Version

MAX_LISTED = 200
COMMIT = r"[0-9a-f]{12,40}"


class RecordError(Exception):
    """Bytes that are not the record that they should be."""


class Span(NamedTuple):
    """The bug is there from one release, and until another. None is an open end."""

    introduced: Version | None
    fixed: Version | None
    introducer: str | None = None


@dataclass
class Statement:
    source: str
    metadata: CveMetadata
    # Each fix with the release that has it, or None where the record does not say which.
    fixes: dict[str, Version | None] = field(default_factory=dict)
    # From the kernel's CVE team, who derive them from git, one for each branch.
    spans: list[Span] = field(default_factory=list)
    # From anyone else. They run across branches, and miss what was backported.
    rough_spans: list[Span] = field(default_factory=list)
    introducers: set[str] = field(default_factory=set)
    # The commits that the CVE was assigned for, as a .sha1 file lists them.
    assigned: list[str] = field(default_factory=list)
    by_kernel_team: bool = False
    # False for a mail from a list's archive, whose From: line anyone can write.
    authenticated: bool = True
    # None where the record does not settle it.
    about_kernel: bool | None = None


def ids_of(commit: Commit) -> list[str]:
    return [name for name in (commit.commit_id, commit.upstream) if name]


def same_commit(one: str, other: str) -> bool:
    """Either may be abbreviated."""
    return one.startswith(other) or other.startswith(one)


def overlap(some: Iterable[str], others: Iterable[str]) -> bool:
    return any(same_commit(one, other) for one, other in itertools.product(some, others))
