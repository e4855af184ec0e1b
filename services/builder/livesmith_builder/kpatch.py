"""Runs the installed kpatch-build on exactly the objects that we name."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from livesmith_builder import original_objects
from livesmith_builder.workspace import Workspace
from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel import compiled, kbuild
from livesmith_kernel.target import VMLINUX, Unit
from livesmith_kernel.tools import Tools, require
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault

# Debian's copy always passes --klp-arch, which upstream does only before Linux 5.8. With it, a
# function that holds a jump label is refused, and some patches crash create-diff-object.
MEND = {'create-diff-object --klp-arch "orig/$i"': 'create-diff-object "${CDO_FLAGS[@]}" "orig/$i"'}
_TUNING = {
    '"$TOOLSDIR"/create-diff-object "${CDO': 'diff_objects "${CDO',
    "\nif ! command -v gawk": '\nsource "$LS_HOOKS" || exit\nif ! command -v gawk',
    'done < "${TEMPDIR}/Module.symvers"': "done < <(differing_symvers)",
}
_FACTS = ("symtab", "struct-sizes", "cflags")
HOOKS = resources.files(__package__).joinpath("hooks.sh").read_text()
_REPLACING = resources.files(__package__).joinpath("replacing.c").read_text()


def edited_script(tools: Tools, edits: Mapping[str, str]) -> Path:
    """A copy of kpatch-build with these edits, beside the original so that it finds its tools."""
    script = require(tools.kpatch_build).read_text()
    for old, new in edits.items():
        if script.count(old) != 1:
            raise Fault(
                ReasonCode.TOOL_MISSING,
                "The unpacked kpatch-build is not the version that livesmith expects.",
                hint=f"Delete {tools.kpatch_prefix.parent} and run `livesmith doctor --fix`.",
            )
        script = script.replace(old, new)
    copy = tools.kpatch_build.with_name(f"kpatch-build.{digest(script.encode())[:12]}")
    if not copy.exists():
        files.write_atomically(copy, script.encode(), 0o755)
    return copy


@dataclass(frozen=True)
class KpatchRun:
    return_code: int
    module: bytes | None
    nothing_extracted: bool


async def run(space: Workspace, units: Sequence[Unit], patch: bytes, name: str) -> KpatchRun:
    if failed := await _record_facts(space):
        return failed
    folder = space.folder
    uncached = await process.in_thread(original_objects.restore, space, units)
    (folder / "replacing.c").write_text(_REPLACING)
    hooks = _variables(space, folder, units, len(uncached)) + HOOKS
    options = ["-n", name, "-j", str(space.settings.build_jobs)]
    options += [word for unit in units for word in ("-t", unit.object)]
    argv, env = _command(space, folder, space.patched.folder, patch, hooks, options)
    space.note(f"$ kpatch-build {shlex.join(argv[1:])}")
    done = await original_objects.compile_beside(
        space, uncached, space.run_on_patch(argv, folder, env)
    )
    space.note(_log_of(space, folder, done))
    module = folder / f"{name}.ko"
    built = done.return_code == 0 and module.exists()
    unchanged = re.search(r"^ERROR: no functional changes found", done.text, re.MULTILINE)
    return KpatchRun(done.return_code, module.read_bytes() if built else None, bool(unchanged))


async def _record_facts(space: Workspace) -> KpatchRun | None:
    """Once for a target, and without a patch. Gives the run if kpatch-build refuses the target."""
    if all((space.facts / name).exists() for name in _FACTS):
        return None
    folder = space.pristine_scratch
    hooks = f"{_variables(space, folder)}{HOOKS}only_record_facts\n"
    argv, env = _command(space, folder, space.pristine.folder, b"", hooks, [])
    done = await space.run_on_original(argv, env)
    log = _log_of(space, folder, done)
    if done.return_code != 0:
        space.note(log)
        return KpatchRun(done.return_code, None, nothing_extracted=False)
    for name in _FACTS:
        files.write_atomically(space.facts / name, (folder / name).read_bytes())
    return None


def _command(
    space: Workspace, folder: Path, tree: Path, patch: bytes, hooks: str, options: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Write kpatch-build's inputs into the folder, and give its arguments and its variables."""
    (folder / "attempt.patch").write_bytes(patch)
    (folder / "hooks.sh").write_text(hooks)
    script, target = edited_script(Tools(space.settings.cache), MEND | _TUNING), space.target
    argv = [script, "--skip-cleanup", "-s", tree, "-v", target.vmlinux, "-a", target.release]
    argv += ["-o", folder, *options, folder / "attempt.patch"]
    env = {"CACHEDIR": str(folder / "kpatch"), "LS_HOOKS": str(folder / "hooks.sh")}
    return [*map(str, argv)], env | kbuild.FIXED_IDENTITY


def _log_of(space: Workspace, folder: Path, done: process.Completed) -> str:
    """Raises Fault if kpatch-build was killed."""
    ending = f"kpatch-build exited with status {done.return_code}. Its build.log:"
    log = "\n".join((done.text.removesuffix("\n"), ending, _read(folder / "kpatch/build.log")))
    if done.return_code < 0:
        space.note(log)
        raise Fault(
            ReasonCode.OUT_OF_RESOURCES,
            f"kpatch-build was killed by signal {-done.return_code}.",
            hint="Check the builder for out-of-memory kills.",
            retryable=True,
            log=space.log,
        )
    return log


def _variables(
    space: Workspace, folder: Path, units: Sequence[Unit] = (), uncached: int = 0
) -> str:
    values = {
        "LS_JOB": folder,
        "LS_KBUILD": space.launcher,
        "LS_PYTHONPATH": space.python.path,
        "LS_FACTS": space.facts,
        "LS_PRISTINE": space.pristine.folder,
        "LS_UNCACHED": uncached,
        "LS_ORIGINALS_LOCK": original_objects.lock_file(space),
        "LS_DEBUG_MODULES": space.target.debug_modules,
        "LS_BANNER": space.target.info.banner,
        "LS_MODULES_DEP": space.target.root / "lib/modules" / space.target.release / "modules.dep",
        "LS_DUMP_FLAGS": compiled.DUMP_FLAGS,
    }
    modules = sorted({parent for unit in units for parent in unit.parents} - {VMLINUX})
    parents = (f"[{shlex.quote(u.object)}]={shlex.quote(' '.join(u.parents))}" for u in units)
    return "\n".join(
        [
            space.limits,
            *(f"{name}={shlex.quote(str(value))}" for name, value in values.items()),
            f"LS_PYTHON=({shlex.join(space.python.argv)})",
            f"LS_MODULES=({shlex.join(modules)})",
            f"declare -A LS_PARENTS=({' '.join(parents)})\n",
        ]
    )


def _read(file: Path) -> str:
    return file.read_text(errors="replace") if file.exists() else ""
