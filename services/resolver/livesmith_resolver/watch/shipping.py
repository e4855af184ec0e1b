"""Takes one kernel's successes into its next bundle, and that bundle into the first ring.

All that is left to do follows from the log, so any replica can carry on at any point.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import takewhile

from livesmith_cases import releasing
from livesmith_cases.bundles import bundling
from livesmith_cases.bundles.line import Line, Request
from livesmith_cases.bundles.selection import FailedBundle, Selection, contents, select
from livesmith_cases.rings import Rings
from livesmith_cases.rulings import Rulings
from livesmith_cases.runs import new_run_id
from livesmith_cases.watch.cases import WatchedCases
from livesmith_cases.watch.changes import change_of
from livesmith_cases.watch.state import KernelWatch, Overtaken
from livesmith_contracts.case import Case
from livesmith_contracts.codes import FailureCategory, SkipReason
from livesmith_contracts.events import BundleRequested
from livesmith_contracts.inputs import Bundle, BundledFix
from livesmith_contracts.watch import WATCH, FixLeftOut, FixWaiting, WatchBlocked, WatchUnblocked
from livesmith_kernel.patch import to_text
from livesmith_resolver.watch.policy import Policy
from livesmith_resolver.watch.retries import NEVER, pause_after
from livesmith_runtime import process
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.log import Author
from livesmith_runtime.text import first_few, one_line

logger = logging.getLogger(__name__)

_OVERDUE = timedelta(hours=6)


@dataclass
class Shipping:
    """One look at one kernel. Make a new one for the next."""

    bus: Bus
    author: Author
    policy: Policy
    watch: KernelWatch
    cases: WatchedCases
    rings: Rings
    line: Line
    # A bundle that has failed since then is not tried again.
    retry_until: datetime | None = None
    now: datetime = field(default_factory=lambda: datetime.now(UTC))
    # When to look again, even if the log is still.
    again_at: datetime = NEVER
    # The run of the watch's own bundle, while that is open.
    building: str | None = None

    def __post_init__(self) -> None:
        self._target, self._ring = self.watch.target, self.rings.rules[0].name
        self._rulings = Rulings(self.bus)
        self._own = [each for each in self.line.requests if each.event.service == WATCH]
        current = self.rings.current.get((self._ring, self._target.release))
        run_id = current.bundle_run if current else None
        self._released = next((each for each in self.line.requests if each.run_id == run_id), None)
        passed = (each for each in self._own if each.has_passed)
        known = (*filter(None, [self._released]), *passed)
        # The bundle that the first ring has, or is to get.
        self._newest = max(known, key=lambda each: each.bundle.number, default=None)

    async def advance(self) -> None:
        """Raises Overtaken."""
        try:
            trouble = await self._advance()
        except InputError as error:
            trouble = f"{error} {error.hint}"
        except Fault as error:
            trouble = f"{error} {error.hint}"
            self.again_at = self.now + timedelta(minutes=self.policy.retry_minutes)
        said = self.watch.blocked.get("bundle")
        if trouble:
            fact = WatchBlocked(target=self._target, what="bundle", reason=one_line(trouble, 2000))
            if fact != said:
                logger.warning("%s: %s", self._target.release, fact.reason)
                await self.watch.append(self.bus, self.author, fact)
        elif said and not self.building:
            unblocked = WatchUnblocked(target=self._target, what="bundle")
            await self.watch.append(self.bus, self.author, unblocked)

    async def _advance(self) -> str | None:
        """Gives what stands in the way, if a person has to know."""
        held = self._newest.bundle.fixes if self._newest else ()
        barred = [fix for fix in held if await self._is_barred(fix)]
        kept = await self._made_by_hand(held) | {f.cve_id: f for f in held if f not in barred}
        await self._report_changes(list(kept.values()))
        new = await self._new_fixes(held, kept)
        is_stale = bool(barred or (self._newest and self._newest.is_revoked))
        if self._newest and self._newest is not self._released and not is_stale:
            await self._release(self._newest)
        if unfinished := next((each for each in self.line.requests if self._is_open(each)), None):
            return await self._wait_for(unfinished)
        if self._newest and _is_revoked_itself(self._newest) and not barred:
            return (
                f"{self._newest.bundle.name} is revoked, and none of its fixes is. Withdraw the "
                "fix that is at fault, or make the next bundle yourself and publish it."
            )
        if self._newest is self._released and self._is_being_replaced():
            is_stale = False
        needed = (*kept.values(), *(fix for _, fix in new)) if new else ()
        patches = {fix.patch: to_text(await self.bus.blobs.get(fix.patch)) for fix in needed}
        selection = await process.in_thread(
            select, kept, [fix for _, fix in new], self._failures(), patches
        )
        await self._report_left_out(selection, [fix for _, fix in new])
        ready_since = [time for time, fix in new if fix in selection.added]
        if is_stale or (ready_since and self._has_gathered(min(ready_since))):
            return await self._request(list(selection.fixes.values()))
        return None

    def _is_open(self, request: Request) -> bool:
        """One of the watch's own is open from the moment that it has its number."""
        if request.case:
            return request.case.outcome is None
        return request.open or bool(request.event.service == WATCH and request.bundle.fixes)

    def _is_being_replaced(self) -> bool:
        """After a withdrawal, every ring gets its own bundle without the fix."""
        return (self._ring, self._target.release) in self.rings.to_replace

    async def _is_barred(self, fix: BundledFix) -> bool:
        target = self._target.fingerprint
        if self.rings.withdrawal_of(self._target, fix):
            return True
        is_in_doubt = self._newest and self._newest.is_revoked
        if not (is_in_doubt or await self._rulings.register_of(target)):
            return False
        return bool(await self._rulings.against_fix(target, fix.cve_id, fix.run_id, fix.patch))

    async def _made_by_hand(self, held: Sequence[BundledFix]) -> dict[str, BundledFix]:
        """Hosts may have a later bundle of this line that a person made, so its fixes stay."""
        current = self.line.current
        if not current or current.bundle.withdrawal or _is_revoked_itself(current):
            return {}
        if self._newest and current.bundle.number <= self._newest.bundle.number:
            return {}
        further = (fix for fix in current.bundle.fixes if fix.cve_id not in contents(held))
        return {fix.cve_id: fix for fix in further if not await self._is_barred(fix)}

    async def _report_changes(self, fixes: Sequence[BundledFix]) -> None:
        for fact in filter(None, (change_of(fix, self.watch) for fix in fixes)):
            if fact != self.watch.changed.get(fact.cve_id):
                logger.warning("%s: %s: %s", self._target.release, fact.cve_id, fact.reason)
                await self.watch.append(self.bus, self.author, fact)

    async def _new_fixes(
        self, held: Sequence[BundledFix], kept: dict[str, BundledFix]
    ) -> list[tuple[datetime, BundledFix]]:
        """Those that may ship, the most severe first, each with the time since when it may."""
        watch, found, shipped = self.watch, [], contents(held)
        runs = {cve: record.run_id for cve, record in watch.records.items() if record.run_id}
        runs |= {cve: admitted.case_run for cve, (_, admitted) in watch.admitted.items()}
        for cve_id in sorted(runs, key=lambda cve: (-(self._score(cve) or 0), cve)):
            case = self.cases.case(watch, cve_id, runs[cve_id])
            if not (case and case.succeeded) or shipped.get(cve_id) == case.patch:
                continue
            fix, since = bundling.bundled_fix(case), case.transitions[-1].timestamp
            admitted_at, admitted = watch.admitted.get(cve_id, (since, None))
            is_admitted = admitted is not None and admitted.patch_sha256 == fix.patch.sha256
            old = kept.get(cve_id)
            if old and cve_id in shipped and await self._is_the_same(old, fix):
                continue
            # A run's id begins with its time.
            if old and not is_admitted and old.run_id[:15] > fix.run_id[:15]:
                continue
            if await self._is_barred(fix):
                continue
            if twin := await self._withdrawn_twin(fix):
                said = f"It makes the same change as the withdrawn patch for {twin.cve_id}."
                await self._report(FixLeftOut, fix, said)
            elif dropper := self._dropped_by(fix, admitted_at if is_admitted else None):
                await self._report(FixWaiting, fix, f"A person left it out of {dropper.name}.")
            elif not (is_admitted or case.review) and (why := self._objection(case, fix, old)):
                await self._report(FixWaiting, fix, why)
            else:
                found.append((max(since, admitted_at), fix))
        return found

    def _score(self, cve_id: str) -> float | None:
        record = self.watch.records.get(cve_id)
        return record.score if record else None

    async def _is_the_same(self, one: BundledFix, other: BundledFix) -> bool:
        """But for comments and spacing."""
        edits = await self._rulings.edits_of(one.patch)
        return edits is not None and edits == await self._rulings.edits_of(other.patch)

    def _has_a_withdrawal(self, cve_id: str) -> bool:
        withdrawn = ((each.target, each.cve_id) for each in self.rings.withdrawn)
        return (self._target, cve_id) in withdrawn

    @cached_property
    def _withdrawn(self) -> list[BundledFix]:
        named = {each.cve_id for each in self.rings.withdrawn}
        fixes = (fix for request in self.line.requests for fix in request.bundle.fixes)
        distinct = {(fix.cve_id, fix.patch): fix for fix in fixes if fix.cve_id in named}
        return [fix for fix in distinct.values() if self.rings.withdrawal_of(self._target, fix)]

    async def _withdrawn_twin(self, fix: BundledFix) -> BundledFix | None:
        """Under any CVE's name, since one commit may fix several."""
        for old in self._withdrawn:
            if old.patch == fix.patch or await self._is_the_same(old, fix):
                return old
        return None

    @cached_property
    def _published_by_hand(self) -> list[Request]:
        released = {fact.bundle_run for _, fact in self.rings.releases()}
        return [
            each
            for each in self.line.requests
            if each.run_id in released and each.event.service != WATCH
            if not each.bundle.withdrawal
        ]

    def _dropped_by(self, fix: BundledFix, admitted_at: datetime | None) -> Bundle | None:
        """A person's bundle that went without this very patch, unless that was admitted since."""
        for request in self._published_by_hand:
            if fix.cve_id in request.bundle.dropped:
                before = self.line.requests[: self.line.requests.index(request)]
                had = any(contents(it.bundle.fixes).get(fix.cve_id) == fix.patch for it in before)
                if had and not (admitted_at and admitted_at > request.event.time):
                    return request.bundle
        return None

    def _objection(self, case: Case, fix: BundledFix, old: BundledFix | None) -> str | None:
        record, change = self.watch.records.get(fix.cve_id), old and change_of(old, self.watch)
        # The role `submit` can retry any case with a patch of its own, and may not ship one.
        if case.inputs != case.submitted.entry.inputs:
            return "Its case was retried with files that are not the watch's."
        if self._has_a_withdrawal(fix.cve_id):
            return "An earlier patch for it was withdrawn."
        # A withdrawal names only the kernels that had a bundle with the fix at that time.
        if elsewhere := next((it for it in self.rings.withdrawn if it.cve_id == fix.cve_id), None):
            return f"It was withdrawn from {elsewhere.target.release}: {elsewhere.reason}"
        if (record and record.reverted_by) or (change and change.change == "reverted"):
            return "The records say that its fix was reverted."
        return self.policy.ship.objection(self._score(fix.cve_id), fix.exercised)

    async def _report(self, kind: type[FixWaiting | FixLeftOut], fix: BundledFix, why: str) -> None:
        fact = kind(
            target=self._target,
            cve_id=fix.cve_id,
            case_run=fix.run_id,
            patch_sha256=fix.patch.sha256,
            score=self._score(fix.cve_id),
            reason=one_line(why, 1000),
        )
        said = self.watch.held.get(fix.cve_id)
        if not (said and said.model_copy(update={"score": fact.score}) == fact):
            state = "waits for `livesmith admit`" if kind is FixWaiting else "is left out"
            logger.info("%s: %s %s. %s", self._target.release, fix.cve_id, state, fact.reason)
            await self.watch.append(self.bus, self.author, fact)

    async def _report_left_out(self, selection: Selection, new: Sequence[BundledFix]) -> None:
        for fix in (fix for fix in new if fix.cve_id in selection.left_out):
            await self._report(FixLeftOut, fix, selection.left_out[fix.cve_id])

    def _failures(self) -> list[FailedBundle]:
        """To admit a fix gives it another chance."""
        found = []
        for request in self._own:
            case, admitted = request.case, self.watch.admitted
            if not (case and case.outcome) or case.was_delivered or _says_nothing(case):
                continue
            times = (admitted[f.cve_id][0] for f in request.bundle.fixes if f.cve_id in admitted)
            if not any(time > request.event.time for time in times):
                found.append(FailedBundle(request.bundle, _summary(case), case.outcome.failure))
        return found

    def _has_gathered(self, since: datetime) -> bool:
        """While cases are still open, their fixes get some time to join."""
        due = since + timedelta(minutes=self.policy.ship.gather_minutes)
        members = (member for _, member in self.cases.answering(self.watch))
        if due <= self.now or all(member.history.ended for member in members):
            return True
        self.again_at = due
        return False

    async def _release(self, request: Request) -> None:
        if self._ring in self.rings.paused:
            return
        bundle = request.bundle
        had = contents(self._released.bundle.fixes if self._released else ())
        news = [fix.cve_id for fix in bundle.fixes if had.get(fix.cve_id) != fix.patch]
        gone = sorted(had.keys() - contents(bundle.fixes).keys())
        reason = "The watch's next bundle."
        reason += f" It adds {first_few(news, 20)}." * bool(news)
        reason += f" It drops {first_few(gone, 20)}, which a person took out." * bool(gone)
        if await releasing.release(
            self.bus,
            self.author,
            self._target,
            bundle.line,
            bundle.number,
            self._ring,
            reason,
            unattended=True,
        ):
            logger.info(
                "%s: %s is in %s. %s", self._target.release, bundle.name, self._ring, reason
            )

    async def _wait_for(self, request: Request) -> str | None:
        if request.event.service == WATCH:
            self.building = request.run_id
            if not (request.open or request.case):
                await self._start(request.bundle, request.run_id)
        if request.event.time + _OVERDUE > self.now:
            self.again_at = request.event.time + _OVERDUE
            return None
        return (
            f"{request.bundle.name} was asked for on {request.event.time:%Y-%m-%d %H:%M} UTC, has "
            f"not ended, and holds up the next. See `livesmith status {request.run_id}`."
        )

    async def _request(self, fixes: Sequence[BundledFix]) -> str | None:
        def failed_so(request: Request) -> bool:
            return not request.has_passed and contents(request.bundle.fixes) == contents(fixes)

        tries = list(takewhile(failed_so, reversed(self._own)))
        if tries and (case := tries[0].case):
            pause = pause_after(len(tries), self.policy.retry_minutes)
            ended, admissions = case.transitions[-1].timestamp, self.watch.admitted.values()
            is_due = ended + pause <= (self.retry_until or self.now)
            if not is_due and not any(time > ended for time, _ in admissions):
                self.again_at = self.again_at if self.retry_until else ended + pause
                return (
                    "The next bundle fails, and no new fix is known to be at fault, so it is "
                    f"tried again at growing intervals. {_summary(case)}"
                )
        name, number = (
            self.policy.ship.line,
            bundling.next_number(self._target, self.line, self.rings),
        )
        bundle = await bundling.compose(
            self.bus, self._target, name, number, fixes, self.line.current
        )
        fact, run_id = BundleRequested(target=self._target, bundle=bundle), new_run_id()
        if not await self.bus.log.extend_line(run_id, fact, self.author, self.line.head):
            raise Overtaken
        logger.info("%s: %s has %d fixes", self._target.release, bundle.name, len(fixes))
        self.again_at = self.now
        if fixes:  # without any, there is nothing to build
            self.building = run_id
            await self._start(bundle, run_id)
        return None

    async def _start(self, bundle: Bundle, run_id: str) -> None:
        await bundling.start_if_missing(self.bus, self.author, self._target, bundle, run_id)


def _is_revoked_itself(request: Request) -> bool:
    case = request.case
    return bool(case and case.was_delivered and case.barred_by and case.barred_as == "own")


def _says_nothing(case: Case) -> bool:
    """Whether a bundle ended for a reason that is not in its fixes."""
    assert case.outcome is not None
    skip, failure = case.outcome.skip, case.outcome.failure
    if failure:
        return failure.category is FailureCategory.ENV_MISSING or case.barred_by is not None
    return skip is not None and skip.reason is SkipReason.CANCELLED


def _summary(case: Case) -> str:
    ending = case.outcome and (case.outcome.failure or case.outcome.skip)
    return ending.summary if ending else ""
