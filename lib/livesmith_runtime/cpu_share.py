"""Lowers the CPU priority of the programs that a long step runs."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar

# A build's tools run 10 above the worker. At 3 more, a program gets half as much of a busy core.
_NICER = 13


class CpuShare:
    """Of one step."""

    def __init__(self) -> None:
        self.groups: set[int] = set()
        self.is_lowered = False
        # What it has lost to quick steps. Deadlines do not count that.
        self.seconds_yielded = 0.0

    def lower(self) -> None:
        self.is_lowered = True
        niceness = min(os.getpriority(os.PRIO_PROCESS, 0) + _NICER, 19)
        for group in self.groups:
            # It has just ended, or one of its programs is nicer still.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.setpriority(os.PRIO_PGRP, group, niceness)


current: ContextVar[CpuShare | None] = ContextVar("cpu_share", default=None)


@contextlib.contextmanager
def including(group: int) -> Iterator[CpuShare]:
    """While the block runs, this process group works for the current step."""
    share = current.get() or CpuShare()
    share.groups.add(group)
    try:
        if share.is_lowered:
            share.lower()
        yield share
    finally:
        share.groups.discard(group)


def seconds_yielded() -> float:
    share = current.get()
    return share.seconds_yielded if share else 0
