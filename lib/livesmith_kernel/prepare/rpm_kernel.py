"""Makes a target of a kernel's RPMs, as Anolis lays them out, without compiling it."""

import gzip
import shutil
import zlib
from collections.abc import Sequence
from pathlib import Path

from livesmith_kernel.binary import elf
from livesmith_kernel.prepare import compilers, debug_modules, finish, rpm_source, rpms, vdso
from livesmith_kernel.prepare.compilers import ImageFor
from livesmith_kernel.prepare.progress import Advance, Progress
from livesmith_kernel.prepare.rpm_set import RpmSet, release_of
from livesmith_kernel.prepare.rpms import Rpm
from livesmith_kernel.prepare.staging import StagingFolder, move, staging_folder
from livesmith_kernel.target import Target, find
from livesmith_kernel.toolchain import Toolchain
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings

_ONE_BUILD = "Give the RPMs of one build, as its vendor published them."


async def from_files(
    paths: Sequence[Path],
    keys: Sequence[bytes] | None,
    expected: str | None,
    image_for: ImageFor,
    settings: Settings,
    progress: Progress,
) -> Target:
    """A folder stands for the kernel*.rpm files in it."""
    named = [sorted(path.glob("kernel*.rpm")) if path.is_dir() else [path] for path in paths]
    async with rpms.inspector(keys, settings.cache / "scratch") as inspector:
        with progress.task("check the packages"):
            found = [await inspector.read(file) for group in named for file in group]
    return await prepare(RpmSet.of(found), expected, image_for, settings, progress)


async def prepare(
    parts: RpmSet, expected: str | None, image_for: ImageFor, settings: Settings, progress: Progress
) -> Target:
    release, versions = release_of(parts.devel), parts.versions
    if expected not in (None, release):
        raise InputError(
            f"These RPMs are of {release}, not of {expected}.",
            hint="Give that kernel's RPMs, or leave the release out.",
        )
    async with staging_folder(f"rpm-{versions['digest'][:16]}", settings, progress) as staging:
        if target := find(settings.cache, release):
            if target.pin.packages != versions:
                raise InputError(
                    f"Another build of {release} is prepared already.",
                    hint=f"To replace it, delete {target.folder}.",
                )
            return target
        maker = _Maker(staging, release, parts)
        try:
            await maker.make(image_for)
        except InputError:  # trying these again would end the same way
            await process.in_thread(shutil.rmtree, staging.folder, ignore_errors=True)
            raise
        return await finish.finish(staging, release, "rpm", parts.source.digest, versions)


def _needed(file: Path, rpm: Rpm) -> Path:
    if not file.exists():
        raise InputError(f"{rpm.title} holds no {file.name} for its kernel.", hint=_ONE_BUILD)
    return file


async def toolchain_for(
    devel: Rpm, unpacked: Path, image_for: ImageFor, settings: Settings, progress: Progress
) -> Toolchain:
    """Refuses a kernel that cannot be patched here, from the smallest of its packages."""
    file = _needed(unpacked / f"usr/src/kernels/{release_of(devel)}/.config", devel)
    return await compilers.for_config(file, image_for, settings, progress)


class _Maker:
    def __init__(self, staging: StagingFolder, release: str, parts: RpmSet) -> None:
        self._staging = staging
        self._release = release
        self._parts = parts
        self._devel = staging.unpacked / f"devel/usr/src/kernels/{release}"
        self._modules = staging.root / f"lib/modules/{release}"
        self._debug = staging.unpacked / f"debuginfo/usr/lib/debug/lib/modules/{release}"

    async def make(self, image_for: ImageFor) -> None:
        staging, devel = self._staging, self._parts.devel
        await staging.stage(
            "unpack kernel-devel", lambda _: devel.unpack(staging.unpacked / "devel")
        )
        for name in ("Makefile", "Module.symvers"):
            _needed(self._devel / name, devel)
        unpacked = staging.unpacked / "devel"
        staging.use(
            await toolchain_for(devel, unpacked, image_for, staging.settings, staging.progress)
        )
        await staging.stage("unpack the kernel", self._unpack_kernel)
        await process.together(self._make_tree(), self._make_binaries())
        await staging.stage("configure the source", self._configure)
        await staging.stage("compile the vDSO", lambda _: vdso.compile_in(staging, self._release))
        await staging.stage(
            "read the debug information",
            lambda advance: finish.read_debug_information(staging, advance),
            100,
        )

    async def _unpack_kernel(self, _: Advance) -> None:
        staging, kernel = self._staging, self._parts.binaries[0]
        for rpm in self._parts.binaries:
            await rpm.unpack(staging.unpacked / "kernel")
        modules = staging.unpacked / f"kernel/lib/modules/{self._release}"
        move(_needed(modules / "vmlinuz", kernel), staging.boot_image)
        move(modules, self._modules)
        config = _needed(self._modules / "config", kernel).read_bytes()
        same = config == (self._devel / ".config").read_bytes()
        if (packed := self._modules / "symvers.gz").exists():
            symvers = (self._devel / "Module.symvers").read_bytes()
            try:
                with gzip.open(packed) as stream:
                    same &= stream.read(len(symvers) + 1) == symvers
            except (gzip.BadGzipFile, EOFError, zlib.error):
                same = False
        if not same:
            raise InputError(
                f"{kernel.title} and {self._parts.devel.title} are from different builds: their "
                "config or symbol versions differ.",
                hint=_ONE_BUILD,
            )

    async def _make_binaries(self) -> None:
        staging = self._staging
        await staging.stage("unpack kernel-debuginfo", self._unpack_debuginfo)
        await finish.refuse_other_compiler(staging)
        await debug_modules.join_as_a_stage(staging, self._modules, self._debug)

    async def _unpack_debuginfo(self, _: Advance) -> None:
        staging, rpm = self._staging, self._parts.debuginfo
        await rpm.unpack(staging.unpacked / "debuginfo")
        move(_needed(self._debug / "vmlinux", rpm), staging.vmlinux)
        build_id, noted = elf.build_id_of(staging.vmlinux), self._devel / "vmlinux.id"
        if not build_id or (noted.exists() and noted.read_bytes().strip() != build_id.encode()):
            raise InputError(
                f"The vmlinux in {rpm.title} is not the one of {self._parts.devel.title}.",
                hint=_ONE_BUILD,
            )

    async def _make_tree(self) -> None:
        staging = self._staging

        async def unpack(_: Advance) -> None:
            await rpm_source.unpack(self._parts.source, staging.unpacked / "source", staging.tree)
            await process.in_thread(rpm_source.match_with, self._devel, staging.tree)

        await staging.stage("unpack the source", unpack)

    async def _configure(self, _: Advance) -> None:
        hint = "Prepare it in the builder image of the distribution's release that built it."
        await finish.configure_as(self._devel, self._staging, self._release, hint)
