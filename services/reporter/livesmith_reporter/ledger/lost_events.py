"""The events that a run folder has and the log lacks, and the rulings among them."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from livesmith_cases.patch_identity import edits_digest
from livesmith_contracts import events as ev
from livesmith_contracts import layout, subjects
from livesmith_contracts.base import RUN_ID_PATTERN, digest
from livesmith_contracts.decisions import Ruling
from livesmith_contracts.history import History, Stored
from livesmith_reporter.ledger.contents import readable
from livesmith_runtime.log import MAX_EVENT_BYTES, Log


@dataclass(frozen=True)
class FolderAhead:
    path: Path
    events: tuple[ev.Event, ...]
    rulings: tuple[ev.RulingRegistered, ...]


def run_folders(workdir: Path, changed_since: float) -> Iterator[Path]:
    for record in sorted(workdir.glob(f"*/{layout.EVENTS}")):
        is_a_run = re.fullmatch(RUN_ID_PATTERN, record.parent.name)
        if is_a_run and record.is_file() and record.stat().st_ctime >= changed_since:
            yield record.parent


async def ahead_of(
    log: Log, folder: Path, log_ids: Collection[str | None], *, thorough: bool
) -> FolderAhead | None:
    """None for the folder of another log. Unless `thorough`, its last event stands for all."""
    first, last = map(_event, _ends(folder / layout.EVENTS))
    if not (first and isinstance(first.data, ev.RunCreated) and first.run_id == folder.name):
        return None
    is_ours = first.data.log_id is not None and first.data.log_id in log_ids
    if not (is_ours or first.id in await _ids(log, subjects.run_subject(first.run_id))):
        return None
    if last and not thorough:
        subject = (
            subjects.case_subject(last.case) if last.case else subjects.run_subject(folder.name)
        )
        if last.id in await _ids(log, subject):
            return None
    # The files before the log, which a run that is under way keeps ahead of them.
    records = {
        record: record.read_bytes().splitlines()
        for depth in ("", "*/", "*/*/")
        for record in sorted(folder.glob(depth + layout.EVENTS))
    }
    kept = await _ids(log, subjects.run_events(first.run_id))
    events = filter(None, (_event(line) for lines in records.values() for line in lines))
    lost = {event.id: event for event in events if event.id not in kept}
    rulings = (
        entry
        for record, lines in records.items()
        for entry in _rulings(record.parent, lines, lost.keys())
    )
    if not lost:
        return None
    return FolderAhead(folder, tuple(lost.values()), tuple(dict.fromkeys(rulings)))


def _ends(record: Path) -> tuple[bytes, bytes]:
    with record.open("rb") as file:
        first = file.readline(MAX_EVENT_BYTES + 1)
        file.seek(max(file.seek(0, os.SEEK_END) - MAX_EVENT_BYTES - 2, 0))
        return first, file.read().rstrip(b"\n").rpartition(b"\n")[2]


def _event(line: bytes) -> ev.Event | None:
    return readable(Stored(0, "", line))


async def _ids(log: Log, subject: str) -> set[str]:
    return {event.id async for stored in log.read_many(subject) if (event := readable(stored))}


def _rulings(
    folder: Path, lines: list[bytes], lost: Collection[str]
) -> Iterator[ev.RulingRegistered]:
    histories: dict[ev.CaseRef, History] = {}
    for number, line in enumerate(lines, 1):
        if not ((event := _event(line)) and event.case):
            continue
        history = histories.setdefault(event.case, History(event.case))
        history.add(Stored(number, "", line))
        fact, ruling = event.data, None
        if isinstance(fact, ev.RulingApplied) and fact.ground != "precedent":
            ruling = fact.ruling
        elif isinstance(fact, ev.CaseRevoked | ev.CaseReviewed) and history.case:
            ruling = history.case.barred_by
        if ruling and ruling.bars and event.id in lost:
            edits = _edits(folder, ruling)
            yield ev.RulingRegistered(target=event.case.target, ruling=ruling, edits_sha256=edits)


def _edits(folder: Path, ruling: Ruling) -> str | None:
    """The blob may be lost along with the event."""
    patches = (file.read_bytes() for file in folder.rglob("attempt_*.patch"))
    return next((edits_digest(p) for p in patches if digest(p) == ruling.patch_sha256), None)
