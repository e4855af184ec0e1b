"""What every request passes before its body is read: its origin, its token and its role."""

import base64
import re
from collections.abc import Callable
from dataclasses import replace

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from livesmith_contracts.api import Role
from livesmith_reporter.api import bodies
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.api.registry import OPERATIONS
from livesmith_reporter.api.sessions import COOKIE, Sessions, take_base_off
from livesmith_reporter.api.tokens import Identity, Tokens
from livesmith_runtime.errors import InputError

POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'"
)
_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "strict-origin",  # a page's path, and the sign-in link, are secret
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_PUBLIC = re.compile(r"/login|/logout|/static/[a-z]+\.[a-z]+")
_SUBMITTING = re.compile(r"/v1/tasks(?:/[^/]+/(?:cancel|retry))?")
_OPERATIONS = {(each.method, f"/v1{each.path}"): each for each in OPERATIONS}
CHECK_IN = "/v1/hosts/check-in"
_LOSSES = "/v1/losses"
REPOSITORY = "/repo/"
_SAFE = ("GET", "HEAD")
_CASE_PAGE = re.compile(r"/runs/[^/]+/[^/]+")
# The scope's key for what the form of a verdict sent.
VERDICT_FORM = "verdict_form"


class Authenticator:
    def __init__(self, tokens: Tokens) -> None:
        self.tokens = tokens
        self.sessions = Sessions(tokens)

    def admit(self, request: Request) -> Identity | None:
        """None for what anybody may have."""
        _require_same_origin(request)
        identity = self._identify(request)
        if identity is None and not _PUBLIC.fullmatch(request.scope["path"]):
            raise Refusal(
                401,
                "The token is missing, or is not one of this server's.",
                hint="Send it as `Authorization: Bearer TOKEN`, or set LIVESMITH_TOKEN. "
                "On the server, `livesmith token show` prints its owner's.",
            )
        if identity and not _PUBLIC.fullmatch(request.scope["path"]):
            identity.require(_least_role(request.scope["path"]))
        return identity

    def _identify(self, request: Request) -> Identity | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic" and request.scope["path"].startswith(REPOSITORY):
            return self.tokens.identify(_password(token))  # apt and dnf know no other way
        if scheme:
            return self.tokens.identify(token.strip()) if scheme.lower() == "bearer" else None
        # A browser sends its cookie unasked, so it acts only where it also says who is asking.
        vouched = request.method in _SAFE or "origin" in request.headers
        return self.sessions.identify(request.cookies.get(COOKIE, "")) if vouched else None


def _least_role(path: str) -> Role:
    if path.startswith(REPOSITORY):
        return Role.DOWNLOAD
    return Role.HOST if path == CHECK_IN else Role.READ


def _password(credentials: str) -> str:
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _require_same_origin(request: Request) -> None:
    """Another site, or another port of this host, may link to a page and do nothing else."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        linked = request.method in _SAFE and headers.get("sec-fetch-dest") == "document"
        foreign = site not in ("same-origin", "none") and not linked
    else:
        origin = headers.get("origin")
        foreign = origin is not None and origin.partition("://")[2] != headers.get("host")
    if foreign:
        raise Refusal(403, "The request comes from another site.", hint="Use this server's page.")


async def _verdict_form(request: Request) -> Message | None:
    """Read before its token is, so that no refusal loses the reason. Its route checks the role."""
    if request.method != "POST" or not _CASE_PAGE.fullmatch(request.scope["path"]):
        return None
    _require_same_origin(request)
    message = await bodies.read(request, bodies.VERDICT_FORM)
    request.scope[VERDICT_FORM] = message.get("body", b"")
    return message


def caller(request: Request) -> Identity:
    identity = request.scope["auth"]
    assert isinstance(identity, Identity)
    return identity


class Guard:
    def __init__(
        self,
        app: ASGIApp,
        authenticator: Authenticator,
        for_tasks: bodies.Allowance,
        refuse: Callable[[Request, Exception], Response],
        loss: InputError | None,
    ) -> None:
        self._loss = loss
        self._app, self._authenticator, self._for_tasks, self._refuse = (
            app,
            authenticator,
            for_tasks,
            refuse,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        take_base_off(scope)
        request = Request(scope, receive)
        try:
            form = await _verdict_form(request)
            scope["auth"] = self._authenticator.admit(request)
            if self._loss and scope["path"] != _LOSSES:
                said = str(self._loss) if scope["auth"] else "The server is waiting for its owner."
                raise Refusal(503, said, hint=self._loss.hint)
            waiting = [form or await self._body(request, scope["auth"])]
        except Refusal as refusal:
            return await self._refuse(request, refusal)(scope, receive, with_headers)

        async def replayed() -> Message:
            return waiting.pop() if waiting else await receive()

        return await self._app(scope, replayed, with_headers)

    async def _body(self, request: Request, who: Identity | None) -> Message:
        """Read here, so that one set of limits holds for the API, MCP and forms alike."""
        path = request.scope["path"]
        if who is None or _PUBLIC.fullmatch(path):
            return await bodies.read(request, bodies.SIGN_IN)
        if operation := _OPERATIONS.get((request.method, path)):
            who.require(operation.role)
            is_large = operation.uploads and who.may(Role.SUBMIT)
            return await bodies.read(request, self._for_tasks if is_large else bodies.SMALL)
        if path == CHECK_IN:
            return await bodies.read(request, bodies.CHECK_IN)
        if request.method in _SAFE:
            return await bodies.read(request, bodies.SMALL)
        if path == "/mcp" and not who.may(Role.SUBMIT):
            # The tool is named in the body. None that only reads needs a large one.
            hint = f"The token {who.name} has the role {who.role}, and a larger one takes submit."
            return await bodies.read(request, replace(bodies.SMALL, hint=hint))
        if path == "/mcp" or _SUBMITTING.fullmatch(path):
            who.require(Role.SUBMIT)
            return await bodies.read(request, self._for_tasks)
        who.require(Role.APPROVE)  # so a new route that changes something is closed by default
        return await bodies.read(request, bodies.SMALL)
