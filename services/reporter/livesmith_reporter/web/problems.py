"""What an error page says. The API's words for the same errors are meant for a programmer."""

import contextlib
from collections.abc import Iterator

from starlette.exceptions import HTTPException

from livesmith_contracts.api import Problem
from livesmith_reporter.api.refusals import Invalid, Refusal

_SEARCH = "Check the address, or use the search box."
_EXPECTED = {
    "run_id": "A run's id looks like 20261225-191522-89ac4b.",
    "cve": "A CVE's id looks like CVE-2026-12345.",
    "bundle": "A bundle's name looks like bundle-main-3.",
    "kernel_version": "A kernel is named as uname -r prints it.",
    "ring": "A ring's name looks like canary.",
    "name": "A host's name has at most 253 characters.",
    "offset": "The offset must be a whole number, from 0 on.",
    "kind": "A case has no file of this kind.",
}
_TITLES = {
    403: "Not allowed",
    404: "Not found",
    405: "Not found",
    409: "This cannot be done",
    429: "The server is busy",
    500: "The server failed",
    503: "The server cannot answer now",
}
INTERNAL = Problem(
    error="A fault in livesmith stopped this page from being made.",
    hint="Try again. Whoever runs this server will find the details in its output.",
)


def title_of(status: int) -> str:
    return _TITLES.get(status, "This request cannot be used")


def for_a_person(error: Exception) -> Exception:
    if isinstance(error, Invalid):
        said = (
            _EXPECTED.get(name, f'The value given for "{name}" is not one that this page takes.')
            for name in error.fields
        )
        return Refusal(error.status, " ".join(dict.fromkeys(said)), hint=_SEARCH)
    if isinstance(error, HTTPException) and error.status_code in (404, 405):
        return Refusal(error.status_code, "There is no page at this address.", hint=_SEARCH)
    return error


@contextlib.contextmanager
def if_missing(message: str) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        if refusal.status != 404:
            raise
        raise Refusal(404, message, hint=_SEARCH) from None
