"""The one way to start a program: by argv, with a deadline, in a group that dies with us."""

import asyncio
import contextlib
import ctypes
import os
import shutil
import signal
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ParamSpec, TypeVar

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import cpu_share
from livesmith_runtime.errors import Fault

T = TypeVar("T")
P = ParamSpec("P")
Argv = Sequence[str | Path]

# Leads the child's process group and reads a pipe that only we hold. When we die, even by
# SIGKILL, the pipe closes and the whole group goes. PR_SET_PDEATHSIG would spare grandchildren.
WATCHDOG = ("/bin/sh", "-c", "trap '' TERM; read -r _; kill -KILL 0")
_GRACE_SECONDS = 5
_PASSED_ON = ("HOME", "TMPDIR")


def search_path() -> str:
    # depmod, modprobe and dropbear are in sbin, which Debian leaves off a user's PATH.
    return f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"


def which(program: str, path: str | None = None) -> str | None:
    return shutil.which(program, path=search_path() if path is None else path)


def cannot_run(argv: Argv, why: str | None) -> Fault:
    return Fault(
        ReasonCode.TOOL_MISSING,
        f"Cannot run {Path(argv[0]).name}: {why}.",
        hint="`livesmith doctor` says what is missing and how to install it.",
    )


def base_environment() -> dict[str, str]:
    """Children get no variable that we don't name, so a secret can't reach their logs."""
    kept = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return {**kept, "PATH": search_path(), "LC_ALL": "C", "TZ": "UTC"}


@dataclass(frozen=True)
class Completed:
    return_code: int
    output: bytes

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")


@contextlib.asynccontextmanager
async def spawn(
    argv: Argv,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: int = asyncio.subprocess.DEVNULL,
    output: int | IO[bytes] = asyncio.subprocess.PIPE,
    pass_fds: Sequence[int] = (),
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Own a program and all that it starts. Leaving the block sends TERM, then KILL."""
    watchdog = await asyncio.create_subprocess_exec(
        *WATCHDOG,
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.DEVNULL,
        stderr=asyncio.subprocess.DEVNULL,
        pass_fds=pass_fds,
        process_group=0,
    )
    child = None
    try:
        try:
            child = await asyncio.create_subprocess_exec(
                *argv,
                cwd=cwd,
                env={**base_environment(), **(env or {})},
                stdin=stdin,
                stdout=output,
                stderr=asyncio.subprocess.STDOUT,
                pass_fds=pass_fds,
                process_group=watchdog.pid,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise cannot_run(argv, error.strerror) from error
        with cpu_share.including(watchdog.pid):
            yield child
    finally:
        await _stop(watchdog, child)


async def _stop(
    watchdog: asyncio.subprocess.Process, child: asyncio.subprocess.Process | None
) -> None:
    try:
        if child is not None and child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(watchdog.pid, signal.SIGTERM)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(child.wait(), _GRACE_SECONDS)
    finally:
        if watchdog.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(watchdog.pid, signal.SIGKILL)
        await watchdog.communicate(b"")
        if child is not None:
            await child.wait()


async def run(
    argv: Argv,
    *,
    timeout: float,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: bytes | int | None = None,
    check: bool = True,
    name: str | None = None,
) -> Completed:
    """Run a program to its end. With `check`, a non-zero status is the environment's fault."""
    name = name or Path(argv[0]).name
    source = asyncio.subprocess.DEVNULL if stdin is None else asyncio.subprocess.PIPE
    if isinstance(stdin, int):  # a descriptor
        source, stdin = stdin, None
    async with spawn(argv, cwd=cwd, env=env, stdin=source) as child:
        try:
            output, _ = await asyncio.wait_for(child.communicate(stdin), timeout)
        except TimeoutError:
            raise Fault(
                ReasonCode.TIMED_OUT,
                f"{name} did not finish in {timeout:.0f} s.",
                hint="Check the machine's load, then try again.",
            ) from None
        done = Completed(await child.wait(), output)
    return checked(argv, done) if check else done


def checked(argv: Argv, done: Completed) -> Completed:
    if done.return_code != 0:
        last_words = " | ".join(done.text.strip().splitlines()[-4:])[-600:]
        raise Fault(
            ReasonCode.TARGET_BROKEN,
            f"{Path(argv[0]).name} exited with status {done.return_code}: {last_words}",
            hint="Run `livesmith doctor`, mend what it names, and try again.",
            log=done.text,
        )
    return done


async def together(*work: Coroutine[Any, Any, T]) -> list[T]:
    """Run side by side. The first error stops the rest, and is raised as itself."""

    async def grouped() -> list[T]:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(coroutine) for coroutine in work]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [task.result() for task in tasks]

    # In a task of its own: before Python 3.13, a group that fails leaves its task as if cancelled.
    return await asyncio.create_task(grouped())


def stop_if_cancelled() -> None:
    """For endless loops. nats-py, and wait_for in Python 3.11, may swallow a cancellation."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError


class _Abandoned(BaseException):
    """Raised in a thread whose result nobody waits for any more."""


async def in_thread(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """asyncio.to_thread, except that cancelling stops the function, as Ctrl-C would.

    That takes effect at its next line of Python. What may stall in C belongs in subprocess_pool.
    """
    turn, running, abandoned = threading.Lock(), set(), False

    def guarded() -> T:
        try:
            with turn:
                if abandoned:
                    raise _Abandoned
                running.add(threading.get_ident())
            return function(*args, **kwargs)
        except StopIteration as error:  # in Python 3.11, to_thread would never return
            raise RuntimeError("an iterator ran out") from error
        finally:
            with turn:
                running.clear()

    try:
        return await asyncio.to_thread(guarded)  # noqa: TID251
    except asyncio.CancelledError:
        with turn:
            abandoned = True
            for thread in running:
                stop = ctypes.pythonapi.PyThreadState_SetAsyncExc
                stop(ctypes.c_ulong(thread), ctypes.py_object(_Abandoned))
        raise
