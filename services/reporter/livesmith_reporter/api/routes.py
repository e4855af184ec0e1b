"""The HTTP interface. Names and docstrings here are published in the OpenAPI document."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from livesmith_cases.runs import Run
from livesmith_contracts import api
from livesmith_contracts.base import CaseName, Release, RunId, digest
from livesmith_contracts.inputs import MAX_ATTEMPTS
from livesmith_contracts.report import Report, Summary
from livesmith_reporter.api import artifacts, tar_stream
from livesmith_reporter.api.context import Caller, CurrentContext
from livesmith_reporter.api.refusals import Refusal
from livesmith_reporter.ledger.export import archive_files
from livesmith_reporter.summary import progress_by_folder
from livesmith_reporter.web.export import page_files
from livesmith_runtime.live_workers import Presence, roll_call

_LAST = 2**53
Offset = Annotated[int, Query(ge=0, le=_LAST)]
Limit = Annotated[int, Query(ge=1, le=api.MAX_PAGE)]
Kernel = Annotated[Release | None, Query(description="Needed where a task is for several.")]
_MEANINGS = {
    400: "The body cannot be read.",
    401: "The token is missing or wrong.",
    403: "The role is too low, or the request comes from another site.",
    404: "There is no such task, case or artifact.",
    409: "The request does not fit what the log holds.",
    413: "The body or the list is too large.",
    422: "A parameter is unknown or invalid.",
    429: "A quota is used up.",
    503: "The log cannot be reached or read.",
}


async def _known_parameters(request: Request) -> None:
    """A mistyped parameter would otherwise give the answer to another question."""
    route: APIRoute = request.scope["route"]
    known = [parameter.alias for parameter in route.dependant.query_params]
    if unknown := [name for name in request.query_params if name not in known]:
        takes = ", ".join(known) or "none"
        raise Refusal(422, f"There is no parameter {unknown[0]}.", hint=f"This takes: {takes}.")


async def _place_for_a_stream(api_context: CurrentContext) -> AsyncIterator[None]:
    """Held until the answer has ended, also one that never began."""
    with api_context.streams.place():
        yield


def _stream_of(media_type: str, of: str) -> dict[int | str, dict[str, Any]]:
    return {200: {"content": {media_type: {"schema": {"type": of}}}}}


KNOWN_PARAMETERS = Depends(_known_parameters)
REFUSALS: dict[int | str, dict[str, Any]] = {
    code: {"model": api.Problem, "description": why} for code, why in _MEANINGS.items()
}
router = APIRouter(
    prefix="/v1",
    dependencies=[KNOWN_PARAMETERS],
    responses=REFUSALS,
    generate_unique_id_function=lambda route: route.name,
)


@router.post("/tasks", status_code=202)
async def submit_task(
    asked: api.TaskRequest,
    api_context: CurrentContext,
    who: Caller,
    idempotency_key: Annotated[api.IdempotencyKey | None, Header()] = None,
) -> api.Accepted:
    """Start a run. Takes the role `submit`. The key may be in the header or in the body."""
    if idempotency_key and asked.idempotency_key not in (None, idempotency_key):
        raise Refusal(422, "The header and the body have different keys.", hint="Give one.")
    key = idempotency_key or asked.idempotency_key
    return await api_context.intake.submit(asked.model_copy(update={"idempotency_key": key}), who)


@router.get("/tasks")
async def list_tasks(
    api_context: CurrentContext, offset: Offset = 0, limit: Limit = 100, cve: CaseName | None = None
) -> api.TaskList:
    """Newest first. With `cve`, only those that have it."""
    return await api_context.queries.tasks(offset, limit, cve)


@router.get("/tasks/{task_id}")
async def get_status(
    task_id: RunId,
    api_context: CurrentContext,
    offset: Offset = 0,
    limit: Limit = 100,
    status: api.CaseFilter | None = None,
    since: Offset = 0,
) -> api.TaskStatus:
    """The counts, and a page of cases. With `since`, those that changed after that position."""
    return (await api_context.queries.tally(task_id)).status(offset, limit, status, since)


@router.get("/tasks/{task_id}/report")
async def get_summary(task_id: RunId, api_context: CurrentContext) -> Summary:
    """summary.json, whole."""
    return (await api_context.queries.tally(task_id)).summary()


@router.get("/tasks/{task_id}/cases/{cve}/report")
async def get_report(
    task_id: RunId, cve: CaseName, api_context: CurrentContext, kernel_version: Kernel = None
) -> Report:
    """report.json of a case that has ended."""
    return await api_context.queries.report(task_id, cve, kernel_version)


@router.get("/cves/{cve}/report")
async def get_latest_report(
    cve: CaseName, api_context: CurrentContext, kernel_version: Kernel = None
) -> Report:
    """report.json from the newest task that has this CVE."""
    task_id = await api_context.queries.latest_with(cve, kernel_version)
    return await api_context.queries.report(task_id, cve, kernel_version)


@router.get(
    "/tasks/{task_id}/cases/{cve}/artifacts/{kind}",
    response_class=Response,
    responses=_stream_of("application/octet-stream", "string"),
)
async def get_artifact(
    task_id: RunId,
    cve: CaseName,
    kind: api.ArtifactKind,
    api_context: CurrentContext,
    kernel_version: Kernel = None,
    attempt: Annotated[int | None, Query(ge=1, le=MAX_ATTEMPTS)] = None,
) -> Response:
    """One file. Its SHA-256 is the ETag."""
    run, member = await api_context.queries.case(task_id, cve, kernel_version)
    name, data = await artifacts.read(run, member, kind, attempt, api_context.bus.blobs)
    headers = {"Content-Disposition": f'attachment; filename="{name}"', "ETag": f'"{digest(data)}"'}
    return Response(data, media_type="application/octet-stream", headers=headers)


@router.get(
    "/tasks/{task_id}/events",
    response_class=Response,
    responses=_stream_of("text/event-stream", "object"),
    dependencies=[Depends(_place_for_a_stream, scope="request")],
)
async def stream_events(
    task_id: RunId,
    request: Request,
    api_context: CurrentContext,
    after: Offset = 0,
    follow: bool = True,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LAST)] = None,
) -> Response:
    """Each stored event, with its position as the id, and then `end` once the task has finished."""
    await api_context.queries.tally(task_id)
    events = api_context.streams.events(
        task_id, last_event_id or after, follow, lambda: api_context.authenticator.admit(request)
    )
    unbuffered = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=unbuffered)


@router.get(
    "/tasks/{task_id}/archive",
    response_class=Response,
    responses=_stream_of(tar_stream.MEDIA_TYPE, "string"),
    dependencies=[Depends(_place_for_a_stream, scope="request")],
)
async def get_archive(task_id: RunId, api_context: CurrentContext) -> Response:
    """What `livesmith export` writes, as a tar archive. The manifest comes last."""
    await api_context.queries.tally(task_id)
    run = await Run.load(api_context.bus, task_id)
    taught = await api_context.lessons_of(run)
    return tar_stream.tar_response(archive_files(api_context.bus, run, taught))


@router.get(
    "/tasks/{task_id}/pages",
    response_class=Response,
    responses=_stream_of(tar_stream.MEDIA_TYPE, "string"),
    dependencies=[Depends(_place_for_a_stream, scope="request")],
)
async def get_pages(task_id: RunId, api_context: CurrentContext) -> Response:
    """What `livesmith page` writes, as a tar archive. index.html comes last."""
    await api_context.queries.tally(task_id)
    run = await Run.load(api_context.bus, task_id)
    return tar_stream.tar_response(page_files(api_context.bus, run))


@router.post("/tasks/{task_id}/cancel")
async def cancel_task(
    task_id: RunId, api_context: CurrentContext, who: Caller, asked: api.CancelRequest | None = None
) -> api.Changed:
    """End open cases. Takes the role `submit`."""
    return await api_context.actions.cancel(task_id, asked or api.CancelRequest(), who)


@router.post("/tasks/{task_id}/retry")
async def retry_task(
    task_id: RunId, api_context: CurrentContext, who: Caller, asked: api.RetryRequest | None = None
) -> api.Changed:
    """Start cases again, perhaps with new files. Takes the role `submit`."""
    return await api_context.actions.retry(task_id, asked or api.RetryRequest(), who)


@router.post("/tasks/{task_id}/cases/{cve}/review")
async def review_candidate(
    task_id: RunId,
    cve: CaseName,
    asked: api.ReviewRequest,
    api_context: CurrentContext,
    who: Caller,
) -> api.Reviewed:
    """Approve or reject a candidate, in the token's name. Takes the role `approve`."""
    return await api_context.actions.review(task_id, cve, asked, who)


@router.get("/workers")
async def list_workers(api_context: CurrentContext) -> list[Presence]:
    """The services that answer now, with the targets that each has."""
    return await roll_call(api_context.bus.client)


@router.get("/tasks/{task_id}/unserved")
async def get_unserved(task_id: RunId, api_context: CurrentContext) -> api.Unserved:
    """The open cases that no running worker can take, and what the workers are doing.

    It waits a moment for workers to answer.
    """
    present = await roll_call(api_context.bus.client)
    tally = await api_context.queries.tally(task_id)
    progress = progress_by_folder(tally.outline, present)
    return api.Unserved(cases=tally.unserved(present), progress=progress)
