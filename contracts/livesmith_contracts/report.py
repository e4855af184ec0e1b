"""The documents of a run folder that are put together from several events."""

from datetime import datetime
from typing import Literal, Self

from livesmith_contracts.advice import Precedent, Rewrite, Strategy
from livesmith_contracts.analysis import ChangeUnit, PatchIR
from livesmith_contracts.audit import Audit
from livesmith_contracts.base import Model
from livesmith_contracts.case import Review, Transition
from livesmith_contracts.codes import FailureCategory, ReasonCode, SkipReason, Stage, Status
from livesmith_contracts.decisions import Decision, Failure, Revocation
from livesmith_contracts.evidence import (
    CheckVerdict,
    Environment,
    Module,
    ReplacedFunction,
    Verification,
)
from livesmith_contracts.exercise import Exercised, LineCounts
from livesmith_contracts.inputs import Approval, BundledFix, Duplicate, RunSettings, TargetPin
from livesmith_contracts.resolution import Commit, Source

REPORT_VERSION = 1


class State(Model):
    """state.json"""

    cve_id: str
    generation: int
    stage: Stage
    attempt: int
    status: Status | None
    last_error: str | None
    artifact: str | None
    transitions: tuple[Transition, ...]


class AttemptRecord(Model):
    """attempt_N.json"""

    attempt_index: int
    reason: str
    input_patch: str
    output_patch: str | None
    build_log: str | None
    compiled_objects: tuple[str, ...]
    from_cache: bool
    module: Module | None
    result: str
    failure: Failure | None
    decision: Decision | None
    audit: str | None = None
    # The plan that this attempt carries out. The first has none.
    plan: str | None = None


class RefusedPlan(Model):
    path: str
    source: Literal["rule", "llm"]
    strategy: Strategy | None
    reason: str
    # False where the strategy had nothing to do with the failure.
    applicable: bool


class RewriteRecord(Model):
    """One round: a failure, the plans for it, and the rewrite if the checker passed one."""

    attempt_index: int
    reason_code: ReasonCode | None
    failure: str | None
    plan: str
    explained_in: str
    source: Literal["rule", "llm"]
    rewrite: Rewrite | None
    refused: tuple[RefusedPlan, ...]


class ModelCallRecord(Model):
    attempt_index: int
    job: str
    model: str
    outcome: str
    detail: str
    input_tokens: int
    output_tokens: int
    prompt: str
    reply: str | None


class Advice(Model):
    """What the advisor drew on. A model's words are not checked facts, and stand only here."""

    # "rules and model" once any reply of a model was used.
    basis: Literal["rules only", "rules and model"]
    notes: tuple[str, ...] = ()
    calls: tuple[ModelCallRecord, ...] = ()
    evidence_packs: tuple[str, ...] = ()
    model_explanation: str | None = None
    model_summary: str | None = None  # only release 0.1.0 asked for one


class Artifact(Model):
    path: str
    name: str
    sha256: str
    size: int
    modinfo: dict[str, str]
    functions: tuple[ReplacedFunction, ...]


class Candidate(Model):
    """A fix that is built, audited and loaded in a VM, and that a person must still judge."""

    review_page: str
    patch: str
    module: Artifact
    to_judge: tuple[str, ...]


class Reproducibility(Model):
    livesmith_version: str
    target: TargetPin
    build: Environment | None = None
    vm: Environment | None = None
    original_patch_sha256: str | None = None
    final_patch_sha256: str | None = None
    command: str


class BundleMember(Model):
    cve_id: str
    run_id: str  # in which it was a success on its own
    patch_sha256: str
    # How much of it ran in that run, if that was recorded.
    exercised: Exercised | None = None
    headline: str | None = None

    @classmethod
    def of(cls, fix: BundledFix) -> Self:
        return cls(
            cve_id=fix.cve_id,
            run_id=fix.run_id,
            patch_sha256=fix.patch.sha256,
            exercised=fix.exercised,
            headline=fix.headline,
        )


class FixOrigin(Model):
    # The upstream commits, or the operator's patches, in the order in which they apply.
    commits: tuple[Commit, ...]
    # Whether livesmith changed them to fit this kernel, or a livepatch.
    rewritten: bool
    # None where nothing was left for a person to judge.
    approval: Approval | None


class ManifestFix(BundleMember):
    # None for a fix that release 0.1.0 bundled. The report of its own run has the same.
    origin: FixOrigin | None = None
    # Of its functional check, when that was run against the bundle.
    check: CheckVerdict | None = None


