"""What `resolve` and `triage` do with --server: they ask about a few CVEs at a time."""

from collections.abc import Iterator, Sequence
from typing import Any

from livesmith import console
from livesmith.remote.commands import connected, uploads
from livesmith.remote.settings import Remote, refuse_options
from livesmith_contracts.questions import (
    MAX_RESOLVED,
    MAX_TRIAGED,
    ResolveRequest,
    TriagePage,
    TriageRequest,
)
from livesmith_contracts.resolution import Resolution
from livesmith_reporter import relayed
from livesmith_reporter.api.refusals import validated
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_runtime.errors import InputError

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


def triage(
    remote: Remote, cves: Sequence[str] | None, sources: Sources, **fields: Any
) -> Iterator[TriagePage]:
    """Of these CVEs, or of all that are published. No filter is applied to the rows."""
    refuse_options(stable_git=sources.stable_git)
    if cves is None and (sources.records or sources.fixes):
        raise InputError(
            "Without --cves, a server uses its own records, and takes no --records or --fixes.",
            hint="Leave them out, or give the CVEs that they are for as --cves.",
        )
    batches = [{}] if cves is None else _batches(cves, sources, MAX_TRIAGED, briefly=True)
    fields |= {"unfiltered": True, "limit": MAX_TRIAGED}
    with connected(remote) as client:
        for batch in batches:
            start = None
            while True:
                asked = validated(TriageRequest, start=start, **fields, **batch)
                yield (page := client.call(relayed.triage_cves, asked))
                if (start := page.next_start) is None:
                    break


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
