"""Runs a case's workloads again with no livepatch, to learn whether a difference is their own."""

import asyncio
from dataclasses import replace
from pathlib import Path

from livesmith_runtime import activity
from livesmith_runtime.settings import Settings
from livesmith_verifier import provision
from livesmith_verifier.guest import GuestLost
from livesmith_verifier.health import Health
from livesmith_verifier.observations import Observations, Refuted
from livesmith_verifier.own_guest import OwnGuest
from livesmith_verifier.workloads import outputs
from livesmith_verifier.workloads.across_transitions import TransitionWorkloads
from livesmith_verifier.workloads.plan import Plan

_TRANSITION_SECONDS = 1


class UnpatchedKernelComplains(Exception):
    pass


async def control_run(plan: Plan, needed: list[str], folder: Path, settings: Settings) -> Plan:
    """The plan, expecting what this VM printed, and without the workloads that were unsteady."""
    assert plan.equipment is not None
    straddle = TransitionWorkloads(plan)
    async with plan.equipment.unpatched_vm(folder, settings) as guest:
        activity.report("running the workloads without the livepatch")
        try:
            await provision.preload(guest, plan.equipment.target, needed)
            problems = await _run(straddle, guest)
        except GuestLost as lost:
            if excuse := await guest.machine.excuse():
                raise guest.fault(f"The VM was lost, as {excuse}.") from lost
            raise UnpatchedKernelComplains(str(lost)) from lost
    if problems:
        raise UnpatchedKernelComplains(problems[0])
    expected, unsteady = dict(plan.expected), {}
    for name, printed in straddle.printed.items():
        expected[name] = {**expected[name], **outputs.first_of_each_phase(printed)}
        if any(output.text.endswith(outputs.HUNG) for output in printed):
            unsteady[name] = "It hung without the livepatch too."
        elif why := outputs.why_unsteady(printed):
            unsteady[name] = why
    plan = replace(plan, expected=expected)
    return plan.without(unsteady) if unsteady else plan


async def _run(straddle: TransitionWorkloads, guest: OwnGuest) -> tuple[str, ...]:
    async def nothing(_: str) -> None:
        pass

    health = Health(guest, Observations())
    await straddle.install(guest)
    await health.read()
    try:
        await straddle.before_loading()
        await straddle.under_the_livepatch(nothing)
        for busy in (straddle.while_unloading, straddle.while_loading):
            async with busy():
                await asyncio.sleep(_TRANSITION_SECONDS)
        await straddle.after_unloading()
    except Refuted as hung:
        guest.transcript.append(hung.finding.summary)
    return await health.read()
