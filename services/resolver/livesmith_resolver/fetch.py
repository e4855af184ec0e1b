"""Asks a web source politely, and tells an answer from anything else that comes back."""

import asyncio
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Generic, TypeVar

import httpx
import tenacity

from livesmith_contracts.base import digest
from livesmith_contracts.resolution import SourceStatus
from livesmith_resolver.settings import ResolverSettings
from livesmith_resolver.statement import RecordError
from livesmith_resolver.throttle import Throttle
from livesmith_runtime import files
from livesmith_runtime.settings import VERSION

T = TypeVar("T")
MAX_REPLY_BYTES = 8 * 2**20
ATTEMPTS = 3
_CONNECT_SECONDS, _PATIENCE_SECONDS = 10, 120
_BACKOFFS_AFTER_403 = 60  # by default, one whole window of NVD's limit
_LONGEST_PAUSE_SECONDS = 3600
# After this many failures in a row, or if it cannot be reached at all, a host is left alone for a
# while, so that a list of thousands does not wait for each of them.
_FAILURES, _REST_SECONDS = 3, 60
_HTML = re.compile(rb"\s*(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|script|\?xml|!--)", re.I)


@dataclass(frozen=True)
class Request(Generic[T]):
    url: str
    # Gives None for an empty result, and raises RecordError for what is no answer at all.
    read: Callable[[bytes], T | None]
    # What a 404 must hold to mean that the source has no such thing. None if it never does.
    absence: bytes | None = b""
    headers: Mapping[str, str] = field(default_factory=dict)
    form: Mapping[str, str] | None = None
    rate: int | None = None
    # NVD says 403 where others say 429.
    throttles_with_403: bool = False
    changes: bool = True


@dataclass(frozen=True)
class Reply(Generic[T]):
    status: SourceStatus
    detail: str = ""
    value: T | None = None
    body: bytes = b""
    fetched_at: datetime = field(default_factory=lambda: datetime.now(UTC))


@dataclass(eq=False)
class _NoAnswer(Exception):
    detail: str
    transient: bool = False
    # Seconds for which all workers are to leave the host alone. 0 is the usual backoff.
    pause: float | None = None
    unreachable: bool = False

    def __str__(self) -> str:
        return self.detail


def public(url: str) -> str:
    """Without a user name and password."""
    return re.sub(r"(?<=://)[^/]*@", "", url, count=1)


class Fetcher:
    def __init__(self, settings: ResolverSettings, folder: Path) -> None:
        self._settings, self._folder = settings, folder
        self._client = httpx.AsyncClient(
            headers={"User-Agent": f"livesmith/{VERSION}"},
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            max_redirects=5,
        )
        self._failures: Counter[str] = Counter()
        self._resting: dict[str, tuple[float, str]] = {}

    async def close(self) -> None:
        await self._client.aclose()

    async def get(self, request: Request[T]) -> Reply[T]:
        path = self._folder / "replies" / digest(public(request.url).encode())
        if cached := self._cached(path, request):
            return cached
        host = httpx.URL(request.url).netloc.decode()
        try:
            reply = await self._insist(request, host)
        except _NoAnswer as error:
            self._failures[host] += error.transient
            if error.unreachable or (error.transient and self._failures[host] >= _FAILURES):
                self._resting[host] = time.monotonic() + _REST_SECONDS, str(error)
            return Reply(SourceStatus.UNAVAILABLE, f"unavailable: {error}")
        self._failures[host] = 0
        if reply.status is SourceStatus.ANSWERED:
            files.write_atomically(path, reply.body)
        return reply

    def _cached(self, path: Path, request: Request[T]) -> Reply[T] | None:
        life = self._settings.record_hours * 3600 if request.changes else math.inf
        try:
            written, body = path.stat().st_mtime, path.read_bytes()
            value = request.read(body) if 0 <= time.time() - written < life else None
        except (OSError, RecordError):
            return None
        if value is None:
            return None
        return Reply(SourceStatus.ANSWERED, "", value, body, datetime.fromtimestamp(written, UTC))

    async def _insist(self, request: Request[T], host: str) -> Reply[T]:
        rate = (request.rate or self._settings.source_rate) // self._settings.source_sharers
        throttle = Throttle(self._folder / "rates" / digest(host.encode()), max(rate, 1))
        backoff = self._settings.source_backoff_seconds
        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception(lambda e: isinstance(e, _NoAnswer) and e.transient),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_exponential(backoff),
            reraise=True,
        )

        async def attempt() -> Reply[T]:
            until, why = self._resting.get(host, (0.0, ""))
            if time.monotonic() < until:
                raise _NoAnswer(f"it kept failing ({why})")
            if not await throttle.take_turn(_PATIENCE_SECONDS):
                raise _NoAnswer("it has asked for a long pause")
            try:
                return await self._once(request)
            except _NoAnswer as error:
                if error.unreachable:
                    await throttle.give_back()
                if error.pause is not None:
                    await throttle.pause(min(error.pause or backoff, _LONGEST_PAUSE_SECONDS))
                raise

        return await retrying(attempt)

    async def _once(self, request: Request[T]) -> Reply[T]:
        try:
            async with asyncio.timeout(self._settings.source_seconds):
                response, body = await self._exchange(request)
        except TimeoutError:
            seconds = self._settings.source_seconds
            raise _NoAnswer(f"no reply in {seconds:g} s", transient=True) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            # The error's own text may repeat the URL, with its password.
            unreachable = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            detail = f"no connection ({type(error).__name__})"
            raise _NoAnswer(detail, transient=True, unreachable=unreachable) from None
        code = response.status_code
        if code == 404 and request.absence is not None and request.absence in body:
            return Reply(SourceStatus.ABSENT, "does not have it")
        if code == 429 or (code == 403 and request.throttles_with_403):
            usual = (
                self._settings.source_backoff_seconds * _BACKOFFS_AFTER_403 if code == 403 else 0
            )
            pause = _retry_after(response) or usual
            raise _NoAnswer(f"status {code}, too many requests", transient=True, pause=pause)
        if code != 200:
            refused = "key" in response.headers.get("message", "").lower()
            detail = f"status {code}" + (", the API key was refused" if refused else "")
            transient = code >= 500 or code == 408
            raise _NoAnswer(detail, transient=transient, pause=_retry_after(response) or None)
        if _HTML.match(body):
            raise _NoAnswer("it sent a web page, perhaps a bot wall")
        try:
            value = request.read(body)
        except RecordError as error:
            raise _NoAnswer(str(error)) from None
        if value is None:
            return Reply(SourceStatus.ABSENT, "does not have it")
        return Reply(SourceStatus.ANSWERED, "", value, body)

    async def _exchange(self, request: Request[T]) -> tuple[httpx.Response, bytes]:
        async with self._client.stream(
            "POST" if request.form else "GET",
            request.url,
            headers=request.headers,
            data=request.form,
            follow_redirects=not request.headers,  # a key must not go wherever it is sent on to
        ) as response:
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > MAX_REPLY_BYTES:
                    raise _NoAnswer(f"its reply is larger than {MAX_REPLY_BYTES // 2**20} MiB")
            return response, bytes(body)


def _retry_after(response: httpx.Response) -> float:
    """Seconds, or a date. 0 if there is none."""
    text = response.headers.get("Retry-After", "")
    try:
        return float(text) if text.isdecimal() else _seconds_until(parsedate_to_datetime(text))
    except (ValueError, OverflowError):
        return 0


def _seconds_until(moment: datetime) -> float:
    return max(moment.timestamp() - time.time(), 0)
