"""The slow answer to which units a header fix changes: preprocess all that may include it.

That takes half a second for each unit, so answers are kept. Fixes to widely included headers are
first applied together, and a unit that none of them changes then is not preprocessed for each.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from livesmith import console
from livesmith_builder import affected_objects
from livesmith_builder.build import Builder
from livesmith_builder.workspace import workspace
from livesmith_contracts.base import digest
from livesmith_kernel.apply import Application, apply
from livesmith_kernel.patch import parse, to_text
from livesmith_kernel.target import Target, Unit, UnitKind
from livesmith_runtime import files
from livesmith_runtime.settings import Settings

_WIDELY_INCLUDED = 200
_DAY = 24 * 3600


async def units_changed(
    target: Target, fixes: Mapping[str, bytes], settings: Settings
) -> dict[str, list[str]]:
    """For each fix, the sources of the units that it edits or that the preprocessor suspects."""
    kept = {name: _answer_file(target, patch, settings) for name, patch in fixes.items()}
    open_fixes = {
        name: apply(parse(to_text(patch)), target.read)
        for name, patch in fixes.items()
        if not kept[name].exists()
    }
    settings = settings.model_copy(update={"build_seconds": _DAY})
    for group in _groups(target, open_fixes):
        suspects = {unit for name in group for unit in _includers(target, open_fixes[name])}
        if len(group) > 1:
            console.say(f"Preprocessing {len(suspects)} units for {', '.join(group)} together.")
            together = [open_fixes[name] for name in group]
            suspects = set(await _differing(target, together, suspects, settings))
        for name in group:
            fix = open_fixes[name]
            units = suspects.intersection(_includers(target, fix))
            found = await _differing(target, [fix], units, settings)
            files.write_atomically(kept[name], json.dumps([u.source for u in found]).encode())
            console.say(f"{name}: the preprocessor cannot clear {len(found)} units.")
    return {name: json.loads(file.read_bytes()) for name, file in kept.items()}


def _answer_file(target: Target, patch: bytes, settings: Settings) -> Path:
    return settings.cache / "bench/every-includer" / target.pin.fingerprint / digest(patch)


def _includers(target: Target, fix: Application) -> list[Unit]:
    return [unit for unit in target.reach(fix.changed) if unit.kind is UnitKind.PATCHABLE]


def _groups(target: Target, fixes: Mapping[str, Application]) -> Iterator[list[str]]:
    """Each narrow fix alone, and then the wide ones in groups that share no file."""
    groups: list[list[str]] = []
    for name, fix in fixes.items():
        if len(_includers(target, fix)) < _WIDELY_INCLUDED:
            yield [name]
            continue
        for group in groups:
            if not any(set(fix.changed).intersection(fixes[other].changed) for other in group):
                group.append(name)
                break
        else:
            groups.append([name])
    yield from groups


async def _differing(
    target: Target, fixes: Sequence[Application], units: set[Unit], settings: Settings
) -> list[Unit]:
    edited = {unit for unit in units if any(unit.path in fix.changed for fix in fixes)}
    async with workspace(target, settings, await Builder(settings).memo(target)) as space:
        for fix in fixes:
            space.patched.write(fix.after)
        found = await affected_objects.may_differ(
            space, sorted(units - edited, key=lambda u: u.source)
        )
    return sorted([*edited, *found], key=lambda unit: unit.source)
