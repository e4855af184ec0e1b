"""Makes a target of a kernel's .deb files, whoever built them, without compiling it."""

import re
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_kernel import kbuild
from livesmith_kernel.binary import elf
from livesmith_kernel.prepare import (
    archives,
    compilers,
    copying,
    debug_modules,
    finish,
    source,
    vdso,
    vendor_source,
)
from livesmith_kernel.prepare.compilers import ImageFor
from livesmith_kernel.prepare.deb_set import ONE_BUILD, PACKAGING, Deb, DebSet, sha256_of
from livesmith_kernel.prepare.progress import Advance, Progress
from livesmith_kernel.prepare.staging import StagingFolder, move, staging_folder
from livesmith_kernel.target import Target, find, parse_config
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings

# Debian leaves these out of /boot/config, as they differ from build to build.
_NOT_IN_BOOT = re.compile(r"CONFIG_(BUILD_SALT|MODULE_SIG_(ALL|KEY)|SYSTEM_TRUSTED_KEYS)")
# In a bzImage, where the pointer to its version text is, and what that counts from.
_VERSION_POINTER, _SETUP = 0x20E, 0x200


async def from_files(
    paths: Sequence[Path],
    tree: Path | None,
    expected: str | None,
    image_for: ImageFor,
    settings: Settings,
    progress: Progress,
) -> Target:
    """A folder stands for the packages in it. `tree` takes the place of a source package."""
    given = [file for path in paths for file in _packages_in(path)]
    packaging = [file for file in given if file.name.endswith(PACKAGING) and file.is_file()]
    if tree:
        source.refuse_other_folder(tree)
    with progress.task("check the packages"):
        found = [await Deb.read(file) for file in given if file not in packaging]
        debs = DebSet.of(found, expected, has_tree=bool(tree))
        release = debs.release
        digests = {r: await process.in_thread(sha256_of, d.file) for r, d in debs.parts.items()}
        patches = None if tree else _rt_patches(debs, packaging)
        if tree:
            digests["source"] = await process.in_thread(source.tree_digest, tree)
        elif patches:
            digests["source"] += f" {sha256_of(patches)}"
    versions = {deb.name: deb.version for deb in debs.parts.values()}
    versions["digest"] = digest(repr(sorted(digests.items())).encode())
    async with staging_folder(f"deb-{versions['digest'][:16]}", settings, progress) as staging:
        if target := find(settings.cache, release):
            if target.pin.packages != versions:
                raise InputError(
                    f"{release} is prepared already, from other files.",
                    hint=f"To replace it, delete {target.folder}.",
                )
            return target
        try:
            await _Maker(staging, debs, tree, patches).make(image_for)
        except InputError:  # trying these again would end the same way
            await process.in_thread(shutil.rmtree, staging.folder, ignore_errors=True)
            raise
        return await finish.finish(staging, release, "deb", digests["source"], versions)


def _packages_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(f for f in path.iterdir() if f.name.endswith((".deb", ".ddeb", PACKAGING)))


def _rt_patches(debs: DebSet, packaging: Sequence[Path]) -> Path | None:
    """Where the headers are a real-time tree's, the source package has the tree without them."""
    common = debs.parts.get("common headers")
    if not (common and common.name.endswith("-common-rt")):
        return None
    ending = f"_{common.version.rpartition(':')[2]}{PACKAGING}"
    if found := next((file for file in packaging if file.name.endswith(ending)), None):
        return found
    raise InputError(
        "The real-time patches are missing.", hint=f"Give the source package's linux*{ending} too."
    )


def _first(what: str, deb: Deb, *places: Path) -> Path:
    if found := next(filter(Path.exists, places), None):
        return found
    raise InputError(f"{deb.title} holds no {what} for its kernel.", hint=ONE_BUILD)


def _is_image_of(boot_image: Path, vmlinux: Path) -> bool:
    """A bzImage has its banner, without the compiler, in the clear. That has the build's date."""
    with boot_image.open("rb") as file:
        start = file.read(2**17).ljust(_VERSION_POINTER + 2, b"\0")
    (offset,) = struct.unpack_from("<H", start, _VERSION_POINTER)
    text = start[_SETUP + offset :].partition(b"\0")[0].decode(errors="replace")
    who, mark, when = text.partition(" #")
    return bool(mark) and any(
        banner.startswith(f"Linux version {who} ") and banner.endswith(mark + when)
        for banner in finish.banners_of(vmlinux)
    )


