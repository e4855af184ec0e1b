"""Debian 12 and 13: their kernels' names and packages, and an image with each one's gcc."""

import asyncio
import posixpath
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.prepare import apt, compilers, finish, packages, vendor_source
from livesmith_kernel.prepare.compilers import CompilerImage
from livesmith_kernel.prepare.packages import Package
from livesmith_kernel.prepare.progress import Advance, Progress
from livesmith_kernel.prepare.staging import StagingFolder, move, staging_folder
from livesmith_kernel.target import Target, find
from livesmith_runtime import process
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings

NAME = "Debian"
USES_RPMS = False
KEYRING = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@dataclass(frozen=True)
class _Suite:
    number: int
    name: str
    gcc: int


_SUITES = (_Suite(12, "bookworm", gcc=12), _Suite(13, "trixie", gcc=14))
# 6.1.0-47-cloud-amd64, 6.12.107+deb13-amd64, 6.12.115+deb13.1-rt-amd64
_RELEASE = re.compile(
    r"(?P<abi>(?P<series>\d+\.\d+)\.\d+(?:-\d+|\+deb(?P<number>\d+)(?:\.\d+)?))"
    r"-(?:(?P<flavour>[a-z]+)-)?amd64"
)
_COMPILER = re.compile(r"\(Debian (?P<version>(?P<major>\d+)\.[\w.+~-]+)\)")
# What Kbuild and kpatch-build run, beside gcc.
_IN_THE_IMAGE = """base-files bash bc binutils bison bsdutils coreutils cpio dash debianutils
diffutils findutils flex gawk gcc grep gzip hostname kmod libc-bin libc6-dev libelf-dev libssl-dev
make pahole patch patchutils perl pkgconf python3 sed tar util-linux xz-utils zlib1g-dev"""
# What the packages' install scripts would have made.
_ALTERNATIVES = {"awk": "gawk", "cc": "gcc", "which": "which.debianutils"}


def has_release(release: str) -> bool:
    return _RELEASE.fullmatch(release) is not None


async def rpm_keys(settings: Settings) -> list[bytes]:
    return []


def compiler_image(compiler: str, settings: Settings) -> CompilerImage | None:
    found = _COMPILER.search(compiler)
    suite = next((each for each in _SUITES if found and each.gcc == int(found["major"])), None)
    if not found or not suite:
        return None
    names = [f"gcc-{suite.gcc}={found['version']}", *_IN_THE_IMAGE.split()]

    async def fill(root: Path, progress: Progress) -> None:
        with progress.task(f"download Debian {suite.number}'s gcc and build tools"):
            downloads = await (await _lists(suite, settings)).download_with_dependencies(names)
        with progress.task("unpack them", len(downloads)) as advance:
            await apt.unpack_as_system(downloads, root, advance)
        for name, program in _ALTERNATIVES.items():
            (root / "usr/bin" / name).unlink(missing_ok=True)
            (root / "usr/bin" / name).symlink_to(program)
        (root / "tmp").chmod(0o1777)
        for file in downloads:
            file.unlink()

    version = re.sub(r"[^\w.-]", "-", found["version"])
    contents = digest(repr((names, _ALTERNATIVES)).encode())[:8]
    hint = "Run `livesmith target prepare RELEASE` on this machine, which makes the image."
    return CompilerImage(f"localhost/livesmith-gcc:debian-{version}-{contents}", hint, fill)


async def _lists(suite: _Suite, settings: Settings) -> apt.Lists:
    """A suite's, from the mirrors that this machine uses for its own."""
    main, security = await packages.mirrors(settings)
    if not (process.which("apt-get") and KEYRING.exists() and main):
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"Debian {suite.number}'s package lists cannot be fetched: that takes apt, "
            f"{KEYRING.name} and a Debian mirror.",
            hint="Install debian-archive-keyring and set LIVESMITH_DEBIAN_MIRROR.",
        )
    entries = [(uri, part) for uri in main for part in ("", "-updates", "-backports")]
    entries += [(uri, "-security") for uri in security]
    sources = "".join(
        f"{kind} [arch=amd64 signed-by={KEYRING}] {uri} {suite.name}{part} main\n"
        for uri, part in entries
        for kind in ("deb", "deb-src")
    )
    return apt.Lists(settings.cache / "downloads" / f"apt-{suite.name}", sources)


def _package_names(named: re.Match[str]) -> dict[str, str]:
    release = named[0]
    names = {
        "debug": f"linux-image-{release}-dbg",
        "source": f"linux-source-{named['series']}",
        "headers": f"linux-headers-{release}",
        # With the `+deb` names, the unsigned image has the modules too, and is published first.
        "image": f"linux-image-{release}" + ("-unsigned" if named["number"] else ""),
    }
    if named["flavour"] == "rt":
        names["rt headers"] = f"linux-headers-{named['abi']}-common-rt"
    return names


class _Archive:
    """The lists of a kernel's Debian release, fetched when they are first needed."""

    def __init__(self, release: str, number: int, settings: Settings) -> None:
        self._release = release
        self._suite = next((each for each in _SUITES if each.number == number), None)
        self._settings = settings
        self._lists: apt.Lists | None = None
        self._complaints = ""

    async def lists(self) -> apt.Lists:
        if self._suite is None:
            raise InputError(
                f"The target {self._release} is unknown: it is neither Debian 12's nor 13's.",
                hint="Give its packages with --deb.",
            )
        if self._lists is None:
            self._lists = await _lists(self._suite, self._settings)
            self._complaints = await self._lists.update()
        return self._lists

    def lacks(self, what: str) -> InputError:
        said = f" Its update said: {self._complaints}" if self._complaints else ""
        return InputError(
            f"The target {self._release} is unknown: apt lists no {what}.{said}",
            hint="Check the release against `uname -r`. Debian keeps the debug packages of its "
            "latest kernels only; fetch an earlier one's from its snapshot archive, for --deb.",
        )


