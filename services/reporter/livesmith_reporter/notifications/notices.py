"""Which events of the log a person should hear of, and in which words."""

import contextlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from livesmith_contracts import events as ev
from livesmith_contracts import rings, subjects, watch
from livesmith_contracts.case import Case
from livesmith_contracts.history import History, Stored
from livesmith_contracts.resolution import CVSS_FLOORS, Resolution
from livesmith_reporter.notifications.settings import NotifySettings, Topic
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault

_ENDINGS = (ev.Verified, ev.FailureClassified, ev.CaseHeld, ev.StepAbandoned)
_OTHERS = (
    *(rings.BundleReleased, rings.RingPaused, rings.RingResumed, rings.FixWithdrawn),
    *(watch.FixWaiting, watch.FixLeftOut, watch.ShippedFixChanged, watch.WatchBlocked),
    ev.RulingRegistered,
)
# Most messages are of no interest, and this is much quicker than decoding them.
_OF_INTEREST = re.compile(
    f'"type":"({"|".join(fact.__name__ for fact in (*_ENDINGS, *_OTHERS))})"'.encode()
)
_CVE = re.compile(r"CVE-\d{4}-\d{4,19}(?!\d)", re.ASCII)
_CHANGES = {
    "rejected": "was rejected",
    "reverted": "was reverted",
    "fixed_again": "was fixed again",
}
_CONFIDENTIAL = "It concerns a confidential run, so see the details on the server."


@dataclass(frozen=True)
class Notice:
    topic: Topic
    # Of our own words, and of names whose alphabets are closed.
    headline: str
    # Anybody's words: a record's, a compiler's, a host's or an operator's.
    detail: str = ""
    next_step: str = ""
    score: float | None = None
    # A path of the reporter's page.
    page: str | None = None
    # The case and its generation, if the notice lapses once a person has dealt with that.
    lapses_with: tuple[ev.CaseRef, int] | None = None


class Notices:
    def __init__(self, bus: Bus, settings: NotifySettings) -> None:
        self._bus, self._settings = bus, settings

    async def of(self, stored: Stored) -> Notice | None:
        if not _OF_INTEREST.search(stored.data):
            return None
        event = ev.decode(stored.data)
        fixes: Iterable[str] = ()
        if event.case and isinstance(event.data, _ENDINGS):
            case = await self._as_it_was(event.case, stored.sequence)
            notice = await self._of_case(case)
            fixes = (fix.cve_id for fix in case.inputs.bundle.fixes) if case.inputs.bundle else ()
        else:
            notice = _of_fact(event)
        if notice is None or notice.topic not in self._settings.notify_topics:
            return None
        return await self._discreet(notice, fixes)

    async def has_lapsed(self, notice: Notice) -> bool:
        """Whether the case has been reviewed or retried while its notice waited for a digest."""
        if notice.lapses_with is None:
            return False
        ref, generation = notice.lapses_with
        case = (await self._bus.log.load(ref)).case
        return case is not None and (case.generation > generation or case.barred_by is not None)

    async def _as_it_was(self, ref: ev.CaseRef, sequence: int) -> Case:
        history = History(ref)
        async for stored in self._bus.log.read(subjects.case_subject(ref)):
            if stored.sequence > sequence:
                break
            history.add(stored)
        if history.damage or history.case is None:
            raise ev.UnreadableEvent(history.damage)
        return history.case

    async def _of_case(self, case: Case) -> Notice | None:
        if case.outcome is None or (failure := case.outcome.failure) is None:
            return None
        ref, score = case.ref, await self._score(case)
        what = f"{_rated(ref.name, score)} on {case.submitted.target.release}"
        notice = Notice(
            Topic.UNPATCHED,
            f"{what} has no livepatch: {case.outcome.status}, {failure.reason_code}.",
            failure.summary,
            f"See: livesmith status {ref.run_id}",
            score,
            f"/runs/{ref.run_id}/{ref.name}",
            (ref, case.generation),
        )
        if case.awaited_sha256 and not (case.candidate and case.candidate.pinned):
            return replace(
                notice,
                topic=Topic.BUNDLE if case.inputs.bundle else Topic.REVIEW,
                headline=f"{what} waits for review.",
                next_step=f"Read its review page in run {ref.run_id}, then approve or reject it.",
            )
        if case.inputs.bundle:
            headline = f"{what} failed: {failure.reason_code}."
            return replace(notice, topic=Topic.BUNDLE, headline=headline)
        floor = CVSS_FLOORS.get(self._settings.notify_severity.upper(), 0)
        return notice if (score or 0) >= floor else None

    async def _score(self, case: Case) -> float | None:
        """A case that the resolver held has its score only in its resolution."""
        score = case.cvss_score
        if score is None and case.resolution:
            with contextlib.suppress(Fault):  # a lost blob leaves the list's own rating
                resolution = await self._bus.blobs.get_model(case.resolution, Resolution)
                score = resolution.metadata.score
        return score or case.submitted.entry.cvss_score

    async def _discreet(self, notice: Notice, fixes: Iterable[str]) -> Notice:
        """A chat service is outside, and nothing about a confidential case may go there."""
        if await self._any_confidential(_CVE.findall(notice.headline)):
            return Notice(notice.topic, _CONFIDENTIAL, lapses_with=notice.lapses_with)
        if await self._any_confidential((*_CVE.findall(notice.detail), *fixes)):
            return replace(notice, detail=_CONFIDENTIAL)
        return notice

    async def _any_confidential(self, cve_ids: Iterable[str]) -> bool:
        for cve_id in set(cve_ids):
            async for stored in self._bus.log.read(subjects.cases_named(cve_id)):
                if b'"type":"CaseSubmitted"' in stored.data:
                    fact = ev.decode(stored.data).data
                    if isinstance(fact, ev.CaseSubmitted) and fact.settings.confidential:
                        return True
        return False


