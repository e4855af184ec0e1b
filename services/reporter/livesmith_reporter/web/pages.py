"""The pages that the reporter serves. They work without script, and act through the API's code."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse, RedirectResponse

from livesmith_contracts.api import MAX_REASON, ArtifactKind, Problem, ReviewRequest
from livesmith_contracts.base import CaseName, Release, RunId
from livesmith_contracts.fleet import HostsRequest
from livesmith_contracts.inputs import MAX_ATTEMPTS
from livesmith_contracts.report import CaseSummary
from livesmith_reporter.api.access_control import VERDICT_FORM
from livesmith_reporter.api.context import Caller, CurrentContext
from livesmith_reporter.api.refusals import Refusal, validated
from livesmith_reporter.api.sessions import COOKIE, Session
from livesmith_reporter.bundle_records import BundlesRequest, list_bundles
from livesmith_reporter.fleet.listing import list_hosts
from livesmith_reporter.repositories.ring_status import RingsRequest, list_rings
from livesmith_reporter.web import problems
from livesmith_reporter.web.case_view import CaseView, case_view
from livesmith_reporter.web.downloads import file_response
from livesmith_reporter.web.render import ASSETS, asset, is_cve_id, render
from livesmith_reporter.web.search import normalised, search
from livesmith_reporter.web.situation import Situation
from livesmith_runtime.text import several_lines

_PAGE = 100
_FILE = re.compile(r"(/runs/[\w-]+/[\w-]+)/files/\w+", re.ASCII)
Offset = Annotated[int, Query(ge=0, le=10**9)]
State = Literal[
    "success",
    "candidate",
    "manual_required",
    "revoked",
    "withdrawn",
    "failed",
    "skipped",
    "in_progress",
]
router = APIRouter(include_in_schema=False)


def _is_https(request: Request) -> bool:
    """As the browser sees it, perhaps through a proxy. No other site can set these headers."""
    schemes = (request.url.scheme, request.headers.get("x-forwarded-proto"))
    return "https" in schemes or request.headers.get("origin", "").startswith("https:")


class _Links:
    served = True

    def __init__(self, request: Request) -> None:
        self.base: str = request.scope["base"]
        host = request.headers.get("x-forwarded-host") or request.url.netloc
        # Only a session over HTTPS has no base.
        is_https = _is_https(request) or (COOKIE in request.cookies and not self.base)
        self.server: str | None = f"{'https' if is_https else 'http'}://{host}"

    def asset(self, name: str) -> str:
        return f"/static/{name}"

    def run(self, run_id: str) -> str:
        return f"{self.base}/runs/{run_id}"

    def case(self, run_id: str, row: CaseSummary) -> str:
        query = urlencode({"kernel_version": row.kernel_version})
        return f"{self.run(run_id)}/{row.cve_id}?{query}"

    def file(self, view: CaseView, kind: str, attempt: int = 0) -> str | None:
        if view.file(kind, attempt) is None:
            return None
        row = view.row
        query = {"kernel_version": row.kernel_version} | ({"attempt": attempt} if attempt else {})
        return f"{self.run(view.run_id)}/{row.cve_id}/files/{kind}?{urlencode(query)}"

    def search(self, text: str) -> str:
        return f"{self.base}/?{urlencode({'cve': text})}"

    def hosts(self, cve_id: str) -> str:
        return f"{self.base}/hosts?{urlencode({'cve': cve_id})}"


def _page(request: Request, template: str, code: int = 200, **values: Any) -> HTMLResponse:
    who = request.scope.get("auth")
    return HTMLResponse(render(template, _Links(request), who=who, **values), code)


def _live_page(
    request: Request, template: str, situation: Situation | None = None, **values: Any
) -> HTMLResponse:
    """Its script fetches it again when the log has grown, or always if it shows workers."""
    live = "always" if situation and situation.workers is not None else "on events"
    usual: dict[str, Any] = {"live": live, "size": _PAGE, "now": datetime.now(UTC)}
    return _page(request, template, situation=situation, **usual | values)


def is_for_a_page(request: Request) -> bool:
    if request.headers.get("sec-fetch-dest") == "document":  # only a browser's address bar or link
        return True
    for_programs = request.scope["path"].startswith(("/v1", "/mcp", "/openapi"))
    return not for_programs and "text/html" in request.headers.get("accept", "")


def problem_page(request: Request, status: int, problem: Problem) -> Response:
    """A verdict's reason is always given back."""
    typed = _fields(request.scope.get(VERDICT_FORM, b""))
    query = request.scope["query_string"].decode(errors="replace")
    wanted = _own_path(request.scope["path"] + (f"?{query}" if query else ""))
    if status == 401:
        return _page(request, "login", status, wrong=False, then=wanted, wanted=wanted, typed=typed)
    if typed:
        again = status in (422, 429, 503)
        values = {"problem": problem, "typed": typed, "case": wanted, "again": again}
        return _page(request, "verdict_refused", status, **values)
    of_a_case = _FILE.fullmatch(request.scope["path"])
    case = request.scope["base"] + of_a_case[1] if of_a_case else None
    title = problems.title_of(status)
    return _page(request, "problem", status, problem=problem, title=title, case=case)


