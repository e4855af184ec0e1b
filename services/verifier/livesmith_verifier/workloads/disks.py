"""The two read-only disks of a VM that runs workloads: Debian's tools, and the target's modules."""

import contextlib
import os
import time
from collections.abc import Callable, Coroutine, Iterable
from pathlib import Path
from typing import Any

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.prepare import apt
from livesmith_kernel.target import Target, targets_folder
from livesmith_runtime import activity, files, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier.workloads.library import Workload

_BASE = (
    "bash coreutils diffutils findutils grep iproute2 kmod mawk mount netbase procps sed util-linux"
)
_FORMAT = 1
_KEEP_SECONDS = 14 * 24 * 3600
_MOUNT_POINTS = "dev etc livesmith proc run sys tmp usr/lib/modules var work"
# What the packages' install scripts would have made.
_LINKS = {"usr/bin/sh": "bash", "usr/bin/awk": "mawk", "etc/mtab": "/proc/self/mounts"}
_FILES = {
    "etc/passwd": "root:x:0:0::/work:/bin/sh\nnobody:x:65534:65534::/tmp:/bin/sh\n",
    "etc/group": "root:x:0:\nnogroup:x:65534:\n",
    "etc/hosts": "127.0.0.1 localhost\n::1 localhost\n",
}
_SECONDS = 1800


def can_be_made() -> bool:
    return apt.is_the_package_manager()


def shared_folder(settings: Settings) -> Path:
    """Beside the targets, which a cluster's verifiers share and may only read."""
    return targets_folder(settings.cache) / "workloads"


def _wanted(workloads: Iterable[Workload]) -> list[str]:
    return sorted({*_BASE.split(), *(name for each in workloads for name in each.packages)})


async def tools(workloads: Iterable[Workload], settings: Settings) -> Path:
    """Any disk that has these workloads' packages will do. Only a new one needs the network."""
    folder, wanted = shared_folder(settings) / f"tools-{_FORMAT}", _wanted(workloads)
    for listing in sorted(folder.glob("*.packages")):
        image = listing.with_suffix(".img")
        if set(wanted) <= set(listing.read_text().split()) and image.exists():
            return image
    if not os.access(targets_folder(settings.cache), os.W_OK):
        raise Fault(
            ReasonCode.TOOL_MISSING,
            "This verifier lacks the workloads' tools, and may not write beside its targets.",
            hint="Run `livesmith target prepare` again where the targets were prepared, with this "
            "verifier's LIVESMITH_WORKLOADS and LIVESMITH_WORKLOAD_DIR.",
        )
    image = folder / f"{digest(' '.join(wanted).encode())[:16]}.img"

    async def fill(root: Path) -> None:
        activity.report("fetching the workloads' tools, which is done once")
        await activity.step_aside()
        downloads = await apt.download_with_dependencies(wanted, settings)
        await apt.unpack_as_system(
            downloads,
            root,
            lambda done: activity.report("unpacking the workloads' tools", done, len(downloads)),
        )
        _finish(root)
        files.write_atomically(image.with_suffix(".packages"), "\n".join(wanted).encode())

    return await _made(image, fill)


def _finish(root: Path) -> None:
    for name in _MOUNT_POINTS.split():
        (root / name).mkdir(parents=True, exist_ok=True)
    for name in (*_LINKS, *_FILES):
        (root / name).unlink(missing_ok=True)
    for name, goal in _LINKS.items():
        (root / name).symlink_to(goal)
    for name, text in _FILES.items():
        (root / name).write_text(text)


async def modules(target: Target, settings: Settings) -> Path:
    folder = settings.cache / "verifier" / "modules"
    prepared = target.info_file.stat().st_mtime_ns
    image = folder / f"{digest(f'{target.pin.fingerprint} {prepared}'.encode())[:16]}.img"

    async def fill(root: Path) -> None:
        await process.run(["cp", "-a", f"{target.root}/lib/modules/.", root], timeout=_SECONDS)

    await _made(image, fill)
    image.touch()
    for other in folder.glob("*.img"):
        with contextlib.suppress(FileNotFoundError):
            if time.time() - other.stat().st_mtime > _KEEP_SECONDS:
                other.unlink()
    return image


async def _made(image: Path, fill: Callable[[Path], Coroutine[Any, Any, None]]) -> Path:
    if image.exists():
        return image
    async with files.locked(image.with_suffix(".lock")):
        if not image.exists():
            with files.scratch(image.parent / "scratch") as folder:
                (folder / "root").mkdir()
                await fill(folder / "root")
                await _format(folder / "root", folder / "image")
                (folder / "image").rename(image)
    return image


async def _format(root: Path, image: Path) -> None:
    """Without a journal or checksums, so that mounting it needs no thread and no other module."""
    await process.run(["chmod", "-R", "a+rX,ug-s", root], timeout=_SECONDS)
    entries = [root, *root.rglob("*")]
    blocks = sum(entry.lstat().st_size // 4096 + 1 for entry in entries)
    await process.run(
        ["mke2fs", "-q", "-t", "ext4", "-b", "4096", "-O", "^has_journal,^metadata_csum"]
        + ["-N", str(len(entries) + 64), "-d", root, image, str(blocks * 11 // 10 + 4096)],
        timeout=_SECONDS,
    )
    image.chmod(0o644)
