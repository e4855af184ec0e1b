"""Whether an archive is what its manifest says, and whether it holds together by itself."""

from collections.abc import Iterator
from itertools import pairwise

from livesmith_contracts import subjects
from livesmith_contracts.base import Blob
from livesmith_contracts.history import History
from livesmith_reporter.ledger.archive import EVENTS, MANIFEST, Archive
from livesmith_reporter.ledger.contents import (
    ArchiveManifest,
    EventEntry,
    heads,
    named_blobs,
    readable,
)
from livesmith_reporter.ledger.differences import Finding, Kind, about, compare
from livesmith_runtime.text import one_line


async def check(archive: Archive, kept: ArchiveManifest | None = None) -> list[Finding]:
    """Without a kept manifest the archive's own stands in, which a forger can make anew."""
    manifest = kept or archive.manifest
    entries = [EventEntry.of(stored) for stored in archive.messages]
    findings = compare(manifest.events, entries) if manifest else []
    findings = findings or [
        about(later, "reordered", f"follows event {earlier.sequence}.")
        for earlier, later in pairwise(entries)
        if later.sequence <= earlier.sequence
    ]
    findings += (
        Finding(kind="damaged", what="line", detail=f"Line {number} of {EVENTS} is no message.")
        for number in archive.bad_lines
    )
    # A chain that breaks at a known difference is no news.
    explained = {finding.subject for finding in findings}
    findings += (found for found in _chains(archive, entries) if found.subject not in explained)
    findings += _blobs(archive, manifest, await named_blobs(archive.messages, archive.blobs))
    if trouble := _own_manifest(archive.manifest, kept):
        findings.append(Finding(kind="altered", what="manifest", detail=f"{MANIFEST} {trouble}."))
    return findings


def _own_manifest(own: ArchiveManifest | None, kept: ArchiveManifest | None) -> str | None:
    if own is None:
        return "is gone from the archive, or cannot be read"
    if kept and own != kept:
        return "in the archive is not the one that you kept"
    is_whole = own.heads == heads(own.events) and own.lessons in (e.blob for e in own.blobs)
    return None if is_whole else "contradicts itself"


def _chains(archive: Archive, entries: list[EventEntry]) -> Iterator[Finding]:
    """The digest chain and the state machine, as the log itself applies them."""
    histories: dict[str, History | None] = {}
    made_by = next((entry for entry in entries if entry.type == "RunCreated"), None)
    for stored, entry in zip(archive.messages, entries, strict=True):
        event, history = readable(stored), histories.get(stored.subject)
        if stored.subject in histories and (history is None or history.damage):
            continue
        if event is None:
            histories[stored.subject] = None
            yield about(entry, "damaged", "is no event, or is from a later release.")
        elif event.case and stored.subject == subjects.case_subject(event.case):
            history = histories[stored.subject] = history or History(event.case)
            history.add(stored)
            if history.damage:
                yield about(entry, "damaged", f"breaks its case: {history.damage}.")
        elif entry is not made_by or stored.subject != subjects.run_subject(event.run_id):
            yield about(entry, "damaged", "does not belong where it stands.")


def _blobs(
    archive: Archive, manifest: ArchiveManifest | None, named: dict[Blob, int]
) -> Iterator[Finding]:
    def found(name: str, kind: Kind, detail: str, sequence: int | None = None) -> Finding:
        name = one_line(name, 100)
        whose = f", to which event {sequence} leads," if sequence else ""
        detail = f"The blob {name}{whose} {detail}."
        return Finding(kind=kind, what="blob", detail=detail, sequence=sequence, blob=name)

    listed = {entry.blob: entry for entry in manifest.blobs} if manifest else {}
    wanted = named | {blob: entry.named_by for blob, entry in listed.items()}
    present = archive.blobs.names()
    for blob, sequence in wanted.items():
        name = blob.sha256
        if name not in present and blob in listed and listed[blob].lost:
            yield found(name, "damaged", "was lost before the export", sequence)
        elif name not in present:
            yield found(name, "removed", "was removed", sequence)
        elif archive.blobs.read(blob) is None:
            yield found(name, "altered", "was altered, or is no plain file", sequence)
        elif manifest and blob not in listed:
            yield found(name, "added", "was added", sequence)
    for name in sorted(present - {blob.sha256 for blob in wanted}) if manifest else ():
        yield found(name, "added", "was added, and nothing names it")
