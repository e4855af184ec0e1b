"""Why a request is turned down, in the same words over HTTP, over MCP and on the page."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import ValidationError

from livesmith_contracts.api import Asked, Problem
from livesmith_contracts.events import NewerEvent, UnreadableEvent
from livesmith_runtime.bus import BUS_ERRORS
from livesmith_runtime.errors import InputError, LivesmithError
from livesmith_runtime.text import one_line

logger = logging.getLogger(__name__)

A = TypeVar("A", bound=Asked)
EXPECTED: tuple[type[Exception], ...] = (LivesmithError, NewerEvent, UnreadableEvent, *BUS_ERRORS)


class Refusal(InputError):
    """Bad input that has an HTTP status of its own."""

    def __init__(self, status: int, message: str, *, hint: str) -> None:
        super().__init__(message, hint=hint)
        self.status = status


class Invalid(Refusal):
    """From pydantic's errors, without the input that they quote."""

    def __init__(self, errors: Sequence[Mapping[str, Any]]) -> None:
        said = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in errors[:3])
        super().__init__(422, f"{said}.", hint="/openapi.json has each parameter and its limits.")
        self.fields = [str(error["loc"][-1]) for error in errors[:3] if error["loc"]]


def validated(kind: type[A], /, **fields: Any) -> A:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise Invalid(error.errors()) from None


def explain(error: Exception) -> tuple[int, Problem]:
    """For any of EXPECTED."""
    status, message = 503, str(error)
    if isinstance(error, InputError):
        status, hint = error.status if isinstance(error, Refusal) else 422, error.hint
    elif isinstance(error, LivesmithError):
        hint = error.hint
    elif isinstance(error, NewerEvent):
        message, hint = f"This run is from a later release: {error}.", "Upgrade this server."
    elif isinstance(error, UnreadableEvent):
        status, message = 409, f"The log is damaged: {error}."
        hint = "Submit this CVE in a new run."
    else:
        logger.warning("the bus failed: %r", error)
        message = "The log cannot be reached."
        hint = "Try again. With an idempotency key, a submission is safe to repeat."
    return status, Problem(error=one_line(message, 1000), hint=one_line(hint, 1000))
