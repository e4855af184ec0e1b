"""Runs a program so that it sees the toolchain and the folders that it is given, and no more.

It is for whatever compiles or parses submitted text, which can name any file. Bubblewrap is used
where it works, as it hides even the names of other files. It needs user namespaces, which a pod
lacks, and there Landlock is used. With neither, the program is not run.
"""

import errno
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import landlock, process
from livesmith_runtime.errors import Fault
from livesmith_runtime.text import one_line

BUBBLEWRAP, LANDLOCK = "bubblewrap", "Landlock"
# Not the whole of a prefix: people keep keys in /usr/src, /usr/share and /usr/local/etc.
_BELOW_A_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "include")
_FOR_THE_LOADER = (Path("/etc/ld.so.cache"), Path("/etc/alternatives"))
# Their own prefixes are visible too, wherever they are installed.
_TOOLS = ("gcc", "as", "ld", "readelf", "make", "gawk", "patch", "lsdiff", "modprobe")
_SET_UP_FAILED = ("bwrap: ", landlock.FAILED)


@dataclass(frozen=True)
class View:
    """What a program sees beside the toolchain."""

    read: tuple[Path, ...] = ()
    # The first is its home, and holds its temporary files.
    write: tuple[Path, ...] = ()
    # Keys, which may lie inside what is read.
    hidden: tuple[Path, ...] = ()

    @property
    def environment(self) -> dict[str, str]:
        return dict.fromkeys(("HOME", "TMPDIR"), str(self.write[0] if self.write else "/"))

    def hidden_in(self, folder: Path) -> list[Path]:
        """The hidden files below a folder, by their paths from there."""
        keys = [key.resolve() for key in self.hidden if key.is_file()]
        real = folder.resolve() if keys else folder
        return sorted({key.relative_to(real) for key in keys if key.is_relative_to(real)})


@dataclass(frozen=True)
class Python:
    """An interpreter that runs confined, with only some packages."""

    argv: tuple[str, ...]
    path: str = ""  # its PYTHONPATH
    read: tuple[Path, ...] = ()


@cache
def homes_of(*packages: str) -> tuple[Path, ...]:
    specs = filter(None, map(find_spec, packages))
    return tuple(dict.fromkeys(Path(spec.origin).parents[1] for spec in specs if spec.origin))


@cache
def python_with(*packages: str) -> Python:
    program = Path(sys.base_prefix, "bin", "python{}.{}".format(*sys.version_info)).resolve()
    homes = homes_of(*packages)
    read = (*_installed_under(program.parents[1]), *homes)
    return Python((str(program), "-SPB"), ":".join(map(str, homes)), read)


def _installed_under(prefix: Path) -> list[Path]:
    folders = (*(prefix / name for name in _BELOW_A_PREFIX), *prefix.glob("x86_64-*linux*"))
    return [folder for folder in folders if folder.exists()]


@cache
def _toolchain(search_path: str) -> tuple[Path, ...]:
    found = [Path(file) for file in map(process.which, _TOOLS) if file]
    programs = (*found, *(program.resolve() for program in found))
    prefixes = {p.parents[1] for p in programs if p.is_absolute() and p.parent.name.endswith("bin")}
    folders = (
        f for prefix in {Path("/"), Path("/usr"), *prefixes} for f in _installed_under(prefix)
    )
    return (*sorted(folders), *filter(Path.exists, _FOR_THE_LOADER))


def _with_bubblewrap(readable: Sequence[Path], view: View, cwd: Path) -> list[str | Path]:
    command: list[str | Path] = ["bwrap", "--unshare-pid", "--unshare-net", "--unshare-ipc"]
    # By its name inside, which is not the real one if the cache is behind a link.
    command += ["--chdir", cwd]
    command += ["--cap-drop", "ALL", "--dev-bind", os.devnull, os.devnull, "--proc", "/proc"]
    # Bash needs /proc/self/fd. What /proc says of the machine, as in /proc/cmdline, is covered.
    command += ["--symlink", "/proc/self/fd", "/dev/fd"]
    with os.scandir("/proc") as entries:
        for entry in (e for e in entries if not e.name.isdecimal() and not e.is_symlink()):
            command += ["--tmpfs"] if entry.is_dir() else ["--ro-bind", os.devnull]
            command.append(entry.path)
    for path in readable:
        if path.is_symlink() and path.parent == Path("/") and path.resolve() in readable:
            command += ["--symlink", path.resolve(), path]
            continue
        command += ["--ro-bind", path, path]
        for key in view.hidden_in(path):
            command += ["--ro-bind", os.devnull, path / key]
    for path in view.write:
        command += ["--bind", path, path]
    return [*command, "--remount-ro", "/", "--"]


