"""Anolis OS 23: its kernels' names, their RPMs and keys, and the image with its gcc."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from urllib.parse import quote

from livesmith_kernel import toolchain
from livesmith_kernel.prepare import rpm_kernel, rpms, web
from livesmith_kernel.prepare.compilers import CompilerImage
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.prepare.rpm_set import RpmSet
from livesmith_kernel.prepare.rpms import Inspector, Rpm
from livesmith_kernel.target import Target
from livesmith_runtime import files
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings

NAME = "Anolis OS 23"
USES_RPMS = True
_RELEASE = re.compile(r"(\d+\.\d+\.\d+-[\w.]+\.an23)\.x86_64")
_REPOSITORIES = ("os", "updates")
_SHOW_KEYS = ("sh", "-c", "cat /etc/pki/rpm-gpg/RPM-GPG-KEY-ANOLIS*")


def has_release(release: str) -> bool:
    return _RELEASE.fullmatch(release) is not None


def compiler_image(compiler: str, settings: Settings) -> CompilerImage | None:
    return _builder_image(compiler, settings) if "Anolis" in compiler else None


def _builder_image(compiler: str, settings: Settings) -> CompilerImage:
    engine = next(iter(toolchain.engines(settings)), "podman")
    return CompilerImage(
        settings.builder_image,
        f"Build the builder image in livesmith's source folder: {engine} build "
        f"--file deploy/Dockerfile.builder --tag {settings.builder_image} . For another release "
        "of Anolis's gcc, add --build-arg GCC=VERSION-RELEASE.",
    )


async def rpm_keys(settings: Settings) -> list[bytes]:
    """Those that Anolis has put on this machine, or else in the builder image."""
    keys = await _keys_on(toolchain.HOST)
    with contextlib.suppress(Fault):
        keys = keys or await _keys_on(await toolchain.in_image(settings.builder_image, settings))
    return keys


async def _keys_on(system: toolchain.Toolchain) -> list[bytes]:
    return rpms.keys_in((await system.run(_SHOW_KEYS, timeout=120, check=False)).output)


async def prepare(
    release: str,
    keys: Sequence[bytes] | None,
    settings: Settings,
    progress: Progress,
    installed: asyncio.Event,
) -> Target:
    match = _RELEASE.fullmatch(release)
    assert match is not None
    await installed.wait()
    if keys is not None and not (keys := keys or await rpm_keys(settings)):
        raise InputError(
            "There is no key to check the RPMs' signatures with: this machine is not Anolis, and "
            "has no builder image.",
            hint=f"{_builder_image('', settings).hint} Or give --rpm-key FILE.",
        )
    version, scratch = match[1], settings.cache / "scratch"
    async with rpms.inspector(keys, scratch) as inspector:

        async def get(folder: str, name: str, arch: str = "x86_64") -> Rpm:
            file = f"{name}-{version}.{arch}.rpm"
            return await _download(folder, file, inspector, settings, progress)

        devel = await get("x86_64/os", "kernel-devel")
        with files.scratch(scratch) as folder:  # before a gigabyte is downloaded for nothing
            await devel.unpack(folder)
            await rpm_kernel.toolchain_for(devel, folder, _builder_image, settings, progress)
        kernel = await get("x86_64/os", "kernel")
        source = await get("source", "kernel", "src")
        debuginfo = await get("x86_64/debug", "kernel-debuginfo")
    parts = RpmSet.of([devel, kernel, source, debuginfo])
    return await rpm_kernel.prepare(parts, release, _builder_image, settings, progress)


async def _download(
    folder: str, name: str, inspector: Inspector, settings: Settings, progress: Progress
) -> Rpm:
    file = settings.cache / "downloads" / name
    partial = file.with_name(f"{name}.partial")
    mirror = settings.anolis_mirror.get_secret_value().rstrip("/")
    async with files.locked(file.with_name(f".{name}.lock")):
        failures = []
        for repository in () if file.exists() else _REPOSITORIES:
            url = f"{mirror}/{repository}/{folder}/Packages/{quote(name)}"
            try:
                with progress.task(f"download {name}", 100) as advance:
                    await web.fetch(url, partial, rpms.MAX_BYTES, advance)
                partial.rename(file)
                break
            except web.NotFetched as error:
                failures.append(f"{repository}: {error}")
        if not file.exists():
            raise InputError(
                f"Anolis's mirror did not give {name} ({'; '.join(failures)}).",
                hint="Check the release and the network, and try again. LIVESMITH_ANOLIS_MIRROR "
                "names another mirror or release of Anolis, and --rpm takes files.",
            )
        try:
            rpm = await inspector.read(file)
            if rpm.title != name:
                raise rpms.Damaged(
                    f"What was downloaded as {name} is {rpm.title}.",
                    hint="Set LIVESMITH_ANOLIS_MIRROR to another mirror.",
                )
        except InputError:
            file.unlink()  # so that the next try asks the mirror again
            raise
        return rpm