class Report(Model):
    """report.json. Paths are relative to the case's folder."""

    report_version: int = REPORT_VERSION
    cve_id: str
    title: str | None = None
    run_id: str
    generation: int = 1
    kernel_version: str
    status: Status
    skip_reason: SkipReason | None = None
    failure_category: FailureCategory | None = None
    reason_code: ReasonCode | None = None
    failure_reason: str | None = None
    summary: str
    next_step: str | None = None
    caveats: tuple[str, ...] = ()
    sources: tuple[Source, ...] = ()
    selected_commit: Commit | None = None
    commits: tuple[Commit, ...] = ()
    patch_ir: PatchIR | None = None
    change_units: tuple[ChangeUnit, ...] = ()
    attempts: tuple[AttemptRecord, ...] = ()
    final_patch: str | None = None
    artifact: Artifact | None = None
    audit: Audit | None = None
    verification: Verification | None = None
    decisions: tuple[Decision, ...] = ()
    reproducibility: Reproducibility
    trace_id: str | None = None
    # Set on the minimal report that stands in when the full one could not be made.
    projection_error: str | None = None
    rewrites: tuple[RewriteRecord, ...] = ()
    candidate: Candidate | None = None
    review: Review | None = None
    # None where nothing failed, so that the advisor had no turn.
    advice: Advice | None = None
    revocation: Revocation | None = None
    # Of a bundle: the fixes in it that were revoked.
    revoked_fixes: tuple[Revocation, ...] = ()
    # The earlier cases that its rewrite was learned from, and falls with.
    precedents: tuple[Precedent, ...] = ()
    # How much of the fix ran in the VM. None where no verification recorded that.
    exercised: Exercised | None = None
    headline: str | None = None
    line_counts: LineCounts | None = None
    # The page that shows it on the diff.
    line_evidence: str | None = None
    # Of a bundle.
    fixes: tuple[BundleMember, ...] = ()


class BundleManifest(Model):
    """A bundle's artifacts/manifest.json. Paths are relative to the case's folder."""

    report_version: int = REPORT_VERSION
    line: str
    number: int
    run_id: str
    target: TargetPin
    fixes: tuple[ManifestFix, ...]
    module: Artifact
    signed_by: str | None
    package: str | None
    package_sha256: str | None
    deb: str | None = None
    deb_sha256: str | None = None
    replaces: str | None  # the previous bundle's module
    dropped: tuple[str, ...]
    verification_level: int
    revoked_fixes: tuple[Revocation, ...] = ()
    # As in the report. Those of one fix begin with its id.
    caveats: tuple[str, ...] = ()
    # Of the bundle's own verification.
    exercised: Exercised | None = None
    headline: str | None = None
    line_counts: LineCounts | None = None


class CaseSummary(Model):
    cve_id: str
    kernel_version: str
    folder: str
    generation: int
    stage: Stage
    status: Status | None
    skip_reason: SkipReason | None = None
    failure_category: FailureCategory | None = None
    reason_code: ReasonCode | None = None
    verification_level: int | None = None
    attempts: int = 0
    summary: str | None = None
    next_step: str | None = None
    artifact: str | None = None
    rewrites: int = 0
    # A candidate's review page.
    candidate: str | None = None
    review: Review | None = None
    revocation: Revocation | None = None
    revoked_fixes: tuple[Revocation, ...] = ()
    # As in the report.
    exercised: Exercised | None = None
    headline: str | None = None
    line_counts: LineCounts | None = None
    line_evidence: str | None = None


class InvalidId(Model):
    line: int
    text: str


class Summary(Model):
    """summary.json. Paths are relative to the run's folder."""

    report_version: int = REPORT_VERSION
    run_id: str
    kernel_versions: tuple[str, ...]
    created_at: datetime
    finished_at: datetime | None
    total: int
    counts: dict[str, int]
    cases: tuple[CaseSummary, ...]
    duplicates: tuple[Duplicate, ...]
    invalid: tuple[InvalidId, ...]
    # Of the cases that count as manual_required, those that wait for a review.
    candidates: int = 0
    # Of the successes, the bundles that hold a revoked fix.
    flagged: int = 0
    # Of the successes and candidates whose verification recorded it: how many have each value of
    # `exercised`, and their changed lines together. None where there is no such case.
    exercised: dict[str, int] | None = None
    line_counts: LineCounts | None = None


class RunConfig(Model):
    """run_config.json"""

    run_id: str
    created_at: datetime
    submitted_by: str
    livesmith_version: str
    kernel_version: str
    settings: RunSettings
    cves: tuple[str, ...]
    duplicates: tuple[Duplicate, ...]
    invalid: tuple[InvalidId, ...]
    memory_position: int = 0
