"""Makes a target of any kernel tree and config, by compiling it once."""

import hashlib
import json
import re
import shutil
import time
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_kernel import kbuild
from livesmith_kernel.cover import plan
from livesmith_kernel.cover.solve import Choices
from livesmith_kernel.patch import FilePatch
from livesmith_kernel.prepare import copying, finish
from livesmith_kernel.prepare.progress import Advance, Progress
from livesmith_kernel.prepare.staging import StagingFolder, staging_folder
from livesmith_kernel.target import Target, check_release, find, installed, parse_config
from livesmith_runtime import files, process
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import decode_text, one_line, read_limited

COMPILE_STAGE = "compile the kernel"
MINIMAL = "minimal"
_READ_STAGE = "read the source"
_MAX_CONFIG_BYTES = 4 * 2**20
_COMPILE_SECONDS = 24 * 3600
_BUILD_ERROR = re.compile(
    r"^.*(: (fatal )?error: |: Error: |undefined reference|No rule to make|ERROR: modpost).*", re.M
)
# What the verifier's VM needs in order to boot and to be reached.
_FOR_THE_VM = (
    "CONFIG_BLK_DEV_INITRD",
    "CONFIG_BINFMT_ELF",
    "CONFIG_BINFMT_SCRIPT",
    "CONFIG_DEVTMPFS",
    "CONFIG_PROC_FS",
    "CONFIG_INET",
    "CONFIG_VIRTIO_PCI",
    "CONFIG_VIRTIO_NET",
    "CONFIG_SERIAL_8250_CONSOLE",
)


def tree_digest(tree: Path) -> str:
    total = hashlib.sha256()
    for file in copying.source_files(tree):
        content = copying.content(file)
        total.update(b"%s\0%d\0" % (bytes(file.relative_to(tree)), len(content)) + content)
    return total.hexdigest()


def refuse_other_folder(tree: Path) -> None:
    if not all((tree / name).is_file() for name in ("Makefile", "Kconfig", "kernel/fork.c")):
        raise InputError(
            f"{tree} is not a kernel source tree.", hint="Give the folder with the top Makefile."
        )


async def prepare(
    tree: Path,
    config_file: Path | None,
    base: str | None,
    settings: Settings,
    progress: Progress,
    cover: Sequence[Sequence[FilePatch]] = (),
) -> Target:
    """`base` is a goal such as tinyconfig, over which the config is then laid as a fragment.

    Options are added until the code that the patches in `cover` touch is compiled.
    """
    refuse_other_folder(tree)
    config = ""
    if config_file:
        config = decode_text(read_limited(config_file, _MAX_CONFIG_BYTES, "kernel config"))
    if config_file and not parse_config(config):
        raise InputError(
            f"{config_file} sets no CONFIG_ option.", hint="Give a .config, or a fragment of one."
        )
    if base == MINIMAL:
        config = (
            resources.files("livesmith_kernel.cover").joinpath("minimal.config").read_text()
            + config
        )
    started = time.monotonic()
    with progress.task(_READ_STAGE):
        source_digest = await process.in_thread(tree_digest, tree)
    reading = time.monotonic() - started
    inputs = {"source": source_digest, "config": digest(f"{base}\n{config}".encode())}
    if cover:
        inputs["cover"] = digest("".join(sorted(map(repr, cover))).encode())
    # A tree that was mended after a failed compile comes back to the same objects.
    key = digest((tree / "Makefile").read_bytes() + inputs["config"].encode())[:16]
    async with staging_folder(key, settings, progress) as staging:
        for target in installed(settings.cache):
            if target.pin.packages == inputs:
                return target
        maker = _Maker(staging)
        maker.begin(inputs)
        staging.record(_READ_STAGE, reading)
        await staging.stage("copy the source", lambda _: maker.copy(tree))
        await staging.stage("configure the source", lambda _: maker.configure(config, base, cover))
        release = (staging.tree / "include/config/kernel.release").read_text().strip()
        check_release(release)
        if other := find(settings.cache, release):
            raise InputError(
                f"Another build of {release} is prepared already.",
                hint=f"Give this one its own CONFIG_LOCALVERSION, or delete {other.folder}.",
            )
        await staging.stage(COMPILE_STAGE, maker.compile)
        await staging.stage("collect the binaries", maker.collect)
        await process.together(
            staging.stage("clean the tree", maker.clean),
            staging.stage(
                "read the debug information",
                lambda advance: finish.read_debug_information(staging, advance),
                100,
            ),
        )
        return await finish.finish(staging, release, "source", source_digest, inputs)


