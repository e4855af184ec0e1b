"""Gives each new or changed record one answer: a case, or the reason why it needs none."""

import json
import logging
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from livesmith_cases.input_files import InputFiles, store_inputs
from livesmith_cases.runs import new_run_id
from livesmith_cases.watch.state import KernelWatch
from livesmith_contracts.base import digest
from livesmith_contracts.events import NO_RUN
from livesmith_contracts.inputs import ListEntry, Manifest, RunSettings
from livesmith_contracts.resolution import Standing
from livesmith_contracts.watch import PassedOver, RecordSeen, RecordsTaken
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.versions import Kernel
from livesmith_resolver.watch.policy import Policy, Take
from livesmith_resolver.watch.readings import Reading, Snapshot
from livesmith_runtime import process
from livesmith_runtime.bus import Bus
from livesmith_runtime.log import Author

logger = logging.getLogger(__name__)

CASES_IN_A_RUN = 200
_RECORDS_IN_AN_EVENT = 2000
_MAX_COMMITS = 10
_BY_VERSION = {
    Standing.FIXED: PassedOver.FIXED_BY_VERSION,
    Standing.NOT_AFFECTED: PassedOver.NOT_AFFECTED_BY_VERSION,
}


async def take_records(
    bus: Bus, author: Author, watch: KernelWatch, snapshot: Snapshot, policy: Policy, offline: bool
) -> None:
    """`watch` must have been read before the snapshot was, or an older record could win.

    Raises Overtaken. Each event that names a run has all that is needed to create it.
    """
    sources = Sources(policy.fixes, snapshot.folder, policy.checks)
    news = await process.in_thread(_news, watch, snapshot, policy)
    wanted = sorted((it for it in news if _needs_a_case(it)), key=_most_severe_first)
    others = [record for record in news if not _needs_a_case(record)]
    batches = [*_batches(wanted, CASES_IN_A_RUN), *_batches(others, _RECORDS_IN_AN_EVENT)]
    time = min(snapshot.time, datetime.now(UTC)) if snapshot.time else None
    for records in batches:
        done = watch.backlog_done or records is batches[-1]
        fact = RecordsTaken(
            target=watch.target, records=tuple(records), records_time=time, backlog_done=done
        )
        run_id = new_run_id() if _needs_a_case(records[0]) else NO_RUN
        if run_id != NO_RUN:
            fact = await _with_a_run(bus, fact, run_id, sources, offline)
        await watch.append(bus, author, fact, run_id)
    if news:
        release = watch.target.release
        logger.info(
            "%s: %d records are new or changed; %d get a case", release, len(news), len(wanted)
        )


def _needs_a_case(record: RecordSeen) -> bool:
    return record.run_id is None and record.passed_over is None


def _most_severe_first(record: RecordSeen) -> tuple[float, str]:
    return -(record.score or 0), record.cve_id


def _batches(records: Sequence[RecordSeen], size: int) -> Iterator[Sequence[RecordSeen]]:
    return (records[start : start + size] for start in range(0, len(records), size))


async def _with_a_run(
    bus: Bus, fact: RecordsTaken, run_id: str, sources: Sources, offline: bool
) -> RecordsTaken:
    entries = []
    for line, record in enumerate(fact.records, 1):
        inputs = await store_inputs(await process.in_thread(sources.read, record.cve_id), bus.blobs)
        entries.append(
            ListEntry(name=record.cve_id, line=line, inputs=inputs, cvss_score=record.score)
        )
    update = {
        "records": tuple(record.model_copy(update={"run_id": run_id}) for record in fact.records),
        "settings": RunSettings(targets=(fact.target,), offline=offline),
        "manifest": await bus.blobs.put_model(Manifest(entries=tuple(entries))),
    }
    return fact.model_copy(update=update)


def _news(watch: KernelWatch, snapshot: Snapshot, policy: Policy) -> list[RecordSeen]:
    """One that needs a new case has neither a run nor a reason to be passed over."""
    kernel, own = Kernel.of_pin(watch.target), Sources(policy.fixes, None, policy.checks)
    news = []
    for cve_id, reading in sorted(snapshot.readings.items()):
        before = watch.records.get(cve_id)
        if before and not reading.whole and not reading.rejected:
            continue  # the last answer stands
        reason = _why_not(cve_id, reading, kernel, policy.take, bool(before and before.run_id))
        if reason:
            if not before or (before.passed_over, before.score) != (reason, reading.score):
                score = reading.score
                news.append(RecordSeen(cve_id=cve_id, digest="", score=score, passed_over=reason))
            continue
        record = _described(cve_id, snapshot, kernel, own.read(cve_id))
        in_backlog = record.model_copy(update={"passed_over": PassedOver.BACKLOG})
        if before and before.run_id and before.digest == record.digest:
            record = record.model_copy(update={"run_id": before.run_id})
        elif not policy.take.backlog and (
            before == in_backlog if before else not watch.backlog_done
        ):
            record = in_backlog
        if record != before:
            news.append(record)
    return news


def _why_not(
    cve_id: str, reading: Reading, kernel: Kernel, take: Take, has_a_case: bool
) -> PassedOver | None:
    """A CVE that has a case keeps being followed, whatever becomes of its score."""
    if reading.rejected:
        return PassedOver.REJECTED
    if cve_id in take.ignore:
        return PassedOver.IGNORED
    if not reading.whole:
        return PassedOver.UNREADABLE
    if take.trust_version and (by_version := _BY_VERSION.get(reading.on[kernel].standing)):
        return by_version
    if has_a_case:
        return None
    if reading.score is None:
        return None if take.unscored else PassedOver.UNSCORED
    return None if take.is_severe_enough(reading.score) else PassedOver.BELOW_SEVERITY


def _described(cve_id: str, snapshot: Snapshot, kernel: Kernel, own: InputFiles) -> RecordSeen:
    reading, later = snapshot.readings[cve_id], snapshot.brought_by(cve_id, kernel)
    commits = [c for name in (cve_id, *later) for c in snapshot.readings[name].on[kernel].commits]
    given = [(name, digest(data)) for name, data in own.files]
    said = [reading.on[kernel].standing, commits, later, reading.files, given, own.problem]
    return RecordSeen(
        cve_id=cve_id,
        digest=digest(json.dumps(said).encode())[:24],
        score=reading.score,
        commits=tuple(dict.fromkeys(commits))[:_MAX_COMMITS],
        backported=reading.on[kernel].backported,
        reverted_by=next((name for name in later if snapshot.readings[name].is_a_revert), None),
    )
