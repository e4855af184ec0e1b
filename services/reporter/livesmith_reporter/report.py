"""report.json and the records around it, from one generation of a case."""

from dataclasses import dataclass
from typing import Any

from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout
from livesmith_contracts.advice import Excerpt
from livesmith_contracts.analysis import ChangeUnits, PatchIR
from livesmith_contracts.audit import Audit
from livesmith_contracts.case import Attempt, Case, Transition
from livesmith_contracts.caveats import caveats
from livesmith_contracts.codes import FailureCategory, ReasonCode, Stage, Status
from livesmith_contracts.decisions import Outcome
from livesmith_contracts.events import AttemptPrepared, BuildSucceeded
from livesmith_contracts.evidence import Module
from livesmith_contracts.exercise import LineEvidence
from livesmith_contracts.report import (
    Artifact,
    AttemptRecord,
    BundleMember,
    Candidate,
    Report,
    Reproducibility,
    State,
)
from livesmith_contracts.resolution import Resolution
from livesmith_reporter import advice
from livesmith_reporter.rounds import Rewriting, failure_of
from livesmith_runtime.text import one_line

_BUNDLE_AGAIN = " A bundle is never retried: ask for it again with `livesmith bundle`."


@dataclass(frozen=True)
class Documents:
    """The blobs of a case that its report quotes."""

    resolution: Resolution | None
    patch_ir: PatchIR | None
    units: ChangeUnits | None
    audit: Audit | None = None
    rounds: tuple[Rewriting, ...] = ()
    line_evidence: LineEvidence | None = None
    # Of a candidate: the unpatched source of what its patch changes.
    excerpts: tuple[Excerpt, ...] = ()


def title_of(resolution: Resolution | None) -> str | None:
    commits = resolution.selected if resolution else ()
    return (resolution and resolution.metadata.title) or (commits[0].title if commits else None)


def exercise_fields(case: Case) -> dict[str, Any]:
    """What report.json, summary.json and a bundle's manifest all say of how much ran."""
    if (exercise := case.exercise) is None:
        return {}
    return {
        "exercised": exercise.exercised,
        "headline": exercise.headline,
        "line_counts": exercise.lines,
    }


def bundled_fixes(case: Case) -> tuple[BundleMember, ...]:
    return tuple(map(BundleMember.of, case.inputs.bundle.fixes if case.inputs.bundle else ()))


def delivered_module(case: Case) -> Module | None:
    """Only a success has one."""
    if case.outcome and case.outcome.status is Status.SUCCESS:
        build = case.attempts[-1].build
        assert isinstance(build, BuildSucceeded)
        return build.module
    return None


def outcome_fields(case: Case, outcome: Outcome) -> dict[str, Any]:
    """What both report.json and summary.json say of an ending."""
    if outcome.failure:
        failure = outcome.failure
        return {
            "status": outcome.status,
            "failure_category": failure.category,
            "reason_code": failure.reason_code,
            "summary": failure.summary,
            "next_step": failure.next_step + (_BUNDLE_AGAIN if case.inputs.bundle else ""),
        }
    if outcome.skip:
        skip = outcome.skip
        return {
            "status": outcome.status,
            "skip_reason": skip.reason,
            "summary": skip.summary,
            "next_step": skip.next_step,
        }
    module, verification = delivered_module(case), case.verification
    assert module is not None and verification is not None
    names = ", ".join(function.name for function in module.functions)
    does = f"Replaces {one_line(names, 200)}" if names else "Runs callbacks"
    checked = " The functional check saw the fix come and go." if verification.level == 4 else ""
    if verification.upgrade:
        checked += f" It also took over from {verification.upgrade.previous_name}."
    does += f" in {one_line(', '.join(module.objects), 200)}."
    if case.exercise:  # ahead of the names, so that a shortened summary keeps it
        summary = f"{case.exercise.headline}{checked} {does}"
    else:  # as the reports of release 0.1.0 have it
        summary = f"{does} It loaded, took effect and unloaded.{checked}"
    if case.flags:
        revoked = ", ".join(dict.fromkeys(flag.cve_id for flag in case.flags))
        return {
            "status": outcome.status,
            "summary": f"Do not load it: its fix for {revoked} was revoked. {summary}",
            "next_step": "Replace it wherever it is loaded. `livesmith bundle --add` makes the "
            "next one, with a mended fix or with --drop CVE.",
        }
    return {"status": outcome.status, "summary": _as_rewritten(case) + summary}


def _as_rewritten(case: Case) -> str:
    """It comes first, so that no shortened summary loses it."""
    review = case.review
    where = f" in run {review.run_id}" if review and review.run_id else ""
    who = f"{one_line(review.reviewer)}{where}" if review else ""
    if not case.is_rewritten:
        return f"Approved by {who}. " if review else ""
    how = ", ".join(dict.fromkeys(made.strategy for made in case.rewrites))
    approved = f", and approved by {who}" if review else ""
    return f"The fix was rewritten for this kernel ({how}){approved}. "


def broken_fields(run: Run, error: str) -> dict[str, Any]:
    """Stands in for an ending that cannot be shown with its evidence, a success included."""
    return {
        "status": Status.FAILED,
        "failure_category": FailureCategory.ENV_MISSING,
        "reason_code": ReasonCode.INTERNAL_ERROR,
        "summary": f"The report could not be made from the log: {one_line(error)}",
        "next_step": f"events.jsonl has what was recorded. Try `livesmith replay {run.id}`; "
        "if that gives the same, submit this CVE in a new run.",
    }


