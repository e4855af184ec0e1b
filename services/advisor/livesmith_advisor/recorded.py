"""Stand-ins that give the advisor what it was once told, so that it can decide again."""

from collections.abc import Sequence

from livesmith_advisor.memory.reader import Reader
from livesmith_advisor.memory.records import Lesson
from livesmith_advisor.model.client import Completion, Unavailable
from livesmith_advisor.model.consult import Consultant
from livesmith_advisor.model.dossier import Dossier
from livesmith_advisor.model.prompts import Prompt
from livesmith_advisor.model.settings import ModelSettings
from livesmith_contracts.advice import Consultation, EvidencePack
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.job import Job
from livesmith_runtime.log import LogReader

_NO_LIMIT = 2**62


class RecordedMemory(Reader):
    def __init__(self, lessons: Sequence[Lesson]) -> None:
        super().__init__()
        self._lessons = lessons

    async def lessons(self, log: LogReader, blobs: Blobs, position: int) -> list[Lesson]:
        return [lesson for lesson in self._lessons if lesson.position <= position]


class _AlwaysAsked(ModelSettings):
    def why_not(self, *, offline: bool = False, confidential: bool = False) -> str | None:
        return None


def recorded_consultant(consultation: Consultation | None, blobs: Blobs) -> Consultant:
    """Each recorded reply is read and checked again. Any other question goes unanswered."""
    if consultation is None or not consultation.calls:
        return Consultant(ModelSettings.model_construct())
    calls, evidence = list(consultation.calls), consultation.evidence

    async def reply(settings: ModelSettings, prompt: Prompt) -> Completion:
        call = next((call for call in calls if call.job == prompt.job), None)
        if call is None:
            raise Unavailable("No reply to it is recorded.")
        calls.remove(call)
        if call.reply is None:
            raise Unavailable(call.detail)
        text = (await blobs.get(call.reply)).decode(errors="replace")
        return Completion(text, call.input_tokens, call.output_tokens)

    async def retrieve(job: Job, dossier: Dossier) -> EvidencePack:
        assert evidence is not None
        return await blobs.get_model(evidence, EvidencePack)

    settings = _AlwaysAsked.model_construct(model_calls=_NO_LIMIT, model_tokens=_NO_LIMIT)
    return Consultant(settings, retrieve=retrieve if evidence else None, complete=reply)
