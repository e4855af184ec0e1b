"""The facts that the log holds, and their stored form."""

import contextlib
import json
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, ValidationError

from livesmith_contracts.advice import Consultation, NotAffectedClaim, Rewrite
from livesmith_contracts.base import Blob, CaseName, Model, RunId, Sha256
from livesmith_contracts.codes import StepName
from livesmith_contracts.decisions import Decision, Failure, Outcome, Revocation, Ruling, Skip
from livesmith_contracts.evidence import Environment, Finding, Module, ToolResult, Verification
from livesmith_contracts.hosts import HostChanged, HostForgotten
from livesmith_contracts.inputs import (
    Bundle,
    CaseInputs,
    InputFile,
    ListEntry,
    RunSettings,
    TargetPin,
)
from livesmith_contracts.notifications import NotificationFact
from livesmith_contracts.rings import RingFact
from livesmith_contracts.watch import WatchFact

# Raise this with any change that an older worker would misread, and upcast in `decode`.
# Version 4 adds reason codes, verdicts that hold across runs, and what ran in the VM. Its fields
# are optional, so version 3 reads as it is.
SCHEMA_VERSION = 4
FIRST_RELEASED_VERSION = 3
# An event's `service`, where a person's command wrote it and no worker.
BY_HAND = "cli"

# The `run_id` of an event that is about the whole log.
NO_RUN = "00000000-000000-000000"


class CaseRef(Model):
    """One CVE for one target in one run."""

    run_id: RunId
    target: Sha256
    name: CaseName


class Step(Model):
    """A piece of work that has exactly one outcome."""

    generation: int
    name: StepName
    attempt: int
    # How many plans for the next attempt the patcher has refused, or only answered, so far.
    refusals: int = 0


class RunCreated(Model):
    type: Literal["RunCreated"] = "RunCreated"
    settings: RunSettings
    manifest: Blob
    list_file: Blob
    # The SHA-256 of the log's first message, by which a run folder says which log it is from.
    log_id: Sha256 | None = None


class CaseSubmitted(Model):
    type: Literal["CaseSubmitted"] = "CaseSubmitted"
    entry: ListEntry
    target: TargetPin
    settings: RunSettings
    # The case's memory is what the log taught up to this message, however late the case runs.
    memory_position: int = 0


class FixResolved(Model):
    type: Literal["FixResolved"] = "FixResolved"
    resolution: Blob
    patch: Blob  # empty where there is none, and the target may still show that none is needed
    # Doubts about where the fix came from. With any, a verified module is only a candidate.
    review: tuple[str, ...] = ()
    # The CVE's severity from 0 to 10. It orders the work, and decides nothing.
    cvss_score: float | None = None


class PatchAnalyzed(Model):
    type: Literal["PatchAnalyzed"] = "PatchAnalyzed"
    patch_ir: Blob
    change_units: Blob
    context_match: Blob
    # How an operator's rewrite differs from the fix. With any, its module is only a candidate.
    review: tuple[str, ...] = ()


class AttemptPrepared(Model):
    type: Literal["AttemptPrepared"] = "AttemptPrepared"
    patch: Blob
    decision: Decision
    briefing: Blob | None = None
    rewrite: Rewrite | None = None


class ApplyFailed(Model):
    type: Literal["ApplyFailed"] = "ApplyFailed"
    log: Blob
    finding: Finding
    briefing: Blob | None = None
    # Of a rewrite that still cannot be built as it stands.
    patch: Blob | None = None
    rewrite: Rewrite | None = None


class StepStarted(Model):
    """A worker took up a long step. Not an outcome: every delivery may record one."""

    type: Literal["StepStarted"] = "StepStarted"
    delivery: int


class StepDeferred(Model):
    """A step proved long, and waits for a slot for long steps. Not an outcome: it stays open."""

    type: Literal["StepDeferred"] = "StepDeferred"


class BuildSucceeded(Model):
    type: Literal["BuildSucceeded"] = "BuildSucceeded"
    module: Module
    log: Blob
    compiled_objects: tuple[str, ...]
    from_cache: bool = False
    environment: Environment
    audit: Blob | None = None
    # Of a bundle: the subject of the certificate that signed the module, and its packages.
    signed_by: str | None = None
    package: InputFile | None = None  # the RPM
    deb: InputFile | None = None  # none for a kernel that came as RPMs, or before version 4
    # What the audit leaves to a person. With any of these, a verified module is only a candidate.
    review: tuple[str, ...] = ()
    changed_code: Blob | None = None  # exercise.ChangedCode

    @property
    def packages(self) -> tuple[InputFile, ...]:
        return tuple(file for file in (self.package, self.deb) if file)


