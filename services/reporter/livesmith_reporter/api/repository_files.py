"""Serves the repositories' folder to apt and dnf."""

import re

from fastapi import APIRouter
from fastapi.responses import FileResponse

from livesmith_reporter.api.access_control import REPOSITORY
from livesmith_reporter.api.context import CurrentContext
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.repositories.settings import PUBLIC_KEY, RepositorySettings

# No part begins with a dot, which rules out `..` and the writer's own files.
_PATH = re.compile(rf"{re.escape(PUBLIC_KEY)}|(?:apt|dnf)(?:/[A-Za-z0-9][\w.+~-]{{0,250}}){{1,8}}")
router = APIRouter(include_in_schema=False)


@router.api_route(REPOSITORY + "{path:path}", methods=["GET", "HEAD"])
def repository_file(api_context: CurrentContext, path: str) -> FileResponse:
    root = RepositorySettings.load().folder(api_context.settings)
    if _PATH.fullmatch(path) and path.isascii():
        file = (root / path).resolve()
        if file.is_relative_to(root) and file.is_file():
            return FileResponse(file, media_type="application/octet-stream")
    raise Refusal(
        404, "The repositories have no such file.", hint="`livesmith publish` writes them."
    )
