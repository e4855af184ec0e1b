"""The fleet's routes that are no command's operation."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST

from livesmith_contracts.fleet import CheckedIn
from livesmith_contracts.hosts import HostReport
from livesmith_reporter.api.context import Caller, CurrentContext
from livesmith_reporter.api.routes import KNOWN_PARAMETERS, REFUSALS
from livesmith_reporter.fleet.metrics import fleet_metrics

router = APIRouter(
    prefix="/v1/hosts",
    dependencies=[KNOWN_PARAMETERS],
    responses=REFUSALS,
    generate_unique_id_function=lambda route: route.name,
)


@router.post("/check-in")
async def check_in(report: HostReport, api_context: CurrentContext, who: Caller) -> CheckedIn:
    """A host says what it runs. Takes a token of the role `host`, for the report's ring."""
    return await api_context.check_in.take(report, who)


@router.get(
    "/metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {"schema": {"type": "string"}}}}},
)
async def get_fleet_metrics(api_context: CurrentContext) -> Response:
    """Counts of hosts and the state of rings, for Prometheus."""
    return Response(await fleet_metrics(api_context.fleet), media_type=CONTENT_TYPE_LATEST)
