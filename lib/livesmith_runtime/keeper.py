"""The process that keeps an embedded nats-server up while any command is attached to it."""

import asyncio
import json
import secrets
import sys
from pathlib import Path

from livesmith_runtime import files, process
from livesmith_runtime.embedded import Home


def _config(home: Home, token: str) -> bytes:
    config = {
        "host": "127.0.0.1",
        "port": -1,
        "ports_file_dir": str(home.folder),
        # Whoever can publish here can have code built, so other local users are kept out.
        "authorization": {"token": token},
        # The default syncs every two minutes, and the log is the only record.
        "jetstream": {"store_dir": str(home.folder), "sync_interval": "always"},
    }
    return json.dumps(config, ensure_ascii=False, indent=1).encode()


async def keep(home: Home, nats_server: Path, lock: int) -> None:
    token = secrets.token_hex(24)
    config = home.folder / "server.conf"
    files.write_atomically(config, _config(home, token), 0o600)
    for stale in home.folder.glob("*.ports"):
        stale.unlink()
    # The server inherits the lock, so that it stays taken even if this process is killed first.
    async with process.spawn(
        [nats_server, "--config", config], output=sys.stderr.buffer, pass_fds=[lock]
    ) as server:
        while server.returncode is None and files.try_lock(home.clients_lock) is None:
            if not home.url_file.exists() and (address := _address(home)):
                files.write_atomically(home.url_file, f"nats://{token}@{address}\n".encode(), 0o600)
            await asyncio.sleep(0.02)
        home.url_file.unlink(missing_ok=True)


def _address(home: Home) -> str | None:
    for ports in home.folder.glob("*.ports"):
        try:
            return str(json.loads(ports.read_bytes())["nats"][0]).removeprefix("nats://")
        except (ValueError, OSError):
            return None  # still being written
    return None


if __name__ == "__main__":
    asyncio.run(keep(Home(Path(sys.argv[1])), Path(sys.argv[2]), int(sys.argv[3])))
