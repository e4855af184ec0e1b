"""The whole file system of our own VM: busybox, dropbear, the agent and its network's modules."""

import re
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

from livesmith_contracts.base import digest
from livesmith_kernel.target import Target
from livesmith_kernel.tools import require
from livesmith_runtime import process
from livesmith_verifier import host_programs
from livesmith_verifier.guest import HOME

FOLDER = f"{HOME}/own"  # init.sh names it too
_BOOT_MODULES = ("virtio_pci", "virtio_net")
_FOLDERS = ("dev", "etc", "proc", "root/.ssh", "sys", "tmp", "var/run")


async def load_order(target: Target, modules: Iterable[str]) -> list[str]:
    """The files, as the guest names them, of these modules and all that they need, in order."""
    done = await process.run(
        ["modprobe", "--config", "/dev/null", "--dirname", str(target.root), "--set-version"]
        + [target.release, "--show-depends", "--all", "--", *modules],
        timeout=60,
        check=False,
    )
    found = re.findall(r"^insmod .*?(/lib/modules/[^/]+/\S+)", done.text, re.MULTILINE)
    return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Initramfs:
    """It holds no key, and nothing of any case."""

    files: Mapping[str, Path | bytes]  # by their path in the guest

    @classmethod
    async def of(cls, target: Target, busybox: Path, agent: bytes) -> "Initramfs":
        dropbear, own = host_programs.path_of("dropbear"), resources.files(__package__)
        libraries = await host_programs.ask("dropbear", "ldd", dropbear)
        boot_modules = await load_order(target, _BOOT_MODULES)
        return cls(
            {
                "/bin/busybox": require(busybox),
                "/bin/dropbear": dropbear,
                **{path: Path(path) for path in re.findall(r"(/\S+) \(0x", libraries)},
                **{path: target.root / path[1:] for path in boot_modules},
                "/init": own.joinpath("init.sh").read_bytes(),
                f"{FOLDER}/steps.sh": own.joinpath("steps.sh").read_bytes(),
                f"{FOLDER}/agent": agent,
                "/etc/passwd": b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
                "/etc/group": b"root:x:0:\nnogroup:x:65534:\n",
                "/etc/boot-modules": "".join(f"{path}\n" for path in boot_modules).encode(),
            }
        )

    @property
    def identity(self) -> list[str]:
        return [
            *_FOLDERS,
            *(
                f"{path} "
                f"{host_programs.stamp(source) if isinstance(source, Path) else digest(source)}"
                for path, source in self.files.items()
            ),
        ]

    async def pack(self, folder: Path) -> Path:
        root, file = folder / "root", folder / "initramfs.cpio"
        for name in _FOLDERS:
            (root / name).mkdir(parents=True)
        for path, source in self.files.items():
            (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            (root / path[1:]).write_bytes(
                source.read_bytes() if isinstance(source, Path) else source
            )
        entries = [root, *sorted(root.rglob("*"))]
        for entry in entries:  # whatever our umask: dropbear refuses keys that others may write
            entry.chmod(0o1777 if entry == root / "tmp" else 0o755)
        await process.run(
            ["cpio", "--create", "--quiet", "--format=newc", "--owner=+0:+0", "-O", file],
            cwd=root,
            stdin="".join(f"{entry.relative_to(root)}\n" for entry in entries).encode(),
            timeout=120,
        )
        shutil.rmtree(root)
        return file
