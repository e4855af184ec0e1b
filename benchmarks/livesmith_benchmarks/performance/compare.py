"""Our builds beside stock kpatch-build's on the small kernel, and beside the floor on Debian's."""

from collections.abc import Mapping
from pathlib import Path
from statistics import median

from livesmith import console
from livesmith_benchmarks.performance import builds
from livesmith_builder.build import Builder
from livesmith_contracts.base import Model
from livesmith_kernel.binary import kpatch_tables
from livesmith_kernel.prepare.source import COMPILE_STAGE
from livesmith_kernel.target import Target
from livesmith_runtime.files import write_atomically
from livesmith_runtime.settings import Settings


class Pair(Model):
    name: str
    ours_seconds: float
    stock_seconds: float
    ours_objects: int
    stock_objects: int
    functions: int
    difference: str | None
    cold_parts_carried: tuple[str, ...]


class Comparison(Model):
    first: Pair
    warm: tuple[Pair, ...]
    headers: tuple[Pair, ...]
    first_speedup: float
    warm_speedup: float
    kernel_compile_seconds: float
    prepare_overhead_seconds: float


class AgainstFloor(Model):
    first_seconds: float
    ours_seconds: dict[str, float]
    floor_seconds: dict[str, float]
    floor_ratio: float


async def beside_stock(
    target: Target,
    fixes: Mapping[str, bytes],
    headers: Mapping[str, bytes],
    settings: Settings,
    folder: Path,
) -> Comparison:
    """No file is patched twice, so none of our builds finds its original objects cached."""
    builder, stock = Builder(settings, folder / "ours"), builds.Stock(target, settings, folder)
    await stock.copy_tree()
    pairs = []
    for name, patch in {**fixes, **headers}.items():
        ours, theirs = await builds.ours(builder, target, patch), await stock.build(patch)
        difference, carried = builds.difference(ours.module, theirs.module)
        pair = Pair(
            name=name,
            ours_seconds=round(ours.seconds, 2),
            stock_seconds=round(theirs.seconds, 2),
            ours_objects=ours.objects,
            stock_objects=theirs.objects,
            functions=len(kpatch_tables.replaced_functions(ours.module)) if ours.module else 0,
            difference=difference,
            cold_parts_carried=carried,
        )
        console.say(str(pair))
        for maker, built in (("ours", ours), ("stock", theirs)) if pair.difference else ():
            kept = settings.cache / "bench/differing" / f"{name}.{maker}.ko"
            write_atomically(kept, built.module or b"")
        pairs.append(pair)
    first, warm = pairs[0], pairs[1 : len(fixes)]
    stages = target.info.stage_seconds
    return Comparison(
        first=first,
        warm=tuple(warm),
        headers=tuple(pairs[len(fixes) :]),
        first_speedup=round(first.stock_seconds / first.ours_seconds, 1),
        warm_speedup=round(
            median(pair.stock_seconds for pair in warm)
            / median(pair.ours_seconds for pair in warm),
            1,
        ),
        kernel_compile_seconds=stages[COMPILE_STAGE],
        # Stages that ran side by side are each counted in full.
        prepare_overhead_seconds=round(sum(stages.values()) - stages[COMPILE_STAGE], 1),
    )


async def beside_floor(
    target: Target, fixes: Mapping[str, bytes], settings: Settings, folder: Path
) -> AgainstFloor:
    builder = Builder(settings, folder / "ours")
    first, *warm = fixes
    first_seconds = (await builds.ours(builder, target, fixes[first])).seconds
    ours, floor = {}, {}
    for name in warm:
        built = await builds.ours(builder, target, fixes[name])
        if built.module is None:
            console.say(f"{name} gives no module for {target.release}, and is left out.", "yellow")
            continue
        ours[name] = round(built.seconds, 2)
        floor[name] = round(await builds.floor(builder, target, settings, fixes[name]), 2)
        console.say(f"{name}: ours {ours[name]} s, the floor {floor[name]} s")
    return AgainstFloor(
        first_seconds=round(first_seconds, 2),
        ours_seconds=ours,
        floor_seconds=floor,
        floor_ratio=round(median(ours.values()) / median(floor.values()), 2),
    )
