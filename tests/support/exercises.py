"""What a verifier records of the toy fix, for tests that boot no VM."""

from livesmith_contracts import events as ev
from livesmith_contracts.audit import Audit
from livesmith_contracts.evidence import Finding
from livesmith_contracts.exercise import (
    ChangedCode,
    Exercise,
    LineCounts,
    LineEvidence,
    LineSeen,
    WorkloadRun,
)
from tests.support.facts import MODULE, PASSED, WHERE
from tests.support.stories import FILE, Story
from tests.support.toy import CORE

HEADLINE = "Redirected; 1 of 2 changed lines ran under gadgets, with no difference."
CHANGE = "Under the livepatch, gadgets is refused a long read."
RAN = Exercise(
    exercised="changed_lines",
    headline=HEADLINE,
    method="emulator",
    lines=LineCounts(ran=1, not_run=1),
    workloads=(
        WorkloadRun(name="gadgets", result="same"),
        WorkloadRun(name="widgets", result="set_aside", detail="It varies by itself."),
    ),
)
UNREACHED = Exercise(
    exercised="none",
    headline="Redirected; the new code never ran: it needs a device that gadget drives.",
    lines=LineCounts(not_run=2),
)
_CHECK = CORE.split("\n").index("\tcopy(g, len);") + 1
LINES = LineEvidence(
    lines=(
        LineSeen(
            file=FILE,
            line=_CHECK,
            text="\tif (!fits_new(len))",
            state="ran",
            under="gadgets",
            check="never_held",
            rejects=True,
        ),
        LineSeen(file=FILE, line=_CHECK + 1, text="\t\treturn -EINVAL;", state="not_run"),
    )
)


def differing(words=CHANGE, **more):
    run = WorkloadRun(name="gadgets", result="different", detail=f"{words}\n-read 9\n+{words}\n")
    headline = "Redirected; 1 of 2 changed lines ran under gadgets, with a difference."
    return RAN.model_copy(update={"workloads": (run,), "headline": headline, **more})


async def tried(blobs, module, exercise=RAN, review=(), fails=False, lines=LINES):
    seen = {"module_sha256": module.blob.sha256, "exercise": exercise, "review": review}
    log = await blobs.put(b"fine")
    fields = {
        "verification": PASSED.model_copy(
            update=seen | {"result": "failed" if fails else "passed"}
        ),
        "log": log,
        "dmesg": log,
        "environment": WHERE,
        "line_evidence": await blobs.put_model(lines),
    }
    finding = Finding(code="workload_failed", summary=CHANGE)
    return ev.VerifyFailed(**fields, finding=finding) if fails else ev.Verified(**fields)


async def built(bus, **more):
    """The fix as it stands. Its module is the same in every run."""
    story, put = await (await Story.begin(bus, **more)).prepared(), bus.blobs.put
    audit = Audit(result="clean", checks=(), objects=(), findings=())
    return await story.record(
        ev.BuildSucceeded(
            module=MODULE.model_copy(update={"blob": await put(b"module")}),
            log=await put(b"built"),
            compiled_objects=(),
            environment=WHERE,
            audit=await bus.blobs.put_model(audit),
            changed_code=await bus.blobs.put_model(ChangedCode()),
        )
    )


async def exercised(bus, exercise=RAN, review=(), fails=False, lines=LINES, **more):
    story = await built(bus, **more)
    return await story.record(
        await tried(bus.blobs, story.case.module, exercise, review, fails, lines)
    )
