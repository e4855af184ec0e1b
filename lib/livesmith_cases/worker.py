"""Takes steps from the queues, has a handler do them, and records one outcome for each."""

import asyncio
import contextlib
import errno
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from nats.aio.msg import Msg
from pydantic import ValidationError

from livesmith_cases.rulings import Rulings
from livesmith_contracts import layout, subjects
from livesmith_contracts.case import LONG_STEPS, SERVICE_OF, Case, next_step
from livesmith_contracts.codes import FailureCategory, NextAction, Priority, ReasonCode, Service
from livesmith_contracts.decisions import Failure
from livesmith_contracts.events import (
    Fact,
    NewerEvent,
    Step,
    StepAbandoned,
    StepDeferred,
    StepStarted,
)
from livesmith_contracts.history import History
from livesmith_contracts.inputs import RunSettings
from livesmith_runtime import activity, cpu_share, process
from livesmith_runtime.bus import BUS_ERRORS, Bus, unavailable
from livesmith_runtime.errors import Fault
from livesmith_runtime.job import Handler, Job, Recorder
from livesmith_runtime.live_workers import Presence, StepProgress, announcing
from livesmith_runtime.log import Author, Draft
from livesmith_runtime.observe import logs
from livesmith_runtime.patience import PatientBlobs, PatientReader, patiently
from livesmith_runtime.queues import Polling, listening
from livesmith_runtime.settings import Settings
from livesmith_runtime.slots import RunningStep, Slots
from livesmith_runtime.text import one_line, without_folders

logger = logging.getLogger(__name__)

FAULT_TRIES = 3  # deliveries that may end in a passing fault
MAX_DELIVERIES = 5  # deliveries in all, counting those whose worker never came back
_RETRY_SECONDS = 1.0
_PROGRESS_SECONDS = 8
# Of its time beside quick steps, this much does not count against a long step's deadline.
_YIELDED = 0.75
_CLEAN_UP_SECONDS = 300  # more than a verifier takes to give an operator's host back
_VM_WAITS = 60  # of LIVESMITH_VM_SECONDS each, which is more than any trial has
# These keep one more slot free for urgent cases. The slots of the others are the operator's limits.
_WITH_AN_URGENT_SLOT = (Service.RESOLVER, Service.PATCHER, Service.ADVISOR)


def seconds_for_a_step(service: Service, settings: Settings) -> float:
    """The tools of a build and of a trial have deadlines of their own, which come first."""
    tools = {
        Service.BUILDER: settings.build_seconds,
        Service.VERIFIER: _VM_WAITS * settings.vm_seconds,
    }
    return settings.step_seconds + tools.get(service, 0)


