"""Reads a model's explanation of a failure that the rules could not classify."""

from typing import Literal

from pydantic import Field

from livesmith_advisor.model.dossier import Dossier
from livesmith_advisor.model.grounding import (
    Rejected,
    Reply,
    Sentences,
    check_no_claim,
    check_prose,
    parsed,
)
from livesmith_advisor.model.prompts import Prompt
from livesmith_contracts.analysis import ChangeUnit

_SHORTEST_SIGNAL = 8


class _Scope(Reply):
    change_id: str
    file: str
    function: str | None

    def is_of(self, unit: ChangeUnit) -> bool:
        named = (self.change_id, self.file, self.function)
        return named == (unit.change_id, unit.file, unit.function)


class _Signal(Reply):
    signal: Sentences


class Explanation(Reply):
    stage: Literal["apply", "build", "verify"]
    category: Literal["patch_apply", "compile", "kpatch_limit", "env_missing", "verify", "unknown"]
    explanation: Sentences
    evidence: tuple[_Signal, ...] = Field(min_length=1, max_length=8)
    affected_change: _Scope | None = None
    recommended_action: Literal["rewrite", "manual_required", "fix_environment", "stop"]

    @property
    def text(self) -> str:
        return f"{self.explanation} The log says: {self.evidence[0].signal}"


def read_explanation(text: str, prompt: Prompt, dossier: Dossier) -> Explanation:
    reply, failure = parsed(text, Explanation), dossier.failure
    if reply.stage != failure.stage:
        raise Rejected("It names another stage than the one that failed.")
    if failure.category.value not in ("unknown", reply.category):
        raise Rejected("It contradicts the category that the rules found.")
    for quoted in (entry.signal for entry in reply.evidence):
        in_log = any(quoted in line for line in prompt.document["log_excerpt"])
        if not in_log or len(quoted) < _SHORTEST_SIGNAL:
            raise Rejected("It quotes a signal that is not in the log, or too short to tell.")
    scope = reply.affected_change
    if scope and not any(map(scope.is_of, dossier.briefing.units)):
        raise Rejected("It blames a change unit that the fix lacks.")
    check_prose(prompt, reply.explanation)
    check_no_claim(reply.text)
    return reply