def _own_path(path: str) -> str:
    """Signing in leads to a page of ours, and nowhere else."""
    return (
        path
        if path.startswith(("/runs/", "/hosts", "/bundles", "/?"))
        and path.isascii()
        and path.isprintable()
        else "/"
    )


async def _form(request: Request) -> dict[str, str]:
    return _fields(await request.body())


def _fields(body: bytes) -> dict[str, str]:
    return dict(parse_qsl(body.decode(errors="replace")))


@router.get("/")
async def runs(
    request: Request, api_context: CurrentContext, offset: Offset = 0, cve: str = ""
) -> Response:
    if sought := cve.strip():
        found = await search(api_context.queries, sought, offset, _PAGE)
        return _live_page(
            request, "search", found.situation, found=found, sought=sought, offset=offset
        )
    listed = await api_context.queries.tasks(offset, _PAGE)
    is_running = any(task.state == "running" for task in listed.tasks)
    situation = await Situation.load(api_context.bus, ask_workers=is_running)
    shown = [await situation.of_run(api_context.projection.runs[t.task_id]) for t in listed.tasks]
    return _live_page(
        request, "runs", situation, runs=shown, offset=offset, next_offset=listed.next_offset
    )


@router.get("/position")
async def position(api_context: CurrentContext) -> Response:
    """All that an open page asks for while nothing happens."""
    return PlainTextResponse(str(await api_context.bus.log.position()))


@router.get("/bundles")
async def bundles(
    request: Request, api_context: CurrentContext, who: Caller, offset: Offset = 0
) -> Response:
    rings = await api_context.perform(list_rings, RingsRequest(), who)
    rows = (await api_context.perform(list_bundles, BundlesRequest(), who)).bundles[::-1]
    end = offset + _PAGE
    paging = {"offset": offset, "next_offset": end if end < len(rows) else None}
    return _live_page(request, "bundles", None, rings=rings, rows=rows[offset:end], **paging)


@router.get("/hosts")
async def hosts(request: Request, api_context: CurrentContext, who: Caller) -> Response:
    query = {name: value.strip() for name, value in request.query_params.items() if value.strip()}
    if cve := query.get("cve"):
        query["cve"] = normalised(cve)
        if not is_cve_id(query["cve"]):
            return RedirectResponse(_Links(request).search(cve), 303)
    asked = validated(HostsRequest, **query)
    listed = await api_context.perform(list_hosts, asked, who)
    query.pop("offset", None)
    paging: dict[str, Any] = {"offset": asked.offset, "size": asked.limit}
    return _live_page(request, "hosts", listed=listed, query=query, live="always", **paging)


@router.get("/runs/{run_id}")
async def run(
    request: Request,
    api_context: CurrentContext,
    run_id: RunId,
    offset: Offset = 0,
    status: State | None = None,
) -> Response:
    with problems.if_missing(f"This server has no run {run_id}."):
        tally = await api_context.queries.tally(run_id)
    situation = await Situation.load(api_context.bus, ask_workers=not tally.finished)
    view = await situation.of_run(tally)
    rows, following = view.rows(status, offset, _PAGE)
    paging = {"offset": offset, "next_offset": following}
    return _live_page(request, "run", situation, run=view, rows=rows, only=status, **paging)


