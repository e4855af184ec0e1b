"""Runs the installed kpatch-build on exactly the objects that we name."""

import io
import re
import shlex
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from livesmith_builder.line_names import with_old_numbers
from livesmith_builder.workspace import Workspace, uncompilable
from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel import compiled, kbuild
from livesmith_kernel.apply import Application, apply
from livesmith_kernel.patch import parse, to_bytes, to_text
from livesmith_kernel.symbols import Symbols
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
_DATA_REFUSED = re.compile(r"changed section \S+ not selected|reference to static local variable")
HOOKS = resources.files(__package__).joinpath("hooks.sh").read_text()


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
    done, log = await _run_once(space, units, patch, name)
    if done.module is None and _DATA_REFUSED.search(log):
        application = apply(parse(to_text(patch)), space.target.read)
        renumbered = await process.in_thread(_keeping_names, space, units, application)
        if renumbered is not None:
            space.note("livesmith: data that is named by its line keeps that name, by #line")
            space.patched.write(application.before | dict.fromkeys(u.object for u in units))
            done, log = await _run_once(space, units, renumbered, name)
    space.note(log)
    return done


def _keeping_names(space: Workspace, units: Sequence[Unit], fix: Application) -> bytes | None:
    """The patch with #line directives, if it has renamed any variable by moving its line."""
    old, new = (
        {
            variable.name
            for unit in units
            for variable in Symbols((tree.folder / unit.object).read_bytes()).variables
        }
        for tree in (space.pristine, space.patched)
    )
    texts = {
        path: after and with_old_numbers(fix.before[path] or "", after, old - new, new - old)
        for path, after in fix.after.items()
    }
    return None if texts == fix.after else to_bytes(replace(fix, after=texts).diff())


async def _run_once(
    space: Workspace, units: Sequence[Unit], patch: bytes, name: str
) -> tuple[KpatchRun, str]:
    """Also gives the tools' output, since only that of the last run says why a build failed."""
    target, folder = space.target, space.folder
    uncached = [unit for unit in units if not _restore_original(space, unit)]
    (folder / "attempt.patch").write_bytes(patch)
    (folder / "hooks.sh").write_text(_job_variables(space, units, uncached) + HOOKS)
    arguments: list[str | Path] = ["--skip-cleanup", "-s", space.patched.folder]
    arguments += ["-v", target.vmlinux, "-a", target.release, "-n", name, "-o", folder]
    arguments += ["-j", str(space.settings.build_jobs)]
    arguments += [word for unit in units for word in ("-t", unit.object)]
    arguments.append(folder / "attempt.patch")
    space.note(f"$ kpatch-build {shlex.join(map(str, arguments))}")
    done = await space.toolchain.run(
        [edited_script(Tools(space.settings.cache), MEND | _TUNING), *arguments],
        cwd=folder,
        env={"CACHEDIR": str(folder / "kpatch"), "LS_HOOKS": str(folder / "hooks.sh")}
        | kbuild.FIXED_IDENTITY,
        timeout=space.seconds_left,
        check=False,
    )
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
    await process.in_thread(_keep_originals, space, uncached, log)
    module = folder / f"{name}.ko"
    built = done.return_code == 0 and module.exists()
    unchanged = re.search(r"^ERROR: no functional changes found", done.text, re.MULTILINE)
    return KpatchRun(done.return_code, module.read_bytes() if built else None, bool(unchanged)), log


def _job_variables(space: Workspace, units: Sequence[Unit], uncached: Sequence[Unit]) -> str:
    python, python_path = space.toolchain.python
    values = {
        "LS_JOB": space.folder,
        "LS_PYTHON": python,
        "LS_PYTHONPATH": python_path,
        "LS_MEMO": space.memo,
        "LS_PRISTINE": space.pristine.folder,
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
            f"LS_UNCACHED=({shlex.join(unit.object for unit in uncached)})",
            f"LS_MODULES=({shlex.join(modules)})",
            f"declare -A LS_PARENTS=({' '.join(parents)})\n",
        ]
    )


def _cached_original(space: Workspace, unit: Unit) -> Path:
    return space.memo / "originals" / f"{digest(unit.object.encode())[:24]}.zip"


def _restore_original(space: Workspace, unit: Unit) -> bool:
    try:
        with zipfile.ZipFile(_cached_original(space, unit)) as archive:
            archive.extractall((space.pristine.folder / unit.object).parent)
    except FileNotFoundError:
        return False
    return True


def _keep_originals(space: Workspace, units: Sequence[Unit], log: str) -> None:
    status = _read(space.folder / "originals.status").strip()
    if status and status != "0":
        space.note(log)
        raise uncompilable(space.log + _read(space.folder / "originals.log"))
    for unit in units if status else ():
        original, packed = space.pristine.folder / unit.object, io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in (original, *compiled.dumps_of(original)):
                archive.write(file, file.name)
        files.write_atomically(_cached_original(space, unit), packed.getvalue())


def _read(file: Path) -> str:
    return file.read_text(errors="replace") if file.exists() else ""
