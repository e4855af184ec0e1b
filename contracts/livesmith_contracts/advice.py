"""What the advisor asks the patcher to change, on what grounds, and what came of it."""

import re
from enum import StrEnum, auto
from typing import Any, Literal

from pydantic import Field, model_validator

from livesmith_contracts.analysis import ChangeUnit
from livesmith_contracts.base import Blob, CaseName, Model, RunId

# Starts the name of each function, macro or table that a workaround copies.
COPY_PREFIX = "livesmith_"
_VERIFIED_FOR = re.compile(
    r"Verified for (?P<cve_id>\S+) in run (?P<run_id>[\w-]+)"
    r"(?:, approved by (?P<approved_by>.*))?\."
)


class Strategy(StrEnum):
    PLACE_HUNKS = auto()  # the context drifted, or the hunk's place moved
    FOLLOW_FILE = auto()
    ADAPT_API = auto()  # a call, to the target's signature
    RENAME_HELPER = auto()
    ADD_INCLUDE = auto()
    COPY_PREREQUISITE = auto()  # a small definition, from the kernel that the fix came from
    ADAPT_CONDITIONAL = auto()
    FOLLOW_FIELD = auto()
    HOIST = auto()
    CONFINE_HEADER = auto()
    LOCALISE_EXPORT = auto()
    PLAIN_KEY = auto()  # a jump label or a static call on a module's key
    KEEP_STATIC_LOCAL = auto()
    COPY_TABLE = auto()
    COPY_LIB_FUNCTION = auto()
    RESTRUCTURE = auto()  # layouts, data, init code and pointers, all at once
    MODEL_EDIT = auto()
    MODEL_CANDIDATE = auto()


class Precedent(Model):
    """The earlier case that memory took something from."""

    cve_id: CaseName
    run_id: RunId
    approved_by: str | None = None

    def __str__(self) -> str:
        approved = f", approved by {self.approved_by}" if self.approved_by else ""
        return f"{self.cve_id} in run {self.run_id}{approved}"


class Substitution(Model):
    """The target's way to write something. Both sides are C, with $1, $2… for arguments."""

    kind: Literal["helper", "arguments", "field", "variable", "conditional", "equivalent"]
    upstream: str
    target: str
    # A guess rests on likeness alone, and makes the result a candidate.
    basis: Literal["api_history", "fix_context", "declaration", "memory", "guess"]
    evidence: str = ""
    # Where it holds in one function only, as for a local variable.
    function: str | None = None
    precedent: Precedent | None = None

    @model_validator(mode="before")
    @classmethod
    def _upcast(cls, fields: Any) -> Any:
        """Up to version 3 of the events, only the evidence named the precedent."""
        is_old = isinstance(fields, dict) and "precedent" not in fields
        if is_old and fields.get("basis") == "memory":
            named = _VERIFIED_FOR.fullmatch(str(fields.get("evidence")))
            return fields | {"precedent": named and named.groupdict()}
        return fields


class Replacement(Model):
    """A model's edit. `old` stands once in the unpatched unit or, for a candidate, patched file."""

    file: str
    old: str
    new: str


class PlannedEdit(Model):
    file: str
    function: str | None
    description: str


class RewritePlan(Model):
    """rewrite_plan.json"""

    attempt_index: int
    source: Literal["rule", "llm"] = "rule"
    input_failure: str
    # None is every unit that does not fit at once, which gives a candidate.
    target_change_id: str | None
    decision: Literal["rewrite", "manual_required"] = "rewrite"
    strategy: Strategy | None
    # What the failure is about: a call, a field, a key, a variable.
    symbol: str | None = None
    reason: str
    semantic_must_keep: tuple[str, ...] = Field(min_length=1)
    planned_edits: tuple[PlannedEdit, ...] = ()
    replacements: tuple[Replacement, ...] = ()
    # From memory, or claimed by a model. The patcher checks each against the source.
    substitutions: tuple[Substitution, ...] = ()
    validation_required: tuple[str, ...] = ()
    # What a model says remains unsafe in its candidate.
    risks: tuple[str, ...] = ()


class Rewrite(Model):
    """What the patcher did with a plan, once the checker had found no fault in the result."""

    strategy: Strategy
    edits: tuple[PlannedEdit, ...]
    substitutions: tuple[Substitution, ...] = ()
    # What the checker showed.
    proven: tuple[str, ...]
    # What a person must judge. With any of these, a verified module is only a candidate.
    review: tuple[str, ...] = ()
    # The proposer's own account of why its rewrite is sound, which nothing has checked.
    reasons: tuple[str, ...] = ()


class Excerpt(Model):
    """An item of the unpatched target's source."""

    file: str
    name: str
    first_line: int
    text: str


class Briefing(Model):
    """All that the advisor, which needs no target, knows of one attempt's source."""

    units: tuple[ChangeUnit, ...]
    excerpts: tuple[Excerpt, ...] = ()


class Evidence(Model):
    chunk_id: str
    source_type: str
    evidence_path: str
    first_line: int | None = None
    last_line: int | None = None
    symbol: str | None = None
    text: str
    matched_by: tuple[str, ...]
    confidence: float


class EvidencePack(Model):
    query: str
    kernel_version: str
    items: tuple[Evidence, ...] = ()
    # What was not searched, and why.
    note: str | None = None


class ModelCall(Model):
    """Recorded whole, so that nothing ever has to ask again."""

    job: Literal["explain", "plan", "propose", "summarise"]
    model: str
    prompt: Blob
    reply: Blob | None = None
    outcome: Literal["used", "rejected", "unavailable"]
    detail: str = ""
    input_tokens: int = 0
    output_tokens: int = 0


class Consultation(Model):
    """What the advisor asked beyond its rules. None of it decides how a case ends."""

    calls: tuple[ModelCall, ...] = ()
    evidence: Blob | None = None
    explanation: str | None = None
    summary: str | None = None
    # Why the rules stand alone, where they do.
    note: str | None = None
