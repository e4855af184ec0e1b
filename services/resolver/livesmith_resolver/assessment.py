"""Triage of one CVE: the resolver's answer, and what the patcher predicts of it on each target."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cached_property
from pathlib import Path

from livesmith_cases.input_files import InputFiles
from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.triage import Need, Triaged, TriageFilter, TriageVerdict
from livesmith_resolver import batch_queries
from livesmith_resolver.resolve import Answer, Resolver
from livesmith_resolver.settings import load_resolver_settings
from livesmith_resolver.versions import Kernel
from livesmith_runtime.errors import Fault
from livesmith_runtime.questions import Unanswered
from livesmith_runtime.text import one_line

# The patcher's part: a call in a command's own process, and a question over the bus in a service.
Predict = Callable[[Answer, TargetPin], Awaitable[TriageVerdict]]
RECORDS_FRESH_FOR = timedelta(minutes=10)
_MAX_CANDIDATES = 20


@dataclass(frozen=True)
class Assessor:
    pins: Sequence[TargetPin]
    resolver: Resolver
    predict: Predict
    files_of: Callable[[str], InputFiles]
    cache: Path
    exploited: Collection[str] = ()
    wanted: TriageFilter = field(default_factory=TriageFilter)
    offline: bool = False
    fetch_patches: bool = False
    candidates: bool = False

    async def listed(self, cve_id: str) -> list[Triaged]:
        """A row for each target, from all that the resolver can find."""
        return await self._rows(cve_id, self.resolver, self.offline)

    async def published(self, cve_id: str) -> list[Triaged]:
        """For one of all CVEs. The records settle most, so a patch is sought only for the rest."""
        rows = await self._rows(cve_id, self._records_alone, offline=True)
        is_needed = any(isinstance(r.verdict, Need) and self.wanted.is_severe(r) for r in rows)
        if is_needed and (self.fetch_patches or self.resolver.has_clone):
            return await self._rows(cve_id, self.resolver, self.offline or not self.fetch_patches)
        return rows

    @cached_property
    def _records_alone(self) -> Resolver:
        settings = load_resolver_settings().model_copy(update={"stable_git": None})
        return Resolver(settings, self.cache)

    @cached_property
    def _kernels(self) -> list[Kernel]:
        return [Kernel.of_pin(pin) for pin in self.pins]

    async def _rows(self, cve_id: str, resolver: Resolver, offline: bool) -> list[Triaged]:
        try:
            found, rows = self.files_of(cve_id), []
            for pin, kernel in zip(self.pins, self._kernels, strict=True):
                question = batch_queries.question(
                    cve_id, kernel, found, offline, candidates=self.candidates
                )
                rows.append(await self._row(cve_id, pin, await resolver.resolve(question)))
        except Unanswered:  # no other CVE would fare better
            raise
        except Fault as fault:
            return self._unknown(cve_id, fault.code, f"{fault} {fault.hint}")
        except Exception as error:  # one CVE's trouble must not cost the others their answers
            summary = one_line(f"It could not be assessed: {type(error).__name__}: {error}")
            return self._unknown(cve_id, ReasonCode.INTERNAL_ERROR, summary)
        return rows

    def _unknown(self, cve_id: str, code: ReasonCode, summary: str) -> list[Triaged]:
        return [
            Triaged(
                cve_id=cve_id,
                kernel_version=pin.release,
                verdict=Need.UNKNOWN,
                reason_code=code,
                known_exploited=cve_id in self.exploited,
                summary=summary,
            )
            for pin in self.pins
        ]

    async def _row(self, cve_id: str, pin: TargetPin, answer: Answer) -> Triaged:
        resolution, metadata = answer.resolution, answer.resolution.metadata
        return Triaged(
            **vars(await self.predict(answer, pin)),
            cve_id=cve_id,
            kernel_version=pin.release,
            severity=metadata.severity,
            cvss_score=metadata.cvss_score,
            known_exploited=cve_id in self.exploited,
            title=metadata.title or next((c.title for c in resolution.selected if c.title), None),
            by_version=resolution.by_version,
            fixed_in=next((c.release for c in resolution.selected if c.release), None),
            commits=tuple(resolution.commit_ids),
            candidates=resolution.candidates[:_MAX_CANDIDATES] if self.candidates else (),
        )
