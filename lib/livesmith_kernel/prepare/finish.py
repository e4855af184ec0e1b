"""What every kind of target goes through once its parts are in place."""

import json
import mmap
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.inputs import TargetPin
from livesmith_kernel import kbuild, module_signature
from livesmith_kernel.binary import elf
from livesmith_kernel.c import includes
from livesmith_kernel.prepare import units
from livesmith_kernel.prepare.progress import Advance
from livesmith_kernel.prepare.staging import StagingFolder
from livesmith_kernel.target import UNITS, VMLINUX, Target, TargetInfo, parse_config
from livesmith_kernel.toolchain import HOST
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault, InputError

_NEEDED = ("CONFIG_X86_64", "CONFIG_LIVEPATCH", "CONFIG_DEBUG_INFO", "CONFIG_MODULE_UNLOAD")
REFUSED = (
    "CONFIG_DEBUG_INFO_SPLIT",
    "CONFIG_DEBUG_INFO_REDUCED",
    "CONFIG_GCC_PLUGIN_LATENT_ENTROPY",
    "CONFIG_GCC_PLUGIN_RANDSTRUCT",
    "CONFIG_CC_IS_CLANG",
)
_HIDES_TRACING = "CONFIG_LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY"
_ABOUT_TOOLS = re.compile(
    r"CONFIG_((CC|BINDGEN)_VERSION_TEXT|(AS|LD|PAHOLE)_VERSION|RUST_IS_AVAILABLE|(RUSTC|PAHOLE_HAS)_\w+)"
)
# The verifier needs a static C library, which a vendor's build machine may not have had.
_ABOUT_LIBC = {"CONFIG_CC_CAN_LINK_STATIC"}
_BANNER = re.compile(rb"Linux version \d[ -~]+")


def effective_config(text: str) -> dict[str, str]:
    """Without the options that only say which tools were at hand, and change no code."""
    return {k: v for k, v in parse_config(text).items() if not _ABOUT_TOOLS.fullmatch(k)}


def config_problems(config: dict[str, str]) -> list[str]:
    return [f"{option} is off" for option in _NEEDED if option not in config] + [
        f"{option} is on" for option in REFUSED if option in config
    ]


def refuse_unpatchable(config: dict[str, str]) -> None:
    if problems := config_problems(config):
        raise InputError(
            f"kpatch cannot make livepatches for this kernel: {', '.join(problems)}.",
            hint="Use a kernel whose configuration allows them.",
        )
    if _HIDES_TRACING in config:
        raise InputError(
            f"No livepatch can be verified on this kernel: {_HIDES_TRACING} closes tracefs, "
            "which shows whether a function is redirected.",
            hint="Build it with CONFIG_LOCK_DOWN_KERNEL_FORCE_INTEGRITY, and boot your hosts with "
            "lockdown=confidentiality.",
        )


async def local_compiler(scratch_pool: Path) -> str:
    return await HOST.compiler(scratch_pool)


async def configure_as(headers: Path, staging: StagingFolder, release: str, hint: str) -> None:
    """Prepare the tree with a vendor's config, which the tools here must leave as it is."""
    for name in (".config", "Module.symvers"):
        shutil.copyfile(headers / name, staging.tree / name)
    make = ["make", "-s", f"-j{staging.settings.build_jobs}", f"KERNELRELEASE={release}"]
    for goal in ("olddefconfig", "modules_prepare"):
        env = kbuild.FIXED_IDENTITY
        await staging.toolchain.run([*make, goal], cwd=staging.tree, env=env, timeout=1800)
    theirs = effective_config((headers / ".config").read_text())
    ours = effective_config((staging.tree / ".config").read_text())
    if drifted := sorted({option for option, _ in theirs.items() ^ ours.items()} - _ABOUT_LIBC):
        raise Fault(
            ReasonCode.COMPILER_MISMATCH,
            f"The tools here change the kernel's configuration: {', '.join(drifted[:8])}.",
            hint=hint,
        )


