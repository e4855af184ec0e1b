"""Showing where each watched CVE stands, and letting a waiting fix in."""

from collections import Counter
from collections.abc import Mapping, Sequence
from enum import StrEnum, auto
from typing import Annotated

from pydantic import AwareDatetime, Field, StringConstraints

from livesmith_cases import lookup
from livesmith_cases.bundles import bundling
from livesmith_cases.bundles.line import all_requested
from livesmith_cases.operations import Context, operation
from livesmith_cases.rings import Rings
from livesmith_cases.watch.cases import WatchedCases
from livesmith_cases.watch.state import KernelWatch, Overtaken, Watches
from livesmith_contracts.api import Asked, Role
from livesmith_contracts.base import Model, Release, RunId
from livesmith_contracts.case import Case
from livesmith_contracts.codes import Status
from livesmith_contracts.inputs import BundledFix
from livesmith_contracts.watch import FixAdmitted, FixLeftOut, PassedOver, RecordSeen
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.text import one_line

CveId = Annotated[str, StringConstraints(to_upper=True, pattern=r"^(?i:CVE)-\d{4}-\d{4,19}$")]


class State(StrEnum):
    """Of a CVE that has a case. Those that need a person come first."""

    CHANGED = auto()  # it has shipped, and the records no longer stand by that fix
    LEFT_OUT = auto()
    WAITING = auto()
    CANDIDATE = auto()
    MANUAL_REQUIRED = auto()
    FAILED = auto()
    WITHDRAWN = auto()
    OPEN = auto()
    READY = auto()  # for the next bundle, or in one that no ring has yet
    SHIPPED = auto()
    SKIPPED = auto()


NEEDS_A_PERSON = tuple(State)[: tuple(State).index(State.WITHDRAWN)]


class Answer(Model):
    cve_id: str
    state: State | PassedOver
    score: float | None = None
    run_id: RunId | None = None
    detail: str = ""


class WatchedKernel(Model):
    kernel_version: Release
    # Of the newest commit of the records that brought a change.
    records_time: AwareDatetime | None
    counts: dict[State | PassedOver, int]
    blocked: tuple[str, ...]
    answers: tuple[Answer, ...]


class WatchStatus(Model):
    kernels: tuple[WatchedKernel, ...]


class WatchQuery(Asked):
    kernel_version: Release | None = None
    # Without these, the answers are those that need a person.
    cves: tuple[CveId, ...] = Field(default=(), max_length=500)
    every_cve: bool = False


class AdmitRequest(Asked):
    cves: tuple[CveId, ...] = Field(min_length=1, max_length=500)
    kernel_version: Release | None = None
    reason: str = Field(pattern=r"\S", max_length=2000)
    task_id: RunId | None = Field(None, description="The run whose success is meant.")


class Admissions(Model):
    admitted: tuple[FixAdmitted, ...]


@operation("/watch", Role.READ, reads=True)
async def get_watch(context: Context, asked: WatchQuery) -> WatchStatus:
    """The watch's one answer to each CVE on each kernel, with counts, and what holds it up."""
    return await status(context.bus, asked)


async def status(bus: Bus, asked: WatchQuery) -> WatchStatus:
    rings, cases, kernels = await Rings.load(bus), WatchedCases(bus), []
    bundles = {event.run_id: fact.bundle for event, fact in await all_requested(bus)}
    for watch in await _kernels(bus, asked.kernel_version):
        await cases.load(watch)
        # The first ring's fixes go last, since they are the newest.
        held = (rings.current.get((ring, watch.target.release)) for ring in rings.names[::-1])
        runs = (each.bundle_run for each in held if each and each.target == watch.target)
        shipped = {fix.cve_id: fix for run_id in runs for fix in bundles[run_id].fixes}
        unrecorded = watch.admitted.keys() - watch.records.keys()
        records = (*watch.records.values(), *(RecordSeen(cve_id=c, digest="") for c in unrecorded))
        answers = [_answer(record, watch, cases, shipped, rings) for record in records]
        order = {state: index for index, state in enumerate((*State, *PassedOver))}
        answers.sort(key=lambda it: (order[it.state], -(it.score or 0), it.cve_id))
        if asked.cves:
            shown = [answer for answer in answers if answer.cve_id in asked.cves]
        else:
            shown = [it for it in answers if asked.every_cve or it.state in NEEDS_A_PERSON]
        kernels.append(
            WatchedKernel(
                kernel_version=watch.target.release,
                records_time=watch.records_time,
                counts=Counter(answer.state for answer in answers),
                blocked=tuple(fact.reason for fact in watch.blocked.values()),
                answers=tuple(shown),
            )
        )
    return WatchStatus(kernels=tuple(kernels))


async def _kernels(bus: Bus, release: str | None) -> list[KernelWatch]:
    known = (await Watches.load(bus)).by_release()
    if release and release not in known:
        raise InputError(
            f"The watch has taken no record for {release}.",
            hint=f"It knows {', '.join(known) or 'no kernel'}. Add this one to its policy.",
        )
    return [watch for name, watch in sorted(known.items()) if release in (None, name)]


