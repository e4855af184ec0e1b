"""From a failed attempt to its classification and the case's outcome. Pure."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from livesmith_advisor.rules import Hit, Library, Rule
from livesmith_contracts.analysis import ChangeUnit, TargetStatus
from livesmith_contracts.codes import (
    FailureCategory,
    NextAction,
    ReasonCode,
    SkipReason,
    Status,
    StepName,
)
from livesmith_contracts.decisions import (
    AffectedChange,
    Decision,
    Failure,
    Location,
    Outcome,
    Signal,
    Skip,
)
from livesmith_contracts.events import FailureClassified
from livesmith_contracts.evidence import Finding
from livesmith_runtime.text import one_line

_UNKNOWN = Rule(
    pattern_id="unknown",
    category=FailureCategory.UNKNOWN,
    reason_code=ReasonCode.UNCLASSIFIED,
    summary="The attempt failed in a way that no rule knows.",
    next_step="Read the log that failure.json names.",
)
_REASONS = {
    NextAction.REWRITE: "An adapted fix may work, and no rule can adapt this one.",
    NextAction.MANUAL_REQUIRED: "Going on without a person would not be safe.",
    NextAction.FIX_ENV: "The environment is at fault, and the patch has not been judged.",
    NextAction.STOP: "No rule rewrites a patch that has failed in the VM.",
}


@dataclass(frozen=True)
class FailedAttempt:
    stage: StepName
    log: str
    evidence: tuple[str, ...]  # the first is the log's own path
    finding: Finding | None = None
    units: Sequence[ChangeUnit] = ()


def classify(attempt: FailedAttempt, library: Library) -> FailureClassified:
    finding = attempt.finding
    if finding and finding.objects_identical:
        return _no_effect(finding, library)
    hits = [] if finding else library.hits(attempt.log)
    if finding:
        rule = rule_of(attempt, library)
        summary, location = finding.summary, Location(file=finding.file, symbol=finding.symbol)
    else:
        rule, hit = hits[0] if hits else (_UNKNOWN, None)
        summary = f"{rule.summary} {one_line(hit.line)}" if hit else rule.summary
        location = Location(**{k: one_line(v) for k, v in (hit.groups if hit else {}).items()})
    unit = None if rule.action is NextAction.FIX_ENV else _unit_at(location, attempt.units)
    located = unit or location != Location()
    failure = Failure(
        stage=attempt.stage,
        category=rule.category,
        reason_code=rule.reason_code,
        severity="medium" if rule.action is NextAction.REWRITE else "high",
        retryable=rule.action in (NextAction.REWRITE, NextAction.FIX_ENV),
        next_action=rule.action,
        summary=summary,
        next_step=rule.next_step,
        signals=tuple(_signal(*entry, attempt.evidence[0]) for entry in hits),
        location=location,
        affected_change=unit
        and AffectedChange(change_id=unit.change_id, file=unit.file, function=unit.function),
        evidence=attempt.evidence,
        confidence="high" if finding or located or rule.action is NextAction.FIX_ENV else "low",
    )
    decision = _decision(
        (summary, f"rule {rule.pattern_id}"), rule.status, _REASONS[rule.action], library
    )
    return FailureClassified(
        outcome=Outcome(status=Status(rule.status), failure=failure), decision=decision
    )


def rule_of(attempt: FailedAttempt, library: Library) -> Rule:
    if attempt.finding:
        return library.for_finding(attempt.finding.code) or _UNKNOWN
    return next((rule for rule, _ in library.hits(attempt.log)), _UNKNOWN)


def _no_effect(finding: Finding, library: Library) -> FailureClassified:
    skip = Skip(
        reason=SkipReason.NO_FUNCTIONAL_CHANGE,
        summary=finding.summary,
        next_step="No module is needed for this kernel. Another configuration may need one.",
    )
    reason = "The builder's own comparison shows that there is nothing to replace."
    return FailureClassified(
        outcome=Outcome(status=Status.SKIPPED, skip=skip),
        decision=_decision((finding.summary,), Status.SKIPPED, reason, library),
    )


def _decision(facts: tuple[str, ...], chosen: str, reason: str, library: Library) -> Decision:
    return Decision(
        facts=facts,
        options=(Status.MANUAL_REQUIRED, Status.FAILED, Status.SKIPPED),
        chosen=chosen,
        reason=reason,
        next_check="none" if chosen == Status.SKIPPED else "a person's review, then a retry",
        rules_digest=library.digest,
    )


def _signal(rule: Rule, hit: Hit, source: str) -> Signal:
    return Signal(
        rule=rule.pattern_id,
        pattern=hit.pattern,
        excerpt=one_line(hit.line),
        source=source,
        line_start=hit.line_number,
        line_end=hit.last_line,
    )


def _unit_at(location: Location, units: Sequence[ChangeUnit]) -> ChangeUnit | None:
    """The change unit at fault, where the evidence singles one out."""
    names = {(name or "").partition(".")[0] for name in (location.function, location.symbol)}
    stem = posixpath.splitext(posixpath.basename(location.file or ""))[0]
    in_file = [u for u in units if posixpath.splitext(posixpath.basename(u.file))[0] == stem]
    unplaced = [u for u in in_file if u.target_context.status is not TargetStatus.APPLIES]
    named = [unit for unit in units if unit.name in names]
    using = [unit for unit in units if location.symbol in unit.touched_symbols]
    if unplaced:
        return unplaced[0]
    return next((group[0] for group in (named, using, in_file, units) if len(group) == 1), None)
