"""Packs the guest's whole file system: busybox, dropbear, throw-away keys and some modules."""

import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import resources
from pathlib import Path

import asyncssh

from livesmith_kernel.target import Target
from livesmith_kernel.tools import require
from livesmith_runtime import process

_BOOT_MODULES = ("virtio_pci", "virtio_net")
_FOLDERS = ("dev", "etc", "proc", "root/.ssh", "sys", "tmp", "var/run")


@dataclass(frozen=True)
class Initramfs:
    file: Path
    client_key: asyncssh.SSHKey
    host_key: asyncssh.SSHKey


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


async def pack(folder: Path, target: Target, busybox: Path, modules: Sequence[str]) -> Initramfs:
    root = folder / "root"
    for name in _FOLDERS:
        (root / name).mkdir(parents=True)
    dropbear = Path(process.which("dropbear") or "dropbear")
    libraries = await process.run(["ldd", require(dropbear)], timeout=60)
    boot_modules = await load_order(target, _BOOT_MODULES)
    programs = {"/bin/busybox": require(busybox), "/bin/dropbear": dropbear}
    programs |= {path: Path(path) for path in re.findall(r"(/\S+) \(0x", libraries.text)}
    programs |= {path: target.root / path[1:] for path in (*boot_modules, *modules)}
    for inside, outside in programs.items():
        (root / inside[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(outside, root / inside[1:])

    client_key = asyncssh.generate_private_key("ssh-ed25519")
    made = await process.run(
        ["dropbearkey", "-t", "ed25519", "-f", root / "etc/host_key"], timeout=60
    )
    public = next(line for line in made.text.splitlines() if line.startswith("ssh-ed25519 "))
    contents = {
        "init": resources.files(__package__).joinpath("init.sh").read_bytes(),
        "etc/passwd": b"root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
        "etc/group": b"root:x:0:\nnogroup:x:65534:\n",
        "etc/boot-modules": "".join(f"{path}\n" for path in boot_modules).encode(),
        "root/.ssh/authorized_keys": client_key.export_public_key(),
    }
    for name, content in contents.items():
        (root / name).write_bytes(content)
    entries = [root, *sorted(root.rglob("*"))]
    for entry in entries:  # whatever our umask: dropbear refuses keys that others may write
        entry.chmod(0o1777 if entry == root / "tmp" else 0o755)
    file = folder / "initramfs.cpio"
    await process.run(
        ["cpio", "--create", "--quiet", "--format=newc", "--owner=+0:+0", "-O", file],
        cwd=root,
        stdin="".join(f"{entry.relative_to(root)}\n" for entry in entries).encode(),
        timeout=120,
    )
    return Initramfs(file, client_key, asyncssh.import_public_key(public))