async def locate(release: str, settings: Settings) -> dict[str, Package]:
    """A kernel's packages, all of one version: pinned, in this machine's lists or in Debian's."""
    named = _RELEASE.fullmatch(release)
    assert named is not None
    archive = _Archive(release, int(named["number"] or 12), settings)
    found: dict[str, Package] = {}
    for part, name in _package_names(named).items():
        version = found["debug"].version if found else None
        package = await packages.locate(name, version)
        if not (package := package or await (await archive.lists()).binary(name, version)):
            raise archive.lacks(f"matching package {name}")
        found[part] = package
    if named["flavour"] == "rt":  # linux-source has the tree without the real-time patches
        debug = found["debug"]
        source = posixpath.basename(posixpath.dirname(debug.path))
        patches = await (await archive.lists()).source_file(source, debug.version, ".debian.tar.xz")
        if not patches:
            raise archive.lacks(f"source package {source} {debug.version}")
        found["rt patches"] = patches
    return found


async def prepare(
    release: str,
    keys: Sequence[bytes] | None,
    settings: Settings,
    progress: Progress,
    installed: asyncio.Event,
) -> Target:
    """A pinned kernel is unpacked while the system packages are still being installed."""
    if not packages.is_pinned(f"linux-image-{release}-dbg"):
        await installed.wait()  # which also updates apt's lists
    parts = await locate(release, settings)
    async with staging_folder(release, settings, progress) as staging:
        if target := find(settings.cache, release):
            return target
        await _Maker(staging, release, parts).make(installed)
        versions = {package.name: package.version for package in parts.values()}
        sources = (parts[part].sha256 for part in ("source", "rt patches") if part in parts)
        return await finish.finish(staging, release, "debian", " ".join(sources), versions)


class _Maker:
    def __init__(self, staging: StagingFolder, release: str, parts: dict[str, Package]) -> None:
        self._staging = staging
        self._release = release
        self._parts = parts
        self._headers = staging.unpacked / f"headers/usr/src/linux-headers-{release}"
        self._has_compiler = asyncio.Event()

    async def make(self, installed: asyncio.Event) -> None:
        await self._unpack("headers")
        if "rt patches" in self._parts:  # a mirror may lack source packages
            await self._download("rt patches")
        meanwhile = []
        if installed.is_set():  # before a gigabyte is downloaded for nothing
            await self._find_compiler(installed)
        else:
            meanwhile.append(self._find_compiler(installed))
        await process.together(
            self._make_tree(), self._make_binaries(), self._unpack("image"), *meanwhile
        )

    async def _find_compiler(self, installed: asyncio.Event) -> None:
        staging = self._staging
        await installed.wait()
        staging.use(
            await compilers.for_config(
                self._headers / ".config", compiler_image, staging.settings, staging.progress
            )
        )
        self._has_compiler.set()

    async def _download(self, part: str) -> Path:
        staging = self._staging
        return await packages.download(self._parts[part], staging.settings, staging.progress)

    async def _unpack(self, part: str) -> None:
        staging, name = self._staging, f"unpack the {part} package"
        if staging.is_done(name):
            return
        file = await self._download(part)

        async def work(_: Advance) -> None:
            if part == "source":
                await self._unpack_source(file)
            else:
                await packages.unpack(file, staging.unpacked / part, urgent=part == "headers")
                self._take(part, staging.unpacked / part)

        await staging.stage(name, work)

    async def _unpack_source(self, file: Path) -> None:
        staging = self._staging
        await process.in_thread(shutil.rmtree, staging.tree, ignore_errors=True)
        await packages.unpack_source(file, staging.tree)
        if "rt patches" not in self._parts:
            return
        patches = await self._download("rt patches")
        await vendor_source.apply_featureset(patches, "rt", staging.unpacked / "rt", staging.tree)
        await self._unpack("rt headers")
        headers = staging.unpacked / "rt headers/usr/src" / self._parts["rt headers"].name
        if path := await process.in_thread(vendor_source.differing_header, headers, staging.tree):
            raise InputError(
                f"With Debian's real-time patches, {path} is not what the kernel was built from.",
                hint="Give the kernel's packages with --deb, and its tree with --source.",
            )

    def _take(self, part: str, unpacked: Path) -> None:
        staging, release = self._staging, self._release
        if part == "image":
            move(unpacked / f"boot/vmlinuz-{release}", staging.boot_image)
            # Debian 13 has them in /usr/lib.
            (modules,) = (*unpacked.glob("lib/modules"), *unpacked.glob("usr/lib/modules"))
            move(modules, staging.root / "lib/modules")
        elif part == "debug":
            debug = unpacked / "usr/lib/debug"
            move(debug / f"boot/vmlinux-{release}", staging.vmlinux)
            move(debug / f"lib/modules/{release}/kernel", staging.debug_modules)
            move(debug / f"lib/modules/{release}/vdso", staging.debug_modules / "vdso")

    async def _make_binaries(self) -> None:
        staging = self._staging
        await self._unpack("debug")
        await self._has_compiler.wait()
        await finish.refuse_other_compiler(staging)
        await staging.stage(
            "read the debug information",
            lambda done: finish.read_debug_information(staging, done),
            100,
        )

    async def _make_tree(self) -> None:
        await self._unpack("source")
        await self._has_compiler.wait()
        await self._staging.stage("configure the source", self._configure)

    async def _configure(self, _: Advance) -> None:
        hint = "Set LIVESMITH_CONTAINER_ENGINE=podman, to use the tools of its Debian release."
        await finish.configure_as(self._headers, self._staging, self._release, hint)
