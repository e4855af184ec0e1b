"""What the resolver learned about a CVE and its fix."""

from livesmith_contracts.base import Blob, Model


class Source(Model):
    """A place that was consulted, and what came of it."""

    kind: str
    name: str
    detail: str
    blob: Blob | None = None


class Commit(Model):
    """A fix. `commit_id` is absent for a patch that does not say which commit it is."""

    source: str
    commit_id: str | None = None
    title: str | None = None
    author: str | None = None
    branch: str | None = None
    origin: str | None = None
    reason: str


class CveMetadata(Model):
    cve_id: str
    title: str | None = None
    description: str | None = None
    cvss_score: float | None = None
    severity: str | None = None
    program_files: tuple[str, ...] = ()
    references: tuple[str, ...] = ()
    rejected: bool = False


class Resolution(Model):
    metadata: CveMetadata
    sources: tuple[Source, ...] = ()
    candidates: tuple[Commit, ...] = ()
    # The patches that make up the fix, in order.
    selected: tuple[Commit, ...] = ()
