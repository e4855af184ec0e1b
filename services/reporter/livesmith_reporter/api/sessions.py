"""A browser's cookie, and the paths to which it is sent.

Over HTTPS the cookie is the token, so it works on every replica. Plain HTTP does not tell a browser
who is listening: it sends a cookie to every port of the host, and to whoever has this port next.
There, the cookie is tied to a path that cannot be guessed, and is worthless once this process ends.
"""

import hmac
import re
import secrets
from dataclasses import dataclass

from starlette.types import Scope

from livesmith_contracts.base import digest
from livesmith_reporter.api.tokens import Identity, Tokens

COOKIE = "livesmith_token"
_WITH_BASE = re.compile(r"(/s/[0-9a-f]{32})(/.*)", re.DOTALL)


@dataclass(frozen=True)
class Session:
    cookie: str
    base: str  # what the paths of its pages begin with


class Sessions:
    def __init__(self, tokens: Tokens) -> None:
        self._tokens = tokens
        self._key = secrets.token_bytes(32)

    def _sealed(self, text: str) -> str:
        return hmac.new(self._key, text.encode(), "sha256").hexdigest()

    def begin(self, token: str, *, https: bool) -> Session:
        if https:
            return Session(token, "")
        cookie = self._sealed(digest(token.encode()))
        return Session(cookie, f"/s/{self._sealed(f'base {cookie}')[:32]}")

    def identify(self, cookie: str) -> Identity | None:
        return self._tokens.identify(cookie) or self._tokens.find(cookie, self._sealed)


def take_base_off(scope: Scope) -> None:
    """Routes and roles go by the rest of the path. The base is kept for a page's links."""
    found = _WITH_BASE.fullmatch(scope["path"])
    scope["base"], scope["path"] = found.groups() if found else ("", scope["path"])
