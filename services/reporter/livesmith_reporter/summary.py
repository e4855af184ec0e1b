"""run_config.json, summary.json and summary.md."""

from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import datetime

from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout
from livesmith_contracts.codes import Stage, Status
from livesmith_contracts.events import CaseRef
from livesmith_contracts.exercise import Exercised, LineCounts
from livesmith_contracts.report import CaseSummary, InvalidId, RunConfig, Summary
from livesmith_reporter import report
from livesmith_reporter.markup import page, text
from livesmith_runtime.live_workers import Presence

OPEN = "in_progress"
_DUPLICATES_SHOWN = 20


def case_folder(run: Run, member: Member) -> str:
    several = len(run.created.settings.targets) > 1
    return f"{member.target.release}/{member.entry.name}" if several else member.entry.name


def progress_by_folder(run: Run, present: Iterable[Presence]) -> dict[str, str]:
    """What the workers say of the steps of this run that they have under way."""
    steps = {step.case: step for worker in present for step in worker.steps}
    members = (member for member in run.members if steps and member.history.ref in steps)
    return {case_folder(run, member): str(steps[member.history.ref]) for member in members}


def _invalid(run: Run) -> tuple[InvalidId, ...]:
    return tuple(
        InvalidId(line=entry.line, text=entry.invalid_text)
        for entry in run.manifest.entries
        if entry.invalid_text is not None
    )


def run_config(run: Run) -> RunConfig:
    return RunConfig(
        run_id=run.id,
        created_at=run.event.time,
        submitted_by=run.event.actor,
        livesmith_version=run.event.service_version,
        kernel_version=run.created.settings.targets[0].release,
        settings=run.created.settings,
        cves=tuple(entry.name for entry in run.manifest.entries if entry.invalid_text is None),
        duplicates=run.manifest.duplicates,
        invalid=_invalid(run),
        memory_position=run.stored.sequence,
    )


def case_summary(run: Run, member: Member, error: str | None = None) -> CaseSummary:
    case, folder = member.history.case, case_folder(run, member)
    row = CaseSummary(
        cve_id=member.entry.name,
        kernel_version=member.target.release,
        folder=folder,
        generation=case.generation if case else 1,
        stage=case.stage if case else Stage.TASK_CREATED,
        status=None,
        attempts=len(case.attempts) if case else 0,
        rewrites=len(case.rewrites) if case else 0,
    )
    if error := error or member.history.damage:
        return row.model_copy(update=report.broken_fields(run, error))
    if case is None or case.outcome is None:
        return row
    verification = case.verification
    return row.model_copy(
        update=report.outcome_fields(case, case.outcome)
        | report.exercise_fields(case)
        | {
            "verification_level": verification.level if verification else None,
            "artifact": f"{folder}/{layout.MODULE}" if report.delivered_module(case) else None,
            "candidate": f"{folder}/{layout.REVIEW_PAGE}" if case.candidate else None,
            "review": case.review,
            "revocation": case.revocation,
            "revoked_fixes": case.flags,
            "line_evidence": f"{folder}/{layout.LINE_EVIDENCE_PAGE}" if case.exercise else None,
        }
    )


def summarize(run: Run, errors: Mapping[CaseRef, str] | None = None) -> Summary:
    """`errors` has the cases whose folders could not be made."""
    cases = tuple(case_summary(run, m, (errors or {}).get(m.history.ref)) for m in run.members)
    times = [member.history.last.time for member in run.members if member.history.last]
    return summary_of(run, cases, max([run.event.time, *times]) if run.finished else None)


def summary_of(run: Run, cases: tuple[CaseSummary, ...], finished_at: datetime | None) -> Summary:
    counts = Counter(case.status or OPEN for case in cases)
    measured = [case for case in cases if headline(case)]
    exercised = Counter(case.exercised for case in measured)
    return Summary(
        run_id=run.id,
        kernel_versions=tuple(target.release for target in run.created.settings.targets),
        created_at=run.event.time,
        finished_at=finished_at,
        total=len(cases),
        counts={str(status): counts[status] for status in (*Status, OPEN)},
        cases=cases,
        duplicates=run.manifest.duplicates,
        invalid=_invalid(run),
        candidates=sum(case.candidate is not None for case in cases),
        flagged=sum(bool(case.artifact and case.revoked_fixes) for case in cases),
        exercised={str(each): exercised[each] for each in Exercised} if measured else None,
        line_counts=_together(case.line_counts for case in measured) if measured else None,
    )


