"""Copies a run's folder, archive or pages from the server, and checks what arrives."""

import io
import re
import tarfile
import tempfile
import zipfile
from pathlib import Path

from livesmith.remote.client import Client
from livesmith_contracts import layout
from livesmith_contracts.base import digest
from livesmith_contracts.report import CaseSummary, Report, Summary
from livesmith_reporter.folder import write_copy
from livesmith_reporter.ledger.archive import BLOBS, MANIFEST, ArchiveBlobs, read_manifest
from livesmith_reporter.ledger.contents import ArchiveManifest
from livesmith_reporter.ledger.export import new_archive
from livesmith_reporter.summary import markdown
from livesmith_runtime.errors import InputError
from livesmith_runtime.files import write_atomically

_RELATIVE = re.compile(r"\w[\w.+~-]*(/\w[\w.+~-]*)*", re.ASCII)
_MAX_BYTES = 2**30  # of one case, unpacked


def copy_run(client: Client, run_id: str, workdir: Path, *, afresh: bool = False) -> Summary:
    """Unless `afresh`, a case whose ending is here already is passed over."""
    summary, folder = client.get(Summary, f"/tasks/{run_id}/report"), workdir / run_id
    for row in summary.cases:
        if not (_RELATIVE.fullmatch(row.folder) and _RELATIVE.fullmatch(row.cve_id)):
            raise _unsound("a case whose name is not one")
        if afresh or not _is_current(folder, row):
            path = f"/tasks/{run_id}/cases/{row.cve_id}/artifacts/folder"
            packed = client.download(path, kernel_version=row.kernel_version).content
            write_copy(folder / row.folder, unpacked(packed))
    write_atomically(folder / "summary.md", markdown(summary))
    write_atomically(folder / "summary.json", summary.to_json())
    return summary


def _is_current(folder: Path, row: CaseSummary) -> bool:
    try:
        report = Report.model_validate_json((folder / row.folder / layout.REPORT).read_bytes())
    except (OSError, ValueError):
        return False
    same = (report.generation, report.summary) == (row.generation, row.summary)
    return same and not row.revoked_fixes


def unpacked(packed: bytes) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > _MAX_BYTES:
                raise _unsound("a folder of more than 1 GiB")
            files = {name: archive.read(name) for name in archive.namelist()}
        report = (
            Report.model_validate_json(files[layout.REPORT]) if layout.MODULE in files else None
        )
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise _unsound("a damaged folder") from None
    if not all(map(_RELATIVE.fullmatch, files)):
        raise _unsound("a file that lies outside its case's folder")
    if report and not (report.artifact and report.artifact.sha256 == digest(files[layout.MODULE])):
        raise _unsound("a module that is not the one in its report")
    return files


def copy_files(client: Client, path: str, folder: Path, last: str) -> None:
    """Unpack the tar archive at `path`, if it has only plain files and ends with `last`."""
    with tempfile.TemporaryFile() as packed:
        client.save(path, packed)
        packed.seek(0)
        try:
            with tarfile.open(fileobj=packed, mode="r:") as archive:
                entries = archive.getmembers()
                if not (entries and entries[-1].name == last):
                    raise _unsound(f"files that do not end with {last}")
                for entry in entries:
                    is_plain = entry.type == tarfile.REGTYPE and not entry.issparse()
                    if not (is_plain and _RELATIVE.fullmatch(entry.name)):
                        raise _unsound("a link, or a file that lies outside its folder")
                    if entry.size > _MAX_BYTES:
                        raise _unsound("a file of more than 1 GiB")
                for entry in entries:
                    packed.seek(entry.offset_data)
                    write_atomically(folder / entry.name, packed.read(entry.size))
        except tarfile.TarError:
            raise _unsound("a damaged archive") from None


def copy_archive(client: Client, run_id: str, folder: Path) -> ArchiveManifest:
    with new_archive(folder):
        copy_files(client, f"/tasks/{run_id}/archive", folder, MANIFEST)
        manifest, blobs = read_manifest(folder / MANIFEST), ArchiveBlobs(folder / BLOBS)
        if manifest.run_id != run_id or any(
            not entry.lost and blobs.read(entry.blob) is None for entry in manifest.blobs
        ):
            raise _unsound("an archive that is not the one in its manifest")
        return manifest


def _unsound(what: str) -> InputError:
    return InputError(f"The server sent {what}.", hint="It was not written. Check --server.")
