"""Decides whether the livepatch is to blame for what went wrong in a workload, by repeating it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_contracts.exercise import LineEvidence, WorkloadRun
from livesmith_runtime.text import one_line
from livesmith_verifier import line_evidence
from livesmith_verifier.job import VerifyJob
from livesmith_verifier.observations import Observations
from livesmith_verifier.workloads import outputs
from livesmith_verifier.workloads.control_run import UnpatchedKernelComplains
from livesmith_verifier.workloads.outputs import Output
from livesmith_verifier.workloads.plan import Plan

# A workload is blamed if it differs in two of at most three runs.
_TO_BLAME, _MOST_RUNS = 2, 3
_COMPLAINTS = (ReasonCode.KERNEL_WARNING, ReasonCode.KERNEL_CRASH)


class Printed(Protocol):
    printed: dict[str, list[Output]]
    finished: bool


@dataclass(frozen=True)
class Run:
    """The livepatch's time in one VM."""

    plan: Plan
    seen: Observations
    finding: Finding | None
    workloads: Printed
    evidence: LineEvidence

    @property
    def has_own_finding(self) -> bool:
        """One that does not rest on what a workload printed."""
        return self.finding is not None and self.finding.code is not ReasonCode.WORKLOAD_FAILED

    def differences(self, plan: Plan) -> dict[str, list[Output]]:
        printed = self.workloads.printed
        names = (each.name for each in plan.workloads if each.name in printed)
        found = {name: outputs.differing(printed[name], plan.expected[name]) for name in names}
        return {name: different for name, different in found.items() if different}


@dataclass(frozen=True)
class Verdict:
    run: Run
    finding: Finding | None
    workloads: tuple[WorkloadRun, ...]
    review: tuple[str, ...] = ()


class Vms(Protocol):
    transcript: list[str]

    async def patched(self, plan: Plan) -> Run: ...

    async def unpatched(self, plan: Plan) -> Plan: ...


async def settle(vms: Vms, plan: Plan, job: VerifyJob) -> Verdict:
    run = await vms.patched(plan)
    complained = run.finding is not None and run.finding.code in _COMPLAINTS
    differed = bool(run.differences(plan)) and not run.has_own_finding
    if not plan.workloads or not (complained or differed):
        return _verdict(run, run.differences(plan), job)
    try:
        if run.finding and complained and run.seen.taint_before is None:
            raise UnpatchedKernelComplains(run.finding.summary)
        vms.transcript.append("\nThe same workloads are run in another VM, without the livepatch.")
        plan = await vms.unpatched(plan)
    except UnpatchedKernelComplains as complaint:
        why = f"The kernel complained beside it without the livepatch too: {complaint}"
        return await _without(vms, plan, {each.name: why for each in plan.workloads}, job)
    if complained:  # even once is too often
        return _verdict(run, run.differences(plan), job)
    return await _repeated(vms, run, plan, job)


async def _repeated(vms: Vms, run: Run, plan: Plan, job: VerifyJob) -> Verdict:
    """`plan` expects what the VM without the livepatch has just printed."""
    so_far = run.differences(plan)
    times = Counter([*so_far])
    for _ in range(_MOST_RUNS - 1):
        vms.transcript.append("\nThe livepatch is tried again, in another VM.")
        run = await vms.patched(plan)
        times.update([*run.differences(plan)])
        so_far |= run.differences(plan)
        if run.has_own_finding or max(times.values(), default=_TO_BLAME) >= _TO_BLAME:
            break
    blamed = {
        name: found
        for name, found in run.differences(plan).items()
        if times[name] >= _TO_BLAME and found[0].moment != outputs.BEFORE_LOADING
    }
    unsteady = {
        name: f"It is not steady. {_described(plan, name, found)}"
        for name, found in so_far.items()
        if name not in blamed
    }
    if run.finding and not (run.has_own_finding or blamed):  # a hang has cut the last run short
        return await _without(vms, plan, unsteady, job)
    return _verdict(run, blamed, job, unsteady)


async def _without(vms: Vms, plan: Plan, reasons: Mapping[str, str], job: VerifyJob) -> Verdict:
    vms.transcript.append(f"\nThe livepatch is tried in another VM, without {', '.join(reasons)}.")
    return await settle(vms, plan.without(reasons), job)


def _described(plan: Plan, name: str, found: list[Output]) -> str:
    first = found[0]
    lines = outputs.diff(plan.expected[name][first.phase], first.text)
    return "\n".join([f"Its `{first.phase}` printed something else {first.moment}:", *lines])


def _sentence(name: str, detail: str, found: list[Output]) -> str:
    """An approval is matched by these words, so they end with a digest of all that differed."""
    whole = digest(repr(sorted({(output.phase, output.text) for output in found})).encode())
    start = one_line(f"The workload {name} differs from the unpatched kernel. {detail}", 500)
    return f"{start} (difference {whole[:12]})"


def _verdict(
    run: Run,
    blamed: Mapping[str, list[Output]],
    job: VerifyJob,
    unsteady: Mapping[str, str] | None = None,
) -> Verdict:
    aside = {**run.plan.set_aside, **(unsteady or {})}
    details = {name: _described(run.plan, name, found) for name, found in blamed.items()}
    results = [WorkloadRun(name=name, result="set_aside", detail=aside[name]) for name in aside]
    for name in (each.name for each in run.plan.workloads if each.name not in aside):
        if name in blamed:
            results.append(WorkloadRun(name=name, result="different", detail=details[name]))
        else:
            is_whole = run.workloads.finished and not run.has_own_finding
            results.append(WorkloadRun(name=name, result="same" if is_whole else "unfinished"))
    if run.finding or not blamed:
        return Verdict(run, run.finding, tuple(results))
    said = {name: _sentence(name, details[name], found) for name, found in blamed.items()}
    # A new check may rightly refuse what was allowed. That cannot be why only old objects differ.
    may_be_meant = line_evidence.may_have_refused(run.evidence)
    for name, found in blamed.items():
        is_doubt = may_be_meant and any(output.is_all_new for output in found)
        if not is_doubt or not (job.accepted is None or said[name] in job.accepted):
            finding = Finding(code=ReasonCode.WORKLOAD_FAILED, summary=said[name])
            return Verdict(run, finding, tuple(results))
    return Verdict(run, None, tuple(results), tuple(said.values()) if job.accepted is None else ())
