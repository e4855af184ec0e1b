"""Makes a target of any kernel tree and config, by compiling it once."""

import hashlib
import os
import shutil
import time
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_kernel import kbuild
from livesmith_kernel.prepare import finish
from livesmith_kernel.prepare.progress import Advance, Progress
from livesmith_kernel.prepare.workshop import Workshop, workshop
from livesmith_kernel.target import Target, check_release, find, installed, parse_config
from livesmith_runtime import process
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import decode_text, read_limited

COMPILE_STAGE = "compile the kernel"
_READ_STAGE = "read the source"
_MAX_CONFIG_BYTES = 4 * 2**20
_COMPILE_SECONDS = 24 * 3600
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
    for folder, subfolders, names in os.walk(tree):
        subfolders[:] = sorted(name for name in subfolders if name != ".git")
        for file in (Path(folder, name) for name in sorted(names) if name != ".git"):
            content = bytes(file.readlink()) if file.is_symlink() else file.read_bytes()
            total.update(b"%s\0%d\0" % (bytes(file.relative_to(tree)), len(content)) + content)
    return total.hexdigest()


async def prepare(
    tree: Path, config_file: Path, base: str | None, settings: Settings, progress: Progress
) -> Target:
    """`base` is a goal such as tinyconfig, over which the config is then laid as a fragment."""
    if not all((tree / name).is_file() for name in ("Makefile", "Kconfig", "kernel/fork.c")):
        raise InputError(
            f"{tree} is not a kernel source tree.", hint="Give the folder with the top Makefile."
        )
    config = decode_text(read_limited(config_file, _MAX_CONFIG_BYTES, "kernel config"))
    if not parse_config(config):
        raise InputError(
            f"{config_file} sets no CONFIG_ option.", hint="Give a .config, or a fragment of one."
        )
    started = time.monotonic()
    with progress.task(_READ_STAGE):
        source_digest = await process.in_thread(tree_digest, tree)
    reading = time.monotonic() - started
    inputs = {"source": source_digest, "config": digest(f"{base}\n{config}".encode())}
    async with workshop(digest(repr(inputs).encode())[:16], settings, progress) as shop:
        for target in installed(settings.cache):
            if target.pin.packages == inputs:
                return target
        shop.record(_READ_STAGE, reading)
        maker = _Maker(shop)
        await shop.stage("copy the source", lambda _: maker.copy(tree))
        await shop.stage("configure the source", lambda _: maker.configure(config, base))
        release = (shop.tree / "include/config/kernel.release").read_text().strip()
        check_release(release)
        if other := find(settings.cache, release):
            raise InputError(
                f"Another build of {release} is prepared already.",
                hint=f"Give this one its own CONFIG_LOCALVERSION, or delete {other.folder}.",
            )
        await shop.stage(COMPILE_STAGE, maker.compile)
        await shop.stage("collect the binaries", maker.collect)
        await process.together(
            shop.stage("clean the tree", maker.clean),
            shop.stage(
                "read the debug information",
                lambda advance: finish.read_debug_information(shop, advance),
                100,
            ),
        )
        return await finish.finish(shop, release, "source", source_digest, inputs)


class _Maker:
    def __init__(self, shop: Workshop) -> None:
        self._shop = shop

    async def _make(self, *arguments: str) -> None:
        shop = self._shop
        await process.run(
            ["make", "-s", f"-j{shop.settings.build_jobs}", *arguments],
            cwd=shop.tree,
            # With no folder name in its debug information, a build has one build id anywhere.
            env=kbuild.FIXED_IDENTITY
            | dict.fromkeys(("KCFLAGS", "KAFLAGS"), f"-ffile-prefix-map={shop.tree}=."),
            timeout=_COMPILE_SECONDS,
        )

    async def copy(self, tree: Path) -> None:
        self._shop.tree.mkdir(parents=True, exist_ok=True)
        entries = [entry for entry in tree.resolve().iterdir() if entry.name != ".git"]
        copy = ["cp", "-RPf", "--preserve=timestamps", "--reflink=auto"]
        await process.run([*copy, *entries, self._shop.tree], timeout=3600)
        await process.run(["chmod", "-R", "u+w", self._shop.tree], timeout=600)
        if (tree / ".config").exists() or (tree / "include/generated").exists():
            await self._make("mrproper")

    async def configure(self, config: str, base: str | None) -> None:
        dot_config = self._shop.tree / ".config"
        dot_config.unlink(missing_ok=True)
        if base:
            await self._make(base)
        with dot_config.open("a") as file:
            file.write(config.rstrip() + "\n")
        await self._make("olddefconfig")
        result = parse_config(dot_config.read_text())
        finish.refuse_unpatchable(result)
        if lacking := [option for option in _FOR_THE_VM if option not in result]:
            raise InputError(
                f"This kernel could not be verified in a VM: it lacks {', '.join(lacking)}.",
                hint="Turn these options on in its config.",
            )
        await self._make("include/config/kernel.release")

    async def compile(self, _: Advance) -> None:
        await self._make("bzImage", "modules")

    async def collect(self, _: Advance) -> None:
        shop = self._shop
        install = (f"INSTALL_MOD_PATH={shop.root}", "INSTALL_MOD_STRIP=1", "DEPMOD=true")
        await self._make(*install, "modules_install")
        for link in shop.root.glob("lib/modules/*/*"):
            if link.is_symlink():  # `build` and `source`, which name this folder
                link.unlink()
        copies = {shop.tree / "vmlinux": shop.vmlinux}
        copies[shop.tree / "arch/x86/boot/bzImage"] = shop.boot_image
        for entry in (shop.tree / "modules.order").read_text().split():
            module = Path(entry).with_suffix(".ko")
            copies[shop.tree / module] = shop.debug_modules / module
        for vdso in shop.tree.glob("arch/x86/entry/vdso/*.so.dbg"):
            copies[vdso] = shop.debug_modules / "vdso" / vdso.stem
        copies[shop.tree / "Module.symvers"] = shop.unpacked / "Module.symvers"
        for source, destination in copies.items():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, destination)

    async def clean(self, _: Advance) -> None:
        """A builder's private tree links to every file here, and would write through an object."""
        shop = self._shop
        await self._make("clean")
        await self._make("modules_prepare")
        shutil.copyfile(shop.unpacked / "Module.symvers", shop.tree / "Module.symvers")
