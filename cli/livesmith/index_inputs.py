"""Reads the operator's records and fixes with the resolver's code, for the advisor's index."""

import re
from collections.abc import Iterator
from pathlib import Path

from livesmith import console
from livesmith.session import execute, open_session
from livesmith_advisor.knowledge import documents
from livesmith_advisor.knowledge.build import Indexer
from livesmith_advisor.knowledge.cases import News, read_cases
from livesmith_advisor.knowledge.chunks import Chunk
from livesmith_advisor.knowledge.index import CASES
from livesmith_advisor.knowledge.settings import KnowledgeSettings
from livesmith_advisor.knowledge.update import Indexed, update_index
from livesmith_kernel.patch import PatchError
from livesmith_kernel.target import Target
from livesmith_resolver import records
from livesmith_resolver.fixes import read_fix
from livesmith_resolver.inputs.case_inputs import Sources
from livesmith_resolver.inputs.record_folder import RecordFolder
from livesmith_resolver.statement import RecordError
from livesmith_runtime import embedded
from livesmith_runtime.errors import InputError
from livesmith_runtime.settings import Settings
from livesmith_runtime.text import first_few

_CVE_ID = re.compile(r"CVE-\d{4}-\d{4,}(?=\.|$)", re.ASCII)


def update(
    settings: Settings,
    knowledge: KnowledgeSettings,
    target: Target,
    sources: Sources,
    *,
    dense: bool,
    rebuild: bool,
) -> Indexed:
    release, unusable = target.release, list[str]()
    given = {
        name: list({chunk.chunk_id: chunk for chunk in chunks}.values())
        for name, folder, chunks in (
            ("records", sources.records, _records(release, sources, unusable)),
            ("fixes", sources.fixes, _fixes(release, sources, unusable)),
        )
        if folder
    }
    notes = [f"Left out as unusable: {first_few(unusable, 5)}."] if unusable else []
    has_log = settings.nats_url or embedded.Home(settings.home).server_log.exists()
    return update_index(
        settings,
        knowledge,
        target,
        given,
        notes,
        (lambda indexer: execute(_cases(settings, indexer, release))) if has_log else None,
        console.Bars(),
        dense=dense,
        rebuild=rebuild,
    )


async def _cases(settings: Settings, indexer: Indexer, release: str) -> News:
    part = indexer.current(CASES)
    async with open_session(settings) as session:
        if part is None:
            return await read_cases(session.bus, release)
        return await read_cases(session.bus, release, part.position, part.head)


def _ids_in(folder: Path | None, option: str) -> list[str]:
    names = (path.name.upper() for path in folder.rglob("[Cc][Vv][Ee]-*")) if folder else ()
    if ids := sorted({found[0] for found in map(_CVE_ID.match, names) if found}):
        return ids
    raise InputError(
        f"{option} {folder} has nothing that is named after a CVE id.",
        hint="Give the folder that you would give to `livesmith run`.",
    )


def _records(release: str, sources: Sources, unusable: list[str]) -> Iterator[Chunk]:
    """Of a CVE's records, the first that describes it."""
    if sources.records is None:
        return
    folder = RecordFolder(sources.records)
    for cve_id in _ids_in(sources.records, "--records"):
        found, unread = folder.read(cve_id)
        unusable += [name for name, _ in unread]
        for name, data in found:
            try:
                _, statement = records.read(cve_id, name, data)
            except RecordError:
                unusable.append(name)
                continue
            if (metadata := statement.metadata).description:
                if "rejected" in name.split("/"):  # the record itself still says PUBLISHED
                    metadata = metadata.model_copy(update={"rejected": True})
                record = documents.Record(name, metadata, tuple(statement.fixes))
                yield documents.record_chunk(release, record)
                break


def _fixes(release: str, sources: Sources, unusable: list[str]) -> Iterator[Chunk]:
    only_fixes = Sources(fixes=sources.fixes)
    for cve_id in _ids_in(sources.fixes, "--fixes"):
        found = only_fixes.read(cve_id)
        unusable += [cve_id] if found.problem else []
        for name, data in found.fixes:
            try:
                fix = read_fix([(name, data)])
                yield from documents.fix_chunks(
                    release, documents.Fix(name, cve_id, fix.text, fix.commits)
                )
            except PatchError:
                unusable.append(name)
