"""Finds the lessons in the log, and reads no message for them twice."""

import asyncio
import contextlib
import logging
from pathlib import Path

from pydantic import ValidationError

from livesmith_advisor.memory.lessons import lesson_of
from livesmith_advisor.memory.records import Lesson, unwithdrawn
from livesmith_contracts import events as ev
from livesmith_contracts import subjects
from livesmith_contracts.base import Model, digest
from livesmith_contracts.history import History, Stored
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.errors import Fault
from livesmith_runtime.files import write_atomically
from livesmith_runtime.log import LogReader
from livesmith_runtime.settings import VERSION

logger = logging.getLogger(__name__)

CHECKPOINT = "memory-cache.json"
# Raise the last number with any change to what a case teaches.
_MADE_BY = f"{VERSION}/{ev.SCHEMA_VERSION}/4"
# Most messages are passed over unparsed. In JSON's strings a quote is escaped, so no text matches.
_TYPES = tuple(
    b'"type":"%s"' % name
    for name in (b"BuildSucceeded", b"Verified", b"CaseReviewed", b"CaseRevoked")
)


class Checkpoint(Model):
    """A cache of the lessons up to one message. It is dropped unless the log has that message."""

    made_by: str = _MADE_BY
    position: int = 0
    message_digest: str = ""
    lessons: tuple[Lesson, ...] = ()


class Reader:
    def __init__(self, home: Path | None = None) -> None:
        """Without a home, the checkpoint lasts as long as this object."""
        self._file = home / CHECKPOINT if home else None
        self._checkpoint: Checkpoint | None = None
        self._turn = asyncio.Lock()

    async def lessons(self, log: LogReader, blobs: Blobs, position: int) -> list[Lesson]:
        """The same for one position, whenever it is asked and whatever was read before."""
        async with self._turn:
            known = self._checkpoint or self._load()
            if not await _is_of(known, log):
                known = Checkpoint()
            if known.position < position:
                known = await _Scan(known, log, blobs).up_to(position)
                self._save(known)
            self._checkpoint = known
        return [lesson for lesson in known.lessons if lesson.position <= position]

    def _load(self) -> Checkpoint:
        with contextlib.suppress(OSError, ValidationError):
            if self._file:
                return Checkpoint.model_validate_json(self._file.read_bytes())
        return Checkpoint()

    def _save(self, checkpoint: Checkpoint) -> None:
        with contextlib.suppress(OSError):  # the next process then reads the log again
            if self._file:
                self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                write_atomically(self._file, checkpoint.model_dump_json().encode(), 0o600)


async def _is_of(checkpoint: Checkpoint, log: LogReader) -> bool:
    if checkpoint.made_by == _MADE_BY and checkpoint.position > 0:
        async for stored in log.read(subjects.ALL_EVENTS, checkpoint.position - 1):
            return digest(stored.data) == checkpoint.message_digest
    return False


class _Scan:
    def __init__(self, known: Checkpoint, log: LogReader, blobs: Blobs) -> None:
        self._known, self._log, self._blobs = known, log, blobs
        self._lessons = list(known.lessons)
        standing = unwithdrawn(known.lessons)
        self._teachers = {it.subject: it for it in standing if it.rewrites or it.environment}
        self._environments = {it.environment.memory_id for it in standing if it.environment}
        # A success without a rewrite teaches only its environment, so one of each kind is folded.
        self._built_in: dict[str, str] = {}
        self._kinds_folded: set[tuple[str, ...]] = set()

    async def up_to(self, position: int) -> Checkpoint:
        last = None
        async for last in self._log.scan(self._known.position, position, subjects.ALL_CASES):
            if taught := self._teachers.pop(last.subject, None):
                self._withdraw(taught, last)
            if any(mark in last.data for mark in _TYPES):
                try:
                    await self._take(last)
                except (ev.UnreadableEvent, ev.NewerEvent, ValidationError, Fault) as error:
                    logger.warning("message %d teaches nothing: %s", last.sequence, error)
        if last is None:
            return self._known
        return Checkpoint(
            position=last.sequence, message_digest=digest(last.data), lessons=tuple(self._lessons)
        )

    def _withdraw(self, taught: Lesson, stored: Stored) -> None:
        """What follows a success is its revocation, a bundle's flag, or cannot be read."""
        if taught.environment:
            self._environments.discard(taught.environment.memory_id)
            self._kinds_folded.clear()
        self._lessons.append(
            Lesson(
                position=stored.sequence,
                subject=stored.subject,
                kernel_version=taught.kernel_version,
                withdraws_case=True,
            )
        )

    async def _take(self, stored: Stored) -> None:
        event, kind = ev.decode(stored.data), None
        if event.case is None or subjects.case_subject(event.case) != stored.subject:
            return
        if isinstance(event.data, ev.BuildSucceeded):
            self._built_in[stored.subject] = event.data.environment.model_dump_json()
            return
        built_in = self._built_in.pop(stored.subject, None)
        if (
            isinstance(event.data, ev.Verified)
            and built_in
            and event.step
            and event.step.attempt == 1
        ):
            kind = (event.case.target, built_in, event.data.environment.model_dump_json())
            if kind in self._kinds_folded:
                return
        if lesson := await self._fold(event.case, stored):
            self._kinds_folded.update([kind] if kind else [])
            self._add(lesson)

    async def _fold(self, ref: ev.CaseRef, last: Stored) -> Lesson | None:
        history = History(ref)
        async for stored in self._log.read(last.subject):
            history.add(stored)
            if stored.sequence >= last.sequence:
                break
        if history.damage or history.case is None:
            raise ev.UnreadableEvent(history.damage)
        return await lesson_of(history.case, last.sequence, self._blobs)

    def _add(self, lesson: Lesson) -> None:
        if lesson.environment and lesson.environment.memory_id in self._environments:
            lesson = lesson.model_copy(update={"environment": None})
        elif lesson.environment:
            self._environments.add(lesson.environment.memory_id)
        if lesson.rewrites or lesson.environment:
            self._teachers[lesson.subject] = lesson
        if lesson.rewrites or lesson.rejected or lesson.environment:
            self._lessons.append(lesson)
