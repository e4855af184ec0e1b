"""`livesmith eval`"""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.commands.run import start
from livesmith.session import DEFAULT_WORKDIR, execute
from livesmith.submit import Submission, require_writable
from livesmith_benchmarks.evaluation import cases
from livesmith_benchmarks.evaluation.exercised import ExercisedShares
from livesmith_benchmarks.evaluation.observed import Result, observe
from livesmith_benchmarks.evaluation.scores import Evaluation, evaluate
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_resolver.inputs.cve_list import parse_list
from livesmith_runtime import files
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line


def eval(
    folder: Annotated[
        Path, typer.Argument(metavar="CASES", help="A folder with a folder for each case.")
    ],
    kernel_version: Annotated[
        str | None, typer.Option(metavar="REL", help=f"The target. Default: {DEFAULT_RELEASE}")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option("--case", metavar="NAME", help="Only these: repeat it, or use commas."),
    ] = None,
    runs: Annotated[
        list[str] | None,
        typer.Option("--run", metavar="RUN", help="Score this finished run, and build nothing."),
    ] = None,
    output: Annotated[Path, typer.Option(metavar="DIR", help="Where scores go.")] = Path("eval"),
    workdir: options.Workdir = None,
    records: options.Records = None,
    stable_git: options.StableGit = None,
    offline: options.Offline = False,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
) -> None:
    """Run a folder of cases, and score what comes of them."""
    chosen = cases.read(folder, [name for names in only or () for name in names.split(",") if name])
    workdir = workdir or DEFAULT_WORKDIR
    if runs and (records or stable_git):
        raise InputError(
            "A finished run has had its records already.",
            hint="Leave out --records and --stable-git, or --run.",
        )
    require_writable(output)
    folders = [Path(run) if Path(run).is_dir() else workdir / run for run in runs or ()]
    if not runs:
        settings = load_settings(nats_url)
        listed = "\n".join(case.cve_id for case in chosen).encode()
        with files.scratch(settings.cache / "scratch") as scratch:
            submission = Submission(
                parse_list(listed),
                listed,
                [kernel_version or DEFAULT_RELEASE],
                cases.as_sources(chosen, scratch, records, stable_git),
                workdir,
                # Only a case whose fix is to be found has anything to ask the web.
                offline or all(case.patch for case in chosen),
            )
            folders = [execute(start(settings, submission))[1]]
    observed = observe(chosen, folders, kernel_version)
    scored = [seen.case for seen in observed]
    not_run = sorted({case.name for case in chosen} - {case.name for case in scored})
    evaluation = evaluate(cases.version(folder, scored), observed, not_run)
    written = evaluation.write(output)
    if as_json:
        console.print_json(evaluation.summary.model_dump(mode="json"))
    else:
        _show(evaluation)
    console.say(f"The scores are in {written}")
    raise typer.Exit(0 if evaluation.is_well else 1)


def _table(headers: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    if rows:
        console.print_table(headers, ([one_line(str(cell), 300) for cell in row] for row in rows))
        print()


def _show_what_ran(ran: ExercisedShares) -> None:
    groups = [*ran.by_subsystem.items(), ("all", ran.overall)] if ran.overall else []
    _table(
        ("Subsystem", "Successes", "Function entered", "Changed line ran"),
        [
            (
                name,
                each.successes,
                f"{each.function_entered} ({each.function_entered_share:.0%})",
                f"{each.changed_line_ran} ({each.changed_line_ran_share:.0%})",
            )
            for name, each in groups
        ],
    )
    if ran.unrecorded:
        print(f"Successes with no record of what ran, which no share counts: {ran.unrecorded}.")


def _show(evaluation: Evaluation) -> None:
    summary, total = evaluation.summary, evaluation.summary.outcomes
    _table(
        ("Case", "Result", "Attempts", "Rewrites"),
        [
            (case.case_id, case.result, case.attempts, ", ".join(case.strategies))
            for case in evaluation.cases
            if case.result is not Result.MISS
        ],
    )
    _table(
        ("Miss", "Cause", "Attempts", "Detail"),
        [(miss.case_id, miss.cause, miss.attempts, miss.detail) for miss in summary.misses],
    )
    _table(
        ("For review", "Result", "Review", "Concerns"),
        [(r.case_id, r.result, r.status, ", ".join(r.concerns)) for r in summary.review],
    )
    _table(
        ("Metric", "Value", "Right"),
        [
            (name, "-", s.note) if s.note else (name, s.value, f"{s.right} of {s.counted}")
            for stage in evaluation.by_stage.values()
            for name, s in stage.items()
        ],
    )
    _table(
        ("Not as labelled", "Expected", "Got"),
        [
            (case.case_id, case.expected_status, case.actual_status)
            for case in evaluation.cases
            if case.expected_status not in (None, case.actual_status)
        ],
    )
    _show_what_ran(summary.exercised)
    attempts = f", in {total.average_attempts} attempts on average" if total.reached else ""
    print(f"{total.reached} of {total.cases} are built, audited, loaded and unloaded{attempts}.")
    print(
        f"Successes: {total.successes} ({total.approved} by approval). "
        f"Candidates: {total.candidates}. Pinned: {total.pinned}. Misses: {total.misses}."
    )
    if summary.not_run:
        print(f"Not in the run, and not counted: {len(summary.not_run)}.")
