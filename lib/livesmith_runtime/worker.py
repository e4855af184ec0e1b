"""Takes steps from the queues, has a handler do them, and records one outcome for each."""

import asyncio
import contextlib
import errno
import logging
import time
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from functools import partial

from nats.aio.msg import Msg
from pydantic import ValidationError

from livesmith_contracts import layout, subjects
from livesmith_contracts.case import LONG_STEPS, SERVICE_OF, Case, next_step
from livesmith_contracts.codes import FailureCategory, NextAction, Priority, ReasonCode, Service
from livesmith_contracts.decisions import Failure
from livesmith_contracts.events import Fact, NewerEvent, Step, StepAbandoned, StepStarted
from livesmith_contracts.history import History
from livesmith_runtime import process
from livesmith_runtime.bus import BUS_ERRORS, Bus, unavailable
from livesmith_runtime.errors import Fault
from livesmith_runtime.job import Handler, Job, Recorder
from livesmith_runtime.log import Author, Draft
from livesmith_runtime.observe import logs
from livesmith_runtime.patience import PatientBlobs, PatientReader, patiently
from livesmith_runtime.presence import Presence, announcing
from livesmith_runtime.queues import listening
from livesmith_runtime.rulings import Rulings
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import one_line, without_folders

logger = logging.getLogger(__name__)

FAULT_TRIES = 3  # deliveries that may end in a passing fault
MAX_DELIVERIES = 5  # deliveries in all, counting those whose worker never came back
_POLL_SECONDS = 1.0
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
    def __init__(self, bus: Bus, handler: Handler, settings: Settings, pool: str) -> None:
        self._bus = bus
        self._blobs = PatientBlobs(bus.blobs)
        self._beat_seconds = min(settings.ack_seconds / 4, 2)
        self._handler = handler
        self._settings = settings
        self._seconds = seconds_for_a_step(handler.service, settings)
        self._pool = pool
        self._author = Author.of_service(handler.service)
        self._draining = False
        self._busy = 0
        # Empty until it takes work.
        self.queues: tuple[subjects.Queue, ...] = ()
        # Told of each step that it closes: the step, its event, its seconds, and the case.
        self.on_step: Callable[[str, str, float, Case], None] | None = None

    async def drain(self) -> None:
        """Take no more steps, and return once those in hand are done."""
        self._draining = True
        while self._busy:
            await asyncio.sleep(0.05)

    async def serve(self) -> None:
        """Work until cancelled. A step that is under way then goes back to its queue."""
        service = self._handler.service
        pins = tuple(self._handler.targets())
        targets = [pin.fingerprint for pin in pins] if service in subjects.NEEDS_TARGET else [None]
        queues = [
            subjects.Queue(pool=self._pool, service=service, target=target, priority=priority)
            for priority in Priority
            for target in targets
        ]
        for queue in queues:
            await patiently(partial(self._bus.queues.declare, queue, self._settings.ack_seconds))
        presence = Presence(service=service, pool=self._pool, targets=pins)
        async with announcing(self._bus.client, presence):
            self.queues = tuple(queues)
            logger.info("%s is ready; targets: %s", service, [pin.release for pin in pins])
            slots = [queues] * self._handler.slots
            if service in _WITH_AN_URGENT_SLOT:
                slots.append([queue for queue in queues if queue.priority is Priority.URGENT])
            await process.together(*map(self._slot, slots))

    async def _slot(self, queues: list[subjects.Queue]) -> None:
        bell_subject = subjects.work_bell(self._pool, self._handler.service)
        async with listening(self._bus.client, bell_subject) as bell:
            while True:
                try:
                    if self._draining or not await self._work_once(queues):
                        await bell.wait(_POLL_SECONDS)
                except BUS_ERRORS as error:
                    if self._bus.client.is_closed:
                        raise unavailable("it has closed the connection") from None
                    logger.warning("the bus failed: %r", error)
                    await asyncio.sleep(_POLL_SECONDS)
                    with contextlib.suppress(*BUS_ERRORS):
                        for queue in queues:
                            await self._bus.queues.declare(queue, self._settings.ack_seconds)

    async def _work_once(self, queues: list[subjects.Queue]) -> bool:
        self._busy += 1
        try:
            for queue in queues:
                if (message := await self._bus.queues.take(queue)) is not None:
                    # Within a priority, the target that was just served goes last.
                    queues.sort(key=lambda q: (list(Priority).index(q.priority), q == queue))
                    await self._process(message)
                    return True
            return False
        finally:
            self._busy -= 1

    async def _process(self, message: Msg) -> None:
        item = self._item_of(message)
        if item is None:
            logger.warning("dropped a malformed queue item on %s", message.subject)
            await message.term()
            return
        history = History(item.case)
        try:
            async with self._heartbeat(message):
                done = await self._see_through(message, history, item.step)
        except NewerEvent as error:
            logger.warning("%s is left to a newer worker: %s", item.case.name, error)
            await message.nak(delay=self._settings.ack_seconds)
        except asyncio.CancelledError:
            await self._hand_back(message, history)
            raise
        else:
            await (message.ack() if done else message.nak(delay=message.metadata.num_delivered))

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

    async def _see_through(self, message: Msg, history: History, step: Step) -> bool:
        await patiently(lambda: self._bus.log.refresh(history))
        if history.case and _is_open(history, step):
            with logs.during(self._handler.service, history.case, step):
                if not await self._step(message, history, step):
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

    async def _step(self, message: Msg, history: History, step: Step) -> bool:
        """Carry out an open step. False means that it should be tried again shortly."""
        delivery = message.metadata.num_delivered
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
            fact = await self._while_open(history, recorder)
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

    async def _while_open(self, history: History, recorder: Recorder) -> Fact | None:
        """Run the handler while its step stays open. None means that it was closed elsewhere."""
        step = recorder.step
        if history.case is None or not _is_open(history, step):
            return None
        blobs, allowed = PatientBlobs(self._bus.blobs), self._seconds
        job = Job(history.case, step, blobs, recorder, PatientReader(self._bus.log))
        task = asyncio.create_task(self._handler.handle(job))
        try:
            while allowed > 0:
                process.stop_if_cancelled()
                began = time.monotonic()
                await asyncio.wait([task], timeout=min(self._beat_seconds, allowed))
                if task.done():
                    return task.result()
                with contextlib.suppress(*BUS_ERRORS):
                    await self._bus.log.refresh(history)
                    # Waiting for a bus that is away or full is not counted.
                    allowed -= 0 if blobs.calls_under_way else time.monotonic() - began
                if not _is_open(history, step):
                    logger.info("%s %s was closed elsewhere; stopping", history.ref.name, step.name)
                    return None
            if task.done():
                return task.result()
            raise Fault(
                ReasonCode.TIMED_OUT,
                f"It was stopped at its deadline of {self._seconds:g} s.",
                hint="Check the worker's load, or raise LIVESMITH_STEP_SECONDS there.",
            )
        finally:
            await _stop(task)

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
