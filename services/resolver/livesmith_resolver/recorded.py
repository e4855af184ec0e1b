"""A resolver that is answered by the sources of an earlier resolution, and asks nobody."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

from pydantic import SecretStr

from livesmith_contracts.resolution import Source
from livesmith_resolver.fetch import Fetcher, Reply, Request, public
from livesmith_resolver.resolve import Resolver
from livesmith_resolver.settings import OFF, load_resolver_settings
from livesmith_resolver.statement import RecordError
from livesmith_resolver.web import Web
from livesmith_runtime.blobs import Blobs

T = TypeVar("T")


class NotRecorded(Exception):
    """Why the recorded sources do not suffice."""


class _Replies(Fetcher):
    def __init__(self, sources: Sequence[Source], blobs: Blobs) -> None:
        self._sources, self._blobs = list(sources), blobs

    async def close(self) -> None:
        pass

    async def get(self, request: Request[T]) -> Reply[T]:
        source = next((s for s in self._sources if s.name == public(request.url)), None)
        if source is None or source.fetched_at is None:
            raise NotRecorded(
                "It needs a web source's reply that is not recorded. If the run used mirrors, set "
                "the same LIVESMITH_*_URL here."
            )
        self._sources.remove(source)
        if source.blob is None:
            return Reply(source.status, source.detail, fetched_at=source.fetched_at)
        body = await self._blobs.get(source.blob)
        try:
            return Reply(source.status, "", request.read(body), body, source.fetched_at)
        except RecordError:
            raise NotRecorded(
                "A source's reply is recorded only in part, or is no longer read as an answer."
            ) from None


def recorded_resolver(sources: Sequence[Source], blobs: Blobs, cache: Path) -> Resolver:
    if any(source.kind == "clone" for source in sources):
        raise NotRecorded("It rests on the history of a git clone, which is not recorded.")
    if any(source.kind == "definitions" for source in sources):
        raise NotRecorded("It rests on files of the fix's own kernel, which are not recorded.")
    fetched = [source for source in sources if source.fetched_at]
    own = {"stable_git": None, "file_url": SecretStr(OFF), "offline": not fetched}
    settings = load_resolver_settings().model_copy(update=own)
    return Resolver(settings, cache, web=Web(settings, cache, _Replies(fetched, blobs)))
