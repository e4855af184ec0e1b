"""One case as a story: which service did what, when, for how long, and on what grounds. Pure."""

from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise

from livesmith_contracts import events as ev
from livesmith_contracts.base import Model
from livesmith_contracts.case import Case, evolve
from livesmith_contracts.codes import ReasonCode, SkipReason, Status
from livesmith_contracts.decisions import Decision, Revocation, in_a_sentence
from livesmith_contracts.history import History
from livesmith_contracts.report import BundleMember


class Moment(Model):
    """One event."""

    sequence: int
    event_id: str
    time: datetime
    generation: int
    attempt: int | None
    service: str
    actor: str
    type: str
    summary: str
    # From the case's previous event until a worker began, and from then until this one.
    waited_seconds: float | None = None
    took_seconds: float | None = None
    decision: Decision | None = None


class BuiltModule(Model):
    name: str
    sha256: str
    package_sha256: str | None
    patch_sha256: str | None
    generation: int
    # It is its case's success, as things stand.
    delivered: bool
    revocation: Revocation | None


class CaseStory(Model):
    name: str
    run_id: str
    kernel_version: str
    target: str
    trace_id: str
    status: Status | None
    reason: SkipReason | ReasonCode | None
    # Why the story stops early.
    damage: str | None
    seconds_by_service: dict[str, float]
    modules: tuple[BuiltModule, ...]
    # Of a bundle.
    fixes: tuple[BundleMember, ...]
    revoked_fixes: tuple[Revocation, ...]
    moments: tuple[Moment, ...]


def story(history: History) -> CaseStory:
    case = history.case
    assert case is not None
    moments = tuple(_moments(history))
    worked: dict[str, float] = {}
    for moment in moments:
        if moment.took_seconds is not None:
            worked[moment.service] = round(worked.get(moment.service, 0) + moment.took_seconds, 3)
    outcome = None if history.damage else case.outcome
    skip, failure = (outcome.skip, outcome.failure) if outcome else (None, None)
    return CaseStory(
        name=case.ref.name,
        run_id=case.ref.run_id,
        kernel_version=case.submitted.target.release,
        target=case.ref.target,
        trace_id=case.traceparent.split("-")[1],
        status=outcome.status if outcome else None,
        reason=skip.reason if skip else failure.reason_code if failure else None,
        damage=history.damage,
        seconds_by_service=worked,
        modules=tuple(_modules(case, sound=history.damage is None)),
        fixes=tuple(map(BundleMember.of, case.inputs.bundle.fixes if case.inputs.bundle else ())),
        revoked_fixes=case.flags,
        moments=moments,
    )


def turns(history: History) -> Iterator[tuple[int, ev.Event, Case | None, Case]]:
    """Each event up to any damage, with its position, and the case before and after it."""
    before = None
    for stored in history.stored if history.last else ():
        event = ev.decode(stored.data)
        after = evolve(before, event)
        yield stored.sequence, event, before, after
        if event == history.last:
            return
        before = after


def _moments(history: History) -> Iterator[Moment]:
    previous = None
    for sequence, event, before, after in turns(history):
        waited, took = _durations(previous, event)
        yield Moment(
            sequence=sequence,
            event_id=event.id,
            time=event.time,
            generation=after.generation,
            attempt=event.step.attempt or None if event.step else None,
            service=event.service,
            actor=event.actor,
            type=event.data.type,
            summary=_summary(event.data, before, after),
            waited_seconds=waited,
            took_seconds=took,
            decision=getattr(event.data, "decision", None),
        )
        previous = event


def _durations(previous: ev.Event | None, event: ev.Event) -> tuple[float | None, float | None]:
    if previous is None or event.step is None:
        return None, None
    if isinstance(event.data, ev.StepStarted):
        return _seconds(previous.time, event.time), None
    began = min((result.started_at for result in event.tool_results), default=event.time)
    if isinstance(previous.data, ev.StepStarted):
        began = previous.time
    return _seconds(previous.time, began), _seconds(began, event.time)


def _seconds(start: datetime, end: datetime) -> float:
    """Machines' clocks differ, so it is never less than 0."""
    return round(max((end - start).total_seconds(), 0), 3)


def _summary(fact: ev.Fact, before: Case | None, after: Case) -> str:
    match fact:
        case ev.BundleFlagged():
            return str(fact.revocation)
        case ev.RulingApplied():
            return str(fact.ruling)
        case ev.CaseReviewed() if after.review:
            return f"{fact.verdict} by {after.review.reviewer}: {in_a_sentence(fact.reason)}"
        case ev.BuildSucceeded():
            return f"built {fact.module.name}"
        case ev.BuildFailed(finding=finding) if finding:
            return finding.summary
    known = len(before.transitions) if before and before.generation == after.generation else 0
    reasons = [transition.reason for transition in after.transitions[known:]]
    return reasons[-1] if after.outcome else "; ".join(dict.fromkeys(reasons)).replace(".; ", ". ")


def _modules(case: Case, *, sound: bool) -> Iterator[BuiltModule]:
    """A verdict's generation has its candidate's module, and stands for both."""
    for each, following in pairwise((*case.earlier, case, None)):
        assert each is not None
        built = each.attempts[-1].build if each.attempts else None
        is_judged = following and following.transitions[: len(each.transitions)] == each.transitions
        if isinstance(built, ev.BuildSucceeded) and not is_judged:
            yield BuiltModule(
                name=built.module.name,
                sha256=built.module.blob.sha256,
                package_sha256=built.package.blob.sha256 if built.package else None,
                patch_sha256=each.patch.sha256 if each.patch else None,
                generation=each.generation,
                delivered=sound and each.succeeded,
                revocation=each.revocation,
            )
