"""Reads a reply to the patch job: edits as plain text, then one JSON object. Gives a plan."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from livesmith_advisor import planner
from livesmith_advisor.model.grounding import (
    MAX_REPLY_CHARACTERS,
    Rejected,
    Reply,
    Sentences,
    parsed,
)
from livesmith_advisor.model.patch_messages import FixHunk
from livesmith_contracts.advice import (
    MAX_LOOKUPS,
    MAX_QUOTES,
    HunkMark,
    Lookup,
    NotAffectedClaim,
    Quote,
    Replacement,
    RewritePlan,
    Strategy,
)
from livesmith_contracts.analysis import HunkState
from livesmith_kernel.patch import split_lines
from livesmith_runtime.text import first_few

MAX_EDITS = 100
_SEARCH = re.compile(r"<{5,9} ?SEARCH\b(.*)")
_PLACE = re.compile(r"([\w./,+-]{1,300})(?: +((?:struct |union |enum )?\w{1,200})(?:\(\))?)?", re.A)
_DIVIDER, _REPLACE = re.compile(r"={5,9}"), re.compile(r">{5,9} ?REPLACE")
_JSON_FENCE = re.compile(r"^```json[ \t]*\n", re.MULTILINE)
# Control characters and bidirectional overrides could hide code from a reviewer.
_HIDDEN = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_FITS = (HunkState.APPLIES, HunkState.ALREADY_APPLIED)
_Line = Annotated[
    str, StringConstraints(strip_whitespace=True, max_length=300, pattern=r"^[ -~\t]*$")
]
_Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,199}$")]


class _Lookup(Reply):
    tool: Literal["find", "read", "config"]
    name: _Line | None = None
    path: _Line | None = None
    lines: tuple[int, int] | None = None


class _Hunk(Reply):
    hunk: int
    status: Literal["kept", "adapted", "dropped"]
    reason: Sentences
    moved_to: _Line | None = None


class _Quote(Reply):
    file: _Line
    text: str = Field(min_length=1, max_length=4000)


class _Action(Reply):
    action: Literal["look_up", "patch", "dry_run", "submit", "not_affected", "give_up"]
    reason: Sentences | None = None
    lookups: tuple[_Lookup, ...] = Field(default=(), max_length=MAX_LOOKUPS)
    hunks: tuple[_Hunk, ...] = ()
    risks: tuple[Sentences, ...] = Field(default=(), max_length=10)
    quotes: tuple[_Quote, ...] = Field(default=(), max_length=MAX_QUOTES)
    absent: tuple[_Name, ...] = Field(default=(), max_length=MAX_QUOTES)


@dataclass(frozen=True)
class PatchReader:
    situation: planner.Situation
    hunks: Sequence[FixHunk]
    # The model's plans so far, in this generation of the case.
    earlier: Sequence[RewritePlan] = ()
    may_claim: bool = True

    def read(self, text: str) -> RewritePlan:
        """Raises Rejected."""
        if len(text) > MAX_REPLY_CHARACTERS:
            raise Rejected(f"It is longer than {MAX_REPLY_CHARACTERS} characters.")
        edits, rest = _edits(text.replace("\r\n", "\n"))
        reply = parsed(_json_of(rest), _Action)
        if edits and reply.action not in ("patch", "dry_run"):
            raise Rejected(f"It has edits, which the action {reply.action} does not take.")
        if reply.action == "submit":
            return self._last_draft()
        if reply.action == "look_up":
            if not reply.lookups:
                raise Rejected("It has no lookups.")
            lookups = tuple(Lookup(**lookup.model_dump()) for lookup in reply.lookups)
            reason = reply.reason or "It asks to read the target."
            return self._no_patch(reason, decision="look_up", lookups=lookups)
        if reply.reason is None:
            raise Rejected("It gives no reason.")
        if reply.action == "give_up":
            return self._no_patch(reply.reason)
        if reply.action == "not_affected":
            return self._claim(reply, reply.reason)
        plan = self._patch(reply.reason, self._accounts(reply.hunks, edits), edits, reply.risks)
        return plan.model_copy(update={"decision": "dry_run"} if reply.action == "dry_run" else {})

    def _no_patch(self, reason: str, **fields: Any) -> RewritePlan:
        plan = planner.no_rewrite(self.situation, reason)
        return plan.model_copy(update={"source": "llm", **fields})

    def _patch(
        self,
        reason: str,
        hunks: tuple[HunkMark, ...],
        edits: tuple[Replacement, ...],
        risks: tuple[str, ...],
    ) -> RewritePlan:
        return planner.rewrite(self.situation, Strategy.MODEL_PATCH, reason).model_copy(
            update={"source": "llm", "hunks": hunks, "replacements": edits, "risks": risks}
        )

    def _last_draft(self) -> RewritePlan:
        patches = [plan for plan in self.earlier if plan.strategy is Strategy.MODEL_PATCH]
        if not patches or patches[-1].decision != "dry_run":
            raise Rejected("There is no new dry run to submit.")
        draft = patches[-1]
        return self._patch(draft.reason, draft.hunks, draft.replacements, draft.risks)

    def _claim(self, reply: _Action, reason: str) -> RewritePlan:
        if not self.may_claim:
            raise Rejected("A person has rejected the claim that this kernel is not affected.")
        if not reply.quotes:
            raise Rejected("It has no quotes.")
        quotes = tuple(Quote(file=quote.file, text=quote.text) for quote in reply.quotes)
        claim = NotAffectedClaim(reason=reason, quotes=quotes, absent=reply.absent)
        return self._no_patch(reason, decision="not_affected", claim=claim)

    def _accounts(
        self, marks: Sequence[_Hunk], edits: Sequence[Replacement]
    ) -> tuple[HunkMark, ...]:
        needed = {hunk.number: hunk for hunk in self.hunks if hunk.fit.is_needed}
        numbers = [mark.hunk for mark in marks]
        _refuse("The fix has no hunk", [n for n in numbers if not 0 < n <= len(self.hunks)])
        _refuse("It must list exactly once hunk", [n for n in needed if numbers.count(n) != 1])
        listed = sorted((m for m in marks if m.hunk in needed), key=lambda mark: mark.hunk)
        _refuse(
            "A hunk that does not apply cannot be kept. Write edits for, and mark as adapted, hunk",
            [
                m.hunk
                for m in listed
                if m.status == "kept" and needed[m.hunk].fit.state not in _FITS
            ],
        )
        if not edits:
            adapted = [mark.hunk for mark in listed if mark.status == "adapted"]
            _refuse("It has no SEARCH and REPLACE block, though it adapts hunk", adapted)
        return tuple(HunkMark(**m.model_dump(), file=needed[m.hunk].path) for m in listed)


def _refuse(fault: str, numbers: Sequence[int]) -> None:
    if numbers:
        raise Rejected(f"{fault} {first_few([str(number) for number in numbers], 10)}.")


def _edits(text: str) -> tuple[tuple[Replacement, ...], str]:
    """The edits, and the text around them."""
    edits: list[Replacement] = []
    rest, lines = [], iter(split_lines(text))
    for line in lines:
        if not (opening := _SEARCH.fullmatch(line.strip())):
            if _REPLACE.fullmatch(line.strip()):
                raise Rejected("It has a REPLACE line that no `<<<<<<< SEARCH path` line opens.")
            rest.append(line)
            continue
        name = f"Edit {len(edits) + 1}"
        if not (place := _PLACE.fullmatch(opening[1].strip())):
            raise Rejected(f"{name} needs a path, and at most one name, on its SEARCH line.")
        sides, is_closed = [""], False
        for inner in lines:
            if (is_closed := bool(_REPLACE.fullmatch(inner.strip()))) or _SEARCH.match(inner):
                break
            if _DIVIDER.fullmatch(inner.rstrip()):
                sides.append("")
            else:
                sides[-1] += inner
        if not is_closed or len(sides) != 2:
            raise Rejected(f"{name} needs one `=======` line, and then `>>>>>>> REPLACE`.")
        if _HIDDEN.search(sides[1]):
            raise Rejected(f"{name} writes a control character.")
        edits.append(Replacement(file=place[1], within=place[2], old=sides[0], new=sides[1]))
    if len(edits) > MAX_EDITS:
        raise Rejected(f"It has more than {MAX_EDITS} edits.")
    return tuple(edits), "".join(rest)


def _json_of(text: str) -> str:
    """The last fenced object or, without a fence, what begins with the first unindented brace."""
    fences = list(_JSON_FENCE.finditer(text))
    bare = re.search(r"^\{\s*\"", text, re.MULTILINE)
    if not fences and not bare:
        raise Rejected("It does not end with a JSON object.")
    start = bare.start() if bare and not fences else fences[-1].end()
    return re.split(r"\n```|```\s*\Z", text[start:], maxsplit=1)[0]
