"""What a request's body may hold. It is measured before anything parses it.

Parsing and validating cost far more for each JSON value than for each byte, so both are limited.
"""

import json
from dataclasses import dataclass
from typing import Self

from starlette.requests import Request
from starlette.types import Message

from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.api.settings import ApiSettings


@dataclass(frozen=True)
class Allowance:
    size: int
    values: int
    hint: str = "Only a list of CVEs or an upload may be that large, with the role submit."

    @classmethod
    def for_tasks(cls, limits: ApiSettings) -> Self:
        size = limits.api_max_body_megabytes * 2**20
        hint = "Split it, or have LIVESMITH_API_MAX_BODY_MEGABYTES raised."
        return cls(size, limits.api_max_cases + size // 64, hint)

    def require_size(self, size: int) -> None:
        if size > self.size:
            said = f"The request is larger than the limit of {self.size:,} bytes."
            raise Refusal(413, said, hint=self.hint)

    def require_few_values(self, text: bytes) -> None:
        if b"\0" in text:  # json.loads would take it for UTF-16, in which nothing was counted
            raise Refusal(400, "The body has a NUL byte.", hint="Send it in UTF-8.")
        if has_more_values(text, self.values):
            said = f"The request has more than the limit of {self.values:,} JSON values."
            raise Refusal(413, said, hint=self.hint)


SIGN_IN = Allowance(4096, 1000)
# A verdict with the longest reason fits, however that is escaped.
SMALL = Allowance(64 * 1024, 1000)
VERDICT_FORM = Allowance(SMALL.size, SMALL.values, "Go back, and shorten the reason.")
CHECK_IN = Allowance(64 * 1024, 1100, "Send the output of `livesmith-host status --json`.")


def has_more_values(text: bytes, most: int) -> bool:
    """Counts the commas and opening brackets outside strings: one comes before each inner value."""
    most_quotes = 4 * (most + 1)  # a member of an object may have two strings
    parts = text.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes + 1)
    outside = b"".join(parts[::2])
    return len(parts) > most_quotes + 1 or sum(map(outside.count, b",[{")) > most


async def read(request: Request, allowance: Allowance) -> Message:
    """The whole body as one message, or the client's disconnecting."""
    if (declared := request.headers.get("content-length", "")).isdecimal():
        allowance.require_size(int(declared))
    received = bytearray()
    while (message := await request.receive())["type"] == "http.request":
        received += message.get("body", b"")
        allowance.require_size(len(received))
        if not message.get("more_body"):
            allowance.require_few_values(body := bytes(received))
            if request.scope["path"] == "/mcp":
                _require_a_bounded_call(body, allowance)
            return {"type": "http.request", "body": body}
    return message


def _require_a_bounded_call(body: bytes, allowance: Allowance) -> None:
    """The MCP SDK reports every error of an envelope, and parses JSON in an argument's string."""
    arguments = {}
    try:
        match message := json.loads(body):
            case {"method": "tools/call", "params": {"name": "submit_task", "arguments": dict()}}:
                arguments = message["params"].pop("arguments")
            case {"params": {"arguments": dict() as small}}:
                arguments, allowance = small, SMALL
        envelope = json.dumps(message).encode()
    except (ValueError, RecursionError):
        raise Refusal(400, "The body is not JSON.", hint="Send one JSON-RPC message.") from None
    SMALL.require_size(len(envelope))
    SMALL.require_few_values(envelope)
    for text in arguments.values():
        if isinstance(text, str):
            allowance.require_few_values(text.encode(errors="replace"))