def full_report(run: Run, member: Member, case: Case, documents: Documents) -> Report:
    assert case.outcome is not None
    resolution, module = documents.resolution, delivered_module(case)
    commits = resolution.selected if resolution else ()
    last = case.attempts[-1] if case.attempts else None
    patch = last.prepared.patch if last and isinstance(last.prepared, AttemptPrepared) else None
    reproducibility = _reproducibility(run, member).model_copy(
        update={
            "build": last.build.environment if last and last.build else None,
            "vm": last.verify.environment if last and last.verify else None,
            "original_patch_sha256": case.original_patch and case.original_patch.sha256,
            "final_patch_sha256": patch and patch.sha256,
        }
    )
    return Report(
        cve_id=case.ref.name,
        title=title_of(resolution),
        run_id=run.id,
        generation=case.generation,
        kernel_version=member.target.release,
        **outcome_fields(case, case.outcome),
        failure_reason=case.outcome.failure.summary if case.outcome.failure else None,
        caveats=caveats(case, documents.audit, resolution),
        sources=resolution.sources if resolution else (),
        selected_commit=commits[0] if commits else None,
        commits=commits,
        patch_ir=documents.patch_ir,
        change_units=documents.units.units if documents.units else (),
        attempts=tuple(attempt_record(attempt, case) for attempt in case.attempts),
        final_patch=layout.attempt_patch(last.index) if last and patch else None,
        artifact=artifact(module) if module else None,
        audit=documents.audit,
        verification=case.verification,
        decisions=case.decisions,
        reproducibility=reproducibility,
        trace_id=case.traceparent.split("-")[1],
        rewrites=tuple(rewriting.record() for rewriting in documents.rounds),
        candidate=_candidate(case),
        review=case.review,
        advice=advice.record(case),
        revocation=case.revocation,
        revoked_fixes=case.flags,
        precedents=case.precedents,
        **exercise_fields(case),
        line_evidence=layout.LINE_EVIDENCE_PAGE if case.exercise else None,
        fixes=bundled_fixes(case),
    )


def minimal_report(run: Run, member: Member, error: str) -> Report:
    fields = broken_fields(run, error)
    return Report(
        cve_id=member.entry.name,
        run_id=run.id,
        kernel_version=member.target.release,
        **fields,
        failure_reason=fields["summary"],
        reproducibility=_reproducibility(run, member),
        projection_error=one_line(error),
    )


def _reproducibility(run: Run, member: Member) -> Reproducibility:
    return Reproducibility(
        livesmith_version=run.event.service_version,
        target=member.target,
        command=f"livesmith run --cves FILE --kernel-version {member.target.release} --fixes DIR, "
        f"with {layout.ORIGINAL_PATCH} as DIR/{member.entry.name}.patch",
    )


def _candidate(case: Case) -> Candidate | None:
    if case.candidate is None:
        return None
    return Candidate(
        review_page=layout.REVIEW_PAGE,
        patch=layout.CANDIDATE_PATCH,
        module=artifact(case.candidate, layout.CANDIDATE_MODULE),
        to_judge=case.doubts,
    )


def artifact(module: Module, path: str = layout.MODULE) -> Artifact:
    return Artifact(
        path=path,
        name=module.name,
        sha256=module.blob.sha256,
        size=module.blob.size,
        modinfo=module.modinfo,
        functions=module.functions,
    )


def attempt_record(attempt: Attempt, case: Case | None = None) -> AttemptRecord:
    prepared, build, n = attempt.prepared, attempt.build, attempt.index
    applied = prepared if isinstance(prepared, AttemptPrepared) else None
    built = build if isinstance(build, BuildSucceeded) else None
    before = case.attempts[n - 2] if case and n > 1 else None
    led_here = before.rounds[-1].planned.decision if before else None
    made = applied.decision if applied else led_here
    after = attempt.advice or (attempt.rounds[-1].planned if attempt.rounds else None)
    follows_a_patch = before and before.prepared.patch
    return AttemptRecord(
        attempt_index=n,
        reason=made.reason if made else "The original fix is tried as it is.",
        input_patch=layout.attempt_patch(n - 1) if follows_a_patch else layout.ORIGINAL_PATCH,
        output_patch=layout.attempt_patch(n) if prepared.patch else None,
        build_log=layout.build_log(n) if build else None,
        compiled_objects=built.compiled_objects if built else (),
        from_cache=built.from_cache if built else False,
        module=built.module if built else None,
        result=(attempt.verify or build or prepared).type,
        failure=failure_of(attempt),
        decision=after.decision if after else made,
        audit=layout.attempt_audit(n) if build and build.audit else None,
        plan=layout.round_file(n, layout.REWRITE_PLAN) if before else None,
    )


def state(case: Case) -> State:
    transitions, outcome = case.transitions, case.outcome
    if outcome:
        written = Transition(
            stage=Stage.REPORT_WRITTEN,
            timestamp=transitions[-1].timestamp,
            reason="projected from the log",
            evidence=(layout.REPORT,),
        )
        transitions += (written,)
    return State(
        cve_id=case.ref.name,
        generation=case.generation,
        stage=transitions[-1].stage,
        attempt=len(case.attempts),
        status=outcome.status if outcome else None,
        last_error=outcome.failure.summary if outcome and outcome.failure else None,
        artifact=layout.MODULE if delivered_module(case) else None,
        transitions=transitions,
    )