class BuildFailed(Model):
    type: Literal["BuildFailed"] = "BuildFailed"
    log: Blob
    finding: Finding | None = None
    environment: Environment
    audit: Blob | None = None


class Verified(Model):
    type: Literal["Verified"] = "Verified"
    verification: Verification
    log: Blob
    dmesg: Blob
    environment: Environment
    line_evidence: Blob | None = None


class VerifyFailed(Model):
    type: Literal["VerifyFailed"] = "VerifyFailed"
    verification: Verification
    log: Blob
    dmesg: Blob
    finding: Finding
    environment: Environment
    line_evidence: Blob | None = None


class FailureClassified(Model):
    type: Literal["FailureClassified"] = "FailureClassified"
    outcome: Outcome
    decision: Decision
    # The plan that says why there is no further rewrite.
    plan: Blob | None = None
    consultation: Consultation | None = None


class RewritePlanned(Model):
    type: Literal["RewritePlanned"] = "RewritePlanned"
    failure: Failure
    plan: Blob
    decision: Decision
    consultation: Consultation | None = None


class RewriteRefused(Model):
    """The plan gave no rewrite, or none that the checker passed. That spends no attempt."""

    type: Literal["RewriteRefused"] = "RewriteRefused"
    reason: str
    # False where the strategy had nothing to do with the failure.
    applicable: bool = True


class LookupsAnswered(Model):
    """The patcher answered a plan that only asks about the target. That spends no attempt."""

    type: Literal["LookupsAnswered"] = "LookupsAnswered"
    answers: Blob  # advice.LookupAnswers


class CaseSkipped(Model):
    type: Literal["CaseSkipped"] = "CaseSkipped"
    skip: Skip
    decision: Decision
    resolution: Blob | None = None


class CaseHeld(Model):
    """The resolver or the patcher stopped the case for a person."""

    type: Literal["CaseHeld"] = "CaseHeld"
    failure: Failure
    decision: Decision
    resolution: Blob | None = None
    # The last plan's, once the patcher has checked its evidence against the target.
    claim: NotAffectedClaim | None = None


class StepAbandoned(Model):
    """A step could not be carried out. This says nothing about the patch."""

    type: Literal["StepAbandoned"] = "StepAbandoned"
    failure: Failure
    deliveries: int
    log: Blob | None = None


class CaseCancelled(Model):
    type: Literal["CaseCancelled"] = "CaseCancelled"


class CaseRetried(Model):
    """Opens the next generation."""

    type: Literal["CaseRetried"] = "CaseRetried"
    inputs: CaseInputs
    memory_position: int = 0


class CaseReviewed(Model):
    """A person's verdict on a candidate or a claim. It opens the next generation, and ends it."""

    type: Literal["CaseReviewed"] = "CaseReviewed"
    verdict: Literal["approved", "rejected"]
    module_sha256: Sha256  # for a claim, that of the plan that makes it
    reason: str = Field(pattern=r"\S")
    # The name that they gave. The event's `actor` is the account that they used.
    reviewer: str | None = None


class CaseRevoked(Model):
    """A person withdraws a success. It amends that generation, so none keeps the module."""

    type: Literal["CaseRevoked"] = "CaseRevoked"
    module_sha256: Sha256
    reason: str = Field(pattern=r"\S")
    reviewer: str | None = None


class BundleFlagged(Model):
    """Version 3's record that a fix in this bundle was revoked. It stopped only an open bundle."""

    type: Literal["BundleFlagged"] = "BundleFlagged"
    revocation: Revocation


# A ruling is on a case's own patch or module, on the case that its rewrite was learned from, or on
# what the fix `through` of a bundle is or rests on. Or it revoked another patch for the case's CVE,
# which was made from the same fix or from another.
Ground = Literal["own", "precedent", "bundled", "same_fix", "same_cve"]


