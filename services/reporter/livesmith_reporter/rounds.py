"""The rounds of a case: for each failed attempt, the plans that were made and what came of them."""

from dataclasses import dataclass

from livesmith_contracts import layout
from livesmith_contracts.advice import Consultation, Rewrite, RewritePlan
from livesmith_contracts.base import Blob
from livesmith_contracts.case import Attempt, Case
from livesmith_contracts.decisions import Failure
from livesmith_contracts.report import RefusedPlan, RewriteRecord
from livesmith_reporter.advice import consultations
from livesmith_runtime.blobs import Blobs


@dataclass(frozen=True)
class Refusal:
    record: RefusedPlan
    blob: Blob


@dataclass(frozen=True)
class Rewriting:
    attempt: int  # the one that it led, or was to lead, to
    failure: Failure | None
    # The last one: carried out, refused, still open, or the reason for stopping.
    plan: RewritePlan
    plan_blob: Blob
    rewrite: Rewrite | None
    refusals: tuple[Refusal, ...]
    consultations: tuple[Consultation, ...]
    # Neither the patcher nor the advisor has answered the plan.
    unanswered: bool

    def record(self) -> RewriteRecord:
        return RewriteRecord(
            attempt_index=self.attempt,
            reason_code=self.failure.reason_code if self.failure else None,
            failure=layout.round_file(self.attempt, layout.FAILURE) if self.failure else None,
            plan=layout.round_file(self.attempt, layout.REWRITE_PLAN),
            explained_in=layout.round_file(self.attempt, layout.REWRITE_REASON),
            source=self.plan.source,
            rewrite=self.rewrite,
            refused=tuple(refusal.record for refusal in self.refusals),
        )


def failure_of(attempt: Attempt) -> Failure | None:
    """As the advisor last classified it."""
    final = attempt.advice.outcome.failure if attempt.advice else None
    return final or (attempt.rounds[-1].planned.failure if attempt.rounds else None)


async def read(case: Case, blobs: Blobs) -> tuple[Rewriting, ...]:
    found = []
    for attempt in case.attempts:
        closing = attempt.advice.plan if attempt.advice else None
        last = closing or (attempt.rounds[-1].planned.plan if attempt.rounds else None)
        if last is None:
            continue
        following = case.attempts[attempt.index : attempt.index + 1]
        found.append(
            Rewriting(
                attempt=attempt.index + 1,
                failure=failure_of(attempt),
                plan=await blobs.get_model(last, RewritePlan),
                plan_blob=last,
                rewrite=following[0].prepared.rewrite if following else None,
                refusals=await _refusals(attempt, blobs),
                consultations=tuple(filter(None, consultations(attempt))),
                unanswered=not (following or closing or case.claim or attempt.rounds[-1].refused),
            )
        )
    return tuple(found)


async def _refusals(attempt: Attempt, blobs: Blobs) -> tuple[Refusal, ...]:
    found = []
    for number, entry in enumerate(attempt.rounds, 1):
        if entry.refused:
            plan = await blobs.get_model(entry.planned.plan, RewritePlan)
            record = RefusedPlan(
                path=layout.refused_plan(attempt.index + 1, number),
                source=plan.source,
                strategy=plan.strategy,
                reason=entry.refused.reason,
                applicable=entry.refused.applicable,
            )
            found.append(Refusal(record, entry.planned.plan))
    return tuple(found)
