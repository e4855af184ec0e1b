"""A service's own log, as text or as JSON lines that carry the case's trace id."""

import contextlib
import json
import logging
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime

from livesmith_contracts.case import Case
from livesmith_contracts.events import Step
from livesmith_runtime.observe.spans import trace_id

_about: ContextVar[dict[str, str | int] | None] = ContextVar("about", default=None)


@contextlib.contextmanager
def during(service: str, case: Case, step: Step) -> Iterator[None]:
    """Whatever is logged inside, by any module, is known to be of this step."""
    about: dict[str, str | int] = {"service": service, "trace_id": trace_id(case.traceparent)}
    about |= {"run": case.ref.run_id, "case": case.ref.name}
    token = _about.set(about | {"step": step.name, "attempt": step.attempt})
    try:
        yield
    finally:
        _about.reset(token)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **(_about.get() or {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(log_format: str) -> None:
    handler = logging.StreamHandler()
    text = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_Json() if log_format == "json" else text)
    logging.basicConfig(handlers=[handler])
    talkative = ("runtime", "cases", "reporter", "resolver.watch")
    for package in (f"livesmith_{name}" for name in talkative):
        logging.getLogger(package).setLevel(logging.INFO)
