"""Commands and uploads in our own VM, which can take shorter ways than an operator's."""

import asyncio
import contextlib
import os
import secrets
import shlex
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import asyncssh
import tenacity

from livesmith_verifier.guest import PRELUDE, START, Answer, Guest, GuestLost, Listener, Machine

WINDOW_BYTES = 64 * 2**20
_START_TRIES, _EXIT_SECONDS = 3, 1.0
Session = asyncssh.SSHClientProcess[bytes]


class OwnGuest(Guest):
    """`window` is memory that the guest sees as a PCI device's. It needs no driver for that."""

    own = True

    def __init__(
        self,
        ssh: asyncssh.SSHClientConnection,
        machine: Machine,
        seconds: float,
        folder: str,
        window: BinaryIO | None,
    ) -> None:
        super().__init__(ssh, machine, seconds)
        self.folder = folder
        self._window = window
        self._idle_shell: Session | None = None

    def close(self) -> None:
        self.ssh.abort()

    def command_line(self, script: str, *arguments: str) -> str:
        """Root's own shell will do, and a new process is costly under emulation."""
        return f"{PRELUDE}set -- {shlex.join(arguments)}; {script}"

    async def _exchange_step(self, words: Sequence[str], heard: Listener) -> int:
        """One shell serves step after step. It is given up with a step that does not end."""
        shell, self._idle_shell = self._idle_shell, None
        if shell is None:
            command = self.program("sh", f"{self.folder}/steps.sh", "serve")
            shell = await self.ssh.create_process(command, encoding=None)
        else:
            heard(START)
        try:
            status = await _serve(shell, words, heard)
            if status is not None:
                self._idle_shell = shell
                return status
            await shell.wait_closed()
        finally:
            if self._idle_shell is not shell:
                shell.close()
        if shell.returncode is None:
            raise ConnectionResetError
        return shell.returncode or 125  # something killed the shell, and the guest runs on

    async def start(self, *argv: str) -> Session:
        """A program that answers each line as steps.sh's `serve` does."""
        command = f"exec {shlex.join(argv)} 2>&1"
        try:
            # Dropbear 2022.83 closes a channel that has no program yet if any other one ends.
            async for attempt in tenacity.AsyncRetrying(
                retry=tenacity.retry_if_exception_type(asyncssh.ChannelOpenError),
                stop=tenacity.stop_after_attempt(_START_TRIES),
                reraise=True,
            ):
                with attempt:
                    session: Session = await self.ssh.create_process(command, encoding=None)
            return session
        except (asyncssh.Error, OSError) as error:
            raise GuestLost(f"`{argv[-1]}` could not be started") from error

    async def dismiss(self, session: Session) -> None:
        """Lets it end before another channel opens. A daemon of its may keep its output open."""
        session.stdin.write_eof()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(session.wait_closed(), _EXIT_SECONDS)

    async def tell(self, session: Session, word: str, label: str, seconds: float) -> Answer:
        """The status is not zero if the program has ended."""

        async def exchange(heard: Listener) -> int:
            heard(START)
            if session.returncode is None and await _serve(session, [word], heard) is not None:
                return 0
            await session.wait_closed()
            if session.returncode is None:
                raise ConnectionResetError
            return session.returncode or 125

        return await self._ask(label, exchange, True, seconds)

    async def put_all(self, files: Mapping[str, bytes]) -> None:
        """Encrypting and hashing a module in an emulated guest would cost more than loading it."""
        batch: dict[str, bytes] = {}
        for name, data in files.items():
            if 2 * len(data) > WINDOW_BYTES:
                await super().put_all({name: data})
                continue
            size = sum(map(len, batch.values())) + len(data)
            if 2 * size > WINDOW_BYTES:
                await self._through_window(batch)
                batch = {}
            batch[name] = data
        if batch:
            await self._through_window(batch)

    async def _through_window(self, files: Mapping[str, bytes]) -> None:
        """The guest reads each file back into the window's second half, for us to compare."""
        if self._window is None:
            await super().put_all(files)
            return
        window, sent = self._window.fileno(), b"".join(files.values())
        os.pwrite(window, sent, 0)
        os.pwrite(window, bytes(len(sent)), WINDOW_BYTES // 2)
        words = [word for name, data in files.items() for word in (name, str(len(data)))]
        answer = await self.step("receive", *words)
        if answer.status != 0 or os.pread(window, len(sent), WINDOW_BYTES // 2) != sent:
            self.transcript.append("This kernel cannot use the shared memory, so SSH is used.")
            self._window = None
            await super().put_all(files)


async def _serve(shell: Session, words: Sequence[str], heard: Listener) -> int | None:
    """The shell ends a step's output with a random mark and the status, on the same line.

    None means that the shell ended instead.
    """
    mark, unheard = secrets.token_hex(8).encode(), b""
    shell.stdin.write(b"%s %s\n" % (mark, shlex.join(words).encode()))
    while piece := await shell.stdout.read(2**16):
        output, ended, status = (unheard + piece).partition(mark)
        if status.endswith(b"\n"):
            heard(output)
            return int(status)
        # The last bytes may be the start of the mark, unless they end a line.
        sure = len(output) if ended else max(output.rfind(b"\n") + 1, len(output) - len(mark))
        heard(output[:sure])
        unheard = output[sure:] + ended + status
    return None
