"""How many steps a worker has under way, and how the long ones make way for the quick.

A step begins in a slot. One that proves to be long moves to a long slot, which frees the first.
If no long slot is free, it is stopped and deferred to the queue of long steps: while it waits
there it holds no disk, has no deadline and can go to any worker.
"""

import asyncio
import statistics
import time
from collections import deque
from collections.abc import Callable

from livesmith_contracts.codes import Priority
from livesmith_contracts.subjects import Lane, Queue, WorkItem
from livesmith_runtime.cpu_share import CpuShare
from livesmith_runtime.live_workers import StepProgress
from livesmith_runtime.text import one_line

# On a slow or crowded host every step takes long, and then none of them is the long one.
_TIMES_THE_USUAL = 4
_STEPS_REMEMBERED = 20


class Slots:
    def __init__(
        self,
        quick: int,
        long: int,
        *,
        for_urgent: int,
        long_seconds: float,
        on_free: Callable[[], None],
    ) -> None:
        self._quick, self._long, self._for_urgent = quick, long, for_urgent
        self._long_seconds = long_seconds
        self._on_free = on_free
        self._durations: deque[float] = deque(maxlen=_STEPS_REMEMBERED)
        self.running: list[RunningStep] = []  # oldest first
        # Held from finding room for an item until it is among those that run.
        self.taking = asyncio.Lock()

    @property
    def long_after(self) -> float:
        """The seconds after which a step counts as long without saying so."""
        usual = statistics.median_low(self._durations or [0])
        return max(self._long_seconds, _TIMES_THE_USUAL * usual)

    @property
    def has_long_slots(self) -> bool:
        return self._long > 0

    @property
    def has_quick_steps(self) -> bool:
        return any(not step.is_long for step in self.running)

    def has_room(self, queue: Queue) -> bool:
        if queue.lane is Lane.LONG and self.has_long_slots:
            return self._has_long_room(queue)
        spare = self._for_urgent if queue.priority is Priority.URGENT else 0
        return sum(not step.is_aside for step in self.running) < self._quick + spare

    def _has_long_room(self, queue: Queue) -> bool:
        """An urgent step never waits for the minutes that a normal one has left."""
        aside = [step.queue.priority for step in self.running if step.is_aside]
        is_first = queue.priority is Priority.URGENT and Priority.URGENT not in aside
        return len(aside) < self._long or (is_first and self.has_long_slots)

    def begin(self, queue: Queue, item: WorkItem, *, may_be_niced: bool) -> "RunningStep":
        step = RunningStep(self, queue, item, may_be_niced=may_be_niced)
        if queue.lane is Lane.LONG:
            step.is_aside = self.has_long_slots
            step.mark_long()
        self.running.append(step)
        return step

    def end(self, step: "RunningStep") -> None:
        self.running.remove(step)
        self._on_free()

    def note_duration(self, step: "RunningStep") -> None:
        """Of a step whose handler has given its outcome."""
        if not step.said_long and step.queue.lane is not Lane.LONG:
            self._durations.append(time.monotonic() - step.started)

    async def move_aside(self, step: "RunningStep") -> bool:
        """False if it needs a long slot, and all are taken."""
        step.mark_long()
        async with self.taking:
            if not step.is_aside and self._has_long_room(step.queue):
                step.is_aside = True
                self._on_free()
        return step.is_aside or not self.has_long_slots

    def is_in_the_way(self, step: "RunningStep") -> bool:
        """Long steps may keep half of the slots. The oldest stay, as they have most to lose."""
        staying = (s for s in self.running if s.is_long and not s.is_aside)
        return step in list(staying)[self._quick // 2 :]


class RunningStep:
    """The `activity.Watcher` of one step."""

    def __init__(self, slots: Slots, queue: Queue, item: WorkItem, *, may_be_niced: bool) -> None:
        self._slots, self._may_be_niced = slots, may_be_niced
        self.queue, self.item = queue, item
        self.started = time.monotonic()
        self.share = CpuShare()
        self.is_long = self.said_long = self.is_aside = self.stopped_at_rest = False
        self.must_be_deferred: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # One value, since a thread of the handler may report while we read.
        self._reported: tuple[str, int | None, int | None] = ("", None, None)

    def report(self, what: str, done: int | None, total: int | None) -> None:
        self._reported = what, done, total

    async def step_aside(self) -> None:
        self.said_long = True
        if not await self._slots.move_aside(self):
            if not self.must_be_deferred.done():
                self.stopped_at_rest = not self.share.groups
                self.must_be_deferred.set_result(None)
            await asyncio.Event().wait()  # until the worker cancels the handler

    def mark_long(self) -> None:
        self.is_long = True
        if self._may_be_niced:
            self.share.lower()

    def progress(self) -> StepProgress:
        what, done, total = self._reported
        return StepProgress(
            case=self.item.case,
            step=self.item.step.name,
            seconds=round(time.monotonic() - self.started),
            what=one_line(what, 200),
            done=done,
            total=total,
            is_long=self.is_long,
        )