def _answer(
    record: RecordSeen,
    watch: KernelWatch,
    cases: WatchedCases,
    shipped: Mapping[str, BundledFix],
    rings: Rings,
) -> Answer:
    cve_id = record.cve_id
    run_id = watch.admitted[cve_id][1].case_run if cve_id in watch.admitted else record.run_id
    member = cases.member(watch, cve_id, run_id) if run_id else None
    case, fix = member.history.case if member else None, shipped.get(cve_id)
    change = watch.changed.get(cve_id) if fix and cve_id not in watch.admitted else None
    state: State | PassedOver
    if member and member.history.damage:
        state, detail = State.FAILED, member.history.damage
    elif case and case.succeeded:
        state, detail = _of_a_success(case, watch, fix, rings)
    elif record.passed_over and not run_id:
        state, detail = State.SHIPPED if fix else record.passed_over, ""
    else:
        state, detail = _of_another_case(case)
        if fix and fix.run_id != run_id:
            detail = f"The patch of run {fix.run_id} has shipped. {detail}"
    is_mended = change and change.change == "fixed_again" and case and case.succeeded
    if change and fix and fix.run_id != run_id and not is_mended:
        state, detail = State.CHANGED, change.reason
    detail = one_line(detail, 600)
    return Answer(cve_id=cve_id, state=state, score=record.score, run_id=run_id, detail=detail)


def _of_a_success(
    case: Case, watch: KernelWatch, shipped: BundledFix | None, rings: Rings
) -> tuple[State, str]:
    fix, held = bundling.bundled_fix(case), watch.held.get(case.ref.name)
    if withdrawn := rings.withdrawal_of(watch.target, fix):
        return State.WITHDRAWN, withdrawn.reason
    if shipped and shipped.patch == fix.patch:
        return State.SHIPPED, ""
    if held and held.patch_sha256 == fix.patch.sha256:
        return State.LEFT_OUT if isinstance(held, FixLeftOut) else State.WAITING, held.reason
    return (State.SHIPPED, f"As in run {shipped.run_id}.") if shipped else (State.READY, "")


def _of_another_case(case: Case | None) -> tuple[State, str]:
    if not (case and case.outcome):
        return State.OPEN, ""
    if skip := case.outcome.skip:
        return State.SKIPPED, f"{skip.reason}: {skip.summary}"
    assert case.outcome.failure is not None
    ending = State.FAILED if case.outcome.status is Status.FAILED else State.MANUAL_REQUIRED
    failure = case.outcome.failure
    detail = f"{failure.reason_code}: {failure.summary}"
    return State.CANDIDATE if case.awaited_sha256 else ending, detail


@operation("/watch/admissions", Role.RELEASE)
async def admit_fixes(context: Context, asked: AdmitRequest) -> Admissions:
    """Let the newest success of each CVE into the watch's next bundle, whatever the policy says."""
    bus, reason = context.bus, one_line(asked.reason, 2000)
    kernels, rings = await _kernels(bus, asked.kernel_version), await Rings.load(bus)
    found: list[tuple[KernelWatch, FixAdmitted]] = []
    for cve_id in dict.fromkeys(asked.cves):
        histories = await lookup.cases_named(bus.log, cve_id)
        successes = [h.case for h in histories if h.case and h.case.succeeded and not h.damage]
        successes = [case for case in successes if asked.task_id in (None, case.ref.run_id)]
        newest = {case.ref.target: bundling.bundled_fix(case) for case in successes}
        watching = [watch for watch in kernels if watch.target.fingerprint in newest]
        if not watching:
            where = asked.kernel_version or "a watched kernel"
            raise InputError(
                f"{cve_id} has no success on {where}{' in that run' * bool(asked.task_id)}.",
                hint="`livesmith watched` says where it stands. A candidate takes `livesmith "
                "approve`, and a CVE without a case takes `livesmith run`.",
            )
        for watch in watching:
            fix = newest[watch.target.fingerprint]
            _require_the_one_shown(watch, fix, successes)
            if withdrawn := rings.withdrawal_of(watch.target, fix):
                raise InputError(
                    f"This patch for {cve_id} was withdrawn: {one_line(withdrawn.reason, 600)}",
                    hint=f"If that was a mistake, run `livesmith withdraw {cve_id} --undo`.",
                )
            fact = FixAdmitted(
                target=watch.target,
                cve_id=cve_id,
                case_run=fix.run_id,
                patch_sha256=fix.patch.sha256,
                reason=reason,
            )
            found.append((watch, fact))
    for watch, fact in found:
        while True:
            try:
                await watch.append(bus, context.author, fact)
                break
            except Overtaken:
                await watch.refresh(bus)
    return Admissions(admitted=tuple(fact for _, fact in found))


def _require_the_one_shown(watch: KernelWatch, fix: BundledFix, successes: Sequence[Case]) -> None:
    """Anybody who may submit can make a newer success than the one that the person has read."""
    record = watch.records.get(fix.cve_id)
    own = (watch.target.fingerprint, record and record.run_id)
    for case in successes:
        if (case.ref.target, case.ref.run_id) == own and case.patch != fix.patch:
            raise InputError(
                f"{fix.cve_id} has one patch for {watch.target.release} in the watch's run "
                f"{case.ref.run_id}, and another in the newer run {fix.run_id}.",
                hint="Name the one that you mean with --run.",
            )
