"""The process that keeps an embedded nats-server up while any command is attached to it."""

import asyncio
import contextlib
import fcntl
import json
import os
import secrets
import socket
import sys
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from livesmith_runtime import files, process
from livesmith_runtime.embedded import Home


def _config(home: Home, token: str, port: int) -> bytes:
    config = {
        "host": "127.0.0.1",
        "port": port,
        "ports_file_dir": str(home.folder),
        # Whoever can publish here can have code built, so other local users are kept out.
        "authorization": {"token": token},
        # The default syncs every two minutes, and the log is the only record.
        "jetstream": {"store_dir": str(home.folder), "sync_interval": "always"},
    }
    return json.dumps(config, ensure_ascii=False, indent=1).encode()


def _token_and_port(home: Home) -> tuple[str, int]:
    """Those of a server that died, since its clients are waiting there. Port -1 is a free one."""
    with contextlib.suppress(OSError, ValueError):
        url = urlsplit(home.restart_file.read_text().strip())
        if url.username and url.port:
            socket.create_server(("127.0.0.1", url.port)).close()
            return url.username, url.port
    return secrets.token_hex(24), -1


async def keep(home: Home, nats_server: Path, lock: int) -> None:
    token, port = _token_and_port(home)
    config = home.folder / "server.conf"
    files.write_atomically(config, _config(home, token, port), 0o600)
    for stale in home.folder.glob("*.ports"):
        stale.unlink()
    # The server inherits the lock, so that it stays taken even if this process is killed first.
    async with process.spawn(
        [nats_server, "--config", config], output=sys.stderr.buffer, pass_fds=[lock]
    ) as server:
        ends: list[asyncio.Future[Any]] = [
            asyncio.ensure_future(server.wait()),
            _last_client_gone(home),
        ]
        while not any(end.done() for end in ends) and not (address := _address(home)):
            await asyncio.wait(ends, timeout=0.005, return_when=asyncio.FIRST_COMPLETED)
        if not any(end.done() for end in ends):
            for path in (home.restart_file, home.url_file):
                files.write_atomically(path, f"nats://{token}@{address}\n".encode(), 0o600)
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        home.url_file.unlink(missing_ok=True)
        if server.returncode is None:
            home.restart_file.unlink(missing_ok=True)


def _last_client_gone(home: Home) -> asyncio.Future[None]:
    """It then holds the clients' lock until this process ends, so that a newcomer waits."""
    loop = asyncio.get_running_loop()
    gone: asyncio.Future[None] = loop.create_future()
    descriptor = os.open(home.clients_lock, os.O_RDWR | os.O_CREAT, 0o644)

    def wait() -> None:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        finally:
            with contextlib.suppress(RuntimeError):  # the server died first, and the loop is closed
                loop.call_soon_threadsafe(gone.set_result, None)

    threading.Thread(target=wait, daemon=True).start()
    return gone


def _address(home: Home) -> str | None:
    for ports in home.folder.glob("*.ports"):
        try:
            return str(json.loads(ports.read_bytes())["nats"][0]).removeprefix("nats://")
        except (ValueError, OSError):
            return None  # still being written
    return None


if __name__ == "__main__":
    asyncio.run(keep(Home(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3])))