class RulingApplied(Model):
    """What a person decided in another run or generation holds for this case too."""

    type: Literal["RulingApplied"] = "RulingApplied"
    ruling: Ruling
    ground: Ground = "own"
    through: CaseName | None = None


class RulingRegistered(Model):
    """An entry in a kernel's register of revocations, rejections and reinstatements."""

    type: Literal["RulingRegistered"] = "RulingRegistered"
    target: Sha256
    ruling: Ruling
    # Of the patch's edits without comments and spacing. None where the patch itself is lost.
    edits_sha256: Sha256 | None = None
    # Of a reinstatement.
    lifts: tuple[Ruling, ...] = ()


class LossNoticed(Model):
    """The reporter found that the log has lost messages. Every other process then stops too."""

    type: Literal["LossNoticed"] = "LossNoticed"
    signs: str


class LossAccepted(Model):
    """An operator knows that the log has lost messages, and work goes on without them."""

    type: Literal["LossAccepted"] = "LossAccepted"
    reason: str = Field(pattern=r"\S")
    # How many of the log's numbers had no message.
    gaps: int = 0


class BundleRequested(Model):
    """Takes the next number of a line of bundles. The event's run builds and verifies it."""

    type: Literal["BundleRequested"] = "BundleRequested"
    target: TargetPin
    bundle: Bundle


class KeyClaimed(Model):
    """Ties a submitter's idempotency key to one request, and to this event's run."""

    type: Literal["KeyClaimed"] = "KeyClaimed"
    request_sha256: Sha256


Fact = (
    RunCreated
    | CaseSubmitted
    | FixResolved
    | PatchAnalyzed
    | AttemptPrepared
    | ApplyFailed
    | StepStarted
    | StepDeferred
    | BuildSucceeded
    | BuildFailed
    | Verified
    | VerifyFailed
    | FailureClassified
    | RewritePlanned
    | RewriteRefused
    | LookupsAnswered
    | CaseSkipped
    | CaseHeld
    | StepAbandoned
    | CaseCancelled
    | CaseRetried
    | CaseReviewed
    | CaseRevoked
    | BundleFlagged
    | RulingApplied
    | RulingRegistered
    | LossNoticed
    | LossAccepted
    | BundleRequested
    | KeyClaimed
    | RingFact
    | NotificationFact
    | WatchFact
    | HostChanged
    | HostForgotten
)


class Event(Model):
    """A fact, with who recorded it and why."""

    schema_version: int = SCHEMA_VERSION
    id: str
    time: AwareDatetime
    run_id: RunId
    case: CaseRef | None
    step: Step | None = None
    cause: str | None  # the id of the event that led to this one
    actor: str
    service: str
    service_version: str
    traceparent: str
    prev_digest: Sha256 | None  # of the stored bytes of this aggregate's previous event
    tool_results: tuple[ToolResult, ...] = ()
    data: Annotated[Fact, Field(discriminator="type")]


class UnreadableEvent(Exception):
    """Stored bytes that are not an event, or an event that cannot follow those before it."""


class NewerEvent(Exception):
    """An event from a later release. It is left to that release's workers."""


_AS_WRITTEN_NOW = b'{"schema_version":%d,' % SCHEMA_VERSION


def encode(event: Event) -> bytes:
    return event.model_dump_json().encode()


def decode(stored: bytes) -> Event:
    if stored.startswith(_AS_WRITTEN_NOW):  # which needs only one parse
        with contextlib.suppress(ValidationError):
            if (event := Event.model_validate_json(stored)).schema_version == SCHEMA_VERSION:
                return event
    try:
        fields = json.loads(stored)
        version = fields["schema_version"]
        newer = version > SCHEMA_VERSION
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise UnreadableEvent("a stored message is not an event") from error
    if newer:
        raise NewerEvent(f"event schema {version} is newer than this release's {SCHEMA_VERSION}")
    if version < FIRST_RELEASED_VERSION:
        raise UnreadableEvent(f"a stored event has schema {version}, which no release wrote")
    try:
        # From the bytes: `json` lets through lone surrogates, which could never be written again.
        return Event.model_validate_json(stored)
    except ValidationError as error:
        where = ".".join(str(part) for part in error.errors()[0]["loc"]) or "its text"
        raise UnreadableEvent(f"a stored event has an invalid field: {where}") from error
