"""Builds fixes that change a header, and checks the header index against the full method."""

import time
from collections.abc import Mapping
from dataclasses import replace
from statistics import median

from livesmith import console
from livesmith_benchmarks.performance import builds
from livesmith_benchmarks.performance.every_includer import units_changed
from livesmith_builder import affected_objects, header_candidates
from livesmith_builder.build import Builder, BuildJob
from livesmith_builder.workspace import workspace
from livesmith_contracts.base import Model
from livesmith_kernel.apply import apply
from livesmith_kernel.c.line_numbers import line_map
from livesmith_kernel.patch import parse, to_text
from livesmith_kernel.target import Target
from livesmith_runtime.settings import Settings


class HeaderFix(Model):
    name: str
    outcome: str
    includers: int
    suspects: int
    units: int  # whose code changes
    seconds: float
    against_compile: float | None
    against_plain_build: float
    # Units whose code changes, and which the index has cleared.
    missed: tuple[str, ...]
    same_result: bool


class HeaderFixes(Model):
    index_seconds: float
    plain_build_seconds: float
    fixes: tuple[HeaderFix, ...]


async def plain_build_seconds(
    target: Target, fixes: Mapping[str, bytes], builder: Builder
) -> float:
    """The first build also makes the private trees, and is left out."""
    times = [(await builds.ours(builder, target, fix)).seconds for fix in [*fixes.values()][:6]]
    return median(times[1:])


async def header_fixes(
    target: Target, fixes: Mapping[str, bytes], plain: float, builder: Builder, settings: Settings
) -> HeaderFixes:
    full = await units_changed(target, fixes, settings)
    started = time.monotonic()
    first = apply(parse(to_text(next(iter(fixes.values())))), target.read)
    await header_candidates.suspects(target, first, settings.cache)
    index_seconds = round(time.monotonic() - started, 1)
    measured = []
    for name, patch in fixes.items():
        measured.append(await _measure(name, patch, full[name], plain, target, builder, settings))
        console.say(str(measured[-1]))
    return HeaderFixes(
        index_seconds=index_seconds, plain_build_seconds=round(plain, 2), fixes=tuple(measured)
    )


async def _measure(
    name: str,
    patch: bytes,
    full: list[str],
    plain: float,
    target: Target,
    builder: Builder,
    settings: Settings,
) -> HeaderFix:
    job, started = BuildJob(target, patch, builds.NAME), time.monotonic()
    ours = await builder.build(job)
    seconds = time.monotonic() - started

    fix = apply(parse(to_text(patch)), target.read)
    includers = target.reach(fix.changed)
    suspects = {
        unit.source for unit in await header_candidates.suspects(target, fix, settings.cache)
    }
    by_full_method = await builder.build(replace(job, suspects=tuple(full)))
    async with workspace(target, settings, await builder.memo(target)) as space:
        space.patched.write(line_map(fix).with_directives(fix).after)
        changed = await affected_objects.compile_differently(
            space, [u for u in includers if u.source in full]
        )
        # A unit that does not compile has no command line, and no time to compare with.
        compiled = [unit for unit in changed if (space.patched.folder / unit.object).exists()]
        floor = await builds.compile_seconds(space, compiled)
    return HeaderFix(
        name=name,
        outcome="module" if ours.module else ours.finding.code if ours.finding else "no module",
        includers=len(includers),
        suspects=len(suspects),
        units=len(changed),
        seconds=round(seconds, 2),
        against_compile=round(seconds / floor, 1) if compiled else None,
        against_plain_build=round(seconds / plain, 1),
        missed=tuple(unit.source for unit in changed if unit.source not in suspects),
        same_result=(ours.module, ours.finding) == (by_full_method.module, by_full_method.finding),
    )