@router.get("/runs/{run_id}/{cve}")
async def case(
    request: Request,
    api_context: CurrentContext,
    run_id: RunId,
    cve: CaseName,
    kernel_version: Release | None = None,
) -> Response:
    queries, bus = api_context.queries, api_context.bus
    with problems.if_missing(_no_case(run_id, cve, kernel_version)):
        tally = await queries.tally(run_id)
        cases = [row for row in tally.named(cve) if kernel_version in (None, row.kernel_version)]
        situation = await Situation.load(bus, ask_workers=not all(row.status for row in cases))
        rows = list(map((await situation.of_run(tally)).row, cases))
        if len(rows) > 1:
            return _live_page(request, "kernels", situation, rows=rows)
        found, member = await queries.case(run_id, cve, kernel_version)
    view = await case_view(found, member, bus, situation)
    return _live_page(request, "case", situation, view=view, doing=rows[0])


@router.get("/runs/{run_id}/{cve}/files/{kind}")
async def file(
    api_context: CurrentContext,
    run_id: RunId,
    cve: CaseName,
    kind: ArtifactKind,
    kernel_version: Release | None = None,
    attempt: Annotated[int | None, Query(ge=1, le=MAX_ATTEMPTS)] = None,
) -> Response:
    with problems.if_missing(_no_case(run_id, cve, kernel_version)):
        found, member = await api_context.queries.case(run_id, cve, kernel_version)
    return await file_response(found, member, kind, attempt, api_context.bus.blobs)


def _no_case(run_id: str, cve: str, release: str | None) -> str:
    return f"This server has no {cve}{f' for {release}' if release else ''} in a run {run_id}."


@router.post("/runs/{run_id}/{cve}")
async def review(
    request: Request, api_context: CurrentContext, who: Caller, run_id: RunId, cve: CaseName
) -> Response:
    form = await _form(request)
    # A browser sends each line break as two characters.
    reason = several_lines(form.get("reason", ""))
    if not reason:
        raise Refusal(422, "The reason is empty.", hint="Say why, for a later reader.")
    if len(reason) > MAX_REASON:
        said = f"The reason has {len(reason):,} characters, and the limit is {MAX_REASON:,}."
        raise Refusal(422, said, hint=f"Shorten it by {len(reason) - MAX_REASON:,}.")
    asked = validated(ReviewRequest, **form | {"reason": reason})
    reviewed = await api_context.actions.review(run_id, cve, asked, who)
    review = reviewed.case.review
    is_own = review and (review.reviewer, review.reason) == (who.name, reason)
    if reviewed.note and not is_own:  # which it is after a second click
        hint = "That verdict is the same as yours, and stands with its own reason."
        raise Refusal(409, reviewed.note, hint=hint)
    return RedirectResponse(_Links(request).case(run_id, reviewed.case), 303)


@router.get("/login")
async def ask_for_a_token(
    request: Request, api_context: CurrentContext, token: str | None = None
) -> Response:
    """With `token`, it is the sign-in link."""
    if token is None:
        return _page(request, "login", wrong=False, then="/")
    if api_context.authenticator.tokens.identify(token) is None:
        return _page(request, "login", 401, wrong=True, then="/")
    session = api_context.authenticator.sessions.begin(token, https=_is_https(request))
    return _with_cookie(RedirectResponse(f"{session.base}/", 303), session)


@router.post("/login")
async def sign_in(request: Request, api_context: CurrentContext) -> Response:
    form = await _form(request)
    token, then = form.get("token", "").strip(), _own_path(form.get("then", ""))
    if api_context.authenticator.tokens.identify(token) is None:
        return _page(request, "login", 401, wrong=True, then=then)
    session = api_context.authenticator.sessions.begin(token, https=_is_https(request))
    return _with_cookie(RedirectResponse(session.base + then, 303), session)


def _with_cookie(answer: Response, session: Session) -> Response:
    path, https = f"{session.base}/", not session.base
    # Lax, so that a link from a mail finds the session. The guard refuses all else from elsewhere.
    answer.set_cookie(
        COOKIE, session.cookie, path=path, secure=https, httponly=True, samesite="lax"
    )
    return answer


@router.post("/logout")
async def sign_out(request: Request) -> Response:
    answer = RedirectResponse("/login", 303)
    answer.delete_cookie(COOKIE, path=f"{_Links(request).base}/")
    return answer


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in ASSETS:
        raise Refusal(404, "There is no such file.", hint="Start from the list of runs.")
    return Response(asset(name), media_type=ASSETS[name])
