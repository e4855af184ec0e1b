"""The web sources: what to ask each of them, and how its answer goes into the evidence."""

import asyncio
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlencode

from pydantic import SecretStr

from livesmith_contracts.prerequisites import Prerequisites
from livesmith_contracts.resolution import Commit, Source, SourceStatus
from livesmith_kernel.patch import FilePatch, normalise, to_text
from livesmith_resolver import lore, records
from livesmith_resolver.evidence import Evidence, as_rejected, describe
from livesmith_resolver.fetch import Fetcher, Reply, Request, public
from livesmith_resolver.later_fixes import LaterFix, in_records
from livesmith_resolver.prerequisites import Origin, Unreadable, look_up
from livesmith_resolver.settings import OFF, ResolverSettings
from livesmith_resolver.statement import RecordError, Statement
from livesmith_resolver.versions import Kernel
from livesmith_runtime import process

# Requests in 30 s, as NVD publishes them.
_NVD_RATE, _NVD_RATE_WITH_KEY = 5, 50
# For one fix's definitions: one window of the default rate.
_INCLUDE_LEVELS, _MAX_READS = 1, 150
_SEARCH_FORM = {"z": "results only"}
_REJECTS = "has a mail that calls the CVE rejected, but its sender is not authenticated"
T = TypeVar("T")


class Web:
    def __init__(
        self, settings: ResolverSettings, cache: Path, fetcher: Fetcher | None = None
    ) -> None:
        self._settings = settings
        self._fetcher = fetcher or Fetcher(settings, cache / "resolver")

    async def close(self) -> None:
        await self._fetcher.close()

    async def read_records(
        self, evidence: Evidence, settled: Callable[[], bool], *, thorough: bool
    ) -> None:
        """Ask the best source first, and NVD last, since it allows ten requests a minute."""
        if settled():
            return
        await self._vulns(evidence)
        if not evidence.metadata.rejected:
            await self._cve_services(evidence)
        if thorough and not settled():
            await self._announcement(evidence)
        if thorough and not settled():
            await self._nvd(evidence)

    async def _vulns(self, evidence: Evidence) -> None:
        cve_id, base = evidence.metadata.cve_id, _base(self._settings.vulns_url)
        if base is None:
            return
        path = f"{cve_id.split('-')[1]}/{cve_id}"

        async def ask(kind: str, name: str, rejected: bool = False) -> SourceStatus:
            read = partial(_statement, cve_id, name)
            return await self._record(evidence, kind, Request(f"{base}/cve/{name}", read), rejected)

        status = await ask("dyad", f"published/{path}.dyad")
        if status is SourceStatus.ANSWERED:
            await ask("announcement", f"published/{path}.mbox")
            await ask("sha1", f"published/{path}.sha1")
        elif status is SourceStatus.ABSENT:
            await ask("cve_json", f"rejected/{path}.json", rejected=True)

    async def _cve_services(self, evidence: Evidence) -> None:
        cve_id = evidence.metadata.cve_id
        if base := _base(self._settings.cve_services_url):
            read = partial(_statement, cve_id, ".json")
            request = Request(f"{base}/cve/{cve_id}", read, absence=b"CVE_RECORD_DNE")
            await self._record(evidence, "cve_json", request)

    async def _nvd(self, evidence: Evidence) -> None:
        cve_id, key = evidence.metadata.cve_id, self._settings.nvd_api_key
        if base := _base(self._settings.nvd_url):
            request = Request(
                f"{base}?cveId={cve_id}",
                partial(_nvd_statement, cve_id),
                absence=None,  # its 404 is for a bad key or a bad request
                headers={"apiKey": key.get_secret_value()} if key else {},
                rate=_NVD_RATE_WITH_KEY if key else _NVD_RATE,
                throttles_with_403=True,
            )
            await self._record(evidence, "nvd", request)

    async def _announcement(self, evidence: Evidence) -> None:
        cve_id = evidence.metadata.cve_id
        if base := _base(self._settings.lore_url):
            url = _search(base, "linux-cve-announce", f"s:{cve_id}")
            request = Request(url, partial(lore.announcement, cve_id), form=_SEARCH_FORM)
            reply = await self._fetcher.get(request)
            if reply.value and reply.value[0].metadata.rejected:
                unheeded = replace(reply, status=SourceStatus.UNUSABLE)
                source = _source(evidence, "announcement", url, unheeded, _REJECTS, reply.value[1])
                evidence.sources.append(source)
            elif reply.value:
                statement, mail = reply.value
                source = _source(evidence, "announcement", url, reply, describe(statement), mail)
                evidence.add(statement, source)
            else:
                evidence.sources.append(_source(evidence, "announcement", url, reply))

    async def _record(
        self, evidence: Evidence, kind: str, request: Request[Statement], rejected: bool = False
    ) -> SourceStatus:
        reply = await self._fetcher.get(request)
        if statement := reply.value:
            if rejected:
                statement = as_rejected(statement)
            detail = describe(statement)
            evidence.add(statement, _source(evidence, kind, request.url, reply, detail, reply.body))
        else:
            evidence.sources.append(_source(evidence, kind, request.url, reply))
        return reply.status

    async def patch(self, commit: str, evidence: Evidence) -> tuple[str, str] | None:
        """A commit as `git format-patch` writes it, and the address that gave it."""
        for template in (_base(self._settings.patch_urls) or "").split(","):
            if url := template.strip().replace("{commit}", commit):
                request = Request(url, partial(_patch, commit), changes=False)
                reply = await self._fetcher.get(request)
                detail = f"gave {commit[:12]}"
                evidence.sources.append(_source(evidence, "patch", url, reply, detail, reply.body))
                if reply.value:
                    return reply.value, public(url)
        return None

    async def prerequisites(
        self, patches: Sequence[FilePatch], revision: str, kernel: Kernel
    ) -> Prerequisites | None:
        """None if no source of files is set, or it lacks that revision."""
        template, loop = _base(self._settings.file_url), asyncio.get_running_loop()
        if template is None:
            return None

        def read(commit: str, path: str) -> str | None:
            url = template.replace("{commit}", commit).replace("{path}", path)
            is_fixed = re.fullmatch(r"[0-9a-f]{12,40}|v[\d.]+", commit)
            asking = self._fetcher.get(Request(url, to_text, changes=not is_fixed))
            reply = asyncio.run_coroutine_threadsafe(asking, loop).result()
            if reply.status is SourceStatus.UNAVAILABLE:
                raise Unreadable(f"{public(url)} is {reply.detail}")
            return reply.value

        def work() -> Prerequisites | None:
            if read(revision, "Makefile") is None:
                return None
            release = partial(read, f"v{kernel.version}")
            origin = Origin(
                revision,
                partial(read, revision),
                release,
                lambda _: (),
                _INCLUDE_LEVELS,
                _MAX_READS,
            )
            return look_up(patches, origin)

        try:
            return await process.in_thread(work)
        except Unreadable as error:
            return Prerequisites(gaps=(f"Nothing was searched: {error}.",))

    async def posting(self, wanted: Commit, evidence: Evidence) -> tuple[lore.Posting, str] | None:
        base = _base(self._settings.lore_url)
        upstreams = [c for c, release in evidence.fixes.items() if release and release.is_mainline]
        if not (base and upstreams and wanted.title and wanted.branch not in (None, "mainline")):
            return None
        words = " ".join(re.findall(r"\w+", wanted.title))
        url, read = (
            _search(base, "stable", f's:"{words}"'),
            partial(lore.posting, wanted, upstreams),
        )
        reply = await self._fetcher.get(Request(url, read, form=_SEARCH_FORM))
        detail = f"gave the mail {reply.value.commit.message_id}" if reply.value else ""
        evidence.sources.append(_source(evidence, "mail", url, reply, detail, reply.body))
        return (reply.value, public(url)) if reply.value else None

    async def later_fixes(
        self, ids: Sequence[str], evidence: Evidence, kernel: Kernel
    ) -> tuple[list[LaterFix], list[Source]]:
        """What the mailing lists hold against these commits, and the searches that were made."""
        base, searches = _base(self._settings.lore_url), []
        # A Fixes: tag has twelve digits or more, and an announcement has all forty.
        query = " OR ".join(dict.fromkeys(f"b:{commit[:12]}*" for commit in ids))

        async def search(inbox: str, read: Callable[[bytes], list[T] | None]) -> list[T]:
            if base is None:
                return []
            url = _search(base, inbox, query)
            reply = await self._fetcher.get(Request(url, read, form=_SEARCH_FORM))
            detail = f"has {len(reply.value or ())} mails that cite the fix"
            searches.append(_source(evidence, "later_fixes", url, reply, detail, reply.body))
            return reply.value or []

        read_announced = partial(lore.later_announcements, evidence.metadata.cve_id)
        announced = await search("linux-cve-announce", read_announced)
        posted = await search("stable", partial(lore.follow_ups, ids))
        return [*in_records(ids, announced, kernel), *posted], searches


