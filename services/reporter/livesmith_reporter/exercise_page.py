"""line_evidence.md, and the sentences about the VM that the other pages have too."""

from livesmith_contracts.case import Case
from livesmith_contracts.caveats import never_ran
from livesmith_contracts.exercise import Exercise, LineEvidence, WorkloadRun
from livesmith_reporter.marked_diff import with_gutter
from livesmith_reporter.markup import WHOLE, block, page, paragraphs, table, text

RESULTS = {
    "same": "same as without the livepatch",
    "different": "differs under the livepatch",
    "set_aside": "set aside",
    "unfinished": "did not finish",
}
_METHODS = {
    "emulator": " Lines were watched through the emulator's log of the code that it ran.",
    "kprobes": " Lines were watched with kprobes.",
}


def counted(exercise: Exercise) -> str:
    lines = exercise.lines
    unknown = f", {lines.unknown} could not be watched" if lines.unknown else ""
    return (
        f"Changed lines: {lines.ran} ran, {lines.not_run} did not run{unknown}, and "
        f"{lines.no_code} had no code. Comments, blank lines and removed lines are not counted."
        f"{_METHODS[exercise.method] if exercise.method else ''}"
    )


def differing(exercise: Exercise | None) -> list[WorkloadRun]:
    return [run for run in (exercise.workloads if exercise else ()) if run.result == "different"]


def sentence(run: WorkloadRun) -> str:
    return run.detail.partition("\n")[0]


def output_diff(run: WorkloadRun) -> list[str]:
    rest = run.detail.partition("\n")[2].strip("\n")
    return [line.expandtabs(4) for line in rest.split("\n")] if rest else []


def differences(exercise: Exercise | None) -> list[str]:
    parts = []
    for run in differing(exercise):
        said = f"**The workload {text(run.name)} {RESULTS[run.result]}.**"
        parts.append([f"{said} {text(sentence(run), WHOLE)}".rstrip()])
        parts.append(block(lines) if (lines := output_diff(run)) else [])
    return paragraphs(*parts)


def changed_lines(exercise: Exercise, patch: bytes, evidence: LineEvidence | None) -> list[str]:
    return paragraphs([counted(exercise)], block(with_gutter(patch, evidence)))


def workloads(exercise: Exercise) -> list[str]:
    rows = (
        (run.name, RESULTS[run.result], "" if run.result == "different" else run.detail)
        for run in exercise.workloads
    )
    return table(("Workload", "Result", "Detail"), rows) or ["No workload ran."]


def exercise_page(case: Case, patch: bytes, evidence: LineEvidence | None) -> bytes:
    exercise, verification = case.exercise, case.verification
    assert exercise is not None and verification is not None
    unrun = never_ran(exercise)
    head = paragraphs(
        [f"# What ran of {case.ref.name} on {text(case.submitted.target.release)}"],
        ["**The module failed in the VM.**"] * (verification.result == "failed"),
        [text(exercise.headline, WHOLE)],
        [f"**{text(unrun, WHOLE)}**"] if unrun else [],
    )
    fixes = case.inputs.bundle.fixes if case.inputs.bundle else ()
    alone = ((fix.cve_id, fix.run_id, fix.headline or "Not recorded.") for fix in fixes)
    return page(
        head,
        {
            "Differences": differences(exercise),
            "The changed lines": changed_lines(exercise, patch, evidence),
            "Workloads": workloads(exercise),
            "Each fix on its own": table(("Fix", "Run", "What ran then"), alone),
        },
    )
