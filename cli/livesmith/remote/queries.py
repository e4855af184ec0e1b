"""What `resolve` and `triage` do with --server: they ask about a few CVEs at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

from livesmith import console
from livesmith.remote.commands import connected, uploads
from livesmith.remote.settings import Remote
from livesmith_contracts.questions import MAX_RESOLVED, ResolveRequest
from livesmith_contracts.resolution import Resolution
from livesmith_reporter import relayed
from livesmith_reporter.api.refusals import validated
from livesmith_resolver.inputs.case_inputs import Sources

# One message carries a request from the API to the resolver, and NATS takes 1 MiB by default.
_BATCH_BYTES = 2**19


def resolve(
    remote: Remote, cves: Sequence[str], release: str, sources: Sources, *, offline: bool
) -> list[Resolution]:
    found: list[Resolution] = []
    with connected(remote) as client, console.still("resolving"):
        for batch in _batches(cves, sources, MAX_RESOLVED):
            asked = validated(
                ResolveRequest, kernel_version=release, offline=offline or remote.offline, **batch
            )
            found += client.call(relayed.resolve_cves, asked).resolutions
    return found


def _batches(
    cves: Sequence[str], sources: Sources, most: int, *, briefly: bool = False
) -> Iterator[dict[str, Any]]:
    """The `cves` and `files` of each request."""
    names: list[str] = []
    files: dict[str, Any] = {}
    size = 0
    for cve in cves:
        own = uploads(sources, [cve], briefly=briefly)
        more = len(str(own))
        if names and (len(names) == most or size + more > _BATCH_BYTES):
            yield {"cves": names, "files": files}
            names, files, size = [], {}, 0
        names, files, size = [*names, cve], files | own, size + more
    if names:
        yield {"cves": names, "files": files}
