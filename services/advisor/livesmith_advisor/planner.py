"""The decision matrix: which rewrite to try next, or why none. Pure."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from livesmith_contracts import layout
from livesmith_contracts.advice import PlannedEdit, RewritePlan, Strategy, Substitution
from livesmith_contracts.analysis import ChangeUnit, TargetStatus
from livesmith_contracts.codes import FailureCategory
from livesmith_contracts.decisions import Failure

_FITS = (TargetStatus.APPLIES, TargetStatus.NOT_COMPILED)
_KEPT = (
    (re.compile(r"(\} else )?if \("), "the check"),
    (re.compile(r"(return|goto)\b"), "the exit"),
    (re.compile(r".*(lock|_put|_get|_hold|free|refcount_|kref_)\w*\("), "the operation"),
)
_MAX_KEPT = 30


@dataclass(frozen=True)
class Situation:
    failure: Failure
    # Those of the rule that classified the failure, the likeliest first.
    strategies: Sequence[Strategy]
    units: Sequence[ChangeUnit]
    attempt: int  # the one that failed
    max_attempts: int
    refused: Sequence[Strategy | None] = ()
    # What memory offers the patcher, and all that it said, for the decision's record.
    substitutions: tuple[Substitution, ...] = ()
    recalled: tuple[str, ...] = ()

    @property
    def concerned(self) -> Sequence[ChangeUnit]:
        """The units at fault, or all where the failure singles none out."""
        failure, affected = self.failure, self.failure.affected_change
        if failure.category is FailureCategory.PATCH_APPLY:
            found = [u for u in self.units if u.target_context.status not in _FITS]
            # A file that has moved is not compiled under its old name.
            found = found or [u for u in self.units if u.file == failure.location.file]
        else:
            found = [u for u in self.units if affected and u.change_id == affected.change_id]
        return list({unit.change_id: unit for unit in found or self.units}.values())


def obstacle(situation: Situation) -> str | None:
    """Why no rewrite may be tried, by rule or by model."""
    if situation.attempt >= situation.max_attempts:
        return f"All {situation.max_attempts} attempts are spent."
    return None


def by_rule(situation: Situation) -> RewritePlan | None:
    untried = [strategy for strategy in situation.strategies if strategy not in situation.refused]
    if not untried or obstacle(situation):
        return None
    strategy, concerned = untried[0], situation.concerned[:_MAX_KEPT]
    names = ", ".join(dict.fromkeys(unit.name for unit in concerned[:8]))
    edits = (
        PlannedEdit(file=unit.file, function=unit.function, description=strategy.replace("_", " "))
        for unit in concerned
    )
    reason = f"For {situation.failure.reason_code}, try {strategy} on {names}."
    return rewrite(situation, strategy, reason).model_copy(
        update={
            "planned_edits": tuple(dict.fromkeys(edits)),
            "substitutions": situation.substitutions,
        }
    )


def rewrite(situation: Situation, strategy: Strategy, reason: str) -> RewritePlan:
    checks = (
        "the checker",
        f"git apply --check {layout.attempt_patch(situation.attempt + 1)}",
        "kpatch-build and the audit",
        "VM load/unload",
    )
    return no_rewrite(situation, reason).model_copy(
        update={"decision": "rewrite", "strategy": strategy, "validation_required": checks}
    )


def no_rewrite(situation: Situation, reason: str) -> RewritePlan:
    concerned = situation.concerned
    return RewritePlan(
        attempt_index=situation.attempt + 1,
        input_failure=layout.round_file(situation.attempt + 1, layout.FAILURE),
        target_change_id=concerned[0].change_id if len(concerned) == 1 else None,
        decision="manual_required",
        strategy=None,
        symbol=situation.failure.location.symbol or situation.failure.location.function,
        reason=reason,
        semantic_must_keep=must_keep(situation.units),
    )


def must_keep(units: Sequence[ChangeUnit]) -> tuple[str, ...]:
    kept = list(dict.fromkeys(entry for unit in units for entry in _kept(unit)))[:_MAX_KEPT]
    return (*kept, "every other statement that the fix adds or removes, on the same path")


def _kept(unit: ChangeUnit) -> Iterator[str]:
    for line in unit.added_logic:
        if what := next((what for pattern, what in _KEPT if pattern.match(line)), None):
            yield f"{what} `{line.removesuffix(' {')}` in {unit.name}"
