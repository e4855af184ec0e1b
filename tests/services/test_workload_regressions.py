"""Who is blamed for a difference, given what each VM in turn shows."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from livesmith_contracts.codes import ReasonCode
from livesmith_contracts.evidence import Finding
from livesmith_contracts.exercise import CheckOutcome, LineEvidence, LineSeen
from livesmith_verifier import workload_regressions
from livesmith_verifier.observations import Observations
from livesmith_verifier.workloads import outputs
from livesmith_verifier.workloads.control_run import UnpatchedKernelComplains
from livesmith_verifier.workloads.library import Workload
from livesmith_verifier.workloads.outputs import Output
from livesmith_verifier.workloads.plan import Plan

PLAN = Plan((Workload("queue", False, "", "", True),), {"queue": {"use": "4 of 4"}})
SAME = Output("use", "under the livepatch", "4 of 4", is_all_new=True)
REFUSED = replace(SAME, text="0 of 4")
ONLY_OLD = replace(REFUSED, is_all_new=False)
EARLY = replace(ONLY_OLD, moment=outputs.BEFORE_LOADING)
WARNING = Finding(code=ReasonCode.KERNEL_WARNING, summary="WARNING: CPU")
HANG = Finding(code=ReasonCode.WORKLOAD_FAILED, summary="It hung.")


class Vms:
    def __init__(self, *runs, control=lambda plan: plan, check=None):
        self.runs, self.control, self.check, self.transcript = list(runs), control, check, []

    async def patched(self, plan):
        shown = self.runs.pop(0)
        finding = shown if isinstance(shown, Finding) else None
        printed = {HANG: [ONLY_OLD], WARNING: [SAME]}[finding] if finding else [shown]
        workloads = SimpleNamespace(
            printed={"queue": printed} if plan.workloads else {}, finished=not finding
        )
        line = LineSeen(file="a.c", line=1, text="if (x)", state="ran", check=self.check)
        seen = Observations(taint_before=0)
        return workload_regressions.Run(plan, seen, finding, workloads, LineEvidence(lines=(line,)))

    async def unpatched(self, plan):
        return self.control(plan)


async def settled(vms, accepted=None):
    verdict = await workload_regressions.settle(vms, PLAN, SimpleNamespace(accepted=accepted))
    assert vms.runs == []
    (workload,) = verdict.workloads
    return verdict.finding and verdict.finding.code, workload.result, len(verdict.review)


def complains(plan):
    raise UnpatchedKernelComplains("WARNING: CPU")


def unsteady(plan):
    return plan.without({"queue": "It varies."})


def expects_the_refusal(plan):
    return replace(plan, expected={"queue": {"use": REFUSED.text}})


@pytest.mark.parametrize(
    ("vms", "outcome"),
    [
        (Vms(SAME, control=None), (None, "same", 0)),
        (Vms(REFUSED, REFUSED), ("workload_failed", "different", 0)),
        (Vms(REFUSED, SAME, REFUSED), ("workload_failed", "different", 0)),
        (Vms(REFUSED, SAME, SAME), (None, "set_aside", 0)),
        (Vms(EARLY, EARLY), (None, "set_aside", 0)),
        (Vms(REFUSED, SAME, control=unsteady), (None, "set_aside", 0)),
        (Vms(REFUSED, REFUSED, control=expects_the_refusal), (None, "same", 0)),
        (Vms(HANG, HANG, check=CheckOutcome.HELD), ("workload_failed", "different", 0)),
        (Vms(WARNING), ("kernel_warning", "unfinished", 0)),
        (Vms(WARNING, control=unsteady), ("kernel_warning", "unfinished", 0)),
        (Vms(REFUSED, WARNING), ("kernel_warning", "set_aside", 0)),
        (Vms(WARNING, SAME, control=complains), (None, "set_aside", 0)),
        (Vms(WARNING, WARNING, control=complains), ("kernel_warning", "set_aside", 0)),
        (Vms(REFUSED, REFUSED, check=CheckOutcome.HELD), (None, "different", 1)),
        (Vms(REFUSED, REFUSED, check=CheckOutcome.NEVER_HELD), ("workload_failed", "different", 0)),
        (Vms(ONLY_OLD, ONLY_OLD, check=CheckOutcome.HELD), ("workload_failed", "different", 0)),
    ],
)
async def test_the_livepatch_is_blamed_for_what_repeats_and_only_with_it(vms, outcome):
    assert await settled(vms) == outcome


async def test_a_bundle_may_show_only_the_difference_that_was_approved():
    def vms():
        return Vms(REFUSED, REFUSED, check=CheckOutcome.HELD)

    (doubt,) = (
        await workload_regressions.settle(vms(), PLAN, SimpleNamespace(accepted=None))
    ).review
    assert "-4 of 4 +0 of 4" in doubt
    assert await settled(vms(), {doubt}) == (None, "different", 0)
    assert await settled(vms(), set()) == ("workload_failed", "different", 0)


async def test_an_approval_does_not_cover_another_difference_that_starts_alike():
    def vms(last):
        output = replace(REFUSED, text="0 of 4\n" * 100 + last)
        return Vms(output, output, check=CheckOutcome.HELD)

    approved = (
        await workload_regressions.settle(vms("refused"), PLAN, SimpleNamespace(accepted=None))
    ).review
    assert await settled(vms("lost"), approved) == ("workload_failed", "different", 0)


def test_a_difference_deep_in_a_long_output_is_shown_and_cut_short():
    old = [f"line {number}" for number in range(9000)]
    new = [*old[:8000], *["other\x1b[2J"] * 30, *old[8001:]]
    lines = outputs.diff("\n".join(old), "\n".join(new))
    assert lines[0] == "-line 8000" and lines[-1] == "... and 11 more lines"
    assert "\x1b" not in lines[1]
    assert outputs.diff("\n".join(old), "\n".join([*old, "more"])) == ["+more"]
