"""Hands a message to Apprise, in a process of its own.

Apprise and the libraries under it write URLs to their logs and exceptions, and may wait for ever
on a server that trickles. Of that process we take only a status, so no secret can come back.
"""

import io
import json
import logging
import os
import re
import sys
from dataclasses import asdict
from enum import IntEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic import SecretStr

    from livesmith_reporter.notifications.message import Message

SEND_SECONDS = 60
_INHERITED = re.compile(r"(https?|all|no)_proxy|SSL_CERT_(FILE|DIR)|REQUESTS_CA_BUNDLE", re.I)


class _Status(IntEnum):
    NOT_UNDERSTOOD = 10
    UNTRUSTED = 11
    UNREACHABLE = 12
    REFUSED = 13


_REASONS: dict[int, str] = {
    _Status.NOT_UNDERSTOOD: "Apprise does not understand its URL",
    _Status.UNTRUSTED: "its certificate is not trusted",
    _Status.UNREACHABLE: "the connection to it failed or timed out",
    _Status.REFUSED: "it refused the message",
}


async def deliver(url: "SecretStr", message: "Message | None") -> str | None:
    """Why it failed, or None. Without a message, the URL is only checked."""
    from livesmith_runtime import process  # the child has no need of these
    from livesmith_runtime.errors import Fault

    order = {"url": url.get_secret_value(), "message": asdict(message) if message else None}
    environment = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    try:
        done = await process.run(
            [sys.executable, "-P", "-m", __name__],
            timeout=SEND_SECONDS,
            env={**environment, "PYTHONPATH": ":".join(filter(None, sys.path))},
            stdin=json.dumps(order).encode(),
            check=False,
        )
    except Fault:
        return f"it took more than {SEND_SECONDS} s"
    if done.return_code == 0:
        return None
    reason = _REASONS.get(done.return_code, f"Apprise ended with status {done.return_code}")
    http = re.search(r"^HTTP [1-5]\d\d$", done.text, re.MULTILINE)
    return f"{reason} ({http[0]})" if http else reason


def _send(order: dict[str, Any]) -> int:
    import apprise

    said = io.StringIO()
    logging.basicConfig(stream=said, level=logging.DEBUG)
    asset = apprise.AppriseAsset(async_mode=False, interpret_emojis=False)
    asset.app_id = asset.app_desc = "livesmith"
    # `add` would take one URL with a comma for several.
    if (service := apprise.Apprise.instantiate(order["url"], asset)) is None:
        return _Status.NOT_UNDERSTOOD
    if (message := order["message"]) is None:
        return 0
    sender = apprise.Apprise(asset=asset)
    sender.add(service)
    text = apprise.NotifyFormat.TEXT
    if sender.notify(message["body"], message["title"], message["level"], body_format=text):
        return 0
    if status := re.search(r"error=([1-5]\d\d)\b", said.getvalue()):
        print(f"HTTP {status[1]}")
    elif "CERTIFICATE_VERIFY_FAILED" in said.getvalue():
        return _Status.UNTRUSTED
    elif re.search(r"Connection (refused|aborted|reset)|timed out|Errno", said.getvalue()):
        return _Status.UNREACHABLE
    return _Status.REFUSED


if __name__ == "__main__":
    sys.exit(_send(json.load(sys.stdin)))
