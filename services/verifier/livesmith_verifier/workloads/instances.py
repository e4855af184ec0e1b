"""Starts workloads in our own VM, and runs their phases."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Literal, Self

from livesmith_kernel.target import Target
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line
from livesmith_verifier import initramfs, own_vm, provision
from livesmith_verifier.own_guest import OwnGuest, Session
from livesmith_verifier.workloads import devices, disks, uploads
from livesmith_verifier.workloads.library import Workload

Phase = Literal["make", "use", "destroy"]
NEEDED_OPTIONS = ("VIRTIO_BLK", "EXT4_FS", "NET_NS", "IPC_NS", "UTS_NS", "TMPFS", "IPV6")
_FOLDER = "workloads"


@dataclass(frozen=True)
class Equipment:
    """What a VM must have for some workloads."""

    target: Target
    images: tuple[Path, ...]
    devices: frozenset[str]
    files: dict[str, bytes]

    @classmethod
    async def of(
        cls, workloads: Sequence[Workload], tools: Path, target: Target, settings: Settings
    ) -> Self:
        found: dict[str, bytes] = {}
        for workload in workloads:
            found |= await uploads.for_workload(workload, target, settings)
        wanted = frozenset(name for workload in workloads for name in workload.devices)
        return cls(target, (tools, await disks.modules(target, settings)), wanted, found)

    def qemu_options(self, folder: Path) -> list[str]:
        return devices.qemu_options(self.images, self.devices, folder)

    async def install(self, guest: OwnGuest) -> "Launcher":
        await guest.put_all({f"{_FOLDER}/{name}": data for name, data in self.files.items()})
        drivers = await initramfs.load_order(self.target, ("virtio_blk", "ext4"))
        await provision.preload(guest, self.target, drivers)
        script = f"{guest.folder}/{_FOLDER}/mount_tools.sh"
        more = ["coldplug"] if self.devices else []
        answer = await guest.run("sh", script, self.target.release, *more)
        if answer.status != 0:
            raise guest.fault(f"The VM cannot mount the workloads' tools: {one_line(answer.text)}")
        return Launcher(guest)

    @contextlib.asynccontextmanager
    async def unpatched_vm(
        self, folder: Path, settings: Settings, options: Sequence[str] = ()
    ) -> AsyncIterator[OwnGuest]:
        options = [*self.qemu_options(folder), *options]
        async with own_vm.start(self.target, folder, settings, options, parallel=False) as guest:
            yield guest


class Instance:
    """One process of a workload, whose objects live from its `make` to its `destroy`."""

    def __init__(self, guest: OwnGuest, session: Session, workload: Workload, number: int) -> None:
        self._guest = guest
        self._session = session
        self._id = f"lsw{number}"
        self.workload = workload

    async def run(self, phase: Phase) -> str:
        """What it printed. Raises Overdue."""
        label = f"{self.workload.name} ({self._id}): {phase}"
        answer = await self._guest.tell(self._session, phase, label, self._guest.seconds / 2)
        if phase == "destroy" or not self.workload.has_state:
            await self._guest.dismiss(self._session)
        ended = f"\nIts process ended with status {answer.status}." if answer.status else ""
        return (self.anonymous(answer.text) + ended).strip()

    def anonymous(self, text: str) -> str:
        return text.replace(self._id, "ID")


class Launcher:
    def __init__(self, guest: OwnGuest) -> None:
        self._guest = guest
        self._numbers = count(1)

    async def start(self, workload: Workload) -> Instance:
        guest, number = self._guest, next(self._numbers)
        shell = () if workload.is_c else ("bash", "/livesmith/instance.sh")
        program = f"/livesmith/{uploads.main_file(workload)}"
        enter = f"{guest.folder}/{_FOLDER}/enter"
        session = await guest.start(enter, str(number), *shell, program)
        return Instance(guest, session, workload, number)
