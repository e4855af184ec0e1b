"""Our own VM of the target kernel. It boots once, and each case starts from a snapshot of that."""

import asyncio
import contextlib
import os
import re
import secrets
import struct
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import asyncssh

from livesmith_contracts.base import digest
from livesmith_kernel.target import Target
from livesmith_kernel.tools import Tools
from livesmith_runtime import activity, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier import host_programs, initramfs, kernel_log, provision, qemu, snapshots, vm
from livesmith_verifier.initramfs import Initramfs
from livesmith_verifier.monitor import Monitor, MonitorError
from livesmith_verifier.own_guest import WINDOW_BYTES, OwnGuest
from livesmith_verifier.snapshots import Snapshot
from livesmith_verifier.time_limits import host_too_busy

_BOOTED, _UP = "livesmith: guest has booted", "livesmith: guest is up"
_SEED_BYTES = 32
# After this many failures in a row, a process boots each case's VM, as snapshots do not work here.
_MOST_FAILURES = 2
_failures: Counter[Path] = Counter()


class _NoSnapshot(Exception):
    """A snapshot could not be taken or restored, which does not show that the VM cannot boot."""


@contextlib.asynccontextmanager
async def start(
    target: Target, folder: Path, settings: Settings, options: Sequence[str] = (), *, parallel: bool
) -> AsyncIterator[OwnGuest]:
    """`options` for QEMU may add logs and PCI devices, which are no part of the snapshot."""
    own = replace(await OwnVm.of(target, folder, settings, parallel=parallel), options=options)
    async with contextlib.AsyncExitStack() as stack:
        guest, file, why = None, await own.snapshot_file(), "Snapshots have failed before."
        if _failures[file] < _MOST_FAILURES:
            try:
                guest = await stack.enter_async_context(own.restored(file))
                _failures[file] = 0
            except _NoSnapshot as error:
                why = str(error)
                _failures[file] += 1
                file.unlink(missing_ok=True)
        if guest is None:
            guest = await stack.enter_async_context(own.booted())
            guest.transcript.append(f"The VM was booted for this case. {why}")
        yield guest


@contextlib.contextmanager
def _memory(size: int) -> Iterator[BinaryIO]:
    with os.fdopen(os.memfd_create("livesmith-vm"), "r+b") as file:
        file.truncate(size)
        yield file


def _backend(name: str, size: int, file: BinaryIO, *, shared: bool) -> list[str]:
    place = f"mem-path=/proc/self/fd/{file.fileno()},share={'on' if shared else 'off'}"
    return ["-object", f"memory-backend-file,id={name},size={size},{place}"]


def _host_cpu() -> list[str]:
    """KVM hands its features to the guest, and the guest has measured its clock in any case."""
    first = Path("/proc/cpuinfo").read_text().partition("\n\n")[0]
    return re.findall(r"^(?:model|cpu family|stepping|microcode|flags|CPU ).*", first, re.MULTILINE)


