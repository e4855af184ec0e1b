"""Puts the API, MCP and the page together behind the guard."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, PlainTextResponse
from mcp.server.transport_security import TransportSecuritySettings
from starlette.exceptions import HTTPException
from starlette.routing import Route

from livesmith_reporter.api import host_routes, operation_routes, repository_files, routes
from livesmith_reporter.api.access_control import REPOSITORY, Guard
from livesmith_reporter.api.bodies import Allowance
from livesmith_reporter.api.context import ApiContext
from livesmith_reporter.api.refusals import EXPECTED, Invalid, Refusal, explain
from livesmith_reporter.api.settings import ApiSettings
from livesmith_reporter.api.tools import mcp_server
from livesmith_reporter.web import pages, problems
from livesmith_runtime.settings import VERSION

_ABOUT = "Turns Linux kernel CVE ids into livepatch modules that are verified in a VM."


def openapi() -> dict[str, Any]:
    """The same for every server, whatever its settings."""
    bare = FastAPI(title="livesmith", description=_ABOUT, version=VERSION)
    bare.include_router(routes.router)
    bare.include_router(host_routes.router)
    bare.include_router(operation_routes.router)
    document = bare.openapi()
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return document | {"security": [{"token": []}]}


def _refuse(request: Request, error: Exception) -> Response:
    headers = {}
    if isinstance(error, RequestValidationError):
        error = Invalid(error.errors())
    if pages.is_for_a_page(request):
        error = problems.for_a_person(error)
    if isinstance(error, HTTPException):
        headers = dict(error.headers or {})
        error = Refusal(error.status_code, f"{error.detail}.", hint="/openapi.json has the API.")
    status, problem = explain(error)
    if pages.is_for_a_page(request):
        return pages.problem_page(request, status, problem)
    if status == 401:
        is_for_packages = request.scope["path"].startswith(REPOSITORY)
        headers["WWW-Authenticate"] = 'Basic realm="livesmith"' if is_for_packages else "Bearer"
    elif status in (429, 503):
        headers["Retry-After"] = "30"
    return JSONResponse(problem.model_dump(), status, headers)


async def _handle(request: Request, error: Exception) -> Response:
    return _refuse(request, error)


async def _crashed(request: Request, error: Exception) -> Response:
    """Starlette raises the error again afterwards, so it is logged."""
    if pages.is_for_a_page(request):
        return pages.problem_page(request, 500, problems.INTERNAL)
    return PlainTextResponse("Internal Server Error", 500)


def create_app(api_context: ApiContext, limits: ApiSettings) -> FastAPI:
    for_tasks = Allowance.for_tasks(limits)
    tools = mcp_server()
    # Stateless, so that any replica can answer. The guard checks token and Origin on all paths.
    over_mcp = tools.streamable_http_app(
        stateless_http=True,
        json_response=True,
        max_request_body_size=for_tasks.size,
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[dict[str, ApiContext]]:
        async with tools.session_manager.run():
            yield {"api_context": api_context}

    # No /docs: that page loads its scripts from elsewhere.
    app = FastAPI(lifespan=lifespan, docs_url=None, redoc_url=None, redirect_slashes=False)
    app.openapi = openapi  # type: ignore[method-assign]
    app.include_router(host_routes.router)  # first, since most requests are check-ins
    app.include_router(routes.router)
    app.include_router(operation_routes.router)
    app.include_router(repository_files.router)
    app.include_router(pages.router)
    app.router.routes.append(Route("/mcp", over_mcp, methods=["POST"]))
    for kind in (*EXPECTED, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _handle)
    app.add_exception_handler(Exception, _crashed)
    app.add_middleware(
        Guard,
        authenticator=api_context.authenticator,
        for_tasks=for_tasks,
        refuse=_refuse,
        loss=api_context.loss,
    )
    return app