def _rated(name: str, score: float | None) -> str:
    return f"{name} (CVSS {score})" if score else name


def _of_fact(event: ev.Event) -> Notice | None:
    match fact := event.data:
        case rings.BundleReleased():
            return Notice(
                Topic.RELEASE,
                f"{fact.bundle} for {fact.target.release} entered the ring {fact.ring}. "
                f"Fixes in it: {len(fact.cves)}.",
                f"{event.actor}: {fact.reason}",
            )
        case rings.RingPaused():
            why = f", because of {len(fact.hosts)} of its hosts" if fact.hosts else ""
            return Notice(
                Topic.RING,
                f"The ring {fact.ring} has stopped{why}.",
                f"{event.actor}: {fact.reason}",
                f"Once that is settled: livesmith resume {fact.ring} --reason WHY",
            )
        case rings.RingResumed():
            headline = f"The ring {fact.ring} was resumed."
            return Notice(Topic.RING, headline, f"{event.actor}: {fact.reason}")
        case rings.FixWithdrawn():
            headline = f"The fix for {fact.cve_id} is withdrawn from {fact.target.release}."
            return Notice(Topic.WITHDRAWAL, headline, f"{event.actor}: {fact.reason}")
        case ev.RulingRegistered(ruling=ruling) if ruling.kind == "revoked":
            return Notice(
                Topic.WITHDRAWAL,
                f"{ruling.cve_id} of run {ruling.run_id} was revoked.",
                f"{ruling.reviewer}: {ruling.reason}",
                f"See: livesmith timeline {ruling.cve_id}",
            )
        case watch.FixWaiting():
            return Notice(
                Topic.REVIEW,
                f"The policy keeps {_rated(fact.cve_id, fact.score)} out of the bundles for "
                f"{fact.target.release}.",
                fact.reason,
                f"To let it in: livesmith admit {fact.cve_id} --reason WHY",
                fact.score,
                f"/runs/{fact.case_run}/{fact.cve_id}",
            )
        case watch.FixLeftOut():
            return Notice(
                Topic.LEFT_OUT,
                f"The bundle for {fact.target.release} leaves out "
                f"{_rated(fact.cve_id, fact.score)}.",
                fact.reason,
                score=fact.score,
                page=f"/runs/{fact.case_run}/{fact.cve_id}",
            )
        case watch.ShippedFixChanged():
            return Notice(
                Topic.FIX_CHANGED,
                f"{fact.cve_id}, which is bundled for {fact.target.release}, "
                f"{_CHANGES[fact.change]} upstream.",
                fact.reason,
                f"To take it off the hosts: livesmith withdraw {fact.cve_id} --reason WHY",
            )
        case watch.WatchBlocked():
            what = "read the records" if fact.what == "records" else "make the next bundle"
            return Notice(
                Topic.WATCH, f"The watch cannot {what} for {fact.target.release}.", fact.reason
            )
    return None