@dataclass(frozen=True)
class OwnVm:
    target: Target
    folder: Path
    settings: Settings
    accelerator: str
    parallel: bool
    initramfs: Initramfs
    has_window: bool
    options: Sequence[str] = ()

    @classmethod
    async def of(
        cls, target: Target, folder: Path, settings: Settings, *, parallel: bool
    ) -> "OwnVm":
        accelerator = await qemu.accelerator(target.boot_image, settings)
        has_window = "ivshmem-plain" in await host_programs.ask(
            qemu.QEMU, qemu.QEMU, "-device", "help"
        )
        agent = await provision.build_agent(settings.cache, folder)
        files = await Initramfs.of(target, Tools(settings.cache).busybox, agent)
        return cls(target, folder, settings, accelerator, parallel, files, has_window)

    def _command(self, *, parallel: bool = False) -> list[str | Path]:
        """The guest cannot tell whether its CPUs take turns, so one snapshot serves both ways."""
        engine = qemu.for_kernel(self.accelerator, self.target.release, parallel=parallel)
        arguments = "loglevel=5 cryptomgr.notests"
        if self.accelerator == "tcg":
            arguments += f" {qemu.FOR_EMULATION}"
        if self.settings.vm_enforce_signatures:
            arguments += " module.sig_enforce=1 lockdown=integrity"
        command = qemu.command(self.target.boot_image, engine, arguments)
        return [*command, "-machine", "memory-backend=ram"]

    async def snapshot_file(self) -> Path:
        depends_on = [
            self.target.pin.fingerprint,
            host_programs.stamp(self.target.boot_image),
            host_programs.stamp(host_programs.path_of(qemu.QEMU)),
            await host_programs.version(qemu.QEMU, "--version"),
            *map(str, (*self._command(), *vm.NETWORK_CARD, snapshots.FORMAT)),
            *self.initramfs.identity,
            *_host_cpu(),
            os.uname().release if self.accelerator == "kvm" else "",
        ]
        name = f"{digest(repr(depends_on).encode())[:32]}.snapshot"
        return self.settings.cache / "verifier" / "snapshots" / self.target.release / name

    @contextlib.asynccontextmanager
    async def restored(self, file: Path) -> AsyncIterator[OwnGuest]:
        async with snapshots.opened(file, self._snapshot) as snapshot:
            activity.report("starting the VM from its snapshot")
            async with self._qemu(snapshot.ram, snapshot) as (machine, monitor, window):
                try:
                    async with machine.time_limits.limit(self.settings.vm_seconds):
                        await monitor.load(snapshot.devices)
                    ssh = await self._log_in(machine)
                except (MonitorError, TimeoutError, Fault) as error:
                    said = machine.console()[len(snapshot.console) :][-1000:]
                    raise _NoSnapshot(f"Its snapshot did not start: {error!r}\n{said}") from error
                with contextlib.closing(self._guest(ssh, machine, window)) as guest:
                    yield guest

    @contextlib.asynccontextmanager
    async def booted(self) -> AsyncIterator[OwnGuest]:
        activity.report("booting the VM")
        with _memory(qemu.MEGABYTES * 2**20) as ram:
            async with self._qemu(ram) as (machine, _, window):
                await machine.await_line(_BOOTED, self.settings.vm_seconds)
                ssh = await self._log_in(machine)
                with contextlib.closing(self._guest(ssh, machine, window)) as guest:
                    yield guest

    @contextlib.asynccontextmanager
    async def _snapshot(self) -> AsyncIterator[Snapshot]:
        with _memory(qemu.MEGABYTES * 2**20) as ram:
            async with self._qemu(ram, to_save=True) as (machine, monitor, _):
                await machine.await_line(_BOOTED, self.settings.vm_seconds)
                try:
                    async with machine.time_limits.limit(self.settings.vm_seconds):
                        devices = await monitor.save()
                except (MonitorError, TimeoutError) as error:
                    raise _NoSnapshot(f"No snapshot could be taken: {error!r}") from error
                console = machine.console()
            # Every later case would inherit the warning and the taint of a starved boot.
            if any(map(kernel_log.is_lateness, kernel_log.problems_in(console.splitlines()))):
                raise host_too_busy(console)
            yield Snapshot(ram, devices, console.encode())

    @contextlib.asynccontextmanager
    async def _qemu(
        self, ram: BinaryIO, snapshot: Snapshot | None = None, *, to_save: bool = False
    ) -> AsyncIterator[tuple[vm.Qemu, Monitor, BinaryIO]]:
        """It boots, or waits for the devices of the snapshot."""
        with _memory(WINDOW_BYTES) as window, contextlib.closing(Monitor()) as monitor:
            command = [*self._command(parallel=self.parallel and not to_save), *monitor.options]
            command += _backend("ram", qemu.MEGABYTES * 2**20, ram, shared=snapshot is None)
            # It is no part of a snapshot: the agent finds it by scanning the bus again.
            if self.has_window and not to_save:
                command += ["-device", "ivshmem-plain,memdev=window,addr=0x10"]
                command += _backend("window", WINDOW_BYTES, window, shared=True)
            if not to_save:
                command += self.options
            if snapshot:
                command += ["-incoming", "defer"]
            else:
                command += ["-initrd", await self.initramfs.pack(self.folder)]
            async with vm.start(
                command,
                self.accelerator,
                self.folder,
                descriptors=[file.fileno() for file in (ram, window, monitor.qemus_end)],
                console_so_far=snapshot.console if snapshot else b"",
            ) as machine:
                ending = asyncio.create_task(machine.ended())
                ending.add_done_callback(lambda _: monitor.hang_up())
                try:
                    yield machine, monitor, window
                finally:
                    ending.cancel()

    async def _log_in(self, machine: vm.Qemu) -> asyncssh.SSHClientConnection:
        """Gives the guest what no two cases may share: the time, a random seed and its keys."""
        file = self.folder / f"host-key-{secrets.token_hex(4)}"
        made = await process.run(["dropbearkey", "-t", "ed25519", "-f", file], timeout=60)
        public = next(line for line in made.text.splitlines() if line.startswith("ssh-ed25519 "))
        client_key = asyncssh.generate_private_key("ssh-ed25519")
        lines = (
            struct.pack("<qq", *divmod(time.time_ns(), 10**9)),
            secrets.token_bytes(_SEED_BYTES),
            file.read_bytes(),
            client_key.export_public_key(),
        )
        machine.type("".join(f"{line.hex()}\n" for line in lines))
        # Not sooner: a connection to a guest without a network stalls for seconds.
        await machine.await_line(_UP, self.settings.vm_seconds)

        async def knock() -> asyncssh.SSHClientConnection:
            return await asyncssh.connect(
                "127.0.0.1",
                machine.port,
                username="root",
                client_keys=[client_key],
                known_hosts=([asyncssh.import_public_key(public)], [], []),
                server_host_key_algs=["ssh-ed25519"],
                compression_algs=None,
                config=None,
                agent_path=None,
            )

        return await machine.reach(knock, self.settings.vm_seconds)

    def _guest(
        self, ssh: asyncssh.SSHClientConnection, machine: vm.Qemu, window: BinaryIO
    ) -> OwnGuest:
        seconds = self.settings.vm_seconds
        return OwnGuest(
            ssh, machine, seconds, initramfs.FOLDER, window if self.has_window else None
        )
