"""Calls a function in another Python process, which is killed if the call is cancelled.

A thread cannot be killed, and one regular expression in it can stall the whole interpreter. A
process that has answered is used again, so its start-up is paid once and its caches stay warm.
"""

import atexit
import contextlib
import gc
import importlib
import os
import pickle
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import ParamSpec, TypeVar

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import cpu_share, process
from livesmith_runtime.errors import Fault

T = TypeVar("T")
P = ParamSpec("P")


class _Child:
    def __init__(self, module: str) -> None:
        self._watchdog = subprocess.Popen(
            process.WATCHDOG,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self._connection, theirs = Pipe()
        with theirs:
            self._python = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno()), module],
                env={**process.base_environment(), "PYTHONPATH": ":".join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                process_group=self._watchdog.pid,
            )

    @property
    def alive(self) -> bool:
        return self._python.poll() is None

    @property
    def group(self) -> int:
        return self._watchdog.pid

    def ask(self, request: bytes) -> bytes:
        self._connection.send_bytes(request)
        return self._connection.recv_bytes()

    def kill(self) -> None:
        """With all that it has started. A thread that waits for its answer then ends too."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate()
        self._python.wait()


_idle: list[_Child] = []


@atexit.register
def _kill_idle() -> None:
    while _idle:
        _idle.pop().kill()


def warm_up(module: str) -> None:
    """Have a process import this module now, so that the first call need not wait for it."""
    if not _idle:
        _idle.append(_Child(module))


async def call(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """The function, its arguments and what it returns or raises are pickled."""
    request = pickle.dumps((function, args, kwargs))
    while _idle and not _idle[-1].alive:
        _idle.pop().kill()
    child = _idle.pop() if _idle else _Child(__package__)
    try:
        with cpu_share.including(child.group) as share:
            answer = await process.in_thread(child.ask, request)
    except (EOFError, ConnectionError):
        child.kill()
        raise Fault(
            ReasonCode.OUT_OF_RESOURCES,
            "The process that was doing this step died.",
            hint="Check the worker for out-of-memory kills.",
            retryable=True,
        ) from None
    except BaseException:
        child.kill()
        raise
    if share.is_lowered:  # only root could raise its priority again
        child.kill()
    else:
        _idle.append(child)
    result: T
    result, error, trace = pickle.loads(answer)
    if error is not None:
        raise error from RuntimeError(f"in the subprocess:\n{trace}")
    return result


def _answer(request: bytes) -> bytes:
    try:
        function, args, kwargs = pickle.loads(request)
        return pickle.dumps((function(*args, **kwargs), None, ""))
    except Exception as error:
        trace = traceback.format_exc()
        return pickle.dumps((None, _portable(error), trace))


def _portable(error: Exception) -> object:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    gc.set_threshold(20_000)  # its caches hold many objects, and hardly a cycle
    importlib.import_module(sys.argv[2])
    with contextlib.suppress(EOFError, ConnectionError), Connection(int(sys.argv[1])) as parent:
        while True:
            parent.send_bytes(_answer(parent.recv_bytes()))
