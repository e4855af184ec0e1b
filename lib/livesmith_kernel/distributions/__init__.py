"""The distributions whose kernels are prepared by name. Each is one module, listed in ALL."""

import asyncio
from collections.abc import Sequence
from typing import Protocol

from livesmith_contracts.inputs import TargetPin
from livesmith_kernel.distributions import anolis, debian
from livesmith_kernel.prepare import compilers
from livesmith_kernel.prepare.compilers import CompilerImage
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.target import Target
from livesmith_kernel.toolchain import HOST, Toolchain
from livesmith_runtime.settings import Settings


class Distribution(Protocol):
    NAME: str
    USES_RPMS: bool

    def has_release(self, release: str) -> bool:
        """Whether this is how it names a kernel. The kernel need not exist."""

    async def prepare(
        self,
        release: str,
        keys: Sequence[bytes] | None,
        settings: Settings,
        progress: Progress,
        installed: asyncio.Event,
    ) -> Target:
        """Fetch the kernel's packages, and take its source, binaries and boot image from them.

        RPMs must be signed with one of `keys`, or with the distribution's own if there are none.
        None asks for no signature. `installed` says when the system packages are there.
        """

    def compiler_image(self, compiler: str, settings: Settings) -> CompilerImage | None:
        """The image that has a gcc, given its version text. None if that gcc is not its own."""

    async def rpm_keys(self, settings: Settings) -> list[bytes]:
        """The keys that it signs its RPMs with, as far as this machine has them."""


ALL: tuple[Distribution, ...] = (debian, anolis)


def of_release(release: str) -> Distribution | None:
    return next((each for each in ALL if each.has_release(release)), None)


def compiler_image(compiler: str, settings: Settings) -> CompilerImage | None:
    return next(filter(None, (each.compiler_image(compiler, settings) for each in ALL)), None)


async def rpm_keys(settings: Settings) -> list[bytes]:
    return [key for each in ALL for key in await each.rpm_keys(settings)]


async def toolchain_for(
    pin: TargetPin, settings: Settings, making: Progress | None = None
) -> Toolchain:
    """Where a target's compiler is. Only with `making` is a missing image made."""
    if pin.kind == "source":
        return HOST
    return await compilers.having(
        pin.compiler,
        lambda toolchain: toolchain.compiler(settings.cache / "scratch"),
        compiler_image(pin.compiler, settings),
        settings,
        making,
    )
