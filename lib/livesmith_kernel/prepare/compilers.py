"""Finds the very gcc that built a kernel: on this machine, in an image, or in one that it makes."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel import toolchain
from livesmith_kernel.prepare import finish, host
from livesmith_kernel.prepare.progress import Progress
from livesmith_kernel.target import parse_config
from livesmith_kernel.toolchain import HOST, Toolchain
from livesmith_runtime import container, files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line

_OTHERWISE = "Put that very gcc first on PATH, or name an image with it in LIVESMITH_BUILDER_IMAGE."


@dataclass(frozen=True)
class CompilerImage:
    name: str
    # What to tell a person who lacks it.
    hint: str
    # Writes its root file system into an empty folder. None if livesmith cannot make it.
    fill: Callable[[Path, Progress], Awaitable[None]] | None = None


ImageFor = Callable[[str, Settings], CompilerImage | None]


async def having(
    compiler: str,
    describe: Callable[[Toolchain], Awaitable[str]],
    image: CompilerImage | None,
    settings: Settings,
    making: Progress | None = None,
) -> Toolchain:
    """The first that fits: this machine's unless an engine is named, the operator's, `image`."""
    found = []
    if settings.container_engine == "auto":
        if (ours := await describe(HOST)) == compiler:
            return HOST
        found.append(f"gcc here is {ours}.")
    for name in dict.fromkeys([settings.builder_image, *([image.name] if image else [])]):
        try:
            if image and name == image.name and image.fill and making:
                await _make(name, image.fill, settings, making)
            candidate = await toolchain.in_image(name, settings)
            if (ours := await describe(candidate)) == compiler:
                return candidate
            found.append(f"In {candidate.image}, gcc is {ours}.")
        except Fault as fault:
            # Nobody asked for the default image, unless it is this compiler's.
            if "builder_image" in settings.model_fields_set or (image and name == image.name):
                found.append(str(fault))
    hint = image.hint if image and not (image.fill and making) else ""
    raise Fault(
        ReasonCode.COMPILER_MISMATCH,
        " ".join([f"The kernel was built by {one_line(compiler)}.", *found]),
        hint=f"{hint} Or: {_OTHERWISE}" if hint else _OTHERWISE,
    )


async def for_config(
    file: Path, image_for: ImageFor, settings: Settings, progress: Progress
) -> Toolchain:
    """Refuses a kernel that cannot be patched here, before its large packages are touched."""
    config = parse_config(file.read_text(errors="replace"))
    finish.refuse_unpatchable(config)

    def unnamed(version: str) -> str:
        return f"gcc {version.partition(' ')[2]}"  # it may have been called as gcc-12

    async def describe(candidate: Toolchain) -> str:
        return unnamed(await candidate.version_of("gcc"))

    theirs = unnamed(config.get("CONFIG_CC_VERSION_TEXT", "").strip('"'))
    return await having(theirs, describe, image_for(theirs, settings), settings, progress)


async def _make(
    name: str,
    fill: Callable[[Path, Progress], Awaitable[None]],
    settings: Settings,
    progress: Progress,
) -> None:
    engine = await _engine(settings, progress)
    async with files.locked(settings.cache / "compiler-image.lock"):
        if await container.has_image(engine, name):
            return
        progress.say(f"Making the image {name} with {engine}, which is done once.")
        with files.scratch(settings.cache / "scratch") as folder:
            (root := folder / "root").mkdir()
            await fill(root, progress)
            with progress.task("import the compiler's image"):
                await container.import_root(engine, root, name, folder / "root.tar")


async def _engine(settings: Settings, progress: Progress) -> str:
    """One that answers. A docker client is often there without its daemon."""
    for engine in toolchain.engines(settings):
        if await container.answers(engine):
            return engine
    if settings.container_engine == "docker":
        return "docker"
    await process.in_thread(host.install_system_packages, progress, host.for_containers())
    return "podman"
