"""Requests to the API. One that is safe to repeat outlasts a restart of the server."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import IO, TypeVar
from urllib.parse import urlsplit

import httpx
import tenacity
from pydantic import ValidationError

from livesmith import console
from livesmith.remote.settings import Remote
from livesmith.session import DEFAULT_WORKDIR
from livesmith_cases.operations import Operation, Request, Result
from livesmith_contracts.api import Problem, TaskList
from livesmith_contracts.base import Model
from livesmith_contracts.codes import ReasonCode
from livesmith_reporter import latest_link
from livesmith_reporter.api.owner_token import OwnerToken
from livesmith_reporter.api.settings import is_loopback
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import load_settings

M = TypeVar("M", bound=Model)
_OUTAGE_SECONDS = 60
_CHECK = "Check --server. What the server has accepted goes on: see `livesmith status`."


class Client:
    def __init__(self, remote: Remote) -> None:
        assert remote.server is not None
        self.url = remote.server.get_secret_value().rstrip("/")
        local = is_loopback(urlsplit(self.url).hostname or "")
        token = remote.token.get_secret_value() if remote.token else None
        if token and not local and not self.url.startswith("https:"):
            console.say("The token travels unencrypted. Use an https:// address.", "yellow")
        self._http = httpx.Client(
            base_url=f"{self.url}/v1",
            headers={"Authorization": f"Bearer {token}"} if token else {},
            auth=None if token else partial(_as_owner, OwnerToken(load_settings().home)),
            timeout=httpx.Timeout(600, connect=10),
            trust_env=not local,
            # On loopback too, which takes no proxy from the environment, SSL_CERT_FILE counts.
            verify=httpx.create_ssl_context(),
        )
        self._has_answered = False

    def close(self) -> None:
        self._http.close()

    def get(self, kind: type[M], path: str, **query: str | int) -> M:
        return _parsed(kind, self.download(path, **query))

    def download(self, path: str, **query: str | int) -> httpx.Response:
        return self._send(self._http.build_request("GET", path, params=query), repeatable=True)

    def save(self, path: str, file: IO[bytes]) -> None:
        """For an answer that may be too large for memory."""
        answer = self._send(self._http.build_request("GET", path), repeatable=True, stream=True)
        with contextlib.closing(answer), self._reaching():
            file.writelines(answer.iter_bytes())

    def post(self, kind: type[M], path: str, body: Model, *, repeatable: bool = True) -> M:
        fields = body.model_dump(mode="json", exclude_defaults=True)
        request = self._http.build_request("POST", path, json=fields)
        return _parsed(kind, self._send(request, repeatable=repeatable))

    def call(self, operation: Operation[Request, Result], asked: Request) -> Result:
        if operation.method == "POST":
            return self.post(operation.result, operation.path, asked, repeatable=operation.reads)
        query = asked.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
        request = self._http.build_request("GET", operation.path, params=query)
        return _parsed(operation.result, self._send(request, repeatable=True))

    def run_id(self, name: str) -> str:
        """By its id, by the path of its folder, or as `latest`."""
        if run_id := latest_link.run_named(name):
            return run_id
        if name == latest_link.LATEST and (run_id := self._latest_run()):
            latest_link.require_agreement(DEFAULT_WORKDIR, run_id)
            return run_id
        raise InputError(
            f"{name} does not name a run.",
            hint="Give a run's id, its folder, or `latest`. `livesmith status` lists them.",
        )

    def _latest_run(self) -> str | None:
        offset: int | None = 0
        while offset is not None:
            page = self.get(TaskList, "/tasks", offset=offset, limit=20)
            if task := next((task for task in page.tasks if not task.bundle), None):
                return task.task_id
            offset = page.next_offset
        return None

    def _send(
        self, request: httpx.Request, *, repeatable: bool, stream: bool = False
    ) -> httpx.Response:
        # A server that has never answered is most likely a wrong address.
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Fault),
            stop=tenacity.stop_after_delay(_OUTAGE_SECONDS * (repeatable and self._has_answered)),
            wait=tenacity.wait_fixed(1),
            reraise=True,
        )
        return retrying(self._send_once, request, stream)

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except httpx.TransportError as error:
            said = f"{self.url} does not answer: {str(error) or type(error).__name__}."
            raise Fault(ReasonCode.BUS_UNAVAILABLE, said, hint=_CHECK) from None

    def _send_once(self, request: httpx.Request, stream: bool) -> httpx.Response:
        with self._reaching():
            answer = self._http.send(request, stream=stream)
            if not answer.is_success:
                answer.read()
        if answer.is_success:
            self._has_answered = True
            return answer
        problem = _problem(answer)
        if answer.status_code in (502, 503, 504):
            raise Fault(ReasonCode.BUS_UNAVAILABLE, problem.error, hint=problem.hint)
        raise InputError(problem.error, hint=problem.hint)


def _as_owner(owner: OwnerToken, request: httpx.Request) -> httpx.Request:
    """Asked for each request, since another user may take the port of a server that has stopped."""
    url = request.url
    for host in ("127.0.0.1", "::1") if url.host == "localhost" else (url.host,):
        if token := owner.for_server_at(host, url.port or (443 if url.scheme == "https" else 80)):
            headers = httpx.Headers(request.headers)
            headers["Authorization"] = f"Bearer {token}"
            # A new one: the same request is sent again after an outage.
            return httpx.Request(
                request.method,
                url.copy_with(host=host),
                headers=headers,
                content=request.content,
                extensions=request.extensions,
            )
    return request


def _problem(answer: httpx.Response) -> Problem:
    try:
        return Problem.model_validate_json(answer.content)
    except ValidationError:
        return Problem(error=f"The server answered with status {answer.status_code}.", hint=_CHECK)


def _parsed(kind: type[M], answer: httpx.Response) -> M:
    try:
        return kind.model_validate_json(answer.content)
    except ValidationError:
        raise InputError(
            "The answer is not one of livesmith's, or is from a later release.", hint=_CHECK
        ) from None
