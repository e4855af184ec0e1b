"""`livesmith triage`"""

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

import typer

from livesmith import console, triage_views
from livesmith.commands import options
from livesmith.remote.settings import chosen_server
from livesmith.triage import TriageJob, assess
from livesmith_contracts.triage import SEVERITIES, VERDICTS, Need, Triaged, TriageFilter
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import read_list
from livesmith_resolver.inputs.known_exploited import Catalog, read_catalog
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import one_line

_UNSETTLED = (Need.MANUAL_REQUIRED, Need.AFFECTED_BY_VERSION, Need.UNKNOWN)


class Format(StrEnum):
    TABLE = auto()
    JSON = auto()
    CSV = auto()
    OPENVEX = auto()


def triage(
    cves: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The CVE ids: text, CSV, or the JSON of Trivy or Grype. Default: every CVE that "
            "the kernel's team has published.",
        ),
    ] = None,
    kernel_version: options.Kernels = None,
    severity: Annotated[
        list[str] | None,
        typer.Option(
            metavar="LEVEL",
            help="Only this and worse: exploited, critical, high, medium or low. Add `unscored` "
            "after a comma for the CVEs that have no rating.",
        ),
    ] = None,
    verdict: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Only these verdicts, with commas between. `attention` is each that needs work, "
            "and `all` is all.",
        ),
    ] = None,
    known_exploited: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="CISA's KEV catalog, as JSON or CSV. These go first."),
    ] = None,
    fetch_patches: Annotated[
        bool,
        typer.Option(
            "--fetch-patches",
            help="Without --cves, fetch the fix of each CVE that needs attention and passes "
            "--severity, to see whether it applies.",
        ),
    ] = False,
    fixes: options.Fixes = None,
    records: options.Records = None,
    stable_git: options.StableGit = None,
    offline: options.Offline = False,
    confidential: options.Confidential = False,
    form: Annotated[
        Format | None, typer.Option("--format", help="How to print it. Default: table")
    ] = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Say which CVEs affect each kernel and what they need, without building anything."""
    if as_json and form not in (None, Format.JSON):
        raise InputError(f"--json and --format {form} ask for two forms.", hint="Give one of them.")
    if fetch_patches and (offline or confidential):
        raise InputError(
            "--fetch-patches needs the web, which --offline and --confidential forbid.",
            hint="Give a clone as --stable-git instead.",
        )
    form = Format.JSON if as_json else form or Format.TABLE
    overview = cves is None and form is Format.TABLE
    wanted = TriageFilter(
        severities=_names("--severity", severity, SEVERITIES),
        verdicts=_names("--verdict", verdict or ["attention"] * overview, VERDICTS),
    )
    settings, sources = load_settings(), Sources(fixes, records, stable_git=stable_git)
    list_file = read_list(cves)[1] if cves else None
    releases = list(dict.fromkeys(kernel_version or [DEFAULT_RELEASE]))
    job = TriageJob(
        releases,
        list_file,
        sources,
        read_catalog(known_exploited) if known_exploited else Catalog(),
        wanted,
        offline=offline or confidential,
        fetch_patches=fetch_patches,
        candidates=form is Format.JSON,  # no other form has them
    )
    found = assess(job, settings, console.Bars(), chosen_server(server, None))
    rows = triage_views.worst_first([group for group in found.by_cve if wanted.takes(group)])
    match form:
        case Format.JSON:
            _print_list(rows)
        case Format.CSV:
            sys.stdout.write(triage_views.as_csv(rows))
        case Format.OPENVEX:
            vex = triage_views.as_openvex(rows, found.pins, datetime.now(UTC))
            print(vex.model_dump_json(indent=2, ensure_ascii=True))
        case Format.TABLE:
            triage_views.print_table(rows, releases, by_title=overview)
            triage_views.print_counts(found.by_cve, releases, len(rows) // len(releases))
    sys.stdout.flush()
    for note in (*found.notes, *triage_views.unscored_note(found.by_cve, wanted)):
        console.warn(note)
    raise typer.Exit(any(row.verdict in _UNSETTLED for row in rows))


def _names(option: str, given: Sequence[str] | None, known: Sequence[str]) -> tuple[str, ...]:
    names = [name for value in given or () for name in value.lower().replace(",", " ").split()]
    if wrong := [name for name in names if name not in known]:
        raise InputError(
            f"{option} does not take {one_line(wrong[0], 60)!r}.",
            hint=f"Give one or more of: {', '.join(known)}.",
        )
    return tuple(names)


def _print_list(rows: Sequence[Triaged]) -> None:
    """A row at a time, since the whole text would take more memory than all else."""
    for index, row in enumerate(rows):
        print("," if index else "[", row.model_dump_json(ensure_ascii=True))
    print("]" if rows else "[]")
