"""Wires up the services. Embedded mode and `livesmith serve` run the very same workers."""

from livesmith_contracts.codes import Service
from livesmith_runtime.job import Handler
from livesmith_runtime.settings import Settings

WORKERS = tuple(service for service in Service if service is not Service.REPORTER)


def handler(service: Service, settings: Settings) -> Handler:
    """A process imports only the services that it runs."""
    match service:
        case Service.RESOLVER:
            from livesmith_resolver.service import ResolverService

            return ResolverService(settings)
        case Service.PATCHER:
            from livesmith_patcher.service import PatcherService

            return PatcherService(settings)
        case Service.BUILDER:
            from livesmith_builder.service import BuilderService

            return BuilderService(settings)
        case Service.ADVISOR:
            from livesmith_advisor.service import AdvisorService

            return AdvisorService(settings)
        case Service.VERIFIER:
            from livesmith_verifier.service import VerifierService

            return VerifierService(settings)
    raise ValueError(f"the {service} takes no steps")