def _together(counts: Iterable[LineCounts | None]) -> LineCounts:
    total: Counter[str] = Counter()
    for each in filter(None, counts):
        total.update(dict(each))
    return LineCounts(**total)


def headline(case: CaseSummary) -> str | None:
    """Only of a module that is on offer. Of any other, why it is not comes first."""
    return case.headline if case.artifact or case.candidate else None


def what_ran(summary: Summary) -> str | None:
    counts, lines = summary.exercised, summary.line_counts
    if not (counts and lines):
        return None
    total = sum(counts.values())
    return (
        f"A replaced function was entered in {total - counts[Exercised.NONE]} of {total} "
        f"{'module' if total == 1 else 'modules'}, and a changed line ran in "
        f"{counts[Exercised.CHANGED_LINES]}. Of their changed lines that have code, {lines.ran} of "
        f"{lines.ran + lines.not_run + lines.unknown} ran."
    )


def _lines_link(case: CaseSummary) -> str:
    return f" [What ran]({case.line_evidence})" if case.line_evidence else ""


def state_of(case: CaseSummary) -> str:
    """Its status, with candidates and what was revoked set apart."""
    if case.revocation or case.revoked_fixes:
        return "revoked"
    return "candidate" if case.candidate else str(case.status or OPEN)


def detail(case: CaseSummary) -> str:
    if case.status is Status.SUCCESS:
        how = ", approved" if case.review else ", rewritten" if case.rewrites else ""
        how += ", holds a revoked fix" if case.revoked_fixes else ""
        return f"level {case.verification_level}{how}"
    return case.skip_reason or case.reason_code or case.stage


def tally(summary: Summary) -> str:
    apart = {
        Status.MANUAL_REQUIRED.value: f" ({summary.candidates} to review)"
        * bool(summary.candidates),
        Status.SUCCESS.value: f" ({summary.flagged} with a revoked fix)" * bool(summary.flagged),
    }
    return ", ".join(
        f"{count} {status}{apart.get(status, '')}"
        for status, count in summary.counts.items()
        if count
    )


def markdown(summary: Summary) -> bytes:
    head = [
        f"# Run {summary.run_id}",
        "",
        f"Kernel {text(', '.join(summary.kernel_versions))}: {text(tally(summary))}.",
    ]
    if ran := what_ran(summary):
        head += ["", ran]
    others = [case for case in summary.cases if not case.candidate]
    if others:
        head += ["", "| CVE | Status | Detail | Summary |", "|---|---|---|---|"]
    for case in others:
        link = f"{case.folder}/{layout.REPORT if case.status else layout.STATE}"
        head.append(
            f"| [{text(case.folder)}]({link}) | `{case.status or OPEN}` | `{detail(case)}` "
            f"| {text(case.summary or '')}{_lines_link(case)} |"
        )
    unshown = len(summary.duplicates) - _DUPLICATES_SHOWN
    sections = {
        "Candidates for review": [
            f"- [{text(case.folder)}]({case.candidate}): {text(case.summary or '')}"
            f"{_lines_link(case)}"
            for case in summary.cases
            if case.candidate
        ],
        "Next steps": [
            f"- **{text(case.folder)}**: {text(case.next_step)}"
            for case in summary.cases
            if case.next_step and case.status is not Status.SKIPPED
        ],
        "Before you load a module": [
            "Each module replaces every livepatch that is loaded, a vendor's included. To have "
            "several fixes at once, make one module of them with `livesmith bundle`. Each report "
            "lists its module's caveats."
        ]
        * bool(summary.counts[Status.SUCCESS]),
        "Duplicates in the list": [
            f"- Line {entry.line}: {entry.cve_id}, first seen on line {entry.first_line}"
            for entry in summary.duplicates[:_DUPLICATES_SHOWN]
        ]
        + [f"- {unshown} more are in `summary.json`."] * (unshown > 0),
    }
    return page(head, sections)
