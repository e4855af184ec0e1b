"""Compiles the vDSO where no package has its debug information, lest its sources seem unused."""

from pathlib import Path

from livesmith_kernel import kbuild
from livesmith_kernel.prepare.staging import StagingFolder, move
from livesmith_runtime import files

_VDSO = "arch/x86/entry/vdso"


async def compile_in(staging: StagingFolder, release: str) -> None:
    folder = staging.tree / _VDSO
    make = ["make", "-s", f"-j{staging.settings.build_jobs}", f"KERNELRELEASE={release}"]
    listing = staging.unpacked / "vdso-sources"
    if not listing.exists():
        files.write_atomically(listing, "\n".join(map(str, folder.rglob("*"))).encode())
    await staging.toolchain.run(
        [*make, f"{_VDSO}/"], cwd=staging.tree, env=kbuild.FIXED_IDENTITY, timeout=1800
    )
    for built in folder.glob("*.so.dbg"):
        move(built, staging.debug_modules / "vdso" / built.stem)
    # A builder's private tree links to every file here, and would write through an object.
    for made in set(folder.rglob("*")) - set(map(Path, listing.read_text().splitlines())):
        made.unlink()
