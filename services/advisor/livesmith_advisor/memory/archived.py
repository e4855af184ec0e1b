"""The lessons that go into a run's archive, so that its advice can be decided again."""

from pydantic import TypeAdapter

from livesmith_advisor.memory.reader import Reader
from livesmith_advisor.memory.records import Lesson
from livesmith_cases.runs import Run
from livesmith_contracts.case import Case
from livesmith_runtime.bus import Bus

LESSONS = TypeAdapter(list[Lesson])


async def known_to(bus: Bus, run: Run, memory: Reader) -> list[Lesson]:
    """Only what this run's advisor could know, so no confidential case is named to others."""
    cases = filter(None, (member.history.case for member in run.members))
    advised = [each for case in cases for each in (*case.earlier, case) if _was_advised(each)]
    if not advised:
        return []
    position = max(case.memory_position for case in advised)
    releases = {case.submitted.target.release for case in advised}
    found = []
    for lesson in await memory.lessons(bus.log, bus.blobs, position):
        if lesson.confidential and not run.created.settings.confidential:
            hidden = {"subject": "", "failures": (), "rewrites": ()}
            lesson = lesson.model_copy(update=hidden)
        if lesson.kernel_version in releases:
            found.append(lesson.model_copy(update={"environment": None}))
    teachers = {lesson.subject for lesson in found if lesson.rewrites}
    return [lesson for lesson in found if lesson.rejected or lesson.subject in teachers]


async def as_archived(bus: Bus, memory: Reader, run: Run) -> bytes:
    return LESSONS.dump_json(await known_to(bus, run, memory))


def _was_advised(case: Case) -> bool:
    return any(attempt.rounds or attempt.advice for attempt in case.attempts)
