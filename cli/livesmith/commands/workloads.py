"""`livesmith workloads`"""

from typing import TYPE_CHECKING, Annotated

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.session import execute
from livesmith_kernel import target as targets
from livesmith_kernel.target import DEFAULT_RELEASE, Target
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings, load_settings
from livesmith_runtime.text import first_few, printable
from livesmith_verifier.workloads import disks, library
from livesmith_verifier.workloads.library import Workload

# `measure` and `plan` load asyncssh, so they are imported where they are used.
if TYPE_CHECKING:
    from livesmith_verifier.workloads.measure import Measured, Measurements

app = typer.Typer(no_args_is_help=True, help="List, measure and try the verifier's workloads.")


def _target(release: str, settings: Settings) -> Target:
    from livesmith_verifier.workloads import plan

    if (target := targets.find(settings.cache, release)) is None:
        raise InputError(
            f"The target {release} is not prepared.",
            hint=f"Run `livesmith target prepare {release}`, or give --kernel-version.",
        )
    if why := plan.obstacle(target, settings):
        raise InputError(
            f"No workload can run on {release}: {why}.",
            hint="docs/workloads.md says what they need.",
        )
    return target


def _row(workload: Workload, target: Target, settings: Settings) -> dict[str, object]:
    from livesmith_verifier.workloads import measure

    measured = measure.recall(workload, target, settings)
    state, why, seconds, functions = "not_measured", None, None, None
    if off := workload.lacks(target):
        state, why = "does_not_apply", f"The kernel lacks {first_few(off, 3)}."
    elif measured and measured.measurement.set_aside:
        state, why = "set_aside", measured.measurement.set_aside
    elif measured:
        state, seconds = "usable", round(measured.measurement.seconds_in_a_case, 1)
        functions = measured.reach_file.read_bytes().count(b"\n")
    known = {"state": state, "reason": why, "seconds": seconds, "functions": functions}
    return {"name": workload.name, "about": workload.about, **known}


def _show(target: Target, settings: Settings, as_json: bool) -> None:
    rows = [_row(workload, target, settings) for workload in library.load(settings)]
    if as_json:
        console.print_json(rows)
        return
    columns = ("name", "state", "seconds", "functions")
    cells = (
        [*(str(row[key] or "") for key in columns), str(row["reason"] or row["about"])]
        for row in rows
    )
    console.print_table(("Workload", "State", "Seconds", "Functions", "About"), cells)


@app.command("list")
def list_workloads(
    kernel_version: options.Target = DEFAULT_RELEASE, as_json: options.Json = False
) -> None:
    """Show each workload, with what it costs a case and how many functions it reaches."""
    settings = load_settings()
    _show(_target(kernel_version, settings), settings, as_json)


@app.command("measure")
def measure_workloads(
    kernel_version: options.Target = DEFAULT_RELEASE, as_json: options.Json = False
) -> None:
    """Record what each workload reaches, which a target's first case would otherwise wait for."""
    settings = load_settings()
    target = _target(kernel_version, settings)
    execute(measure_all(target, settings))
    _show(target, settings, as_json)


async def measure_all(target: Target, settings: Settings) -> "Measurements":
    from livesmith_verifier.workloads import plan

    measurements, workloads = await with_tools(target, settings), plan.applicable(target, settings)
    with console.Bars().task(f"measure {len(workloads)} workloads", len(workloads)) as advance:
        await measurements.of_all(workloads, advance)
    return measurements


async def with_tools(target: Target, settings: Settings) -> "Measurements":
    from livesmith_verifier.workloads import measure, plan

    with console.still("fetching the workloads' tools"):
        tools = await disks.tools(plan.applicable(target, settings), settings)
    return measure.Measurements(target, tools, settings)


@app.command("try")
def try_workloads(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Names, or globs.")],
    kernel_version: options.Target = DEFAULT_RELEASE,
) -> None:
    """Measure these workloads again on the unpatched kernel, and show what they print."""
    settings = load_settings()
    target = _target(kernel_version, settings)
    known = {workload.name: workload for workload in library.load(settings)}
    asked = [known[name] for name in library.matching(known, names)]

    async def work() -> bool:
        measurements = await with_tools(target, settings)
        all_usable = True
        for workload in asked:
            if off := workload.lacks(target):
                print(f"{workload.name} does not apply: the kernel lacks {first_few(off, 3)}.")
                all_usable = False
            else:
                all_usable &= _print(await measurements.of(workload, again=True))
        return all_usable

    raise typer.Exit(0 if execute(work()) else 1)


def _print(measured: "Measured") -> bool:
    name, found = measured.workload.name, measured.measurement
    for phase, text in found.expected.items():
        print(f"-- {name}: {phase}, in {' s, then '.join(map(str, found.seconds[phase]))} s")
        print("\n".join(map(printable, text.splitlines())))
    if found.set_aside:
        print("\n".join(map(printable, f"{name} is set aside. {found.set_aside}".splitlines())))
    else:
        print(f"{name} is steady, and would add {found.seconds_in_a_case:.1f} s to a case.")
    return not found.set_aside
