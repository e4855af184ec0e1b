"""What the model is shown of a failed attempt: only as much as its job needs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from livesmith_advisor.model.prompts import Prompt
from livesmith_advisor.rules import plain_lines
from livesmith_contracts.advice import Briefing, EvidencePack
from livesmith_contracts.analysis import ChangeUnit
from livesmith_contracts.decisions import Failure
from livesmith_runtime.text import one_line, without_folders

_MAX_UNITS = 20
_LOG_LINES = 60
_LOG_TAIL = 15
_ALARM = re.compile(r"\b(error|fatal|failed|undefined|warning|BUG)\b", re.I)


@dataclass(frozen=True)
class Dossier:
    cve_id: str
    kernel: str
    attempt: int
    intent: str
    failure: Failure
    log: str
    briefing: Briefing
    evidence: EvidencePack | None = None
    # Takes this machine's folders and secrets out of a text.
    scrub: Callable[[str], str] = str

    def to_explain(self) -> Prompt:
        units = [_outline(unit) for unit in self.briefing.units[:_MAX_UNITS]]
        document = {"change_units": units, "log_excerpt": self.log_excerpt()}
        document["evidence"] = shown_evidence(self.evidence)
        return Prompt("explain", self._with_basics(document)).fitted("evidence", "change_units")

    def _with_basics(self, document: dict[str, Any]) -> dict[str, Any]:
        failure = self.failure
        basics = {
            "cve_id": self.cve_id,
            "target_kernel": self.kernel,
            "attempt_index": self.attempt,
            "fix_intent": self.plain(self.intent),
            "failure": {
                **failure.model_dump(mode="json", include={"stage", "category", "reason_code"}),
                "summary": self.plain(failure.summary),
                "location": {key: self.plain(text) for key, text in failure.location if text},
            },
        }
        return {key: self._scrubbed(value) for key, value in (basics | document).items()}

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._scrubbed(entry) for key, entry in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(entry) for entry in value]
        return self.scrub(value) if isinstance(value, str) else value

    def plain(self, text: str, limit: int = 600) -> str:
        return one_line(without_folders(self.scrub(text)), limit)

    def log_excerpt(self) -> list[str]:
        """What the rules matched, then what sounds like trouble, and how it ended."""
        lines = plain_lines(self.log.rstrip())
        tail = range(max(len(lines) - _LOG_TAIL, 0), len(lines))
        spans = [range(s.line_start - 2, s.line_end) for s in self.failure.signals]
        spans += [range(n - 1, n + 3) for n, line in enumerate(lines) if _ALARM.search(line)]
        wanted = dict.fromkeys(n for span in (tail, *spans) for n in span if 0 <= n < len(lines))
        return [self.plain(lines[n], 300) for n in sorted(list(wanted)[:_LOG_LINES]) if lines[n]]


def shown_evidence(pack: EvidencePack | None) -> list[dict[str, Any]]:
    fields = {"source_type", "evidence_path", "first_line", "symbol", "text"}
    items = enumerate(pack.items if pack else (), 1)
    shown = [{"number": number, **item.model_dump(include=fields)} for number, item in items]
    # A path in source or a document is the kernel's own. One in a past case is a machine's.
    for entry in shown:
        if entry["source_type"] in ("log", "case"):
            entry["text"] = without_folders(entry["text"])
    return shown


def _outline(unit: ChangeUnit) -> dict[str, Any]:
    return unit.model_dump(mode="json", exclude={"rewrite_allowed", "confidence", "change_type"})