class _Maker:
    def __init__(
        self, staging: StagingFolder, debs: DebSet, tree: Path | None, rt_patches: Path | None
    ) -> None:
        self._staging = staging
        self._release = debs.release
        self._parts = debs.parts
        self._given_tree = tree
        self._rt_patches = rt_patches
        self._headers = staging.unpacked / f"headers/usr/src/linux-headers-{debs.release}"
        self._modules = staging.root / f"lib/modules/{debs.release}"
        self._debug = staging.unpacked / f"debug/usr/lib/debug/lib/modules/{debs.release}"

    async def make(self, image_for: ImageFor) -> None:
        staging, release = self._staging, self._release
        await staging.stage("unpack the kernel and its headers", self._unpack_kernel)
        config = self._headers / ".config"
        staging.use(
            await compilers.for_config(config, image_for, staging.settings, staging.progress)
        )
        await process.together(
            staging.stage("unpack the source", self._make_tree), self._make_binaries()
        )
        hint = "Name an image with the tools that built it in LIVESMITH_BUILDER_IMAGE."
        await staging.stage(
            "configure the source",
            lambda _: finish.configure_as(self._headers, staging, release, hint),
        )
        await staging.stage("compile the vDSO", lambda _: vdso.compile_in(staging, release))
        await staging.stage(
            "read the debug information",
            lambda advance: finish.read_debug_information(staging, advance),
            100,
        )

    async def _unpack(self, folder: str, *roles: str) -> Path:
        root = self._staging.unpacked / folder
        for role in filter(self._parts.__contains__, roles):
            await self._parts[role].unpack(root)
        return root

    async def _unpack_kernel(self, _: Advance) -> None:
        release, image, headers = self._release, self._parts["image"], self._parts["headers"]
        await self._unpack("headers", "headers", "common headers")
        _first("Module.symvers", headers, self._headers / "Module.symvers")
        root = await self._unpack("kernel", "image", "modules", "extra modules")
        move(_first("vmlinuz", image, root / f"boot/vmlinuz-{release}"), self._staging.boot_image)
        folders = (root / lib / "modules" / release for lib in ("lib", "usr/lib"))
        move(_first("modules", image, *folders), self._modules)
        booted = _first("config", image, root / f"boot/config-{release}")
        config = self._headers / ".config"
        if not config.exists():  # as from `make bindeb-pkg`, whose auto.conf has it unquoted
            _first("config", headers, theirs := self._headers / "include/config/auto.conf")
            shutil.copyfile(booted, config)
            config = theirs

        def options(file: Path) -> set[tuple[str, str]]:
            found = parse_config(file.read_text(errors="replace")).items()
            return {(k, re.sub(r'["\\]', "", v)) for k, v in found if not _NOT_IN_BOOT.fullmatch(k)}

        if differing := sorted(options(booted) ^ options(config)):
            raise InputError(
                f"{image.title} and {headers.title} are from different builds: their configs "
                f"differ in {differing[0][0]}.",
                hint=ONE_BUILD,
            )

    async def _make_binaries(self) -> None:
        staging = self._staging
        await staging.stage("unpack the debug package", self._unpack_debug)
        await finish.refuse_other_compiler(staging)
        await debug_modules.join_as_a_stage(staging, self._modules, self._debug)

    async def _unpack_debug(self, _: Advance) -> None:
        staging, deb = self._staging, self._parts["debug"]
        boot = await self._unpack("debug", "debug") / "usr/lib/debug/boot"
        places = boot / f"vmlinux-{self._release}", self._debug / "vmlinux"
        move(_first("vmlinux", deb, *places), staging.vmlinux)
        if not (
            elf.build_id_of(staging.vmlinux) and _is_image_of(staging.boot_image, staging.vmlinux)
        ):
            raise InputError(
                f"The vmlinux in {deb.title} is not the one of {self._parts['image'].title}.",
                hint=ONE_BUILD,
            )

    async def _make_tree(self, _: Advance) -> None:
        staging = self._staging
        await process.in_thread(shutil.rmtree, staging.tree, ignore_errors=True)
        if self._given_tree:
            (listing := staging.unpacked / "copied.json").unlink(missing_ok=True)
            await copying.copy(self._given_tree, staging.tree, listing, self._clean)
        else:
            await self._unpack_source()
        for headers in (staging.unpacked / "headers/usr/src").iterdir():
            if path := await process.in_thread(
                vendor_source.differing_header, headers, staging.tree
            ):
                raise InputError(
                    f"The source is not what the kernel was built from: {path} differs from the "
                    f"one in {headers.name}.",
                    hint="Give the source of this very build, with its patches applied.",
                )

    async def _clean(self) -> None:
        staging = self._staging
        await staging.toolchain.run(
            ["make", "-s", "mrproper"], cwd=staging.tree, env=kbuild.FIXED_IDENTITY, timeout=1800
        )

    async def _unpack_source(self) -> None:
        staging, deb = self._staging, self._parts["source"]
        found = (await self._unpack("source", "source")).rglob("linux-source-*.tar*")
        tarball = _first("source", deb, *(f for f in found if f.suffix in archives.DECOMPRESSORS))
        decoder, title = archives.DECOMPRESSORS[tarball.suffix], f"The source in {deb.title}"
        await archives.extract(decoder, tarball, staging.tree, title=title, is_tree=True)
        _first("kernel tree", deb, staging.tree / "Makefile")
        if self._rt_patches:
            scratch = staging.unpacked / "rt"
            await vendor_source.apply_featureset(self._rt_patches, "rt", scratch, staging.tree)
