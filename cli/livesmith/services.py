"""Wires up the services. Embedded mode and `livesmith serve` run the very same workers."""

from collections.abc import Sequence
from functools import cached_property

from livesmith_contracts.codes import Service
from livesmith_contracts.events import Fact
from livesmith_contracts.inputs import TargetPin
from livesmith_kernel.target import Targets
from livesmith_runtime.job import Handler, Job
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


def for_one_run(settings: Settings) -> list[Handler]:
    """Many a run builds nothing, so the builder and the verifier are loaded at their first step."""
    slots = {Service.BUILDER: settings.build_slots, Service.VERIFIER: settings.vm_slots}
    return [
        _OnDemand(service, slots[service], settings)
        if service in slots
        else handler(service, settings)
        for service in WORKERS
    ]


class _OnDemand:
    def __init__(self, service: Service, slots: int, settings: Settings) -> None:
        self.service, self.slots, self._settings = service, slots, settings

    @cached_property
    def _handler(self) -> Handler:
        return handler(self.service, self._settings)

    def targets(self) -> Sequence[TargetPin]:
        return Targets(self._settings.cache).pins()

    async def handle(self, job: Job) -> Fact:
        return await self._handler.handle(job)
