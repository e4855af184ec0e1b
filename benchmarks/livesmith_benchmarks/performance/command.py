"""`livesmith bench`"""

from pathlib import Path
from typing import Annotated

import typer

from livesmith import console
from livesmith.commands import knowledge, options
from livesmith.commands.target import prepare_release
from livesmith.demo.fixes import load_demo
from livesmith.session import execute
from livesmith_benchmarks.performance import checkouts
from livesmith_benchmarks.performance.figures import mismatches, table_rows
from livesmith_benchmarks.performance.parts import ON_FIXES, ON_THE_SUITE, Inputs, Part, measure
from livesmith_runtime import files
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings


def bench(
    only: Annotated[
        list[Part] | None, typer.Option(help="Measure only this part; may be repeated.")
    ] = None,
    as_json: options.Json = False,
    baseline: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Time the same commands in this other checkout too."),
    ] = None,
    fixes: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Fixes, as CVE-….patch, for `headers` and `batch`."),
    ] = None,
    records: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A checkout of vulns.git, for `triage`.")
    ] = None,
    questions: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Measure search instead, on these questions in JSONL."),
    ] = None,
    kernel_version: Annotated[
        str | None,
        typer.Option(metavar="REL", help="The target for --fixes, --records or --questions."),
    ] = None,
    hosts: Annotated[
        int | None,
        typer.Option(min=1, max=10**6, help="Measure the server instead, with this many hosts."),
    ] = None,
    check_ins: Annotated[
        int | None,
        typer.Option(min=1, help="How many of --hosts check in, in each phase. Default: all."),
    ] = None,
) -> None:
    """Measure builds, commands, and the services on a long log. Takes over an hour on two cores."""
    if hosts or check_ins:
        if not hosts or only or baseline or fixes or records or questions or kernel_version:
            raise InputError(
                "--hosts measures check-ins, and --check-ins goes only with it.",
                hint="Measure the other parts in a separate command.",
            )
        return _measure_fleet(hosts, check_ins or hosts, as_json)
    if questions and (only or baseline or fixes or records):
        raise InputError(
            "--questions measures search, and the other options are for builds and commands.",
            hint="Measure them in separate commands.",
        )
    if questions:
        raise typer.Exit(_measure_search(questions, kernel_version, as_json))
    if kernel_version and not (fixes or records):
        raise InputError(
            "The benchmark's own patches are for one kernel.",
            hint="Leave out --kernel-version, or give --fixes, --records or --questions.",
        )
    parts = _chosen(set(only or ()), fixes, records)
    checkouts.pythons(baseline)  # a wrong folder is refused before anything takes time
    settings, bars = load_settings().model_copy(update={"result_cache": False}), console.Bars()
    debian = prepare_release(load_demo().release, settings, bars)
    target = prepare_release(kernel_version, settings, bars) if kernel_version else debian
    figures = execute(measure(parts, Inputs(debian, target, fixes, records, baseline), settings))
    if as_json:
        console.print_json(figures.model_dump(mode="json"))
    else:
        console.print_table(("Figure", "Value"), table_rows(figures))
    raise typer.Exit(bool(mismatches(figures)))


def _chosen(only: set[Part], fixes: Path | None, records: Path | None) -> set[Part]:
    """By default, every part that has its inputs, except for the Makefile's targets."""
    chosen = set(ON_THE_SUITE)
    needs = (("--fixes", fixes, ON_FIXES), ("--records", records, {Part.TRIAGE}))
    for option, given, parts in needs:
        if given:
            chosen |= parts
        elif lacking := only & parts:
            raise InputError(f"`{min(lacking)}` has nothing to measure.", hint=f"Give {option}.")
    return only or chosen


def _measure_fleet(hosts: int, check_ins: int, as_json: bool) -> None:
    from livesmith_benchmarks.performance import fleet

    settings = load_settings()
    with files.scratch(settings.cache / "bench") as folder:
        costs = execute(fleet.fleet_costs(hosts, check_ins, 60, settings, folder))
    if as_json:
        console.print_json(costs.model_dump(mode="json"))
    else:
        headers = (name.replace("_", " ").capitalize() for name in fleet.Phase.model_fields)
        console.print_table(("Phase", *headers), costs.rows())
        reporter, nats = costs.reporter_peak_megabytes, costs.nats_peak_megabytes
        print(f"\nPeak memory: the reporter {reporter} MB, and nats-server {nats} MB.")


def _measure_search(file: Path, kernel_version: str | None, as_json: bool) -> bool:
    """Whether an invented symbol got through."""
    from livesmith_benchmarks.performance import retrieval

    questions = retrieval.read_questions(file)
    with (
        knowledge.open_searcher(kernel_version, offline=False) as searcher,
        console.Bars().task(f"ask {len(questions)} questions", len(questions)) as advance,
    ):
        figures = retrieval.measure(searcher, questions, advance)
    for note in figures.notes:
        console.say(note)
    if as_json:
        console.print_json(figures.model_dump(mode="json"))
    else:
        headers = ("Method", "Questions", "Count", "Hit@3", "Hit@5", "MRR")
        console.print_table(headers, ([*map(str, vars(s).values())] for s in figures.scores))
        rest = figures.model_dump(mode="json", exclude={"scores", "missed", "notes"})
        rows = ((name.replace("_", " ").capitalize(), str(value)) for name, value in rest.items())
        console.print_table(("Figure", "Value"), rows)
    return bool(figures.invented_symbols)
