"""Where a target's compiler is: on this machine, or in an image."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.binary import elf
from livesmith_runtime import confinement, container, files, process
from livesmith_runtime.confinement import Python, View
from livesmith_runtime.container import Image, Mount
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line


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
        """An image's own interpreter runs this machine's copy of the packages."""
        ours = confinement.python_with(*packages)
        if not self.image:
            return ours
        return Python(("python3", *ours.argv[1:]), ours.path, confinement.homes_of(*packages))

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


def engines(settings: Settings) -> list[str]:
    named = [e for e in container.ENGINES if settings.container_engine in (e, "auto")]
    return [engine for engine in named if process.which(engine)]


async def in_image(name: str, settings: Settings) -> Toolchain:
    """Raises Fault if no engine has the image."""
    said = []
    for engine in engines(settings):
        try:
            return Toolchain(await Image.find(engine, name))
        except Fault as fault:
            said.append(str(fault))
    wanted = (
        "podman or docker" if settings.container_engine == "auto" else settings.container_engine
    )
    raise Fault(
        ReasonCode.TOOL_MISSING,
        f"There is no image {name}: {' '.join(said) or f'{wanted} is missing.'}",
        hint="`livesmith doctor` says which image each target needs.",
    )
