"""One chat completion through dashscope, from Bailian or any OpenAI-compatible server."""

import asyncio
import importlib
import os
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any

import httpx

from livesmith_advisor.model.prompts import Prompt
from livesmith_advisor.model.settings import ModelSettings
from livesmith_runtime import process
from livesmith_runtime.text import one_line

MAX_RESPONSE_BYTES = 256 * 1024
_NO_COMPLETION = "Its server's answer is no chat completion. Check LIVESMITH_MODEL_URL."
_KEY = "Check LIVESMITH_MODEL_API_KEY."
_ADVICE = {
    401: _KEY,
    403: _KEY,
    404: "Check LIVESMITH_MODEL_URL and LIVESMITH_MODEL_NAME.",
    429: "A rate limit or a quota is reached.",
}
_BAD_REQUEST = (400, 413, 422)
# By address and model: what a server has named in refusing a request is not sent to it again.
_refused_parameters: defaultdict[tuple[str, str], set[str]] = defaultdict(set)


class Unavailable(Exception):
    """In our own words, but for the reason for a bad request. Others may repeat part of a key."""


@dataclass(frozen=True)
class Completion:
    text: str
    input_tokens: int
    output_tokens: int
    # The server stopped it at a limit, which shows nowhere in the text.
    is_cut: bool = False


def tokens_in(text: str) -> int:
    """On the high side for English and C. It stands in where no server has counted."""
    return len(text.encode(errors="replace")) // 3 + 1


async def complete(settings: ModelSettings, prompt: Prompt) -> Completion:
    if why_not := settings.why_not():
        raise Unavailable(why_not)
    # It takes most of a second to load, which the other services' heartbeats should not wait for.
    sdk: Any = await process.in_thread(importlib.import_module, "dashscope.v2")
    try:
        async with asyncio.timeout(settings.model_seconds), _http(settings) as http:
            done = await _create(sdk, http, settings, prompt)
        text, usage = done.choices[0].message.content, done.usage
        counted = (int(usage.input_tokens), int(usage.output_tokens)) if usage else (0, 0)
    except TimeoutError:
        raise Unavailable(f"It gave no answer in {settings.model_seconds:g} s.") from None
    except sdk.errors.APIConnectionError:
        raise Unavailable("Its server could not be reached.") from None
    except sdk.errors.DashScopeError as error:
        status = error.status_code or 200
        advice = _ADVICE.get(status, "")
        if status in _BAD_REQUEST:
            advice = f"It says: {one_line(settings.redact(str(error.message)), 400)}"
        said = f"Its server answered {status}. {advice}".strip()
        raise Unavailable(said if status >= 300 else _NO_COMPLETION) from None
    except Unavailable:
        raise
    except Exception:  # on a body of another shape, the library raises whatever Python does
        raise Unavailable(_NO_COMPLETION) from None
    is_cut = done.choices[0].finish_reason == "length"
    if is_cut and not text:
        raise Unavailable("It used all its tokens to think. Raise LIVESMITH_MODEL_REPLY_TOKENS.")
    if not isinstance(text, str):
        raise Unavailable(_NO_COMPLETION)
    return Completion(
        settings.redact(text).encode(errors="replace").decode(),
        counted[0] if counted[0] > 0 else tokens_in(prompt.text),
        counted[1] if counted[1] > 0 else tokens_in(text),
        is_cut,
    )


async def _create(
    sdk: Any, http: httpx.AsyncClient, settings: ModelSettings, prompt: Prompt
) -> Any:
    """All is spelt out, so that nothing comes from DASHSCOPE_* or ~/.dashscope."""
    client = sdk.AsyncClient(
        protocol="openai",
        base_url=settings.base_url,
        api_key="",
        region="cn-beijing",
        timeout=settings.model_seconds,
        max_retries=settings.model_retries,
        config_path=os.devnull,
        http_client=http,
    )
    optional = {
        "response_format": {"type": "json_object"} if prompt.document else None,
        # Qwen wants thinking off for JSON mode, and for an answer that is not streamed.
        "enable_thinking": False if "qwen" in settings.model_name.lower() else None,
        "temperature": 0,
        "max_tokens": settings.model_reply_tokens,
    }
    refused = _refused_parameters[settings.base_url, settings.model_name]
    while True:
        sent = {k: value for k, value in optional.items() if value is not None and k not in refused}
        try:
            return await client.chat.completions.create(
                model=settings.model_name, messages=prompt.messages, **sent
            )
        except sdk.errors.DashScopeError as error:
            named = {name for name in sent if name in f"{error.message} {error.body}"}
            if error.status_code not in _BAD_REQUEST or not named:
                raise
            refused |= named


def _http(settings: ModelSettings) -> httpx.AsyncClient:
    """A client of our own sends our key and no other, and stops reading at the limit."""
    headers = {"Accept-Encoding": "identity"}
    if settings.authorization:
        headers["Authorization"] = settings.authorization
    return httpx.AsyncClient(
        headers=headers,
        timeout=httpx.Timeout(None, connect=10),
        # With a transport given, httpx takes no proxy from the environment.
        transport=httpx.AsyncHTTPTransport() if settings.is_local else None,
        event_hooks={"response": [_limit]},
    )


async def _limit(response: httpx.Response) -> None:
    if response.headers.get("Content-Encoding", "identity") != "identity":
        raise Unavailable("Its server compressed its answer, and was asked not to.")
    assert isinstance(response.stream, httpx.AsyncByteStream)
    response.stream = _Limited(response.stream)


class _Limited(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_RESPONSE_BYTES:
                raise Unavailable(f"Its answer is larger than {MAX_RESPONSE_BYTES // 1024} KiB.")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
