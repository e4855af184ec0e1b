"""All that `livesmith bench` has measured, and its table."""

from livesmith_benchmarks.performance import compare, scale, simulate, system
from livesmith_benchmarks.performance.batch import Batch
from livesmith_benchmarks.performance.checkouts import Compared
from livesmith_benchmarks.performance.command_times import Triage
from livesmith_benchmarks.performance.header_fixes import HeaderFixes
from livesmith_contracts.audit import TraceCause
from livesmith_contracts.base import Model


class Figures(Model):
    machine: str
    warm_speedup: float | None = None
    first_speedup: float | None = None
    floor_ratio: float | None = None
    stock: compare.Comparison | None = None
    floor: compare.AgainstFloor | None = None
    cold: system.ColdStart | None = None
    scaling: system.Scaling | None = None
    log: scale.Scale | None = None
    station_seconds: dict[str, list[float]] = {}
    simulation: tuple[simulate.Fleet, ...] = ()
    headers: HeaderFixes | None = None
    batch: Batch | None = None
    commands: dict[str, Compared] = {}
    make: dict[str, Compared] = {}
    triage: Triage | None = None


def mismatches(figures: Figures) -> list[str]:
    stock, cold = figures.stock, figures.cold
    pairs = (stock.first, *stock.warm, *stock.headers) if stock else ()
    found = [f"{pair.name}: {pair.difference}" for pair in pairs if pair.difference]
    if cold and len(set(cold.digests)) > 1:
        found.append("two cold builds gave different modules")
    for fix in figures.headers.fixes if figures.headers else ():
        if fix.missed:
            found.append(f"{fix.name}: the index misses {', '.join(fix.missed)}")
        if not fix.same_result:
            found.append(f"{fix.name}: preprocessing every includer gives another result")
    return found


def table_rows(figures: Figures) -> list[tuple[str, str]]:
    rows = [("Machine", figures.machine)]
    if stock := figures.stock:
        rows += [
            ("Warm build, against stock", f"{stock.warm_speedup} times as fast"),
            ("First build, against stock", f"{stock.first_speedup} times as fast"),
            ("Preparing, beyond the compile", f"{stock.prepare_overhead_seconds} s"),
        ]
    if figures.floor:
        rows.append(("Warm build, against the floor", f"{figures.floor_ratio} times as long"))
    if cold := figures.cold:
        rows.append(
            (f"From packages to level {cold.verification_level}", f"{cold.total_seconds} s")
        )
        rows.append(("Bus and services, for a case", f"{max(cold.overhead_seconds)} s"))
    if figures.scaling:
        rows.append(("Two builders, against one", f"{figures.scaling.speedup} times as fast"))
    if log := figures.log:
        peaks = ", ".join(f"{name} {size} MB" for name, size in log.large.peak_megabytes.items())
        growth = ", ".join(f"{name} {times.seconds}" for name, times in log.growth.items())
        rows += [
            (f"Status of {log.large.cases} cases", f"{log.large.status_p95_ms} ms at p95"),
            (f"Folding {log.large.events} events", f"{log.events_per_second} a second"),
            ("Peak memory", peaks),
            ("Times as long as a tenth of the log", growth.replace("_", " ")),
        ]
    rows += [
        (
            f"{fleet.builders} builders, simulated",
            f"{fleet.cases_per_hour} cases an hour, held by the {fleet.bottleneck}; with the other "
            f"services scaled, {fleet.scaled_cases_per_hour}, by the {fleet.scaled_bottleneck}",
        )
        for fleet in figures.simulation
    ]
    if headers := figures.headers:
        rows += [
            (
                f"{fix.name}, {fix.units} of {fix.includers} units",
                f"{fix.seconds} s: {fix.against_compile} times their compile, and "
                f"{fix.against_plain_build} times a plain build",
            )
            for fix in headers.fixes
        ]
    if batch := figures.batch:
        rows.append((f"{batch.fixes} fixes to their outcomes", batch.usage.by_the_clock))
        for label, outcomes in (("", batch.ours), (" by the baseline", batch.baseline)):
            if outcomes:
                causes = outcomes.replaced_functions
                moved = f"{causes.get(TraceCause.LINE_NUMBERS, 0)} of {sum(causes.values())}"
                rows.append((f"Replaced only for a line number{label}", f"{moved} functions"))
    rows += [(command, str(usage)) for command, usage in figures.commands.items()]
    rows += [(f"make {goal}", usage.by_the_clock) for goal, usage in figures.make.items()]
    if triage := figures.triage:
        rows.append((f"triage of {triage.records} records", str(triage.usage)))
    if stock or cold or headers:
        rows.append(("Modules that should match", "; ".join(mismatches(figures)) or "all do"))
    return rows
