"""A VM that is a QEMU of ours, reached over SSH on loopback and cut off from all else."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

import asyncssh

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import process
from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line
from livesmith_verifier import qemu
from livesmith_verifier.guest import MAX_OUTPUT
from livesmith_verifier.time_limits import GuestTimeLimits

T = TypeVar("T")
NETWORK_CARD = ("-device", "virtio-net-pci,netdev=net,romfile=")


class Qemu:
    """A VM that is a process of ours."""

    def __init__(
        self, child: asyncio.subprocess.Process, console: Path, accelerator: str, port: int
    ) -> None:
        self._child = child
        self._console = console
        self.accelerator: str | None = accelerator
        self.port = port
        self.time_limits = GuestTimeLimits(child.pid)

    def console(self) -> str:
        with self._console.open("rb") as file:
            file.seek(max(self._console.stat().st_size - MAX_OUTPUT, 0))
            return file.read().decode(errors="replace").replace("\r", "")

    async def ended(self) -> None:
        await self._child.wait()

    def type(self, text: str) -> None:
        """On the console, which only this process can write to."""
        assert self._child.stdin is not None
        self._child.stdin.write(text.encode())

    async def await_line(self, line: str, seconds: float) -> None:
        async def printed() -> bool:
            return f"{line}\n" in self.console()

        await self.reach(printed, seconds)

    async def excuse(self) -> str | None:
        """A guest that panics or resets ends QEMU with status 0, and so does SIGTERM."""
        if self._child.returncode or f"{qemu.QEMU}: terminating on signal" in self.console():
            return f"QEMU was killed or failed, with status {self._child.returncode}"
        return None

    async def reach(self, knock: Callable[[], Awaitable[T]], seconds: float) -> T:
        """Knocks until there is an answer that is not false."""
        last_try = ""
        with contextlib.suppress(TimeoutError):
            async with self.time_limits.limit(seconds):
                while self._child.returncode is None:
                    try:
                        if answer := await knock():
                            self.time_limits.starved = False
                            return answer
                        await asyncio.sleep(0.05)
                    except (asyncssh.Error, OSError) as error:
                        # A system that is still booting may turn a good key away.
                        last_try = f" SSH last said: {one_line(str(error)) or 'nothing'}."
                        await asyncio.sleep(0.5)
        raise Fault(
            ReasonCode.VM_UNAVAILABLE,
            f"The VM did not come up in QEMU.{last_try}",
            hint="Read the console log. LIVESMITH_VM_ACCELERATOR=tcg rules KVM out, and "
            "LIVESMITH_VM_SECONDS gives a slow machine longer.",
            retryable=True,
            log=self.console(),
        )


@contextlib.asynccontextmanager
async def start(
    command: process.Argv,
    accelerator: str,
    folder: Path,
    *,
    descriptors: Sequence[int] = (),
    console_so_far: bytes = b"",
) -> AsyncIterator[Qemu]:
    """Adds a network that leads nowhere, but for a port on loopback to the guest's SSH."""
    port, console = _free_port(), folder / "console.log"
    network = ["-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"]
    console.write_bytes(console_so_far)
    with console.open("ab") as output:
        async with process.spawn(
            [*command, *NETWORK_CARD, *network],
            env={"TMPDIR": str(folder)},  # where QEMU keeps a disk's overlay
            stdin=asyncio.subprocess.PIPE,
            output=output,
            pass_fds=descriptors,
        ) as child:
            yield Qemu(child, console, accelerator, port)


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])
