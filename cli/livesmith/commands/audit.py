"""`livesmith export` and `audit`"""

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
import yaml
from pydantic import ValidationError

from livesmith import console
from livesmith.commands import options
from livesmith.remote import commands as through
from livesmith.remote.settings import chosen_server
from livesmith.session import execute, open_session
from livesmith_advisor.memory.archived import LESSONS, as_archived
from livesmith_advisor.memory.reader import Reader
from livesmith_advisor.rules import Library, library, parse_library
from livesmith_contracts.base import digest
from livesmith_contracts.events import NewerEvent, UnreadableEvent
from livesmith_reporter.ledger import export as exporting
from livesmith_reporter.ledger import integrity, past_runs
from livesmith_reporter.ledger.archive import MANIFEST, Archive, read_manifest
from livesmith_reporter.ledger.contents import ArchiveManifest
from livesmith_reporter.ledger.differences import Finding
from livesmith_runtime.errors import Fault, InputError
from livesmith_runtime.files import write_atomically
from livesmith_runtime.settings import load_settings
from livesmith_runtime.text import first_few, one_line, read_limited

if TYPE_CHECKING:
    from livesmith.redecide import Redecided

MAX_RULES_BYTES = 2**20
_SHOWN = 200
_HEADINGS = {
    "not_reproduced": "The same rules and release do not reproduce these",
    "rules_changed": "Changed rules would decide these differently",
    "release_changed": "This release would decide these differently",
    "reworded": "These would only be worded differently",
}


def export(
    run: options.RunName,
    to: Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder.")],
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the manifest to this new file.")
    ] = None,
    nats_url: options.NatsUrl = None,
    as_json: options.Json = False,
    server: options.Server = None,
) -> None:
    """Write a run's events and blobs as an archive, with a manifest to keep elsewhere."""
    if manifest and (manifest.exists() or manifest.resolve().is_relative_to(to.resolve())):
        raise InputError(
            "--manifest must be a new file outside the archive.",
            hint="Put it where those who can change the archive cannot change it too.",
        )

    async def work() -> tuple[ArchiveManifest, bool]:
        async with open_session(load_settings(nats_url)) as session:
            found = await session.find_run(run)
            taught = await as_archived(session.bus, Reader(session.settings.home), found)
            return await exporting.export(session.bus, found, taught, to), found.finished

    remote = chosen_server(server, nats_url)
    made, has_ended = through.export(remote, run, to) if remote else execute(work())
    if not has_ended:
        console.say("The run has not ended. The archive has it as it is now.", "yellow")
    if manifest:
        write_atomically(manifest, made.to_json())
    lost = [entry.blob.sha256 for entry in made.blobs if entry.lost]
    where, sha256 = manifest or to / MANIFEST, digest(made.to_json())
    events, blobs = len(made.events), len(made.blobs) - len(lost)
    if as_json:
        paths = {"archive": str(to), "manifest": str(where), "manifest_sha256": sha256}
        counts = {"events": events, "blobs": blobs, "lost_blobs": lost}
        console.print_json({"run_id": made.run_id} | paths | counts)
    else:
        print(f"Run {made.run_id}: {events} events and {blobs} blobs are in {to}")
        print(f"Keep {where} apart from the archive. Its SHA-256 is {sha256}")
    if lost:
        console.say(f"The store has lost these blobs: {first_few(lost, 3)}.", "red")
    raise typer.Exit(bool(lost))


