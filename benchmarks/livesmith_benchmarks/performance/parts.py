"""The parts of the benchmark, and what each is given."""

import os
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path

from livesmith import console
from livesmith_benchmarks.performance import compare, make_targets, scale, simulate, suite, system
from livesmith_benchmarks.performance.batch import batch
from livesmith_benchmarks.performance.checkouts import installations
from livesmith_benchmarks.performance.command_times import start_up, triage
from livesmith_benchmarks.performance.figures import Figures
from livesmith_benchmarks.performance.header_fixes import header_fixes, plain_build_seconds
from livesmith_builder.build import Builder
from livesmith_contracts.codes import StepName
from livesmith_kernel.patch import parse, to_text
from livesmith_kernel.target import Target
from livesmith_runtime import environment, files
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings


class Part(StrEnum):
    FLOOR = auto()
    COLD = auto()
    SCALING = auto()
    STOCK = auto()
    LOG = auto()
    COMMANDS = auto()
    HEADERS = auto()
    BATCH = auto()
    TRIAGE = auto()
    QUICK = auto()
    TEST = auto()
    DEMO = auto()


ON_THE_SUITE = {Part.FLOOR, Part.COLD, Part.SCALING, Part.STOCK, Part.LOG, Part.COMMANDS}
ON_FIXES = {Part.HEADERS, Part.BATCH}
_MAKE_TARGETS = (Part.QUICK, Part.TEST, Part.DEMO)


@dataclass(frozen=True)
class Inputs:
    debian: Target  # the suite's kernel
    target: Target  # the kernel that the fixes and the records are tried on
    fixes: Path | None
    records: Path | None
    baseline: Path | None


async def measure(parts: set[Part], given: Inputs, settings: Settings) -> Figures:
    with_headers, plain = _read_fixes(given.fixes) if given.fixes else ({}, {})
    figures, pool = Figures(machine=_machine()), settings.cache / "bench"
    if parts & ON_THE_SUITE:
        figures = await _on_the_suite(parts, given.debian, given.baseline, settings)
    release, make, more = given.target.release, {}, dict[str, object]()
    if Part.HEADERS in parts and with_headers:
        with files.scratch(pool) as folder:
            builder, plan = Builder(settings, folder), suite.load_suite()
            ordinary = await suite.real_fixes(plan, given.debian, settings, console.Bars())
            seconds = await plain_build_seconds(given.debian, ordinary, builder)
            more["headers"] = await header_fixes(
                given.target, with_headers, seconds, builder, settings
            )
    if Part.BATCH in parts and plain:
        with files.scratch(pool) as folder:
            installed = installations(given.baseline, settings, folder)
            more["batch"] = await batch(installed, release, plain)
    if Part.TRIAGE in parts and given.records:
        with files.scratch(pool) as folder:
            installed = installations(given.baseline, settings, folder)
            more["triage"] = await triage(installed, release, given.records)
    for part in (part for part in _MAKE_TARGETS if part in parts):
        with console.Bars().task(f"make {part}"), files.scratch(pool) as folder:
            make[str(part)] = await make_targets.timed(part, given.baseline, folder)
    return figures.model_copy(update={**more, "make": make})


def _read_fixes(folder: Path) -> tuple[dict[str, bytes], dict[str, bytes]]:
    """Those that change a header, and the others."""
    fixes = {file.stem: file.read_bytes() for file in sorted(folder.glob("CVE-*.patch"))}
    if not fixes:
        raise InputError(f"{folder} holds no fixes.", hint="Name each file CVE-….patch.")
    with_headers = {
        name: patch
        for name, patch in fixes.items()
        if any(file.path.endswith(".h") for file in parse(to_text(patch)))
    }
    return with_headers, {name: fixes[name] for name in fixes if name not in with_headers}


def _machine() -> str:
    return f"{environment.operating_system()}, {len(os.sched_getaffinity(0))} cores"


async def _on_the_suite(
    parts: set[Part], debian: Target, baseline: Path | None, settings: Settings
) -> Figures:
    plan, bars, pool = suite.load_suite(), console.Bars(), settings.cache / "bench"
    fixes = await suite.real_fixes(plan, debian, settings, bars)
    # One plain fix and one that is rewritten, of which long runs are copies.
    originals = dict([next(iter(fixes.items()))]) | suite.patches_of(plan.rewritten, debian)
    floor = cold = scaling = stock = log = None
    stations: dict[str, list[float]] = {}
    if Part.FLOOR in parts:
        with files.scratch(pool) as folder:
            floor = await compare.beside_floor(debian, fixes, settings, folder)
    if Part.COLD in parts:
        with bars.task("start from cold"), files.scratch(pool) as folder:
            cve_id = next(iter(fixes))
            cold = await system.cold_start(debian.release, cve_id, fixes[cve_id], settings, folder)
        console.say(str(cold))
    if Part.SCALING in parts:
        with bars.task("one builder, then two"), files.scratch(pool) as folder:
            scaling = await system.scaling(debian.release, fixes, settings, folder)
        console.say(str(scaling))
    if floor and cold:
        steps = cold.step_seconds
        with files.scratch(pool) as folder:
            stations = {
                "log": [round(await simulate.bus_seconds(settings, folder), 3)],
                "resolver": [steps[StepName.RESOLVE]],
                "patcher": [round(steps[StepName.ANALYZE] + steps[StepName.APPLY], 3)],
                "builder": list(floor.ours_seconds.values()),
                "verifier": [steps[StepName.VERIFY]],
            }
    if Part.STOCK in parts:
        small = await suite.small_kernel(plan, debian, settings, bars)
        with files.scratch(pool) as folder:
            headers = suite.header_patches(plan, small)
            stock = await compare.beside_stock(small, fixes, headers, settings, folder)
    if Part.LOG in parts:
        with bars.task("a long log, then a longer"), files.scratch(pool) as folder:
            log = await scale.scale(debian.release, originals, settings, folder)
    commands = {}
    if Part.COMMANDS in parts:
        with bars.task("start commands"), files.scratch(pool) as folder:
            installed = installations(baseline, settings, folder)
            commands = await start_up(installed, debian.release, originals)
    return Figures(
        commands=commands,
        machine=_machine(),
        warm_speedup=stock.warm_speedup if stock else None,
        first_speedup=stock.first_speedup if stock else None,
        floor_ratio=floor.floor_ratio if floor else None,
        stock=stock,
        floor=floor,
        cold=cold,
        scaling=scaling,
        log=log,
        station_seconds=stations,
        simulation=simulate.simulate(stations) if stations else (),
    )
