"""Runs the installed kpatch-build on exactly the objects that we name."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from livesmith_builder import cache, original_objects
from livesmith_builder.kpatch import klp_relocations
from livesmith_builder.livepatch_tool import ToolRun
from livesmith_builder.original_objects import Originals
from livesmith_builder.workspace import Workspace
from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_kernel import kbuild
from livesmith_kernel.binary import compiled, elf
from livesmith_kernel.target import VMLINUX, Target, Unit
from livesmith_kernel.tools import KPATCH_VERSION, Tools, require
from livesmith_kernel.x86_64 import objtool
from livesmith_runtime import activity, files, process
from livesmith_runtime.errors import Fault

NAME, VERSION = "kpatch-build", KPATCH_VERSION
# Debian's copy always passes --klp-arch, which upstream does only before Linux 5.8. With it, a
# function that holds a jump label is refused, and some patches crash create-diff-object.
MEND = {'create-diff-object --klp-arch "orig/$i"': 'create-diff-object "${CDO_FLAGS[@]}" "orig/$i"'}
_TUNING = {
    '"$TOOLSDIR"/create-diff-object "${CDO': 'diff_objects "${CDO',
    "\nif ! command -v gawk": '\nsource "$LS_HOOKS" || exit\nif ! command -v gawk',
    'done < "${TEMPDIR}/Module.symvers"': "done < <(differing_symvers)",
    # objtool runs on each object here, and the audit checks what the module's pointers lead to.
    '[[ -n "$CONFIG_X86_KERNEL_IBT" ]] && die': "false && die",
}
# gcc before 14 only warns where a pointer and a number have changed places.
_OWN_FLAGS = f"{compiled.DUMP_FLAGS} -Werror=int-conversion"
_HOOKS, _RECORD = (
    cache.source("kpatch/link.sh") + cache.source(f"kpatch/{n}") for n in ("hooks.sh", "record.sh")
)
_REPLACING = cache.source("kpatch/replacing.c")
OLD_COLD_PART = re.compile(r"\.klp\.sym\.\w+\.(?P<part>(?P<function>.+)\.cold(\.\d+)?),\d+")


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


async def run(space: Workspace, units: Sequence[Unit], patch: bytes, name: str) -> ToolRun:
    facts = await _facts(space)
    if isinstance(facts, ToolRun):
        return facts
    folder, flags = space.folder, object_flags(facts)
    originals = await process.in_thread(Originals, space, flags)
    uncached = await process.in_thread(originals.restore, units)
    known = {"LS_FACTS": facts, "LS_OBJECT_FLAGS": flags, "LS_UNCACHED": len(uncached)}
    hooks = _variables(space, folder, units, **known) + _HOOKS
    options = ["-n", name, "-j", str(space.settings.build_jobs)]
    options += [word for unit in units for word in ("-t", unit.object)]
    argv, env = _command(space, folder, space.patched.folder, patch, hooks, options)
    space.note(f"$ kpatch-build {shlex.join(argv[1:])}")
    done = await originals.compile_beside(uncached, space.run_on_patch(argv, folder, env))
    space.note(_log_of(space, folder, done))
    module = folder / f"{name}.ko"
    if done.return_code == 0 and module.exists():
        return ToolRun(0, await process.in_thread(_finished, module, space.target), False)
    unchanged = re.search(r"^ERROR: no functional changes found", done.text, re.MULTILINE)
    return ToolRun(done.return_code, None, bool(unchanged))


def object_flags(facts: Path) -> str:
    """Beside Kbuild's own."""
    return f"{(facts / 'cflags').read_text()} {_OWN_FLAGS}"


def _finished(module: Path, target: Target) -> bytes:
    linked = objtool.without_late_call_sites(module.read_bytes())
    return klp_relocations.quicker_to_load(linked, target)


def extract_of(space: Workspace, unit: Unit) -> Path:
    """What create-diff-object took from a unit. It does not exist if that was nothing."""
    return space.folder / "kpatch/tmp/output" / unit.object


