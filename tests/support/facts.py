"""One example of each fact, and a way to chain them into a stored history."""

from datetime import UTC, datetime

from livesmith_contracts import events as ev
from livesmith_contracts.advice import Rewrite
from livesmith_contracts.base import Blob
from livesmith_contracts.case import next_step
from livesmith_contracts.decisions import Decision, Failure, Outcome, Revocation, Ruling, Skip
from livesmith_contracts.evidence import (
    CheckResult,
    Environment,
    Finding,
    Module,
    ReplacedFunction,
    Verification,
)
from livesmith_contracts.history import History, Stored
from livesmith_contracts.inputs import Bundle, BundledFix, CaseInputs, ListEntry, RunSettings
from tests.support.toy import pin

BLOB = Blob.of(b"")
REF = ev.CaseRef(run_id="20260101-000000-abcdef", target=pin().fingerprint, name="CVE-2026-0001")
DECISION = Decision(facts=(), options=(), chosen="x", reason="y", next_check="z")
FAILURE = Failure(
    stage="build", category="compile", reason_code="compile_error", summary="s", next_step="n"
)
FINDING = Finding(code="load_failed", summary="s")
WHERE = Environment(os="Linux")
MODULE = Module(
    name="lp", blob=BLOB, modinfo={}, functions=(ReplacedFunction(object="vmlinux", name="f"),)
)
PASSED = Verification(
    result="passed",
    level=3,
    module_name="lp",
    module_sha256=BLOB.sha256,
    objects_patched={"vmlinux": True},
    functional_check=CheckResult(verdict="not_provided"),
    log_path="l",
    dmesg_path="d",
)

SUBMITTED = ev.CaseSubmitted(
    entry=ListEntry(name=REF.name, line=1), target=pin(), settings=RunSettings(targets=(pin(),))
)
VERIFIED = ev.Verified(verification=PASSED, log=BLOB, dmesg=BLOB, environment=WHERE)
TO_THE_VM = [
    SUBMITTED,
    ev.FixResolved(resolution=BLOB, patch=BLOB),
    ev.PatchAnalyzed(patch_ir=BLOB, change_units=BLOB, context_match=BLOB),
    ev.AttemptPrepared(patch=BLOB, decision=DECISION),
    ev.BuildSucceeded(module=MODULE, log=BLOB, compiled_objects=(), environment=WHERE, audit=BLOB),
]
TO_JUDGE = TO_THE_VM[4].model_copy(update={"review": ("w",)})
PINNED = TO_THE_VM[4].model_copy(update={"module": MODULE.model_copy(update={"pinned": True})})
SKIPPED = ev.CaseSkipped(
    skip=Skip(reason="not_compiled", summary="s", next_step="n"), decision=DECISION
)
UNBUILT = ev.BuildFailed(log=BLOB, environment=WHERE)
PLANNED = ev.RewritePlanned(failure=FAILURE, plan=BLOB, decision=DECISION)
SURE = Rewrite(strategy="adapt_api", edits=(), proven=("p",))
DOUBTFUL = SURE.model_copy(update={"review": ("d",)})
REWRITTEN = ev.AttemptPrepared(patch=BLOB, decision=DECISION, rewrite=SURE)
GUESSED = ev.AttemptPrepared(patch=BLOB, decision=DECISION, rewrite=DOUBTFUL)
APPROVED = ev.CaseReviewed(verdict="approved", module_sha256=BLOB.sha256, reason="r")
REJECTED = ev.CaseReviewed(verdict="rejected", module_sha256=BLOB.sha256, reason="r")
TO_A_CANDIDATE = [*TO_THE_VM[:4], UNBUILT, PLANNED, GUESSED, TO_THE_VM[4], VERIFIED]
REVOKED = ev.CaseRevoked(module_sha256=BLOB.sha256, reason="r")
FLAGGED = ev.BundleFlagged(
    revocation=Revocation(
        cve_id=REF.name,
        run_id=REF.run_id,
        module_sha256=BLOB.sha256,
        patch_sha256=BLOB.sha256,
        reviewer="ana",
        actor="tester",
        time=datetime(2026, 1, 1, tzinfo=UTC),
        reason="r",
    )
)
_RULING = Ruling(kind="revoked", **FLAGGED.revocation.model_dump() | {"reviewer": "bo"})


def ruled(kind, ground="own", **more):
    ruling = _RULING.model_copy(update={"kind": kind, **more})
    return ev.RulingApplied(ruling=ruling, ground=ground)


BARS = [ruled("revoked"), ruled("rejected"), ruled("revoked", "precedent")]
_FIX = BundledFix(cve_id=REF.name, run_id=REF.run_id, patch=BLOB)
_BUNDLE = Bundle(line="main", number=1, fixes=(_FIX,), patch=BLOB, resolution=BLOB)
_BUNDLED = ListEntry(name=REF.name, line=1, inputs=CaseInputs(bundle=_BUNDLE))
A_BUNDLE = [SUBMITTED.model_copy(update={"entry": _BUNDLED}), *TO_THE_VM[2:], VERIFIED]
EVERY_FACT = [
    *TO_THE_VM,
    TO_JUDGE,
    PINNED,
    VERIFIED,
    SKIPPED,
    ev.ApplyFailed(log=BLOB, finding=FINDING),
    ev.StepStarted(delivery=1),
    ev.StepDeferred(),
    UNBUILT,
    PLANNED,
    REWRITTEN,
    GUESSED,
    ev.ApplyFailed(log=BLOB, finding=FINDING, patch=BLOB, rewrite=DOUBTFUL),
    ev.RewriteRefused(reason="r"),
    ev.LookupsAnswered(answers=BLOB),
    APPROVED,
    REJECTED,
    REVOKED,
    FLAGGED,
    ev.FailureClassified(outcome=Outcome(status="skipped", skip=SKIPPED.skip), decision=DECISION),
    ev.VerifyFailed(verification=PASSED, log=BLOB, dmesg=BLOB, finding=FINDING, environment=WHERE),
    ev.FailureClassified(outcome=Outcome(status="failed", failure=FAILURE), decision=DECISION),
    ev.FailureClassified(outcome=Outcome(status="success"), decision=DECISION),
    ev.CaseHeld(failure=FAILURE, decision=DECISION),
    ev.StepAbandoned(failure=FAILURE, deliveries=3),
    ev.CaseCancelled(),
    ev.CaseRetried(inputs=CaseInputs()),
]


def event_after(history, fact, **changes):
    fields = {
        "id": str(history.sequence),
        "time": datetime(2026, 1, 1, tzinfo=UTC),
        "run_id": REF.run_id,
        "case": REF,
        "step": next_step(history.case) if history.case else None,
        "cause": None,
        "actor": "tester",
        "service": "cli",
        "service_version": "0",
        "traceparent": f"00-{'1' * 32}-{'2' * 16}-01",
        "prev_digest": history.head_digest,
        "data": fact,
    }
    return ev.Event(**fields | changes)


def add(history, fact, **changes):
    history.add(Stored(history.sequence + 1, "s", ev.encode(event_after(history, fact, **changes))))
    return history


def history_of(*facts):
    history = History(REF)
    for fact in facts:
        add(history, fact)
    return history
