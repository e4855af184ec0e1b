"""The resolver's answers to `resolve` and `triage` through a server."""

from nats.aio.client import Client

from livesmith_cases.input_files import as_found
from livesmith_contracts import subjects
from livesmith_contracts.questions import Resolutions, ResolveQuestion
from livesmith_resolver import batch_queries
from livesmith_resolver.resolve import Resolver
from livesmith_resolver.versions import Kernel
from livesmith_runtime import questions
from livesmith_runtime.settings import Settings

_AT_ONCE = 2  # requests of each kind, each of which works on several CVEs at once


class Answers:
    def __init__(self, client: Client, settings: Settings, resolver: Resolver) -> None:
        self._client, self._settings, self._resolver = client, settings, resolver

    async def serve(self) -> None:
        await questions.serve(
            self._client, subjects.ASK_RESOLVE, ResolveQuestion, self._resolve, _AT_ONCE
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