class Worker:
    def __init__(
        self,
        bus: Bus,
        handler: Handler,
        settings: Settings,
        pool: str,
        run: RunSettings | None = None,
    ) -> None:
        """In the pool of a single `run`, it needs only the queues of that priority and targets."""
        self._bus = bus
        self._blobs = PatientBlobs(bus.blobs)
        self._beat_seconds = min(settings.ack_seconds / 4, 2)
        self._handler = handler
        self._settings = settings
        self._seconds = seconds_for_a_step(handler.service, settings)
        self._pool = pool
        self._author = Author.of_service(handler.service)
        self._draining = False
        self._pins = tuple(pin for pin in handler.targets() if run is None or pin in run.targets)
        self._queues = subjects.queues_of(
            handler.service,
            pool,
            (pin.fingerprint for pin in self._pins),
            [run.priority] if run else Priority,
        )
        self._polling = Polling(self._queues, min(settings.ack_seconds / 3, 10))
        self._slots = Slots(
            handler.slots,
            max(handler.slots // 2, 1) if settings.long_slots is None else settings.long_slots,
            for_urgent=int(handler.service in _WITH_AN_URGENT_SLOT and run is None),
            long_seconds=settings.long_seconds,
            on_free=self._polling.wake,
        )
        # Empty until it takes work.
        self.queues: tuple[subjects.Queue, ...] = ()
        # Told of each step that it closes: the step, its event, its seconds, and the case.
        self.on_step: Callable[[str, str, float, Case], None] | None = None

    def steps(self) -> Sequence[StepProgress]:
        return [running.progress() for running in list(self._slots.running)]

    async def drain(self) -> None:
        """Take no more steps, and return once those in hand are done."""
        self._draining = True
        while self._slots.running or self._slots.taking.locked():
            await asyncio.sleep(0.05)

    async def serve(self) -> None:
        """Work until cancelled. A step that is under way then goes back to its queue."""
        client, service = self._bus.client, self._handler.service
        await patiently(self._declare)
        presence = Presence(service=service, pool=self._pool, targets=self._pins)
        async with (
            listening(client, subjects.work_bell(self._pool, service), self._polling),
            announcing(client, presence, self.steps),
        ):
            self.queues = tuple(self._queues)
            logger.info("%s is ready; targets: %s", service, [pin.release for pin in self._pins])
            tasks: set[asyncio.Task[None]] = set()
            try:
                await self._dispatch(tasks)
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _declare(self) -> None:
        for queue in self._queues:
            await self._bus.queues.declare(queue, self._settings.ack_seconds)

    def _has_room(self, queue: subjects.Queue) -> bool:
        return not self._draining and self._slots.has_room(queue)

    async def _dispatch(self, tasks: set[asyncio.Task[None]]) -> None:
        while True:
            process.stop_if_cancelled()
            try:
                for task in [task for task in tasks if task.done()]:
                    tasks.remove(task)
                    task.result()
                async with self._slots.taking:
                    queue = self._polling.next(self._has_room)
                    if queue and (taken := await self._take(queue)):
                        tasks.add(taken)
                if queue is None:
                    await self._polling.until_due(self._has_room)
            except BUS_ERRORS as error:
                if self._bus.client.is_closed:
                    raise unavailable("it has closed the connection") from None
                logger.warning("the bus failed: %r", error)
                await asyncio.sleep(_RETRY_SECONDS)
                with contextlib.suppress(*BUS_ERRORS):
                    await self._declare()
                for queue in self._queues:  # bells may have been lost
                    self._polling.expect(queue.consumer)

    async def _take(self, queue: subjects.Queue) -> asyncio.Task[None] | None:
        message = await self._bus.queues.take(queue)
        if message is None:
            return None
        self._polling.served(queue)
        item = self._item_of(message)
        if item is None:
            logger.warning("dropped a malformed queue item on %s", message.subject)
            await message.term()
            return None
        # A VM that gets too little of the CPU reports lockups.
        may_be_niced = self._handler.service != Service.VERIFIER
        running = self._slots.begin(queue, item, may_be_niced=may_be_niced)
        task = asyncio.create_task(self._process(message, running))
        task.add_done_callback(lambda _: self._slots.end(running))
        return task

    async def _process(self, message: Msg, running: RunningStep) -> None:
        history = History(running.item.case)
        try:
            async with self._heartbeat(message):
                done = await self._see_through(message, history, running)
        except NewerEvent as error:
            logger.warning("%s is left to a newer worker: %s", history.ref.name, error)
            await message.nak(delay=self._settings.ack_seconds)
        except asyncio.CancelledError:
            await self._hand_back(message, history)
            raise
        else:
            if done:
                await message.ack()
                return
            await message.nak(delay=(delay := message.metadata.num_delivered))
            loop = asyncio.get_running_loop()
            loop.call_later(delay, self._polling.expect, running.queue.consumer)

    def _item_of(self, message: Msg) -> subjects.WorkItem | None:
        try:
            item = subjects.WorkItem.model_validate_json(message.data)
        except ValidationError:
            return None
        return item if SERVICE_OF[item.step.name] == self._handler.service else None

    @contextlib.asynccontextmanager
    async def _heartbeat(self, message: Msg) -> AsyncIterator[None]:
        """It waits for no answer, so the item stays ours however long the log takes."""

        async def beat() -> None:
            while True:
                process.stop_if_cancelled()
                await asyncio.sleep(self._beat_seconds)
                with contextlib.suppress(*BUS_ERRORS):
                    await message.in_progress()

        beating = asyncio.create_task(beat())
        try:
            yield
        finally:
            beating.cancel()

    async def _see_through(self, message: Msg, history: History, running: RunningStep) -> bool:
        await patiently(lambda: self._bus.log.refresh(history))
        case, step = history.case, running.item.step
        # A sweep may have queued the step again just as it was deferred to another lane.
        if case and _is_open(history, step) and subjects.lane_of(case, step) is running.queue.lane:
            with logs.during(self._handler.service, case, step):
                if not await self._step(message, history, running):
                    return False
        if history.damage is None:
            await patiently(lambda: self._bus.queues.relay(history.case, self._pool))
        return True

    async def _hand_back(self, message: Msg, history: History) -> None:
        """Queue the step afresh, so that stopping a worker is not counted against it."""
        with contextlib.suppress(*BUS_ERRORS):
            async with asyncio.timeout(2):
                if history.case is None:
                    await message.nak()
                    return
                await message.ack_sync()
                # The server removes an acked item a moment after it answers.
                await asyncio.sleep(0.1)
                await self._bus.queues.relay(history.case, self._pool)

    async def _step(self, message: Msg, history: History, running: RunningStep) -> bool:
        """Carry out an open step. False means that it should be tried again shortly."""
        delivery, step = message.metadata.num_delivered, running.item.step
        recorder = Recorder(step)
        try:
            if delivery > MAX_DELIVERIES:
                raise Fault(
                    ReasonCode.WORKER_LOST,
                    f"{MAX_DELIVERIES} workers took this step and none finished it.",
                    hint="Look in the workers' logs for crashes or out-of-memory kills.",
                )
            if step.name in LONG_STEPS:
                # Its patch is known before a build, and its module before a trial. A ruling that
                # is given later finds this case by itself.
                await patiently(lambda: Rulings(self._bus).settle(history, self._author))
                await self._record(history, StepStarted(delivery=delivery), Recorder(step))
            fact = await self._while_open(history, recorder, running)
            if isinstance(fact, StepDeferred):
                recorder.results.clear()  # of tools that were stopped halfway
            if fact is not None:
                await self._record(history, fact, recorder)
        except NewerEvent:
            raise
        except Exception as error:
            fault = _as_fault(error)
            logger.warning("%s %s: %s", history.ref.name, step.name, fault)
            if fault.retryable and delivery < FAULT_TRIES:
                return False
            await self._record(history, await self._abandon(step, fault, delivery), recorder)
        return True

    async def _while_open(
        self, history: History, recorder: Recorder, running: RunningStep
    ) -> Fact | None:
        """Run the handler while its step stays open. None means that it was closed elsewhere."""
        step, share = recorder.step, running.share
        if history.case is None or not _is_open(history, step):
            return None
        blobs, worked, told_at = PatientBlobs(self._bus.blobs), 0.0, time.monotonic()
        job = Job(history.case, step, blobs, recorder, PatientReader(self._bus.log))
        task = asyncio.create_task(self._handle(job, running))
        ends: list[asyncio.Future[Any]] = [task, running.must_be_deferred]
        try:
            while (allowed := self._seconds + share.seconds_yielded - worked) > 0:
                process.stop_if_cancelled()
                began = time.monotonic()
                await asyncio.wait(
                    ends,
                    timeout=min(self._beat_seconds, allowed),
                    return_when=asyncio.FIRST_COMPLETED,
                )
                if task.done():
                    return task.result()
                if running.must_be_deferred.done():
                    return StepDeferred()
                with contextlib.suppress(*BUS_ERRORS):
                    await self._bus.log.refresh(history)
                    # Waiting for a bus that is away or full is not counted.
                    worked += (passed := 0 if blobs.calls_under_way else time.monotonic() - began)
                    if share.is_lowered and self._slots.has_quick_steps:
                        share.seconds_yielded += _YIELDED * passed
                    if await self._must_make_way(running, worked) and not task.done():
                        return StepDeferred()
                if not _is_open(history, step):
                    logger.info("%s %s was closed elsewhere; stopping", history.ref.name, step.name)
                    return None
                if time.monotonic() - told_at >= _PROGRESS_SECONDS:
                    logger.info("%s: %s", history.ref.name, running.progress())
                    told_at = time.monotonic()
            if task.done():
                return task.result()
            raise Fault(
                ReasonCode.TIMED_OUT,
                f"It was stopped at its deadline of {self._seconds:g} s.",
                hint="Check the worker's load, or raise LIVESMITH_STEP_SECONDS there.",
            )
        finally:
            await _stop(task)

    async def _handle(self, job: Job, running: RunningStep) -> Fact:
        activity.watcher.set(running)
        cpu_share.current.set(running.share)
        fact = await self._handler.handle(job)
        self._slots.note_duration(running)
        return fact

    async def _must_make_way(self, running: RunningStep, worked: float) -> bool:
        """Moves a step aside once it has run long. True if it has to be deferred instead.

        That throws its work away, so it gets twice the time first, and only waiting steps oust it.
        """
        slots = self._slots
        if not (running.is_long or worked > slots.long_after) or await slots.move_aside(running):
            return False
        if worked > 2 * slots.long_after and slots.is_in_the_way(running):
            for queue in self._queues:
                is_held_up = queue.lane is not subjects.Lane.LONG and not slots.has_room(queue)
                may_oust = queue.rank[0] <= running.queue.rank[0] and not self._draining
                if is_held_up and may_oust and await self._bus.queues.has_waiting(queue):
                    return True
        return False

    async def _record(self, history: History, fact: Fact, recorder: Recorder) -> None:
        step = recorder.step
        started = None if isinstance(fact, StepStarted) else recorder.started
        results = tuple(
            result.model_copy(update={"summary": self._scrub(result.summary)})
            if result.error_type
            else result
            for result in recorder.results
        )

        def if_still_open(case: Case | None) -> Draft | None:
            is_open = case and next_step(case) == step
            return Draft(fact, step, results, started=started) if is_open else None

        if await patiently(lambda: self._bus.log.append(history, self._author, if_still_open)):
            logger.info("%s %s: %s", history.ref.name, step.name, fact.type)
            if self.on_step and started and history.case:
                seconds = (datetime.now(UTC) - started).total_seconds()
                self.on_step(step.name, fact.type, seconds, history.case)
        else:
            logger.info("%s %s was closed elsewhere; discarding", history.ref.name, step.name)

    async def _abandon(self, step: Step, fault: Fault, deliveries: int) -> StepAbandoned:
        log = self._settings.scrub(fault.log).encode(errors="replace")
        failure = Failure(
            stage=step.name,
            category=FailureCategory.ENV_MISSING,
            reason_code=fault.code,
            retryable=True,
            next_action=NextAction.FIX_ENV,
            summary=f"The {self._handler.service} could not do its step, which says nothing "
            f"about the patch. {self._scrub(str(fault))}",
            next_step=f"{self._scrub(fault.hint)} Then run `livesmith retry`.",
            evidence=(layout.fault_log(step.attempt),) if log else (),
        )
        blob = await self._blobs.put(log) if log else None
        return StepAbandoned(failure=failure, deliveries=deliveries, log=blob)

    def _scrub(self, text: str) -> str:
        return one_line(without_folders(self._settings.scrub(text)), 800)


async def _stop(task: asyncio.Task[Fact]) -> None:
    """A library may swallow a cancellation. The timeout then cancels the task once more."""
    task.cancel()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CLEAN_UP_SECONDS):
            await asyncio.gather(task, return_exceptions=True)


def _is_open(history: History, step: Step) -> bool:
    return history.damage is None and history.case is not None and next_step(history.case) == step


def _as_fault(error: Exception) -> Fault:
    if isinstance(error, Fault):
        return error
    if isinstance(error, BUS_ERRORS):
        return unavailable(repr(error))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.ENOMEM, errno.EDQUOT):
        hint = "Free disk space or memory on the worker."
        return Fault(ReasonCode.OUT_OF_RESOURCES, f"{error.strerror}.", hint=hint, retryable=True)
    logger.error("unexpected error", exc_info=error)
    return Fault(
        ReasonCode.INTERNAL_ERROR,
        f"{type(error).__name__}: {error}",
        hint="This is a fault in livesmith; the worker's own log has the traceback.",
        retryable=True,
    )
