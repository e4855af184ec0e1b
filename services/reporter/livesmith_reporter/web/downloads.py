"""A case's files for a browser: text opens in it, and each file's name says whose it is."""

from fastapi import Response

from livesmith_cases.runs import Member, Run
from livesmith_contracts.api import ArtifactKind as Kind
from livesmith_reporter.api import artifacts
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.summary import case_summary
from livesmith_reporter.web.terms import words
from livesmith_runtime.blobs import Blobs

_ENDINGS = {Kind.MODULE: ".ko", Kind.CANDIDATE_MODULE: "_candidate.ko", Kind.FOLDER: ".zip"}
_BINARY = (*_ENDINGS, Kind.PACKAGE)


async def file_response(
    run: Run, member: Member, kind: Kind, attempt: int | None, blobs: Blobs
) -> Response:
    try:
        name, data = await artifacts.read(run, member, kind, attempt, blobs)
    except Refusal:
        row = case_summary(run, member)
        said = f"{row.cve_id} has no such {words(kind)} for {row.kernel_version}."
        if kind in _BINARY:
            said = f"No {words(kind)} is on offer for {row.cve_id} on {row.kernel_version}. "
            said += row.summary or "Its case is still in progress."
        raise Refusal(404, said, hint="The case's page links to the files that it has.") from None
    if kind is not Kind.PACKAGE:  # which has the name that its repository gives it
        name = f"{member.entry.name}_{member.target.release}{_ENDINGS.get(kind, f'_{name}')}"
    # Text is never anything but plain, since a patch or a log may hold markup.
    how, media_type = (
        ("attachment", "application/octet-stream") if kind in _BINARY else ("inline", "text/plain")
    )
    headers = {"Content-Disposition": f'{how}; filename="{name}"'}
    return Response(data, media_type=media_type, headers=headers)