def _with_landlock(readable: Sequence[Path], view: View, cwd: Path) -> list[str | Path]:
    reads = (f"r{part}" for path in readable for part in _without(path, view.hidden_in(path)))
    writes = (f"w{path}" for path in (os.devnull, *view.write))
    return [sys.executable, "-ISB", landlock.__file__, *reads, *writes, "--"]


def _without(path: Path, keys: Sequence[Path]) -> Iterator[Path]:
    """Landlock can only allow. So a folder with a key in it is allowed entry by entry."""
    if not keys:
        yield path
    elif path.is_dir():
        for entry in (entry for entry in path.iterdir() if not entry.is_symlink()):
            below = [key.relative_to(entry.name) for key in keys if key.parts[0] == entry.name]
            yield from _without(entry, below)


_METHODS: dict[str, Callable[[Sequence[Path], View, Path], list[str | Path]]] = {
    BUBBLEWRAP: _with_bubblewrap,
    LANDLOCK: _with_landlock,
}


@cache
def _readable_part(search_path: str, toolchain: tuple[Path, ...]) -> str:
    """A shell would stop at a program that it can find and not read."""
    folders = map(Path, search_path.split(":"))
    return ":".join(str(f) for f in folders if any(map(f.is_relative_to, toolchain)))


def _command(
    name: str, argv: process.Argv, view: View, cwd: Path, env: Mapping[str, str]
) -> tuple[list[str | Path], dict[str, str]]:
    toolchain = _toolchain(process.search_path())
    path = _readable_part(process.search_path(), toolchain)
    if (program := process.which(str(argv[0]), path)) is None:
        raise process.cannot_run(argv, os.strerror(errno.ENOENT))
    start = _METHODS[name](sorted({*toolchain, *view.read}), view, cwd)
    start[0] = process.which(str(start[0])) or start[0]
    return [*start, program, *argv[1:]], {"PATH": path, **view.environment, **env}


def has_landlock() -> bool:
    try:
        return landlock.abi_version() > 0
    except OSError:
        return False


def why_not(name: str) -> str:
    """Empty if a program can be confined in this way here."""
    argv, env = _command(name, ["true"], View(), Path("/"), {})
    try:
        done = subprocess.run(
            argv, env=env, cwd="/", stdin=subprocess.DEVNULL, capture_output=True, timeout=120
        )
    except FileNotFoundError:
        return "it is not installed"
    if done.returncode == 0:
        return ""
    return one_line(done.stderr.decode(errors="replace")) or f"status {done.returncode}"


@cache
def method() -> str:
    """The first way that works on this machine. Raises Fault if none does."""
    reasons = []
    for name in _METHODS:
        if not (reason := why_not(name)):
            return name
        reasons.append(f"{name} ({reason})")
    raise Fault(
        ReasonCode.TOOL_MISSING,
        "Submitted code is never compiled unconfined, as it could read any file of this user's, "
        f"and neither {' nor '.join(reasons)} works here.",
        hint="Install bubblewrap (`livesmith doctor --fix`) and allow user namespaces, or boot "
        "Linux 5.13 or later with `landlock` in its `lsm=` list.",
    )


def command(
    argv: process.Argv, view: View, cwd: Path, env: Mapping[str, str] | None = None
) -> tuple[list[str | Path], dict[str, str]]:
    """What to run in its place, in that folder, and with which variables."""
    return _command(method(), argv, view, cwd, env or {})


async def run(
    argv: process.Argv,
    view: View,
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> process.Completed:
    """As process.run without `check`."""
    cwd, name = cwd or Path("/"), Path(argv[0]).name
    confined, variables = command(argv, view, cwd, env)
    done = await process.run(
        confined, timeout=timeout, cwd=cwd, env=variables, check=False, name=name
    )
    if done.return_code == 1 and done.text.startswith(_SET_UP_FAILED):
        raise Fault(
            ReasonCode.TOOL_MISSING,
            f"{name} could not be confined: {one_line(done.text)}",
            hint="Run `livesmith doctor`.",
            retryable=True,
        )
    killed = done.return_code == 128 + signal.SIGKILL  # as bubblewrap reports it
    return process.Completed(-signal.SIGKILL, done.output) if killed else done
