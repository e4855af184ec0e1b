"""Makes a target of a stock Debian kernel, from its packages and without compiling it."""

import asyncio
import re
from pathlib import Path

from livesmith_kernel.prepare import finish, packages
from livesmith_kernel.prepare.packages import Package
from livesmith_kernel.prepare.progress import Advance, Progress
from livesmith_kernel.prepare.staging import StagingFolder, move, staging_folder
from livesmith_kernel.target import Target, find, parse_config
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings

_RELEASE = re.compile(r"(\d+\.\d+)\.\d+(?:-\d+|\+deb\d+)-(?:[a-z]+-)?amd64")


def is_debian_release(release: str) -> bool:
    return _RELEASE.fullmatch(release) is not None


def _image_package(release: str) -> str:
    """With the `+deb` names, the unsigned image has the modules too, and is published first."""
    return f"linux-image-{release}" + ("-unsigned" if "+deb" in release else "")


async def locate(release: str) -> dict[str, Package]:
    """The four packages of a kernel, all of one version."""
    match = _RELEASE.fullmatch(release)
    assert match is not None
    names = {
        "debug": f"linux-image-{release}-dbg",
        "source": f"linux-source-{match[1]}",
        "headers": f"linux-headers-{release}",
        "image": _image_package(release),
    }
    found: dict[str, Package] = {}
    for part, name in names.items():
        package = await packages.locate(name, found["debug"].version if found else None)
        if package is None:
            raise InputError(
                f"The target {release} is unknown: apt lists no matching package {name}.",
                hint="Check the release against `uname -r`, and run `apt-get update`.",
            )
        found[part] = package
    return found


async def prepare(
    release: str, settings: Settings, progress: Progress, installed: asyncio.Event
) -> Target:
    """`installed` says when the system packages are there. Unpacking does not wait for it."""
    if not packages.is_pinned(_image_package(release)):
        await installed.wait()  # which also updates apt's lists
    parts = await locate(release)
    async with staging_folder(release, settings, progress) as staging:
        if target := find(settings.cache, release):
            return target
        maker = _Maker(staging, release, parts)
        await maker.unpack("headers")
        finish.refuse_unpatchable(parse_config((maker.headers / ".config").read_text()))
        await process.together(
            maker.make_tree(installed), maker.make_binaries(installed), maker.unpack("image")
        )
        versions = {package.name: package.version for package in parts.values()}
        return await finish.finish(staging, release, "debian", parts["source"].sha256, versions)


class _Maker:
    def __init__(self, staging: StagingFolder, release: str, parts: dict[str, Package]) -> None:
        self._staging = staging
        self._release = release
        self._parts = parts
        self.headers = staging.unpacked / f"headers/usr/src/linux-headers-{release}"

    async def unpack(self, part: str) -> None:
        staging, name = self._staging, f"unpack the {part} package"
        if staging.is_done(name):
            return
        file = await packages.download(self._parts[part], staging.settings, staging.progress)

        async def work(_: Advance) -> None:
            if part == "source":
                await packages.unpack_source(file, staging.tree)
            else:
                await packages.unpack(file, staging.unpacked / part, urgent=part == "headers")
                self._take(part, staging.unpacked / part)

        await staging.stage(name, work)

    def _take(self, part: str, unpacked: Path) -> None:
        staging, release = self._staging, self._release
        if part == "image":
            move(unpacked / f"boot/vmlinuz-{release}", staging.boot_image)
            move(unpacked / "lib/modules", staging.root / "lib/modules")
        elif part == "debug":
            debug = unpacked / "usr/lib/debug"
            move(debug / f"boot/vmlinux-{release}", staging.vmlinux)
            move(debug / f"lib/modules/{release}/kernel", staging.debug_modules)
            move(debug / f"lib/modules/{release}/vdso", staging.debug_modules / "vdso")

    async def make_binaries(self, installed: asyncio.Event) -> None:
        staging = self._staging
        await self.unpack("debug")
        await installed.wait()
        await finish.refuse_other_compiler(staging)
        await staging.stage(
            "read the debug information",
            lambda done: finish.read_debug_information(staging, done),
            100,
        )

    async def make_tree(self, installed: asyncio.Event) -> None:
        await self.unpack("source")
        await installed.wait()
        await self._staging.stage("configure the source", self._configure)

    async def _configure(self, _: Advance) -> None:
        hint = "Prepare the target on the Debian release that built it."
        await finish.configure_as(self.headers, self._staging, self._release, hint)