def audit(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="An archive from `export`.")],
    manifest: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The manifest that you kept elsewhere.")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Decide with this edited rule library.")
    ] = None,
    integrity_only: Annotated[
        bool, typer.Option("--integrity-only", help="Make no decision again.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Check an archive, and make its decisions again. It needs no server, model or network."""
    from livesmith.redecide import DIFFERENT

    kept = read_manifest(manifest) if manifest else None
    tried = _read_rules(rules) if rules else library()
    archive = Archive.open(folder)
    findings = execute(integrity.check(archive, kept))
    rows: list[Redecided] = []
    why_not = "--integrity-only was given."
    if not integrity_only:
        rows, why_not = execute(_remade(archive, kept or archive.manifest, tried))
    counts = Counter(row.result for row in rows)
    if as_json:
        console.print_json(
            {
                "intact": not findings,
                "manifest": "kept" if kept else "own",
                "events": len(archive.messages),
                "findings": [finding.model_dump(mode="json") for finding in findings],
                "rules_digest": tried.digest,
                "counts": counts,
                "decisions": [row.model_dump(mode="json") for row in rows],
                "none_made_again": why_not or None,
            }
        )
    else:
        _show_findings(archive, findings, kept is not None)
        _show_decisions(rows, why_not)
    is_unjudged = why_not and not integrity_only
    raise typer.Exit(bool(findings or is_unjudged or any(counts[r] for r in DIFFERENT)))


def _read_rules(path: Path) -> Library:
    try:
        return parse_library(read_limited(path, MAX_RULES_BYTES, "rule library"))
    except ValidationError as error:
        first = error.errors()[0]
        trouble = f"{'.'.join(map(str, first['loc'])) or 'a rule'}: {first['msg']}"
    except (yaml.YAMLError, TypeError, ValueError, RecursionError, re.error) as error:
        trouble = str(error) if isinstance(error, yaml.YAMLError) else "it is no list of rules"
    raise InputError(
        f"{one_line(path.name)} is not a rule library: {one_line(trouble)}.",
        hint="Start from a copy of livesmith_advisor/rules.yaml.",
    )


async def _remade(
    archive: Archive, manifest: ArchiveManifest | None, rules: Library
) -> tuple[list["Redecided"], str]:
    """The rows, or why there are none."""
    from livesmith.redecide import Redecider

    try:
        run = await past_runs.run_of(archive.messages, archive.blobs)
    except (InputError, UnreadableEvent, NewerEvent) as error:
        return [], str(error)
    lessons = None
    with contextlib.suppress(Fault, ValidationError):
        if manifest:
            lessons = LESSONS.validate_json(await archive.blobs.get(manifest.lessons))
    redecider = Redecider(load_settings(), archive.blobs, lessons, rules)
    with console.Bars().task("make the decisions again"):
        return [row async for row in redecider.all_of(run)], ""


def _show_findings(archive: Archive, findings: Sequence[Finding], is_kept: bool) -> None:
    if findings:
        print("The archive is not intact.\n")
        rows = ((f.kind, f.what, one_line(f.detail, 600)) for f in findings[:_SHOWN])
        console.print_table(("Finding", "Of", "Detail"), rows)
        _say_more(findings)
    else:
        blobs = len(archive.blobs.names())
        print(f"The archive is intact: {len(archive.messages)} events and {blobs} blobs.")
    if not is_kept:
        print("It was checked only against its own manifest, which a forger can make anew.")
        print("To rule that out, give the one that you kept with --manifest.")


def _show_decisions(rows: Sequence["Redecided"], why_not: str) -> None:
    if why_not:
        print(f"\nNo decision was made again: {one_line(why_not)}")
        return
    made = [row for row in rows if row.result != "not_made_again"]
    same = sum(row.result == "same" for row in made)
    print(f"\nDecisions made again: {len(made)}, of which {same} came out the same.")
    for result, heading in _HEADINGS.items():
        if listed := [row for row in made if row.result == result]:
            print(f"\n{heading}:\n")
            cells = ((str(r.sequence), r.case, r.service, _change(r)) for r in listed[:_SHOWN])
            console.print_table(("Event", "Case", "Service", "Change"), cells)
            _say_more(listed)
    left: dict[tuple[str, str], list[str]] = {}
    for row in rows:
        if row.result == "not_made_again":
            left.setdefault((row.service, row.detail or ""), []).append(str(row.sequence))
    if left:
        print("\nNot made again:\n")
        groups = ((who, first_few(events, 4), why) for (who, why), events in left.items())
        console.print_table(("Service", "Events", "Why"), groups)


def _change(row: "Redecided") -> str:
    return f"Was: {row.then}. Would be: {row.now}." if row.then else row.detail or ""


def _say_more(rows: Sequence[object]) -> None:
    if len(rows) > _SHOWN:
        print(f"And {len(rows) - _SHOWN} more, which --json lists.")
