"""Commands in a VM, as root over SSH, whatever kind of VM it is."""

import asyncio
import contextlib
import posixpath
import secrets
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Protocol

import asyncssh

from livesmith_contracts.base import digest
from livesmith_contracts.codes import ReasonCode
from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line
from livesmith_verifier import kernel_log
from livesmith_verifier.time_limits import GuestTimeLimits

HOME = "/var/lib/livesmith-guest"
MAX_OUTPUT = 4 * 2**20
_MAX_LOGGED = 8000
# What a login script or sudo prints comes before this line, or on standard error.
START = b"livesmith: start\n"
PRELUDE = (
    "export PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH LC_ALL=C; "
    f"echo {START.decode().strip()}; exec 2>&1; "
)
_IN_TRANSITION = b"in transition\n"

Listener = Callable[[bytes], None]


class GuestLost(Exception):
    """The guest stopped answering."""


class Overdue(GuestLost):
    """A command did not end in time. The guest may well answer another."""

    output = ""


class Machine(Protocol):
    """What is known of a VM from outside."""

    accelerator: str | None
    time_limits: GuestTimeLimits

    def console(self) -> str: ...

    async def excuse(self) -> str | None:
        """Why the guest was lost, if its kernel is not to blame."""


@dataclass(frozen=True)
class Answer:
    status: int
    output: bytes

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace").strip()


class Guest:
    own = False  # our own VM has a console, the agent and steps.sh, and only the target's modules

    def __init__(
        self,
        ssh: asyncssh.SSHClientConnection,
        machine: Machine,
        seconds: float,
        *,
        sudo: bool = False,
    ) -> None:
        self.ssh = ssh
        self.machine = machine
        self.seconds = seconds
        self.folder = f"{HOME}/{secrets.token_hex(4)}"
        self.transcript: list[str] = []
        self.lost = False
        self.left_behind: list[str] = []
        self._followed = bytearray()
        self._follower: asyncio.Task[None] | None = None
        self._sudo = ("sudo", "-n", "--") if sudo else ()

    def command_line(self, script: str, *arguments: str) -> str:
        return shlex.join([*self._sudo, "sh", "-c", PRELUDE + script, "sh", *arguments])

    def program(self, *argv: str) -> str:
        """The variable marks every process of ours, so that none is left behind."""
        return self.command_line('export LIVESMITH_GUEST=1; exec "$@"', *argv)

    async def run(self, *argv: str, stdin: bytes = b"", quiet: bool = False) -> Answer:
        exchange = partial(self._exchange, self.program(*argv), stdin)
        return await self._ask(shlex.join(argv), exchange, quiet, self.seconds)

    async def step(self, *words: str, quiet: bool = False, seconds: float | None = None) -> Answer:
        """A function of steps.sh."""
        exchange = partial(self._exchange_step, words)
        return await self._ask(shlex.join(words), exchange, quiet, seconds or self.seconds)

    async def put(self, name: str, data: bytes) -> None:
        await self.put_all({name: data})

    async def put_all(self, files: Mapping[str, bytes]) -> None:
        """Each by its path from the guest's folder."""
        script = 'cd "$1" && mkdir -p "$3" && cat >"$2" && chmod 755 "$2" && sha256sum <"$2"'
        for name, data in files.items():
            command = self.command_line(script, self.folder, name, posixpath.dirname(name) or ".")
            exchange = partial(self._exchange, command, data)
            answer = await self._ask(f"upload {name}", exchange, False, self.seconds)
            if not answer.text.startswith(digest(data)):
                raise self.fault(f"{name} did not reach the VM whole: {one_line(answer.text)}")

    def follow_log(self) -> None:
        """Where the kernel may have no console that we see, have it send its log as it goes."""

        async def follow() -> None:  # until the connection ends
            with contextlib.suppress(asyncssh.Error, OSError):
                await self._exchange(self.program(f"{self.folder}/agent", "follow"), b"", keep)

        def keep(piece: bytes) -> None:
            self._followed.extend(piece[: MAX_OUTPUT - len(self._followed)])

        if not self.own:
            self._follower = asyncio.create_task(follow())

    def last_words(self) -> tuple[str, str]:
        """The console, and the log that was followed."""
        records = kernel_log.records(self._followed.decode(errors="replace"))
        followed = "".join(f"{record.line}\n" for record in records if record.from_kernel)
        return self.machine.console(), followed

    def fault(
        self,
        message: str,
        code: ReasonCode = ReasonCode.VM_UNAVAILABLE,
        *,
        hint: str | None = None,
    ) -> Fault:
        """Worth another try, unless there is a hint to follow first."""
        return Fault(
            code,
            message,
            hint=hint or "Read the log of the fault, and run `livesmith doctor` on the verifier.",
            retryable=hint is None,
            log="\n".join([*self.transcript, "", *self.last_words()]),
        )

    async def _ask(
        self,
        label: str,
        exchange: Callable[[Listener], Awaitable[int]],
        quiet: bool,
        seconds: float,
    ) -> Answer:
        self.transcript.append(f"$ {label}")
        output = bytearray()
        try:
            async with self.machine.time_limits.limit(seconds) as allowance:

                def heard(piece: bytes) -> None:
                    waiting = _IN_TRANSITION not in output
                    output.extend(piece[: MAX_OUTPUT - len(output)])
                    if waiting and _IN_TRANSITION in output:
                        allowance.seconds = seconds / 2

                status = await exchange(heard)
        except (asyncssh.Error, OSError) as error:  # TimeoutError is an OSError
            so_far = output.partition(START)[2].decode(errors="replace")
            self.transcript += [so_far[:_MAX_LOGGED], f"[no answer: {type(error).__name__}]"]
            if not isinstance(error, TimeoutError):
                raise GuestLost(f"`{one_line(label, 80)}` got no answer") from error
            overdue = Overdue(f"`{one_line(label, 80)}` did not end")
            overdue.output = so_far
            raise overdue from error
        noise, started, rest = bytes(output).partition(START)
        if not started:
            raise self.fault(
                f"The VM runs no commands as root: {one_line(noise.decode(errors='replace'))}",
                hint="Log in as root, or as a user whom sudo asks for no password.",
            )
        answer = Answer(status, rest)
        if answer.output and not quiet:
            self.transcript.append(answer.text[:_MAX_LOGGED])
        self.transcript.append(f"[status {status}]")
        return answer

    async def _exchange_step(self, words: Sequence[str], heard: Listener) -> int:
        command = self.program("sh", f"{self.folder}/steps.sh", *words)
        return await self._exchange(command, b"", heard)

    async def _exchange(self, command: str, stdin: bytes, heard: Listener) -> int:
        remote = await self.ssh.create_process(command, encoding=None)
        try:
            if stdin:
                remote.stdin.write(stdin)
            remote.stdin.write_eof()
            silent = True
            while piece := await remote.stdout.read(2**16):
                heard(piece)
                silent = False
            if silent:
                heard(await remote.stderr.read(2**12))
            await remote.wait_closed()
        finally:
            remote.close()  # without waiting, as a hung guest would never agree
        if remote.returncode is None:
            raise ConnectionResetError
        return remote.returncode
