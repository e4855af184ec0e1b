"""Decides which objects a patch reaches. When in doubt, it is reached."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from livesmith_builder import header_candidates
from livesmith_builder.workspace import Workspace, uncompilable
from livesmith_kernel.apply import Application
from livesmith_kernel.binary import elf
from livesmith_kernel.c import preprocessed
from livesmith_kernel.target import Unit, UnitKind
from livesmith_runtime import activity, process, subprocess_pool

_BATCH = 48  # a preprocessed unit is a few MB
_SMALL_BATCH = 8  # where the first unit that changes decides the case
_FEW = 12  # preprocessing this many takes far less time than making the index
# Lines that only move are no change, and neither are the names that __COUNTER__ makes up.
_PREPROCESSOR = {
    "KCFLAGS": "-P -w -D__LINE__=0 -U__COUNTER__ -D__COUNTER__=0",
    "KAFLAGS": "-P -w -D__LINE__=0 -U__COUNTER__ -D__COUNTER__=0",
}


@dataclass(frozen=True)
class Reach:
    to_build: list[Unit]
    # Units whose code the patch changes, although no livepatch can replace it. The search ends at
    # the first few, and then nothing is to be built.
    beyond_kpatch: list[Unit]


async def reach_of(
    space: Workspace, application: Application, given: Collection[str] | None = None
) -> Reach:
    includers = space.target.reach(application.changed)
    suspects = await _suspects(space, application, includers)
    if given is not None:
        suspects = [unit for unit in suspects if unit.kind is not UnitKind.PATCHABLE]
        suspects += [unit for unit in includers if unit.source in given]
    if len(suspects) > _BATCH:
        await activity.step_aside()
    space.patched.write(application.after)
    reach = await _examine(space, suspects, set(application.changed))
    space.patched.write(application.before)
    space.note(
        f"livesmith: {len(includers)} objects are built from the patched files or may include one; "
        f"the header index clears {len(includers) - len(suspects)}, and {len(reach.to_build)} go "
        "to kpatch-build"
    )
    return reach


async def _suspects(
    space: Workspace, application: Application, includers: list[Unit]
) -> list[Unit]:
    target, cache = space.target, space.settings.cache
    doubtful = sum(unit.path not in application.changed for unit in includers)
    if not doubtful or not any(path.endswith(".h") for path in application.changed):
        return includers
    if doubtful <= _FEW and not await process.in_thread(
        header_candidates.is_indexed, target, cache
    ):
        return includers
    return await header_candidates.suspects(target, application, cache)


async def _examine(space: Workspace, suspects: list[Unit], changed: set[str]) -> Reach:
    def is_certain(unit: Unit) -> bool:
        # The vDSO's flags are tied to its objects, so its preprocessed form would prove nothing.
        return unit.path in changed or unit.kind is UnitKind.VDSO

    async def reached(units: list[Unit]) -> list[Unit]:
        doubtful = [unit for unit in units if not is_certain(unit)]
        return [*filter(is_certain, units), *await may_differ(space, doubtful)]

    fixed = [unit for unit in suspects if unit.kind not in (UnitKind.PATCHABLE, UnitKind.BOOT)]
    fixed.sort(key=lambda unit: not is_certain(unit))
    for start in range(0, len(fixed), _SMALL_BATCH):
        units = await reached(fixed[start : start + _SMALL_BATCH])
        activity.report("checking the objects that a livepatch cannot replace", start, len(fixed))
        if beyond := await compile_differently(space, units):
            return Reach([], beyond)
    if to_build := await reached([unit for unit in suspects if unit.kind is UnitKind.PATCHABLE]):
        return Reach(sorted(to_build, key=lambda unit: unit.source), [])
    # Before we say that the patch changes nothing, boot code has to be cleared as well.
    return Reach([], await may_differ(space, [u for u in suspects if u.kind is UnitKind.BOOT]))


async def may_differ(space: Workspace, units: Sequence[Unit]) -> list[Unit]:
    """Those that the preprocessor cannot clear. The patched tree must hold the patch."""
    # A long comparison would keep the worker's other steps waiting for the interpreter.
    elsewhere = subprocess_pool.call if len(units) > _BATCH else process.in_thread
    differing = []
    for start in range(0, len(units), _BATCH):
        if len(units) > _SMALL_BATCH:
            activity.report("preprocessing the units that may change", start, len(units))
        batch = units[start : start + _BATCH]
        await space.make_in_both([_preprocessed(unit) for unit in batch], _PREPROCESSOR)
        for unit in batch:
            old, new = (t.folder / _preprocessed(unit) for t in (space.pristine, space.patched))
            if await elsewhere(preprocessed.files_may_differ, old, new):
                differing.append(unit)
            old.unlink(missing_ok=True)
            new.unlink(missing_ok=True)
    return differing


def _preprocessed(unit: Unit) -> str:
    return unit.source[:-1] + ("s" if unit.source.endswith(".S") else "i")


async def compile_differently(space: Workspace, units: Sequence[Unit]) -> list[Unit]:
    if not units:
        return []
    original, patched = await space.make_in_both([unit.object for unit in units])
    if original.return_code != 0:
        raise uncompilable(original.text)
    space.note(patched.text)

    def differs(unit: Unit) -> bool:
        old, new = space.pristine.folder / unit.object, space.patched.folder / unit.object
        return not new.exists() or not elf.same_code(old, new)

    return [unit for unit in units if await process.in_thread(differs, unit)]
