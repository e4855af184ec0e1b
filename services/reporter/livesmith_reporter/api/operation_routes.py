"""An HTTP route for each declared operation."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query

from livesmith_cases.operations import Operation
from livesmith_reporter.api.context import Caller, CurrentContext
from livesmith_reporter.api.registry import OPERATIONS
from livesmith_reporter.api.routes import KNOWN_PARAMETERS, REFUSALS


def _endpoint(operation: Operation[Any, Any]) -> Callable[..., Awaitable[Any]]:
    async def endpoint(asked: Any, api_context: CurrentContext, who: Caller) -> Any:
        return await api_context.perform(operation, asked, who)

    source = Query() if operation.method == "GET" else Body()
    endpoint.__annotations__["asked"] = Annotated[operation.request, source]
    return endpoint


router = APIRouter(prefix="/v1", responses=REFUSALS)
for _operation in OPERATIONS:
    router.add_api_route(
        _operation.path,
        _endpoint(_operation),
        methods=[_operation.method],
        name=_operation.name,
        operation_id=_operation.name,
        description=_operation.description,
        response_model=_operation.result,
        # A GET's query is its request, which itself refuses what it does not name.
        dependencies=[] if _operation.method == "GET" else [KNOWN_PARAMETERS],
    )
