"""Fills the templates. Every value is escaped, and none is ever marked as markup."""

import re
from datetime import datetime
from importlib import resources
from typing import Any, Protocol

import jinja2

from livesmith_contracts.api import MAX_REASON
from livesmith_contracts.caveats import never_ran
from livesmith_contracts.report import CaseSummary
from livesmith_reporter import exercise_page, summary
from livesmith_reporter.bundle_manifest import origin_in_words
from livesmith_reporter.web.case_view import CaseView
from livesmith_reporter.web.commands import through
from livesmith_reporter.web.excerpts import diff_kind
from livesmith_runtime.text import printable

ASSETS = {
    "style.css": "text/css",
    "live.js": "text/javascript",
    "session.js": "text/javascript",
    "draft.js": "text/javascript",
    "review.css": "text/css",
    "icon.svg": "image/svg+xml",
}
STATES = {
    "success": "success",
    "candidate": "to review",
    "manual_required": "manual",
    "failed": "failed",
    "skipped": "skipped",
    summary.OPEN: "in progress",
}
_SIGNS = {"ran": "✓", "not_run": "✗", "no_code": "·", "unknown": "?"}


class Links(Protocol):
    """Where things are, on a server or in an export."""

    served: bool
    # The address that a command on the reader's machine gives as --server.
    server: str | None

    def asset(self, name: str) -> str: ...

    def run(self, run_id: str) -> str: ...

    def case(self, run_id: str, row: CaseSummary) -> str: ...

    def file(self, view: CaseView, kind: str, attempt: int = 0) -> str | None: ...


def asset(name: str) -> bytes:
    return resources.files(__package__).joinpath("static", name).read_bytes()


def _duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    if seconds < 60:
        return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _when(time: datetime) -> str:
    return f"{time:%Y-%m-%d %H:%M} UTC"


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", name).lower()


def _state(row: CaseSummary) -> str:
    return "candidate" if row.candidate else row.status or summary.OPEN


def _shares(counts: dict[str, int], candidates: int) -> list[tuple[str, int]]:
    """Candidates count as manual_required, and are shown apart."""
    apart = {"candidate": candidates, "manual_required": counts["manual_required"] - candidates}
    return [(state, count) for state in STATES if (count := (counts | apart)[state])]


def _code_spans(text: str) -> list[str]:
    """Every second one stood between backticks."""
    return re.split(r"`([^`]+)`", text)


def _finalize(value: object) -> object:
    """Escaping leaves the characters that reorder or hide text. A macro's output is markup."""
    if type(value) is str:
        return printable(re.sub(r"[\t\r\n]", " ", value))
    return "" if value is None else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.filters.update(
    duration=_duration,
    when=_when,
    words=_words,
    state=_state,
    detail=summary.detail,
    diff_kind=diff_kind,
    headline=summary.headline,
    code_spans=_code_spans,
    kind=lambda block: type(block).__name__,
    through=through,
    counted=exercise_page.counted,
    never_ran=never_ran,
    origin=origin_in_words,
    differing=exercise_page.differing,
    sentence=exercise_page.sentence,
    output_diff=exercise_page.output_diff,
)
_TEMPLATES.globals.update(
    shares=_shares,
    STATES=STATES,
    MAX_REASON=MAX_REASON,
    RESULTS=exercise_page.RESULTS,
    SIGNS=_SIGNS,
)


def render(template: str, links: Links, **values: Any) -> str:
    values = {"who": None, "live": False, "policy": None, "wanted": None, "typed": {}} | values
    return _TEMPLATES.get_template(f"{template}.html").render(links=links, **values)
