"""Where a target's compiler is: on this machine, or in the builder image."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.inputs import TargetPin
from livesmith_kernel.binary import elf
from livesmith_runtime import confinement, container, files, process
from livesmith_runtime.confinement import Python, View
from livesmith_runtime.container import Image, Mount
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line

# The kind of target that is built in the image when gcc here is another.
RPM = "rpm"
IMAGE_PYTHON = "/opt/livesmith/.venv/bin/python"


@dataclass(frozen=True)
class Toolchain:
    image: Image | None = None
    mounts: tuple[Mount, ...] = ()
    view: View | None = None

    def seeing(self, *, read: Iterable[Path] = (), write: Iterable[Path] = ()) -> "Toolchain":
        """In a container, its programs see no other folder of this machine."""
        mounts = (*map(Mount, read), *(Mount(folder, writable=True) for folder in write))
        return replace(self, mounts=mounts)

    def confined(self, view: View) -> "Toolchain":
        """For submitted text: its programs see nothing else, in a container or not."""
        mounts = self.seeing(read=view.read, write=view.write).mounts
        keys = (folder / key for folder in view.read for key in view.hidden_in(folder))
        return replace(self, mounts=(*mounts, *(Mount(k, hidden=True) for k in keys)), view=view)

    def __str__(self) -> str:
        return f"in {self.image} through {self.image.engine}" if self.image else "on this machine"

    def python_with(self, *packages: str) -> Python:
        return Python((IMAGE_PYTHON,)) if self.image else confinement.python_with(*packages)

    async def run(
        self,
        argv: process.Argv,
        *,
        timeout: float,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        check: bool = True,
    ) -> process.Completed:
        if self.image:
            done = await self.image.run(argv, self.mounts, timeout=timeout, cwd=cwd, env=env)
        elif self.view:
            done = await confinement.run(argv, self.view, timeout=timeout, cwd=cwd, env=env)
        else:
            done = await process.run(argv, timeout=timeout, cwd=cwd, env=env, check=False)
        return process.checked(argv, done) if check else done

    async def version_of(self, tool: str) -> str:
        done = await self.run([tool, "--version"], timeout=120, check=False)
        return one_line(done.text.strip().partition("\n")[0])

    async def compiler(self, scratch_pool: Path) -> str:
        """The stamp that its gcc leaves in an object."""
        with files.scratch(scratch_pool) as folder:
            probe = ["gcc", "-c", "-xc", "/dev/null", "-o", str(folder / "probe.o")]
            await self.seeing(write=[folder]).run(probe, timeout=120)
            return elf.compiler_of(folder / "probe.o")


HOST = Toolchain()


def how_to_get_the_image(settings: Settings) -> str:
    engine = next(iter(_engines(settings)), "podman")
    return (
        f"build the builder image in livesmith's source folder: {engine} build "
        f"--file deploy/Dockerfile.builder --tag {settings.builder_image} ."
    )


def _engines(settings: Settings) -> list[str]:
    named = [e for e in container.ENGINES if settings.container_engine in (e, "auto")]
    return [engine for engine in named if process.which(engine)]


async def in_image(settings: Settings) -> Toolchain:
    """Raises Fault if no engine has the builder image."""
    said = []
    for engine in _engines(settings):
        try:
            return Toolchain(await Image.find(engine, settings.builder_image))
        except Fault as fault:
            said.append(str(fault))
    wanted = (
        "podman or docker" if settings.container_engine == "auto" else settings.container_engine
    )
    raise Fault(
        ReasonCode.TOOL_MISSING,
        f"There is no image {settings.builder_image}: {' '.join(said) or f'{wanted} is missing.'}",
        hint=f"With podman or docker, {how_to_get_the_image(settings)}",
    )


async def having(
    compiler: str, describe: Callable[[Toolchain], Awaitable[str]], settings: Settings
) -> Toolchain:
    """This machine's if its gcc fits and no engine is named, and otherwise the image's."""
    found = []
    if settings.container_engine == "auto":
        if (ours := await describe(HOST)) == compiler:
            return HOST
        found.append(f"gcc here is {ours}.")
    try:
        toolchain = await in_image(settings)
        if (ours := await describe(toolchain)) == compiler:
            return toolchain
        found.append(f"In {toolchain.image}, gcc is {ours}.")
    except Fault as fault:
        found.append(str(fault))
    raise Fault(
        ReasonCode.COMPILER_MISMATCH,
        f"The kernel was built by {one_line(compiler)}. {' '.join(found)}",
        hint=f"Install that very gcc, or {how_to_get_the_image(settings)} For another release of "
        "Anolis's gcc, add --build-arg GCC=VERSION-RELEASE.",
    )


async def for_target(pin: TargetPin, settings: Settings) -> Toolchain:
    if pin.kind != RPM:
        return HOST
    return await having(pin.compiler, lambda t: t.compiler(settings.cache / "scratch"), settings)
