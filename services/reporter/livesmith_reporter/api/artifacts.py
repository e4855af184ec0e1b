"""A case's files by kind. No word of a request ever becomes a path."""

import io
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from livesmith_cases.runs import Member, Run
from livesmith_contracts import layout
from livesmith_contracts.api import ArtifactKind as Kind
from livesmith_contracts.base import Blob
from livesmith_contracts.events import UnreadableEvent
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.case_files import Files, generation_files
from livesmith_reporter.folder import RunFolder
from livesmith_reporter.summary import case_folder
from livesmith_runtime.blobs import Blobs
from livesmith_runtime.process import in_thread

_OF_THE_CASE = {
    Kind.MODULE: layout.MODULE,
    Kind.ORIGINAL_PATCH: layout.ORIGINAL_PATCH,
    Kind.VERIFICATION: layout.VERIFICATION,
    Kind.LINE_EVIDENCE: layout.LINE_EVIDENCE,
    Kind.FAILURE: layout.FAILURE,
    Kind.PATCH_IR: layout.PATCH_IR,
    Kind.CHANGE_UNITS: layout.CHANGE_UNITS,
    Kind.REWRITE_PLAN: layout.REWRITE_PLAN,
    Kind.REWRITE_REASON: layout.REWRITE_REASON,
    Kind.STATE: layout.STATE,
    Kind.REVIEW_PAGE: layout.REVIEW_PAGE,
    Kind.CANDIDATE_MODULE: layout.CANDIDATE_MODULE,
}
_OF_AN_ATTEMPT: dict[Kind, Callable[[int], str]] = {
    Kind.PATCH: layout.attempt_patch,
    Kind.APPLY_LOG: layout.apply_log,
    Kind.BUILD_LOG: layout.build_log,
    Kind.VERIFY_LOG: layout.verify_log,
    Kind.DMESG: layout.dmesg_log,
    Kind.AUDIT: layout.attempt_audit,
}


def name_of(kind: Kind, attempt: int, files: Files) -> str | None:
    """Its place in the case's folder, if the case has one."""
    if kind is Kind.PACKAGE:
        return next((name for name in files if name.endswith(".rpm")), None)
    name = _OF_AN_ATTEMPT[kind](attempt) if kind in _OF_AN_ATTEMPT else _OF_THE_CASE.get(kind)
    return name if name in files else None


async def content_of(file: bytes | Blob, blobs: Blobs) -> bytes:
    return await blobs.get(file) if isinstance(file, Blob) else file


async def read(
    run: Run, member: Member, kind: Kind, attempt: int | None, blobs: Blobs
) -> tuple[str, bytes]:
    """A file's name and bytes. The attempt is by default the last."""
    if attempt is not None and kind not in _OF_AN_ATTEMPT:
        raise Refusal(422, f"A {kind} is not of one attempt.", hint="Leave out `attempt`.")
    if kind is Kind.FOLDER:
        with tempfile.TemporaryDirectory(prefix="livesmith-") as scratch:
            folder = RunFolder(run, blobs, Path(scratch))
            await folder.write_case(member)
            packed = await in_thread(_zipped, folder.path / case_folder(run, member))
        return f"{member.entry.name}.zip", packed
    if member.history.damage:
        raise UnreadableEvent(member.history.damage)
    case = member.history.case
    files = await generation_files(run, member, case, blobs) if case else {}
    attempt = attempt or (len(case.attempts) if case else 0)
    if name := name_of(kind, attempt, files):
        return Path(name).name, await content_of(files[name], blobs)
    others = [other for other in Kind if other is Kind.FOLDER or name_of(other, attempt, files)]
    why = " Only a success has one." if kind is Kind.MODULE else ""
    raise Refusal(
        404, f"{member.entry.name} has no {kind}.{why}", hint=f"It has: {', '.join(others)}."
    )


def _zipped(folder: Path) -> bytes:
    """Without dates, so that the same folder has the same digest each time."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(path for path in folder.rglob("*") if path.is_file()):
            entry = zipfile.ZipInfo(path.relative_to(folder).as_posix())
            archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return packed.getvalue()
