"""`livesmith resolve`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from livesmith import console
from livesmith.commands import options
from livesmith.remote.settings import chosen_server
from livesmith.session import execute
from livesmith_contracts.resolution import Resolution, ResolveVerdict
from livesmith_kernel.target import DEFAULT_RELEASE
from livesmith_resolver import batch_queries
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.cve_list import parse_list, read_list
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import load_settings

_UNSETTLED = (ResolveVerdict.UNKNOWN, ResolveVerdict.NO_FIX)


def resolve(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[CVE]...")] = None,
    cves: options.Cves = None,
    kernel_version: Annotated[
        str, typer.Option(metavar="REL", help="A release or a version. It need not be prepared.")
    ] = DEFAULT_RELEASE,
    records: options.Records = None,
    stable_git: options.StableGit = None,
    fixes: options.Fixes = None,
    offline: options.Offline = False,
    confidential: options.Confidential = False,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Find the commits that fix each CVE on a kernel's branch."""
    settings, sources = load_settings(), Sources(fixes, records, stable_git=stable_git)
    names, offline = _names(ids or [], cves), offline or confidential

    async def work() -> list[Resolution]:
        kernel = batch_queries.kernel_of(kernel_version, settings)
        async with batch_queries.open_resolver(settings, stable_git) as resolver:
            return await batch_queries.commits_for(resolver, names, kernel, sources.read, offline)

    if remote := chosen_server(server, None):
        from livesmith.remote import queries  # httpx is slow to load

        resolutions = queries.resolve(remote, names, kernel_version, sources, offline=offline)
    else:
        resolutions = execute(work())
    if as_json:
        console.print_json([_as_json(resolution, kernel_version) for resolution in resolutions])
    else:
        console.print_table(("CVE", "Verdict", "Commits", "Why"), map(_row, resolutions))
    raise typer.Exit(any(r.verdict in _UNSETTLED or r.obstacle for r in resolutions))


def _names(ids: list[str], cves: Path | None) -> list[str]:
    if bool(ids) == bool(cves):
        raise InputError(
            "Give either CVE ids, or --cves FILE.",
            hint="For example: livesmith resolve CVE-2026-12345 --kernel-version 6.6.102",
        )
    manifest = read_list(cves)[0] if cves else parse_list("\n".join(ids).encode(errors="replace"))
    for entry in manifest.entries:
        if entry.invalid_text is not None:
            raise InputError(
                f"{f'Line {entry.line}' if cves else 'An argument'} is not a CVE id: "
                f"{entry.invalid_text}",
                hint="Correct it to the form CVE-2026-12345.",
            )
    return [entry.name for entry in manifest.entries]


def _as_json(resolution: Resolution, release: str) -> dict[str, Any]:
    shown = {"by_version", "summary", "caveats", "doubts", "obstacle", "candidates", "sources"}
    return {
        "cve_id": resolution.metadata.cve_id,
        "kernel_version": release,
        "verdict": resolution.verdict,
        "commits": resolution.commit_ids,
        "title": resolution.metadata.title,
        **resolution.model_dump(mode="json", include=shown),
    }


def _row(resolution: Resolution) -> tuple[str, ...]:
    commits = "\n".join(commit[:12] for commit in resolution.commit_ids)
    why = resolution.obstacle.summary if resolution.obstacle else resolution.summary
    words = " ".join((why, *(doubt.summary for doubt in resolution.doubts), *resolution.caveats))
    return resolution.metadata.cve_id, resolution.verdict, commits, words