def confirm_complete(space: Workspace, units: Sequence[Unit]) -> None:
    """A narrowed kpatch-build says SUCCESS even if an object was left out or built wrongly."""
    compared = set((space.folder / "kpatch/tmp/changed_objs").read_text().split())
    for unit in units:
        command = kbuild.command_file(space.patched.folder, unit.object).partition("\n")[0]
        if unit.object not in compared or (" -DMODULE " in command) == (VMLINUX in unit.parents):
            raise Fault(
                ReasonCode.TARGET_BROKEN,
                f"Kbuild did not build {unit.object} as a part of {' and '.join(unit.parents)}.",
                hint="Build this fix with a full kpatch-build of the kernel.",
                log=space.log,
            )


def defect_in(module: bytes) -> Finding | None:
    """Whether a cold part is still the kernel's, although cold_parts.py should have carried it."""
    for name in elf.ObjectFile(module).symbol_names():
        if cold := OLD_COLD_PART.fullmatch(name):
            return Finding(
                code=ReasonCode.SECTION_CHANGED,
                summary=f"The new {cold['function']} would take its unlikely branches in the old "
                "one, and so run on without the fix.",
                symbol=cold["function"],
            )
    return None


async def _facts(space: Workspace) -> Path | ToolRun:
    """The folder that record.sh fills, once for a target. Or its run, if it refuses the target."""
    inputs = _script(space), _RECORD, _REPLACING
    home = await process.in_thread(cache.folder_for, space.facts, *inputs)
    facts = home / "recorded"
    async with files.locked(home / "lock"):
        if cache.is_intact(facts):
            return facts
        activity.report("reading the target, for its first build")
        folder = space.pristine_scratch
        (folder / "replacing.c").write_text(_REPLACING)
        hooks = _variables(space, folder, LS_FACTS=folder / "facts") + _RECORD
        argv, env = _command(space, folder, space.pristine.folder, b"", hooks, [])
        done = await space.run_on_original(argv, env)
        log = _log_of(space, folder, done)
        if done.return_code != 0:
            space.note(log)
            return ToolRun(done.return_code, None, nothing_extracted=False)
        await process.in_thread(cache.keep, folder / "facts", facts)
    return facts


def _script(space: Workspace) -> Path:
    return edited_script(Tools(space.settings.cache), MEND | _TUNING)


def _command(
    space: Workspace, folder: Path, tree: Path, patch: bytes, hooks: str, options: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Write kpatch-build's inputs into the folder, and give its arguments and its variables."""
    (folder / "attempt.patch").write_bytes(patch)
    (folder / "hooks.sh").write_text(hooks)
    script, target = _script(space), space.target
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


def _variables(space: Workspace, folder: Path, units: Sequence[Unit] = (), **more: object) -> str:
    values = {
        "LS_JOB": folder,
        "LS_KBUILD": space.launcher,
        "LS_NM": kbuild.NM,
        "LS_PADDING": objtool.padding_of(space.target.config),
        "LS_PYTHONPATH": space.python.path,
        "LS_PRISTINE": space.pristine.folder,
        "LS_ORIGINALS_LOCK": original_objects.lock_file(space),
        "LS_DEBUG_MODULES": space.target.debug_modules,
        "LS_BANNER": space.target.info.banner,
        "LS_MODULES_DEP": space.target.root / "lib/modules" / space.target.release / "modules.dep",
        **more,
    }
    modules = sorted({parent for unit in units for parent in unit.parents} - {VMLINUX})
    parents = (f"[{shlex.quote(u.object)}]={shlex.quote(' '.join(u.parents))}" for u in units)
    return "\n".join(
        [
            space.limits,
            *(f"{name}={shlex.quote(str(value))}" for name, value in values.items()),
            f"LS_PYTHON=({shlex.join(space.python.argv)})",
            f"LS_OBJTOOL=({shlex.join(objtool.make_variables(space.target.config))})",
            f"LS_MODULES=({shlex.join(modules)})",
            f"declare -A LS_PARENTS=({' '.join(parents)})\n",
        ]
    )


def _read(file: Path) -> str:
    return file.read_text(errors="replace") if file.exists() else ""
