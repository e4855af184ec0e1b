"""The calls of one step: held to the case's budget, and each recorded whole."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import TypeVar

from livesmith_advisor.model.client import Completion, Unavailable, complete, tokens_in
from livesmith_advisor.model.grounding import Rejected
from livesmith_advisor.model.prompts import MAX_PROMPT_CHARACTERS, Prompt
from livesmith_advisor.model.settings import ModelSettings
from livesmith_contracts.advice import ModelCall
from livesmith_contracts.case import Case
from livesmith_runtime.job import Job

T = TypeVar("T")
Complete = Callable[[ModelSettings, Prompt], Awaitable[Completion]]
MAX_TRIES = 3  # at one reply that can be read
_CUT_OFF = "It was cut off at the limit on tokens, so write less. "
_WANTED = {"explain": "explanation", "patch": "patch"}


def calls_of(case: Case) -> list[ModelCall]:
    """From the log, so that every worker counts alike. A retry begins with none."""
    consultations = (r.planned.consultation for attempt in case.attempts for r in attempt.rounds)
    return [call for consultation in filter(None, consultations) for call in consultation.calls]


@dataclass
class Interview:
    job: Job
    settings: ModelSettings
    calls: list[ModelCall] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    complete: Complete = complete

    async def ask(self, prompt: Prompt, read: Callable[[str, Prompt], T]) -> T | None:
        """None leaves the rules alone, and a note says why."""
        wanted, fault = _WANTED[prompt.job], ""
        for _ in range(MAX_TRIES):
            if any(call.outcome == "unavailable" for call in self.calls):
                return None
            if why_not := self._beyond_limits(prompt):
                self.notes.append(f"The model was asked for no {wanted}: {why_not}.")
                return None
            found, reply = await self._call(prompt, read)
            if self.calls[-1].outcome != "rejected":
                return found
            fault = self.calls[-1].detail
            prompt = prompt.continued(
                reply, f"That reply cannot be used. {fault} Give the whole reply again, corrected."
            )
        self.notes.append(f"The model's {wanted} was rejected {MAX_TRIES} times. {fault}")
        return None

    @property
    def calls_left(self) -> int:
        return self.settings.model_calls - len(calls_of(self.job.case)) - len(self.calls)

    async def _call(self, prompt: Prompt, read: Callable[[str, Prompt], T]) -> tuple[T | None, str]:
        assert prompt.job != "answer"
        blobs, found, reply, cut = self.job.blobs, None, "", ""
        call = ModelCall(
            job=prompt.job,
            model=self.settings.model_name,
            prompt=await blobs.put(prompt.text.encode()),
            message=await blobs.put(prompt.messages[-1]["content"].encode()),
            outcome="used",
        )
        with self.job.recorder.tool(f"model_{prompt.job}") as use:
            try:
                done = await self.complete(self.settings, prompt)
                used = {"input_tokens": done.input_tokens, "output_tokens": done.output_tokens}
                call = call.model_copy(
                    update={"reply": await blobs.put(done.text.encode()), **used}
                )
                reply, cut = done.text, _CUT_OFF if done.is_cut else ""
                found = read(reply, prompt)
            except Unavailable as error:
                call = call.model_copy(update={"outcome": "unavailable", "detail": str(error)})
                self.notes.append(f"The model was unavailable. {error}")
            except Rejected as error:
                call = call.model_copy(update={"outcome": "rejected", "detail": f"{cut}{error}"})
            use.summary = f"{call.model}: {call.outcome}. {call.detail}"
            use.error_type = None if call.outcome == "used" else call.outcome
        self.calls.append(call)
        return found, reply

    def _beyond_limits(self, prompt: Prompt) -> str | None:
        calls, settings = [*calls_of(self.job.case), *self.calls], self.settings
        spent = sum(call.input_tokens + call.output_tokens for call in calls)
        if len(prompt.text) > MAX_PROMPT_CHARACTERS:
            return f"the prompt would be longer than {MAX_PROMPT_CHARACTERS} characters"
        if self.calls_left <= 0:
            return f"the case has used its {settings.model_calls} calls"
        if spent + tokens_in(prompt.text) + settings.model_reply_tokens > settings.model_tokens:
            return f"the case could exceed its {settings.model_tokens} tokens"
        return None
