"""Saves and loads the state of a VM's CPUs and devices, through QEMU's monitor (QMP)."""

import asyncio
import contextlib
import json
import socket
from collections.abc import Iterator
from typing import Any

# RAM that is mapped from a file stays out of the stream.
_CAPABILITIES = [{"capability": name, "state": True} for name in ("x-ignore-shared", "events")]
_PIECE = 2**16


class MonitorError(Exception):
    pass


class Monitor:
    """Its socket has no name, so nobody else can reach it."""

    def __init__(self) -> None:
        self._socket, self.qemus_end = socket.socketpair()
        self._socket.setblocking(False)
        self._unread = b""
        self._migration = ""

    def close(self) -> None:
        self._socket.close()
        self.qemus_end.close()

    def hang_up(self) -> None:
        """Ends any wait for QEMU. Its end of the socket may outlive it, in our watchdog."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    @property
    def options(self) -> list[str]:
        chardev = f"socket,id=monitor,fd={self.qemus_end.fileno()}"
        return ["-chardev", chardev, "-mon", "monitor,mode=control"]

    async def save(self) -> bytes:
        """Leaves the VM stopped."""
        state = bytearray()
        with _as_monitor_error(), await self._stream() as stream:
            await self._execute("stop")
            await self._execute("migrate", uri="fd:state")
            while piece := await asyncio.get_running_loop().sock_recv(stream, _PIECE):
                state += piece
            await self._migrated()
        return bytes(state)

    async def load(self, state: bytes) -> None:
        """For a QEMU that was started with `-incoming defer`. Leaves the VM running."""
        with _as_monitor_error(), await self._stream() as stream:
            await self._execute("migrate-incoming", uri="fd:state")
            await asyncio.get_running_loop().sock_sendall(stream, state)
            stream.shutdown(socket.SHUT_WR)
            await self._migrated()
            await self._execute("cont")

    async def _stream(self) -> socket.socket:
        await self._execute("qmp_capabilities")
        await self._execute("migrate-set-capabilities", capabilities=_CAPABILITIES)
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_error:
            on_error.enter_context(ours)
            await self._execute("getfd", theirs.fileno(), fdname="state")
            on_error.pop_all()
        ours.setblocking(False)
        return ours

    async def _execute(self, command: str, *descriptors: int, **arguments: object) -> None:
        request = json.dumps({"execute": command, "arguments": arguments}).encode()
        socket.send_fds(self._socket, [request], descriptors)
        while "return" not in (message := await self._message()):
            if "error" in message:
                raise MonitorError(f"QEMU refused {command}: {message['error']['desc']}")

    async def _migrated(self) -> None:
        while self._migration != "completed":
            if self._migration == "failed":
                raise MonitorError("QEMU could not transfer the state of the VM's devices")
            await self._message()

    async def _message(self) -> dict[str, Any]:
        while b"\n" not in self._unread:
            piece = await asyncio.get_running_loop().sock_recv(self._socket, _PIECE)
            if not piece:
                raise MonitorError("QEMU ended")
            self._unread += piece
        line, _, self._unread = self._unread.partition(b"\n")
        message: dict[str, Any] = json.loads(line)
        if message.get("event") == "MIGRATION":
            self._migration = message["data"]["status"]
        return message


@contextlib.contextmanager
def _as_monitor_error() -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:
        raise MonitorError("QEMU ended") from error
