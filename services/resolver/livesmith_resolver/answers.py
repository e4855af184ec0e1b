"""The resolver's answers to `resolve` and `triage` through a server."""

import bisect
import time
from collections.abc import Awaitable, Callable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache, partial
from pathlib import Path

from nats.aio.client import Client

from livesmith_cases.input_files import InputFiles, as_found
from livesmith_contracts import subjects
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.questions import (
    PredictionQuestion,
    Resolutions,
    ResolveQuestion,
    TriagePage,
    TriageQuestion,
)
from livesmith_contracts.triage import Triaged, TriageFilter, TriageVerdict
from livesmith_kernel.patch import to_bytes
from livesmith_resolver import batch_queries
from livesmith_resolver.assessment import RECORDS_FRESH_FOR, Assessor
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.resolve import Answer, Resolver
from livesmith_resolver.settings import load_resolver_settings
from livesmith_resolver.versions import Kernel
from livesmith_runtime import process, questions
from livesmith_runtime.settings import Settings

_AT_ONCE = 2  # requests of each kind, each of which works on several CVEs at once
# A page takes up no more CVEs after this long, so that its answer comes before a proxy gives up.
PAGE_SECONDS = 15
_CVES_BETWEEN_LOOKS = 16


class Answers:
    def __init__(self, client: Client, settings: Settings, resolver: Resolver) -> None:
        self._client, self._settings, self._resolver = client, settings, resolver

    async def serve(self) -> None:
        client = self._client
        await process.together(
            questions.serve(client, subjects.ASK_RESOLVE, ResolveQuestion, self._resolve, _AT_ONCE),
            questions.serve(client, subjects.ASK_TRIAGE, TriageQuestion, self._triage, _AT_ONCE),
        )

    async def _resolve(self, question: ResolveQuestion) -> Resolutions:
        asked, pin = question.request, question.pin
        kernel = (
            Kernel.of_pin(pin)
            if pin
            else batch_queries.kernel_of(asked.kernel_version, self._settings)
        )
        found = await batch_queries.commits_for(
            self._resolver,
            asked.cves,
            kernel,
            lambda cve_id: as_found(asked.files.get(cve_id)),
            asked.offline,
        )
        return Resolutions(resolutions=tuple(found))

    async def _triage(self, question: TriageQuestion) -> TriagePage:
        asked = question.request
        if names := list(dict.fromkeys(asked.cves)):
            assessor = self._assessor(question, lambda cve_id: as_found(asked.files.get(cve_id)))
            first = names.index(asked.start) if asked.start else 0
            return await _page(question, assessor.listed, assessor.wanted, names, first)
        from livesmith_resolver.record_mirror import open_mirror  # pygit2 is slow to load

        # Only a first page updates the records, or each would wait for a source that is down.
        max_age = timedelta.max if asked.start else RECORDS_FRESH_FOR
        async with open_mirror(
            self._settings.cache, load_resolver_settings(), offline=asked.offline, max_age=max_age
        ) as mirror:
            sources, names = _records(mirror.folder, mirror.commit)
            assessor = self._assessor(question, partial(sources.read, briefly=True))
            first = bisect.bisect_left(names, asked.start or "")
            page = await _page(question, assessor.published, assessor.wanted, names, first)
        return page.model_copy(update={"warning": mirror.warning(datetime.now(UTC))})

    def _assessor(
        self, question: TriageQuestion, files_of: Callable[[str], InputFiles]
    ) -> Assessor:
        asked = question.request
        return Assessor(
            question.pins,
            self._resolver,
            self._predict,
            files_of,
            self._settings.cache,
            exploited=frozenset(asked.known_exploited.upper().split()),
            wanted=TriageFilter(severities=asked.severities, verdicts=asked.verdicts),
            offline=asked.offline,
            fetch_patches=asked.fetch_patches,
            candidates=asked.candidates,
        )

    async def _predict(self, answer: Answer, pin: TargetPin) -> TriageVerdict:
        introducing = answer.resolution.introducing_patch
        question = PredictionQuestion(
            resolution=answer.resolution,
            patch=to_bytes(answer.patch) if answer.patch else None,
            blobs={introducing.sha256: answer.blobs[introducing.sha256]} if introducing else {},
        )
        subject, whom = subjects.ask_prediction(pin.fingerprint), f"patcher with {pin.release}"
        return await questions.ask(self._client, subject, question, TriageVerdict, whom)


@lru_cache(maxsize=1)
def _records(folder: Path, commit: str) -> tuple[Sources, list[str]]:
    """Kept from page to page, since indexing them takes seconds."""
    sources = Sources(records=folder)
    return sources, sorted(sources.published())


async def _page(
    question: TriageQuestion,
    assess: Callable[[str], Awaitable[list[Triaged]]],
    wanted: TriageFilter,
    names: Sequence[str],
    position: int,
) -> TriagePage:
    asked, deadline = question.request, time.monotonic() + PAGE_SECONDS
    most, kept = max(1, asked.limit // len(question.pins)), list[tuple[Triaged, ...]]()
    while some := names[position : position + min(_CVES_BETWEEN_LOOKS, most - len(kept))]:
        assessed = await batch_queries.each(some, assess)
        kept += (tuple(rows) for rows in assessed if asked.unfiltered or wanted.takes(rows))
        position += len(some)
        if time.monotonic() > deadline:
            break
    return TriagePage(
        targets=question.pins,
        by_cve=tuple(kept),
        total=len(names),
        next_start=names[position] if position < len(names) else None,
    )
