"""A fresh VM of the target kernel, reached over SSH on loopback and cut off from all else."""

import asyncio
import contextlib
import shlex
import socket
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import asyncssh

from livesmith_contracts.codes import ReasonCode
from livesmith_kernel.target import Target
from livesmith_kernel.tools import Tools
from livesmith_runtime import process
from livesmith_runtime.errors import Fault
from livesmith_runtime.settings import Settings
from livesmith_verifier import initramfs, qemu

_UP = b"livesmith: guest is up"
_MAX_OUTPUT = 4 * 2**20
_MAX_LOGGED = 8000


class GuestLost(Exception):
    """The guest stopped answering. Its console says whether the kernel was the cause."""


@dataclass(frozen=True)
class Answer:
    status: int
    output: bytes

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace").strip()


class Guest:
    def __init__(
        self, ssh: asyncssh.SSHClientConnection, console: Path, accelerator: str, seconds: float
    ) -> None:
        self._ssh = ssh
        self._console = console
        self.accelerator = accelerator
        self.seconds = seconds
        self.transcript: list[str] = []

    @property
    def console(self) -> str:
        with self._console.open("rb") as file:
            file.seek(max(self._console.stat().st_size - _MAX_OUTPUT, 0))
            return file.read().decode(errors="replace").replace("\r", "")

    async def run(self, *argv: str, stdin: bytes = b"", quiet: bool = False) -> Answer:
        self.transcript.append(f"$ {shlex.join(argv)}")
        try:
            async with asyncio.timeout(self.seconds):
                answer = await self._exchange(shlex.join(argv), stdin)
        except (asyncssh.Error, OSError) as error:  # TimeoutError is an OSError
            self.transcript.append(f"[no answer: {type(error).__name__}]")
            raise GuestLost(f"`{argv[0]}` got no answer") from error
        if answer.output and not quiet:
            self.transcript.append(answer.text[:_MAX_LOGGED])
        self.transcript.append(f"[status {answer.status}]")
        return answer

    async def _exchange(self, command: str, stdin: bytes) -> Answer:
        async with self._ssh.create_process(
            command, encoding=None, stderr=asyncssh.STDOUT
        ) as remote:
            if stdin:
                remote.stdin.write(stdin)
            remote.stdin.write_eof()
            output = b""
            while piece := await remote.stdout.read(2**16):
                output = (output + piece)[-_MAX_OUTPUT:]
            await remote.wait_closed()
            if remote.returncode is None:
                raise ConnectionResetError
            return Answer(remote.returncode, output)

    async def put(self, path: str, data: bytes) -> None:
        await self.run("sh", "-c", 'cat >"$0" && chmod 755 "$0"', path, stdin=data)


@contextlib.asynccontextmanager
async def boot(
    target: Target, modules: Sequence[str], folder: Path, settings: Settings
) -> AsyncIterator[Guest]:
    """`modules` are put in the guest's file system, and not loaded."""
    image = await initramfs.pack(folder, target, Tools(settings.cache).busybox, modules)
    accelerator = await qemu.accelerator(target.boot_image, settings)
    port = _free_port()
    command = qemu.command(target.boot_image, accelerator, "loglevel=5 cryptomgr.notests")
    command += ["-initrd", image.file, "-device", "virtio-net-pci,netdev=net,romfile="]
    command += ["-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:22"]
    console = folder / "console.log"
    with console.open("wb") as output:
        async with process.spawn(command, output=output) as machine:
            ssh = await _connect(machine, console, port, image, settings.vm_seconds)
            try:
                yield Guest(ssh, console, accelerator, settings.vm_seconds)
            finally:
                ssh.abort()


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


async def _connect(
    machine: asyncio.subprocess.Process,
    console: Path,
    port: int,
    image: initramfs.Initramfs,
    seconds: float,
) -> asyncssh.SSHClientConnection:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while machine.returncode is None:
                # Not sooner: a connection to a guest without a network stalls for seconds.
                if _UP in console.read_bytes():
                    with contextlib.suppress(asyncssh.Error, ConnectionError):
                        return await asyncssh.connect(
                            "127.0.0.1",
                            port,
                            username="root",
                            client_keys=[image.client_key],
                            known_hosts=([image.host_key], [], []),
                            server_host_key_algs=["ssh-ed25519"],
                            compression_algs=None,
                            config=None,
                            agent_path=None,
                        )
                await asyncio.sleep(0.05)
    raise Fault(
        ReasonCode.VM_UNAVAILABLE,
        "The target kernel did not come up in QEMU.",
        hint="Read the console log. LIVESMITH_VM_ACCELERATOR=tcg rules KVM out, and "
        "LIVESMITH_VM_SECONDS gives a slow machine longer.",
        retryable=True,
        log=console.read_text(errors="replace"),
    )
