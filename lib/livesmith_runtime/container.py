"""Runs one program in a throw-away container, through podman or docker."""

import os
import re
import resource
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import process
from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line

ENGINES = ("podman", "docker")
_ENGINE_FAILED = 125
_MOST_FILES = 2**16
# How a client finds its daemon, its storage and its configuration.
_FOR_THE_CLIENT = re.compile(r"(XDG|DOCKER|CONTAINERS?)_\w+|DBUS_SESSION_BUS_ADDRESS")
_INSIDE = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/tmp",
    "LC_ALL": "C",
    "TZ": "UTC",
}
# A container outlives a client that is killed. So its first process also reads a pipe that only
# we hold, and ends when that closes, which ends all the others. An engine carries
# standard output and standard error apart, and would mix up their order.
_SUPERVISOR = (
    'exec 3<&0; trap "exit 143" TERM; "$@" 3<&- 2>&1 & job=$!; '
    "{ read -r _ <&3; kill -KILL $job; } >/dev/null 2>&1 & wait $job 2>/dev/null"
)


def _client_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _FOR_THE_CLIENT.fullmatch(name)}


async def _ask(engine: str, *arguments: str, timeout: float = 120) -> str:
    command = [engine, "--log-level=error", *arguments]
    done = await process.run(command, env=_client_environment(), timeout=timeout, check=False)
    if done.return_code != 0:
        raise _unusable(engine, done.text)
    return done.text.strip()


async def answers(engine: str) -> bool:
    return await _succeeds(engine, "info")


async def has_image(engine: str, name: str) -> bool:
    return await _succeeds(engine, "image", "inspect", name)


async def _succeeds(engine: str, *arguments: str) -> bool:
    command = [engine, *arguments]
    done = await process.run(command, env=_client_environment(), timeout=120, check=False)
    return done.return_code == 0


async def import_root(engine: str, root: Path, name: str, archive: Path) -> None:
    """Make an image of a folder, by way of the file `archive`."""
    await process.run(["chmod", "-R", "a+rX,ug-s", root], timeout=600)
    as_root = ("--owner=0", "--group=0", "--numeric-owner")
    await process.run(["tar", *as_root, "-cf", archive, "-C", root, "."], timeout=1800)
    await _ask(engine, "import", str(archive), name, timeout=1800)


def limit_options() -> list[str]:
    """Our own limits. podman's defaults for root are higher, and not every root may raise them."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    # podman lowers its own limit to pid_max.
    processes = int(Path("/proc/sys/kernel/pid_max").read_text())
    if (ours := resource.getrlimit(resource.RLIMIT_NPROC)[1]) != resource.RLIM_INFINITY:
        processes = min(processes, ours)
    files = min(files, _MOST_FILES)
    return [f"--ulimit=nofile={files}:{files}", f"--ulimit=nproc={processes}:{processes}"]


def _unusable(engine: str, said: str) -> Fault:
    return Fault(
        ReasonCode.TOOL_MISSING,
        f"{engine} said: {one_line(said)}",
        hint=f"Check that `{engine} run` works for this user, then run `livesmith doctor`.",
        retryable=True,
    )


@dataclass(frozen=True)
class Mount:
    """A folder, under the same name inside as outside."""

    folder: Path
    writable: bool = False
    # A file, in whose place there is an empty one.
    hidden: bool = False

    def __str__(self) -> str:
        source = Path(os.devnull) if self.hidden else self.folder.resolve()
        if ":" in f"{source}{self.folder}":
            raise Fault(
                ReasonCode.TOOL_MISSING,
                f"{source} cannot be mounted in a container: its path holds a colon.",
                hint="Set LIVESMITH_CACHE to another folder.",
            )
        return f"{source}:{self.folder}:{'rw' if self.writable else 'ro'}"


@dataclass(frozen=True)
class Image:
    engine: str
    name: str
    # What is run, so that a tag that moves does not change the tools under a cache.
    id: str
    # Who, inside, owns the files that we own.
    user: str

    @classmethod
    async def find(cls, engine: str, name: str) -> Self:
        """Raises Fault unless the engine has it. Nothing is ever pulled."""
        found = await _ask(engine, "image", "inspect", "--format", "{{.Id}}", name)
        if not (match := re.search(r"^(?:sha256:)?([0-9a-f]{64})$", found, re.MULTILINE)):
            raise _unusable(engine, found)
        # Without a daemon that is root, a container's root is the user who started it.
        as_root = engine == "podman" or "name=rootless" in await _ask(
            engine, "info", "--format", "{{.SecurityOptions}}"
        )
        return cls(engine, name, match[1], "0:0" if as_root else f"{os.getuid()}:{os.getgid()}")

    def __str__(self) -> str:
        return f"{self.name} ({self.id[:12]})"

    def command(
        self,
        argv: process.Argv,
        mounts: tuple[Mount, ...],
        cwd: Path | None,
        env: Mapping[str, str],
    ) -> list[str | Path]:
        return [
            *(self.engine, "--log-level=error", "run", "--rm", "--interactive", "--pull=never"),
            *("--network=none", "--cap-drop=ALL", "--security-opt=no-new-privileges"),
            *limit_options(),
            # SELinux would deny the mounts, and relabelling a kernel tree changes the host's files.
            *("--security-opt=label=disable", "--userns=host", f"--user={self.user}"),
            *(f"--volume={mount}" for mount in mounts),
            *(f"--workdir={cwd or '/'}", "--entrypoint=/bin/sh", self.id, "-c", _SUPERVISOR, "sh"),
            *("env", "-i", *(f"{name}={value}" for name, value in {**_INSIDE, **env}.items())),
            *argv,
        ]

    async def run(
        self,
        argv: process.Argv,
        mounts: tuple[Mount, ...],
        *,
        timeout: float,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
    ) -> process.Completed:
        """As process.run without `check`."""
        theirs, ours = os.pipe()
        try:
            done = await process.run(
                self.command(argv, mounts, cwd, env or {}),
                env=_client_environment(),
                stdin=theirs,
                timeout=timeout,
                check=False,
            )
        finally:
            os.close(ours)
            os.close(theirs)
        if done.return_code == _ENGINE_FAILED:
            raise _unusable(self.engine, done.text)
        killed = done.return_code == 128 + signal.SIGKILL
        return process.Completed(-signal.SIGKILL, done.output) if killed else done