async def refuse_other_compiler(staging: StagingFolder) -> None:
    theirs = elf.compiler_of(staging.vmlinux)
    ours = await staging.toolchain.compiler(staging.settings.cache / "scratch")
    if theirs != ours:
        raise Fault(
            ReasonCode.COMPILER_MISMATCH,
            f"The kernel was built by {theirs}, but gcc here is {ours}.",
            hint="Put that very gcc first on PATH, or name its image in LIVESMITH_BUILDER_IMAGE.",
        )


async def read_debug_information(staging: StagingFolder, advance: Advance) -> None:
    """Needs only vmlinux and the modules, so it can run while the tree is being prepared."""
    modules = sorted(
        path for path in staging.debug_modules.rglob("*") if path.suffix in (".ko", ".so")
    )
    names = {}
    for done, path in enumerate((staging.vmlinux, *modules), 1):
        parent = (
            VMLINUX if path == staging.vmlinux else str(path.relative_to(staging.debug_modules))
        )
        names[parent] = await process.in_thread(units.compile_units, path)
        if not names[parent]:
            # Its sources would pass for not compiled, and their CVEs would be skipped.
            raise Fault(
                ReasonCode.MISSING_VMLINUX,
                f"{parent} has no debug information.",
                hint="Use the kernel's unstripped debug package, or build it with DWARF.",
            )
        advance(100 * done // (len(modules) + 1))
    files.write_atomically(staging.unpacked / "units.json", json.dumps(names).encode())


async def finish(
    staging: StagingFolder, release: str, kind: str, source_digest: str, packages: dict[str, str]
) -> Target:
    def index() -> None:
        names = json.loads((staging.unpacked / "units.json").read_bytes())
        found = units.units_of(staging.tree, names)
        graph = includes.scan(staging.tree, (unit.path for unit in found))
        files.write_atomically(staging.units_file, UNITS.dump_json(found))
        files.write_atomically(staging.includes_file, json.dumps(graph).encode())

    async def record(_: Advance) -> None:
        await process.run(["depmod", "--basedir", staging.root, release], timeout=600)
        recorded = await kbuild.record_environment(staging.tree, release, staging.toolchain)
        staging.kbuild_file.write_bytes(recorded)

    await process.together(
        staging.stage("index the source", lambda _: process.in_thread(index)),
        staging.stage("record Kbuild's settings", record),
    )
    build_id = elf.build_id_of(staging.vmlinux)
    banner = next(banners_of(staging.vmlinux), "")
    if build_id is None or banner.split()[2:3] != [release]:
        raise Fault(
            ReasonCode.KERNEL_MISMATCH,
            f"This vmlinux has no build id, or is not {release}.",
            hint=f"Delete {staging.folder} and prepare the target again.",
        )
    config = effective_config((staging.tree / ".config").read_text())
    symvers = (staging.tree / "Module.symvers").read_text()
    parts = [release, build_id, source_digest, json.dumps(config, sort_keys=True), symvers]
    pin = TargetPin(
        release=release,
        fingerprint=digest("\n".join(parts).encode()),
        kind=kind,
        build_id=build_id,
        compiler=elf.compiler_of(staging.vmlinux),
        packages=packages,
    )
    info = TargetInfo(pin=pin, banner=banner, stage_seconds=staging.stage_seconds())
    files.write_atomically(staging.info_file, info.to_json())
    target = staging.deliver(release)
    if module_signature.is_required(config) and not target.keys:
        staging.progress.say(
            "This kernel loads only signed modules. To verify any, set LIVESMITH_VM_SIGNING_KEY "
            "to a PEM file with a key that it trusts and that key's certificate."
        )
    return target


def banners_of(vmlinux: Path) -> Iterator[str]:
    """From Linux 6.1 on there are two, and only one has the build's number."""
    with vmlinux.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        at = 0
        while found := _BANNER.search(image, at):
            at = found.end()
            yield found[0].decode()
