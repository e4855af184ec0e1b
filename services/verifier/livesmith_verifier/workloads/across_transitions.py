"""Runs a case's workloads so that their objects live across the livepatch's transitions.

Each workload with state has three instances. Old code makes the objects of the first two. New code
destroys those of the second, and makes those of the third.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable

from livesmith_contracts.codes import ReasonCode
from livesmith_runtime import activity
from livesmith_verifier.guest import Overdue
from livesmith_verifier.observations import Refuted
from livesmith_verifier.own_guest import OwnGuest
from livesmith_verifier.workloads import outputs
from livesmith_verifier.workloads.instances import Instance, Launcher, Phase
from livesmith_verifier.workloads.library import Workload
from livesmith_verifier.workloads.outputs import Output
from livesmith_verifier.workloads.plan import Plan

_OLD, _NEW = "objects from before the livepatch", "objects made under the livepatch"
_REST_SECONDS = 0.2


class TransitionWorkloads:
    """Its methods are called in the order in which they stand."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._with_state = [each for each in plan.workloads if each.has_state]
        self._launcher: Launcher
        self._old: dict[str, Instance] = {}
        self._doomed: dict[str, Instance] = {}
        self._new: dict[str, Instance] = {}
        self.printed: dict[str, list[Output]] = defaultdict(list)
        self.finished = False

    async def install(self, guest: OwnGuest) -> None:
        if self._plan.equipment:
            self._launcher = await self._plan.equipment.install(guest)

    async def before_loading(self) -> None:
        moment = outputs.BEFORE_LOADING
        for workload in self._with_state:
            old = self._old[workload.name] = await self._made(workload, moment)
            await self._run(old, "use", moment)
            self._doomed[workload.name] = await self._made(workload, moment)

    async def under_the_livepatch(self, after_each: Callable[[str], Awaitable[None]]) -> None:
        for workload in self._plan.workloads:
            name, moment = workload.name, "under the livepatch"
            if workload.has_state:
                await self._run(self._old[name], "use", f"{moment}, with {_OLD}")
                await self._run(self._doomed[name], "destroy", f"{moment}, with {_OLD}")
                new = self._new[name] = await self._made(workload, moment, is_all_new=True)
            else:
                new = await self._launcher.start(workload)
            await self._run(new, "use", moment, is_all_new=True)
            await after_each(name)

    def while_unloading(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._busy(self._new, f"while the livepatch was being disabled, with {_NEW}")

    def while_loading(self) -> contextlib.AbstractAsyncContextManager[None]:
        return self._busy(self._old, f"while the livepatch was being loaded, with {_OLD}")

    async def after_unloading(self) -> None:
        phases: tuple[Phase, ...] = ("use", "destroy")
        for workload in self._with_state:
            for instances, objects in ((self._new, _NEW), (self._old, _OLD)):
                for phase in phases:
                    moment = f"after the livepatch was gone, with {objects}"
                    await self._run(instances[workload.name], phase, moment)
        self.finished = True

    def differences(self) -> dict[str, list[Output]]:
        found = {
            name: outputs.differing(printed, self._plan.expected[name])
            for name, printed in self.printed.items()
        }
        return {name: different for name, different in found.items() if different}

    @contextlib.asynccontextmanager
    async def _busy(self, instances: dict[str, Instance], moment: str) -> AsyncIterator[None]:
        """Uses them for as long as the block lasts."""
        over = asyncio.Event()

        async def keep_using(instance: Instance) -> None:
            # One that has gone wrong would only wait for its timeouts again.
            while not over.is_set() and instance.workload.name not in self.differences():
                await self._run(instance, "use", moment)
                await asyncio.sleep(_REST_SECONDS)

        tasks = [asyncio.create_task(keep_using(instance)) for instance in instances.values()]
        try:
            yield
            over.set()
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _made(self, workload: Workload, moment: str, *, is_all_new: bool = False) -> Instance:
        instance = await self._launcher.start(workload)
        await self._run(instance, "make", moment, is_all_new=is_all_new)
        return instance

    async def _run(
        self, instance: Instance, phase: Phase, moment: str, *, is_all_new: bool = False
    ) -> None:
        name = instance.workload.name
        activity.report(f"running the workload {name}")
        try:
            text = await instance.run(phase)
        except Overdue as overdue:
            so_far = f"{instance.anonymous(overdue.output)}\n{outputs.HUNG}".strip()
            self.printed[name].append(Output(phase, moment, so_far))
            raise Refuted(
                ReasonCode.WORKLOAD_FAILED,
                f"The workload {name} hung in its `{phase}` {moment}.",
            ) from None
        self.printed[name].append(Output(phase, moment, text, is_all_new))