class _Maker:
    def __init__(self, staging: StagingFolder) -> None:
        self._staging = staging

    async def _make(self, *arguments: str) -> None:
        staging = self._staging
        await process.run(
            ["make", "-s", f"-j{staging.settings.build_jobs}", *arguments],
            cwd=staging.tree,
            # With no folder name in its debug information, a build has one build id anywhere.
            env=kbuild.FIXED_IDENTITY
            | dict.fromkeys(("KCFLAGS", "KAFLAGS"), f"-ffile-prefix-map={staging.tree}=."),
            timeout=_COMPILE_SECONDS,
        )

    def begin(self, inputs: dict[str, str]) -> None:
        """Of an unfinished try with other inputs, keep only the tree, for make to update."""
        staging = self._staging
        noted, now = staging.unpacked / "inputs.json", json.dumps(inputs).encode()
        if not noted.exists() or noted.read_bytes() != now:
            staging.forget_stages()
            staging.cover_file.unlink(missing_ok=True)
            for folder in (staging.root, staging.debug_modules):
                shutil.rmtree(folder, ignore_errors=True)
            files.write_atomically(noted, now)

    async def copy(self, tree: Path) -> None:
        listing = self._staging.unpacked / "copied.json"
        await copying.copy(tree, self._staging.tree, listing, lambda: self._make("mrproper"))

    async def configure(
        self, config: str, base: str | None, cover: Sequence[Sequence[FilePatch]] = ()
    ) -> None:
        dot_config = self._staging.tree / ".config"
        dot_config.unlink(missing_ok=True)
        if base == MINIMAL:
            await self._only(config)
        else:
            if base:
                await self._make(base)
            with dot_config.open("a") as file:
                file.write(config.rstrip() + "\n")
        await self._make("olddefconfig")
        if cover:
            await self._cover(cover, config if base == MINIMAL else dot_config.read_text())
        result = parse_config(dot_config.read_text())
        finish.refuse_unpatchable(result)
        if lacking := [option for option in _FOR_THE_VM if option not in result]:
            raise InputError(
                f"This kernel could not be verified in a VM: it lacks {', '.join(lacking)}.",
                hint="Turn these options on in its config.",
            )
        await self._make("include/config/kernel.release")

    async def _only(self, config: str) -> None:
        """These options, with every other one off that can be."""
        wanted = self._staging.unpacked / "wanted.config"
        wanted.write_text(config)
        await self._make(f"KCONFIG_ALLCONFIG={wanted}", "allnoconfig")

    async def _cover(self, patches: Sequence[Sequence[FilePatch]], start: str) -> None:
        staging = self._staging

        async def configure(choices: Choices) -> dict[str, str]:
            if choices:
                lines = (f"CONFIG_{name}={value}" for name, value in choices.items())
                await self._only("\n".join([start, *lines, ""]))
                await self._make("olddefconfig")
            values = parse_config((staging.tree / ".config").read_text())
            return {name.removeprefix("CONFIG_"): value for name, value in values.items()}

        refused = [name.removeprefix("CONFIG_") for name in finish.REFUSED]
        coverage = await plan.cover(staging.tree, patches, configure, refused)
        files.write_atomically(staging.cover_file, coverage.to_json())
        staging.progress.say(
            f"Turned on {len(coverage.options)} options for {len(coverage.files)} files."
        )
        for gap in coverage.gaps:
            staging.progress.say(str(gap))

    async def compile(self, _: Advance) -> None:
        try:
            await self._make("bzImage", "modules")
        except Fault as fault:
            # make's last lines name only the folders that it gave up on.
            if not (first := _BUILD_ERROR.search(fault.log)):
                raise
            raise Fault(
                fault.code,
                f"The kernel does not compile: {one_line(first[0], 400)}",
                hint="Mend the tree or the config, and repeat the command. What has been "
                "compiled is kept, unless the config changes.",
                log=fault.log,
            ) from None

    async def collect(self, _: Advance) -> None:
        staging = self._staging
        install = (f"INSTALL_MOD_PATH={staging.root}", "INSTALL_MOD_STRIP=1", "DEPMOD=true")
        await self._make(*install, "modules_install")
        for link in staging.root.glob("lib/modules/*/*"):
            if link.is_symlink():  # `build` and `source`, which name this folder
                link.unlink()
        copies = {staging.tree / "vmlinux": staging.vmlinux}
        copies[staging.tree / "arch/x86/boot/bzImage"] = staging.boot_image
        for entry in (staging.tree / "modules.order").read_text().split():
            module = Path(entry).with_suffix(".ko")
            copies[staging.tree / module] = staging.debug_modules / module
        for vdso in staging.tree.glob("arch/x86/entry/vdso/*.so.dbg"):
            copies[vdso] = staging.debug_modules / "vdso" / vdso.stem
        copies[staging.tree / "Module.symvers"] = staging.unpacked / "Module.symvers"
        for source, destination in copies.items():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)

    async def clean(self, _: Advance) -> None:
        """A builder's private tree links to every file here, and would write through an object."""
        staging = self._staging
        await self._make("clean")
        await self._make("modules_prepare")
        shutil.copyfile(staging.unpacked / "Module.symvers", staging.tree / "Module.symvers")
