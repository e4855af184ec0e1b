"""What each file of a patch is to the target: compiled, beyond kpatch, or nothing at all."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from livesmith_kernel.c.changes import C_SUFFIXES
from livesmith_kernel.c.includes import included_names
from livesmith_kernel.patch import FilePatch, to_bytes
from livesmith_kernel.target import Target, UnitKind, module_name
from livesmith_kernel.x86_64.names import SRCARCH
from livesmith_patcher.unused_names import names_for_unbuilt_code
from livesmith_runtime.text import first_few

NEVER_COMPILED = re.compile(
    rf"(Documentation|LICENSES|tools/(?!objtool/)|arch/(?!{SRCARCH}/|Kconfig))"
    r"|(MAINTAINERS|CREDITS)$"
    r"|.*\.(rst|dtsi?)$"
)
_REPLACED = "a file that the patch renames, deletes or replaces"
_BEYOND_KPATCH = {
    UnitKind.LIB: "code that kpatch leaves out, such as lib/",
    UnitKind.ASSEMBLY: "assembly code",
    UnitKind.VDSO: "vDSO code, which runs in user space",
    UnitKind.OFFSETS: "the source of constants for assembly code",
    UnitKind.BOOT: "boot code or a tool of the build, which is not in the running kernel",
}


@dataclass(frozen=True)
class Relevance:
    # False only where the target's own debug information and source show that it is not.
    compiled: bool
    objects: tuple[str, ...] = ()
    # Why no livepatch can carry a change to this file.
    obstacle: str | None = None
    is_replaced: bool = False
    # Why the change to a file that is compiled is nothing to this kernel.
    note: str | None = None

    @property
    def is_lib(self) -> bool:
        """Whether a copy of its functions in their callers' files could get around the obstacle."""
        return self.obstacle == _BEYOND_KPATCH[UnitKind.LIB]


def relevance(patches: Sequence[FilePatch], target: Target) -> dict[str, Relevance]:
    newly_included = {
        posixpath.basename(name)
        for patch in patches
        for hunk in patch.hunks
        for _, name in included_names(to_bytes("".join(set(hunk.new) - set(hunk.old))))
    }
    found: dict[str, Relevance] = {}
    for patch in patches:
        if patch.path not in found or found[patch.path].obstacle is None:
            found[patch.path] = _of_file(patch, target)
    unbuilt = {path for path, entry in found.items() if not entry.compiled}
    for path in (path for path in list(found) if path.endswith(".h") and path not in unbuilt):
        if names := names_for_unbuilt_code(path, patches, unbuilt, target):
            note = (
                f"In {path} the fix only adds {first_few(names, 4)}, for "
                f"{first_few(sorted(unbuilt), 4)}, which this kernel does not compile."
            )
            found[path] = Relevance(compiled=False, note=note)
    if any(entry.compiled for entry in found.values()) and newly_included:
        # An added #include may bring in any of the patch's other headers, however indirectly.
        for path in found:
            wanted = path.endswith(".h") or posixpath.basename(path) in newly_included
            if wanted and path in unbuilt and not NEVER_COMPILED.match(path):
                opaque = any(patch.opaque for patch in patches if patch.path == path)
                found[path] = Relevance(True, (), _REPLACED if opaque else None, opaque)
    return found


def is_compiled(path: str, target: Target) -> bool:
    return path in target.compiled_files or _of_unreached(path, target).compiled


def namesakes(path: str, target: Target) -> list[str]:
    """The other compiled files of the same base name."""
    found = _compiled_by_name(target).get(posixpath.basename(path), ())
    return [file for file in found if file != path]


@lru_cache(maxsize=16)
def _compiled_by_name(target: Target) -> dict[str, list[str]]:
    by_name: dict[str, list[str]] = {}
    for file in sorted(target.compiled_files):
        folder, _, name = file.rpartition("/")
        if folder:
            by_name.setdefault(name, []).append(file)
    return by_name


def may_be_elsewhere(path: str, target: Target) -> bool:
    """Whether the code of a file that the tree lacks could be compiled under another name.

    A driver's code moves within the driver, or else keeps the name of its file. Other code may go
    anywhere, as fs/fscache/cache.c became fs/netfs/fscache_cache.c.
    """
    folder = posixpath.dirname(path)
    while folder and not (target.tree / folder).is_dir():
        folder = posixpath.dirname(folder)
    inside = folder.startswith(("drivers/", "sound/"))
    return not inside or target.compiles_under(folder) or bool(namesakes(path, target))


def _of_file(patch: FilePatch, target: Target) -> Relevance:
    path = patch.path
    units = target.reach([path])
    if not units:
        return _of_unreached(path, target)
    objects = tuple(sorted({module_name(p) for unit in units for p in unit.parents}))
    own = [unit for unit in units if unit.path == path and unit.kind is not UnitKind.PATCHABLE]
    obstacle = None
    if replaced := patch.opaque or patch.new_path != patch.old_path:
        obstacle = _REPLACED
    elif own or all(unit.kind is not UnitKind.PATCHABLE for unit in units):
        obstacle = _BEYOND_KPATCH[(own or units)[0].kind]
    elif path.startswith("lib/"):
        obstacle = _BEYOND_KPATCH[UnitKind.LIB]
    elif not path.endswith(C_SUFFIXES):
        obstacle = "a file that is not C source"
    return Relevance(True, objects, obstacle, replaced)


def _of_unreached(path: str, target: Target) -> Relevance:
    if NEVER_COMPILED.match(path):
        return Relevance(compiled=False)
    if path.startswith(("scripts/", "tools/")):
        return Relevance(True, obstacle="a part of the kernel's build system")
    if path.endswith(C_SUFFIXES):
        return Relevance(compiled=False)
    # Debug information names no Makefile, grammar or linker script, nor assembly without code.
    if target.compiles_under(posixpath.dirname(path)) or path.startswith(("include/", "arch/")):
        return Relevance(True, obstacle="a Makefile, Kconfig or other input of the kernel's build")
    return Relevance(compiled=False)
