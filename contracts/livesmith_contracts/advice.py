"""What the advisor asks the patcher to change, on what grounds, and what came of it."""

import re
from enum import StrEnum, auto
from typing import Any, Literal

from pydantic import Field, model_validator

from livesmith_contracts.analysis import ChangeUnit, HunkState
from livesmith_contracts.base import Blob, CaseName, Model, RunId

# Starts the name of each function, macro or table that a workaround copies.
COPY_PREFIX = "livesmith_"
# Of a function that only calls another, and whose address stands in for that one's.
WRAPPER_PREFIX = f"{COPY_PREFIX}endbr_"
MAX_LOOKUPS = 8  # in one plan
MAX_QUOTES = 8  # of one claim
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
    WRAP_FUNCTION = auto()  # a pointer to a function that has no ENDBR in the running kernel
    COPY_TABLE = auto()
    COPY_LIB_FUNCTION = auto()
    RESTRUCTURE = auto()  # layouts, data, init code and pointers, all at once
    MODEL_PATCH = auto()  # the whole fix, in place of every earlier rewrite
    # Only in events up to version 3.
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
    """A model's edit. `old` is whole lines that stand once in the unpatched file."""

    file: str
    old: str
    new: str
    # The function or type in which to look for them, if not in the whole file.
    within: str | None = None


class HunkMark(Model):
    """What a model says that its patch does with a hunk of the fix. The words are unchecked."""

    hunk: int  # from 1, through the whole fix
    file: str
    # A hunk that is kept is applied as it stands. The model's edits carry one that is adapted.
    status: Literal["kept", "adapted", "dropped"]
    reason: str
    moved_to: str | None = None


class Lookup(Model):
    """A model's question about the unpatched target."""

    tool: Literal["find", "read", "config"]
    # The text to find, the definition to read, or the option.
    name: str | None = None
    # The file to read, or the file or folder to search.
    path: str | None = None
    lines: tuple[int, int] | None = None


class LookupAnswer(Model):
    summary: str
    text: str = ""


class LookupAnswers(Model):
    """One for each look-up of a plan, or one for its dry run."""

    answers: tuple[LookupAnswer, ...]


class Quote(Model):
    file: str
    text: str
    # Where the patcher found it.
    first_line: int | None = None


class NotAffectedClaim(Model):
    """A model's case that the target lacks the bug. Only a person can accept it."""

    reason: str
    quotes: tuple[Quote, ...]
    # Names that no compiled file of the target spells.
    absent: tuple[str, ...] = ()


class PlannedEdit(Model):
    file: str
    function: str | None
    description: str


class RewritePlan(Model):
    """rewrite_plan.json"""

    attempt_index: int
    source: Literal["rule", "llm"] = "rule"
    input_failure: str
    # The unit at fault, if there is just one. A round takes the whole fix either way.
    target_change_id: str | None
    # The last three are a model's, and spend no attempt.
    decision: Literal["rewrite", "manual_required", "look_up", "dry_run", "not_affected"] = (
        "rewrite"
    )
    strategy: Strategy | None
    # What the failure is about: a call, a field, a key, a variable.
    symbol: str | None = None
    reason: str
    semantic_must_keep: tuple[str, ...] = Field(min_length=1)
    planned_edits: tuple[PlannedEdit, ...] = ()
    replacements: tuple[Replacement, ...] = ()
    # From memory. The patcher checks each against the source.
    substitutions: tuple[Substitution, ...] = ()
    validation_required: tuple[str, ...] = ()
    # What a model says remains unsafe in its patch.
    risks: tuple[str, ...] = ()
    hunks: tuple[HunkMark, ...] = ()
    lookups: tuple[Lookup, ...] = ()
    claim: NotAffectedClaim | None = None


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
    # It was made from the original fix and judged against it, so no earlier rewrite is part of it.
    replaces_earlier: bool = False
    hunks: tuple[HunkMark, ...] = ()


class Excerpt(Model):
    """An item of the unpatched target's source."""

    file: str
    name: str
    first_line: int
    text: str


class HunkFit(Model):
    """How a hunk of the original fix fits the target."""

    state: HunkState
    # False in a file that this kernel is not built from, which no attempt carries.
    is_needed: bool


class Briefing(Model):
    """All that the advisor, which needs no target, knows of one attempt's source."""

    units: tuple[ChangeUnit, ...]
    excerpts: tuple[Excerpt, ...] = ()
    # Only for the first attempt, in the fix's order.
    hunks: tuple[HunkFit, ...] = ()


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

    # The last three are only in events up to version 3.
    job: Literal["explain", "patch", "plan", "propose", "summarise"]
    model: str
    prompt: Blob
    # The prompt's last message. Those before it are the earlier calls' messages and replies.
    message: Blob | None = None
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
    summary: str | None = None  # only in events up to version 3
    # Why the rules stand alone, where they do.
    note: str | None = None
