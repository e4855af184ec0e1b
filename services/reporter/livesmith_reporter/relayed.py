"""The operations that the resolver and the patcher answer, as they have records and targets."""

from collections.abc import Collection, Sequence

from livesmith_cases.operations import Context, operation
from livesmith_contracts import subjects
from livesmith_contracts.api import Role
from livesmith_contracts.codes import Service
from livesmith_contracts.inputs import TargetPin
from livesmith_contracts.questions import (
    Resolutions,
    ResolveQuestion,
    ResolveRequest,
    TriagePage,
    TriageQuestion,
    TriageRequest,
)
from livesmith_runtime.bus import Bus
from livesmith_runtime.errors import InputError
from livesmith_runtime.live_workers import Presence, roll_call
from livesmith_runtime.questions import ask

_ROLL_CALL_SECONDS = 2


@operation("/resolve", Role.READ, reads=True, uploads=True)
async def resolve_cves(context: Context, asked: ResolveRequest) -> Resolutions:
    """The commits that fix each CVE on a kernel's branch. `files` takes the role `submit`."""
    pins = await _patchers_pins(context.bus, [asked.kernel_version])
    question = ResolveQuestion(request=asked, pin=pins.get(asked.kernel_version))
    return await ask(context.bus.client, subjects.ASK_RESOLVE, question, Resolutions, "resolver")


@operation("/triage", Role.READ, reads=True, uploads=True)
async def triage_cves(context: Context, asked: TriageRequest) -> TriagePage:
    """Which CVEs affect a kernel, and what each needs, with nothing built.

    For what affects a kernel, leave out `cves`, give the verdict `attention`, and repeat the call
    with `start` until `next_start` is null. Pages are in the order of ids, not of severity.
    A verdict by version was not checked against the source. `files` takes the role `submit`.
    """
    pins = await _patchers_pins(context.bus, asked.kernel_versions)
    if lacking := [release for release in asked.kernel_versions if release not in pins]:
        raise InputError(
            f"No patcher that is running has {', '.join(lacking)}.",
            hint=f"They have: {', '.join(pins) or 'none'}. Prepare it with `livesmith target "
            "prepare` where a patcher runs, and start that patcher again.",
        )
    chosen = tuple(pins[release] for release in dict.fromkeys(asked.kernel_versions))
    question = TriageQuestion(request=asked, pins=chosen)
    return await ask(context.bus.client, subjects.ASK_TRIAGE, question, TriagePage, "resolver")


async def _patchers_pins(bus: Bus, wanted: Collection[str]) -> dict[str, TargetPin]:
    """By release. It stops listening once it has heard of those that are wanted."""

    def pins(present: Sequence[Presence]) -> dict[str, TargetPin]:
        patchers = (
            worker
            for worker in present
            if (worker.service, worker.pool) == (Service.PATCHER, subjects.SHARED_POOL)
        )
        return {pin.release: pin for worker in patchers for pin in worker.targets}

    def enough(present: Sequence[Presence]) -> bool:
        return pins(present).keys() >= set(wanted)

    return pins(await roll_call(bus.client, _ROLL_CALL_SECONDS, enough))