def _search(base: str, inbox: str, query: str) -> str:
    return f"{base}/{inbox}/?{urlencode({'q': query, 'x': 'm'})}"


def _base(setting: SecretStr) -> str | None:
    url = setting.get_secret_value()
    return None if url == OFF else url.rstrip("/")


def _source(
    evidence: Evidence, kind: str, url: str, reply: Reply[Any], detail: str = "", body: bytes = b""
) -> Source:
    return Source(
        kind=kind,
        name=public(url),
        detail=reply.detail or detail,
        blob=evidence.keep(body) if body else None,
        status=reply.status,
        fetched_at=reply.fetched_at,
    )


def _statement(cve_id: str, name: str, data: bytes) -> Statement:
    if not data.strip():
        raise RecordError("its reply is empty")
    return records.read(cve_id, name, data)[1]


def _nvd_statement(cve_id: str, data: bytes) -> Statement | None:
    try:
        empty = json.loads(data)["totalResults"] == 0
    except (ValueError, LookupError, TypeError, RecursionError):
        raise RecordError("it is not a reply of NVD's API") from None
    return None if empty else _statement(cve_id, ".json", data)


def _patch(commit: str, data: bytes) -> str:
    text = normalise(data)
    if not re.match(rf"From (?={commit})[0-9a-f]{{40}} ", text) or "\ndiff --git " not in text:
        raise RecordError("it is not the patch of that commit")
    return text
