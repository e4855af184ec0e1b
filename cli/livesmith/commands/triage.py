"""`livesmith triage`"""

import sys
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console, triage_views
from livesmith.commands import options
from livesmith.session import execute
from livesmith_cases.input_files import InputFiles
from livesmith_contracts.codes import ReasonCode, SkipReason
from livesmith_contracts.inputs import ListEntry
from livesmith_contracts.triage import Need, Triaged
from livesmith_kernel import prepared_targets
from livesmith_kernel.target import DEFAULT_RELEASE, Target
from livesmith_patcher.triage import predict_outcome
from livesmith_resolver import batch_queries
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import read_list, severities
from livesmith_resolver.resolve import Resolver
from livesmith_resolver.versions import Kernel
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line

_MAX_CANDIDATES = 20


class Format(StrEnum):
    TABLE = auto()
    JSON = auto()
    CSV = auto()
    OPENVEX = auto()


def triage(
    cves: Annotated[
        Path,
        typer.Option(metavar="FILE", help="The CVE ids: text, CSV, or the JSON of Trivy or Grype."),
    ],
    kernel_version: options.Kernels = None,
    fixes: options.Fixes = None,
    records: options.Records = None,
    stable_git: options.StableGit = None,
    offline: options.Offline = False,
    confidential: options.Confidential = False,
    form: Annotated[
        Format | None, typer.Option("--format", help="How to print it. Default: table")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say what each CVE of a list needs on each kernel, without building anything."""
    if as_json and form not in (None, Format.JSON):
        raise InputError(f"--json and --format {form} ask for two forms.", hint="Give one of them.")
    settings, sources = load_settings(), Sources(fixes, records, stable_git=stable_git)
    manifest, list_file = read_list(cves)
    releases = list(dict.fromkeys(kernel_version or [DEFAULT_RELEASE]))
    targets, ratings = (
        [prepared_targets.prepared(r, settings) for r in releases],
        severities(list_file),
    )
    form = Format.JSON if as_json else form
    listed = form is Format.JSON  # no other form has the candidates

    async def work() -> list[list[Triaged]]:
        async with batch_queries.open_resolver(settings, stable_git) as resolver:
            assessor = _Assessor(
                resolver, sources, targets, offline or confidential, ratings, listed
            )
            with console.Bars().task("triage", len(manifest.entries)) as bar:
                return await batch_queries.each(manifest.entries, assessor.assess, bar)

    rows = triage_views.most_severe_first(execute(work()))
    match form:
        case Format.JSON:
            _print_list(rows)
        case Format.CSV:
            sys.stdout.write(triage_views.as_csv(rows))
        case Format.OPENVEX:
            console.print_json(triage_views.as_openvex(rows, datetime.now(UTC)))
        case _:
            triage_views.print_table(rows, releases)
    raise typer.Exit(any(row.verdict in (Need.MANUAL_REQUIRED, Need.UNKNOWN) for row in rows))


def _print_list(rows: Sequence[Triaged]) -> None:
    """A row at a time, since the whole text would take more memory than all else."""
    for index, row in enumerate(rows):
        print("," if index else "[", row.model_dump_json(ensure_ascii=True))
    print("]")


class _Assessor:
    def __init__(
        self,
        resolver: Resolver,
        sources: Sources,
        targets: Sequence[Target],
        offline: bool,
        ratings: Mapping[str, str],
        candidates: bool,
    ) -> None:
        self._resolver, self._sources, self._targets = resolver, sources, targets
        self._offline, self._ratings, self._candidates = offline, ratings, candidates
        self._kernels = {target: Kernel.of_pin(target.pin) for target in targets}

    async def assess(self, entry: ListEntry) -> list[Triaged]:
        if entry.invalid_text is not None:
            summary = f"Line {entry.line} of the list is not a CVE id: {entry.invalid_text}"
            console.say(summary, "yellow")
            return self._on_all(entry, SkipReason.INVALID_ID, None, summary)
        try:
            found = self._sources.read(entry.name, briefly=True)
            return [await self._on(target, entry.name, found) for target in self._targets]
        except Fault as fault:
            return self._on_all(entry, Need.UNKNOWN, fault.code, f"{fault} {fault.hint}")
        except Exception as error:  # one CVE's trouble must not cost the others their answers
            summary = one_line(f"It could not be assessed: {type(error).__name__}: {error}")
            return self._on_all(entry, Need.UNKNOWN, ReasonCode.INTERNAL_ERROR, summary)

    def _on_all(
        self, entry: ListEntry, verdict: Need | SkipReason, code: ReasonCode | None, summary: str
    ) -> list[Triaged]:
        return [
            Triaged(
                cve_id=entry.name,
                kernel_version=target.release,
                verdict=verdict,
                reason_code=code,
                summary=summary,
            )
            for target in self._targets
        ]

    async def _on(self, target: Target, cve_id: str, found: InputFiles) -> Triaged:
        kernel = self._kernels[target]
        question = batch_queries.question(
            cve_id, kernel, found, self._offline, candidates=self._candidates
        )
        answer = await self._resolver.resolve(question)
        resolution, metadata = answer.resolution, answer.resolution.metadata
        seen = predict_outcome(resolution, answer.patch, answer.blobs, target)
        return Triaged(
            **vars(seen),
            cve_id=cve_id,
            kernel_version=target.release,
            severity=metadata.severity or self._ratings.get(cve_id),
            cvss_score=metadata.cvss_score,
            title=metadata.title or next((c.title for c in resolution.selected if c.title), None),
            by_version=resolution.by_version,
            commits=tuple(resolution.commit_ids),
            candidates=resolution.candidates[:_MAX_CANDIDATES] if self._candidates else (),
        )
