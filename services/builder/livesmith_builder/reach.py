"""Decides which objects a patch reaches. When in doubt, it is reached."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_builder.workspace import Workspace, uncompilable
from livesmith_kernel import elf, preprocessed
from livesmith_kernel.apply import Application
from livesmith_kernel.changes import changes
from livesmith_kernel.csource import Kind, is_name, outline
from livesmith_kernel.target import Unit, UnitKind
from livesmith_runtime import process

_BATCH = 48  # a preprocessed unit is a few MB
# Lines that only move are no change, and neither are the names that __COUNTER__ makes up.
_PREPROCESSOR = {
    "KCFLAGS": "-P -w -D__LINE__=0 -U__COUNTER__ -D__COUNTER__=0",
    "KAFLAGS": "-P -w -D__LINE__=0 -U__COUNTER__ -D__COUNTER__=0",
}


@dataclass(frozen=True)
class Reach:
    to_build: list[Unit]
    # Units whose code the patch changes, although no livepatch can replace it.
    beyond_kpatch: list[Unit]


async def reach_of(space: Workspace, application: Application) -> Reach:
    changed = set(application.changed)
    candidates = space.target.reach(await _roots(space, application))
    running = [unit for unit in candidates if unit.kind is not UnitKind.BOOT]
    # The vDSO's flags are tied to its objects, so its preprocessed form would prove nothing.
    certain = [u for u in running if u.path in changed or u.kind is UnitKind.VDSO]
    doubtful = [unit for unit in running if unit not in certain]
    space.patched.write(application.after)
    reached = certain + await may_differ(space, doubtful)
    fixed = [unit for unit in reached if unit.kind is not UnitKind.PATCHABLE]
    beyond = await _compile_differently(space, fixed)
    to_build = sorted(set(reached) - set(fixed), key=lambda unit: unit.source)
    if not to_build and not beyond:
        # Before we say that the patch changes nothing, boot code has to be cleared as well.
        beyond = await may_differ(space, [u for u in candidates if u.kind is UnitKind.BOOT])
    space.patched.write(application.before)
    space.note(
        f"livesmith: {len(running)} objects are built from the patched files or may include one; "
        f"the preprocessor clears {len(running) - len(reached)}, and {len(to_build)} go to "
        "kpatch-build"
    )
    return Reach(to_build, beyond)


async def _roots(space: Workspace, application: Application) -> set[str]:
    """A header that only gains new names matters only to the files that spell one of them."""
    roots, names = set(), set()
    for path in application.changed:
        added = _added_names(application.before[path], application.after[path])
        if path.endswith(".h") and added and application.before[path] is not None:
            names |= added
        else:
            roots.add(path)
    if not names:
        return roots
    files = json.loads(space.target.includes_file.read_bytes())
    patterns = [word for name in sorted(names) for word in ("-e", name)]
    found = await process.run(
        ["xargs", "-0", "sh", "-c", 'grep -slwF "$@"; [ $? -le 1 ]', "grep", *patterns, "--"],
        cwd=space.target.tree,
        stdin="\0".join(files).encode(),
        timeout=space.seconds_left,
    )
    return roots | set(found.text.splitlines())


def _added_names(before: str | None, after: str | None) -> set[str] | None:
    """None unless every change is a new macro, prototype or inline function, and nothing moves."""
    found = changes(before, after)
    added = [change.item for change in found if change.old is None]
    kept = [item.tokens for item in outline(after or "") if item not in added]
    silent = all(
        item.kind in (Kind.MACRO, Kind.DECLARATION) or {"static", "inline"} <= set(item.head)
        for item in added
    )
    # IS_ENABLED pastes an option's name together, so nothing need spell it.
    plain = all(is_name(item.name) and not item.name.startswith("CONFIG_") for item in added)
    if silent and plain and kept == [item.tokens for item in outline(before or "")]:
        return {item.name for item in added}
    return None


async def may_differ(space: Workspace, units: Sequence[Unit]) -> list[Unit]:
    """Those that the preprocessor cannot clear. The patched tree must hold the patch."""
    differing = []
    for start in range(0, len(units), _BATCH):
        batch = units[start : start + _BATCH]
        await space.make_in_both([_preprocessed(unit) for unit in batch], _PREPROCESSOR)
        differing += [unit for unit in batch if await process.in_thread(_differs, space, unit)]
    return differing


def _preprocessed(unit: Unit) -> str:
    return unit.source[:-1] + ("s" if unit.source.endswith(".S") else "i")


def _differs(space: Workspace, unit: Unit) -> bool:
    texts = []
    for tree in (space.pristine, space.patched):
        file = tree.folder / _preprocessed(unit)
        if file.exists():  # make deletes the output of a command that fails
            texts.append(file.read_bytes().decode("latin-1"))
            file.unlink()
    if len(texts) < 2:
        return True
    if unit.source.endswith(".S"):
        return texts[0].split() != texts[1].split()
    return preprocessed.may_differ(*texts)


async def _compile_differently(space: Workspace, units: Sequence[Unit]) -> list[Unit]:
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
