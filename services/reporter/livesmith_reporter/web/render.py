"""Fills the templates. Every value is escaped, and none is ever marked as markup."""

import re
from collections import Counter
from datetime import datetime
from importlib import resources
from typing import Any, Protocol

import jinja2

from livesmith_contracts.api import MAX_REASON
from livesmith_contracts.caveats import never_ran
from livesmith_contracts.report import CaseSummary
from livesmith_reporter import exercise_page, summary
from livesmith_reporter.bundle_manifest import origin_in_words
from livesmith_reporter.web import terms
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
_CVE_ID = re.compile(r"CVE-[0-9]{4}-[0-9]{4,19}")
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


def is_cve_id(text: str) -> bool:
    return _CVE_ID.fullmatch(text) is not None


def _shares(counts: Counter[str]) -> list[tuple[str, int]]:
    return [(state, counts[state]) for state in terms.STATES if counts[state]]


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
    words=terms.words,
    detail=terms.detail,
    terms=terms.used_in,
    meanings=terms.meanings,
    case_meanings=terms.case_meanings,
    shares=_shares,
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
_TEMPLATES.tests.update(cve_id=is_cve_id, holding=lambda text, part: part in text)
_TEMPLATES.globals.update(
    STATES={state: name for state, (name, _) in terms.STATES.items()},
    BUNDLE_STATES=terms.BUNDLE_STATES,
    HOST_STATES=terms.HOST_STATES,
    GLOSSARY=terms.GLOSSARY,
    LEVELS=terms.LEVELS,
    MARKS=terms.MARKS,
    MAX_REASON=MAX_REASON,
    RESULTS=exercise_page.RESULTS,
    SIGNS=_SIGNS,
)


_DEFAULTS: dict[str, Any] = {
    **dict.fromkeys(("who", "live", "policy", "wanted", "situation", "copied_at", "next_offset")),
    **{"typed": {}, "sought": "", "offset": 0, "size": 0, "doing": None},
}


def render(template: str, links: Links, **values: Any) -> str:
    values = _DEFAULTS | values
    return _TEMPLATES.get_template(f"{template}.html").render(links=links, **values)
