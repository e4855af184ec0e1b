"""Small real livepatches that behave or misbehave on a host, and two ways to override one."""

import asyncio
import shutil
from pathlib import Path

from livesmith_runtime import process
from tests.support.debian_image import cached
from tests.support.packages import livepatch, module_name

_SOURCES = Path(__file__).parents[1] / "fixtures/host"
VERSION, GETSID, KTHREADD = "CVE-2026-0001", "CVE-2026-0002", "CVE-2026-0003"
_FIXES = {
    "": {VERSION: ["version_proc_show"]},
    "GETSID": {GETSID: ["security_task_getsid"]},
    "STALLS": {KTHREADD: ["kthreadd"]},
}
# The macros of livepatch.c for each bundle. Each makes /proc/version read as its module's name.
BUNDLES = {1: (), 2: ("GETSID",), 3: ("GETSID", "STALLS"), 4: ("GETSID", "PANICS"), 5: ()}
VENDOR = "livepatch_vendor"


def built(target) -> Path:
    """A folder with each bundle's module, livepatch_vendor.ko, diverter.ko and fmod_ret."""
    modules = {module_name(number): macros for number, macros in BUNDLES.items()} | {VENDOR: ()}

    async def make(out, folder):
        shutil.copytree(_SOURCES, folder, dirs_exist_ok=True)
        for name, macros in modules.items():
            defines = "".join(f"#define {macro}\n" for macro in macros)
            (folder / f"{name}.c").write_text(f'{defines}#include "livepatch.c"\n')
        objects = " ".join(f"{name}.o" for name in (*modules, "diverter"))
        (folder / "Kbuild").write_text(f"obj-m := {objects}\nccflags-y := -g0\n")
        options = (
            f"M={folder}",
            f"KERNELRELEASE={target.release}",
            "CONFIG_DEBUG_INFO_BTF_MODULES=",
        )
        await process.run(["make", "-j2", "-C", target.tree, *options, "modules"], timeout=900)
        out.mkdir()
        await process.run(["gcc", "-o", out / "fmod_ret", folder / "fmod_ret.c"], timeout=300)
        for module in folder.glob("*.ko"):
            await process.run(["strip", "-g", "-o", out / module.name, module], timeout=60)

    sources = [file.read_bytes() for file in sorted(_SOURCES.iterdir())]
    return asyncio.run(cached("livepatches", (target.pin.fingerprint, modules, sources), make))


def bundle(target, number, **pin):
    """For `bundle_packages`. `pin` changes what the package says of its kernel."""
    fixes = {c: f for macro in ("", *BUNDLES[number]) for c, f in _FIXES.get(macro, {}).items()}
    binary = (built(target) / f"{module_name(number)}.ko").read_bytes()
    return livepatch(number, fixes, target=target.pin.model_copy(update=pin), binary=binary)
