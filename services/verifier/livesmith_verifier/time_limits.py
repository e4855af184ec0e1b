"""Time limits that count only the time that the host gave the guest."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime.errors import Fault

_TICK = 0.5
_MOST_STRETCH = 10
# A guest that gets less than this share for this long may report lockups of the host's making.
_DROUGHT_SHARE, _DROUGHT_SECONDS = 0.2, 5


@dataclass
class Allowance:
    seconds: float


def host_too_busy(log: str = "") -> Fault:
    return Fault(
        ReasonCode.VM_UNAVAILABLE,
        "The host gave the VM too little time for a fair verdict.",
        hint="Lower LIVESMITH_VM_SLOTS or the host's other load, then try again.",
        retryable=True,
        log=log,
    )


class GuestTimeLimits:
    """Without QEMU's process id, it leaves out only the time that we were held up ourselves."""

    def __init__(self, pid: int | None = None) -> None:
        self._pid = pid
        self._drought = 0.0
        self.starved = False

    @contextlib.asynccontextmanager
    async def limit(self, seconds: float) -> AsyncIterator[Allowance]:
        """Raises TimeoutError when the allowance, which the block may change, is spent."""
        allowance, started = Allowance(seconds), time.monotonic()
        try:
            async with asyncio.timeout(seconds * _MOST_STRETCH) as timeout:
                counting = asyncio.create_task(self._count_down(allowance, timeout))
                try:
                    yield allowance
                finally:
                    counting.cancel()
        except TimeoutError:
            if allowance.seconds > 0 and time.monotonic() - started >= seconds * _MOST_STRETCH:
                raise host_too_busy() from None
            raise

    async def _count_down(self, allowance: Allowance, timeout: asyncio.Timeout) -> None:
        waits: dict[str, float] = {}
        self._withheld(waits)
        while allowance.seconds > 0:
            started = time.monotonic()
            await asyncio.sleep(_TICK)
            elapsed = time.monotonic() - started
            given = max(min(elapsed - self._withheld(waits), 2 * _TICK), 0)
            allowance.seconds -= given
            self._drought = self._drought + elapsed if given < elapsed * _DROUGHT_SHARE else 0
            self.starved |= self._drought >= _DROUGHT_SECONDS
        if not timeout.expired():
            timeout.reschedule(0)

    def clock(self) -> float:
        """Seconds from some start, less those in which the busiest thread waited for a CPU."""
        waits: dict[str, float] = {}
        self._withheld(waits)
        return time.monotonic() - max(waits.values(), default=0)

    def _withheld(self, waits: dict[str, float]) -> float:
        """The longest that a thread of QEMU has waited for a CPU since `waits` was filled."""
        longest = 0.0
        with contextlib.suppress(OSError):
            for thread in Path(f"/proc/{self._pid}/task").iterdir() if self._pid else ():
                if (thread / "stat").read_text().rpartition(") ")[2].startswith("T"):
                    return float("inf")
                waited = int((thread / "schedstat").read_text().split()[1]) / 1e9
                longest = max(longest, waited - waits.get(thread.name, waited))
                waits[thread.name] = waited
        return longest
